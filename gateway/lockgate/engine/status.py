"""What SGLang's `/v1/loads` says an engine is doing. Even a busy engine answers that route at once."""

from collections.abc import Sequence

import msgspec

from lockgate.engine.transport import EngineStatus

_MICROSECOND = 1e-6


class _Rank(msgspec.Struct):
    timestamp: float
    dp_rank: int | None = None
    num_running_reqs: int = 0
    num_waiting_reqs: int = 0
    num_unreceived_reqs: int = 0
    num_waiting_uncached_tokens: int = 0
    num_unreceived_uncached_tokens: int = 0
    num_total_tokens: int = 0
    total_prefill_steps: int = 0
    total_prefill_uncached_tokens: int = 0
    total_prefill_busy_us: float = 0
    decode_moments: list[float] | None = None
    """It begins with the number of decode steps, the sum of their batch sizes, and the sum of their microseconds."""


class _Loads(msgspec.Struct):
    loads: list[_Rank]


def read_status(document: bytes) -> EngineStatus | None:
    """Gives None for a document that is not SGLang's. The gateway then goes by its own counts."""
    try:
        ranks = msgspec.json.decode(document, type=_Loads).loads
    except ValueError:
        return None
    if not ranks:
        return None
    if len(ranks) == 1:
        return _sum_of(ranks)
    by_rank = {rank.dp_rank or 0: _sum_of([rank]) for rank in ranks}
    return msgspec.structs.replace(_sum_of(ranks), by_rank=by_rank)


def _sum_of(ranks: Sequence[_Rank]) -> EngineStatus:
    moments = [rank.decode_moments for rank in ranks if rank.decode_moments and len(rank.decode_moments) > 2]
    unreceived_tokens = sum(rank.num_unreceived_uncached_tokens for rank in ranks)
    return EngineStatus(
        pulses=[rank.timestamp for rank in ranks],
        running=sum(rank.num_running_reqs for rank in ranks),
        waiting=sum(rank.num_waiting_reqs + rank.num_unreceived_reqs for rank in ranks),
        prefill_tokens=sum(rank.num_waiting_uncached_tokens for rank in ranks) + unreceived_tokens,
        cache_tokens=sum(rank.num_total_tokens for rank in ranks) + unreceived_tokens,
        prefilled_tokens=sum(rank.total_prefill_uncached_tokens for rank in ranks),
        prefill_steps=sum(rank.total_prefill_steps for rank in ranks),
        prefill_seconds=sum(rank.total_prefill_busy_us for rank in ranks) * _MICROSECOND,
        decode_steps=sum(each[0] for each in moments),
        decode_seconds=sum(each[2] for each in moments) * _MICROSECOND,
    )
