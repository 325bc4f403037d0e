"""What Anthropic's clients get back. The conformance suite has what every dialect shares."""

import anthropic
import pytest
from anthropic.types import ModelInfo

from lockgate.table import key_digest
from tests.support.dialects.messages import PATH, WEATHER_TOOL, anthropic_client, read_message
from tests.support.scripted_engine import Cut, Gate
from tests.support.thinking_model import WINDOW, call, prompts, tokens_until

HI = [{"role": "user", "content": "Hi"}]
THINK = {"type": "adaptive"}
OSLO = call("get_weather", city="Oslo")
both_modes = pytest.mark.parametrize("stream", [False, True], ids=["buffered", "streamed"])


def ask(gateway, **body):
    return read_message(gateway.post(PATH, **{"messages": HI, "max_tokens": 200, **body}))


def test_thinking_text_a_call_and_more_text_are_four_blocks(gateway, thinker):
    thinker.always(f"<think>Hm, 猫.</think>I will look.{OSLO}One moment.")
    options = {"messages": HI, "max_tokens": 200, "thinking": THINK, "tools": [WEATHER_TOOL]}
    with anthropic_client(gateway).messages.stream(model="m", **options) as stream:
        assembled = stream.get_final_message().to_dict()

    assert assembled["content"][2]["input"] == ask(gateway, **options)["content"][2]["input"] == {"city": "Oslo"}
    for message in (assembled, ask(gateway, **options), ask(gateway, **options, stream=True)):
        thought, before, use, after = message["content"]
        assert (thought["thinking"], before["text"], after["text"]) == ("Hm, 猫.", "I will look.", "One moment.")
        assert thought["signature"] and (use["name"], message["stop_reason"]) == ("get_weather", "tool_use")
        assert 0 < message["usage"]["output_tokens_details"]["thinking_tokens"] < message["usage"]["output_tokens"]


@both_modes
def test_omitted_thinking_comes_back_through_its_signature(gateway, thinker, stream):
    thinker.answer("<think>Secret 猫</think>Yes")
    content = ask(gateway, thinking=THINK | {"display": "omitted"}, stream=stream)["content"]
    ask(gateway, messages=[*HI, {"role": "assistant", "content": content}, *HI])

    assert content[0]["thinking"] == ""
    assert "[assistant]<think>Secret 猫</think>Yes" in prompts(thinker)[1]


@both_modes
def test_cached_tokens_are_counted_once(gateway, thinker, stream):
    thinker.answer("Fine", cached_tokens=5)
    usage = ask(gateway, stream=stream)["usage"]
    prompt = len(thinker.requests[0]["input_ids"])
    assert (usage["input_tokens"], usage["cache_read_input_tokens"]) == (prompt - 5, 5)
    assert (usage["cache_creation_input_tokens"], usage["output_tokens"]) == (0, 2)


@both_modes
def test_a_stop_sequence_is_named(gateway, thinker, stream):
    thinker.answer("One two three")
    message = ask(gateway, stop_sequences=["four", " thr"], stream=stream)
    assert (message["stop_reason"], message["stop_sequence"]) == ("stop_sequence", " thr")


@both_modes
def test_a_call_that_is_cut_off_is_not_closed_for_the_model(gateway, thinker, stream):
    thinker.answer(text := call("get_weather", city="Paris") + OSLO)
    message = ask(gateway, tools=[WEATHER_TOOL], max_tokens=tokens_until(thinker, text, "lo"), stream=stream)

    whole, cut = message["content"]
    assert (message["stop_reason"], cut["input"]) == ("max_tokens", {})
    if stream:
        assert (whole["partial_json"], cut["partial_json"]) == ('{"city": "Paris"}', '{"city": "Os')
    else:
        assert whole["input"] == {"city": "Paris"}


def test_losing_the_engine_inside_a_call_is_an_error_event(gateway, thinker):
    before = tokens_until(thinker, OSLO, "lo")
    thinker.answer(OSLO, gate=(gate := Gate(after=before)), fault=Cut(after=before + 1))
    # The attempt to continue is lost too.
    thinker.answer(fault=Cut())
    seen = []
    with anthropic_client(gateway).messages.stream(model="m", messages=HI, max_tokens=99, tools=[WEATHER_TOOL]) as s:
        assert "input_json" in (event.type for event in s)
        gate.release()
        with pytest.raises(anthropic.APIStatusError) as raised:
            seen.extend(event.type for event in s)

    assert (raised.value.status_code, raised.value.body["type"]) == (200, "error")
    assert not {"content_block_stop", "message_delta", "message_stop"} & set(seen)


