"""Once a working set is kept, it makes nobody wait or crowd together without need."""

import asyncio
import time
from collections import deque

from lockgate.scheduling.ticket import Ticket
from lockgate.tenants import ANONYMOUS
from tests.support.replicas import demand, queue_for, ranks, settle, text
from tests.support.simulation.clock import run_in_virtual_time


async def queue_that_keeps_room(fleet, tenant=ANONYMOUS, **limits):
    """One agent has shown it that conversations return."""
    queue = queue_for(fleet, **limits)
    for turn in range(20):
        reservation = await queue.reserve(Ticket(tenant), demand(text("agent", 3000 + 600 * turn), max_tokens=100))
        reservation.release()
        await asyncio.sleep(1)
    assert queue.door.working_set.is_active
    return queue


def test_outsiders_whose_prompts_were_read_out_of_order_do_not_wait_for_each_other():
    async def run():
        queue = await queue_that_keeps_room(ranks(1))
        prefilling = await queue.reserve(Ticket(ANONYMOUS), demand(text(0, 30_000), max_tokens=100))
        slow_to_read = Ticket(ANONYMOUS)
        await asyncio.sleep(0.01)
        waits = []
        for seed, ticket in enumerate([Ticket(ANONYMOUS), slow_to_read], start=1):
            waits.append(asyncio.create_task(queue.reserve(ticket, demand(text(seed, 8000), max_tokens=100))))
            await settle()
        assert queue.door.outsiders == 2
        prefilling.release()
        began = time.monotonic()
        await asyncio.gather(*waits)
        return time.monotonic() - began

    assert run_in_virtual_time(run()) < 1


def test_short_questions_after_one_long_system_prompt_are_spread_over_the_replicas():
    async def run():
        fleet = ranks(4, capacity=8)
        queue = await queue_that_keeps_room(fleet, queue_seconds=5)
        answers = deque()
        for number in range(100):
            if len(answers) == 24:
                answers.popleft().release()
            ticket = Ticket(ANONYMOUS)
            answers.append(await queue.reserve(ticket, demand(text("system", 5000) + [number], max_tokens=100)))
            answers[-1].start_candidates(1)
            assert ticket.waited_seconds < 1
            await asyncio.sleep(0.1)

    run_in_virtual_time(run())
