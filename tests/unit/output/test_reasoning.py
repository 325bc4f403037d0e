"""Reasoning is kept apart from the answer, its stop strings and its grammar."""

import pytest

from lockgate.generation import Constraint, Message, Tool, Tools
from lockgate.prompt.model import Model
from tests.support.reading import ASK, Turn, chat, feed, new_reader, prompt_text, read, summary
from tests.support.templates import byte_model_files, template_model, template_source

JSON = Constraint("json_schema", '{"type": "object"}', "response_format", strict=True)
TOOLS = Tools([Tool("f")])
ANALYSIS = "<|channel|>analysis<|message|>Hmm.<|end|>"
FINAL = "<|start|>assistant<|channel|>final<|message|>"


@pytest.mark.parametrize(
    ("name", "thought", "rest"),
    [
        ("qwen3", "<think>\nQ: 2+3\n</think>", "\n\n5 Q: more"),
        ("qwen3_6", "Q: 2+3\n</think>", "\n\n5 Q: more"),
        ("mistral_medium_3_5", "[THINK]Q: 2+3[/THINK]", "5 Q: more"),
        ("gptoss", "<|channel|>analysis<|message|>Q: 2+3<|end|>", FINAL + "5 Q: more"),
    ],
)
@pytest.mark.parametrize("size", [1, 4, 1000])
def test_reasoning_is_separated_counted_and_free_of_stop_strings(name, thought, rest, size):
    model = template_model(name)
    turn, reader = read(model, chat(stop=["Q:"]), thought + rest, size=lambda: size)
    assert turn == Turn("5 ", "Q: 2+3", finish="stop")
    assert reader.reasoning_tokens == len(model.encode(thought))


def test_markers_later_in_the_answer_are_text():
    assert read(template_model("qwen3"), chat(), "Write <think>so</think>.")[0].text == "Write <think>so</think>."


def test_reasoning_cut_off_by_the_limit_is_still_reasoning():
    assert read(template_model("qwen3"), chat(), "<think>So", "length")[0] == Turn(reasoning="So", finish="length")


@pytest.mark.parametrize(
    ("name", "output", "kept"),
    [
        ("qwen3", "<think>Hmm.</think>Sure! Here", "<think>Hmm.</think>\n\n"),
        ("qwen3", "Sure! Here", ""),
        ("qwen3", "</s>", ""),
        ("qwen3_6", "Hmm.</s>", "Hmm.</think>\n\n"),
        ("gptoss", ANALYSIS + "<|start|>assistant<|channel|>commentary", ANALYSIS + FINAL),
        ("gptoss", "<|channel|>final<|message|>Sure", "<|channel|>final<|message|>"),
    ],
)
def test_the_grammar_starts_where_the_answer_does(name, output, kept):
    model = template_model(name)
    reader, events = new_reader(model, chat(constraint=JSON)), []
    assert (reader.constraint, reader.may_end_early) == (None, True)
    feed(reader, model.encode(output), events, lambda: 1000)
    assert reader.paused
    assert model.decode(reader.ids) == kept
    reader.resume()
    assert (reader.constraint, reader.under_grammar) == (JSON, False)
    feed(reader, model.encode("{}</s>"), events)
    assert reader.under_grammar
    assert summary(events, reader.close("stop", events)) == Turn("{}", "Hmm." if "Hmm" in kept else "", finish="stop")
    reader.check()


def test_a_token_that_ends_the_reasoning_and_begins_the_answer_is_split():
    model = Model(byte_model_files(template_source("qwen3_6"), ordinary=[], words=[">Sure"]))
    reader = new_reader(model, chat(constraint=JSON))
    feed(reader, model.encode("Hmm.</think>Sure"), [])
    assert model.decode(reader.ids) == "Hmm.</think>\n\n"


def test_a_forced_harmony_call_follows_free_reasoning():
    model = template_model("gptoss")
    reader, events = new_reader(model, chat(tools=Tools([Tool("f")], "required"))), []
    feed(reader, model.encode(ANALYSIS + FINAL), events)
    assert model.decode(reader.ids) == ANALYSIS + "<|start|>assistant"
    reader.resume()
    feed(reader, model.encode("<|channel|>commentary to=functions.f <|constrain|>json<|message|>{}<|call|>"), events)
    assert summary(events, reader.close("stop", events)) == Turn("", "Hmm.", [("f", {})], finish="tool_calls")


def test_harmony_commentary_is_text_and_a_call_on_any_channel_is_a_call():
    output = (
        "<|channel|>commentary<|message|>On it.<|end|><|start|>assistant<|channel|>analysis to=functions.f<|message|>{}"
    )
    turn, _ = read(template_model("gptoss"), chat(tools=TOOLS), output + "<|call|>")
    assert turn == Turn("On it.", "", [("f", {})], finish="tool_calls")


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("qwen3", "<think>\n\n</think>\n\n"),
        ("qwen3_8", "<think>\n\n</think>\n\n"),
        ("deepseek_r1_distill", "<think>\n</think>"),
        ("gptoss", FINAL),
    ],
)
def test_effort_none_turns_reasoning_off_with_or_without_a_switch(name, ending):
    model, generation = template_model(name), chat(effort="none", constraint=JSON)
    assert prompt_text(model, generation).endswith(ending)
    turn, reader = read(model, generation, "{}")
    assert (turn.text, reader.constraint) == ("{}", JSON)


@pytest.mark.parametrize(
    ("name", "effort", "shown"),
    [("gptoss", "minimal", "Reasoning: low"), ("mistral_medium_3_5", "medium", '"high"'), ("qwen3_8", "high", "xhigh")],
)
def test_an_effort_becomes_the_nearest_that_the_template_takes(name, effort, shown):
    assert shown in prompt_text(template_model(name), chat(effort=effort))


@pytest.mark.parametrize("name", ["qwen3", "qwen3_6", "qwen3_5_nothink"])
@pytest.mark.parametrize(
    ("prefill", "output", "reasoning"), [("<think>\n", "Hmm.</think>Yes.", "Hmm."), ("<think></think>\n", "Yes.", "")]
)
def test_a_prefill_opens_or_closes_the_reasoning(name, prefill, output, reasoning):
    model, generation = template_model(name), chat(ASK, Message("assistant", prefill), continue_final=True)
    assert prompt_text(model, generation).endswith("<|im_start|>assistant\n" + prefill)
    assert read(model, generation, output)[0] == Turn("Yes.", reasoning, finish="stop")
