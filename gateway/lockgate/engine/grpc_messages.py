"""The part of SGLang's `sglang.api.v1` protocol that the gateway uses, and its mapping to calls and frames.

SGLang ships no `.proto` files. The field numbers are those of 1.0.1.
"""

from collections.abc import Mapping
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessages

from lockgate.engine.transport import EngineCall, Frame, Meta, RawFrame

SERVICE = "/sglang.api.v1.SglangService/"

_SCHEMA = {
    "String": {1: "string one"},
    "Bool": {1: "bool one"},
    "Int": {1: "int64 one"},
    "Ints": {1: "repeated int64 items"},
    "Strings": {1: "repeated string items"},
    "Prompts": {1: "repeated Ints items"},
    "Samplings": {1: "repeated Sampling items"},
    "RidBatch": {2: "Strings many"},
    "PromptBatch": {2: "Prompts many"},
    "SamplingBatch": {2: "Samplings many"},
    "Bias": {1: "string token", 2: "double bias"},
    "Sampling": {
        1: "int64 max_new_tokens",
        3: "Ints stop_token_ids",
        5: "double temperature",
        6: "double top_p",
        7: "int64 top_k",
        8: "double min_p",
        9: "double frequency_penalty",
        10: "double presence_penalty",
        11: "double repetition_penalty",
        12: "int64 min_new_tokens",
        14: "string json_schema",
        15: "string regex",
        16: "string ebnf",
        17: "string structural_tag",
        18: "bool ignore_eos",
        22: "int64 stream_interval",
        23: "repeated Bias logit_bias",
        24: "int64 sampling_seed",
    },
    "Generate": {
        1: "RidBatch rid",
        3: "PromptBatch input_ids",
        4: "bool stream",
        5: "SamplingBatch sampling_params",
        6: "Bool return_logprob",
        7: "Int logprob_start_len",
        8: "Int top_logprobs_num",
        25: "String cache_salt",
    },
    "Item": {1: "Output frame", 2: "Failure error"},
    "Failure": {1: "Status error", 2: "uint32 index"},
    "Status": {2: "uint32 code"},
    "Output": {2: "Meta meta_info", 3: "Ints output_ids", 4: "uint32 index"},
    "Meta": {
        1: "string id",
        2: "uint32 prompt_tokens",
        3: "uint64 completion_tokens",
        4: "Finish finish_reason",
        5: "Scores output_token_logprobs",
        6: "Scores input_token_logprobs",
        7: "repeated Alternatives output_top_logprobs",
        8: "repeated Alternatives input_top_logprobs",
        13: "uint64 cached_tokens",
    },
    "Finish": {1: "Stop stop", 2: "Empty length", 3: "Status abort"},
    "Stop": {1: "Matched matched"},
    "Matched": {2: "string text"},
    "Score": {1: "double logprob", 2: "int64 token_id"},
    "Scores": {1: "repeated Score entries"},
    "Alternatives": {1: "Scores row"},
    "Empty": {},
    "Abort": {1: "string rid"},
    "Health": {1: "bool healthy"},
    "ModelInfo": {
        1: "string model_path",
        3: "string tokenizer_path",
        4: "bool is_generation",
        6: "string weight_version",
    },
    "ServerInfo": {
        4: "uint32 max_context_length",
        5: "uint64 max_total_num_tokens",
        7: "repeated string internal_states",
        10: "bool incremental_streaming_output",
        15: "uint64 num_reserved_tokens",
    },
}


def _message_types(schema: Mapping[str, Mapping[int, str]]) -> dict[str, Any]:
    # In proto2 every field has presence, so a temperature of 0 is sent.
    file = FileDescriptorProto(name="sglang.proto", syntax="proto2")
    for name, fields in schema.items():
        message = file.message_type.add(name=name)
        for number, declaration in fields.items():
            *repeated, kind, field_name = declaration.split()
            label = FieldDescriptorProto.LABEL_REPEATED if repeated else FieldDescriptorProto.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=number, label=label)
            if kind in schema:
                field.type, field.type_name = FieldDescriptorProto.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = FieldDescriptorProto.Type.Value(f"TYPE_{kind.upper()}")
                field.options.packed = bool(repeated) and kind != "string"
    return GetMessages([file])


MESSAGES = _message_types(_SCHEMA)
_parse_item = MESSAGES["Item"].FromString


def generate_request(call: EngineCall) -> bytes:
    request = MESSAGES["Generate"](stream=True)
    for candidate in call.requests:
        params = dict(candidate.params)
        if stops := params.get("stop_token_ids"):
            params["stop_token_ids"] = {"items": stops}
        if biases := params.get("logit_bias"):
            params["logit_bias"] = [{"token": token, "bias": bias} for token, bias in biases.items()]
        request.rid.many.items.append(candidate.rid)
        request.input_ids.many.items.add(items=candidate.ids)
        request.sampling_params.many.items.add(**params)
    if call.logprobs is not None:
        request.return_logprob.one = True
        request.top_logprobs_num.one = call.logprobs
    if call.score_prompt:
        request.logprob_start_len.one = 0
    if call.cache_salt:
        request.cache_salt.one = call.cache_salt
    return bytes(request.SerializeToString())


def read_item(data: bytes, call: EngineCall) -> RawFrame:
    """One item of a `Generate` stream, as the event that HTTP would have brought."""
    try:
        item = _parse_item(data)
    except DecodeError:
        return None
    if item.HasField("error"):
        code, index = item.error.error.code, _optional(item.error, "index")
        if index is None or index >= len(call.requests):
            return Frame(error={"code": code})
        # One candidate's failure is its `abort` terminal, be it one that the gateway asked for.
        return Frame(Meta(call.requests[index].rid, {"type": "abort", "status_code": code}), index=index)
    output = item.frame
    if not output.HasField("meta_info"):
        return Frame()
    given = output.meta_info
    finish = _finish(given.finish_reason) if given.HasField("finish_reason") else None
    meta = Meta(given.id, finish, given.prompt_tokens, given.completion_tokens, given.cached_tokens)
    if call.logprobs is not None:
        meta.output_token_logprobs = _scores(given.output_token_logprobs)
        meta.input_token_logprobs = _scores(given.input_token_logprobs)
        meta.output_top_logprobs = [_scores(each.row) for each in given.output_top_logprobs]
        meta.input_top_logprobs = [_scores(each.row) for each in given.input_top_logprobs]
    return Frame(meta, output.output_ids.items[:], _optional(output, "index"))


def _finish(reason: Any) -> dict[str, Any]:
    if reason.HasField("abort"):
        return {"type": "abort", "status_code": reason.abort.code}
    if reason.HasField("stop"):
        return {"type": "stop", "matched": _optional(reason.stop.matched, "text")}
    return {"type": "length"} if reason.HasField("length") else {}


def _scores(scores: Any) -> list[list[Any]]:
    return [[_optional(entry, "logprob"), entry.token_id] for entry in scores.entries]


def _optional(message: Any, field: str) -> Any:
    return getattr(message, field) if message.HasField(field) else None
