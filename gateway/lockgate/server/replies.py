"""Writing an answer: whole, or as a stream whose headers wait for its first event."""

import asyncio
import math
import time
from collections.abc import Sequence

from starlette.types import Message, Send

from lockgate.api.dialect import Encoder, to_json
from lockgate.errors import GatewayError
from lockgate.events import Event, Usage
from lockgate.server.connections import ClientConnection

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


class Reply:
    """Writes without waiting, so that a token can go from an engine's socket to a client's with no switch of task."""

    def __init__(self, send: Send, connection: ClientConnection, headers: Headers) -> None:
        self.headers = headers
        self.connection = connection
        self.started = False
        """Until then, a failure can still be an HTTP error."""
        self._send = send

    def start(self, status: int, headers: Headers) -> None:
        """A `write` must follow at once."""
        self.started = self.connection.outlet.keep_next = True
        self._send_now({"type": "http.response.start", "status": status, "headers": headers + self.headers})

    def write(self, body: bytes, *, more: bool) -> None:
        self._send_now({"type": "http.response.body", "body": body, "more_body": more})

    def json(self, status: int, body: object, *, more: bool = False) -> None:
        content = to_json(body)
        self.start(status, [_JSON, (b"content-length", b"%d" % len(content))])
        self.write(content, more=more)

    def _send_now(self, message: Message) -> None:
        for _ in self._send(message).__await__():
            raise RuntimeError("uvicorn waits only for a full socket, of which it is never told")


class EventStream:
    """The pipeline's sink for one HTTP response."""

    def __init__(self, reply: Reply, encoder: Encoder, heartbeat_seconds: float) -> None:
        self.encoder = encoder
        self._reply = reply
        self._writable = reply.connection.writable
        self._kept = b""
        self._heartbeat_seconds = heartbeat_seconds
        self._last_write = time.monotonic()
        self._timer = asyncio.get_running_loop().call_later(heartbeat_seconds, self._check_silence)

    def begin(self, prompt: Usage) -> None:
        self._kept = self.encoder.begin(prompt)

    def send(self, events: Sequence[Event], *, last: bool) -> bool:
        self._kept += self.encoder.events(events)
        if last:
            return False
        # Events that the dialect holds back are silence to the client, and must not put off a heartbeat.
        if self._kept:
            self._write(more=True)
        return not self._writable.is_set()

    async def drain(self) -> None:
        await self._writable.wait()

    def finish(self, ending: bytes) -> None:
        self.stop_heartbeats()
        self._kept += ending
        self._write(more=False)

    def stop_heartbeats(self) -> None:
        self._timer.cancel()

    def _write(self, *, more: bool) -> None:
        if not self._reply.started:
            self._reply.start(200, _EVENT_STREAM)
        self._reply.write(self._kept, more=more)
        self._kept, self._last_write = b"", time.monotonic()

    def _check_silence(self) -> None:
        left = self._last_write + self._heartbeat_seconds - time.monotonic()
        if left < 0.005:
            left = self._heartbeat_seconds
            # To a client that is not reading, a heartbeat would look like progress.
            if self._writable.is_set():
                self._kept += self.encoder.heartbeat()
                self._write(more=True)
        self._timer = asyncio.get_running_loop().call_later(left, self._check_silence)
