"""The conversations that wait for room in a backend's caches, at this gateway and at its peers.

Every gateway keeps the whole line, so all plan the same swaps, and room that comes free has one taker.
"""

import math
from collections import Counter
from typing import NamedTuple

from lockgate.conversations.swaps import FREE_SWAP_SHARE, MIN_SWAP_SHARE, Swap, latest_starts, needed_share, swap_share
from lockgate.conversations.turns import Queued


class _Outsider(NamedTuple):
    queued: Queued
    swap: Swap
    gateway: str | None
    """The peer where it waits, or None for this gateway."""


class Outsiders:
    """The line outside the working set, in the order of arrival. All moments are on `time.monotonic`."""

    def __init__(self) -> None:
        self.tokens = 0
        """The memory that they would all take."""
        self.swap_share = MIN_SWAP_SHARE
        """The part of the engines' time that the last plan gave to swaps."""
        self._engines = 1
        self._line: dict[int, _Outsider] = {}
        self._due: dict[int, float] = {}
        """The plan. It is made again when it is next needed."""
        self._last_swap = -math.inf

    @property
    def is_overbooked(self) -> bool:
        """Whether the engines could not prefill them all in time, even if they did nothing else."""
        return needed_share((outsider.swap for outsider in self._line.values()), self._engines) > 1

    def set_engines(self, count: int) -> None:
        self._engines = max(1, count)
        self._due = {}

    def add(self, queued: Queued, gateway: str | None, now: float) -> None:
        self._forget(queued.wait_id)
        swap = Swap(asked=now, deadline=now + queued.wait_seconds, seconds=queued.prefill_seconds)
        self._line[queued.wait_id] = _Outsider(queued, swap, gateway)
        self.tokens += queued.tokens
        self._due = {}

    def remove(self, wait_id: int, now: float) -> None:
        self._forget(wait_id)
        self._last_swap = now

    def forget_peer(self, gateway: str) -> None:
        for wait_id, outsider in list(self._line.items()):
            if outsider.gateway == gateway:
                self._forget(wait_id)

    def forget_overdue(self, now: float) -> None:
        """A peer's wait is over by its deadline, whether or not that is heard."""
        for wait_id, outsider in list(self._line.items()):
            if outsider.gateway is not None and outsider.swap.deadline < now:
                self._forget(wait_id)

    def due(self, wait_id: int) -> float:
        """When an outsider must be swapped in."""
        if not self._due:
            swaps = [outsider.swap for outsider in self._line.values()]
            self.swap_share = swap_share(swaps, self._engines)
            starts = latest_starts(swaps, self._engines, self.swap_share)
            self._due = dict(zip(self._line, starts, strict=True))
        return self._due[wait_id]

    def is_on_schedule(self, wait_id: int, now: float) -> bool:
        """Whether an outsider's prefill can still end well before its wait would."""
        swap = self._line[wait_id].swap
        return now < swap.deadline - 2 * swap.seconds

    def free_swap_at(self, wait_id: int) -> float:
        """From when swapping an outsider in costs next to nothing, since so few others have been."""
        return self._last_swap + self._line[wait_id].swap.seconds / (FREE_SWAP_SHARE * self._engines)

    def is_behind(self, wait_id: int, residents_by_tenant: Counter[str]) -> bool:
        """Whether another has a higher priority, or came earlier and its key has no more than its share inside."""
        own = self._line[wait_id].queued
        fair_residents = residents_by_tenant[own.tenant] + 1
        is_earlier = True
        for other, _, _ in self._line.values():
            is_earlier = is_earlier and other is not own
            if other.priority > own.priority:
                return True
            if is_earlier and other.priority == own.priority and residents_by_tenant[other.tenant] <= fair_residents:
                return True
        return False

    def _forget(self, wait_id: int) -> None:
        if outsider := self._line.pop(wait_id, None):
            self.tokens -= outsider.queued.tokens
            self._due = {}
