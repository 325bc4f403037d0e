"""An engine with data-parallel ranks: requests are routed by rank, and the engine is judged and reported as one."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from tests.support.gateway import Gateway, backend
from tests.support.scripted_engine import Cut, Gate
from tests.support.waiting import wait_until


def history(chat, turns=1):
    return f"Chat {chat}. " + "Tell me more about the locks on this canal. " * 30 * turns


def rank_for(engine, gateway, content, **options):
    gateway.chat(content, max_tokens=1, **options).raise_for_status()
    return engine.requests[-1].get("routed_dp_rank")


@contextmanager
def held(engine, gateway, count):
    """This many requests have been made, and those that reach the engine stay there until the block ends."""
    gate = Gate(after=1)
    engine.always("one two three", gate=gate)
    with ThreadPoolExecutor(count) as pool:
        answers = [pool.submit(gateway.chat, max_tokens=8) for _ in range(count)]
        try:
            wait_until(lambda: gateway.state()["queued"] + gate.arrivals == count, "all to run or wait")
            yield
        finally:
            gate.release()
    assert [answer.result().status_code for answer in answers] == [200] * count


def test_new_chats_spread_over_the_ranks_and_their_next_turns_follow_them(gateway, new_engine):
    engine = new_engine(ranks=3)
    gateway.serve(backend(engine))
    homes = [rank_for(engine, gateway, history(chat)) for chat in range(4)]
    assert set(homes) == {0, 1, 2}
    assert [rank_for(engine, gateway, history(chat, 2)) for chat in range(4)] == homes


def test_a_session_keeps_to_one_rank_and_sessions_use_them_all(gateway, new_engine):
    engine = new_engine(ranks=2)
    gateway.serve(backend(engine), policy="session")

    def homes(content):
        return [rank_for(engine, gateway, content, headers={"x-session-id": str(each)}) for each in range(24)]

    first = homes("Hello")
    assert set(first) == {0, 1}
    assert homes("Something else") == first


@pytest.mark.parametrize(
    ("route", "expected"),
    [({}, [0, 0, 1, 1]), ({"maxRunningPerReplica": 3}, [0, 0, 1]), ({"maxRunningPerReplica": 1}, [0])],
)
def test_each_rank_has_its_own_slots_and_the_report_has_one_replica(gateway, new_engine, route, expected):
    engine = new_engine(ranks=2, max_running_requests=2)
    gateway.serve(backend(engine, **route))
    with held(engine, gateway, 5):
        assert sorted(request["routed_dp_rank"] for request in engine.requests) == expected
        assert [replica["running"] for replica in gateway.state()["replicas"].values()] == [len(expected)]


@pytest.mark.parametrize("taken", [0, 1])
def test_another_clients_work_counts_against_its_own_rank_alone(gateway, new_engine, taken):
    engine = new_engine(ranks=2, max_running_requests=1)
    engine.answer("one two three", gate=(gate := Gate(after=1)))
    body = {"input_ids": [1, 2, 3], "stream": True, "routed_dp_rank": taken}
    with httpx.stream("POST", f"{engine.url}/generate", json=body, timeout=60, trust_env=False) as response:
        wait_until(lambda: gate.arrivals)
        gateway.serve(backend(engine))
        assert {rank_for(engine, gateway, history(chat)) for chat in range(4)} == {1 - taken}
        gate.release()
        response.read()


def test_a_retry_leaves_the_replica_and_not_only_the_rank(gateway, new_engine):
    broken = new_engine(ranks=4)
    sound = new_engine()
    gateway.serve(backend(broken, sound), policy="round-robin")
    broken.always(fault=Cut(after=0))
    for _ in range(2):
        before = len(broken.requests)
        gateway.chat(max_tokens=1).raise_for_status()
        assert len(broken.requests) <= before + 1
    assert broken.requests


@pytest.mark.parametrize(
    "options",
    [
        {"ranks": 1},
        {"ranks": 2, "info": {"elastic_ep_backend": "mooncake"}},
        {"ranks": 1, "info": {"frontend": "rust", "dp_size": 2}},
    ],
)
def test_no_rank_is_named_where_the_engine_must_choose(gateway, new_engine, options):
    engine = new_engine(**options)
    gateway.serve(backend(engine))
    assert [rank_for(engine, gateway, history(chat)) for chat in range(2)] == [None, None]


def test_a_gateway_that_joins_learns_what_each_rank_has_before_it_has_examined_the_engine(gateway, new_engine):
    engine = new_engine(ranks=3)
    route = backend(engine)
    gateway.serve(route)
    homes = [rank_for(engine, gateway, history(chat)) for chat in range(4)]
    with Gateway() as newcomer:
        with held(engine, gateway, 1):
            engine.freeze_scheduler()
            newcomer.serve(route, peers=[gateway.admin_url], wait=False)
            wait_until(lambda: newcomer.metric("lockgate_peer_running_candidates") == 1, "the first hints")
            engine.thaw_scheduler()
        newcomer.serve(route, peers=[gateway.admin_url])
        assert [rank_for(engine, newcomer, history(chat, 2)) for chat in reversed(range(4))] == homes[::-1]
