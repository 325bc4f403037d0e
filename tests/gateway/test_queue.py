"""One queue serves every wait, by one rule."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.gateway import Gateway, backend, bearer, key
from tests.support.models import GRANITE
from tests.support.processes import free_port
from tests.support.scripted_engine import Gate
from tests.support.waiting import wait_until

KEYS = [key("batch"), key("urgent", priority=1)]


def load(gateway):
    return sum(replica["running"] for replica in gateway.state()["replicas"].values())


def test_a_batchs_finished_prompts_free_their_places_while_its_last_runs_on(gateway, new_engine):
    engine = new_engine()
    gateway.serve(backend(engine, maxRunningPerReplica=40), keys=KEYS)
    # The batch comes in four lots.
    engine.answer("Done", times=3)
    engine.answer(*["Done"] * 9, "long " * 50, gate=(gate := Gate(after=10)))
    with ThreadPoolExecutor() as pool:
        batch = pool.submit(gateway.complete, ["Once"] * 40, max_tokens=100, headers=bearer("batch"))
        wait_until(lambda: gate.arrivals and load(gateway) == 1)
        assert gateway.complete(headers=bearer("urgent")).status_code == 200
        assert not batch.done()
        gate.release()
    assert len(batch.result().json()["choices"]) == 40


def test_a_priority_key_takes_a_place_in_the_full_queue_of_a_waking_model_and_goes_first(gateway, new_engine):
    engine = new_engine()
    table = {"keys": KEYS, "limits": {"maxQueuedRequests": 3}}
    gateway.serve(backend(holdSeconds=60), **table)
    with ThreadPoolExecutor(4) as pool:
        low = [pool.submit(gateway.complete, [1], headers=bearer("batch")) for _ in range(3)]
        wait_until(lambda: gateway.state()["queued"] == 3)
        urgent = pool.submit(gateway.complete, [2], headers=bearer("urgent"))
        wait_until(lambda: any(each.done() for each in low))
        gateway.serve(backend(engine, maxRunningPerReplica=1), **table)

    assert urgent.result().status_code == 200
    assert sorted(each.result().status_code for each in low) == [200, 200, 503]
    assert [request["input_ids"] for request in engine.requests] == [[2], [1], [1]]


def test_requests_that_go_to_a_fallback_end_the_operators_long_poll_once(new_engine):
    # In the shared gateway, the replicas that other tests have retired can make news too.
    with Gateway() as gateway:
        gateway.serve(backend(name="sleepy", fallback="spare"), backend(new_engine(), name="spare"))
        serial = gateway.report()["serial"]
        for _ in range(50):
            gateway.complete(model="sleepy", max_tokens=1).raise_for_status()
        # Where the machine is very slow, the operator is reminded every ten seconds.
        assert 1 <= gateway.report()["serial"] - serial <= 3


def test_a_stream_that_waits_in_vain_gets_a_real_503_and_no_heartbeat_before_it(gateway, new_engine):
    engine = new_engine()
    gateway.serve(backend(engine, maxRunningPerReplica=1), limits={"heartbeatSeconds": 0.1, "queueSeconds": 0.5})
    engine.answer(gate=(gate := Gate()))
    with ThreadPoolExecutor() as pool:
        pool.submit(gateway.complete)
        wait_until(lambda: gate.arrivals)
        refused = gateway.complete(stream=True)
        gate.release()
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "2")


def test_what_the_engines_memory_cannot_hold_waits_here(gateway, new_engine):
    engine = new_engine(cache_tokens=5000)
    gateway.serve(backend(engine))
    engine.always(gate=(gate := Gate(after=1)))
    with ThreadPoolExecutor(5) as pool:
        pending = [pool.submit(gateway.complete, [token] * 1500) for token in range(5)]
        wait_until(lambda: (gate.arrivals, gateway.state()["queued"]) == (3, 2))
        gate.release()
    assert [each.result().status_code for each in pending] == [200] * 5


def test_dead_peers_hold_no_share_of_an_engine(gateway, new_engine):
    engine = new_engine()
    dead = [f"http://127.0.0.1:{free_port()}" for _ in range(2)]
    gateway.serve(backend(engine, maxRunningPerReplica=9), peers=[gateway.admin_url, *dead])
    engine.always(gate=(gate := Gate()))
    with ThreadPoolExecutor(10) as pool:
        for _ in range(10):
            pool.submit(gateway.complete)
        wait_until(lambda: (gate.arrivals, gateway.state()["queued"]) == (9, 1))
        gate.release()


def test_a_gateway_uses_all_that_an_idle_peer_leaves_and_its_backlog_does_not_starve_that_peer(gateway, new_engine):
    engine = new_engine()
    entry = backend(engine, maxRunningPerReplica=4)
    gates = [Gate() for _ in range(12)]
    for gate in gates:
        engine.answer(gate=gate)
    with Gateway() as peer, ThreadPoolExecutor(12) as pool:
        for each in (gateway, peer):
            each.serve(entry, peers=[gateway.admin_url, peer.admin_url], keys=KEYS)
        for _ in range(11):
            pool.submit(gateway.complete, [1], headers=bearer("batch"))
        wait_until(lambda: gateway.state()["queued"] == 7 and peer.metric("lockgate_peer_running_candidates") == 4)
        pool.submit(peer.complete, [2], headers=bearer("urgent"))
        wait_until(lambda: peer.state()["queued"] and gateway.metric("lockgate_connected_peers"))
        # The peer's claim may still be on its way when the first place comes free.
        for number, gate in enumerate(gates):
            wait_until(lambda number=number: len(engine.requests) >= min(12, number + 4))
            gate.release()
    assert [request["input_ids"] for request in engine.requests].index([2]) <= 6


def test_requests_that_fall_back_after_their_engine_dies_keep_to_the_fallbacks_limit(gateway, new_engine):
    first, spare = new_engine(), new_engine()
    gateway.serve(backend(first, fallback="spare"), backend(spare, name="spare", maxRunningPerReplica=2))
    first.always(gate=(dying := Gate()))
    spare.always(gate=(gate := Gate()))
    with ThreadPoolExecutor(6) as pool:
        pending = [pool.submit(gateway.complete) for _ in range(6)]
        wait_until(lambda: dying.arrivals == 6)
        first.stop()
        wait_until(lambda: (gate.arrivals, gateway.state("spare")["queued"]) == (2, 4))
        gate.release()
    assert {each.result().status_code for each in pending} == {200}


def test_a_request_does_not_wait_for_a_full_cohort_beside_one_that_comes_free(gateway, new_engine):
    engines, gates = (new_engine(), new_engine(GRANITE)), (Gate(), Gate())
    gateway.serve(backend(*engines, maxRunningPerReplica=1))
    for engine, gate in zip(engines, gates, strict=True):
        engine.answer(gate=gate)
    with ThreadPoolExecutor(12) as pool:
        pending = [pool.submit(gateway.complete) for _ in range(12)]
        wait_until(lambda: gateway.state()["queued"] == 10)
        gates[1].release()
        try:
            wait_until(lambda: sum(each.done() for each in pending) == 11)
        finally:
            gates[0].release()
    assert {each.result().status_code for each in pending} == {200}


def test_an_answer_keeps_its_draining_replica_between_its_reasoning_and_its_grammar(gateway, thinker):
    thinker.answer("<think>\nHmm, well\n</think>\n\nplain", gate=(gate := Gate(after=3)))
    thinker.answer("{}")
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(gateway.chat, response_format={"type": "json_object"}, reasoning_effort="high")
        wait_until(lambda: gate.arrivals)
        gateway.serve(backend())
        gate.release()
    assert pending.result().json()["choices"][0]["message"]["content"] == "{}"
