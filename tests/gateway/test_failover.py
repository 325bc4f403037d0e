"""Engines die, stall and lie. A client should not notice, and is told the truth where it must."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import backend, sse
from tests.support.scripted_engine import Abort, Cut, End, Gate, HttpError, Rewrite, Stall
from tests.support.waiting import wait_until

PROMPT = [504, 3575, 282]
NAN = Rewrite(lambda events: events[-1]["meta_info"].update(finish_reason={"type": "stop", "matched": "NaN happened"}))


@pytest.fixture
def pair(gateway, new_engine):
    engines = new_engine(), new_engine(incremental=False)
    gateway.serve(backend(*engines))
    return engines


def fail_first(engines, **options):
    """The next request fails, whichever replica it reaches."""
    engines[0].share_script(*engines)
    engines[0].answer(**options)


def attempts(engines):
    return sorted(
        (request for engine in engines for request in engine.requests), key=lambda r: len(str(r["input_ids"]))
    )


def stream(gateway, engines, fault, **options):
    """The fault comes only once the client has had a token."""
    fail_first(engines, fault=fault, gate=(gate := Gate(after=1)))
    body = {"model": "m", "prompt": PROMPT, "max_tokens": 20, "stream": True, "stream_options": {"include_usage": True}}
    with gateway.http.stream("POST", "/v1/completions", json=body | options) as response:
        gate.release()
        response.read()
    return response


def text_of(response, index=0):
    chunks = [chunk for chunk in sse(response) if "choices" in chunk]
    return "".join(choice["text"] for chunk in chunks for choice in chunk["choices"] if choice["index"] == index)


def states(gateway):
    return sorted(replica["state"] for replica in gateway.state()["replicas"].values())


@pytest.mark.parametrize("fault", [Cut(after=5), End(after=5), Abort(after=5), Stall(after=5)], ids=repr)
def test_a_stream_continues_on_another_replica_with_no_token_lost_or_repeated(gateway, pair, fault):
    if isinstance(fault, Stall):
        gateway.serve(backend(*pair), limits={"stallSeconds": 1})
    resumes = gateway.metric("lockgate_retries_total", kind="resume")

    response = stream(gateway, pair, fault, min_tokens=8)

    assert text_of(response) == pair[0].model.expected_text(PROMPT, 20)
    usage = sse(response)[-2]["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (3, 20)
    assert [len(engine.requests) for engine in pair] == [1, 1]
    first, second = attempts(pair)
    made, params = len(second["input_ids"]) - len(PROMPT), second["sampling_params"]
    assert first["rid"] != second["rid"] and 0 < made <= 5
    assert (params["max_new_tokens"], params["min_new_tokens"]) == (20 - made, 8 - made)
    assert gateway.metric("lockgate_retries_total", kind="resume") == resumes + 1


def test_each_candidate_continues_from_its_own_tokens(gateway, pair):
    response = stream(gateway, pair, Cut(after=4), n=2, echo=True)
    expected = pair[0].model.decode(PROMPT) + pair[0].model.expected_text(PROMPT, 20)
    assert [text_of(response, index) for index in (0, 1)] == [expected] * 2


@pytest.mark.parametrize(
    "fault", [Cut(after=5), NAN, HttpError(500), Abort(status=503)], ids=["cut", "NaN", "500", "full"]
)
def test_a_buffered_request_starts_again_even_under_a_grammar(gateway, pair, fault):
    fail_first(pair, fault=fault)
    answer = gateway.complete(PROMPT, regex=".*").json()
    assert answer["choices"][0]["text"] == pair[0].model.expected_text(PROMPT, 16)
    assert [request["input_ids"] for request in attempts(pair)] == [PROMPT, PROMPT]


@pytest.mark.parametrize(
    ("options", "fault"), [({"regex": ".*"}, Cut(after=5)), ({"frequency_penalty": 1}, Cut(after=5)), ({}, NAN)]
)
def test_a_stream_fails_where_continuing_would_change_its_meaning(gateway, pair, options, fault):
    response = stream(gateway, pair, fault, **options)
    assert "error" in sse(response)[-1] and len(attempts(pair)) == 1


def test_a_stream_does_not_continue_on_other_weights(gateway, new_engine):
    engines = new_engine(), new_engine(info={"weight_version": "tuned"})
    gateway.serve(backend(*engines))
    assert sse(stream(gateway, engines, End(after=5)))[-1]["error"]["code"] == "incomplete_generation"
    assert len(attempts(engines)) == 1


@pytest.mark.parametrize(("fault", "tried"), [(Cut(), 2), (HttpError(500), 3)], ids=["kills engines", "errs"])
def test_one_request_cannot_go_through_a_whole_fleet(gateway, new_engine, fault, tried):
    engines = [new_engine() for _ in range(5)]
    gateway.serve(backend(*engines))
    for engine in engines:
        engine.always(fault=fault)
    assert gateway.complete().status_code == 502
    assert len(attempts(engines)) == tried


def test_retries_are_held_to_a_share_of_the_traffic(gateway, new_engine):
    engines = new_engine(), new_engine()
    gateway.serve(backend(*engines, name="storm"))
    for engine in engines:
        engine.always(fault=Abort(status=503))
    responses = [gateway.complete(model="storm") for _ in range(150)]
    assert {(each.status_code, each.headers["retry-after"]) for each in responses} == {(503, "1")}
    assert 150 < len(attempts(engines)) < 290


def test_a_clients_errors_are_not_retried_and_cost_no_replica(gateway, pair):
    ejections = gateway.metric("lockgate_ejections_total")
    for engine in pair:
        engine.always(fault=Abort(status=400))
    assert {gateway.complete().status_code for _ in range(20)} == {400}
    assert len(attempts(pair)) == 20 and gateway.metric("lockgate_ejections_total") == ejections


def test_a_dead_replica_is_ejected_at_once_and_probed_back(gateway, pair):
    pair[0].stop()
    pair[1].answer(gate=(gate := Gate()), times=4)
    with ThreadPoolExecutor() as pool:
        pending = [pool.submit(gateway.complete) for _ in range(4)]
        wait_until(lambda: gate.arrivals == 4)
        gate.release()
    assert {each.result().status_code for each in pending} == {200}
    wait_until(lambda: states(gateway) == ["failed", "ready"])

    probes = pair[0].probes
    pair[0].start()
    wait_until(lambda: states(gateway) == ["ready", "ready"])
    assert pair[0].probes > probes


def test_the_last_replica_stays_though_its_answers_are_bad(gateway, engine):
    engine.answer(fault=NAN, times=5)
    assert [gateway.complete().status_code for _ in range(6)] == [502] * 5 + [200]


def test_a_replica_whose_generations_abort_gets_no_traffic(gateway, new_engine):
    good, bad = new_engine(), new_engine()
    bad.probe_fault = Abort()
    gateway.serve(backend(bad, good), policy="round-robin")

    assert {gateway.complete().status_code for _ in range(4)} == {200} and not bad.requests
    assert {replica["reason"] for replica in gateway.state()["replicas"].values()} == {None, "GenerationFailed"}


def test_no_first_token_in_time_is_a_504(gateway, engine):
    gateway.serve(backend(engine), limits={"firstTokenSeconds": 0.3})
    wait_until(lambda: states(gateway) == ["ready"])
    engine.answer(fault=Stall())
    response = gateway.complete(stream=True)
    assert (response.status_code, response.json()["error"]["code"]) == (504, "first_token_timeout")


def test_an_engine_that_closes_idle_connections_loses_no_request(gateway, new_engine):
    gateway.serve(backend(new_engine(keep_alive=0.004), holdSeconds=10))
    for step in range(60):
        time.sleep(0.002 + step / 20_000)
        assert gateway.complete(max_tokens=1).status_code == 200


def test_a_replica_that_leaves_the_table_finishes_its_work_and_gets_no_more(gateway, engine, new_engine):
    engine.answer("Still here", gate=(gate := Gate(after=1)))
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(gateway.complete)
        wait_until(lambda: gate.arrivals)
        gateway.serve(backend(new_engine()))
        gateway.complete().raise_for_status()
        gate.release()
    assert (pending.result().json()["choices"][0]["text"], len(engine.requests)) == ("Still here", 1)


def test_a_broken_model_says_why_and_affects_no_other(gateway, new_engine, tmp_path):
    (tmp_path / "tokenizer.json").write_text("{}")
    working, away, locked = new_engine(), new_engine(), new_engine(api_key="right")
    away.stop()
    gateway.serve(
        backend(working),
        backend(working, name="garbled", tokenizer=str(tmp_path)),
        backend(away, name="away"),
        backend(locked, name="locked", engineKey="wrong"),
    )

    assert gateway.complete().status_code == 200
    for model, why in {"garbled": "tokenizer.json", "away": "connections", "locked": "engine key"}.items():
        response = gateway.complete(model=model)
        assert (response.status_code, why in response.text, "retry-after" in response.headers) == (503, True, True)


@pytest.mark.parametrize("fault", [Abort(status=500), NAN], ids=["abort", "NaN"])
def test_a_grammar_that_leaves_no_token_to_draw_costs_no_replica(gateway, pair, fault):
    ejections = gateway.metric("lockgate_ejections_total")
    for engine in pair:
        engine.always(fault=fault)
    assert gateway.complete(regex="a+").status_code == 502
    assert gateway.metric("lockgate_ejections_total") == ejections


def test_a_stream_continues_past_a_replica_that_refuses_to_take_it_up(gateway, new_engine):
    engines = [new_engine() for _ in range(3)]
    gateway.serve(backend(*engines))
    fail_first(engines, fault=Cut(after=5), gate=(gate := Gate(after=1)))
    engines[0].answer(fault=HttpError(500))
    body = {"model": "m", "prompt": PROMPT, "max_tokens": 20, "stream": True}
    with gateway.http.stream("POST", "/v1/completions", json=body) as response:
        gate.release()
        response.read()
    assert (text_of(response), sse(response)[-1]) == (engines[0].model.expected_text(PROMPT, 20), "[DONE]")


def test_a_stream_never_starts_over_when_its_next_replica_leaves_before_taking_it(gateway, pair):
    """Its long prompt waits in the gateway behind another, and meanwhile that replica leaves the table."""
    first, second = (backend(engine)["replicas"][0] for engine in pair)

    def serve(*replicas):
        gateway.serve(backend() | {"replicas": replicas, "holdSeconds": 60})

    prompt = [5] * 1900
    serve(first)
    pair[0].answer(fault=Cut(after=5), gate=(dying := Gate(after=1)))
    pair[1].answer(gate=(prefilling := Gate()))
    body = {"model": "m", "prompt": prompt, "max_tokens": 20, "stream": True}
    with gateway.http.stream("POST", "/v1/completions", json=body) as response, ThreadPoolExecutor() as pool:
        serve(second)
        pool.submit(gateway.complete, [[token] * 1900 for token in (6, 7, 8)])
        wait_until(lambda: prefilling.arrivals)
        resumes = gateway.metric("lockgate_retries_total", kind="resume")
        dying.release()
        wait_until(lambda: gateway.metric("lockgate_retries_total", kind="resume") > resumes)
        serve()
        prefilling.release()
        wait_until(lambda: not pair[1].open_streams)
        serve(first)
        response.read()
    assert text_of(response) == pair[0].model.expected_text(prompt, 20)
