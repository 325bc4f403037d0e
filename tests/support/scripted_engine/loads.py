"""The answer to `/v1/loads`, worked out from the engine's jobs."""

import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tests.support.scripted_engine.core import Engine

PREFILL_CHUNK_TOKENS = 8192
# The engine takes no time of its own, so it reports the times of a GPU.
MICROSECONDS_PER_PREFILLED_TOKEN = 40
MICROSECONDS_PER_DECODE_STEP = 16_000


def snapshot(engine: "Engine", rank: int) -> dict:
    """What a rank publishes. A candidate counts as waiting until it has its first token.

    The totals are the whole engine's, since one scheduler stands for all its ranks.
    """
    scheduler = engine.scheduler
    if engine.prefilling:
        scheduler.count_prefill(PREFILL_CHUNK_TOKENS)
    candidates = [each for job in list(engine.jobs) for each in job.candidates if (each.rank or 0) == rank]
    unfinished = [each for each in candidates if not each.finish_reason]
    running = [each for each in unfinished if each.ids]
    waiting = [each for each in unfinished if not each.ids]
    used_tokens = sum(len(each.prompt) + len(each.ids) for each in running)
    waiting_tokens = sum(len(each.prompt) for each in waiting)
    return {
        "timestamp": time.time(),
        "dp_rank": rank,
        "num_running_reqs": len(running),
        "num_waiting_reqs": len(waiting),
        "num_waiting_uncached_tokens": waiting_tokens,
        "num_unreceived_reqs": 0,
        "num_unreceived_uncached_tokens": 0,
        "num_used_tokens": used_tokens,
        "num_total_tokens": used_tokens + waiting_tokens,
        "num_active_tokens": used_tokens + waiting_tokens,
        "max_total_num_tokens": engine.cache_size,
        "max_running_requests": engine.max_running_requests,
        "token_usage": round(used_tokens / engine.cache_size, 4),
        "recent_cache_hit_rate": 0.0,
        "total_prefill_uncached_tokens": scheduler.prefilled_tokens,
        "total_prefill_busy_us": scheduler.prefilled_tokens * MICROSECONDS_PER_PREFILLED_TOKEN,
        "total_prefill_steps": scheduler.prefill_steps,
        "total_received_reqs": scheduler.received_requests,
        "total_received_tokens": scheduler.received_tokens,
        "decode_moments": _decode_moments(scheduler.decode_steps, scheduler.decoded_tokens),
    }


def rank_load(engine: "Engine", rank: int) -> dict:
    """A frozen scheduler's last snapshot stays, and the HTTP server adds the requests that have come since."""
    snapshots = engine.last_snapshots
    if snapshots is None:
        return snapshot(engine, rank) | engine.load
    stale = snapshots[rank]
    unreceived = {
        "num_unreceived_reqs": engine.scheduler.received_requests - stale["total_received_reqs"],
        "num_unreceived_uncached_tokens": engine.scheduler.received_tokens - stale["total_received_tokens"],
    }
    return stale | unreceived | engine.load


def _decode_moments(steps: int, tokens: int) -> list[float] | None:
    """Sums over all steps: of 1, the batch size, the time, the size squared, size by time, and the tokens made."""
    if not steps:
        return None
    step_time = MICROSECONDS_PER_DECODE_STEP
    return [float(value) for value in (steps, tokens, steps * step_time, tokens**2 / steps, tokens * step_time, tokens)]
