"""What a client meets when a model calls tools, well or badly."""

import pytest

from lockgate.errors import BadRequest, GenerationFailed
from lockgate.events import CallStart
from lockgate.generation import Constraint, Message, PastCall, Tool, Tools
from tests.support.models import GRANITE, SMOL
from tests.support.reading import ASK, chat, feed, new_reader, prompt_text, read
from tests.support.templates import hub_model, template_model

NUMBER = {"type": "object", "properties": {"n": {"$ref": "#/$defs/N"}}, "$defs": {"N": {"type": "integer"}}}
A, B = Tool("a", "Tool A.", NUMBER), Tool("b", "Tool B.")


def call(name, arguments="{}"):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


def answer(output, tools=None, *messages, **options):
    return read(hub_model(GRANITE), chat(*messages, tools=tools or Tools([A, B]), **options), output)


def test_calls_are_numbered_in_order_with_ids_of_their_own():
    model, events = hub_model(GRANITE), []
    feed(new_reader(model, chat(tools=Tools([A, B]))), model.encode(call("b") + call("b") + call("a")), events)
    starts = [event for event in events if isinstance(event, CallStart)]
    assert [(start.index, start.name) for start in starts] == [(0, "b"), (1, "b"), (2, "a")]
    assert len({start.id for start in starts}) == 3


def test_text_around_calls_is_kept_without_the_space_that_belongs_to_the_markup():
    turn, _ = answer(f"One < two.\n\n{call('a')}\n{call('b')}\nDone. ")
    assert (turn.text, len(turn.calls)) == ("One < two.\nDone. ", 2)


def test_stop_strings_do_not_fire_in_calls():
    turn, _ = answer(call("a", '{"n": "END"}') + "\n" + call("b"), stop=["\n", "END"])
    assert turn.calls == [("a", {"n": "END"}), ("b", {})]


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        ('{"arguments": {"n": 1}, "name": "a"}', {"n": 1}),
        ('{"name": "a", "arguments": "{\\"n\\": 1}"}', {"n": 1}),
        ('{"name": "a", "arguments": null}', {}),
        ('{"name": "a"}', {}),
        ('{"name": "a", "arguments": {"n": "</tool_call>"}}', {"n": "</tool_call>"}),
    ],
)
def test_harmless_variations_of_a_call_are_understood(body, arguments):
    assert answer(f"<tool_call>{body}</tool_call>")[0].calls == [("a", arguments)]


@pytest.mark.parametrize(
    "arguments",
    ['{"n": }', "[1]", '"one"', '{"n": "C:\\dir\\d"}', '{"n": ' + "[" * 5000 + "]" * 5000 + "}"],
    ids=range(5),
)
def test_arguments_that_are_no_object_reach_the_client_as_they_were_written(arguments):
    turn, reader = answer(call("a", arguments))
    assert (turn.invalid, turn.finish, reader.slips) == ([("a", arguments)], "tool_calls", {"invalid_arguments"})


def test_a_call_to_an_undeclared_tool_reaches_the_client_and_counts_towards_the_limit():
    turn, reader = answer(call("c") + call("a") + call("b"), Tools([A, B], max_emitted=2))
    assert (turn.calls, reader.slips) == ([("c", {}), ("a", {})], {"undeclared_tool"})


@pytest.mark.parametrize(
    ("tools", "output", "code"),
    [
        (Tools([A], "required"), call("a", "[1]"), "malformed_tool_call"),
        (Tools([A], "required"), call("c"), "unknown_tool"),
        (Tools([Tool("a", None, NUMBER, strict=True)]), call("a", '{"n": }'), "schema_violation"),
    ],
)
def test_a_bad_call_fails_the_generation_if_the_client_was_promised_a_good_one(tools, output, code):
    with pytest.raises(GenerationFailed) as failure:
        answer(output, tools)
    assert failure.value.code == code


def test_only_allowed_tools_are_shown_and_accepted():
    tools = Tools([A, B], allowed=["a"])
    assert "Tool B." not in prompt_text(hub_model(GRANITE), chat(tools=tools))
    with pytest.raises(GenerationFailed, match="does not allow"):
        answer(call("b"), tools)


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_of_two_tools_with_one_name_the_later_counts(mode):
    prompt = prompt_text(hub_model(GRANITE), chat(tools=Tools([A, Tool("a", "Tool A, again.")], mode)))
    assert "Tool A, again." in prompt
    assert "Tool A." not in prompt


def test_a_required_call_that_never_comes_is_a_failure():
    with pytest.raises(GenerationFailed, match="required"):
        answer("No.", Tools([A], "required"))


def test_a_strict_tool_is_checked_against_its_schema():
    tools = Tools([Tool("a", None, NUMBER, strict=True)])
    assert answer(call("a", '{"n": 1}'), tools)[0].finish == "tool_calls"
    with pytest.raises(GenerationFailed, match="strict"):
        answer(call("a", '{"n": "1"}'), tools)


def test_the_budget_counts_calls_since_the_last_user_message():
    model = hub_model(GRANITE)
    past = [Message("assistant", calls=[PastCall("1", "a", "{}")]), Message("tool", "ok", call_id="1")]
    tools, three = Tools([A], max_calls=2), call("a") * 3
    assert len(answer(three, tools, ASK, *past, ASK)[0].calls) == 2
    assert len(answer(three, tools, ASK, *past)[0].calls) == 1
    turn, reader = answer("Sunny.", Tools([A], "required", max_calls=2), ASK, *past, *past)
    assert (turn.text, reader.constraint, reader.banned_ids) == ("Sunny.", None, [*model.encode("<tool_call>")])


def test_with_a_response_format_the_answer_is_calls_or_that_format():
    format = Constraint("json_schema", '{"type": "string"}', "response_format", strict=True)
    turn, reader = answer('"<tool_call>"', constraint=format)
    assert (turn.text, turn.finish, reader.constraint.kind) == ('"<tool_call>"', "stop", "structural_tag")
    assert answer(call("a"), constraint=format)[0].calls == [("a", {})]


def test_calls_are_read_without_a_list_when_the_client_describes_the_tools():
    tools = Tools([], described_by_client=True)
    instructions = hub_model(GRANITE).chat.traits.family.instructions
    assert answer(call("anything"), tools)[0].calls == [("anything", {})]
    assert answer(instructions, tools)[0].calls == [("tool_name", {"argument_name": "value"})]


def test_a_call_that_the_prompt_opens_is_completed():
    begun = Message("assistant", 'Let me look.\n<tool_call>\n{"name": "a", "arguments": {"n"')
    turn, _ = answer(": 1}}\n</tool_call>", None, ASK, begun, continue_final=True)
    assert (turn.text, turn.calls) == ("", [("a", {"n": 1})])


@pytest.mark.parametrize(("name", "text"), [("llama3_1", '{"name": "Ada", "age": 36}'), ("bare_python", "[see(this)]")])
def test_an_answer_that_only_begins_like_a_bare_call_is_text(name, text):
    assert read(template_model(name), chat(tools=Tools([A])), text)[0].text == text


def test_tools_for_a_model_with_no_known_format_are_refused():
    with pytest.raises(BadRequest, match="toolFormat"):
        new_reader(hub_model(SMOL), chat(tools=Tools([A])))
