"""One POST request, from its bytes to the last byte of its answer."""

import asyncio
import math
import time

from starlette.types import Receive, Scope, Send

from lockgate.api.callers import as_gateway_error, key_of, record_ending, request_id_of
from lockgate.api.dialect import Endpoint, Generate
from lockgate.api.parsing import parse
from lockgate.errors import GatewayError, TooLarge, Unavailable
from lockgate.jobs.workers import INLINE_CHARACTERS, off_loop
from lockgate.pipeline import Pipeline
from lockgate.server.connections import ClientConnection
from lockgate.server.replies import EventStream, error_headers, send_json
from lockgate.tenants import Caller
from lockgate.tracing import request_span

# uvicorn stops reading a socket after this much of a body.
_UVICORN_READ_AHEAD = 2**16


class PendingBytes:
    """The request bodies that the process holds."""

    total = 0


class Exchange:
    def __init__(
        self, endpoint: Endpoint, pipeline: Pipeline, pending: PendingBytes, scope: Scope, receive: Receive, send: Send
    ) -> None:
        self._endpoint = endpoint
        self._pipeline = pipeline
        self._limits = pipeline.fleet.table.limits
        self._pending = pending
        self._receive = receive
        self._send = send
        self._connection: ClientConnection = scope["state"]["connection"]
        self._headers: dict[bytes, bytes] = dict(scope["headers"])
        self._request_id = request_id_of(self._headers)
        self._reply_headers = [(name, self._request_id.encode()) for name in endpoint.id_headers]
        self._model = ""
        self._body_bytes = 0
        self._body_read = False
        self._stream: tuple[EventStream, Generate] | None = None

    async def run(self) -> None:
        connection, error = self._connection, None
        task = connection.task = asyncio.current_task()
        try:
            with request_span(self._endpoint.api, self._request_id, self._headers.items()):
                await self._answer()
        except asyncio.CancelledError:
            if not (error := connection.interruption) or not task:
                raise
            task.uncancel()
        except Exception as raised:
            error = as_gateway_error(raised, self._request_id)
        finally:
            if connection.task is task:
                connection.task = connection.interruption = None
            self._pending.total -= self._body_bytes
            if self._stream:
                self._stream[0].stop_heartbeats()
        record_ending(self._pipeline.fleet, self._endpoint.api, self._model, self._request_id, error)
        if error:
            await self._fail(error)

    async def _answer(self) -> None:
        tenant = self._pipeline.fleet.tenants.identify(key_of(self._headers))
        caller = Caller(tenant, self._request_id, self._headers.get(b"x-session-id"))
        body, kind = await self._read_body(), self._endpoint.request_type
        request = parse(kind, body) if len(body) < INLINE_CHARACTERS else await off_loop(parse, kind, body)
        del body
        self._model = request.model
        request.refuse_unsupported()
        answer = await request.answer(self._pipeline, caller)
        if not isinstance(answer, Generate):
            await send_json(self._send, 200, answer, self._reply_headers)
            return
        self._model = answer.generation.model
        if answer.stream:
            stream = EventStream(self._send, answer.encoder, self._reply_headers, self._limits.heartbeat_seconds)
            self._stream = stream, answer
            outcome = await self._pipeline.generate(answer.generation, caller, stream)
            await stream.finish(answer.encoder.end(outcome))
        else:
            outcome = await self._pipeline.generate(answer.generation, caller)
            await send_json(self._send, 200, answer.encoder.whole(outcome), self._reply_headers)

    async def _read_body(self) -> bytes:
        limits, pending, pieces = self._limits, self._pending, []
        self._connection.deadline = time.monotonic() + limits.slow_client_seconds
        promised = int(self._headers.get(b"content-length", 0))
        while not self._body_read:
            if promised <= limits.max_body_bytes:
                message = await self._receive()
                pieces.append(piece := message.get("body", b""))
                self._body_read = not message.get("more_body")
                self._body_bytes += len(piece)
                pending.total += len(piece)
            if max(promised, self._body_bytes) > limits.max_body_bytes:
                raise TooLarge("request_too_large", f"A request body may have {limits.max_body_bytes} bytes.")
            if pending.total > max(limits.max_pending_bytes, self._body_bytes):
                raise Unavailable("gateway_full", "The gateway holds too many large requests.", retry_after=2)
        self._connection.deadline = math.inf
        if self._body_bytes > _UVICORN_READ_AHEAD:
            # This has it read on, or a client that leaves would go unnoticed. It ends with the response.
            self._reading = asyncio.ensure_future(self._receive())
        return b"".join(pieces)

    async def _fail(self, error: GatewayError) -> None:
        if self._stream and self._stream[0].started:
            stream, answer = self._stream
            await stream.finish(answer.encoder.failure(error))
            return
        headers = self._reply_headers + error_headers(error)
        if error.status == 408:
            headers.append((b"connection", b"close"))
        elif not self._body_read:
            self._connection.discard_body()
        await send_json(self._send, error.status, self._endpoint.error_body(error), headers)
