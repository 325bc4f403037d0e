"""The order in which queued requests are admitted."""

import asyncio

import pytest

from lockgate.errors import Unavailable
from lockgate.scheduling.room import STARTING_PER_RANK
from lockgate.scheduling.ticket import Ticket
from lockgate.tenants import Tenant
from tests.support.replicas import ask, queue_for, ranks, running, settle

HEAVY, LIGHT, URGENT = Tenant("heavy"), Tenant("light"), Tenant("urgent", priority=1)


def admitted(task):
    return task.done() and not task.exception()


async def test_priority_goes_first_and_then_the_key_with_the_least_running():
    queue = queue_for(ranks(1, capacity=3))
    first = [await ask(queue, tenant=HEAVY) for _ in range(3)]
    waiting = [await ask(queue, tenant=tenant) for tenant in (HEAVY, HEAVY, LIGHT, URGENT)]
    steps = []
    for task in first:
        task.result().release()
        await settle()
        steps.append([admitted(each) for each in waiting])
    assert steps == [[False, False, False, True], [False, False, True, True], [True, False, True, True]]


async def test_a_heavy_key_that_fills_the_queue_gives_way_to_a_light_one():
    queue = queue_for(ranks(1, capacity=1), max_queued_requests=3)
    _, *heavy = [await ask(queue, tenant=HEAVY) for _ in range(4)]
    with pytest.raises(Unavailable):
        await (await ask(queue, tenant=HEAVY))

    light = await ask(queue, tenant=LIGHT)

    with pytest.raises(Unavailable, match="queue"):
        await heavy[-1]
    assert (queue.waiting, light.done()) == (3, False)


async def test_requests_wait_here_and_not_in_the_engine_while_many_have_had_no_token():
    queue = queue_for(ranks(1, capacity=10_000))
    first, *_, last = [await ask(queue, tenant=HEAVY) for _ in range(STARTING_PER_RANK + 1)]
    assert not admitted(last)
    first.result().start_candidates(1)
    await settle()
    assert admitted(last)


async def test_however_requests_leave_nothing_stays_counted():
    (rank,) = fleet = ranks(1, capacity=2)
    queue = queue_for(fleet, max_queued_requests=3)
    tasks = [await ask(queue, tenant=tenant, candidates=2) for tenant in (HEAVY, HEAVY, HEAVY, HEAVY, LIGHT)]
    for index in (1, 0, 3, 4, 2):
        if not tasks[index].cancel() and admitted(tasks[index]):
            tasks[index].result().release()
        await settle()
    assert (queue.running, queue.waiting, rank.load.starting) == (0, 0, 0)
    assert admitted(await ask(queue, tenant=LIGHT))


async def test_each_candidate_gives_its_place_back_as_it_ends():
    queue = queue_for(fleet := ranks(1, capacity=40))
    batch = await (await ask(queue, tenant=HEAVY, candidates=40))
    waiting = [await ask(queue, tenant=URGENT) for _ in range(3)]
    batch.end_candidates(2)
    await settle()
    assert [admitted(each) for each in waiting] == [True, True, False]
    batch.release()
    assert running(fleet) == [3]


async def test_those_who_wait_for_a_replica_are_woken_and_displaced_by_the_same_rule():
    queue, woken = queue_for([], max_queued_requests=3), []

    async def wait(tenant):
        woken.append((tenant.name, await queue.wait_for_replica(Ticket(tenant), 60)))

    async with asyncio.TaskGroup() as tasks:
        for tenant in (HEAVY, HEAVY, HEAVY, LIGHT, URGENT):
            tasks.create_task(wait(tenant))
            await settle()
        queue.wake()
    assert woken[:3] == [("heavy", False), ("heavy", False), ("urgent", True)]
    assert sorted(woken[3:]) == [("heavy", True), ("light", True)]


async def test_a_full_replica_does_not_keep_requests_from_another_that_they_alone_can_use():
    plain, tuned = fleet = ranks(2, capacity=1)
    tuned.replica.adapters = {"sql"}
    queue = queue_for(fleet)
    _, blocked = [await ask(queue, tenant=URGENT, adapter="sql") for _ in range(2)]
    assert (await (await ask(queue, tenant=LIGHT))).rank is plain
    assert not blocked.done()
