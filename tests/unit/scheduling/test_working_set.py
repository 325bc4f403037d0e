"""Conversations that fit keep their room between turns, and the others are let in before their wait is over."""

import asyncio
import random
from itertools import pairwise

import pytest

from lockgate.conversations.rests import Rests
from lockgate.conversations.swaps import MAX_SWAP_SHARE, Swap, latest_starts
from lockgate.conversations.turns import Began, Displaced, Ended, Returned, tip_of
from lockgate.conversations.working_set import WorkingSet
from lockgate.replicas.prefix_index import prefix_keys
from lockgate.tenants import Tenant
from tests.support.replicas import ranks, text
from tests.support.simulation.agents import Agents, simulate


def seconds_to_keep(rest_of, refill_seconds=18):
    chance, rests = random.Random(0), Rests()
    for _ in range(2000):
        seconds = rest_of(chance)
        rests.add_end() if seconds > 32 else rests.add_return(seconds)
    return rests.worth_keeping([], refill_seconds)


@pytest.mark.parametrize(
    ("rest_of", "refill_seconds", "seconds"),
    [
        (lambda chance: chance.uniform(1, 3), 18, 3),
        (lambda chance: chance.uniform(1, 3) if chance.random() < 0.5 else 99, 18, 3),
        (lambda chance: chance.uniform(8, 12), 18, 12),
        (lambda chance: chance.uniform(8, 12), 5, 0),
        (lambda chance: chance.expovariate(1 / 120), 18, 0),
    ],
    ids=["agents", "half never return", "slow tools", "slow tools and quick prefill", "people"],
)
def test_room_is_kept_only_while_returns_are_worth_it(rest_of, refill_seconds, seconds):
    assert seconds_to_keep(rest_of, refill_seconds) == seconds


def test_a_few_quick_returns_among_many_that_still_rest_keep_no_room():
    rests = Rests()
    for _ in range(10):
        rests.add_return(2)
    assert (rests.worth_keeping([], 18), rests.worth_keeping([10] * 500, 18)) == (2, 0)


@pytest.mark.parametrize("seed", range(20))
def test_every_swap_is_planned_in_time_and_they_leave_the_engines_time_to_decode(seed):
    chance = random.Random(seed)
    swaps = sorted(Swap(chance.uniform(0, 60), chance.uniform(0.1, 4)) for _ in range(chance.randrange(1, 60)))
    starts = latest_starts(swaps, engines=2)
    assert all(start + swap.seconds <= swap.deadline + 1e-9 for start, swap in zip(starts, swaps, strict=True))
    gaps = [later - earlier for earlier, later in pairwise(starts)]
    assert all(gap >= swap.seconds / (2 * MAX_SWAP_SHARE) - 1e-9 for gap, swap in zip(gaps, swaps, strict=False))


def test_a_prefix_that_residents_share_takes_its_room_once():
    (rank,), working_set = ranks(1), WorkingSet()
    working_set.set_ranks([rank])
    for seed in range(3):
        keys = prefix_keys(text("system", 8192) + text(seed, 2048), None, None)
        working_set.apply(Began(rank.name, keys, 10_240, "ann", 0, None))
    assert working_set.used_tokens(rank) == 8192 + 3 * 2048


@pytest.mark.parametrize("seed", range(20))
def test_no_room_stays_counted_whatever_moments_are_lost_or_repeated(seed):
    chance, fleet, working_set = random.Random(seed), ranks(2, cache_tokens=30_000), WorkingSet()
    working_set.set_ranks(fleet)
    prompts = [text(chance.randrange(6), chance.randrange(2048, 9000)) for _ in range(20)]
    for _ in range(300):
        prompt = chance.choice(prompts)
        keys = prefix_keys(prompt, None, None)
        began = Began(chance.choice(fleet).name, keys, len(prompt), "ann", 0, working_set.earlier_tip(keys))
        tip = tip_of(keys)
        working_set.apply(chance.choice([began, began, Ended(tip, "ann"), Returned(tip), Displaced(tip)]), "peer")
        assert all(0 <= working_set.used_tokens(rank) <= sum(map(len, prompts)) for rank in fleet)
    working_set.forget_peer("peer")
    working_set.keep_up(float("1e18"))
    assert (len(working_set), [working_set.used_tokens(rank) for rank in fleet]) == (0, [0, 0])


def test_agents_that_outgrow_the_cache_get_twice_the_turns_and_none_starves():
    agents = Agents(count=24)
    collapsed, kept = simulate([agents], policy="least-load"), simulate([agents])
    assert kept.turns_a_second > 2 * collapsed.turns_a_second
    assert kept.refused == 0 and kept.least_share > 0 and kept.longest_wait <= 60


def test_agents_that_fit_do_not_wait():
    assert simulate([Agents(count=6)]).longest_wait < 2


def test_a_gateway_that_forgets_its_working_set_refuses_nobody():
    async def forget(fleet):
        await asyncio.sleep(200)
        (gateway,) = fleet.gateways
        gateway.queue.door.working_set = WorkingSet()
        gateway.queue.set_ranks(gateway.ranks)
        await asyncio.Event().wait()

    result = simulate([Agents(count=24)], beside=forget)
    assert result.refused == 0 and result.least_share > 0


@pytest.mark.parametrize(
    "other",
    [Agents(2, Tenant("urgent", priority=1)), Agents(2, Tenant("light")), Agents(2, opening_tokens=200, turns=1)],
)
def test_a_priority_key_a_light_key_and_short_requests_do_not_wait_behind_a_crowd(other):
    result = simulate([Agents(count=24), other])
    assert result.longest_wait > 45 and max(result.waits_by_group[1]) < 15
