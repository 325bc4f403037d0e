"""The times within which an answer feels prompt, and how much prefill an engine's streams can bear within them."""

from lockgate.replicas.costs import Costs

FIRST_TOKEN_SECONDS = 2.0
TOKEN_SECONDS = 0.1
# Streams are paced a little faster than their target, since each meets more or less than its share of prefill.
PACED_TOKEN_SECONDS = 0.9 * TOKEN_SECONDS
# Pacing makes an engine take more steps with smaller batches, which costs too much if an empty step is this long.
MAX_PACED_STEP_SECONDS = 0.25 * TOKEN_SECONDS
MIN_PREFILL_SHARE = 0.5


def prefill_share(costs: Costs, candidates: int, context_tokens: int) -> float:
    """The part of its time that an engine with this batch can spend on prefill. One that is too slow may spend all."""
    if costs.empty_step_seconds > MAX_PACED_STEP_SECONDS:
        return 1.0
    return max(MIN_PREFILL_SHARE, 1 - costs.step_seconds(candidates, context_tokens) / PACED_TOKEN_SECONDS)
