"""How much of a backend's traffic may be retries."""

from lockgate.fading import FadingCount

SPARE_RETRIES = 32
RETRIES_PER_REQUEST = 0.2
HALF_LIFE_SECONDS = 10


class RetryBudget:
    """Lets all of a dead engine's requests move at once, but keeps lasting retries to a share of the traffic."""

    def __init__(self) -> None:
        self._debt = FadingCount(HALF_LIFE_SECONDS)
        self._most_running = FadingCount(HALF_LIFE_SECONDS)

    def earn(self) -> None:
        """Counts a request's first attempt."""
        if debt := self._debt.value:
            self._debt.value = max(0.0, debt - RETRIES_PER_REQUEST)

    def spend(self, running: int) -> bool:
        """Counts a retry, if one may be made while this many requests run."""
        # A dead engine's requests stop running one by one, and the last has the same right to a retry as the first.
        self._most_running.value = max(self._most_running.value, running)
        if self._debt.value >= SPARE_RETRIES + self._most_running.value:
            return False
        self._debt.value += 1
        return True
