"""A Responses request's instructions and input items, as the pipeline's messages."""

from collections.abc import Sequence
from typing import Annotated, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from lockgate.api import fields
from lockgate.api.responses.tools import CUSTOM_INPUT, SEARCH, Catalogue, ResponsesTool, flat_name
from lockgate.api.transcript import Transcript, unpack_reasoning
from lockgate.errors import BadRequest
from lockgate.generation import Message, PastCall

_TEXT_PARTS = frozenset({"input_text", "output_text", "text", "reasoning_text", "summary_text"})


class ItemPart(TypedDict):
    type: str
    text: NotRequired[str]
    refusal: NotRequired[str]


ItemContent = str | Annotated[list[ItemPart], Field(fail_fast=True)]


class InputItem(TypedDict):
    type: NotRequired[str | None]
    id: NotRequired[str | None]
    role: NotRequired[Literal["user", "assistant", "system", "developer"]]
    content: NotRequired[ItemContent | None]
    summary: NotRequired[ItemContent | None]
    encrypted_content: NotRequired[str | None]
    call_id: NotRequired[str | None]
    name: NotRequired[str | None]
    namespace: NotRequired[str | None]
    arguments: NotRequired[str | fields.JsonObject | None]
    input: NotRequired[str]
    output: NotRequired[ItemContent | None]
    tools: NotRequired[Annotated[list[ResponsesTool], Field(fail_fast=True)]]


def read_input(instructions: str | None, items: str | Sequence[InputItem], catalogue: Catalogue) -> list[Message]:
    transcript = Transcript()
    if instructions:
        transcript.say("system", instructions)
    if isinstance(items, str):
        transcript.say("user", items)
    else:
        for index, item in enumerate(items):
            _read_item(item, f"input[{index}]", transcript, catalogue)
    return transcript.messages()


def _read_item(item: InputItem, param: str, transcript: Transcript, catalogue: Catalogue) -> None:
    match item.get("type") or ("item_reference" if item.keys() == {"id"} else "message"):
        case "message":
            role = fields.required(item.get("role"), param, "role")
            transcript.say(role, _text(fields.required(item.get("content"), param, "content"), f"{param}.content"))
        case "reasoning":
            transcript.reason(
                _text(item.get("content"), f"{param}.content")
                or unpack_reasoning(item.get("encrypted_content"), f"{param}.encrypted_content")
                or _text(item.get("summary"), f"{param}.summary")
            )
        case "function_call":
            transcript.call(_call(item, param, item.get("arguments") or ""))
        case "custom_tool_call":
            transcript.call(_call(item, param, {CUSTOM_INPUT: item.get("input", "")}))
        case "function_call_output" | "custom_tool_call_output":
            output = _text(fields.required(item.get("output"), param, "output"), f"{param}.output")
            transcript.result(item.get("call_id") or "", output)
        case "tool_search_call":
            transcript.call(PastCall(item.get("call_id") or "", SEARCH, item.get("arguments") or ""))
        case "tool_search_output":
            names = catalogue.load(fields.required(item.get("tools"), param, "tools"), f"{param}.tools")
            transcript.result(item.get("call_id") or "", f"Tools now available: {', '.join(names) or 'none'}.")
        case "additional_tools":
            catalogue.load(fields.required(item.get("tools"), param, "tools"), f"{param}.tools")
        case "item_reference":
            message = f"`{param}` refers to a stored item, and the gateway stores nothing. Send the item itself."
            raise BadRequest("unsupported_item", message, param=param)
        case kind:
            message = (
                f"`{param}` is of type {kind[:60]!r}. This gateway takes messages, reasoning, "
                "and the calls and outputs of function, custom and tool-search tools."
            )
            raise BadRequest("unsupported_item", message, param=param)


def _call(item: InputItem, param: str, arguments: str | fields.JsonObject) -> PastCall:
    name = flat_name(fields.required(item.get("name"), param, "name"), item.get("namespace"))
    return PastCall(fields.required(item.get("call_id"), param, "call_id"), name, arguments)


def _text(content: ItemContent | None, param: str) -> str:
    if isinstance(content, str):
        return content
    return "\n".join([_part(part, f"{param}[{place}]") for place, part in enumerate(content or ())])


def _part(part: ItemPart, param: str) -> str:
    if part["type"] == "refusal":
        return fields.required(part.get("refusal"), param, "refusal")
    if part["type"] not in _TEXT_PARTS:
        raise fields.unsupported_content(part["type"], param)
    return fields.required(part.get("text"), param, "text")
