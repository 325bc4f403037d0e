"""A chat request's messages and tools."""

from collections.abc import Sequence
from typing import Annotated, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from lockgate.api import fields
from lockgate.errors import BadRequest
from lockgate.generation import Message, PastCall, Role, Tool


class ContentPart(TypedDict):
    type: str
    text: NotRequired[str | None]
    refusal: NotRequired[str | None]


class CalledFunction(TypedDict):
    name: str
    arguments: NotRequired[str | fields.JsonObject | None]


class ToolCall(TypedDict):
    id: NotRequired[str | None]
    function: CalledFunction


class ChatMessage(TypedDict):
    role: Role
    content: NotRequired[str | Annotated[list[ContentPart], Field(fail_fast=True)] | None]
    name: NotRequired[str | None]
    refusal: NotRequired[str | None]
    reasoning_content: NotRequired[str | None]
    reasoning: NotRequired[str | None]
    tool_calls: NotRequired[Annotated[list[ToolCall], Field(fail_fast=True)] | None]
    tool_call_id: NotRequired[str | None]
    function_call: NotRequired[None]
    audio: NotRequired[None]


class Function(TypedDict):
    name: fields.ToolName
    description: NotRequired[str | None]
    parameters: NotRequired[fields.JsonObject | None]
    strict: NotRequired[bool | None]


class ChatTool(TypedDict):
    type: NotRequired[Literal["function"]]
    function: Function


class AllowedTools(TypedDict):
    mode: Literal["auto", "required"]
    tools: Annotated[list[ChatTool], Field(fail_fast=True)]


class ToolChoice(TypedDict):
    type: Literal["function", "allowed_tools"]
    function: NotRequired[Function]
    allowed_tools: NotRequired[AllowedTools]


def read_message(message: ChatMessage, index: int) -> Message:
    role, content = message["role"], message.get("content")
    if isinstance(content, str) and len(message) == 2:
        return Message(role, content)
    if role != "assistant":
        fields.required(content, f"messages[{index}]", "content")
    calls = [
        PastCall(call.get("id") or "", call["function"]["name"], call["function"].get("arguments") or "")
        for call in message.get("tool_calls") or ()
    ]
    return Message(
        role,
        _join_parts(content, index) if isinstance(content, list) else content or message.get("refusal") or "",
        reasoning=message.get("reasoning_content") or message.get("reasoning"),
        calls=calls,
        call_id=message.get("tool_call_id"),
        name=message.get("name"),
    )


def read_tool(tool: ChatTool) -> Tool:
    function = tool["function"]
    return Tool(function["name"], function.get("description"), function.get("parameters"), bool(function.get("strict")))


def read_choice(choice: ToolChoice) -> tuple[Literal["auto", "required"], list[str]]:
    if choice["type"] == "function":
        return "required", [fields.required(choice.get("function"), "tool_choice", "function")["name"]]
    allowed = fields.required(choice.get("allowed_tools"), "tool_choice", "allowed_tools")
    return allowed["mode"], [tool["function"]["name"] for tool in allowed["tools"]]


def _join_parts(parts: Sequence[ContentPart], index: int) -> str:
    texts = []
    for position, part in enumerate(parts):
        param = f"messages[{index}].content[{position}]"
        if part["type"] not in ("text", "refusal"):
            raise fields.unsupported_content(part["type"], param)
        text = part.get("text") if part["type"] == "text" else part.get("refusal")
        if text is None:
            raise BadRequest("missing_required_parameter", f"`{param}` has no text.", param=f"{param}.text")
        texts.append(text)
    return "\n".join(texts)
