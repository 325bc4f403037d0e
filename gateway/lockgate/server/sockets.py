"""The ModelSocket route and its handshakes."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.types import Message, Receive, Scope, Send

from lockgate.api.callers import key_of, record_ending, request_id_of
from lockgate.api.dialect import to_json
from lockgate.api.modelsocket.link import API, HeldBytes, Link
from lockgate.api.modelsocket.session import Session, shutting_down
from lockgate.api.openai.wire import error_body
from lockgate.errors import GatewayError, Unauthorized
from lockgate.pipeline import Pipeline
from lockgate.server.connections import ClientConnection
from lockgate.server.lifecycle import Lifecycle
from lockgate.server.replies import error_headers
from lockgate.tenants import ANONYMOUS

SOCKET_PATH = "/ws"
VERSIONS = ("modelsocket.v0", "modelsocket.v1")
# Browsers cannot set headers on a WebSocket, so their key comes as a subprotocol.
KEY_PREFIX = "modelsocket-api-key."

_POLICY_VIOLATION, _SERVICE_RESTART = 1008, 1012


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
            if why := await session.run(_messages(receive, scope["state"]["connection"])):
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


async def _messages(receive: Receive, connection: ClientConnection) -> AsyncIterator[str | None]:
    while (message := await receive())["type"] == "websocket.receive":
        connection.claim()
        yield message.get("text")
