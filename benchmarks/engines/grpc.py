"""An engine's gRPC services: the one that smg speaks, and SGLang's own."""

from functools import lru_cache
from typing import Any

from smg_grpc_proto.generated import sglang_scheduler_pb2 as smg  # type: ignore[import-untyped]

from benchmarks import model
from benchmarks.engines.http import MAX_RUNNING
from benchmarks.engines.http2 import Call, Handler
from benchmarks.engines.jobs import CACHE_TOKENS, Job, Metronome
from benchmarks.model import Script
from lockgate.engine import sglang_pb2
from lockgate.engine.grpc_messages import SERVICE


class _GrpcJob(Job):
    call: Call

    @property
    def wanted(self) -> bool:
        return self.call.open


@lru_cache(maxsize=65_536)
def _smg_chunk(script: Script, start: int, end: int, alternatives: int) -> bytes:
    chunk = smg.GenerateStreamChunk(token_ids=script.ids[start:end], prompt_tokens=1, completion_tokens=end)
    for token in chunk.token_ids if alternatives else ():
        values, ids = zip(*model.likeliest(token, alternatives), strict=True)
        chunk.output_logprobs.token_logprobs.append(values[0])
        chunk.output_logprobs.token_ids.append(token)
        chunk.output_logprobs.top_logprobs.add(values=values, token_ids=ids)
    return bytes(smg.GenerateResponse(chunk=chunk).SerializeToString())


class _SmgJob(_GrpcJob):
    def __init__(self, call: Call, body: bytes) -> None:
        self._request = request = smg.GenerateRequest.FromString(body)
        sampling = request.sampling_params
        interval = (sampling.stream_interval or 1) if request.stream else sampling.max_new_tokens
        super().__init__(model.script("prose", sampling.max_new_tokens), interval, sampling.temperature)
        self.call = call
        # Protocol buffers that are joined merge their fields.
        self._own_fields = smg.GenerateResponse(request_id=request.request_id).SerializeToString()
        self._streams = request.stream

    def write(self, start: int, end: int) -> None:
        if self._streams:
            chunk = _smg_chunk(self.script, start, end, self._request.top_logprobs_num)
            self.call.reply(self._own_fields + chunk, last=False)
        if end == self.length:
            complete = smg.GenerateComplete(
                output_ids=self.script.ids,
                finish_reason="length",
                prompt_tokens=len(self._request.tokenized.input_ids),
                completion_tokens=end,
            )
            self.call.reply(self._own_fields + smg.GenerateResponse(complete=complete).SerializeToString(), last=True)


@lru_cache(maxsize=65_536)
def _native_item(script: Script, start: int, end: int, alternatives: int) -> bytes:
    meta: dict[str, object] = {
        "completion_tokens": end,
        "finish_reason": {"length": {}} if end == len(script.ids) else None,
    }
    if alternatives:
        rows = [
            [{"logprob": logprob, "token_id": other} for logprob, other in model.likeliest(token, alternatives)]
            for token in script.ids[start:end]
        ]
        meta["output_token_logprobs"] = {"entries": [row[0] for row in rows]}
        meta["output_top_logprobs"] = [{"row": {"entries": row}} for row in rows]
    item = sglang_pb2.GenerateItem(
        frame={"meta_info": meta, "output_ids": {"items": script.ids[start:end]}, "index": 0}
    )
    return bytes(item.SerializeToString())


class _NativeJob(_GrpcJob):
    def __init__(self, call: Call, body: bytes) -> None:
        request = sglang_pb2.GenerateRequest.FromString(body)
        (sampling,), (rid,), (ids,) = (
            request.sampling_params.many.items,
            request.rid.many.items,
            request.input_ids.many.items,
        )
        super().__init__(
            model.script("prose", sampling.max_new_tokens), sampling.stream_interval or 1, sampling.temperature
        )
        self.call = call
        self._alternatives = request.top_logprobs_num.one
        self._own_fields = sglang_pb2.GenerateItem(
            frame={"meta_info": {"id": rid, "prompt_tokens": len(ids.items)}}
        ).SerializeToString()

    def write(self, start: int, end: int) -> None:
        item = _native_item(self.script, start, end, self._alternatives)
        self.call.reply(self._own_fields + item, last=end == self.length)


def _constant(message: Any) -> Handler:
    answer = message.SerializeToString()
    return lambda call, _: call.reply(answer, last=True)


def handlers(scheduler: Metronome) -> dict[str, Handler]:
    return _smg_handlers(scheduler) | _native_handlers(scheduler)


def _native_handlers(scheduler: Metronome) -> dict[str, Handler]:
    server = sglang_pb2.ServerInfo(
        max_context_length=model.CONTEXT_TOKENS,
        max_total_num_tokens=CACHE_TOKENS,
        incremental_streaming_output=True,
        internal_states=[f'{{"effective_max_running_requests_per_dp": {MAX_RUNNING}}}'],
    )
    methods: dict[str, Handler] = {
        "Generate": lambda call, body: scheduler.submit(_NativeJob(call, body)),
        "HealthCheck": _constant(sglang_pb2.Health(healthy=True)),
        "GetServerInfo": _constant(server),
        "GetModelInfo": _constant(sglang_pb2.ModelInfo(model_path=str(model.FOLDER), is_generation=True)),
    }
    return {SERVICE + name: handler for name, handler in methods.items()}


def _smg_handlers(scheduler: Metronome) -> dict[str, Handler]:
    info = smg.GetModelInfoResponse(
        model_path=str(model.FOLDER),
        tokenizer_path=str(model.FOLDER),
        served_model_name=model.NAME,
        is_generation=True,
        max_context_length=model.CONTEXT_TOKENS,
        max_req_input_len=model.CONTEXT_TOKENS,
        vocab_size=model.tokenizer().get_vocab_size(),
        eos_token_ids=[model.END_ID],
    )
    methods: dict[str, Handler] = {
        "Generate": lambda call, body: scheduler.submit(_SmgJob(call, body)),
        "HealthCheck": _constant(smg.HealthCheckResponse(healthy=True)),
        "Embed": _constant(smg.EmbedResponse(embedding=model.vector(), embedding_dim=model.EMBEDDING_WIDTH)),
        "Abort": _constant(smg.AbortResponse(success=True)),
        "GetLoads": _constant(smg.GetLoadsResponse()),
        "GetServerInfo": _constant(smg.GetServerInfoResponse(server_type="grpc")),
        "GetModelInfo": _constant(info),
    }
    return {f"/sglang.grpc.scheduler.SglangScheduler/{name}": handler for name, handler in methods.items()}
