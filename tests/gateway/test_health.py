"""Busy is not dead, frozen is, and a replica that fails fast repels traffic."""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import backend, bearer, key, sse
from tests.support.scripted_engine import Abort, Cut, Gate, Rewrite, Stall
from tests.support.waiting import wait_until

NAN = Rewrite(lambda events: events[-1]["meta_info"].update(finish_reason={"type": "stop", "matched": "NaN happened"}))


@pytest.fixture
def ejections(gateway):
    """How many there have been since it was first called."""
    before = []

    def count():
        before.append(gateway.metric("lockgate_ejections_total", backend="m"))
        return before[-1] - before[0]

    return count


def states(gateway):
    return [replica["state"] for replica in gateway.state()["replicas"].values()]


def is_whole(response):
    return response.status_code == 200 and sse(response)[-1] == "[DONE]"


def outlast(seconds, pending):
    """The limit under test is a time, so here time must pass."""
    time.sleep(seconds)
    assert not pending.done(), pending.result().text


def test_a_stream_is_silent_for_longer_than_the_stall_limit_while_its_engine_prefills(gateway, new_engine, ejections):
    engine = new_engine()
    engine.prefilling = True
    gateway.serve(backend(engine), limits={"stallSeconds": 5})
    ejections()
    engine.answer("One two three", gate=(gate := Gate(after=1)))
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(gateway.complete, stream=True)
        outlast(6.5, pending)
        gate.release()
    assert is_whole(pending.result()) and not ejections()


def test_a_batchs_second_prompt_has_the_time_of_a_first_token(gateway, new_engine, ejections):
    # With an admin key, each candidate is a request of its own to the engine.
    engine = new_engine(admin_api_key="secret")
    gateway.serve(backend(engine), limits={"stallSeconds": 0.3})
    ejections()
    engine.answer("Quick")
    engine.answer("Late", gate=(gate := Gate()))
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(gateway.complete, ["a", "b"])
        wait_until(lambda: gate.arrivals)
        outlast(1, pending)
        gate.release()
    assert sorted(choice["text"] for choice in pending.result().json()["choices"]) == ["Late", "Quick"]
    assert not ejections()


def test_a_request_that_is_stuck_on_a_live_engine_ends_and_ejects_nothing(gateway, new_engine, ejections):
    gateway.serve(backend(engine := new_engine()), limits={"stallSeconds": 0.3})
    ejections()
    engine.answer(fault=Stall(after=2))
    assert gateway.complete().json()["error"]["code"] == "engine_stalled"
    assert gateway.complete().status_code == 200 and not ejections()


def test_one_broken_connection_ejects_nothing_and_its_request_is_served_again(gateway, new_engine, ejections):
    gateway.serve(backend(engine := new_engine()))
    ejections()
    engine.answer(fault=Cut(after=2))
    assert gateway.complete().status_code == 200
    assert len(engine.requests) == 2 and not ejections()


def test_the_time_for_which_the_gateway_is_paused_counts_against_nobody(gateway, new_engine, ejections):
    engines = new_engine(), new_engine()
    limits = {"stallSeconds": 2.5, "firstTokenSeconds": 2.5, "queueSeconds": 2.5}
    gateway.serve(backend(*engines, maxRunningPerReplica=3), limits=limits)
    ejections()
    gate = Gate(after=1)
    for engine in engines:
        engine.always("One two three", gate=gate)
    with ThreadPoolExecutor(8) as pool:
        pending = [pool.submit(gateway.complete, stream=True) for _ in range(8)]
        wait_until(lambda: (gate.arrivals, gateway.state()["queued"]) == (6, 2))
        gateway.process.send(signal.SIGSTOP)
        try:
            gate.release()
            outlast(3, pending[0])
        finally:
            gateway.process.send(signal.SIGCONT)
    assert all(is_whole(each.result()) for each in pending) and not ejections()


def test_a_frozen_scheduler_behind_a_live_server_is_noticed_and_its_stream_moves(gateway, new_engine):
    frozen, idle, sound = new_engine(), new_engine(), new_engine()
    entry = backend(frozen, idle, sound)
    gateway.serve(entry | {"replicas": entry["replicas"][:1]})
    frozen.answer(gate=(gate := Gate(after=1)))
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(gateway.complete, stream=True)
        wait_until(lambda: gate.arrivals)
        gateway.serve(entry)
        for engine in (frozen, idle):
            engine.freeze_scheduler()
        wait_until(lambda: states(gateway) == ["failed", "failed", "ready"], timeout=45)
    assert is_whole(pending.result())
    for engine in (frozen, idle):
        engine.thaw_scheduler()
    wait_until(lambda: states(gateway) == ["ready"] * 3)


def test_a_replica_that_says_full_draws_few_requests_and_none_is_refused(gateway, new_engine, ejections):
    full, idle = new_engine(), new_engine()
    gateway.serve(backend(full, idle))
    ejections()
    full.always(fault=Abort(status=503))
    idle.always("One two three", pace=0.005)
    with ThreadPoolExecutor(16) as pool:
        statuses = set(pool.map(lambda _: gateway.complete().status_code, range(400)))
    assert statuses == {200} and len(full.requests) < 150 and not ejections()

    full.always("Room again")
    wait_until(lambda: gateway.complete().json()["choices"][0]["text"] == "Room again")


@pytest.mark.parametrize(
    ("fault", "options"),
    [(Abort(after=2), {"response_format": {"type": "json_object"}}), (NAN, {})],
    ids=["json", "NaN"],
)
def test_a_replica_that_fails_what_its_sibling_serves_is_ejected_and_stays_out(
    gateway, new_engine, ejections, fault, options
):
    bad, good = new_engine(), new_engine()
    gateway.serve(backend(bad, good))
    ejections()
    bad.always('{"a": [1, 2, 3]}', fault=fault, pace=0.001)
    good.always('{"a": [1, 2, 3]}')
    whole = [is_whole(gateway.chat(stream=True, **options)) for _ in range(200)]
    assert whole.count(False) <= 8 and len(bad.requests) <= 8 and 1 <= ejections() <= 2


@pytest.mark.parametrize("policy", ["session", "cache-aware", "round-robin"])
def test_a_clients_bad_requests_eject_nothing_though_they_keep_to_one_replica(gateway, new_engine, ejections, policy):
    engines = new_engine(), new_engine()
    gateway.serve(backend(*engines), policy=policy)
    ejections()
    engines[0].share_script(*engines)
    rng = random.Random(0)
    for number in range(150):
        is_bad = rng.random() < 0.3
        engines[0].answer("One two three", fault=Abort(after=2) if is_bad else None, pace=0.001)
        name = "bad" if is_bad else str(number)
        response = gateway.complete(f"{name} " * 300, stream=True, regex=".*", headers={"x-session-id": name})
        assert is_bad or is_whole(response)
    assert not ejections()


def test_one_key_among_several_is_steered_round_a_bad_replica_and_a_second_gets_it_ejected(
    gateway, new_engine, ejections
):
    bad, good = new_engine(), new_engine()
    gateway.serve(backend(bad, good), keys=[key("cat"), key("dan")])
    ejections()
    bad.always(fault=NAN)
    assert {gateway.complete(headers=bearer("cat")).status_code for _ in range(100)} == {200}
    assert len(bad.requests) <= 8 and not ejections()
    wait_until(lambda: gateway.complete(headers=bearer("dan")).raise_for_status() and ejections(), interval=0)
