"""Which histories a chat template refuses or prints only in part, found by rendering small ones with it once."""

import json
from typing import Any, Literal

from msgspec import Struct

from lockgate.prompt.template import Template
from lockgate.prompt.traits import PROBE_TOOL, Traits

Kind = Literal["start", "preamble", "system", "user", "reply", "calls", "result", "end"]
"""What a turn is. A preamble is a system turn that comes first, and a reply is an assistant's turn without calls."""

# Each kind of turn is reached and left in the most usual way.
_BEFORE: dict[Kind, str] = {
    "start": "",
    "preamble": "system",
    "system": "user reply system",
    "user": "user",
    "reply": "user reply",
    "calls": "user calls",
    "result": "user calls result",
}
_AFTER: dict[Kind, str] = {
    "system": "system user",
    "user": "user",
    "reply": "reply user",
    "calls": "calls result reply user",
    "end": "",
}
_CALL_ID = "probecall"


class Habits(Struct, frozen=True, kw_only=True):
    """What a template expects of a history."""

    refused: frozenset[tuple[Kind, Kind]]
    """The kinds of turn that must not follow one another."""
    needs_user: bool
    """Whether there must be a user's turn somewhere."""
    needs_results: bool
    """Whether every call must be followed by its result."""
    needs_content: bool
    """Whether it fails on a turn that is empty."""
    shows_system_only_before_question: bool
    """Whether it leaves out the system turn unless the history ends with a user's turn."""
    shows_text_beside_calls: bool
    shows_later_calls: bool
    """Whether it writes a second turn with calls as it writes the first."""
    reasoning_place: Literal["field", "content"] | None
    """Where it looks for the reasoning that led to a call."""


def find_habits(template: Template, traits: Traits, *, with_tools: bool) -> Habits:
    """Some templates are stricter when they have tools to list, since they put them in a user's turn."""
    probe = _Probe(template, traits, with_tools=with_tools)
    refused = {
        (before, after)
        for before, way_in in _BEFORE.items()
        for after, way_out in _AFTER.items()
        if not probe.takes(f"{way_in} {way_out}")
    }
    # `Traits` already says whether a history may begin with system turns, and `needs_user` whether that may be all.
    refused -= {("start", "system"), ("start", "end"), ("preamble", "system"), ("preamble", "end")}
    for before in ("system", "reply", "calls"):
        if not probe.opens_reply_after(_BEFORE[before]):
            refused.add((before, "end"))
    return Habits(
        refused=frozenset(refused),
        needs_results=any(("calls", after) in refused for after in ("user", "reply", "calls")),
        needs_user=not probe.takes_no_user(),
        needs_content=not probe.takes_empty_turns(),
        shows_system_only_before_question=traits.takes_system and not probe.shows_system_after_reply(),
        shows_text_beside_calls=probe.shows_beside_calls(content="@beside"),
        shows_later_calls=probe.shows_later_calls(),
        reasoning_place=probe.reasoning_place(),
    )


def reasoning_fields(reasoning: str) -> dict[str, str]:
    """Templates disagree on the name of this field."""
    return {"reasoning_content": reasoning, "reasoning": reasoning, "thinking": reasoning}


class _Probe:
    """Renders histories that are given as the kinds of their turns, such as "user calls result"."""

    def __init__(self, template: Template, traits: Traits, *, with_tools: bool) -> None:
        self._template = template
        self._tools = [PROBE_TOOL] if with_tools and traits.shows_tools else None
        self._traits = traits

    def takes(self, kinds: str) -> bool:
        """Whether every turn is printed, and the tools too."""
        turns = self._turns(kinds)
        prompt = self._render(turns)
        return _prints_all(prompt, turns) and (self._tools is None or "@described" in prompt)

    def opens_reply_after(self, kinds: str) -> bool:
        """Some templates open the model's turn only as a part of the turn before it."""
        turns = self._turns(kinds)
        return self._render(turns) != self._render(turns, add_generation_prompt=False)

    def takes_no_user(self) -> bool:
        return self.takes("system") and self.takes("system calls result")

    def takes_empty_turns(self) -> bool:
        turns = self._turns("user calls result reply user")
        return bool(self._render([turn | {"content": ""} for turn in turns]))

    def shows_system_after_reply(self) -> bool:
        with_reply = self._render(self._turns("system user reply"), add_generation_prompt=False)
        return not with_reply or "@turn0" in with_reply

    def shows_beside_calls(self, **fields: str) -> bool:
        turns = self._turns("user calls result")
        turns[1] |= fields
        # Some templates keep past reasoning only in a conversation that has tools.
        return "@beside" in self._render(turns, tools=[PROBE_TOOL], enable_thinking=True, thinking=True)

    def shows_later_calls(self) -> bool:
        turns = self._turns("user calls result reply user calls result")
        turns[1]["content"] = "@first"
        turns[5]["content"] = "@second"
        prompt = self._render(turns)
        return "@second" in prompt or "@first" not in prompt

    def reasoning_place(self) -> Literal["field", "content"] | None:
        syntax = self._traits.reasoning
        if self.shows_beside_calls(**reasoning_fields("@beside")):
            return "field"
        if syntax is None:
            return None
        # A template that cuts the reasoning out of a reply has no place for it, whatever it does beside calls.
        reply = {"role": "assistant", "content": f"{syntax.open}@thought{syntax.close}@answer"}
        prompt = self._render([*self._turns("user"), reply], add_generation_prompt=False)
        return "content" if "@thought" in prompt else None

    def _turns(self, kinds: str) -> list[dict[str, Any]]:
        return [self._turn(kind, f"@turn{place}") for place, kind in enumerate(kinds.split())]

    def _turn(self, kind: str, mark: str) -> dict[str, Any]:
        """A turn as the gateway would give it to this template."""
        traits = self._traits
        if kind == "calls" and traits.shows_calls:
            arguments = json.dumps({"key": mark}) if traits.arguments_as_text else {"key": mark}
            call = {"id": _CALL_ID, "type": "function", "function": {"name": "probe_tool", "arguments": arguments}}
            return {"role": "assistant", "content": "", "tool_calls": [call]}
        if kind == "result" and traits.shows_results:
            return {"role": "tool", "content": mark, "tool_call_id": _CALL_ID, "name": "probe_tool"}
        if kind == "system" and traits.takes_system:
            return {"role": "system", "content": mark}
        return {"role": "assistant" if kind in ("reply", "calls") else "user", "content": mark}

    def _render(self, turns: list[dict[str, Any]], **variables: object) -> str:
        """The prompt, or nothing if the template fails."""
        usual = {"messages": turns, "tools": self._tools, "add_generation_prompt": True}
        return self._template.try_render(usual | variables)


def _prints_all(prompt: str, turns: list[dict[str, Any]]) -> bool:
    """Whether every turn is there, and all but the system's are in their order."""
    positions = [prompt.find(f"@turn{place}") for place in range(len(turns))]
    in_order = [position for position, turn in zip(positions, turns, strict=True) if turn["role"] != "system"]
    return bool(prompt) and -1 not in positions and in_order == sorted(in_order)
