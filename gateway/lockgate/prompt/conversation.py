"""A client's messages in the form that the model's template can express, with nothing dropped."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from lockgate.generation import Message, PastCall
from lockgate.output.formats import HARMONY, HERMES
from lockgate.output.values import to_json
from lockgate.prompt.control import Guard
from lockgate.prompt.traits import Traits

Turn = dict[str, Any]

_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")


def template_turns(messages: Sequence[Message], traits: Traits, guard: Guard) -> list[Turn]:
    turns: list[Turn] = []
    calls: dict[str, Turn] = {}
    count = 0
    recast = False
    for message in messages:
        role = message.role
        keeps_markers = role == "assistant" or message.keeps_markers
        content = guard.text_with_markers(message.content) if keeps_markers else guard.text(message.content)
        turn: Turn = {"role": role, "content": content}
        if message.name:
            turn["name"] = guard.text(message.name)
        if role == "assistant":
            written = [_call(call, count + place, traits, guard) for place, call in enumerate(message.calls)]
            count += len(written)
            calls.update(zip((call.id for call in message.calls), written, strict=True))
            _fill_assistant(turn, guard.text(message.reasoning or ""), written, traits)
        elif role == "tool":
            _fill_result(turn, message.call_id or "", calls, traits, guard)
        elif role != "user":
            leading = not turns or (len(turns) == 1 and turns[0]["role"] in ("system", "developer"))
            if turns and leading and not traits.later_system:
                _append(turns[0], content)
                continue
            if not (traits.later_system if turns else traits.system):
                turn["role"] = "user"
            elif not traits.developer:
                turn["role"] = "system"
        was_recast, recast = recast, turn["role"] == "user" != role
        if (recast or was_recast) and not traits.repeated_roles and turns and turns[-1]["role"] == turn["role"]:
            _append(turns[-1], turn["content"])
        else:
            turns.append(turn)
    return _one_call_a_turn(turns) if count and traits.shows_calls and not traits.shows_several_calls else turns


def add_system_text(turns: list[Turn], text: str, traits: Traits) -> None:
    """Puts our own words at the head of the conversation."""
    if turns and turns[0]["role"] in ("system", "developer"):
        _append(turns[0], text)
    elif traits.system:
        turns.insert(0, {"role": "system", "content": text})
    else:
        turns[0]["content"] = f"{text}\n\n{turns[0]['content']}"


def _append(turn: Turn, text: str) -> None:
    turn["content"] += f"\n\n{text}"


def _fill_assistant(turn: Turn, reasoning: str, calls: list[Turn], traits: Traits) -> None:
    if calls and traits.shows_calls:
        turn["tool_calls"] = calls
        if traits.calls is HARMONY and reasoning and turn["content"]:
            # Its template has one place for both.
            reasoning, turn["content"] = f"{reasoning}\n\n{turn['content']}", ""
    elif calls:
        functions = [call["function"] for call in calls]
        written = (traits.calls or HERMES).write([(call["name"], call["arguments"]) for call in functions])
        turn["content"] = f"{turn['content']}\n{written}" if turn["content"] else written
    if reasoning:
        # Templates disagree on its name.
        turn["reasoning_content"] = turn["reasoning"] = turn["thinking"] = reasoning


def _fill_result(turn: Turn, call_id: str, calls: Mapping[str, Turn], traits: Traits, guard: Guard) -> None:
    if call := calls.get(call_id):
        turn["tool_call_id"] = call["id"]
        turn.setdefault("name", call["function"]["name"])
    else:
        turn["tool_call_id"] = guard.text(_fit_id(call_id, "unknown", 0, traits))
    if not traits.shows_results:
        turn["role"] = "user"
        turn["content"] = f"Result of {turn.pop('name', 'the tool call')}:\n{turn['content']}"


def _call(call: PastCall, number: int, traits: Traits, guard: Guard) -> Turn:
    arguments = guard.data(_arguments(call.arguments))
    if traits.shows_calls and traits.arguments_as_text:
        arguments = to_json(arguments)
    return {
        "id": guard.text(_fit_id(call.id, call.name, number, traits)),
        "type": "function",
        "function": {"name": guard.text(call.name), "arguments": arguments},
    }


def _arguments(given: str | Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(given, str):
        return given
    try:
        return msgspec.json.decode(given.strip() or "{}", type=dict[str, Any])
    except (ValueError, RecursionError):
        # A call that was cut off comes back in every later request, and most templates take only an object.
        return {"invalid_arguments": given}


def _fit_id(id: str, name: str, number: int, traits: Traits) -> str:
    family = traits.calls.family if traits.calls else None
    if family == "kimi":
        return f"functions.{name}:{number}"
    if family == "mistral" and not _MISTRAL_ID.fullmatch(id):
        return hashlib.sha256(id.encode()).hexdigest()[:9]
    return id


def _one_call_a_turn(turns: list[Turn]) -> list[Turn]:
    """Parallel calls as a series, each followed by its result."""
    series: list[Turn] = []
    place = 0
    while place < len(turns):
        turn = turns[place]
        place += 1
        if len(turn.get("tool_calls", ())) < 2:
            series.append(turn)
            continue
        results: dict[str, list[Turn]] = {}
        while place < len(turns) and turns[place]["role"] == "tool":
            results.setdefault(turns[place]["tool_call_id"], []).append(turns[place])
            place += 1
        for call in turn["tool_calls"]:
            series += [turn | {"tool_calls": [call]}, *results.pop(call["id"], ())]
            turn = {"role": "assistant", "content": ""}
        series += [result for unmatched in results.values() for result in unmatched]
    return series
