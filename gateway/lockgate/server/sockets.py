"""The ModelSocket route: its handshakes, and WebSocket messages that are still arriving."""

import asyncio
import math
import socket
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from starlette.types import Message, Receive, Scope, Send
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from lockgate.api.callers import key_of, record_ending, request_id_of
from lockgate.api.dialect import to_json
from lockgate.api.modelsocket.link import API, HeldBytes, Link
from lockgate.api.modelsocket.session import Session, shutting_down
from lockgate.api.openai.wire import error_body
from lockgate.errors import GatewayError, Unauthorized
from lockgate.pipeline import Pipeline
from lockgate.server.connections import ClientConnection
from lockgate.server.exchange import PendingBytes
from lockgate.server.lifecycle import Lifecycle
from lockgate.server.replies import error_headers
from lockgate.table import Limits
from lockgate.tenants import ANONYMOUS

SOCKET_PATH = "/ws"
VERSIONS = ("modelsocket.v0", "modelsocket.v1")
# Browsers cannot set headers on a WebSocket, so their key comes as a subprotocol.
KEY_PREFIX = "modelsocket-api-key."

_POLICY_VIOLATION, _SERVICE_RESTART = 1008, 1012
_PROBE_AFTER_SECONDS = 60


class SocketRoute:
    def __init__(self, pipeline: Pipeline, lifecycle: Lifecycle) -> None:
        self._pipeline = pipeline
        self._lifecycle = lifecycle
        self._held = HeldBytes()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_if_there(message: Message) -> None:
            # uvicorn raises these once the socket is closed, of which `receive` tells.
            with suppress(OSError, RuntimeError):
                await send(message)

        async def write(text: str) -> None:
            await send_if_there({"type": "websocket.send", "text": text})

        await receive()
        headers, offered = dict(scope["headers"]), scope["subprotocols"]
        key = _offered_key(offered) or key_of(headers)
        try:
            self._admit(key, headers)
        except GatewayError as error:
            record_ending(self._pipeline.fleet, API, "", request_id_of(headers), error)
            reply_headers = [(b"content-type", b"application/json"), *error_headers(error)]
            await send_if_there(
                {"type": "websocket.http.response.start", "status": error.status, "headers": reply_headers}
            )
            await send_if_there({"type": "websocket.http.response.body", "body": to_json(error_body(error))})
            return
        with self._lifecycle.keep_alive():
            version = next((name for name in offered if name in VERSIONS), None)
            await send_if_there({"type": "websocket.accept", "subprotocol": version})
            session = Session(Link(self._pipeline, key, headers, write, self._held), self._lifecycle.draining)
            if why := await session.run(_messages(receive)):
                code = _POLICY_VIOLATION if isinstance(why, Unauthorized) else _SERVICE_RESTART
                await send_if_there({"type": "websocket.close", "code": code, "reason": why.message})

    def _admit(self, key: str | None, headers: Mapping[bytes, bytes]) -> None:
        tenant = self._pipeline.fleet.tenants.identify(key)
        # Browsers let any page open a WebSocket to any address, loopback included.
        if tenant is ANONYMOUS and _is_cross_site(headers):
            raise Unauthorized("missing_api_key", "A page from another site needs one of this gateway's keys.")
        if self._lifecycle.draining.is_set():
            raise shutting_down()


def _offered_key(offered: Sequence[str]) -> str | None:
    return next((name.removeprefix(KEY_PREFIX) for name in offered if name.startswith(KEY_PREFIX)), None)


def _is_cross_site(headers: Mapping[bytes, bytes]) -> bool:
    if not (origin := headers.get(b"origin")):
        return False
    try:
        own = urlsplit(b"//" + headers.get(b"host", b"")).hostname
        return urlsplit(origin).hostname not in (own, b"localhost", b"127.0.0.1", b"::1")
    except ValueError:
        return True


async def _messages(receive: Receive) -> AsyncIterator[str | None]:
    while (message := await receive())["type"] == "websocket.receive":
        yield message.get("text")


class MeteredWebSocket(WebSocketsSansIOProtocol):
    """Holds a message that is still arriving to the limits of a request body: on all of them together, and on time."""

    def __init__(self, pending: PendingBytes, limits: Callable[[], Limits], **options: Any) -> None:
        super().__init__(**options)
        self._pending = pending
        self._limits = limits
        self._connection: ClientConnection = self.app_state["connection"]
        self._arrived = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        # The protocol allows no pings, and a client that vanished would otherwise keep its sequences for ever.
        connection = transport.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if hasattr(socket, "TCP_KEEPIDLE"):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _PROBE_AFTER_SECONDS)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if not self.frames and not self.conn.reader.buffer:
            self._forget()
            return
        limits = self._limits()
        if not self._arrived:
            self._connection.deadline = time.monotonic() + limits.slow_client_seconds
        self._arrived += len(data)
        self._pending.total += len(data)
        if self._pending.total > max(limits.max_pending_bytes, self._arrived):
            self.transport.abort()

    def send_receive_event_to_app(self) -> None:
        self._forget()
        super().send_receive_event_to_app()

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        super().connection_lost(exc)

    def _forget(self) -> None:
        if self._arrived:
            self._pending.total -= self._arrived
            self._arrived, self._connection.deadline = 0, math.inf
