"""SGLang's HTTP server with `--incremental-streaming-output`: the native routes and the OpenAI chat route."""

import asyncio
import time
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any, cast

import httptools
from msgspec import Raw, Struct, field, json

from benchmarks import model
from benchmarks.engines.jobs import CACHE_TOKENS, Job, Metronome
from benchmarks.model import Script, Style

MAX_RUNNING = 16_384

_STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream; charset=utf-8\r\ntransfer-encoding: chunked\r\n\r\n"
)
_STREAM_END = b"e\r\ndata: [DONE]\n\n\r\n0\r\n\r\n"
INFO = {
    # A local folder, or the peers would look the name up on the model hub.
    "model_path": str(model.FOLDER),
    "tokenizer_path": str(model.FOLDER),
    "served_model_name": model.NAME,
    "is_generation": True,
    "version": "1.0.1",
    "dp_size": 1,
    "tp_size": 1,
    "incremental_streaming_output": True,
    "context_length": model.CONTEXT_TOKENS,
    "max_req_len": model.CONTEXT_TOKENS,
    "max_req_input_len": model.CONTEXT_TOKENS - 6,
    "max_total_num_tokens": CACHE_TOKENS,
    "max_running_requests": MAX_RUNNING,
}
_FIXED_ANSWERS: dict[bytes, object] = {
    **dict.fromkeys((b"/health", b"/health_generate", b"/ready", b"/abort_request"), ""),
    **dict.fromkeys((b"/model_info", b"/get_model_info", b"/server_info", b"/get_server_info"), INFO),
    b"/v1/models": {"object": "list", "data": [{"id": model.NAME, "object": "model", "owned_by": "sglang"}]},
}
_VECTOR = Raw(json.encode(model.vector()))


class _Sampling(Struct):
    max_new_tokens: int = 128
    temperature: float | None = None
    stream_interval: int | None = None


class _Generate(Struct):
    rid: str
    input_ids: list[int]
    sampling_params: _Sampling = field(default_factory=_Sampling)
    return_logprob: bool = False
    top_logprobs_num: int = 0


class _Encode(Struct):
    input_ids: list[Any]
    rid: str | list[str] = ""


class _Chat(Struct):
    messages: Raw
    stream: bool = False
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    temperature: float | None = None


def whole(body: bytes, status: bytes = b"200 OK") -> bytes:
    return b"HTTP/1.1 %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (status, len(body), body)


def _chunk(event: bytes) -> bytes:
    return b"%x\r\ndata: %b\n\n\r\n" % (len(event) + 8, event)


def whole_stream(events: Iterable[bytes]) -> bytes:
    return _STREAM_HEAD + b"".join(map(_chunk, events)) + _STREAM_END


@lru_cache(maxsize=65_536)
def _native_event(script: Script, start: int, end: int, alternatives: int | None) -> bytes:
    """An event whose `meta_info` still lacks the request's own fields, and is left open for them."""
    finish: dict[str, object] | None = None
    if end == len(script.ids):
        finish = {"type": "stop", "matched": model.END_ID} if script.stops else {"type": "length", "length": end}
    ids = script.ids[start:end]
    meta: dict[str, object] = {"finish_reason": finish, "weight_version": "default", "num_retractions": 0}
    meta |= {"reasoning_tokens": 0, "completion_tokens": end, "cached_tokens_details": None, "dp_rank": None}
    if alternatives is not None:
        meta["output_token_logprobs"] = [[*model.likeliest(token, 1)[0], None] for token in ids]
        meta["output_token_logprobs_length"] = end
    if alternatives:
        rows = [model.likeliest(token, alternatives) for token in ids]
        meta["output_top_logprobs"] = [[[*entry, None] for entry in row] for row in rows]
    return json.encode({"text": "".join(script.pieces[start:end]), "output_ids": ids, "meta_info": meta})[:-2]


def _chat_body(kind: str, finished: bool, usage: object = None, **choice: object) -> bytes:
    choice |= {"index": 0, "logprobs": None, "finish_reason": "length" if finished else None, "matched_stop": None}
    body = {"id": "0f3c2a9d6b7e4c1d8a5f9e2b7c4d1a60", "object": kind, "created": int(time.time()), "model": model.NAME}
    return json.encode(body | {"choices": [choice], "usage": usage})


@lru_cache(maxsize=65_536)
def _chat_event(script: Script, start: int, end: int) -> bytes:
    delta = {"role": None if start else "assistant", "content": "".join(script.pieces[start:end])}
    finished = end == len(script.ids)
    event = _chat_body("chat.completion.chunk", finished, delta=delta | {"reasoning_content": None, "tool_calls": None})
    return _chunk(event) + _STREAM_END * finished


