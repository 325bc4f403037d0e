"""Drivers for Anthropic's Messages. Whatever they read is checked against the SDK's types and the stream's grammar."""

import json
import re

import anthropic
from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent
from pydantic import TypeAdapter

from tests.support.dialects.result import QUESTION, WEATHER, Result, abandoned_post, named_events

PATH = "/v1/messages"
WEATHER_TOOL = {"name": WEATHER["name"], "description": WEATHER["description"], "input_schema": WEATHER["parameters"]}

_EVENT = TypeAdapter(RawMessageStreamEvent)
_FINISHES = {"end_turn": "stop", "stop_sequence": "stop", "max_tokens": "length", "tool_use": "tool_calls"}
_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("thinking", "signature"),
    "input_json_delta": ("tool_use", "partial_json"),
}
_OPEN_BLOCK = "content_block_start (content_block_delta )*"
_BLOCKS = f"message_start ({_OPEN_BLOCK}content_block_stop )*"
_GRAMMAR = re.compile(f"{_BLOCKS}message_delta message_stop |({_BLOCKS}({_OPEN_BLOCK})?)?error ")


def anthropic_client(gateway, api_key="unused"):
    return anthropic.Anthropic(base_url=gateway.url, api_key=api_key, max_retries=0)


def read_message(response):
    """The message, whole or put together from its stream, with `error` added if it failed.

    A streamed call's arguments are in its block's `partial_json`.
    """
    if not response.is_success:
        ErrorResponse.model_validate(response.json())
        return {"content": [], "error": response.json()["error"]}
    if "event-stream" not in response.headers["content-type"]:
        Message.model_validate(response.json())
        return response.json()
    events = [event for event in named_events(response) if event["type"] != "ping"]
    assert _GRAMMAR.fullmatch("".join(f"{event['type']} " for event in events)), response.text
    message = {"content": []}
    for event in events:
        if event["type"] == "error":
            ErrorResponse.model_validate(event)
            return message | {"error": event["error"]}
        _EVENT.validate_python(event)
        _apply(event, message)
    return message


def _apply(event, message):
    blocks = message["content"]
    match event["type"]:
        case "message_start":
            message |= event["message"]
        case "content_block_start":
            blocks.append(event["content_block"])
        case "content_block_delta":
            kind, field = _DELTAS[event["delta"]["type"]]
            assert blocks[-1]["type"] == kind
            blocks[-1][field] = blocks[-1].get(field, "") + event["delta"][field]
        case "message_delta":
            message |= event["delta"] | {"usage": event["usage"]}
    assert event.get("index", len(blocks) - 1) == len(blocks) - 1


class Messages:
    calls_tools = True

    def __init__(self, stream):
        self.stream = stream
        self.name = f"messages-{'streamed' if stream else 'buffered'}"

    def ask(self, gateway, **options):
        response = gateway.post(PATH, **self.body(**options))
        message, result = read_message(response), Result(response.text, status=response.status_code)
        for block in message["content"]:
            result.text += block.get("text", "")
            if block["type"] == "tool_use":
                result.calls.append((block["name"], block.get("partial_json", json.dumps(block["input"]))))
        if "error" in message:
            assert message.get("stop_reason") is None
        else:
            result.finish = _FINISHES[message["stop_reason"]]
            result.completion_tokens = message["usage"]["output_tokens"]
        return result

    def abandon(self, gateway):
        return abandoned_post(gateway, PATH, {"model": "m", **self.body(max_tokens=1000)})

    def body(self, max_tokens, stop=None, tools=False, one_call=False):
        body = {"messages": [{"role": "user", "content": QUESTION}], "max_tokens": max_tokens, "stop_sequences": stop}
        offered = {"tools": [WEATHER_TOOL], "tool_choice": {"type": "auto", "disable_parallel_tool_use": one_call}}
        return {**body, "stream": self.stream, **(offered if tools else {})}


DRIVERS = [Messages(stream) for stream in (False, True)]
