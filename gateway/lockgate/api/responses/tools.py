"""A Responses request's tools. To the model, each is a function with a flat name."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, NamedTuple, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from lockgate.api import fields
from lockgate.errors import BadRequest
from lockgate.generation import Tool

CUSTOM_INPUT = "input"
"""The one argument of the function that stands for a custom tool."""
SEARCH = "tool_search"

Mode = Literal["none", "auto", "required"]


class CustomFormat(TypedDict):
    type: Literal["text", "grammar"]
    syntax: NotRequired[Literal["lark", "regex"]]
    definition: NotRequired[str]


class NamedTool(TypedDict):
    type: str
    name: NotRequired[fields.ToolName]
    namespace: NotRequired[fields.ToolName | None]


class PlainTool(NamedTool):
    description: NotRequired[str | None]
    parameters: NotRequired[fields.JsonObject | None]
    strict: NotRequired[bool | None]
    format: NotRequired[CustomFormat | None]
    defer_loading: NotRequired[bool | None]
    execution: NotRequired[Literal["server", "client"]]


class ResponsesTool(PlainTool):
    tools: NotRequired[Annotated[list[PlainTool], Field(fail_fast=True)]]


class ResponsesToolChoice(NamedTool):
    mode: NotRequired[Literal["auto", "required"]]
    tools: NotRequired[Annotated[list[NamedTool], Field(fail_fast=True)]]


class Origin(NamedTuple):
    """What the client calls a tool."""

    type: str
    name: str
    namespace: str | None


def flat_name(name: str, namespace: str | None) -> str:
    return f"{namespace}__{name}" if namespace else name


class Catalogue:
    """If the model can search for tools, a deferred one stays out of the prompt until a search has found it."""

    def __init__(self, tools: Sequence[ResponsesTool]) -> None:
        self.definitions: dict[str, Tool] = {}
        self.origins: dict[str, Origin] = {}
        searches = any(tool["type"] == SEARCH for tool in tools)
        for definition, origin, deferred in _flatten(tools, "tools"):
            if definition.name in self.origins:
                raise fields.duplicate_tool(definition.name)
            self.origins[definition.name] = origin
            if not (deferred and searches):
                self.definitions[definition.name] = definition

    def load(self, tools: Sequence[ResponsesTool], param: str) -> list[str]:
        """Adds tools that an input item brings, and gives their flat names."""
        flat = list(_flatten(tools, param))
        for definition, origin, _ in flat:
            self.definitions[definition.name], self.origins[definition.name] = definition, origin
        return [definition.name for definition, _, _ in flat]


def read_choice(choice: Mode | ResponsesToolChoice) -> tuple[Mode, list[str] | None]:
    if isinstance(choice, str):
        return choice, None
    if choice["type"] != "allowed_tools":
        return "required", [_chosen(choice, "tool_choice")]
    listed = enumerate(fields.required(choice.get("tools"), "tool_choice", "tools"))
    names = [_chosen(tool, f"tool_choice.tools[{place}]") for place, tool in listed]
    return fields.required(choice.get("mode"), "tool_choice", "mode"), names


def _flatten(tools: Sequence[ResponsesTool], list_param: str) -> Iterator[tuple[Tool, Origin, bool]]:
    for index, tool in enumerate(tools):
        param = f"{list_param}[{index}]"
        if tool["type"] != "namespace":
            yield _read(tool, param, None, None)
            continue
        namespace = fields.required(tool.get("name"), param, "name")
        for place, member in enumerate(fields.required(tool.get("tools"), param, "tools")):
            # The group is described once, with its first tool.
            yield _read(member, f"{param}.tools[{place}]", namespace, None if place else tool.get("description"))


def _read(tool: PlainTool, param: str, namespace: str | None, preface: str | None) -> tuple[Tool, Origin, bool]:
    is_search = tool["type"] == SEARCH and tool.get("execution") == "client"
    name = SEARCH if is_search else _name(tool, param)
    flat = flat_name(name, namespace)
    description = "\n\n".join(filter(None, (preface, tool.get("description")))) or None
    if tool["type"] == "custom":
        definition = _as_function(flat, description, tool.get("format"), f"{param}.format")
    else:
        definition = Tool(flat, description, tool.get("parameters"), bool(tool.get("strict")))
    return definition, Origin(tool["type"], name, namespace), bool(tool.get("defer_loading"))


def _name(tool: NamedTool, param: str) -> str:
    if tool["type"] not in ("function", "custom"):
        hint = ' In Codex, set web_search = "disabled".' if tool["type"] == "web_search" else ""
        message = (
            f"`{param}` is of type {tool['type'][:60]!r}, and this gateway has no hosted or built-in tools. "
            f"Offer a `function` tool, and run it in the client.{hint}"
        )
        raise BadRequest("unsupported_tool", message, param=f"{param}.type")
    return fields.required(tool.get("name"), param, "name")


def _chosen(tool: NamedTool, param: str) -> str:
    return flat_name(_name(tool, param), tool.get("namespace"))


def _as_function(name: str, description: str | None, format: CustomFormat | None, param: str) -> Tool:
    text: dict[str, Any] = {"type": "string", "description": "The tool's whole input, as plain text."}
    if format and format["type"] == "grammar":
        definition = fields.required(format.get("definition"), param, "definition")
        if fields.required(format.get("syntax"), param, "syntax") == "regex":
            text["pattern"] = f"^({definition})$"
        else:
            text["description"] += f" It must follow this Lark grammar:\n{definition}"
    schema = {"type": "object", "properties": {CUSTOM_INPUT: text}, "required": [CUSTOM_INPUT]}
    return Tool(name, description, schema, strict="pattern" in text)