def test_a_call_that_fails_its_strict_schema_never_gets_its_stop(gateway, thinker):
    thinker.answer(call("get_weather", city=5))
    response = gateway.post(PATH, messages=HI, max_tokens=99, tools=[WEATHER_TOOL | {"strict": True}], stream=True)
    assert read_message(response)["error"]["code"] == "schema_violation"
    assert "content_block_stop" not in response.text


def test_a_limit_beyond_the_window_is_cut_to_it(gateway, thinker):
    thinker.always()
    message = ask(gateway, messages=[{"role": "user", "content": "word " * (WINDOW - 40)}], max_tokens=32000)
    assert message["stop_reason"] == "model_context_window_exceeded"
    assert message["usage"]["input_tokens"] + message["usage"]["output_tokens"] == WINDOW


@both_modes
def test_a_prompt_beyond_the_window_is_refused_in_anthropics_words(gateway, thinker, stream):
    client, messages = anthropic_client(gateway), [{"role": "user", "content": "word " * WINDOW}]
    tokens = client.messages.count_tokens(model="m", messages=messages).input_tokens
    with pytest.raises(anthropic.BadRequestError, match=rf"prompt is too long: {tokens} tokens > 20\d\d maximum"):
        client.messages.create(model="m", messages=messages, max_tokens=10, stream=stream)


def test_a_limit_of_zero_only_warms_the_cache(gateway, thinker):
    message = ask(gateway, max_tokens=0)
    assert (message["content"], message["stop_reason"], len(thinker.requests)) == ([], "max_tokens", 1)


def test_a_stream_that_is_waiting_gets_pings(gateway, thinker):
    gateway.serve(thinker.entry, limits={"heartbeatSeconds": 0.02})
    thinker.answer("Late", gate=(gate := Gate()))
    with gateway.http.stream("POST", PATH, json={"model": "m", "messages": HI, "max_tokens": 9, "stream": True}) as r:
        names = (line for line in r.iter_lines() if line.startswith("event: "))
        assert [next(names), next(names)] == ["event: ping"] * 2
        gate.release()
        assert list(names)[-1] == "event: message_stop"


def test_pings_go_on_while_the_model_thinks_unseen(gateway, thinker):
    gateway.serve(thinker.entry, limits={"heartbeatSeconds": 0.2})
    thinker.answer("<think>" + "hm " * 1900, pace=0.002)
    body = {"model": "m", "messages": HI, "max_tokens": 1800, "thinking": THINK | {"display": "omitted"}}
    with gateway.http.stream("POST", PATH, json=body | {"stream": True}) as response:
        lines = response.iter_lines()
        assert "event: content_block_start" in lines and "event: ping" in lines


def test_the_sdk_sends_its_key_and_reads_errors_and_models(gateway, thinker):
    gateway.serve(thinker.entry, keys=[{"name": "ann", "sha256": key_digest("sk-ann")}])
    client, options = anthropic_client(gateway, "sk-ann"), {"messages": HI, "max_tokens": 9}

    assert client.messages.create(model="m", **options).content[0].text == "Fine"
    (card,) = client.models.list()
    assert ModelInfo.model_validate(card.to_dict()).max_input_tokens == WINDOW
    with pytest.raises(anthropic.AuthenticationError) as unknown_key:
        anthropic_client(gateway, "sk-bob").messages.create(model="m", **options)
    with pytest.raises(anthropic.NotFoundError) as unknown_model:
        client.messages.create(model="other", **options)
    assert (unknown_key.value.type, unknown_model.value.type) == ("authentication_error", "not_found_error")
    assert unknown_key.value.request_id.startswith("req_")


def test_an_output_format_is_a_grammar_and_is_checked(gateway, thinker):
    config = {"format": {"type": "json_schema", "schema": {"type": "integer", "maximum": 9}}}
    thinker.answer("7")
    thinker.answer("12")

    assert ask(gateway, output_config=config)["content"][0]["text"] == "7"
    assert ask(gateway, output_config=config)["error"]["code"] == "schema_violation"
    assert thinker.requests[0]["sampling_params"]["json_schema"] == '{"type":"integer","maximum":9}'
