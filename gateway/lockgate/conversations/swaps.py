"""When each waiting conversation must be swapped in, so that all are in time and none is earlier than it need be."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

# Swaps are planned to take this much more of the engines' time than they need on average, since they come in bunches.
HEADROOM = 1.25
MIN_SWAP_SHARE = 0.4
# The rest of the engines' time lets running answers end, which is what makes room.
MAX_SWAP_SHARE = 0.9
# While swaps take less than this part, they cost too little to make anyone wait for them.
FREE_SWAP_SHARE = 0.08
# A swap is planned to end early by the time that a short answer takes, which other swaps lengthen.
ANSWER_SECONDS = 3.0
MAX_EARLY_SHARE = 0.15


class Swap(NamedTuple):
    """One conversation's need to be prefilled."""

    asked: float
    deadline: float
    """When its wait would be over."""
    seconds: float
    """How long its prefill takes one engine."""


def needed_share(swaps: Iterable[Swap], engines: int) -> float:
    """The part of the engines' time that these swaps need on average, if each may use its whole wait."""
    return sum(swap.seconds / max(swap.deadline - swap.asked, swap.seconds) for swap in swaps) / engines


def swap_share(swaps: Sequence[Swap], engines: int) -> float:
    """The part of the engines' time that these swaps may take while they are under way."""
    return min(max(HEADROOM * needed_share(swaps, engines), MIN_SWAP_SHARE), MAX_SWAP_SHARE)


def latest_starts(swaps: Sequence[Swap], engines: int, share: float) -> list[float]:
    """For swaps in the order of their deadlines, the last moment at which each can start."""
    answer_seconds = ANSWER_SECONDS / (1 - share)
    starts: list[float] = []
    for asked, deadline, seconds in reversed(swaps):
        early = min(answer_seconds, MAX_EARLY_SHARE * (deadline - asked))
        start = deadline - early - seconds
        if starts:
            start = min(start, starts[-1] - seconds / (share * engines))
        starts.append(start)
    return starts[::-1]
