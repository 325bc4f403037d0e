"""Tells clients that keep coming from clients that wait for their answers before they ask again.

The second kind, such as a batch job, can make a long line, but the line does not grow. All of it is served in time if
it goes in order, whereas triage would put the whole wait on the long prompts and have them refused.
"""

import math

# The requests that come within this long of a line's forming are a burst, and show no growth.
SETTLING_SECONDS = 4
# A crowd has grown once it passes its peak by this many requests and this part.
MARGIN_REQUESTS = 2
MARGIN_SHARE = 0.03
# It counts as growing for this long afterwards.
GROWING_SECONDS = 30


class Growth:
    """Follows a key's crowd, which is all its requests that run or wait, for as long as it has a line."""

    def __init__(self, now: float) -> None:
        self._settled_at = now + SETTLING_SECONDS
        self._peak = 0
        self._grew_at = -math.inf

    def observe(self, crowd: int, now: float) -> None:
        if now < self._settled_at:
            self._peak = max(self._peak, crowd)
        elif crowd > self._peak * (1 + MARGIN_SHARE) + MARGIN_REQUESTS:
            self._peak = crowd
            self._grew_at = now

    def is_growing(self, now: float) -> bool:
        return now - self._grew_at < GROWING_SECONDS
