from collections import Counter
from typing import get_args

import pytest

from lockgate.replicas.prefix_index import prefix_keys
from lockgate.scheduling.policies import POLICIES
from lockgate.scheduling.ticket import Ticket
from lockgate.table import Limits, Policy
from lockgate.tenants import ANONYMOUS
from tests.support.replicas import demand, load_from_peer, queue_for, ranks, running, text


class Router:
    def __init__(self, fleet, policy="cache-aware"):
        self.fleet = fleet
        self.queue = queue_for(fleet, policy)

    async def start(self, ids, **options):
        """A request that has had its first token and runs on."""
        reservation = await self.queue.reserve(Ticket(ANONYMOUS), demand(ids, **options))
        reservation.start_candidates(1)
        return reservation

    async def serve(self, ids, **options):
        reservation = await self.start(ids, **options)
        reservation.release()
        return reservation.rank


def test_every_policy_of_the_table_has_a_rule():
    assert set(POLICIES) == set(get_args(Policy))


async def test_each_conversation_returns_to_the_replica_that_has_its_history():
    router = Router(ranks(4))
    homes = [await router.serve(text(chat, 300)) for chat in range(7)]
    assert len(set(homes)) == 4
    for tokens in 600, 5000:
        assert [await router.serve(text(chat, tokens)) for chat in range(7)] == homes


async def test_chats_that_share_a_long_system_prompt_spread_and_then_stay():
    router, system = Router(ranks(4)), text("system", 2048)
    reservations = [await router.start(system + text(chat, 600)) for chat in range(40)]
    assert all(0 < count <= 13 for count in running(router.fleet))
    for chat, reservation in enumerate(reservations):
        reservation.release()
        assert (await router.start(system + text(chat, 1200))).rank is reservation.rank


async def test_a_prompt_ages_in_the_cache_only_once_its_answer_has_ended():
    (rank,) = ranks(1, cache_tokens=2500)
    router = Router([rank])
    slow = await router.start(text("slow", 1024))
    await router.serve(text("quick", 1024))
    slow.release()
    await router.serve(text("next", 1024))
    assert rank.cache.cached_tokens(prefix_keys(text("slow", 1024), None, None)) == 1024


async def test_a_long_history_outweighs_some_load_and_a_short_one_does_not():
    router = Router(fleet := ranks(2))
    for chat, tokens in enumerate((50_000, 128)):
        await router.serve(text(chat, tokens), near="r0")
    load_from_peer(fleet[0], 10, 5000)
    router.queue.configure("session", Limits())  # The same choice without a session, and no deferring.
    assert await router.serve(text(0, 51_000)) is fleet[0]
    assert await router.serve(text(1, 200)) is fleet[1]


async def test_a_new_prompt_avoids_queued_prefill_even_on_a_replica_with_fewer_streams():
    router = Router(fleet := ranks(2))
    load_from_peer(fleet[0], 10, 30_000)
    load_from_peer(fleet[1], 14, 0)
    assert await router.serve(text(0, 200)) is fleet[1]


async def test_another_tenants_prefix_does_not_attract_a_request():
    router = Router(fleet := ranks(2))
    await router.serve(text(0, 5000), salt="a", near="r0")
    load_from_peer(fleet[0], 1, 0)
    assert await router.serve(text(0, 5000), salt="a") is fleet[0]
    assert await router.serve(text(0, 5000), salt="b") is fleet[1]


@pytest.mark.parametrize("policy", ["cache-aware", "least-load"])
@pytest.mark.parametrize(("age", "least", "most"), [(0, 1, 15), (3600, 20, 20)])
async def test_a_new_replica_is_ramped_in_instead_of_stampeded(policy, age, least, most):
    old, (new,) = ranks(3), ranks(1, age=age, prefix="new")
    for rank in old:
        load_from_peer(rank, 40, 0)
    router = Router([*old, new], policy)
    for number in range(20):
        await router.start([number])
    assert least <= new.load.own.candidates <= most


@pytest.mark.parametrize("policy", get_args(Policy))
async def test_a_full_replica_is_passed_over(policy):
    router = Router(fleet := ranks(3, capacity=2), policy)
    for _ in range(6):
        await router.start(text(0, 5000), session=b"one", near="r0")
    assert running(fleet) == [2, 2, 2]


async def test_round_robin_ignores_cache_and_load():
    router = Router(fleet := ranks(3), "round-robin")
    load_from_peer(fleet[0], 100, 20_000)
    assert Counter([await router.serve(text(0, 1000)) for _ in range(9)]) == dict.fromkeys(fleet, 3)


async def test_least_load_counts_other_gateways_requests():
    router = Router(fleet := ranks(2), "least-load")
    load_from_peer(fleet[0], 4, 0)
    for _ in range(6):
        await router.start(text(0, 1000))
    assert running(fleet) == [1, 5]


async def test_gateways_agree_on_sessions_and_only_a_lost_replicas_sessions_move():
    async def homes(fleet):
        router = Router(fleet, "session")
        return [(await router.serve([1], session=b"user-%d" % number)).name for number in range(400)]

    before, after = await homes(ranks(4)), await homes(ranks(3)[::-1])
    assert min(Counter(before).values()) > 70
    assert {old for old, new in zip(before, after, strict=True) if old != new} == {"r3"}
