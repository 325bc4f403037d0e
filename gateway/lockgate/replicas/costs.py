"""What an engine's work costs in time, learned from the totals in its load reports."""

import operator
from collections.abc import Sequence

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
# With each report, the earlier ones keep this part of their weight in a decode step's cost.
FADING = 0.99
# Each report refits every term of that cost this many times.
SWEEPS = 4
# No term of a step's cost may fall below this part of its first value.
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
        self._step_fit = _LinearFit([FIRST_STEP_SECONDS, FIRST_CANDIDATE_SECONDS, FIRST_CONTEXT_SECONDS])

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
        # A sample weighs by the inverse square of its time, so one that a stall has stretched counts for little.
        self._step_fit.add([1, candidates, context_tokens], seconds)
        self.empty_step_seconds, self.candidate_seconds, self.context_seconds = self._step_fit.terms


class _LinearFit:
    """Fits positive terms to recent samples by least squares of the relative error.

    Each sample moves the terms only part of the way, so what the samples cannot tell apart stays near where it was.
    """

    def __init__(self, terms: Sequence[float]) -> None:
        self.terms = list(terms)
        self._floors = [MIN_TERM_SHARE * term for term in terms]
        self._products = [[0.0] * len(terms) for _ in terms]
        self._sums = [0.0] * len(terms)

    def add(self, amounts: Sequence[float], total: float) -> None:
        """Takes a sample in which these amounts of the terms came to this total."""
        shares = [amount / total for amount in amounts]
        for row, share in enumerate(shares):
            self._sums[row] = FADING * self._sums[row] + share
            self._products[row] = [
                FADING * product + share * other for product, other in zip(self._products[row], shares, strict=True)
            ]
        for _ in range(SWEEPS):
            for row, products in enumerate(self._products):
                error = self._sums[row] - sum(map(operator.mul, products, self.terms))
                self.terms[row] = max(self.terms[row] + error / products[row], self._floors[row])


def _context_tokens(status: EngineStatus) -> int:
    return max(1, status.cache_tokens - status.prefill_tokens)
