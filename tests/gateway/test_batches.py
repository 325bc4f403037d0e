"""A large batch goes to its engine in lots, as that has room."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import backend, bearer, key, sse
from tests.support.scripted_engine import Cut, Gate
from tests.support.waiting import wait_until

PROMPTS = [[100 + number, 200] for number in range(24)]


def texts_of(response):
    streamed = response.headers["content-type"].startswith("text/event-stream")
    texts = [""] * len(PROMPTS)
    for chunk in sse(response)[:-1] if streamed else [response.json()]:
        for choice in chunk["choices"]:
            texts[choice["index"]] += choice["text"]
    return texts


def expected_texts(engine):
    return [engine.model.expected_text(prompt, 4) for prompt in PROMPTS]


def test_a_batch_takes_no_more_slots_than_there_are_and_a_priority_key_goes_before_its_rest(gateway, engine):
    gateway.serve(backend(engine, maxRunningPerReplica=8), keys=[key("bulk"), key("urgent", priority=5)])
    engine.always(gate=(gate := Gate(after=1)))
    with ThreadPoolExecutor() as pool:
        batch = pool.submit(gateway.complete, PROMPTS, max_tokens=4, headers=bearer("bulk"))
        wait_until(lambda: len(engine.requests) == 4 and gateway.state()["queued"] == 1)
        assert [replica["running"] for replica in gateway.state()["replicas"].values()] == [8]
        urgent = pool.submit(gateway.complete, [7], headers=bearer("urgent"))
        wait_until(lambda: gateway.state()["queued"] == 2)
        gate.release()
    assert urgent.result().status_code == 200 and texts_of(batch.result()) == expected_texts(engine)
    assert [request["input_ids"] for request in engine.requests].index([7]) < 8
    wait_until(gateway.is_idle)


def test_a_batch_of_long_prompts_is_prefilled_a_few_at_a_time(gateway, new_engine):
    gateway.serve(backend(engine := new_engine(context_length=131_072)))
    engine.always(gate=(gate := Gate()))
    with ThreadPoolExecutor() as pool:
        batch = pool.submit(gateway.complete, [[number] * 15_000 for number in range(100, 106)], max_tokens=1)
        wait_until(lambda: gate.arrivals and gateway.state()["queued"] == 1)
        assert len(engine.requests) == 1
        gate.release()
    assert len(batch.result().json()["choices"]) == 6 and len(engine.requests) > 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_lot_that_fails_loses_and_repeats_nothing(gateway, new_engine, stream):
    engines = new_engine(), new_engine()
    engines[0].share_script(engines[1])
    gateway.serve(backend(*engines, maxRunningPerReplica=8))
    engines[0].answer(times=5)
    engines[0].answer(fault=Cut(after=2))
    assert texts_of(gateway.complete(PROMPTS, max_tokens=4, stream=stream)) == expected_texts(engines[0])
    assert all(engine.requests for engine in engines)
    wait_until(gateway.is_idle)


@pytest.mark.parametrize("stream", [False, True])
def test_the_rest_of_a_batch_goes_elsewhere_when_its_replica_is_retired(gateway, new_engine, stream):
    old, new = new_engine(), new_engine()
    entry = backend(old, new, maxRunningPerReplica=8)
    gateway.serve(entry | {"replicas": entry["replicas"][:1]})
    old.always(gate=(gate := Gate(after=1)))
    with ThreadPoolExecutor() as pool:
        batch = pool.submit(gateway.complete, PROMPTS, max_tokens=4, stream=stream)
        wait_until(lambda: len(old.requests) == 4)
        gateway.serve(entry | {"replicas": entry["replicas"][1:]})
        gate.release()
    assert texts_of(batch.result()) == expected_texts(old)
    assert (len(old.requests), len(new.requests)) == (4, 8)


def test_a_client_that_leaves_takes_all_its_lots_with_it(gateway, engine):
    gateway.serve(backend(engine, maxRunningPerReplica=8))
    engine.always(gate=Gate(after=1))
    with gateway.http.stream("POST", "/v1/completions", json={"model": "m", "prompt": PROMPTS, "stream": True}):
        wait_until(lambda: len(engine.requests) == 4)
    wait_until(lambda: gateway.is_idle() and not engine.open_streams)
    assert len(engine.requests) == 4
