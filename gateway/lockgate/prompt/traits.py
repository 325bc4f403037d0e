"""What a chat template can express, found by rendering small conversations with it once."""

import json
import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from lockgate.output.formats import (
    CALL_SYNTAXES,
    HARMONY,
    HARMONY_REASONING,
    HERMES,
    REASONING_SYNTAXES,
    CallSyntax,
    Parameters,
    ReasoningSyntax,
)
from lockgate.prompt.template import PartsTemplate, Template
from lockgate.table import ToolFormat

EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")

_BARE_TOOL = {"type": "function", "function": {"name": "probe_tool"}}
_TOOL = {
    "type": "function",
    "function": {
        "name": "probe_tool",
        "description": "@described",
        "parameters": {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}},
    },
}


class Traits(Struct, frozen=True):
    system: bool
    later_system: bool
    """A system turn in mid-conversation stays where it is."""
    developer: bool
    repeated_roles: bool
    shows_tools: bool
    needs_whole_tools: bool
    """It fails on a tool with no description or no parameters."""
    shows_calls: bool
    shows_several_calls: bool
    shows_results: bool
    arguments_as_text: bool
    calls: CallSyntax | None
    reasoning: ReasoningSyntax | None
    reasoning_gap: str
    efforts: Mapping[str, str]
    """For each `reasoning_effort`, the nearest that the template takes."""


def load_template(source: str, tokens: Mapping[str, str]) -> Template:
    template = Template(source, tokens)
    if not _keeps(template, "user") and _keeps(by_parts := PartsTemplate(source, tokens), "user"):
        return by_parts
    return template


def examine(template: Template, tool_template: Template, tool_format: ToolFormat | None) -> Traits:
    as_text = not _shows_arguments(_render(tool_template, _tool_turn(1, False), tools=[_TOOL]))
    one, two = (_render(tool_template, _tool_turn(count, as_text), tools=[_TOOL]) for count in (1, 2))
    offer = _render(tool_template, _turns("user"), tools=[_TOOL])
    calls = _call_syntax(one, offer, tool_format)
    reasoning = HARMONY_REASONING if calls is HARMONY else _reasoning_syntax(template.source)
    return Traits(
        system=_keeps(template, "system", "user"),
        later_system=_keeps(template, "system", "user", "system", "assistant", "user", "system"),
        developer=bool(re.search("""['"]developer['"]""", template.source)) and _keeps(template, "developer", "user"),
        repeated_roles=_keeps(template, "user", "user"),
        shows_tools="@described" in offer,
        needs_whole_tools=not _render(tool_template, _turns("user"), tools=[_BARE_TOOL]),
        shows_calls="@value0" in one,
        shows_several_calls="@value0" in two and "@value1" in two,
        shows_results="@result0" in one,
        arguments_as_text=as_text,
        calls=calls,
        reasoning=reasoning,
        reasoning_gap=_reasoning_gap(template, reasoning) if reasoning else "",
        efforts=_efforts(template, calls is HARMONY),
    )


def _render(template: Template, messages: list[dict[str, Any]], **variables: object) -> str:
    try:
        return template.render({"messages": messages, "add_generation_prompt": True, **variables})
    except Exception:  # A template is a program, and refuses in any way that it likes.
        return ""


def _turns(*roles: str) -> list[dict[str, Any]]:
    return [{"role": role, "content": f"@turn{place}"} for place, role in enumerate(roles)]


def _keeps(template: Template, *roles: str) -> bool:
    return re.findall(r"@turn(\d)", _render(template, _turns(*roles))) == [str(place) for place in range(len(roles))]


def _tool_turn(count: int, as_text: bool) -> list[dict[str, Any]]:
    calls, results = [], []
    for place in range(count):
        id, arguments = f"probecal{place}", {"key": f"@value{place}"}
        function = {"name": "probe_tool", "arguments": json.dumps(arguments) if as_text else arguments}
        calls.append({"id": id, "type": "function", "function": function})
        results.append({"role": "tool", "tool_call_id": id, "name": "probe_tool", "content": f"@result{place}"})
    return [*_turns("user"), {"role": "assistant", "content": "", "tool_calls": calls}, *results]


def _shows_arguments(rendered: str) -> bool:
    """A template that wants text and is given a mapping fails, or prints it as Python does."""
    return "@value0" in rendered and "{'key': '@value0'}" not in rendered


def _call_syntax(history: str, offer: str, family: ToolFormat | None) -> CallSyntax | None:
    choices = [syntax for syntax in CALL_SYNTAXES if family in (None, syntax.family)]
    turn = "".join(history.partition("@turn0")[2].split())
    # A syntax without an opener also matches inside the others.
    for syntax in sorted(choices, key=lambda syntax: syntax.bare is not None):
        if re.search(_signature(syntax), turn):
            return syntax
    if family:
        return choices[0]
    return HERMES if HERMES.opener in offer and '"arguments"' in offer else None


def _signature(syntax: CallSyntax) -> str:
    """A pattern for how the probe's call begins in this syntax, without white space."""
    if syntax is HARMONY:
        return r"to=functions\.probe_tool.*<\|message\|>"
    head = syntax.block_head + syntax.call_head("probe_tool")
    if isinstance(syntax.body, Parameters):
        head += syntax.body.open
    pattern = re.escape("".join(head.split()))
    if syntax.family == "kimi":
        # Its template prints the call's id, which holds the name.
        return pattern.replace(r"functions\.probe_tool:0", "[^<]+")
    return pattern.replace("probe_tool", f"probe_tool(?:{syntax.name_suffix})?")


def _reasoning_syntax(source: str) -> ReasoningSyntax | None:
    return next((syntax for syntax in REASONING_SYNTAXES if syntax.open in source or syntax.close in source), None)


def _reasoning_gap(template: Template, syntax: ReasoningSyntax) -> str:
    turn = {"role": "assistant", "content": "@answer", "reasoning_content": "@thought"}
    rendered = _render(template, [*_turns("user"), turn], add_generation_prompt=False)
    found = re.search(rf"{re.escape(syntax.close)}(\s*)@answer", rendered)
    return found[1] if found else ""


def _efforts(template: Template, harmony: bool) -> dict[str, str]:
    def takes(effort: str) -> bool:
        return bool(_render(template, _turns("user"), reasoning_effort=effort))

    if harmony:
        # Its template prints any word, but the model knows three.
        taken, off = ["low", "medium", "high"], {"none": "low"}
    else:
        taken, off = [effort for effort in EFFORTS if takes(effort)], {"none": "none"} if takes("none") else {}
    if not taken:
        return off
    return off | {
        effort: min(reversed(taken), key=lambda other: abs(EFFORTS.index(other) - place))
        for place, effort in enumerate(EFFORTS)
    }
