"""Decides what a turn may call: the tools that the prompt shows, the limits, and the grammar."""

from collections.abc import Sequence
from typing import Any

import msgspec

from lockgate.errors import BadRequest
from lockgate.generation import Constraint, Message, Tool, Tools
from lockgate.output.formats import HARMONY, CallSyntax
from lockgate.output.plan import Calling
from lockgate.output.schemas import compile_schemas
from lockgate.prompt import grammar

MAX_TOOLS = 1024
NO_CALL_FORMAT = "This model's chat template has no known format for tool calls. Set `toolFormat` on its backend."


class Offer(msgspec.Struct, frozen=True):
    calling: Calling | None
    """None if the model must answer in text."""
    shown: Sequence[Tool]
    constraint: Constraint | None


def offer(tools: Tools, messages: Sequence[Message], syntax: CallSyntax | None, answer: Constraint | None) -> Offer:
    if len(tools.definitions) > MAX_TOOLS:
        raise BadRequest("too_many_tools", f"A request may have at most {MAX_TOOLS} tools.", param="tools")
    defined = {tool.name: tool for tool in tools.definitions}
    if tools.allowed is not None:
        if unknown := [name for name in tools.allowed if name not in defined]:
            raise BadRequest("unknown_tool", f"There is no tool named {unknown[0][:100]!r}.", param="tool_choice")
        defined = {name: defined[name] for name in tools.allowed}
    required = tools.mode == "required"
    if required and not defined:
        raise BadRequest("invalid_value", "A tool call is required, but no tool is given.", param="tool_choice")
    limit = _limit(tools, messages)
    if tools.mode == "none" or limit == 0 or not (defined or tools.described_by_client):
        return Offer(None, (), answer)
    if syntax is None:
        raise BadRequest("tools_not_supported", NO_CALL_FORMAT, param="tools")

    allowed = list(defined.values())
    strict = {
        tool.name: msgspec.json.encode(tool.parameters).decode() for tool in allowed if tool.strict and tool.parameters
    }
    schemas = dict(zip(strict, compile_schemas(list(strict.values()), "tools"), strict=True))
    constraint = None
    if required:
        constraint = grammar.required_calls(syntax, allowed)
    elif answer:
        constraint = grammar.calls_or_answer(syntax, allowed, answer) if allowed else answer
    elif schemas and not (syntax.bare or syntax is HARMONY or tools.described_by_client):
        constraint = grammar.text_then_calls(syntax, allowed)
    calling = Calling(
        syntax,
        defined,
        any_name=tools.described_by_client and tools.allowed is None,
        required=required,
        # A Harmony call ends the turn.
        limit=1 if syntax is HARMONY else limit,
        schemas=schemas,
        only_first=answer is not None,
    )
    # A grammar enforces a forced choice, so the prompt can stay as it was and keep its cached prefix.
    return Offer(calling, () if tools.described_by_client else tools.definitions if required else allowed, constraint)


def describe(tool: Tool, *, complete: bool) -> dict[str, Any]:
    """The tool as templates expect it. Some cannot do without the fields that a client may leave out."""
    function: dict[str, Any] = {"name": tool.name}
    if tool.description is not None or complete:
        function["description"] = tool.description or ""
    if tool.parameters is not None or complete:
        function["parameters"] = tool.parameters or {"type": "object", "properties": {}}
    return {"type": "function", "function": function}


def _limit(tools: Tools, messages: Sequence[Message]) -> int | None:
    if tools.max_calls is None:
        return tools.max_emitted
    left = tools.max_calls
    for message in reversed(messages):
        if message.role == "user":
            break
        left -= len(message.calls)
    return max(0, left if tools.max_emitted is None else min(left, tools.max_emitted))