@cache
def _chat_answer(script: Script) -> bytes:
    usage = {"prompt_tokens": 1, "completion_tokens": len(script.ids), "total_tokens": 1 + len(script.ids)}
    message = {"role": "assistant", "content": "".join(script.pieces)}
    return whole(_chat_body("chat.completion", True, usage, message=message))


class _HttpJob(Job):
    transport: asyncio.Transport

    @property
    def wanted(self) -> bool:
        return not self.transport.is_closing()


class _GenerateJob(_HttpJob):
    def __init__(self, transport: asyncio.Transport, request: _Generate, style: Style) -> None:
        sampling = request.sampling_params
        super().__init__(
            model.script(style, sampling.max_new_tokens), sampling.stream_interval or 1, sampling.temperature
        )
        self.transport = transport
        self._request = request
        self._alternatives = request.top_logprobs_num if request.return_logprob else None
        self._own_fields = b""
        transport.write(_STREAM_HEAD)

    def write(self, start: int, end: int) -> None:
        if not start:
            own = self._request.rid.encode(), len(self._request.input_ids)
            self._own_fields = b',"id":"%b","prompt_tokens":%d,"cached_tokens":0}}' % own
        event = _chunk(_native_event(self.script, start, end, self._alternatives) + self._own_fields)
        self.transport.write(event + _STREAM_END if end == self.length else event)


class _ChatJob(_HttpJob):
    def __init__(self, transport: asyncio.Transport, request: _Chat, style: Style) -> None:
        limit = request.max_completion_tokens or request.max_tokens or 1
        super().__init__(model.script(style, limit), 1 if request.stream else limit, request.temperature)
        self.transport = transport
        self._request = request
        if request.stream:
            transport.write(_STREAM_HEAD)

    def write(self, start: int, end: int) -> None:
        if self._request.stream:
            self.transport.write(_chat_event(self.script, start, end))
        elif end == self.length:
            self.transport.write(_chat_answer(self.script))


def _embeddings(request: _Encode) -> object:
    def embedding(rid: str, ids: list[int]) -> object:
        meta = {"id": rid, "finish_reason": {"type": "length", "length": 0}, "prompt_tokens": len(ids)}
        return {"embedding": _VECTOR, "meta_info": meta}

    if isinstance(request.input_ids[0], int):
        return embedding(str(request.rid), request.input_ids)
    count = len(request.input_ids)
    rids = request.rid if isinstance(request.rid, list) else [f"{request.rid}_{n}" for n in range(count)]
    return list(map(embedding, rids, request.input_ids))


class HttpEngine(asyncio.Protocol):
    def __init__(self, scheduler: Metronome, style: Style, *, embeds: bool) -> None:
        self._scheduler = scheduler
        self._style = style
        self._embeds = embeds
        self._parser = httptools.HttpRequestParser(self)
        self._url = b""
        self._body: list[bytes] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        # The Rust routers try gRPC on every worker first.
        if data.startswith(b"PRI * HTTP/2"):
            self._transport.close()
        else:
            self._parser.feed_data(data)

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_body(self, body: bytes) -> None:
        self._body.append(body)

    def on_message_complete(self) -> None:
        path, body = self._url.partition(b"?")[0], b"".join(self._body)
        self._url, self._body = b"", []
        self.respond(path, body)

    def respond(self, path: bytes, body: bytes) -> None:
        if path == b"/generate":
            self._scheduler.submit(_GenerateJob(self._transport, json.decode(body, type=_Generate), self._style))
        elif path == b"/v1/chat/completions":
            self._scheduler.submit(_ChatJob(self._transport, json.decode(body, type=_Chat), self._style))
        elif path == b"/encode":
            self._transport.write(whole(json.encode(_embeddings(json.decode(body, type=_Encode)))))
        elif path == b"/v1/loads":
            limits = {"dp_rank": 0, "max_total_num_tokens": CACHE_TOKENS, "max_running_requests": MAX_RUNNING}
            load = {"timestamp": time.time(), "cache_hit_rate": 0.0, "utilization": 0.0, **limits}
            self._transport.write(whole(json.encode({"version": "1.0.1", "loads": [load | self._scheduler.load()]})))
        elif (answer := _FIXED_ANSWERS.get(path)) is not None:
            self._transport.write(
                whole(json.encode(INFO | {"is_generation": not self._embeds} if answer is INFO else answer))
            )
        else:
            self._transport.write(whole(b"{}", b"404 Not Found"))
