"""SGLang's HTTP server for a model that scores: the routes that Lockgate calls, and those that smg relays."""

from functools import cache
from typing import Any

from msgspec import Struct, json
from tokenizers import CompiledTokenizer, Tokenizer

from benchmarks import scorers
from benchmarks.engines.http import INFO, HttpEngine, whole, whole_stream
from benchmarks.engines.jobs import Metronome
from benchmarks.scorers import Kind

_INFO_PATHS = (b"/model_info", b"/get_model_info", b"/server_info", b"/get_server_info")
_FINISH = {"type": "length", "length": 0}


class _Request(Struct):
    """What Lockgate sends."""

    rid: str | list[str]
    input_ids: list[Any] = []
    text: list[tuple[str, str]] = []
    token_ids_logprob: list[int] = []


class _Relayed(Struct):
    """What smg sends."""

    documents: list[str] = []
    input: list[str] = []


class ScoringEngine(HttpEngine):
    def __init__(self, scheduler: Metronome, kind: Kind) -> None:
        super().__init__(scheduler, "prose", embeds=False)
        self._kind = kind

    def respond(self, path: bytes, body: bytes) -> None:
        if path in _INFO_PATHS:
            self._transport.write(whole(json.encode(INFO | _own_info(self._kind))))
        elif path == b"/generate" and b"token_ids_logprob" in body:
            self._transport.write(whole_stream(_label_events(json.decode(body, type=_Request))))
        elif path in _ANSWERS:
            self._transport.write(whole(json.encode(_ANSWERS[path](body))))
        else:
            super().respond(path, body)


def _own_info(kind: Kind) -> dict[str, object]:
    folder = str(scorers.folder_of(kind))
    flags = {"is_generation": kind == "yes-no", "disable_radix_cache": True, "chunked_prefill_size": -1}
    return {"model_path": folder, "tokenizer_path": folder, **flags}


@cache
def _pair_tokenizer() -> CompiledTokenizer:
    return Tokenizer.from_file(str(scorers.folder_of("cross-encoder") / "tokenizer.json")).compile()


def _meta(rid: str, tokens: int) -> dict[str, object]:
    return {"id": rid, "finish_reason": _FINISH, "prompt_tokens": tokens, "weight_version": "default"}


def _encode(body: bytes) -> object:
    request = json.decode(body, type=_Request)
    logits = scorers.RELEVANCE if request.text else scorers.CLASS_LOGITS
    prompts = _pair_tokenizer().encode_batch(request.text) if request.text else request.input_ids
    return [
        {"embedding": logits, "meta_info": _meta(rid, len(prompt))}
        for rid, prompt in zip(request.rid, prompts, strict=True)
    ]


def _label_events(request: _Request) -> list[bytes]:
    is_batch = isinstance(request.rid, list)
    rids = request.rid if is_batch else [str(request.rid)]
    prompts = request.input_ids if is_batch else [request.input_ids]
    token = request.token_ids_logprob[0]
    row = [[logprob, label, None] for logprob, label in zip(scorers.LOGPROBS, request.token_ids_logprob, strict=True)]
    scored = {"completion_tokens": 1, "output_token_logprobs": row[:1], "output_token_ids_logprobs": [row]}
    return [
        json.encode({"text": "", "output_ids": [token], "index": index, "meta_info": _meta(rid, len(ids)) | scored})
        for index, (rid, ids) in enumerate(zip(rids, prompts, strict=True))
    ]


def _rerank(body: bytes) -> object:
    request = json.decode(body, type=_Relayed)
    return [
        {"score": scorers.RELEVANCE, "document": document, "index": index, "meta_info": _meta("0" * 32, 1)}
        for index, document in enumerate(request.documents)
    ]


def _classify(body: bytes) -> object:
    request = json.decode(body, type=_Relayed)
    entry = {"label": scorers.LABELS[-1], "probs": scorers.CLASS_PROBABILITIES, "num_classes": len(scorers.LABELS)}
    data = [entry | {"index": index} for index in range(len(request.input))]
    usage = {"prompt_tokens": 1, "completion_tokens": 0, "total_tokens": 1}
    return {"id": "classify-0", "object": "list", "created": 0, "model": "", "data": data, "usage": usage}


_ANSWERS = {b"/encode": _encode, b"/v1/rerank": _rerank, b"/v1/classify": _classify}
