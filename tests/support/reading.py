"""Drives a reader as the pipeline does, and sums up its events."""

import json
from dataclasses import dataclass, field

from lockgate.events import CallArguments, CallEnd, CallStart, Reasoning, Text
from lockgate.generation import Chat, Generation, Message
from lockgate.output.reader import Reader
from lockgate.prompt.encode import encode

ASK = Message("user", "What is the weather?")


@dataclass
class Turn:
    text: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)
    """The name and arguments of each whole call."""
    invalid: list = field(default_factory=list)
    """The same for the calls whose arguments are no JSON object, with those as text."""
    open_call: tuple | None = None
    finish: str | None = None


def chat(*messages, tools=None, effort=None, arguments=None, continue_final=False, **options):
    return Generation("model", Chat(messages or [ASK], tools, effort, arguments, continue_final), **options)


def prompt_text(model, generation):
    return model.decode(encode(generation, model).prompts[0])


def new_reader(model, generation):
    return Reader(encode(generation, model).rules, 0)


def feed(reader, ids, events, size=lambda: 1):
    at = 0
    while at < len(ids) and not (reader.ended or reader.paused):
        step = size()
        reader.feed(list(ids[at : at + step]), events)
        at += step


def read(model, generation, output, finish="stop", size=lambda: 1):
    """The turn and its reader. The model writes its end token after `output` only if `finish` is "stop"."""
    reader, events = new_reader(model, generation), []
    ids = list(model.encode(output, add_start=False)) + ([min(model.end_ids)] if finish == "stop" else [])
    feed(reader, ids, events, size)
    finish = reader.close("length" if finish == "length" and not reader.ended else "stop", events)
    if reader.needs_check:
        reader.check()
    return summary(events, finish), reader


def summary(events, finish=None):
    turn = Turn(finish=finish)
    for event in events:
        match event:
            case Text(text=text):
                assert text
                turn.text += text
            case Reasoning(text=text):
                assert text
                turn.reasoning += text
            case CallStart(index=index, name=name):
                assert (index, turn.open_call) == (len(turn.calls) + len(turn.invalid), None)
                turn.open_call = (name, "")
            case CallArguments(index=index, text=text):
                assert index == len(turn.calls) + len(turn.invalid)
                turn.open_call = (turn.open_call[0], turn.open_call[1] + text)
            case CallEnd(is_object=False):
                turn.invalid.append(turn.open_call)
                turn.open_call = None
            case CallEnd():
                turn.calls.append((turn.open_call[0], json.loads(turn.open_call[1])))
                turn.open_call = None
    return turn
