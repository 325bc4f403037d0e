"""Lockgate alone: everything else that users call, and large route tables, each at one size and at ten times that."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from statistics import median

import httpx
from websockets.exceptions import WebSocketException

from benchmarks import calls, model, modelsocket
from benchmarks.client import WrongAnswer
from benchmarks.gateways import LOCKGATE, Gateway, backend, lockgates
from benchmarks.load import Load, measure
from benchmarks.options import Options
from benchmarks.processes import Engines, Stage
from benchmarks.tables import Section, table
from lockgate.table import BackendRoute

SCALES = (1, 10)
# A whole round of health checks.
IDLE_SECONDS = 10

# The model's own template, and a mention of the marker by which a reasoning model is recognised.
_REASONING_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content.split('</think>')[-1] }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)

Measure = Callable[[Gateway, int, float], Awaitable[float]]
"""Takes the scale and the seconds, and gives the microseconds of CPU per request."""


def _http(load: Callable[[int], Load]) -> Measure:
    async def microseconds(gateway: Gateway, scale: int, seconds: float) -> float:
        return (await measure(gateway, load(scale), seconds)).microseconds_per_request

    return microseconds


_PLAIN: dict[str, Measure] = {
    "Chat, streamed": _http(calls.chat_streamed),
    "Chat, buffered": _http(calls.chat_buffered),
    "Completions, streamed": _http(calls.completions),
    "Responses, streamed": _http(calls.responses),
    "Anthropic Messages, streamed": _http(calls.anthropic_messages),
    "ModelSocket: open, append, generate, close": modelsocket.microseconds,
    "Chat with 5 log probabilities a token": _http(calls.logprobs),
    "Chat with a new prompt of 10k tokens, 16 out": _http(calls.long_prompt),
}
# The engines' flags, the backend that the gateway is given, and what is measured on it.
_SETUPS: list[tuple[Sequence[str], Callable[[Engines], BackendRoute], dict[str, Measure]]] = [
    ([], lambda engines: backend(engines.http), _PLAIN),
    ([], lambda engines: backend(engines.grpc), {"Chat, streamed, engines on gRPC": _http(calls.chat_streamed)}),
    (
        ["--style", "tool"],
        lambda engines: backend(engines.http, tool_format="hermes"),
        {"Tool call, streamed": _http(calls.tool_call)},
    ),
    (
        ["--style", "reasoning"],
        lambda engines: backend(engines.http, chat_template=_REASONING_TEMPLATE),
        {"Reasoning, streamed": _http(calls.reasoning)},
    ),
    (
        ["--embed"],
        lambda engines: backend(engines.http, task="embed"),
        {"Embeddings of 8 texts": _http(calls.embeddings)},
    ),
]


async def _serving(stage: Stage, backends: Sequence[BackendRoute]) -> Gateway:
    (gateway,) = lockgates(stage, backends)
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=None) as client, asyncio.timeout(300):
        while True:
            gateway.process.check()
            with suppress(httpx.ConnectError):
                if (await client.get(f"http://127.0.0.1:{gateway.port}/readyz")).is_success:
                    return gateway
            await asyncio.sleep(0.05)


async def _microseconds(how: Measure, gateway: Gateway, scale: int, options: Options) -> float:
    return median([await how(gateway, scale, options.sample_seconds / 3) for _ in range(options.rounds)])


async def _calls(options: Options) -> str:
    rows = []
    for flags, route, measures in _SETUPS:
        with Stage(pinned=True) as stage:
            gateway = await _serving(stage, [route(await stage.engines(*flags, http=2, grpc=2))])
            for name, how in measures.items():
                try:
                    await how(gateway, 1, 0.1)
                    small, large = [await _microseconds(how, gateway, scale, options) for scale in SCALES]
                    rows.append([name, small, large, f"{large / small:.1f}×"])
                except (WrongAnswer, WebSocketException) as error:
                    print(f"{name}: {error}")
                    rows.append([name, "**failed**", "", ""])
    return table(["CPU per request, µs", "Usual size", "Ten times that", "Growth"], rows)


async def _fleet(models: int, replicas: int, options: Options) -> list[object]:
    with Stage(pinned=True) as stage:
        urls = (await stage.engines(http=models * replicas)).http
        names = [model.NAME, *(f"model-{number}" for number in range(1, models))]
        began = time.monotonic()
        gateway = await _serving(stage, [backend(urls[number::models], name) for number, name in enumerate(names)])
        start_up = time.monotonic() - began
        await asyncio.sleep(1.5)  # The last of start-up is not idleness.
        busy = gateway.process.cpu_seconds()
        await asyncio.sleep(idle_seconds := 1 if options.quick else IDLE_SECONDS)
        idle = (gateway.process.cpu_seconds() - busy) / idle_seconds
        request = await _microseconds(_http(calls.chat_buffered), gateway, 1, options)
        return [models, replicas, start_up, f"{idle:.1%}", request, gateway.process.megabytes()]


async def run(options: Options) -> Section:
    if LOCKGATE not in options.gateways:
        return Section("")
    header = ["Models", "Replicas of each", "Start to ready, s", "CPU when idle", "CPU per chat, µs", "Memory, MB"]
    fleets = [await _fleet(*size, options) for size in ((1, 1), (20, 1), (200, 1), (1, 50), (1, 500))]
    return Section(f"{await _calls(options)}\n\n{table(header, fleets, labels=0)}")
