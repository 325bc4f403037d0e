"""Once a working set is kept, it makes nobody wait or crowd together without need."""

import asyncio
import random
import time
from collections import deque
from contextlib import suppress

import pytest

from lockgate.errors import Unavailable
from lockgate.replicas.load import Share
from lockgate.scheduling.door import Standing
from lockgate.scheduling.ticket import Ticket
from lockgate.table import Limits
from lockgate.tenants import ANONYMOUS, Tenant
from tests.support.replicas import demand, queue_for, ranks, settle, text
from tests.support.simulation.clock import run_in_virtual_time


async def queue_that_keeps_room(fleet, **limits):
    """One agent has shown it that conversations return."""
    queue = queue_for(fleet, **limits)
    for turn in range(20):
        reservation = await queue.reserve(Ticket(ANONYMOUS), demand(text("agent", 3000 + 600 * turn), max_tokens=100))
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
            answers.append(await queue.reserve(ticket, demand([*text("system", 5000), number], max_tokens=100)))
            answers[-1].start_candidates(1)
            assert ticket.waited_seconds < 1
            await asyncio.sleep(0.1)

    run_in_virtual_time(run())


@pytest.mark.parametrize("limits", [{"max_queued_requests": 0}, {"queue_seconds": 0}], ids=str)
def test_a_conversation_that_may_not_wait_is_sent_to_an_engine_with_room(limits):
    async def run():
        queue = await queue_that_keeps_room(ranks(2, cache_tokens=30_000, capacity=1), **limits)
        for seed in range(6):
            (await queue.reserve(Ticket(ANONYMOUS), demand(text(seed, 20_000), max_tokens=100))).release()
        resident = await queue.reserve(Ticket(ANONYMOUS), demand(text(6, 20_000), max_tokens=100))
        resident.release()
        at_its_home = await queue.reserve(Ticket(ANONYMOUS), demand([1], near=resident.replica.name))
        next_turn = await queue.reserve(Ticket(ANONYMOUS), demand(text(6, 21_000), max_tokens=100))
        assert at_its_home.rank is resident.rank is not next_turn.rank

    run_in_virtual_time(run())


def test_a_new_key_whose_requests_do_not_return_soon_stops_waiting_for_a_small_working_set():
    async def run():
        fleet = ranks(1)
        queue = await queue_that_keeps_room(fleet)
        batch = Tenant("batch")
        for seed in range(25):
            (await queue.reserve(Ticket(batch), demand(text(seed, 5000), max_tokens=100))).release()
            await asyncio.sleep(0.2)
        assert queue.door.working_set.is_active
        long = demand(text(99, 9000))
        return [queue.door.greet(Ticket(key), long, fleet, is_refusing=False) for key in (batch, ANONYMOUS)]

    assert run_in_virtual_time(run()) == [Standing.ORDINARY, Standing.OUTSIDER]


@pytest.mark.parametrize("seed", range(6))
def test_every_wait_ends_and_no_room_leaks_while_ranks_settings_and_clients_come_and_go(seed):
    chance = random.Random(seed)
    fleet = ranks(3, cache_tokens=30_000, capacity=4)
    for rank in fleet:
        rank.costs.prefill_rate = 2000
    keys = [ANONYMOUS, Tenant("other"), Tenant("urgent", priority=1)]
    conversations = [text(number, 12_000) for number in range(20)]

    async def client(queue):
        key = chance.choice(keys)
        conversation = chance.choice(conversations)
        ticket = Ticket(key)
        with suppress(Unavailable):
            for tokens in range(chance.randrange(5000, 11_000), 12_000, 1500):
                is_retry = chance.random() < 0.1
                ticket = ticket if is_retry else Ticket(key)
                await asyncio.sleep(chance.uniform(0, 0.5))
                if reservation := await queue.reserve(ticket, demand(conversation[:tokens], max_tokens=100)):
                    try:
                        await asyncio.sleep(0.2)
                        reservation.start_candidates(1)
                        await asyncio.sleep(chance.uniform(0, 2))
                    finally:
                        reservation.release()

    async def run():
        queue = await queue_that_keeps_room(fleet)
        errors = []
        asyncio.get_running_loop().set_exception_handler(lambda loop, context: errors.append(context))
        clients = []
        most_outside = 0
        for step in range(120):
            clients.append(asyncio.create_task(client(queue)))
            await asyncio.sleep(chance.uniform(0, 1.5))
            most_outside = max(most_outside, queue.door.outsiders)
            if step % 5 == 0:
                chance.choice(clients[-10:]).cancel()
            if step % 17 == 16:
                queue.set_ranks(chance.sample(fleet, chance.randint(0, 3)))
            if step % 23 == 22:
                limits = Limits(queue_seconds=chance.choice([0, 5, 60]), max_queued_requests=chance.choice([3, 99]))
                queue.configure(chance.choice(["cache-aware", "cache-aware", "least-load"]), limits)
        ended, _ = await asyncio.wait(clients, timeout=400)
        assert [each.result() for each in ended if not each.cancelled()] and len(ended) == len(clients)
        assert most_outside and not errors
        working_set = queue.door.working_set
        working_set.keep_up(time.monotonic() + 60)
        assert (queue.waiting, queue.running, len(working_set), working_set.outsiders.tokens) == (0, 0, 0, 0)
        assert all(rank.load.total == Share() for rank in fleet)

    run_in_virtual_time(run())
