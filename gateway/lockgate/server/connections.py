"""Client connections: how many there may be, how slow they may be, and when they are gone.

uvicorn bounds neither a request's head nor a reader that has stopped, and it tells of a lost client only to a
task that waits for that. This wraps its protocol to see all three.
"""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from lockgate.errors import ClientGone, GatewayError, TooSlow
from lockgate.table import Limits

KEEP_ALIVE_SECONDS = 300
# Bytes in a row that belong to no body.
MAX_HEAD_BYTES = 2**20
SWEEP_SECONDS = 0.25

# Java's client offers this by default. The parser takes any offer as accepted, and drops the request's body.
_OFFER_OF_HTTP2 = b"\r\nUpgrade: h2c\r\n"
_FULL = (
    b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\ncontent-type: application/json\r\n\r\n"
    b'{"error":{"message":"The gateway has too many connections.","type":"server_error","param":null,'
    b'"code":"too_many_connections"}}'
)


class _Http(HttpToolsProtocol):
    head_bytes = 0
    in_message = False

    def on_message_begin(self) -> None:
        self.in_message = True
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        self.head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self.head_bytes, self.in_message = 0, False
        super().on_message_complete()


class ClientConnection(asyncio.Protocol):
    """The application finds it in `scope["state"]["connection"]`."""

    transport: asyncio.Transport

    def __init__(self, registry: "Connections", **options: Any) -> None:
        self.deadline = math.inf
        """When the client must have sent its request."""
        self.task: asyncio.Task[Any] | None = None
        """Cancelled when the client leaves or is too slow."""
        self.interruption: GatewayError | None = None
        self.unread = 0
        self.unread_since = 0.0
        self._registry = registry
        self._requests = 0
        self._discarding = False
        options["app_state"] = {"connection": self}
        self._http = _Http(**options)

    def begin_request(self) -> None:
        self._requests += 1
        self._discarding, self.deadline = False, math.inf

    def end_request(self) -> None:
        self._requests -= 1

    def discard_body(self) -> None:
        """The request is refused unread. Its sender may look for the answer only once it has sent everything."""
        self._discarding = True
        self.deadline = time.monotonic() + self._registry.limits().slow_client_seconds

    def interrupt(self, why: GatewayError) -> None:
        if self.task and not self.interruption:
            self.interruption = why
            self.task.cancel()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._http.connection_made(self.transport)
        limits, connections = self._registry.limits(), self._registry.open
        if len(connections) >= limits.max_connections:
            self.transport.write(_FULL)
            self.transport.close()
        connections.add(self)
        self.deadline = time.monotonic() + limits.slow_client_seconds

    def data_received(self, data: bytes) -> None:
        http = self._http
        if not self._requests and not self._discarding and self.deadline == math.inf:
            self.deadline = time.monotonic() + self._registry.limits().slow_client_seconds
        if not http.in_message and _OFFER_OF_HTTP2 in data[: data.find(b"\r\n\r\n") + 2]:
            data = data.replace(_OFFER_OF_HTTP2, b"\r\n", 1)
        http.head_bytes += len(data)
        http.data_received(data)
        if http.head_bytes > MAX_HEAD_BYTES:
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._registry.open.discard(self)
        self._http.connection_lost(exc)
        self._http.app_state.clear()
        self.interrupt(ClientGone("client_gone", "The client left."))

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()


class Connections:
    def __init__(self, limits: Callable[[], Limits]) -> None:
        self.limits = limits
        self.open: set[ClientConnection] = set()

    async def sweep_forever(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            now, patience = time.monotonic(), self.limits().slow_client_seconds
            for connection in list(self.open):
                unread = connection.transport.get_write_buffer_size()
                if unread != connection.unread:
                    connection.unread, connection.unread_since = unread, now
                if unread and now - connection.unread_since > patience:
                    connection.transport.abort()
                elif connection.transport.is_closing() and not unread:
                    # A WebSocket's transport no longer reports to the wrapper.
                    self.open.discard(connection)
                elif now > connection.deadline:
                    if connection.task and not connection.interruption:
                        connection.interrupt(TooSlow("request_timeout", f"The body took over {patience:g} s to send."))
                    else:
                        connection.transport.abort()
