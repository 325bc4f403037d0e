"""A backend's working set: the conversations that keep their room in the engines' caches while they run their tools.

Once conversations outgrow the caches, each turn evicts the prefix that the next one needs, and every turn is prefilled
in full. So only as many are let in as fit. The others wait outside until room comes free or their wait nears its limit,
and then take the room of one that rests.

This is soft state. A gateway that loses it serves the same answers, only more slowly until it has learned again.
"""

import math
import time
from collections import Counter
from collections.abc import Sequence

from lockgate.conversations.outsiders import Outsiders
from lockgate.conversations.residents import Resident, Residents
from lockgate.conversations.returns import Returns
from lockgate.conversations.turns import Began, Dequeued, Displaced, Ended, Moment, Queued, Resized, Returned, tip_of
from lockgate.replicas.rank import Rank

# A newcomer may fill a cache this far, and the residents' growth this far.
NEWCOMER_CACHE = 0.93
RESIDENT_CACHE = 0.97
# Keys whose requests do not return wait for no working set that takes less than this part of the caches.
SMALL_SET_SHARE = 0.25
# A resident that has returned keeps its room for this long while its turn waits for a place.
RETURNED_SECONDS = 10
RELEARN_SECONDS = 1


class WorkingSet:
    """Follows the turns of one backend's conversations, at this gateway and at its peers."""

    def __init__(self) -> None:
        self.next_expiry = math.inf
        """When the first of those that rest loses its room, by `time.monotonic`."""
        self.outsiders = Outsiders()
        self.returns = Returns()
        self.depth = 1.0
        """How many times their stated size the caches hold."""
        self._homes: dict[str, Residents] = {}
        self._residents: dict[int, Resident] = {}
        self._by_tenant: Counter[str] = Counter()
        self._weakest_hold: tuple[float, int] | None = None
        """Among those that rest. Every waiting key asks for it in every pass, so it is kept until something changes."""
        self._learned = 0.0

    def __len__(self) -> int:
        return len(self._residents)

    @property
    def is_active(self) -> bool:
        """Whether any key's conversations return soon enough to be worth keeping."""
        return self.returns.are_worth_waiting_for

    @property
    def is_small(self) -> bool:
        """Whether the conversations whose room is kept take little of the caches."""
        homes = self._homes.values()
        kept = sum(home.kept_tokens for home in homes)
        return kept < SMALL_SET_SHARE * sum(self._cache_tokens(home.rank) for home in homes)

    @property
    def mean_resident_tokens(self) -> float:
        return sum(home.resident_tokens for home in self._homes.values()) / max(1, len(self._residents))

    @property
    def replicas_needed(self) -> float:
        """How many replicas' caches would hold the residents and the outsiders together."""
        if not self.is_active or not self._homes:
            return 0
        homes = self._homes.values()
        room = NEWCOMER_CACHE * sum(self._cache_tokens(home.rank) for home in homes)
        # Running turns can overfill a cache for a moment, which is no reason to grow.
        inside = min(sum(home.resident_tokens for home in homes), room)
        return len({home.rank.replica for home in homes}) * (inside + self.outsiders.tokens) / room

    def set_ranks(self, ready: Sequence[Rank]) -> None:
        before = self._homes
        self._homes = {}
        for rank in ready:
            known = before.get(rank.name)
            self._homes[rank.name] = known if known and known.rank is rank else Residents(rank)
        self.outsiders.set_engines(len(ready))
        self._resize(self.depth)
        homes = set(self._homes.values())
        for tip in [tip for tip, resident in self._residents.items() if resident.home not in homes]:
            self._remove(tip)

    def forget_peer(self, gateway: str) -> None:
        """The turns that it ran will never be heard to end."""
        self.outsiders.forget_peer(gateway)
        for tip, resident in list(self._residents.items()):
            if resident.gateway == gateway and resident.rests_since is None:
                self._remove(tip)

    def home_of(self, tip: int | None) -> Rank | None:
        """Where the conversation with this tip has room, if it has."""
        resident = None if tip is None else self._residents.get(tip)
        return resident.home.rank if resident else None

    def new_tokens(self, prefix_keys: Sequence[int], tokens: int, rank: Rank) -> int:
        """How much of a turn's memory no resident of this rank has already."""
        return tokens - self._homes[rank.name].covered_tokens(prefix_keys)

    def fits(self, prefix_keys: Sequence[int], tokens: int, rank: Rank) -> bool:
        """Whether a newcomer fits on the rank without taking any resident's room."""
        used = self.used_tokens(rank)
        needed = self.new_tokens(prefix_keys, tokens, rank)
        return not used or used + needed <= NEWCOMER_CACHE * self._cache_tokens(rank)

    def is_mostly_passing(self, rank: Rank) -> bool:
        """Whether turns whose room will not be kept take more of the rank than the conversations whose room will."""
        home = self._homes[rank.name]
        return home.passing_tokens > home.kept_tokens

    def is_overfull(self, rank: Rank) -> bool:
        return self.used_tokens(rank) > RESIDENT_CACHE * self._cache_tokens(rank)

    def next_to_lose_room(self, rank: Rank) -> int | None:
        """The tip of the resting resident that should make way on this rank, if there is one."""
        loser = self._homes[rank.name].next_to_lose_room(self._by_tenant)
        return tip_of(loser.prefix_keys) if loser else None

    def used_tokens(self, rank: Rank) -> int:
        return self._homes[rank.name].used_tokens

    def settles_at(self, rank: Rank) -> float:
        """From when another swap would leave the rank's streams their share of its time."""
        return self._homes[rank.name].settles_at

    def is_behind(self, wait_id: int) -> bool:
        """Whether room that comes free is for another outsider than this one."""
        return self.outsiders.is_behind(wait_id, self._by_tenant)

    def is_owed_room(self, tenant: str, priority: int) -> bool:
        """Whether a lower priority, or a key with more than its share, has a resident whose room this key may take."""
        if self._weakest_hold is None:
            holds = (resident.hold(self._by_tenant) for home in self._homes.values() for resident in home.unclaimed())
            self._weakest_hold = min(holds, default=(math.inf, 0))
        return self._weakest_hold < (priority, -self._by_tenant[tenant] - 1)

    def apply(self, moment: Moment, gateway: str | None = None) -> None:
        now = time.monotonic()
        self._weakest_hold = None
        match moment:
            case Returned():
                self._returned(moment.earlier_tip, now)
            case Queued():
                self.outsiders.add(moment, gateway, now)
            case Dequeued():
                self.outsiders.remove(moment.wait_id, now)
            case Began():
                self._began(moment, gateway, now)
            case Ended():
                self._ended(moment, now)
            case Displaced():
                if moment.tip in self._residents:
                    self._remove(moment.tip)
            case Resized():
                self._resize(moment.depth)
        self.keep_up(now)

    def keep_up(self, now: float) -> None:
        """Frees the room of those that have rested for too long, and learns from the rests so far."""
        if now >= self.next_expiry:
            resting = [resident for home in self._homes.values() for resident in home.resting]
            for resident in resting:
                if resident.keeps_room_until <= now:
                    self._remove(tip_of(resident.prefix_keys))
            later = (resident.keeps_room_until for resident in resting if resident.keeps_room_until > now)
            self.next_expiry = min(later, default=math.inf)
        if now - self._learned >= RELEARN_SECONDS:
            self._learned = now
            self.outsiders.forget_overdue(now)
            ranks = (home.rank for home in self._homes.values())
            refills = (self._cache_tokens(rank) / rank.costs.prefill_rate for rank in ranks)
            self.returns.learn(now, refill_seconds=max(refills, default=math.inf))

    def _returned(self, tip: int, now: float) -> None:
        self.returns.returned(tip, now)
        resident = self._residents.get(tip)
        if resident and resident.rests_since is not None:
            resident.has_returned = True
            self._keep(resident, now + RETURNED_SECONDS)

    def _began(self, began: Began, gateway: str | None, now: float) -> None:
        tip = tip_of(began.prefix_keys)
        # The ordinary line has its own pace. Counted here, an overload would hold outsiders back for minutes after it.
        has_lost_room = began.earlier_tip is not None and began.earlier_tip not in self._residents
        is_swap = began.has_waited_outside or has_lost_room
        for replaced in (began.earlier_tip, tip):
            if replaced is not None and replaced in self._residents:
                self._remove(replaced)
        home = self._homes.get(began.rank)
        if home is None:
            return
        new_tokens = self.new_tokens(began.prefix_keys, began.tokens, home.rank)
        if is_swap and self.outsiders.tokens:
            seconds = new_tokens / home.rank.costs.prefill_rate
            home.settles_at = max(home.settles_at, now) + seconds / self.outsiders.swap_share
        resident = Resident(home, began.prefix_keys, began.tokens, began.tenant, began.priority, gateway)
        if not self.returns.keep_seconds(began.tenant):
            resident.passing_tokens = new_tokens
        home.add(resident)
        self._residents[tip] = resident
        self._by_tenant[began.tenant] += 1

    def _ended(self, ended: Ended, now: float) -> None:
        self.returns.turn_ended(ended.tip, ended.tenant, now)
        if resident := self._residents.get(ended.tip):
            resident.home.rest(resident, now)
            self._keep(resident, now + self.returns.keep_seconds(ended.tenant))

    def _keep(self, resident: Resident, until: float) -> None:
        resident.keeps_room_until = until
        self.next_expiry = min(self.next_expiry, until)

    def _remove(self, tip: int) -> None:
        resident = self._residents.pop(tip)
        resident.home.remove(resident)
        self._by_tenant[resident.tenant] -= 1
        self._weakest_hold = None

    def _resize(self, depth: float) -> None:
        self.depth = depth
        for home in self._homes.values():
            home.rank.cache.limit_tokens(self._cache_tokens(home.rank))

    def _cache_tokens(self, rank: Rank) -> int:
        return int(self.depth * rank.contents.info.cache_tokens)
