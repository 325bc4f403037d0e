"""Turns demand into a number of replicas: up at once, down only after it has stayed low."""

import math
from collections import deque
from typing import NamedTuple

from lockgate_operator.resources.backend import Autoscaling


class _Need(NamedTuple):
    replicas: int
    last_at: float


class Autoscaler:
    """Gives one backend the most replicas that it has needed within `scaleDownSeconds`."""

    def __init__(self, replicas: int) -> None:
        """It starts from what runs, so a restarted operator waits a whole window before it removes anything."""
        self._replicas = replicas
        self._last_need = replicas
        # From left to right, the needs get newer and smaller.
        self._needs: deque[_Need] = deque()

    def decide(
        self, policy: Autoscaling, demand: int, *, for_conversations: float = 0, complete: bool, now: float
    ) -> int:
        """Returns the number of replicas: enough for the requests, and for the caches that conversations need.

        `complete` says that every gateway was heard: silence is not zero demand.
        """
        need = math.ceil(max(demand / policy.target_requests, for_conversations))
        if not complete:
            need = max(need, self._replicas)
        # The need that was seen last lasted until now, however long ago it was seen.
        lasting = max(need, self._last_need)
        self._last_need = need
        while self._needs and self._needs[-1].replicas <= lasting:
            self._needs.pop()
        self._needs.append(_Need(lasting, last_at=now))
        while now - self._needs[0].last_at > policy.scale_down_seconds:
            self._needs.popleft()
        self._replicas = min(max(self._needs[0].replicas, policy.min_replicas), policy.max_replicas)
        return self._replicas
