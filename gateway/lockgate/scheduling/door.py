"""The queue's side of the working set: who is inside, who waits outside, and until when."""

import math
import random
import time
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from lockgate.conversations.depth import revised_depth
from lockgate.conversations.turns import Began, Dequeued, Displaced, Ended, Moment, Queued, Resized, Returned, tip_of
from lockgate.conversations.working_set import WorkingSet
from lockgate.replicas.prefix_index import tokens_in
from lockgate.replicas.rank import Rank
from lockgate.scheduling.demand import Demand
from lockgate.scheduling.hints import HintFeed
from lockgate.scheduling.ticket import Ticket

# A shorter prompt is no conversation worth keeping, and one that brings fewer new tokens never waits outside.
MIN_CONVERSATION_TOKENS = 2048
MIN_OUTSIDER_TOKENS = 4096
# Nor does one that is small beside the residents, which bring this many times as much on average.
SMALL_BESIDE_RESIDENTS = 4
# An outsider that has waited this long loses little more by letting a rank's streams recover from the last swap.
LONG_WAIT_SECONDS = 10


class Standing(IntEnum):
    """A request's relation to the working set."""

    RESIDENT = 0
    """Its conversation has room, and goes first so that it does not lose it."""
    ORDINARY = 1
    OUTSIDER = 2
    """It would take a resident's room, so it waits until it fits or is due."""


class Turn(NamedTuple):
    """What was known of a conversation when its turn began."""

    history_tokens: int
    """The part of its prompt that its last turn had too. It is 0 if no such turn is known."""
    expected_cached_tokens: int


