"""A Messages request's tools, and which of them the conversation has in use."""

from collections.abc import Sequence
from typing import Annotated, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from lockgate.api import fields
from lockgate.api.dialect import to_json
from lockgate.errors import BadRequest
from lockgate.generation import Tool, Tools


class MessagesTool(TypedDict):
    type: NotRequired[str | None]
    name: NotRequired[fields.ToolName]
    description: NotRequired[str | None]
    input_schema: NotRequired[fields.JsonObject]
    input_examples: NotRequired[Annotated[list[fields.JsonObject], Field(fail_fast=True)] | None]
    strict: NotRequired[bool | None]
    defer_loading: NotRequired[bool | None]


class MessagesToolChoice(TypedDict):
    type: Literal["auto", "any", "tool", "none"]
    name: NotRequired[fields.ToolName]
    disable_parallel_tool_use: NotRequired[bool | None]


class Toolbox:
    """A deferred tool stays out of the prompt until the conversation refers to it."""

    def __init__(self, tools: Sequence[MessagesTool]) -> None:
        self._defined: dict[str, Tool] = {}
        self._in_use: dict[str, Tool] = {}
        for index, tool in enumerate(tools):
            name = self.define(tool, f"tools[{index}]")
            if len(self._defined) <= index:
                raise fields.duplicate_tool(name)
            if not tool.get("defer_loading"):
                self.load(name)

    def define(self, tool: MessagesTool, param: str) -> str:
        if (kind := tool.get("type") or "custom") != "custom":
            message = (
                f"`{param}` is of type {kind[:60]!r}, and this gateway has none of Anthropic's built-in tools. "
                "Define a tool with an `input_schema`, and run it in the client."
            )
            raise BadRequest("unsupported_tool", message, param=f"{param}.type")
        name, description = fields.required(tool.get("name"), param, "name"), tool.get("description")
        if examples := tool.get("input_examples"):
            description = f"{description or ''}\nExamples of its input: {to_json(examples).decode()}".lstrip()
        schema = fields.required(tool.get("input_schema"), param, "input_schema")
        self._defined[name] = Tool(name, description, schema, bool(tool.get("strict")))
        return name

    def load(self, name: str) -> bool:
        """False for a tool that history names but this request no longer has."""
        if tool := self._defined.get(name):
            self._in_use[name] = tool
        return tool is not None

    def withdraw(self, name: str) -> None:
        self._in_use.pop(name, None)

    def offer(self, choice: MessagesToolChoice, max_emitted: int | None, max_calls: int | None) -> Tools | None:
        kind, allowed = choice["type"], None
        if kind == "tool":
            allowed = [fields.required(choice.get("name"), "tool_choice", "name")]
            self.load(allowed[0])
        if choice.get("disable_parallel_tool_use"):
            max_emitted = 1
        definitions = list(self._in_use.values())
        if kind == "any" or kind == "tool":
            return Tools(definitions, "required", allowed, max_emitted, max_calls)
        return Tools(definitions, kind, None, max_emitted, max_calls) if definitions else None
