"""A request that would wait behind a long prefill waits in the gateway instead."""

import asyncio

import pytest

from lockgate.routing import placement as placement_module
from lockgate.routing.placement import Placement
from tests.support.replicas import demand, replicas, text


@pytest.fixture
def placement(monkeypatch):
    """Time decides nothing here, however slow the machine."""
    monkeypatch.setattr(placement_module, "MAX_HOLD_SECONDS", 3600)
    monkeypatch.setattr(placement_module, "COURTESY_SECONDS", 3600)
    monkeypatch.setattr(placement_module, "TOKENS_PER_SECOND_OF_RANK", 1)
    return Placement(lambda *_: None)


async def settle():
    for _ in range(3):
        await asyncio.sleep(0)


async def ask(placement, fleet, seed, tokens):
    task = asyncio.create_task(placement.lease(fleet, demand(text(seed, tokens))))
    await settle()
    return task


async def test_it_goes_to_whichever_replica_frees_up_first(placement):
    fleet = replicas(2)
    await ask(placement, fleet, 0, 10_000)
    longer = await (await ask(placement, fleet, 1, 50_000))
    held = await ask(placement, fleet, 2, 5000)
    assert not held.done()
    longer.first_token()
    assert (await held).replica is longer.replica


async def test_a_long_conversation_waits_for_its_own_replica_while_another_is_idle(placement):
    fleet = replicas(2)
    first_turn = await (await ask(placement, fleet, 0, 20_000))
    held = await ask(placement, fleet, 0, 21_000)
    (await (await ask(placement, fleet, 1, 300))).release()
    await settle()
    assert not held.done()
    first_turn.first_token()
    assert (await held).replica is first_turn.replica


async def test_cheap_prompts_go_first_and_together(placement):
    fleet = replicas(1)
    running = await (await ask(placement, fleet, 0, 10_000))
    long, *short = [await ask(placement, fleet, seed, tokens) for seed, tokens in ((1, 30_000), (2, 900), (3, 500))]
    running.first_token()
    await settle()
    assert [task.done() for task in (long, *short)] == [False, True, True]
    for task in short:
        task.result().first_token()
    assert (await long).replica is fleet[0]


async def test_a_long_prompt_that_has_waited_goes_before_a_newer_cheaper_one(placement, monkeypatch):
    monkeypatch.setattr(placement_module, "TOKENS_PER_SECOND_OF_RANK", 10**12)
    fleet = replicas(1)
    running = await (await ask(placement, fleet, 0, 10_000))
    long, short = await ask(placement, fleet, 1, 30_000), await ask(placement, fleet, 2, 500)
    running.first_token()
    await settle()
    assert (long.done(), short.done()) == (True, False)


async def test_a_series_of_short_prompts_does_not_keep_a_long_one_out(placement, monkeypatch):
    fleet = replicas(1)
    shorts = [await (await ask(placement, fleet, seed, 500)) for seed in (0, 1)]
    long = await ask(placement, fleet, 2, 30_000)
    assert not long.done()
    monkeypatch.setattr(placement_module, "COURTESY_SECONDS", 0)
    shorts[0].first_token()
    assert (await long).replica is fleet[0]


async def test_a_replica_that_stays_busy_gets_the_request_anyway(placement, monkeypatch):
    monkeypatch.setattr(placement_module, "MAX_HOLD_SECONDS", 0.01)
    fleet = replicas(1)
    await ask(placement, fleet, 0, 10_000)
    assert (await (await ask(placement, fleet, 1, 10_000))).replica.running == 2


@pytest.mark.parametrize(
    ("policy", "tokens", "engine"),
    [
        ("cache-aware", 100, {}),
        ("cache-aware", 9000, {"embeds": True}),
        ("cache-aware", 9000, {"ranks": 2}),
        ("least-load", 9000, {}),
    ],
)
async def test_nothing_is_held_where_that_would_not_help(placement, policy, tokens, engine):
    fleet, placement.policy = replicas(1, **engine), policy
    await ask(placement, fleet, 0, 10_000)
    assert (await ask(placement, fleet, 1, tokens)).done()


@pytest.mark.parametrize("granted_first", [False, True])
async def test_a_client_that_leaves_while_held_leaves_no_load(placement, granted_first):
    (replica,) = fleet = replicas(1)
    running = await (await ask(placement, fleet, 0, 10_000))
    held = await ask(placement, fleet, 1, 10_000)
    for step in (running.release, held.cancel) if granted_first else (held.cancel, running.release):
        step()
    await settle()
    assert held.cancelled()
    assert (replica.running, replica.queued_prefill, replica.own_prefill) == (0, 0, 0)


async def test_a_replica_that_fails_meanwhile_is_not_given_the_request(placement):
    fleet = replicas(1)
    running = await (await ask(placement, fleet, 0, 10_000))
    held = await ask(placement, fleet, 1, 10_000)
    fleet[0].mark_failed("Unreachable", "Gone.")
    running.release()
    assert await held is None
