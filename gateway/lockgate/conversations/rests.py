"""Learns how long one key's conversations rest between their turns, and so how long their room is worth keeping.

Keeping a conversation's room idle for a second costs that room's part of a second of the engine. Losing a conversation
that returns costs a prefill, which stops the whole engine. The two balance when conversations return at the rate of one
in the time that it takes to prefill the whole cache. So room is kept for as long as returns come faster than that.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable
from itertools import pairwise

# A conversation that has rested for longer than the last of these seconds is taken to have ended.
EDGES = (0, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32)
HORIZON_SECONDS = EDGES[-1]
# Fewer returns than this could be chance.
MIN_RETURNS = 8
# Each rest counts for this much less with every later one.
FADING = 0.998

_SPANS = tuple(pairwise(EDGES))


class Rests:
    """For each span of time after a turn: how many conversations returned in it, and for how long any rested in it."""

    def __init__(self) -> None:
        self._returns = [0.0] * len(_SPANS)
        self._ends = 0.0
        self._seconds_in_last_span = [0.0] * len(_SPANS)
        self._weight = 1.0

    def are_known(self, overdue: int) -> bool:
        """Whether enough rests have ended, or lasted longer than expected, to tell how this key behaves."""
        return (sum(self._returns) + self._ends) / self._weight + overdue >= 2 * MIN_RETURNS

    def add_return(self, seconds: float) -> None:
        span = _span_of(seconds)
        weight = self._next_weight()
        self._returns[span] += weight
        self._seconds_in_last_span[span] += weight * (seconds - EDGES[span])

    def add_end(self) -> None:
        """Counts a conversation that did not return within the horizon."""
        weight = self._next_weight()
        self._ends += weight

    def worth_keeping(self, resting_for: Iterable[float], refill_seconds: float) -> float:
        """For how many seconds to keep a conversation's room, given how long those that rest now have done so."""
        returns = [count / self._weight for count in self._returns]
        if sum(returns) < MIN_RETURNS:
            return 0
        rested = self._seconds_rested(resting_for)
        best_seconds = 0.0
        best_gain = 0.0
        gain = 0.0
        still_resting = 1.0
        for (start, end), returned, seconds in zip(_SPANS, returns, rested, strict=True):
            rate = returned / seconds if seconds else 0
            share = 1 - math.exp(-rate * (end - start))
            idle_seconds = share / rate if rate else end - start
            gain += still_resting * (share - idle_seconds / refill_seconds)
            still_resting *= 1 - share
            if gain > best_gain:
                best_gain = gain
                best_seconds = end
        return best_seconds

    def _seconds_rested(self, resting_for: Iterable[float]) -> list[float]:
        """The time that all conversations together have spent in each span."""
        left_in = [count / self._weight for count in self._returns]
        rested = [seconds / self._weight for seconds in self._seconds_in_last_span]
        for seconds in resting_for:
            span = _span_of(seconds)
            left_in[span] += 1
            rested[span] += seconds - EDGES[span]
        passed_through = self._ends / self._weight
        for span in reversed(range(len(_SPANS))):
            start, end = _SPANS[span]
            rested[span] += passed_through * (end - start)
            passed_through += left_in[span]
        return rested

    def _next_weight(self) -> float:
        """Later rests weigh more, which is cheaper than making all earlier ones weigh less."""
        self._weight /= FADING
        if self._weight > 1e9:
            self._returns = [count / self._weight for count in self._returns]
            self._seconds_in_last_span = [seconds / self._weight for seconds in self._seconds_in_last_span]
            self._ends /= self._weight
            self._weight = 1
        return self._weight


def _span_of(seconds: float) -> int:
    return min(max(bisect_left(EDGES, seconds) - 1, 0), len(_SPANS) - 1)
