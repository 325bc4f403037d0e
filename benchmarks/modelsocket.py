"""A ModelSocket load: each request opens a sequence, appends a prompt, generates and closes."""

import asyncio
import json
import time
from typing import Any

from websockets.asyncio.client import ClientConnection, connect

from benchmarks import model
from benchmarks.calls import USERS, prompt
from benchmarks.client import KEY, WrongAnswer
from benchmarks.gateways import Gateway


async def _until(socket: ClientConnection, last: str, **request: object) -> list[dict[str, Any]]:
    await socket.send(json.dumps({"cid": last, **request}))
    events: list[dict[str, Any]] = []
    while not events or events[-1]["event"] != last:
        events.append(json.loads(await socket.recv()))
        if events[-1]["event"] == "error":
            raise WrongAnswer(f"ModelSocket answered {events[-1]}")
    return events


async def _sequence(socket: ClientConnection, scale: int) -> None:
    opened = await _until(socket, "seq_opened", request="seq_open", data={"model": model.NAME})

    async def command(last: str, **data: object) -> list[dict[str, Any]]:
        return await _until(socket, last, request="seq_command", seq_id=opened[-1]["seq_id"], data=data)

    await command("seq_append_finish", command="append", role="user", text=prompt(scale))
    events = await command("seq_gen_finish", command="gen", role="assistant", max_tokens=100 * scale, temperature=0)
    text = "".join(event["text"] for event in events if event["event"] == "seq_text")
    if text.strip() != model.prose(100 * scale).strip():
        raise WrongAnswer(f"ModelSocket gave the wrong text: {text[:200]!r}")
    await command("seq_closed", command="close")


async def microseconds(gateway: Gateway, scale: int, seconds: float) -> float:
    async def user() -> int:
        url, headers = f"ws://127.0.0.1:{gateway.port}/ws", {"authorization": f"Bearer {KEY}"}
        async with connect(url, additional_headers=headers, proxy=None) as socket:
            sequences = 0
            while not sequences or time.monotonic() < end:
                await _sequence(socket, scale)
                sequences += 1
            return sequences

    cpu_before, end = gateway.process.cpu_seconds(), time.monotonic() + seconds
    counts = await asyncio.gather(*(user() for _ in range(USERS)))
    return (gateway.process.cpu_seconds() - cpu_before) * 1e6 / sum(counts)
