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
from typing import NamedTuple

from lockgate.conversations.residents import Resident, Residents
from lockgate.conversations.rests import HORIZON_SECONDS, Rests
from lockgate.conversations.turns import Began, Displaced, Ended, Moment, Returned, tip_of
from lockgate.replicas.rank import Rank

# A newcomer may fill a cache this far, and the residents' growth this far.
NEWCOMER_CACHE = 0.93
RESIDENT_CACHE = 0.97
# A resident that has returned keeps its room for this long while its turn waits for a place.
RETURNED_SECONDS = 10
RELEARN_SECONDS = 1
MAX_ENDINGS = 8192


class _Ending(NamedTuple):
    moment: float
    tenant: str


class WorkingSet:
    """Follows the turns of one backend's conversations, at this gateway and at its peers."""

    def __init__(self) -> None:
        self.next_expiry = math.inf
        """When the first of those that rest loses its room, by `time.monotonic`."""
        self._homes: dict[str, Residents] = {}
        self._residents: dict[int, Resident] = {}
        self._by_tenant: Counter[str] = Counter()
        self._endings: dict[int, _Ending] = {}
        """The turns that may yet be continued, by their tips, the oldest first."""
        self._rests: dict[str, Rests] = {}
        self._keep_seconds: dict[str, float] = {}
        """For each key whose conversations are worth keeping, for how long."""
        self._learned = 0.0

    def __len__(self) -> int:
        return len(self._residents)

    @property
    def is_active(self) -> bool:
        """Whether any key's conversations return soon enough to be worth keeping."""
        return bool(self._keep_seconds)

    def set_ranks(self, ready: Sequence[Rank]) -> None:
        before = self._homes
        self._homes = {}
        for rank in ready:
            known = before.get(rank.name)
            self._homes[rank.name] = known if known and known.rank is rank else Residents(rank)
        homes = set(self._homes.values())
        for tip in [tip for tip, resident in self._residents.items() if resident.home not in homes]:
            self._remove(tip)

    def forget_peer(self, gateway: str) -> None:
        """The turns that it ran will never be heard to end."""
        for tip, resident in list(self._residents.items()):
            if resident.gateway == gateway and resident.rests_since is None:
                self._remove(tip)

    def earlier_tip(self, prefix_keys: Sequence[int]) -> int | None:
        """The tip of the turn that a prompt continues, if any."""
        return next(filter(self._endings.__contains__, prefix_keys), None)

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
        return not used or used + needed <= NEWCOMER_CACHE * rank.contents.info.cache_tokens

    def next_to_lose_room(self, rank: Rank) -> int | None:
        """The tip of the resting resident that should make way on this rank, if there is one."""
        loser = self._homes[rank.name].next_to_lose_room(self._by_tenant)
        return tip_of(loser.prefix_keys) if loser else None

    def used_tokens(self, rank: Rank) -> int:
        return self._homes[rank.name].used_tokens

    def is_owed_room(self, tenant: str, priority: int) -> bool:
        """Whether a lower priority, or a key with more than its share, has a resident whose room this key may take."""
        for home in self._homes.values():
            loser = home.next_to_lose_room(self._by_tenant)
            if loser is None or loser.priority > priority:
                continue
            if loser.priority < priority or self._by_tenant[loser.tenant] > self._by_tenant[tenant] + 1:
                return True
        return False

    def apply(self, moment: Moment, gateway: str | None = None) -> None:
        now = time.monotonic()
        match moment:
            case Returned():
                self._returned(moment.earlier_tip, now)
            case Began():
                self._began(moment, gateway)
            case Ended():
                self._ended(moment, now)
            case Displaced():
                if moment.tip in self._residents:
                    self._remove(moment.tip)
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
            self._learn(now)

    def _returned(self, tip: int, now: float) -> None:
        if ending := self._endings.pop(tip, None):
            self._rests[ending.tenant].add_return(now - ending.moment)
        resident = self._residents.get(tip)
        if resident and resident.rests_since is not None:
            resident.has_returned = True
            self._keep(resident, now + RETURNED_SECONDS)

    def _began(self, began: Began, gateway: str | None) -> None:
        tip = tip_of(began.prefix_keys)
        for replaced in (began.earlier_tip, tip):
            if replaced is not None and replaced in self._residents:
                self._remove(replaced)
        home = self._homes.get(began.rank)
        if home is None:
            return
        resident = Resident(home, began.prefix_keys, began.tokens, began.tenant, began.priority, gateway)
        home.add(resident)
        self._residents[tip] = resident
        self._by_tenant[began.tenant] += 1
        limit = RESIDENT_CACHE * home.rank.contents.info.cache_tokens
        while home.used_tokens > limit:
            loser = home.next_to_lose_room(self._by_tenant)
            if loser is None:
                return
            self._remove(tip_of(loser.prefix_keys))

    def _ended(self, ended: Ended, now: float) -> None:
        self._endings.pop(ended.tip, None)
        self._endings[ended.tip] = _Ending(now, ended.tenant)
        if ended.tenant not in self._rests:
            self._rests[ended.tenant] = Rests()
        if resident := self._residents.get(ended.tip):
            resident.home.rest(resident, now)
            self._keep(resident, now + self._keep_seconds.get(ended.tenant, 0))

    def _keep(self, resident: Resident, until: float) -> None:
        resident.keeps_room_until = until
        self.next_expiry = min(self.next_expiry, until)

    def _remove(self, tip: int) -> None:
        resident = self._residents.pop(tip)
        resident.home.remove(resident)
        self._by_tenant[resident.tenant] -= 1

    def _learn(self, now: float) -> None:
        self._learned = now
        resting_for: dict[str, list[float]] = {tenant: [] for tenant in self._rests}
        for tip, ending in list(self._endings.items()):
            if now - ending.moment > HORIZON_SECONDS or len(self._endings) > MAX_ENDINGS:
                del self._endings[tip]
                self._rests[ending.tenant].add_end()
            else:
                resting_for[ending.tenant].append(now - ending.moment)
        refill = max((refill_seconds(home.rank) for home in self._homes.values()), default=math.inf)
        seconds = {tenant: rests.worth_keeping(resting_for[tenant], refill) for tenant, rests in self._rests.items()}
        self._keep_seconds = {tenant: keep for tenant, keep in seconds.items() if keep}


def refill_seconds(rank: Rank) -> float:
    """How long the engine would take to prefill its whole cache."""
    return rank.contents.info.cache_tokens / rank.costs.prefill_rate
