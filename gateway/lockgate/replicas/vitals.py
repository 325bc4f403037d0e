"""The evidence about one replica: whether its scheduler turns, and whether its work advances."""

import math
import time

from lockgate import awake
from lockgate.engine.transport import EngineStatus

# An engine that has shown no sign of life for this long is frozen, or its node is gone.
SILENT_SECONDS = 10.0
# A slow engine may take this many times as long for one step as its own totals suggest.
STEP_MARGIN = 3
# SGLang changes its pulse after each prefill chunk, and after this many decode steps.
DECODE_STEPS_PER_PULSE = 15
MAX_CHUNK_TOKENS = 32_768
# An engine's totals include its warm-up, in which it compiled kernels. They are left aside after this many tokens.
ENOUGH_TIMED_TOKENS = 512
# An engine that has shown no speed at all may be one on a CPU.
SLOWEST_TOKEN_SECONDS = 0.01
# An idle engine's pulse changes every second, so work that arrives within this time may be the step that stopped it.
STEP_START_SECONDS = 3.0
# The evidence that an engine is busy holds for this long.
BUSY_SECONDS = 5.0

FIRST_FULL_SECONDS = 0.25
MAX_FULL_SECONDS = 4.0


class Vitals:
    """What an engine's frames and reports have shown. All moments are on `time.monotonic`."""

    def __init__(self) -> None:
        self.last_frame = -math.inf
        """When any of this gateway's requests last got a valid frame from it."""
        self.status: EngineStatus | None = None
        """Its latest report, if it gives any."""
        self.last_pulse = time.monotonic()
        """When the slowest of its ranks was last seen to turn."""
        self.is_prefilling = False
        """Whether it prefilled between its last two reports, or seems to be in the middle of a long step."""
        self.chunk_tokens: int | None = None
        """The most that it prefills in one step, if it says."""
        self._pulsed: list[float] = []
        self._timed_tokens = 0
        self._timed_seconds = 0.0
        self._step_seconds = 0.0
        self._last_busy = -math.inf

    @property
    def patience_seconds(self) -> float:
        """For how long its scheduler may be silent, given the step at hand."""
        return max(SILENT_SECONDS, STEP_MARGIN * self._step_seconds)

    @property
    def seconds_without_pulse(self) -> float:
        if self.status is None:
            return 0
        # With several ranks, frames may come from another than the one that has stopped.
        last_sign = max(self.last_pulse, self.last_frame) if len(self._pulsed) == 1 else self.last_pulse
        return awake.seconds_since(last_sign)

    @property
    def is_frozen(self) -> bool:
        """Whether it answers for a scheduler that has stopped."""
        return self.seconds_without_pulse > self.patience_seconds

    @property
    def is_busy(self) -> bool:
        """Whether it is getting on with work that can keep a sound request waiting: prefill, or a queue."""
        return awake.seconds_since(self._last_busy) < BUSY_SECONDS

    def time_prefill(self, tokens: int, seconds: float) -> None:
        self._timed_tokens += tokens
        self._timed_seconds += seconds

    def expect_prefill(self, tokens: int) -> None:
        """For an engine that gives no reports: the prompt tokens that it is known to have before it."""
        token_seconds = self._timed_seconds / self._timed_tokens if self._timed_tokens else SLOWEST_TOKEN_SECONDS
        self._step_seconds = min(tokens, MAX_CHUNK_TOKENS) * token_seconds

    def observe(self, status: EngineStatus | None) -> None:
        now = time.monotonic()
        before = self.status
        self.status = status
        if status is None:
            return
        if before is None or len(before.pulses) != len(status.pulses):
            before = status
            self._pulsed = [now] * len(status.pulses)
        for rank, pulse in enumerate(status.pulses):
            if pulse != before.pulses[rank]:
                self._pulsed[rank] = now
        self.last_pulse = min(self._pulsed)
        if status.prefilled_tokens > before.prefilled_tokens:
            seconds = _seconds_for_tokens(status, since=before)
            self.time_prefill(status.prefilled_tokens - before.prefilled_tokens, seconds)
        if awake.seconds_since(self.last_pulse) <= STEP_START_SECONDS:
            self._step_seconds = self._seconds_between_pulses(status)

        prefilled = status.prefilled_tokens != before.prefilled_tokens
        decoded = status.decode_steps != before.decode_steps
        in_long_step = self.last_pulse < now and status.prefill_tokens > 0 and not self.is_frozen
        self.is_prefilling = prefilled or in_long_step
        if (decoded and status.waiting) or (self.is_prefilling and (status.waiting or not decoded)):
            self._last_busy = now

    def _seconds_between_pulses(self, status: EngineStatus) -> float:
        """How long the work at hand may keep the scheduler from reporting, at the speeds that the engine has shown."""
        if self._timed_tokens >= ENOUGH_TIMED_TOKENS:
            token_seconds = self._timed_seconds / self._timed_tokens
        else:
            token_seconds = _seconds_for_tokens(status) / max(1, status.prefilled_tokens)
        prefill_seconds = min(status.prefill_tokens, self.chunk_tokens or MAX_CHUNK_TOKENS) * token_seconds
        decode_seconds = DECODE_STEPS_PER_PULSE * _decode_step_seconds(status) if status.running else 0.0
        return prefill_seconds + decode_seconds


class Fullness:
    """For how long a replica that says "full" is passed over. The time doubles while it goes on saying so."""

    def __init__(self) -> None:
        self._until = 0.0
        self._seconds = 0.0

    @property
    def is_full(self) -> bool:
        return bool(self._seconds) and time.monotonic() < self._until

    def refused(self) -> None:
        # Requests that were sent together are refused together, and count once.
        if not self.is_full:
            self._seconds = min(2 * self._seconds or FIRST_FULL_SECONDS, MAX_FULL_SECONDS)
            self._until = time.monotonic() + self._seconds

    def accepted(self) -> None:
        if self._seconds and not self.is_full:
            self._seconds = 0.0


def _decode_step_seconds(status: EngineStatus) -> float:
    return status.decode_seconds / status.decode_steps if status.decode_steps else 0.0


def _seconds_for_tokens(status: EngineStatus, since: EngineStatus | None = None) -> float:
    """The time spent on prefill, less what any step takes. With that left in, short prompts make it seem slow."""
    seconds = status.prefill_seconds - (since.prefill_seconds if since else 0)
    steps = status.prefill_steps - (since.prefill_steps if since else 0)
    return max(0, seconds - steps * _decode_step_seconds(status))
