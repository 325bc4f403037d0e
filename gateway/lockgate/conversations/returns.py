"""Recognises a conversation that returns, and learns for each key how long one is worth waiting for."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from lockgate.conversations.rests import HORIZON_SECONDS, Rests

MAX_ENDINGS = 8192


class _Ending(NamedTuple):
    moment: float
    tenant: str


class Returns:
    """The turns that may yet be continued, and the rests that were seen between turns."""

    def __init__(self) -> None:
        self.are_worth_waiting_for = False
        """Whether any key's conversations return soon enough for their room to be kept."""
        self._endings: dict[int, _Ending] = {}
        """By their tips, the oldest first."""
        self._rests: dict[str, Rests] = {}
        self._busy_tenants: set[str] = set()
        """The keys that have had a conversation at rest since the last `learn`. Nothing is new of the others."""
        self._pooled = Rests()
        """Those of all keys together. They stand in for a key that has shown too few of its own."""
        self._keep_seconds: dict[str, float] = {}
        self._pooled_keep_seconds = 0.0

    def keep_seconds(self, tenant: str) -> float:
        """For how long the room of this key's conversations is kept after a turn."""
        return self._keep_seconds.get(tenant, self._pooled_keep_seconds)

    def earlier_tip(self, prefix_keys: Sequence[int]) -> int | None:
        """The tip of the turn that a prompt continues, if any."""
        return next(filter(self._endings.__contains__, prefix_keys), None)

    def turn_ended(self, tip: int, tenant: str, now: float) -> None:
        self._endings.pop(tip, None)
        self._endings[tip] = _Ending(now, tenant)
        self._busy_tenants.add(tenant)
        if tenant not in self._rests:
            self._rests[tenant] = Rests()

    def returned(self, tip: int, now: float) -> None:
        if ending := self._endings.pop(tip, None):
            self._rests[ending.tenant].add_return(now - ending.moment)
            self._pooled.add_return(now - ending.moment)

    def learn(self, now: float, refill_seconds: float) -> None:
        """Works out how long room is kept, for engines that take this long to prefill their whole cache."""
        resting_for: dict[str, list[float]] = {tenant: [] for tenant in self._busy_tenants}
        self._busy_tenants = {ending.tenant for ending in self._endings.values()}
        for tip, ending in list(self._endings.items()):
            if now - ending.moment > HORIZON_SECONDS or len(self._endings) > MAX_ENDINGS:
                del self._endings[tip]
                self._rests[ending.tenant].add_end()
                self._pooled.add_end()
            else:
                resting_for[ending.tenant].append(now - ending.moment)
        self._pooled_keep_seconds = self._pooled.worth_keeping(chain(*resting_for.values()), refill_seconds)
        for tenant, seconds in resting_for.items():
            rests = self._rests[tenant]
            overdue = sum(each > self._pooled_keep_seconds for each in seconds)
            if rests.are_known(overdue):
                self._keep_seconds[tenant] = rests.worth_keeping(seconds, refill_seconds)
            else:
                self._keep_seconds.pop(tenant, None)
        self.are_worth_waiting_for = bool(self._pooled_keep_seconds or any(self._keep_seconds.values()))
