"""The order in which queued requests are admitted."""

import pytest

from lockgate.errors import Unavailable
from lockgate.routing.admission import STARTING_PER_REPLICA, Admission
from lockgate.tenants import Tenant

HEAVY, LIGHT, URGENT = Tenant("heavy"), Tenant("light"), Tenant("urgent", priority=1)


def admission(capacity):
    queue = Admission("m")
    queue.resize(capacity, replicas=1)
    return queue


def admitted(ticket):
    return ticket.turn is None or (ticket.turn.done() and ticket.turn.result())


async def test_priority_goes_first_and_then_the_key_with_the_least_running():
    queue = admission(3)
    running = [queue.enter(HEAVY, 1, 99) for _ in range(3)]
    waiting = [queue.enter(tenant, 1, 99) for tenant in (HEAVY, HEAVY, LIGHT, URGENT)]
    steps = []
    for ticket in running:
        queue.leave(ticket)
        steps.append([admitted(each) for each in waiting])
    assert steps == [[False, False, False, True], [False, False, True, True], [True, False, True, True]]


async def test_a_heavy_key_that_fills_the_queue_gives_way_to_a_light_one():
    queue = admission(1)
    _, *heavy = [queue.enter(HEAVY, 1, 3) for _ in range(4)]
    with pytest.raises(Unavailable):
        queue.enter(HEAVY, 1, 3)

    light = queue.enter(LIGHT, 1, 3)

    with pytest.raises(Unavailable, match="queue"):
        await queue.wait(heavy[-1].turn, 60)
    assert (queue.queued, light.turn.done()) == (3, False)


async def test_requests_wait_here_and_not_in_the_engine_while_many_have_had_no_token():
    queue = admission(10_000)
    first, *_, last = [queue.enter(HEAVY, 1, 9) for _ in range(STARTING_PER_REPLICA + 1)]
    assert not admitted(last)
    first.first_token()
    assert admitted(last)


async def test_however_requests_leave_nothing_stays_counted():
    queue = admission(2)
    tickets = [queue.enter(tenant, 2, 3) for tenant in (HEAVY, HEAVY, HEAVY, HEAVY, LIGHT)]
    for index in (1, 0, 3, 4, 2):
        queue.leave(tickets[index])
    assert (queue.requests, queue.queued, queue.starting) == (0, 0, 0)
    assert admitted(queue.enter(LIGHT, 1, 0))
