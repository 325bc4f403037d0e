"""Conversations that fit keep their room between turns, and the others are let in before their wait is over."""

import asyncio
import math
import random

import pytest

from lockgate.tenants import ANONYMOUS, Tenant
from tests.support.simulation.agents import Agents, simulate
from tests.support.simulation.arrivals import Arrival, offer
from tests.support.simulation.engine import Hardware
from tests.support.timed_engines import Speeds

CROWD = Agents(count=24)


@pytest.fixture(scope="module")
def kept():
    return simulate([CROWD])


def every_second(look):
    async def watch(fleet):
        while True:
            await asyncio.sleep(1)
            look(fleet)

    return watch


def any_load(seed):
    """Agents of any size and habit, up to two and a half times as many as fit, on any hardware."""
    chance = random.Random(seed)
    cache_tokens = chance.randrange(100_000, 300_000)
    hardware = Hardware(cache_tokens, speeds=Speeds(prefill_tokens_per_second=cache_tokens / chance.uniform(8, 20)))
    opening_tokens = chance.randrange(cache_tokens // 20, cache_tokens // 8)
    engines = chance.choice([1, 2])
    tool_seconds = chance.choice([lambda draw: draw.uniform(0, 4), lambda draw: draw.lognormvariate(0.5, 1.2)])
    agents = Agents(
        count=round(chance.uniform(1, 2.5) * engines * cache_tokens / (1.5 * opening_tokens)),
        opening_tokens=opening_tokens,
        shared_tokens=chance.choice([0, opening_tokens // 2]),
        turn_tokens=opening_tokens // 20,
        tool_seconds=tool_seconds,
    )
    return [agents], {"hardware": hardware, "engines": engines, "gateways": chance.choice([1, 2]), "seconds": 240}


def test_agents_that_outgrow_the_cache_get_twice_the_turns(kept):
    assert kept.turns_a_second > 2 * simulate([CROWD], policy="least-load").turns_a_second
    assert kept.longest_turn < 65


def test_a_longer_wait_buys_more_turns(kept):
    assert simulate([CROWD], queue_seconds=120).turns_a_second > 1.1 * kept.turns_a_second


def test_three_gateways_do_as_well_as_one(kept):
    shared = simulate([CROWD], gateways=3)
    assert shared.turns_a_second > 0.9 * kept.turns_a_second
    assert shared.longest_turn < 65


def test_agents_with_a_key_each_do_as_well_as_with_one(kept):
    result = simulate([Agents(1, Tenant(f"developer-{number}")) for number in range(CROWD.count)])
    assert result.turns_a_second > 0.9 * kept.turns_a_second


def test_agents_that_fit_do_not_wait():
    assert simulate([Agents(count=6)]).longest_wait < 2


@pytest.mark.parametrize("count", [32, 40])
def test_far_beyond_the_cache_it_does_no_harm(count):
    with_working_set, without = simulate([Agents(count)]), simulate([Agents(count)], policy="least-load")
    assert with_working_set.turns_a_second > without.turns_a_second
    assert with_working_set.refused == 0


def test_more_are_let_in_once_paused_conversations_come_back_cached(kept):
    result = simulate([CROWD], hardware=Hardware(host_cache_tokens=1_350_000))
    assert result.turns_a_second > 1.3 * kept.turns_a_second
    assert max(result.waits_by_group[0][-100:]) < 15


@pytest.mark.parametrize(("count", "gateways", "replicas"), [(6, 1, 1), (17, 1, 2), (17, 3, 2), (28, 1, 3)])
def test_gateways_ask_for_the_replicas_that_would_hold_every_conversation(count, gateways, replicas):
    needs = []
    watch = every_second(lambda fleet: needs.append(sum(each.queue.door.replicas_needed for each in fleet.gateways)))
    simulate([Agents(count)], gateways=gateways, seconds=240, beside=watch)
    assert math.ceil(max(needs)) == replicas


@pytest.mark.parametrize("seed", range(8))
def test_nobody_starves_and_no_room_is_counted_twice(seed):
    groups, options = any_load(seed)

    def check_room(fleet):
        for gateway in fleet.gateways:
            for rank in gateway.ranks:
                assert 0 <= gateway.queue.door.working_set.used_tokens(rank) < 1.2 * options["hardware"].cache_tokens

    result = simulate(groups, seed=seed, beside=every_second(check_room), **options)
    assert result.refused == 0
    assert result.least_share > 0
    assert result.longest_wait <= 60


@pytest.mark.parametrize("seed", range(4))
def test_losing_all_soft_state_refuses_nobody(seed):
    groups, options = any_load(seed)

    async def replace_gateways(fleet):
        await asyncio.sleep(random.Random(seed).uniform(80, 160))
        # These have heard of nothing that went before, and hear no peer.
        fleet.gateways = [fleet.new_gateway() for _ in fleet.gateways]
        await asyncio.gather(*(gateway.poll() for gateway in fleet.gateways))

    result = simulate(groups, seed=seed, beside=replace_gateways, **options)
    assert result.refused == 0
    assert result.least_share > 0


@pytest.mark.parametrize(
    "other",
    [
        Agents(2, Tenant("urgent", priority=1)),
        Agents(2, Tenant("light")),
        Agents(2, opening_tokens=200, turns=1),
        Agents(1, opening_tokens=5000, turns=1),
    ],
    ids=["a priority key", "a light key", "short chats", "questions with a document"],
)
def test_a_priority_key_a_light_key_and_short_requests_do_not_wait_behind_a_crowd(other):
    result = simulate([CROWD, other], seconds=240)
    assert result.longest_wait > 45
    assert max(result.waits_by_group[1]) < 15


def test_residents_that_always_queue_for_few_slots_do_not_starve_short_requests():
    result = simulate(
        [Agents(count=9), Agents(2, opening_tokens=200, turns=1)], hardware=Hardware(slots=2), seconds=240
    )
    assert result.refused == 0
    assert max(result.waits_by_group[1]) < 15


@pytest.mark.parametrize("priority", [0, 1])
def test_a_batch_job_that_fills_the_cache_does_not_shut_out_another_keys_agents(priority):
    agents = Agents(6, Tenant("agents", priority=priority), turns=6)
    batch = Agents(100, Tenant("batch"), opening_tokens=8000, turns=1, answer_tokens=600, tool_seconds=lambda _: 0)
    waits = simulate([agents, batch], seconds=240).waits_by_group[0]
    assert sum(waits) / len(waits) < 10


@pytest.mark.parametrize("key", [ANONYMOUS, Tenant("other")], ids=["their own key", "another key"])
def test_three_times_the_capacity_beside_agents_is_refused_quickly_and_waits_soon_return_to_normal(key):
    chance = random.Random(0)
    flood = [Arrival(60 + number / 4, chance.choice([1000, 3000, 7000, 40_000]), 200, key) for number in range(800)]
    after = [Arrival(290 + 8 * number, 40_000, 200, key) for number in range(6)]
    simulate([Agents(6)], seconds=400, beside=lambda fleet: offer(fleet, flood + after))
    refusals = [each.ended for each in flood[400:] if each.is_refused]
    assert sum(seconds < 5 for seconds in refusals) > 0.9 * len(refusals)
    assert max(each.waited for each in after) < 10
