"""The queue's side of the working set: who is inside, who waits outside, and until when."""

import math
import time
from collections.abc import Sequence
from enum import IntEnum

from lockgate.conversations.swaps import FREE_SWAP_SHARE, Swap, latest_starts
from lockgate.conversations.turns import Began, Displaced, Ended, Moment, Returned, tip_of
from lockgate.conversations.working_set import WorkingSet, refill_seconds
from lockgate.replicas.rank import Rank
from lockgate.scheduling.demand import Demand
from lockgate.scheduling.hints import HintFeed
from lockgate.scheduling.ticket import Ticket

# A shorter prompt is no conversation worth keeping, and one that brings fewer new tokens never waits outside.
MIN_CONVERSATION_TOKENS = 2048
MIN_OUTSIDER_TOKENS = 4096
# A conversation is swapped in this long before its wait would end, since it may have to wait for a prefill too.
MAX_MARGIN_SECONDS = 5.0
MARGIN_SHARE = 0.1
# After a late swap, the next ones start as much earlier. Each swap leaves this part of that.
LATENESS_FADING = 0.9


class Standing(IntEnum):
    """A request's relation to the working set."""

    RESIDENT = 0
    """Its conversation has room, and goes first so that it does not lose it."""
    ORDINARY = 1
    OUTSIDER = 2
    """It would take a resident's room, so it waits until it fits or is due."""


class Door:
    """Lets one backend's conversations into its working set."""

    def __init__(self, backend: str, hints: HintFeed) -> None:
        self.working_set = WorkingSet()
        self.is_enabled = True
        self.gateways = 1
        """How many gateways share the engines' time for swaps."""
        self._backend = backend
        self._hints = hints
        self._outsiders: dict[Ticket, Swap] = {}
        self._due: dict[Ticket, float] = {}
        self._engines = 1.0
        self._last_swap = -math.inf
        self._lateness = 0.0

    @property
    def outsiders(self) -> int:
        return len(self._outsiders)

    def follows(self, demand: Demand) -> bool:
        """Whether the request could be a turn of a conversation. Batches and embeddings are not."""
        is_long = demand.prompt_tokens >= MIN_CONVERSATION_TOKENS
        return is_long and self.is_enabled and demand.candidates == 1 and demand.max_tokens > 0

    def greet(self, ticket: Ticket, demand: Demand, eligible: Sequence[Rank]) -> Standing:
        """Recognises the conversation of a request that has just arrived, and that `follows` is true of."""
        working_set = self.working_set
        working_set.keep_up(time.monotonic())
        if ticket.earlier_tip is None:
            ticket.earlier_tip = working_set.earlier_tip(demand.prefix_keys)
            if ticket.earlier_tip is not None:
                self._tell(Returned(ticket.earlier_tip))
        if working_set.home_of(ticket.earlier_tip) in eligible:
            return Standing.RESIDENT
        if not working_set.is_active or ticket.last_backend:
            return Standing.ORDINARY
        is_heavy = self._new_tokens(demand, eligible) >= MIN_OUTSIDER_TOKENS
        return Standing.OUTSIDER if is_heavy else Standing.ORDINARY

    def wait_outside(self, ticket: Ticket, demand: Demand, eligible: Sequence[Rank], seconds: float) -> None:
        """Plans the swap of an outsider that may wait this long."""
        rank = eligible[0]
        prefill = self._new_tokens(demand, eligible) / rank.contents.info.cache_tokens * refill_seconds(rank)
        margin = min(MAX_MARGIN_SECONDS, MARGIN_SHARE * seconds)
        self._outsiders[ticket] = Swap(time.monotonic() + seconds - margin, prefill)
        self._engines = len(eligible) / self.gateways
        self._due = {}

    def stop_waiting(self, ticket: Ticket) -> None:
        if self._outsiders.pop(ticket, None):
            self._due = {}

    def due(self, ticket: Ticket) -> float:
        """When an outsider must be swapped in, by `time.monotonic`."""
        if not self._due:
            self._due = dict(
                zip(self._outsiders, latest_starts(list(self._outsiders.values()), self._engines), strict=True)
            )
        return self._due[ticket]

    def is_due(self, ticket: Ticket) -> bool:
        return time.monotonic() > self.due(ticket)

    def is_on_schedule(self, ticket: Ticket) -> bool:
        """Whether an outsider can still be swapped in before its deadline."""
        return time.monotonic() < self._outsiders[ticket].deadline and self.working_set.is_active

    def opens_at(self, ticket: Ticket) -> float:
        """From when an outsider may take a resident's room: when it is due, or when a swap costs next to nothing."""
        tenant = ticket.tenant
        if not self.working_set.is_active or self.working_set.is_owed_room(tenant.name, tenant.priority):
            return -math.inf
        is_free_at = self._last_swap + self._outsiders[ticket].seconds / (FREE_SWAP_SHARE * self._engines)
        return min(self.due(ticket) - self._lateness, is_free_at)

    def with_space(self, demand: Demand, output_tokens: int, ranks: Sequence[Rank]) -> list[Rank]:
        """The ranks where a conversation fits beside all residents."""
        tokens = demand.prompt_tokens + output_tokens
        return [rank for rank in ranks if self.working_set.fits(demand.prefix_keys, tokens, rank)]

    def make_space(self, ticket: Ticket, demand: Demand, output_tokens: int, ranks: Sequence[Rank]) -> None:
        """Takes room from residents as they come to rest, for an outsider that running turns leave no room for."""
        working_set = self.working_set
        # One that is late has others behind it that are late too, so none that rests may keep its room.
        is_late = self.is_due(ticket)
        for rank in ranks if is_late else [min(ranks, key=working_set.used_tokens)]:
            while is_late or not self.with_space(demand, output_tokens, [rank]):
                tip = working_set.next_to_lose_room(rank)
                if tip is None:
                    break
                self._tell(Displaced(tip))

    def turn_began(self, ticket: Ticket, demand: Demand, rank: Rank, output_tokens: int) -> None:
        if not self.working_set.is_active:
            return
        if ticket in self._outsiders:
            self._last_swap = time.monotonic()
            late = self._last_swap - self.due(ticket)
            waited = self._last_swap - ticket.arrived
            self._lateness = min(LATENESS_FADING * self._lateness + max(0, late), waited)
        began = Began(
            rank=rank.name,
            prefix_keys=demand.prefix_keys,
            tokens=demand.prompt_tokens + output_tokens,
            tenant=ticket.tenant.name,
            priority=ticket.tenant.priority,
            earlier_tip=ticket.earlier_tip,
        )
        self._tell(began)

    def turn_ended(self, demand: Demand, tenant: str) -> None:
        self._tell(Ended(tip_of(demand.prefix_keys), tenant))

    def _new_tokens(self, demand: Demand, eligible: Sequence[Rank]) -> int:
        return min(self.working_set.new_tokens(demand.prefix_keys, demand.prompt_tokens, each) for each in eligible)

    def _tell(self, moment: Moment) -> None:
        self.working_set.apply(moment)
        self._hints.publish_moment(self._backend, moment)
