"""Writing an answer: whole, or as a stream whose headers wait for its first event."""

import asyncio
import math
from collections.abc import Sequence

from starlette.types import Send

from lockgate.api.dialect import Encoder, to_json
from lockgate.errors import GatewayError
from lockgate.events import Event, Usage

Headers = list[tuple[bytes, bytes]]

_JSON = (b"content-type", b"application/json")
_EVENT_STREAM = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


def error_headers(error: GatewayError) -> Headers:
    if error.retry_after:
        return [(b"retry-after", b"%d" % math.ceil(error.retry_after))]
    return [(b"www-authenticate", b"Bearer")] if error.status == 401 else []


async def send_json(send: Send, status: int, body: object, headers: Headers) -> None:
    content = to_json(body)
    headers = [_JSON, (b"content-length", b"%d" % len(content)), *headers]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": content})


class EventStream:
    """The pipeline's sink for one HTTP response."""

    def __init__(self, send: Send, encoder: Encoder, headers: Headers, heartbeat_seconds: float) -> None:
        self.started = False
        """Until then, a failure can still be an HTTP error."""
        self._send = send
        self._encoder = encoder
        self._headers = headers
        self._kept = b""
        self._loop = asyncio.get_running_loop()
        self._heartbeat_seconds = heartbeat_seconds
        self._last_write = self._loop.time()
        self._timer = self._loop.call_later(heartbeat_seconds, self._check_silence)
        self._heartbeat: asyncio.Task[None] | None = None

    def begin(self, prompt: Usage) -> None:
        self._kept = self._encoder.begin(prompt)

    async def send(self, events: Sequence[Event], *, last: bool) -> None:
        self._kept += self._encoder.events(events)
        # Events that the dialect holds back are silence to the client, and must not put off a heartbeat.
        if self._kept and not last:
            await self._write(more=True)

    async def finish(self, ending: bytes) -> None:
        self.stop_heartbeats()
        self._kept += ending
        await self._write(more=False)

    def stop_heartbeats(self) -> None:
        self._timer.cancel()
        if self._heartbeat:
            self._heartbeat.cancel()

    async def _write(self, *, more: bool) -> None:
        body, self._kept = self._kept, b""
        self._last_write = math.inf  # A client that is not reading needs no heartbeat.
        if not self.started:
            self.started = True
            await self._send({"type": "http.response.start", "status": 200, "headers": _EVENT_STREAM + self._headers})
        await self._send({"type": "http.response.body", "body": body, "more_body": more})
        self._last_write = self._loop.time()

    def _check_silence(self) -> None:
        left = min(self._last_write - self._loop.time(), 0) + self._heartbeat_seconds
        if left < 0.005:
            self._heartbeat, left = self._loop.create_task(self._beat()), self._heartbeat_seconds
        self._timer = self._loop.call_later(left, self._check_silence)

    async def _beat(self) -> None:
        self._kept += self._encoder.heartbeat()
        await self._write(more=True)
