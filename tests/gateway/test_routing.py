from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.gateway import Gateway, backend
from tests.support.scripted_engine import Gate
from tests.support.waiting import wait_until


def history(chat, turns=1):
    return f"Chat {chat}. " + "Tell me more about the locks on this canal. " * 30 * turns


def served_by(engines, gateway, content, **options):
    before = [len(engine.requests) for engine in engines]
    gateway.chat(content, max_tokens=1, **options).raise_for_status()
    (position,) = (n for n, engine in enumerate(engines) if len(engine.requests) > before[n])
    return position


@contextmanager
def running(engines, gateway, content):
    """Yields the position of the engine on which the request stays until the block ends."""
    before, gate = [len(engine.requests) for engine in engines], Gate(after=1)
    for engine in engines:
        engine.always("one two three", gate=gate)
    with ThreadPoolExecutor() as pool:
        pool.submit(gateway.chat, content, max_tokens=8)
        try:
            wait_until(lambda: gate.arrivals, "the request to reach an engine")
            for engine in engines:
                engine.always("one")
            yield next(n for n, engine in enumerate(engines) if len(engine.requests) > before[n])
        finally:
            gate.release()


@pytest.fixture
def engines(new_engine):
    return [new_engine() for _ in range(3)]


def test_new_chats_spread_and_their_next_turns_follow_them(gateway, engines):
    gateway.serve(backend(*engines))
    homes = [served_by(engines, gateway, history(chat)) for chat in range(4)]
    assert set(homes) == {0, 1, 2}
    assert [served_by(engines, gateway, history(chat, 2)) for chat in range(4)] == homes


def test_round_robin_takes_turns_even_for_one_prompt(gateway, engines):
    gateway.serve(backend(*engines), policy="round-robin")
    assert {served_by(engines, gateway, history(0)) for _ in range(3)} == {0, 1, 2}


def test_least_load_avoids_the_busy_replica_although_it_has_the_prompt(gateway, engines):
    gateway.serve(backend(*engines), policy="least-load")
    with running(engines, gateway, history(0)) as busy:
        assert busy not in {served_by(engines, gateway, history(0)) for _ in range(3)}


def test_a_session_header_keeps_unrelated_prompts_together(gateway, engines):
    gateway.serve(backend(*engines), policy="session")
    assert len({served_by(engines, gateway, history(chat), headers={"x-session-id": "ann"}) for chat in range(4)}) == 1


@pytest.mark.parametrize("headers", [{}, {"authorization": "Bearer wrong"}])
def test_hints_need_the_admin_key(gateway, engine, headers):
    with pytest.raises(InvalidStatus, match="401"):
        connect(f"{gateway.admin_url.replace('http', 'ws')}/hints", additional_headers=headers, proxy=None)


def test_two_gateways_route_as_one_and_forget_a_dead_peers_load(gateway, engines):
    def wait_for(listener, name, value):
        wait_until(lambda: listener.metric(f"lockgate_{name}") == value, f"{name} to be {value}", interval=0.005)

    route = backend(*engines)
    gateway.serve(route)
    homes = [served_by(engines, gateway, history(chat)) for chat in range(4)]
    with Gateway() as newcomer:
        for each in newcomer, gateway:
            each.serve(route, peers=[gateway.admin_url, newcomer.admin_url])
        wait_for(gateway, "connected_peers", 1)

        with running(engines, gateway, history(4)) as home:
            wait_for(newcomer, "peer_running_candidates", 1)
        wait_for(newcomer, "peer_running_candidates", 0)
        # Four chats are from before the newcomer started, and one is from after.
        for chat, expected in reversed(list(enumerate([*homes, home]))):
            assert served_by(engines, newcomer, history(chat, 2)) == expected

        wait_for(gateway, "peer_running_candidates", 0)
        with running(engines, newcomer, history(5)):
            wait_for(gateway, "peer_running_candidates", 1)
            newcomer.process.kill()
            wait_for(gateway, "connected_peers", 0)
    assert gateway.metric("lockgate_peer_running_candidates") == 0
    assert served_by(engines, gateway, history(0, 3)) == homes[0]
