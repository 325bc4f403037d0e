"""Lets a burst of prompts arrive before its long ones start, so that the short ones are not stuck behind them.

An engine cannot be interrupted, so whichever prompt of a burst came first would otherwise delay all the others.
"""

import math

# A prompt that follows another within this time belongs to the same burst.
GAP_SECONDS = 0.04
# A prompt waits for its burst for no more than this part of its own prefill.
MAX_WAIT_SHARE = 0.2
# Nobody waits unless this part of recent prompts came in bursts.
MIN_BURST_SHARE = 0.5
# Each prompt has this weight in that part.
PROMPT_WEIGHT = 0.1


class Bursts:
    """Learns whether a backend's prompts come together."""

    def __init__(self) -> None:
        self._latest = -math.inf
        self._burst_share = 0.0

    def observe(self, now: float) -> None:
        is_in_burst = now - self._latest < GAP_SECONDS
        self._burst_share += PROMPT_WEIGHT * (is_in_burst - self._burst_share)
        self._latest = now

    def gathered_at(self, arrived: float, prefill_seconds: float) -> float:
        """From when a long prompt need not expect any more of its burst."""
        if self._burst_share < MIN_BURST_SHARE:
            return -math.inf
        return min(self._latest + GAP_SECONDS, arrived + MAX_WAIT_SHARE * prefill_seconds)
