"""A small pooled HTTP/1.1 client. General ones cost several times the rest of a request."""

import asyncio
from collections import deque
from typing import Protocol, cast
from urllib.parse import urlsplit

import httptools

from lockgate.errors import EngineLost, EngineSilent, EngineUnreachable, ReplicaFault, StaleConnection

# SGLang closes a connection that has been idle for 5 s.
IDLE_SECONDS = 4.0
# A reused connection that breaks this soon, unanswered, was already closing.
STALE_SECONDS = 1.0


class Receiver(Protocol):
    def receive(self, status: int, body: bytes, complete: bool) -> None:
        """The part of the response that one read brought."""

    def fail(self, fault: ReplicaFault) -> None: ...


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, pool: "Pool") -> None:
        self.receiver: Receiver | None = None
        self.idle_since = 0.0
        self._pool = pool
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser = httptools.HttpResponseParser(self)
        self._complete = self._reusable = False
        self._stale_until = 0.0

    def send(self, request: bytes, receiver: Receiver) -> None:
        self.receiver = receiver
        self._complete = False
        self._stale_until = self._pool.loop.time() + STALE_SECONDS if self.idle_since else 0.0
        self.transport.write(request)

    def drop(self, receiver: Receiver) -> None:
        """Closes the connection if it is still answering this receiver."""
        if self.receiver is receiver:
            self.receiver = None
            self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._pool.connections.add(self)

    def on_message_complete(self) -> None:
        self._complete = True
        self._reusable = self._parser.should_keep_alive()

    def data_received(self, data: bytes) -> None:
        receiver, pool = self.receiver, self._pool
        self._stale_until = 0.0
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            receiver = None
        if receiver is None:
            self.transport.abort()
            return
        pool.last_heard = pool.loop.time()
        if self._complete:
            self.receiver = None
            if self._reusable:
                self.idle_since = pool.last_heard
                pool.idle.append(self)
            else:
                self.transport.close()
        elif not self._pieces:
            return
        body = b"".join(self._pieces)
        self._pieces.clear()
        receiver.receive(self._parser.get_status_code(), body, self._complete)

    def connection_lost(self, exc: Exception | None) -> None:
        self._pool.connections.discard(self)
        del self._parser  # It refers back to this object.
        receiver, self.receiver = self.receiver, None
        if receiver and self._pool.loop.time() < self._stale_until:
            self._pool.close_idle(0)
            receiver.fail(StaleConnection("engine_unreachable", "The engine closed the connection."))
        elif receiver:
            receiver.fail(EngineLost("engine_disconnected", "The connection to the engine broke."))


class Pool:
    """The connections to one engine."""

    def __init__(self, url: str, key: str | None) -> None:
        self.loop = asyncio.get_running_loop()
        self.connections: set[Connection] = set()
        self.idle: deque[Connection] = deque()
        self.last_heard = 0.0
        address = urlsplit(url)
        self._host = address.hostname or ""
        self._tls = address.scheme == "https"
        self._port = address.port or (443 if self._tls else 80)
        authorization = f"authorization: Bearer {key}\r\n" if key else ""
        self._headers = f"host: {address.netloc}\r\n{authorization}content-type: application/json\r\n".encode()

    async def send(self, line: bytes, body: bytes, receiver: Receiver, connect_seconds: float) -> Connection:
        """`line` is the method and the path."""
        connection = self._reuse() or await self._connect(connect_seconds)
        connection.send(
            b"%b HTTP/1.1\r\n%bcontent-length: %d\r\n\r\n%b" % (line, self._headers, len(body), body), receiver
        )
        return connection

    def close_idle(self, seconds: float = IDLE_SECONDS) -> None:
        while self.idle and self.loop.time() - self.idle[0].idle_since >= seconds:
            self.idle.popleft().transport.close()

    def interrupt(self) -> None:
        self.idle.clear()
        for connection in list(self.connections):
            receiver, connection.receiver = connection.receiver, None
            connection.transport.abort()
            if receiver:
                receiver.fail(EngineSilent("engine_stalled", "The engine stopped answering."))

    def _reuse(self) -> Connection | None:
        self.close_idle()
        while self.idle:
            connection = self.idle.pop()
            if not connection.transport.is_closing():
                return connection
        return None

    async def _connect(self, seconds: float) -> Connection:
        try:
            async with asyncio.timeout(seconds):
                _, connection = await self.loop.create_connection(
                    lambda: Connection(self), self._host, self._port, ssl=self._tls or None
                )
        except (OSError, UnicodeError):
            connection = None
        if connection is None or connection.transport.is_closing():
            raise EngineUnreachable("engine_unreachable", "The engine does not accept connections.")
        return connection
