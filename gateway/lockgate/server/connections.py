"""Client connections: how many there may be, how slow, how much they may hold, and when they are gone.

uvicorn bounds neither a request's head nor a reader that has stopped, and it tells of a lost client only to a
task that waits for that. So each connection's bytes pass through here on their way to and from its protocol.
"""

import asyncio
import math
import socket
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from lockgate.errors import ClientGone, GatewayError, TooSlow
from lockgate.table import Limits

KEEP_ALIVE_SECONDS = 300
# Bytes that may arrive without the application seeing any of them: a head, and what uvicorn reads ahead.
MAX_UNCLAIMED_BYTES = 2**20
# A WebSocket's pings are never claimed. More than this is a message on its way.
IDLE_SOCKET_BYTES = 2**16
PROBE_AFTER_SECONDS = 60
SWEEP_SECONDS = 0.25
# When other keys have filled the gateway, each may still hold this share of the limit.
RESERVED_SHARE = 1 / 16

# Java's client offers this by default. The parser takes any offer as accepted, and drops the request's body.
_OFFER_OF_HTTP2 = b"\r\nUpgrade: h2c\r\n"
_FULL = (
    b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\ncontent-type: application/json\r\n\r\n"
    b'{"error":{"message":"The gateway has too many connections.","type":"server_error","param":null,'
    b'"code":"too_many_connections"}}'
)


class Outlet:
    """The transport as uvicorn sees it. It can keep a response's head, so that head and body cost one system call."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.keep_next = False
        self.is_closing = transport.is_closing
        self._transport = transport
        self._kept = b""

    def write(self, data: bytes) -> None:
        if self.keep_next:
            self.keep_next, self._kept = False, data
        elif not self.is_closing():  # Of pipelined requests, uvicorn tells only the last that the client has left.
            self._transport.write(self._kept + data)
            self._kept = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class ClientConnection(asyncio.Protocol):
    """The application finds it in `scope["state"]["connection"]`."""

    transport: asyncio.Transport
    outlet: Outlet

    def __init__(self, registry: "Connections", **options: Any) -> None:
        self.registry = registry
        self.requests = 0
        self.deadline = math.inf
        """When the client must have sent its request."""
        self.task: asyncio.Task[Any] | None = None
        """Cancelled when the client leaves or is too slow."""
        self.interruption: GatewayError | None = None
        self.writable = asyncio.Event()
        self.writable.set()
        self.unread = 0
        self.unread_since = 0.0
        self._unclaimed = 0
        self._is_websocket = False
        self._state = options["app_state"] = {"connection": self}
        self._protocol: asyncio.Protocol = HttpToolsProtocol(**options)

    def claim(self) -> None:
        """The application has been given what arrived."""
        if self._is_websocket:
            self.registry.hold(None, -self._unclaimed)
            self.deadline = math.inf
        self._unclaimed = 0

    def interrupt(self, why: GatewayError) -> None:
        if self.task and not self.interruption:
            self.interruption = why
            self.task.cancel()

    def upgrade(self, **options: Any) -> "ClientConnection":
        self.claim()
        self._protocol, self._is_websocket = WebSocketsSansIOProtocol(**options), True
        # ModelSocket allows no pings, and a client that vanished would otherwise keep its sequences for ever.
        own = self.transport.get_extra_info("socket")
        own.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if hasattr(socket, "TCP_KEEPIDLE"):
            own.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, PROBE_AFTER_SECONDS)
        return self

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        if self._is_websocket:
            self._protocol.connection_made(self.transport)
            return
        self.transport = cast(asyncio.Transport, transport)
        self.outlet = Outlet(self.transport)
        self._protocol.connection_made(cast(asyncio.Transport, self.outlet))
        limits, connections = self.registry.limits(), self.registry.open
        if len(connections) >= limits.max_connections:
            self.transport.write(_FULL)
            self.transport.close()
        connections.add(self)
        self.deadline = time.monotonic() + limits.slow_client_seconds

    def data_received(self, data: bytes) -> None:
        self._unclaimed += len(data)
        if self._is_websocket:
            fits = self.registry.hold(None, len(data), self._unclaimed)
            is_sending = self._unclaimed > IDLE_SOCKET_BYTES
        else:
            fits, is_sending = self._unclaimed <= MAX_UNCLAIMED_BYTES, not self.requests
            if is_sending and _OFFER_OF_HTTP2 in data[: data.find(b"\r\n\r\n") + 2]:
                data = data.replace(_OFFER_OF_HTTP2, b"\r\n", 1)
        if is_sending and self.deadline == math.inf:
            self.deadline = time.monotonic() + self.registry.limits().slow_client_seconds
        if fits:
            self._protocol.data_received(data)
        else:
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self.registry.open.discard(self)
        self.claim()
        self._protocol.connection_lost(exc)
        self._state.clear()
        self.writable.set()
        self.interrupt(ClientGone("client_gone", "The client left."))

    # uvicorn's HTTP protocol is not told, so its `send` never waits. Those who send wait for `writable` instead.
    def pause_writing(self) -> None:
        self.writable.clear()
        if self._is_websocket:
            self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self.writable.set()
        if self._is_websocket:
            self._protocol.resume_writing()


def upgrade_connection(**options: Any) -> ClientConnection:
    connection: ClientConnection = options["app_state"]["connection"]
    return connection.upgrade(**options)


class Connections:
    def __init__(self, limits: Callable[[], Limits]) -> None:
        self.limits = limits
        self.open: set[ClientConnection] = set()
        self._held = 0
        self._held_by: Counter[str | None] = Counter()

    def hold(self, key: str | None, change: int, own: int = 0) -> bool:
        """Counts bytes of requests in memory, and says whether they fit. One of `own` bytes always fits alone."""
        self._held += change
        self._held_by[key] += change
        most = self.limits().max_pending_bytes
        return self._held <= most or self._held <= own or self._held_by[key] <= most * RESERVED_SHARE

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
                elif now > connection.deadline:
                    if connection.task and not connection.interruption:
                        connection.interrupt(TooSlow("request_timeout", f"The body took over {patience:g} s to send."))
                    else:
                        connection.transport.abort()