class Door:
    """Lets one backend's conversations into its working set."""

    def __init__(self, backend: str, hints: HintFeed) -> None:
        self.working_set = WorkingSet()
        self.is_enabled = True
        self.gateways = 1
        """How many gateways follow this working set."""
        self._backend = backend
        self._hints = hints
        self._wait_ids: dict[Ticket, int] = {}

    @property
    def outsiders(self) -> int:
        """How many conversations wait outside at this gateway."""
        return len(self._wait_ids)

    @property
    def replicas_needed(self) -> float:
        """This gateway's part of the replicas that would hold every conversation. The parts add up to the whole."""
        return self.working_set.replicas_needed / self.gateways

    def follows(self, demand: Demand) -> bool:
        """Whether the request could be a turn of a conversation. Batches and embeddings are not."""
        is_long = demand.prompt_tokens >= MIN_CONVERSATION_TOKENS
        return is_long and self.is_enabled and demand.candidates == 1 and demand.max_tokens > 0 and not demand.is_lot

    def greet(self, ticket: Ticket, demand: Demand, eligible: Sequence[Rank], *, is_refusing: bool) -> Standing:
        """Recognises the conversation of a request that has just arrived, and that `follows` is true of."""
        working_set = self.working_set
        working_set.keep_up(time.monotonic())
        if ticket.earlier_tip is None:
            ticket.earlier_tip = working_set.returns.earlier_tip(demand.prefix_keys)
            if ticket.earlier_tip is not None:
                self._tell(Returned(ticket.earlier_tip))
        home = working_set.home_of(ticket.earlier_tip)
        # A tip that running prompts have too is part of a popular prefix, whose requests must not all go to one rank.
        if home and home in eligible and ticket.earlier_tip not in home.load.blocks.keys:
            return Standing.RESIDENT
        if not working_set.is_active or ticket.last_backend:
            return Standing.ORDINARY
        # Only the ordinary line is triaged and refuses quickly. Requests that do not return stay in it while there is
        # little to protect from them, and so do all that continue no conversation while there are too many.
        if not working_set.returns.keep_seconds(ticket.tenant.name) and working_set.is_small:
            return Standing.ORDINARY
        if ticket.earlier_tip is None and (is_refusing or working_set.outsiders.is_overbooked):
            return Standing.ORDINARY
        least_tokens = max(MIN_OUTSIDER_TOKENS, working_set.mean_resident_tokens / SMALL_BESIDE_RESIDENTS)
        is_heavy = self._new_tokens(demand, eligible) >= least_tokens
        return Standing.OUTSIDER if is_heavy else Standing.ORDINARY

    def wait_outside(self, ticket: Ticket, demand: Demand, eligible: Sequence[Rank], seconds: float) -> None:
        """Plans the swap of an outsider that may wait this long."""
        tokens = self._new_tokens(demand, eligible)
        queued = Queued(
            wait_id=random.getrandbits(63),
            wait_seconds=seconds,
            prefill_seconds=tokens / min(rank.costs.prefill_rate for rank in eligible),
            tokens=tokens,
            tenant=ticket.tenant.name,
            priority=ticket.tenant.priority,
        )
        self._wait_ids[ticket] = queued.wait_id
        self._tell(queued)

    def stop_waiting(self, ticket: Ticket) -> None:
        if ticket in self._wait_ids:
            self._tell(Dequeued(self._wait_ids.pop(ticket)))

    def is_due(self, ticket: Ticket) -> bool:
        """Whether an outsider must be swapped in now."""
        return time.monotonic() > self.working_set.outsiders.due(self._wait_ids[ticket])

    def is_on_schedule(self, ticket: Ticket) -> bool:
        """Whether an outsider can still be swapped in before its deadline."""
        working_set = self.working_set
        return working_set.is_active and working_set.outsiders.is_on_schedule(self._wait_ids[ticket], time.monotonic())

    def open_to(self, ticket: Ticket, demand: Demand, output_tokens: int, eligible: list[Rank]) -> list[Rank]:
        """The ranks that an outsider may go to now, without taking any resident's room."""
        working_set = self.working_set
        if working_set.is_behind(self._wait_ids[ticket]):
            return []
        ranks = self._with_space(demand, output_tokens, eligible)
        if not ranks and working_set.returns.keep_seconds(ticket.tenant.name):
            # Passing turns never rest, so their room can only be had by waiting for it in the queue's own order.
            return list(filter(working_set.is_mostly_passing, eligible))
        now = time.monotonic()
        if now - ticket.arrived < LONG_WAIT_SECONDS:
            return ranks
        return [rank for rank in ranks if working_set.settles_at(rank) <= now]

    def calmest(self, ranks: list[Rank]) -> list[Rank]:
        """The ranks whose streams can bear a swap now, or else the one that is nearest to it."""
        now = time.monotonic()
        settles_at = self.working_set.settles_at
        return [rank for rank in ranks if settles_at(rank) <= now] or [min(ranks, key=settles_at)]

    def opens_at(self, ticket: Ticket) -> float:
        """From when an outsider may take a resident's room: when it is due, or when a swap costs next to nothing."""
        tenant = ticket.tenant
        if not self.working_set.is_active or self.working_set.is_owed_room(tenant.name, tenant.priority):
            return -math.inf
        outsiders = self.working_set.outsiders
        wait_id = self._wait_ids[ticket]
        if self.working_set.is_behind(wait_id):
            return outsiders.due(wait_id)
        return min(outsiders.due(wait_id), outsiders.free_swap_at(wait_id))

    def make_space(self, ticket: Ticket, demand: Demand, output_tokens: int, ranks: Sequence[Rank]) -> None:
        """Takes room from residents as they come to rest, for an outsider that running turns leave no room for."""
        working_set = self.working_set
        # One that is late has others behind it that are late too, so none that rests may keep its room.
        is_late = self.is_due(ticket)
        for rank in ranks if is_late else [min(ranks, key=working_set.used_tokens)]:
            while is_late or not self._with_space(demand, output_tokens, [rank]):
                if not self._displace_one(rank):
                    break

    def turn_began(self, ticket: Ticket, demand: Demand, rank: Rank, output_tokens: int) -> Turn:
        """Makes a conversation a resident of the rank. Its prompt must not be in the rank's index yet."""
        keys = demand.prefix_keys
        history_tokens = tokens_in(len(keys) - keys.index(ticket.earlier_tip)) if ticket.earlier_tip in keys else 0
        turn = Turn(history_tokens, expected_cached_tokens=rank.cache.cached_tokens(keys) if history_tokens else 0)
        if not self.working_set.is_active:
            return turn
        began = Began(
            rank=rank.name,
            prefix_keys=demand.prefix_keys,
            tokens=demand.prompt_tokens + output_tokens,
            tenant=ticket.tenant.name,
            priority=ticket.tenant.priority,
            earlier_tip=ticket.earlier_tip,
            has_waited_outside=ticket in self._wait_ids,
        )
        self._tell(began)
        # Only the gateway that overfills a cache chooses who leaves it, so that all agree on who is inside.
        while self.working_set.is_overfull(rank) and self._displace_one(rank):
            pass
        return turn

    def turn_found_cached(self, turn: Turn, demand: Demand, rank: Rank, found: int) -> None:
        """Takes the engine's count of a turn's cached tokens as evidence of how much its cache holds."""
        # An estimate that has forgotten nothing yet is wrong only about prompts that this gateway never saw.
        if not turn.history_tokens or not rank.cache.has_overflowed:
            return
        depth = revised_depth(
            self.working_set.depth,
            history=turn.history_tokens,
            expected=turn.expected_cached_tokens,
            found=found,
            cache_tokens=rank.contents.info.cache_tokens,
        )
        if depth != self.working_set.depth:
            self._tell(Resized(depth))

    def turn_ended(self, demand: Demand, tenant: str) -> None:
        self._tell(Ended(tip_of(demand.prefix_keys), tenant))

    def _displace_one(self, rank: Rank) -> bool:
        """False if no resident of the rank rests."""
        tip = self.working_set.next_to_lose_room(rank)
        if tip is not None:
            self._tell(Displaced(tip))
        return tip is not None

    def _with_space(self, demand: Demand, output_tokens: int, ranks: Sequence[Rank]) -> list[Rank]:
        """The ranks where a conversation fits beside all residents."""
        tokens = demand.prompt_tokens + output_tokens
        return [rank for rank in ranks if self.working_set.fits(demand.prefix_keys, tokens, rank)]

    def _new_tokens(self, demand: Demand, eligible: Sequence[Rank]) -> int:
        return min(self.working_set.new_tokens(demand.prefix_keys, demand.prompt_tokens, each) for each in eligible)

    def _tell(self, moment: Moment) -> None:
        self.working_set.apply(moment)
        self._hints.publish_moment(self._backend, moment)
