"""A count of recent events."""

import time


class FadingCount:
    """A number that halves in a given time, so that what happened long ago counts for little."""

    __slots__ = ("_half_life_seconds", "_set_at", "_value")

    def __init__(self, half_life_seconds: float) -> None:
        self._half_life_seconds = half_life_seconds
        self._value = 0.0
        self._set_at = 0.0

    @property
    def value(self) -> float:
        if not self._value:
            return 0.0
        fading: float = 0.5 ** ((time.monotonic() - self._set_at) / self._half_life_seconds)
        return self._value * fading

    @value.setter
    def value(self, value: float) -> None:
        self._value = value
        self._set_at = time.monotonic()
