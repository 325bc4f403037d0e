"""What an engine's work costs in time, learned from the totals in its load reports."""

from lockgate.engine.transport import EngineStatus

# Until an engine has shown its own speeds, it is taken for a small model on a large GPU.
FIRST_PREFILL_RATE = 25_000.0
FIRST_STEP_SECONDS = 0.012
FIRST_CANDIDATE_SECONDS = 5e-5
FIRST_CONTEXT_SECONDS = 4e-8

# The prefill rate is the mean over about this many tokens.
REMEMBERED_TOKENS = 250_000
# Prefill steps that are shorter than this many decode steps show the cost of a step, and not the rate.
MIN_PREFILL_STEPS = 4
# Each report corrects this part of the error in a decode step's cost.
STEP_CORRECTION = 0.3
# One report can be wrong by any amount, if the engine was paused or compiled a kernel.
MAX_STEP_SURPRISE = 3.0
# No term of a step's cost may fall below this part of its first value, from where it could not recover.
MIN_TERM_SHARE = 0.01


class Costs:
    """One rank's speeds. Nothing is learned while a request is served, so reading them is cheap."""

    def __init__(self) -> None:
        self.prefill_rate = FIRST_PREFILL_RATE
        """Uncached prompt tokens a second."""
        self.empty_step_seconds = FIRST_STEP_SECONDS
        """What a decode step takes whatever its batch."""
        self.candidate_seconds = FIRST_CANDIDATE_SECONDS
        self.context_seconds = FIRST_CONTEXT_SECONDS
        """What each candidate, and each token in the cache of running candidates, adds to a step."""
        self._rated_tokens = 0

    def step_seconds(self, candidates: float, context_tokens: float) -> float:
        return self.empty_step_seconds + self.candidate_seconds * candidates + self.context_seconds * context_tokens

    def learn(self, before: EngineStatus | None, after: EngineStatus) -> None:
        """Takes two successive reports. A first one shows the prefill rate, from all that the engine has ever done."""
        if before is None:
            self._learn_prefill(after.prefilled_tokens, after.prefill_steps, after.prefill_seconds)
            return
        self._learn_prefill(
            tokens=after.prefilled_tokens - before.prefilled_tokens,
            steps=after.prefill_steps - before.prefill_steps,
            seconds=after.prefill_seconds - before.prefill_seconds,
        )
        steps = after.decode_steps - before.decode_steps
        seconds = after.decode_seconds - before.decode_seconds
        if steps > 0 and seconds > 0:
            self._learn_step(
                seconds=seconds / steps,
                candidates=max(1, (before.running + after.running) / 2),
                context_tokens=(_context_tokens(before) + _context_tokens(after)) / 2,
            )

    def _learn_prefill(self, tokens: int, steps: int, seconds: float) -> None:
        # An engine that has restarted counts from zero again.
        if tokens <= 0 or steps <= 0 or seconds < MIN_PREFILL_STEPS * steps * self.empty_step_seconds:
            return
        self._rated_tokens = min(self._rated_tokens, REMEMBERED_TOKENS) + tokens
        self.prefill_rate += (tokens / seconds - self.prefill_rate) * tokens / self._rated_tokens

    def _learn_step(self, seconds: float, candidates: float, context_tokens: float) -> None:
        """Each term takes the blame for the error by its share of the step, and is scaled, so none turns negative."""
        expected = self.step_seconds(candidates, context_tokens)
        empty_share = self.empty_step_seconds / expected
        candidate_share = self.candidate_seconds * candidates / expected
        context_share = 1 - empty_share - candidate_share
        surprise = min(max(seconds / expected, 1 / MAX_STEP_SURPRISE), MAX_STEP_SURPRISE)
        factor = surprise ** (STEP_CORRECTION / (empty_share**2 + candidate_share**2 + context_share**2))
        self.empty_step_seconds = _scaled(self.empty_step_seconds, factor**empty_share, FIRST_STEP_SECONDS)
        self.candidate_seconds = _scaled(self.candidate_seconds, factor**candidate_share, FIRST_CANDIDATE_SECONDS)
        self.context_seconds = _scaled(self.context_seconds, factor**context_share, FIRST_CONTEXT_SECONDS)


def _scaled(term: float, factor: float, first_value: float) -> float:
    return max(term * factor, MIN_TERM_SHARE * first_value)


def _context_tokens(status: EngineStatus) -> int:
    return max(0, status.cache_tokens - status.prefill_tokens)
