"""Tells a burst, which the queue absorbs, from a lasting overload, which it refuses at the door.

Under a lasting overload a long line helps nobody. Those at its end are refused after their whole wait, and it takes as
long again to drain once the load is back to normal. So a key's line is kept short from the moment that it is known to
be hopeless, and for as long as its requests go on being refused.

A fixed number of clients who retry would go on being refused for ever, though the line could hold them all. So now and
then the door opens for a moment. If they were all that waited outside, the line stops growing and the overload is over.
"""

import math
import time
from collections import defaultdict
from collections.abc import Hashable

from lockgate.fading import FadingCount

# A line's pace is its grants over about this long.
PACE_SECONDS = 10
# The pace says little until this many have been granted, and the first in line has waited this part of its limit.
MIN_GRANTS = 5
MIN_WAITED_SHARE = 0.25
# Under overload, a line holds what can go within this part of `queueSeconds`, and never fewer than MIN_LINE.
OVERLOAD_SHARE = 0.1
MIN_LINE = 4
# The overload is over when nothing has been refused for this part of `queueSeconds`.
CALM_SHARE = 0.25
# It is over when the line has emptied too. One that has lasted for this part must also have been calm for as long,
# since a line that is kept short is empty now and then by chance.
EMPTY_CALM_SHARE = 0.1
# The door opens for this part of `queueSeconds`, which by default is a little longer than `Retry-After`.
OPENING_SHARE = 0.04
# It first opens after `queueSeconds`, and then after twice as long each time, up to this many times as long.
MOST_BACK_OFF = 4


class _Overload:
    """One spell in which a key's line is kept short."""

    def __init__(self, now: float) -> None:
        self.last_refusal = now
        self._began = now
        self._closed_at = now
        self._back_off = 1
        self._opened_at: float | None = None
        self._longest_line = 0
        """While the door was last open. It is 0 again once the line has grown past that."""

    def is_over(self, *, ahead: int, queue_seconds: float, now: float) -> bool:
        calm_seconds = now - self.last_refusal
        if ahead:
            return calm_seconds >= CALM_SHARE * queue_seconds
        has_lasted = self.last_refusal - self._began >= EMPTY_CALM_SHARE * queue_seconds
        return not has_lasted or calm_seconds >= EMPTY_CALM_SHARE * queue_seconds

    def refuses(self, *, ahead: int, per_second: float, queue_seconds: float, now: float) -> bool:
        if self._is_open(queue_seconds, now):
            self._longest_line = max(self._longest_line, ahead + 1)
            return ahead > per_second * queue_seconds
        # The length of a line that does not grow still varies by chance.
        if ahead < self._longest_line + math.sqrt(self._longest_line):
            return ahead > per_second * queue_seconds
        self._longest_line = 0
        return ahead > per_second * OVERLOAD_SHARE * queue_seconds

    def _is_open(self, queue_seconds: float, now: float) -> bool:
        if self._opened_at is None:
            if now - self._closed_at >= self._back_off * queue_seconds:
                self._opened_at = now
        elif now - self._opened_at > OPENING_SHARE * queue_seconds:
            self._opened_at = None
            self._closed_at = now
            self._back_off = min(2 * self._back_off, MOST_BACK_OFF)
        return self._opened_at is not None


class Shedding:
    """Decides whether joining a line is hopeless. A line is given by a name that outlasts its waiters."""

    def __init__(self) -> None:
        self._grants: defaultdict[Hashable, FadingCount] = defaultdict(lambda: FadingCount(PACE_SECONDS * math.log(2)))
        self._overloads: dict[Hashable, _Overload] = {}
        self._last_refusal = -math.inf

    def granted(self, line: Hashable) -> None:
        self._grants[line].value += 1

    def timed_out(self, line: Hashable) -> None:
        self._count_refusal(line, time.monotonic())

    def has_lately_refused(self, queue_seconds: float) -> bool:
        """In any line."""
        return time.monotonic() - self._last_refusal < CALM_SHARE * queue_seconds

    def refuses(self, line: Hashable, *, ahead: int, running: int, longest_wait: float, queue_seconds: float) -> bool:
        """Whether a newcomer is refused, when this many wait in its line already and this many run."""
        now = time.monotonic()
        overload = self._overloads.get(line)
        if overload and overload.is_over(ahead=ahead, queue_seconds=queue_seconds, now=now):
            del self._overloads[line]
            overload = None
        if ahead < MIN_LINE:
            return False
        grants = self._grants[line].value
        if overload:
            is_hopeless = overload.refuses(
                ahead=ahead, per_second=grants / PACE_SECONDS, queue_seconds=queue_seconds, now=now
            )
        elif grants >= MIN_GRANTS and longest_wait > MIN_WAITED_SHARE * queue_seconds:
            # A count of chance events may be too low by its square root, which matters if it is small.
            highest_likely_pace = (grants + math.sqrt(grants)) / PACE_SECONDS
            # Answers that began together end together, so all that run may be just about to make room.
            is_hopeless = ahead > max(highest_likely_pace, running / longest_wait) * queue_seconds
        else:
            is_hopeless = False
        if is_hopeless:
            self._count_refusal(line, now)
        return is_hopeless

    def _count_refusal(self, line: Hashable, now: float) -> None:
        if line not in self._overloads:
            self._overloads[line] = _Overload(now)
        self._overloads[line].last_refusal = now
        self._last_refusal = now
