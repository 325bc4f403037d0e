"""Turns demand into a number of replicas: up at once, down only after it has stayed low."""

from collections import deque

from lockgate_operator.resources.backend import Autoscaling


class Autoscaler:
    def __init__(self, replicas: int) -> None:
        """It starts from what runs, so a restarted operator waits a whole window before it removes anything."""
        self._replicas = replicas
        self._last_need = replicas
        # (when it was last needed, replicas), with the replicas falling from left to right.
        self._needs: deque[tuple[float, int]] = deque()

    def decide(self, policy: Autoscaling, demand: int, *, complete: bool, now: float) -> int:
        """`complete` says that every gateway was heard from. Silence is not zero demand."""
        need = -(-demand // policy.target_requests)
        if not complete:
            need = max(need, self._replicas)
        # The need that was seen last lasted until now, however long ago it was seen.
        lasting = max(need, self._last_need)
        self._last_need = need
        while self._needs and self._needs[-1][1] <= lasting:
            self._needs.pop()
        self._needs.append((now, lasting))
        while now - self._needs[0][0] > policy.scale_down_seconds:
            self._needs.popleft()
        self._replicas = min(max(self._needs[0][1], policy.min_replicas), policy.max_replicas)
        return self._replicas
