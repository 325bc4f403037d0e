"""What holds in every dialect, over every transport: good endings, bad terminals, tool limits and cancellation."""

import json

import pytest

from tests.support.drivers import DRIVERS
from tests.support.gateway import backend
from tests.support.models import GRANITE, model_folder
from tests.support.scripted_engine import Abort, Cut, End, Gate, HttpError, Rewrite, ScriptedEngine
from tests.support.scripted_engine.grpc_front import GrpcScriptedEngine
from tests.support.waiting import wait_until

TRANSPORTS = {"http": ScriptedEngine, "grpc": GrpcScriptedEngine}

SECRET = "/srv/weights: the secret prompt"
TEXT = "One two three four five"
CALLS = "\n".join(
    f'<tool_call>\n{{"name": "get_weather", "arguments": {{"city": "{city}"}}}}\n</tool_call>'
    for city in ("Oslo", "Paris")
)


def last_event(**changes):
    return Rewrite(lambda events: events[-1].update(changes))


def last_meta(**changes):
    return Rewrite(lambda events: events[-1]["meta_info"].update(changes))


# The fault, and the status of an answer that has not begun.
FAULTS = {
    "error event": (Rewrite(lambda events: [*events[:2], {"error": {"message": SECRET, "code": 500}}]), 502),
    "not an object": (Rewrite(lambda events: [*events[:2], [1], *events[2:]]), 502),
    "no meta_info": (last_event(meta_info=None), 502),
    "abort": (Abort(after=2, message=SECRET), 502),
    "rejected grammar": (Abort(status=400, message=SECRET), 400),
    "engine full": (Abort(status=503, message=SECRET), 503),
    "unknown finish": (last_meta(finish_reason={"type": "cancelled"}), 502),
    "foreign index": (last_event(index=1), 502),
    "event after the terminal": (Rewrite(lambda events: [*events, events[-1]]), 502),
    "another request's event": (last_meta(id="someone-else"), 502),
    "no terminal": (End(after=2), 502),
    "cut": (Cut(after=2), 502),
    "made-up count": (last_meta(completion_tokens=99), 502),
    "id outside the vocabulary": (last_event(output_ids=[10_000_000]), 502),
    "NaN": (last_meta(finish_reason={"type": "stop", "matched": "NaN happened"}), 502),
    "HTTP error": (HttpError(500, SECRET), 502),
}

every_dialect = pytest.mark.parametrize("driver", DRIVERS, ids=lambda driver: driver.name)
dialects_with_tools = pytest.mark.parametrize(
    "driver", [driver for driver in DRIVERS if driver.calls_tools], ids=lambda driver: driver.name
)


@pytest.fixture(scope="module", params=TRANSPORTS)
def transport_engine(request):
    with TRANSPORTS[request.param](model_folder(GRANITE)) as engine:
        yield engine


@pytest.fixture
def engine(gateway, transport_engine):
    transport_engine.reset()
    gateway.serve(backend(transport_engine))
    return transport_engine


@every_dialect
def test_good_endings(gateway, engine, driver):
    engine.always(TEXT)
    for options, text, finish, tokens in [
        ({"max_tokens": 50}, TEXT, "stop", 6),
        ({"max_tokens": 2}, "One two", "length", 2),
        ({"max_tokens": 50, "stop": ["ee fo"]}, "One two thr", "stop", 4),
    ]:
        result = driver.ask(gateway, **options)
        assert result.text == text
        assert result.finish in (finish, "finished")
        assert result.completion_tokens in (tokens, None)


@every_dialect
@pytest.mark.parametrize("name", FAULTS)
def test_a_failed_generation_never_looks_finished(gateway, engine, driver, name):
    fault, status = FAULTS[name]
    engine.always(TEXT, fault=fault, pace=0.0005)

    result = driver.ask(gateway, max_tokens=50)

    assert result.finish is None
    # A stream that is cut continues once on the same engine, whose script begins again and is cut again.
    assert ("One two" * 2 if name == "cut" else TEXT).startswith(result.text)
    assert result.status in (None, 200 if result.text else status, status)
    assert SECRET not in result.wire and SECRET not in gateway.process.output


@dialects_with_tools
def test_tool_limits(gateway, engine, driver):
    engine.always(CALLS, pace=0.0005)
    both = driver.ask(gateway, max_tokens=200, tools=True)
    one = driver.ask(gateway, max_tokens=200, tools=True, one_call=True)
    cut_off = driver.ask(gateway, max_tokens=len(engine.model.encode(CALLS.partition("Oslo")[0])), tools=True)

    calls = [("get_weather", {"city": "Oslo"}), ("get_weather", {"city": "Paris"})]
    assert [(name, json.loads(arguments)) for name, arguments in both.calls] == calls
    assert [(name, json.loads(arguments)) for name, arguments in one.calls] == calls[:1]
    assert both.finish == one.finish == "tool_calls"
    assert both.completion_tokens is None or one.completion_tokens < both.completion_tokens
    assert cut_off.finish in ("length", "finished")


@dialects_with_tools
@pytest.mark.parametrize(
    ("name", "arguments"), [("get_time", '{"city": "Oslo"}'), ("get_weather", '{"city": Oslo}'), ("get_weather", "[1]")]
)
def test_a_call_that_the_client_must_correct_reaches_it(gateway, engine, driver, name, arguments):
    engine.always(f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>')
    result = driver.ask(gateway, max_tokens=200, tools=True)
    ((called, given),) = result.calls
    # Anthropic's dialect has room only for an object.
    if "invalid_arguments" in given:
        assert driver.name.startswith("messages")
        given = json.loads(given)["invalid_arguments"]
    assert (result.finish, called, given) == ("tool_calls", name, arguments)


@every_dialect
@pytest.mark.parametrize("tokens_before", [0, 1])
def test_a_client_that_leaves_stops_the_engine(gateway, engine, driver, tokens_before):
    gate = Gate(after=tokens_before)
    engine.always(gate=gate)

    with driver.abandon(gateway):
        wait_until(lambda: gate.arrivals, interval=0.002)

    wait_until(lambda: not engine.open_streams, interval=0.002)
    if engine.url.startswith("http"):
        wait_until(lambda: engine.requests[0]["rid"] in engine.aborts, interval=0.002)
