"""Replays timed requests through gateways onto engines that take the time a GPU would."""

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from statistics import fmean

import httpx

from benchmarks.client import Connection, WrongAnswer, chat, check_chat
from benchmarks.gateways import Gateway
from benchmarks.load import percentile
from benchmarks.processes import Engines, Stage
from benchmarks.workloads import Request

ENGINES = 8
# Lets every gateway find all its engines and peers.
SETTLE_SECONDS = 10

Launcher = Callable[[Stage, Engines], Sequence[Gateway]]


@dataclass(frozen=True)
class Arm:
    launch: Launcher
    requests: Sequence[Request]
    engine_flags: Sequence[str]


@dataclass(frozen=True)
class Replay:
    errors: int
    cache_hits: float
    mean_first_token: float
    p99_first_token: float
    mean_whole: float
    gateway_cores: float


async def _cache_hits(engines: Engines) -> float:
    async with httpx.AsyncClient(trust_env=False) as client:
        loads = [(await client.get(f"{url}/simulated/loads")).json()["loads"][0] for url in engines.http]
    prefilled: int = sum(load["total_prefill_uncached_tokens"] for load in loads)
    received: int = sum(load["total_received_tokens"] for load in loads)
    return 1 - prefilled / received


async def _replay(requests: Sequence[Request], engines: Engines, gateways: Sequence[Gateway], delay: float) -> Replay:
    first_tokens: list[float] = []
    wholes: list[float] = []

    async def ask(request: Request, gateway: Gateway) -> None:
        try:
            with closing(await Connection.open(gateway.port)) as connection:
                body = chat(request.messages, request.output_tokens, stream=True)
                answer = await connection.post(body, awaits_text=True)
            check_chat(answer, request.output_tokens, stream=True)
        except (ConnectionError, WrongAnswer) as error:
            print(f"{error} See {gateway.process.log}")
        else:
            first_tokens.append(answer.first_token_seconds)
            wholes.append(answer.seconds)

    cpu_before = sum(gateway.process.cpu_seconds() for gateway in gateways)
    began, pick = time.monotonic() + delay, random.Random(0).choice
    async with asyncio.TaskGroup() as asking:
        for request in requests:
            if (wait := began + request.at - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            # As a Kubernetes Service would.
            asking.create_task(ask(request, pick(gateways)))
    errors, p99 = len(requests) - len(wholes), percentile(first_tokens, 0.99)
    cores = (sum(gateway.process.cpu_seconds() for gateway in gateways) - cpu_before) / (time.monotonic() - began)
    return Replay(errors, await _cache_hits(engines), fmean(first_tokens), p99, fmean(wholes), cores)


async def side_by_side(arms: Sequence[Arm]) -> list[Replay]:
    """Each arm has its own engines and gateways. They wait far more than they compute, so all run at once."""
    with Stage(pinned=False) as stage:
        fleets = []
        for arm in arms:
            engines = await stage.engines("--gpu", *arm.engine_flags, http=ENGINES)
            fleets.append((arm.requests, engines, [await gateway.ready() for gateway in arm.launch(stage, engines)]))
        # Staggered, so that the arms' bursts do not compete for the processor.
        delays = [SETTLE_SECONDS + 2 * index / len(arms) for index in range(len(arms))]
        return await asyncio.gather(*(_replay(*fleet, delay) for fleet, delay in zip(fleets, delays, strict=True)))
