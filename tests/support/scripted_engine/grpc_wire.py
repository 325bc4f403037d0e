"""SGLang's `sglang.api.v1` messages by field number, to and from the JSON that the core speaks."""

import json
import struct
from collections import defaultdict

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet


def encode(fields: dict) -> bytes:
    """A dict is a message, a list a repeated field, and None is left out."""
    data = b""
    for number, given in fields.items():
        for value in given if isinstance(given, list) else [given]:
            if isinstance(value, float):
                data += _varint(number << 3 | 1) + struct.pack("<d", value)
            elif isinstance(value, int):
                data += _varint(number << 3) + _varint(value)
            elif value is not None:
                body = encode(value) if isinstance(value, dict) else value.encode() if isinstance(value, str) else value
                data += _varint(number << 3 | 2) + _varint(len(body)) + body
    return data


def decode(data: bytes) -> dict[int, list]:
    fields = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(data)):
        fields[field.field_number].append(field.data)
    return fields


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _int(value: int) -> int:
    return value - 2**64 if value >= 2**63 else value


def _double(value: int) -> float:
    return struct.unpack("<d", value.to_bytes(8, "little"))[0]


def _ids(message: bytes) -> list[int]:
    ids, number, shift = [], 0, 0
    for byte in b"".join(decode(message)[1]):
        number, shift = number | (byte & 127) << shift, shift + 7
        if byte < 128:
            ids.append(_int(number))
            number = shift = 0
    return ids


_SAMPLING = {
    1: ("max_new_tokens", _int),
    3: ("stop_token_ids", _ids),
    5: ("temperature", _double),
    6: ("top_p", _double),
    7: ("top_k", _int),
    8: ("min_p", _double),
    9: ("frequency_penalty", _double),
    10: ("presence_penalty", _double),
    11: ("repetition_penalty", _double),
    12: ("min_new_tokens", _int),
    14: ("json_schema", bytes.decode),
    15: ("regex", bytes.decode),
    16: ("ebnf", bytes.decode),
    17: ("structural_tag", bytes.decode),
    18: ("ignore_eos", bool),
    22: ("stream_interval", _int),
    24: ("sampling_seed", _int),
}


def _sampling(message: bytes) -> dict:
    fields = decode(message)
    params = {name: read(fields[number][-1]) for number, (name, read) in _SAMPLING.items() if number in fields}
    if biases := [decode(entry) for entry in fields[23]]:
        params["logit_bias"] = {entry[1][0].decode(): _double(entry[2][0]) for entry in biases}
    return params


_ONE_OR_MANY = {
    1: ("rid", bytes.decode),
    3: ("input_ids", _ids),
    5: ("sampling_params", _sampling),
    6: ("return_logprob", bool),
    7: ("logprob_start_len", _int),
    8: ("top_logprobs_num", _int),
    25: ("cache_salt", bytes.decode),
}


def read_request(message: bytes) -> dict:
    fields = decode(message)
    body = {"stream": bool(fields[4] and fields[4][0])}
    for number, (name, read) in _ONE_OR_MANY.items():
        for choice in map(decode, fields[number]):
            body[name] = read(choice[1][0]) if choice[1] else [read(item) for item in decode(choice[2][0])[1]]
    return body


def error_item(message: str, code: int, index: int | None = None) -> bytes:
    kind = "invalid_request_error" if code < 500 else "server_error"
    return encode({2: {1: {1: message, 2: code, 3: kind, 4: False}, 2: index}})


def write_item(event) -> bytes:
    if not isinstance(event, dict):
        return event if isinstance(event, bytes) else json.dumps(event).encode()
    index, meta = event.get("index"), event.get("meta_info")
    if "error" in event:
        return error_item(event["error"]["message"], event["error"]["code"], index)
    if meta and (reason := meta["finish_reason"] or {}).get("type") == "abort":
        return error_item(reason["message"], reason.get("status_code") or 499, index)
    ids = {1: b"".join(map(_varint, event["output_ids"]))} if event["output_ids"] else None
    return encode({1: {1: event["text"] or None, 2: meta and _meta(meta), 3: ids, 4: index}})


def _meta(meta: dict) -> dict:
    return {
        1: meta["id"],
        2: meta["prompt_tokens"],
        3: meta["completion_tokens"] or None,
        4: meta["finish_reason"] and _finish(meta["finish_reason"]),
        5: _scores(meta.get("output_token_logprobs")),
        6: _scores(meta.get("input_token_logprobs")),
        7: [{1: _scores(row)} for row in meta.get("output_top_logprobs", ())],
        8: [{1: _scores(row)} for row in meta.get("input_top_logprobs", ())],
        13: meta["cached_tokens"] or None,
        16: meta["weight_version"],
        21: {1: meta["cached_tokens"]} if meta["cached_tokens"] else None,
    }


def _finish(reason: dict) -> dict:
    if reason["type"] == "stop":
        return {1: {1: {2 if isinstance(reason["matched"], str) else 1: reason["matched"]}}}
    return {2: {1: reason["length"]}} if reason["type"] == "length" else {4: json.dumps(reason)}


def _scores(entries: list | None) -> dict | None:
    if entries is None:
        return None
    return {1: [{1: None if logprob is None else float(logprob), 2: token} for logprob, token, _ in entries]}
