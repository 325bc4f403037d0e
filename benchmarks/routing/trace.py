"""Replays a trace in Mooncake's format: requests arrive on time, whether or not earlier ones have been answered."""

import asyncio
import random
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from msgspec import Struct, json

from benchmarks.client import Answer
from benchmarks.load import percentile
from benchmarks.routing.asking import Client, text
from tests.support.timed_engines import Hardware

FIRST_TOKEN_TARGET_SECONDS = 2.0
TOKEN_TARGET_SECONDS = 0.1
DRAIN_SECONDS = 300
"""A request that is unanswered this long after the last arrival is an error."""

_BLOCK_TOKENS = 512


@dataclass(frozen=True)
class TraceLoad:
    """The start of the trace, at some multiple of the pace at which it was recorded."""

    title: str
    pace: float
    seconds: float
    hardware: Hardware = field(default_factory=Hardware)


class TraceFigures(Struct, frozen=True, tag=True):
    """What one contender made of a trace. The times are those of the requests that it answered."""

    requests_per_second: float
    on_target_per_second: float
    answered_per_second: float
    """In the last two thirds of the arrivals' time. Under overload, this is the fleet's capacity."""
    mean_first_token: float
    p99_first_token: float
    longest_first_token: float
    mean_whole: float
    cache_hits: float
    errors: int


class Record(Struct, frozen=True):
    """One line of a trace. It has no text, only an id for each block of the prompt."""

    timestamp: float
    input_length: int
    output_length: int
    hash_ids: list[int]

    @property
    def prompt(self) -> str:
        """Equal ids give equal text."""
        starts = range(0, self.input_length, _BLOCK_TOKENS)
        return "".join(
            text(random.Random(block), min(_BLOCK_TOKENS, self.input_length - start))
            for block, start in zip(self.hash_ids, starts, strict=False)
        )


def read_trace(path: Path) -> list[Record]:
    return json.Decoder(Record).decode_lines(path.read_text(encoding="utf-8-sig"))


def _is_on_target(answer: Answer, tokens: int) -> bool:
    streaming_seconds = answer.seconds - answer.first_token_seconds
    began_in_time = answer.first_token_seconds <= FIRST_TOKEN_TARGET_SECONDS
    return began_in_time and streaming_seconds <= TOKEN_TARGET_SECONDS * max(1, tokens - 1)


async def replay(load: TraceLoad, records: list[Record], client: Client) -> TraceFigures:
    def arrival(record: Record) -> float:
        return (record.timestamp - records[0].timestamp) / 1000 / load.pace

    async def ask(record: Record, prompt: str) -> None:
        if answer := await client.ask([{"role": "user", "content": prompt}], record.output_length):
            client.count_usage(answer)
            answered.append((answer, record.output_length))

    due = [record for record in records if arrival(record) < load.seconds]
    answered: list[tuple[Answer, int]] = []
    began = time.perf_counter()
    with suppress(TimeoutError):
        async with asyncio.timeout(load.seconds + DRAIN_SECONDS), asyncio.TaskGroup() as asking:
            for record in due:
                prompt = record.prompt
                await asyncio.sleep(began + arrival(record) - time.perf_counter())
                asking.create_task(ask(record, prompt))

    first_tokens = [answer.first_token_seconds for answer, _ in answered] or [0.0]
    ends = [answer.reads[-1] - began for answer, _ in answered]
    return TraceFigures(
        requests_per_second=len(due) / load.seconds,
        on_target_per_second=sum(_is_on_target(*each) for each in answered) / load.seconds,
        answered_per_second=sum(load.seconds / 3 <= end < load.seconds for end in ends) / (load.seconds * 2 / 3),
        mean_first_token=fmean(first_tokens),
        p99_first_token=percentile(first_tokens, 0.99),
        longest_first_token=max(first_tokens),
        mean_whole=fmean([answer.seconds for answer, _ in answered] or [0.0]),
        cache_hits=client.cache_hits,
        errors=len(due) - len(answered),
    )
