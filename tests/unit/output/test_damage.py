"""For every family: any one marker of a sound output is dropped, doubled or misplaced, or the output is cut."""

import json
import random

import pytest

from tests.support.damage import CALLS, closers, markers, sound
from tests.support.families import FAMILIES, TOOLS
from tests.support.reading import chat, read
from tests.support.templates import template_model

ALIKE = {"qwen3_thinking_2507", "qwen3_vl", "qwen3_coder_v2", "nemotron_3_nano", "llama3_2", "glm5_3", "deepseek_v4"}
NAMES = [name for names in FAMILIES.values() for name in names if name not in ALIKE]

every_family = pytest.mark.parametrize("name", NAMES)


def read_both_ways(name, output, finish="stop"):
    """The turn, which must be the same whether it is streamed token by token or arrives at once."""
    model = template_model(name)
    streamed, _ = read(model, chat(tools=TOOLS), output, finish)
    buffered, _ = read(model, chat(tools=TOOLS), output, finish, size=lambda: 10_000)
    assert streamed == buffered, output
    return streamed


def assert_nothing_is_invented(turn, output, marker=""):
    """Each argument is one of the sound output's. A marker that was put inside a key or a value is a part of it."""
    written = {(key, str(value)) for _, arguments in CALLS for key, value in arguments.items()}
    for _, arguments in turn.calls:
        for key, value in arguments.items():
            is_quoting = marker and marker in key + json.dumps(value, ensure_ascii=False).replace('\\"', '"')
            assert is_quoting or (key, str(value)) in written, (output, turn)


def assert_nothing_is_swallowed(turn, output):
    """Each key and each string is in the output, and none has taken in a later call.

    No more can be asked, since a marker in another place can make another sound output.
    """
    for _, arguments in turn.calls:
        for text in [*arguments, *(value for value in arguments.values() if isinstance(value, str))]:
            assert text in output, (output, turn)
            assert "get-weather" not in text and "now" not in text, output


@every_family
def test_a_dropped_marker_invents_nothing_and_a_dropped_closer_changes_nothing(name):
    output, calls = sound(name)
    for start, end in markers(name):
        damaged = output[:start] + output[end:]
        turn = read_both_ways(name, damaged)
        assert_nothing_is_invented(turn, damaged)
        if output[start:end] in closers(name):
            assert (turn.calls, turn.text.strip()) == (calls, ""), damaged


@every_family
def test_a_doubled_marker_invents_nothing_and_a_doubled_closer_changes_no_call(name):
    output, calls = sound(name)
    for start, end in markers(name):
        damaged = output[:end] + output[start:]
        turn = read_both_ways(name, damaged)
        assert_nothing_is_invented(turn, damaged, output[start:end])
        if output[start:end] in closers(name):
            assert turn.calls == calls, damaged


@every_family
def test_a_misplaced_marker_swallows_no_call(name):
    output, _ = sound(name)
    spans, chance = markers(name), random.Random(name)
    for start, end in spans:
        for place in chance.sample([0, len(output), *(edge for span in spans for edge in span)], 2):
            if start <= place <= end:
                continue
            marker = output[start:end]
            if place < start:
                damaged = output[:place] + marker + output[place:start] + output[end:]
            else:
                damaged = output[:start] + output[end:place] + marker + output[place:]
            assert_nothing_is_swallowed(read_both_ways(name, damaged), damaged)


@every_family
def test_a_call_that_is_cut_at_any_token_is_never_whole(name):
    model = template_model(name)
    output, calls = sound(name)
    ids = list(model.encode(output, add_start=False))
    first_value = output.index("0150")
    for length in range(len(ids)):
        cut = model.decode(ids[:length])
        turn, _ = read(model, chat(tools=TOOLS), cut, "length", size=lambda: 10_000)
        assert (turn.finish, turn.invalid) == ("length", []), cut
        assert turn.calls == calls[: len(turn.calls) if len(cut) > first_value + 4 else 0], cut
        if turn.open_call:
            with pytest.raises(json.JSONDecodeError):
                json.loads(turn.open_call[1])
