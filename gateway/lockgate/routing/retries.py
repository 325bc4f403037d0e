"""How often a request, and a backend, may try again."""

import time

from lockgate.errors import EngineLost, EngineUnreachable, ReplicaFault, StaleConnection
from lockgate.routing.replica import Replica

MAX_ATTEMPTS = 3
# A request under which this many engines have died may be what kills them.
MAX_DEATHS = 2
# Requests that never arrived harmed nothing, and are counted apart.
MAX_MISSES = 8

SPARE_RETRIES = 32
RETRIES_PER_REQUEST = 0.2
HALF_LIFE_SECONDS = 10


class Attempts:
    """One request's failed attempts."""

    __slots__ = ("_deaths", "_failures", "_misses", "avoid")

    def __init__(self) -> None:
        self.avoid: list[Replica] = []
        self._failures = self._deaths = self._misses = 0

    def allow_another(self, replica: Replica, fault: ReplicaFault) -> bool:
        if not isinstance(fault, StaleConnection):
            self.avoid.append(replica)
        if isinstance(fault, EngineUnreachable):
            self._misses += 1
        else:
            self._failures += 1
            self._deaths += isinstance(fault, EngineLost)
        return self._failures < MAX_ATTEMPTS and self._deaths < MAX_DEATHS and self._misses < MAX_MISSES


class RetryBudget:
    """Lets all of a dead engine's requests move at once, but holds lasting retries to a share of the traffic."""

    def __init__(self) -> None:
        self._debt = 0.0
        self._at = time.monotonic()

    def earn(self) -> None:
        if self._debt:
            self._debt = max(0.0, self._debt - RETRIES_PER_REQUEST)

    def spend(self, running: int) -> bool:
        now = time.monotonic()
        self._debt *= 0.5 ** ((now - self._at) / HALF_LIFE_SECONDS)
        self._at = now
        if self._debt >= SPARE_RETRIES + running:
            return False
        self._debt += 1
        return True
