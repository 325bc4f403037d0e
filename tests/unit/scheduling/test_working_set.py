"""The working set's bookkeeping and its plans."""

import random
from collections import Counter
from itertools import pairwise

import pytest

from lockgate.conversations.depth import revised_depth
from lockgate.conversations.outsiders import Outsiders
from lockgate.conversations.rests import Rests
from lockgate.conversations.swaps import Swap, latest_starts, swap_share
from lockgate.conversations.turns import Began, Displaced, Ended, Queued, Returned, tip_of
from lockgate.conversations.working_set import WorkingSet
from lockgate.replicas.prefix_index import prefix_keys
from tests.support.replicas import ranks, text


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
    arrivals = sorted(chance.uniform(0, 60) for _ in range(chance.randrange(1, 90)))
    swaps = [Swap(asked, asked + 60, chance.uniform(0.1, 4)) for asked in arrivals]
    share = swap_share(swaps, engines=2)
    starts = latest_starts(swaps, engines=2, share=share)
    assert all(start + swap.seconds < swap.deadline for start, swap in zip(starts, swaps, strict=True))
    gaps = [later - earlier for earlier, later in pairwise(starts)]
    assert share < 1
    assert all(gap >= swap.seconds / (2 * share) - 1e-9 for gap, swap in zip(gaps, swaps, strict=False))


def queued(wait_id, tenant="ann", priority=0):
    return Queued(wait_id, wait_seconds=60, prefill_seconds=1, tokens=25_000, tenant=tenant, priority=priority)


@pytest.mark.parametrize(
    ("earlier", "later", "is_behind"),
    [
        (queued(1), None, True),
        (None, queued(1), False),
        (queued(1, "bob"), None, True),
        (queued(1, "greedy"), None, False),
        (queued(1, "bob", priority=-1), None, False),
        (None, queued(1, "bob", priority=1), True),
    ],
    ids=["earlier", "later", "another key", "a key with more inside", "a lower priority", "a higher priority"],
)
def test_free_room_is_left_to_the_outsider_that_goes_first_at_any_gateway(earlier, later, is_behind):
    outsiders = Outsiders()
    for each, gateway in ((earlier, "peer"), (queued(0), None), (later, "peer")):
        if each:
            outsiders.add(each, gateway, now=0)
    assert outsiders.is_behind(0, Counter(ann=2, bob=2, greedy=6)) is is_behind


def test_an_outsider_whose_peer_hangs_or_dies_holds_nobody_up():
    outsiders = Outsiders()
    outsiders.add(queued(1), "hangs", now=0)
    outsiders.add(queued(2), "dies", now=30)
    outsiders.add(queued(0), None, now=30)
    outsiders.forget_peer("dies")
    outsiders.forget_overdue(now=61)
    assert (outsiders.is_behind(0, Counter()), outsiders.tokens) == (False, 25_000)


@pytest.mark.parametrize(
    ("expected", "found", "depth"),
    [(0, 40_000, 2.1), (40_000, 0, 1.85), (40_000, 39_000, 2), (40_000, 90_000, 2)],
    ids=["came back cached", "was lost", "as expected", "its long answer was cached too"],
)
def test_the_caches_depth_follows_the_engines_own_counts(expected, found, depth):
    revised = revised_depth(2, history=40_000, expected=expected, found=found, cache_tokens=400_000)
    assert revised == pytest.approx(depth)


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
        began = Began(chance.choice(fleet).name, keys, len(prompt), "ann", 0, working_set.returns.earlier_tip(keys))
        tip = tip_of(keys)
        working_set.apply(chance.choice([began, began, Ended(tip, "ann"), Returned(tip), Displaced(tip)]), "peer")
        assert all(0 <= working_set.used_tokens(rank) <= sum(map(len, prompts)) for rank in fleet)
    working_set.forget_peer("peer")
    working_set.keep_up(float("1e18"))
    assert (len(working_set), [working_set.used_tokens(rank) for rank in fleet]) == (0, [0, 0])
