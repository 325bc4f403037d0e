"""SGLang's Rust server over gRPC."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
from google.protobuf.message import DecodeError
from grpc import ChannelConnectivity, StatusCode, aio

from lockgate.engine.aborts import Aborts
from lockgate.engine.grpc_messages import MESSAGES, SERVICE, generate_request, read_item
from lockgate.engine.inbox import Inbox
from lockgate.engine.info import PROMPT_MARGIN, read_info
from lockgate.engine.transport import EngineCall, EngineInfo, Frame, RawFrame
from lockgate.errors import EngineLost, EngineSilent, EngineUnreachable, ReplicaFault
from lockgate.table import Limits

CONTROL_SECONDS = 4.0
HEALTH_SECONDS = 1.0
# Past this many unread items, HTTP/2's flow control holds the one stream back.
READ_AHEAD = 64

_CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.service_config_disable_resolution", 1),
    # Retries are the router's, and it must see every failure.
    ("grpc.enable_retries", 0),
    # The default pause grows to two minutes, and is shared with earlier channels to the address.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
    # A long prompt's log probabilities come in one item.
    ("grpc.max_receive_message_length", 256 * 2**20),
]
_HTTP_STATUS = {StatusCode.INVALID_ARGUMENT: 400, StatusCode.OUT_OF_RANGE: 400, StatusCode.RESOURCE_EXHAUSTED: 503}


class GrpcStream:
    def __init__(
        self, transport: "GrpcTransport", rpc: "aio.UnaryStreamCall[bytes, bytes]", call: EngineCall, limits: Limits
    ) -> None:
        self.inbox: Inbox[RawFrame] = Inbox(limits.first_token_seconds, limits.stall_seconds)
        self.feed = self.inbox.feed
        self._transport = transport
        self._rpc = rpc
        self._call = call
        self._receiving = asyncio.create_task(self._receive())

    def abort(self, index: int) -> None:
        # A stream of one candidate is closed next, which is abort enough.
        if len(self._call.requests) > 1:
            self._transport.abort(self._call.requests[index].rid)

    def close(self, unfinished: Sequence[int]) -> None:
        self._transport.streams.discard(self)
        self.inbox.close()
        self._receiving.cancel()
        self._rpc.cancel()

    async def _receive(self) -> None:
        inbox, now = self.inbox, asyncio.get_running_loop().time
        try:
            while isinstance(data := await self._rpc.read(), bytes):
                self._transport.last_heard = now()
                inbox.put([read_item(data, self._call)])
                if len(inbox.items) >= READ_AHEAD:
                    caught_up = asyncio.Event()
                    inbox.paused.append(caught_up.set)
                    await caught_up.wait()
        except aio.AioRpcError as error:
            if fault := _connection_fault(error):
                inbox.fail(fault)
            else:
                inbox.put([Frame(error={"code": _HTTP_STATUS.get(error.code(), 500)})])
        finally:
            inbox.finish()


class GrpcTransport:
    def __init__(self, address: str) -> None:
        self.last_heard = 0.0
        self.streams: set[GrpcStream] = set()
        self._channel = aio.insecure_channel(f"dns:///{address}", _CHANNEL_OPTIONS)
        self._generate: aio.UnaryStreamMultiCallable[bytes, bytes] = self._channel.unary_stream(SERVICE + "Generate")
        self._aborts = Aborts()

    async def describe(self) -> EngineInfo:
        server, model = await self._ask("GetServerInfo", "ServerInfo"), await self._ask("GetModelInfo", "ModelInfo")
        window = min(server.max_context_length, server.max_total_num_tokens) - server.num_reserved_tokens
        server_info = {
            "max_req_input_len": window - PROMPT_MARGIN,
            "max_total_num_tokens": server.max_total_num_tokens,
            "incremental_streaming_output": server.incremental_streaming_output,
            "internal_states": [msgspec.Raw(state) for state in server.internal_states],
        }
        model_info = {field.name: getattr(model, field.name) for field in model.DESCRIPTOR.fields}
        return read_info(msgspec.json.encode(server_info), msgspec.json.encode(model_info))

    async def is_ready(self) -> bool:
        try:
            return bool((await self._ask("HealthCheck", "Health", seconds=HEALTH_SECONDS)).healthy)
        except EngineSilent:
            # The check waits for a token, so a long prefill outlasts it. Only a frozen engine answers nothing.
            await self._ask("GetModelInfo", "ModelInfo")
            return True

    async def generate(self, call: EngineCall, limits: Limits) -> GrpcStream:
        await self._connect(limits.connect_seconds)
        stream = GrpcStream(self, self._generate(generate_request(call)), call, limits)
        self.streams.add(stream)
        return stream

    async def embed(self, call: EngineCall, dimensions: int | None, limits: Limits) -> Sequence[RawFrame]:
        raise ReplicaFault("wrong_task", "SGLang makes no embeddings over gRPC.")

    def abort(self, rid: str) -> None:
        self._aborts.send(self._ask("Abort", "Empty", MESSAGES["Abort"](rid=rid).SerializeToString()))

    def interrupt(self) -> None:
        for stream in self.streams:
            stream.inbox.fail(EngineSilent("engine_stalled", "The engine stopped answering."))

    async def close(self) -> None:
        await self._aborts.finish()
        await self._channel.close(None)

    async def _connect(self, seconds: float) -> None:
        """Apart from the call, so that a request that never arrived is told from one that an engine died under."""
        channel = self._channel
        if channel.get_state() is ChannelConnectivity.READY:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while (state := channel.get_state(try_to_connect=True)) is not ChannelConnectivity.TRANSIENT_FAILURE:
                    if state is ChannelConnectivity.READY:
                        return
                    await channel.wait_for_state_change(state)
        raise EngineUnreachable("engine_unreachable", "The engine does not accept gRPC connections.")

    async def _ask(self, method: str, answer: str, request: bytes = b"", seconds: float = CONTROL_SECONDS) -> Any:
        await self._connect(CONTROL_SECONDS)
        not_sglang = ReplicaFault("engine_not_sglang", f"The engine does not answer {SERVICE}{method} as SGLang does.")
        call: aio.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(SERVICE + method)
        try:
            return MESSAGES[answer].FromString(await call(request, timeout=seconds))
        except aio.AioRpcError as error:
            raise _connection_fault(error) or not_sglang from None
        except DecodeError:
            raise not_sglang from None


def _connection_fault(error: aio.AioRpcError) -> ReplicaFault | None:
    if error.code() in (StatusCode.UNAVAILABLE, StatusCode.CANCELLED):
        return EngineLost("engine_disconnected", "The engine is shutting down, or the connection to it broke.")
    if error.code() is StatusCode.DEADLINE_EXCEEDED:
        return EngineSilent("engine_stalled", "The engine stopped answering.")
    return None
