"""An engine is given what it has the memory and the time for."""

import asyncio
import random
import statistics
from collections import Counter
from unittest.mock import Mock

import pytest

from lockgate import fading
from lockgate.errors import Unavailable
from lockgate.replicas.claims import Precedence
from lockgate.replicas.load import Share
from lockgate.scheduling import shedding
from lockgate.scheduling.shedding import Shedding
from lockgate.tenants import Tenant
from tests.support.replicas import ask, queue_for, ranks, settle, text


async def how_many_run(queue, prompts, **options):
    running = 0
    for prompt in prompts:
        task = await ask(queue, prompt, **options)
        if not task.done():
            task.cancel()
            break
        task.result().start_candidates(1)
        running += 1
    return running


async def test_prompts_are_let_in_as_far_as_the_cache_holds_them():
    queue = queue_for(ranks(1, cache_tokens=100_000))
    assert await how_many_run(queue, (text(seed, 10_000) for seed in range(20))) == 9


async def test_a_shared_prefix_takes_its_room_once():
    queue, system = queue_for(ranks(1, cache_tokens=30_000)), text("system", 10_240)
    assert await how_many_run(queue, (system + text(seed, 1024) for seed in range(30))) == 17


async def test_an_open_ended_answer_is_priced_as_a_typical_one_and_a_certain_one_in_full():
    def queue():
        return queue_for(ranks(1, cache_tokens=131_072))

    assert await how_many_run(queue(), [[1]] * 100, max_tokens=131_000) == 100
    assert await how_many_run(queue(), [[1]] * 100, max_tokens=30_000, min_tokens=30_000) == 4


async def test_an_answer_that_outgrows_its_price_keeps_newcomers_out():
    queue = queue_for(ranks(1, cache_tokens=10_000))
    long = await (await ask(queue, max_tokens=9900))
    long.start_candidates(1)
    long.decoded(9000, now=0)
    newcomer = await ask(queue, text(0, 500))
    assert not newcomer.done()
    long.release()
    assert await newcomer


async def test_a_request_that_needs_a_whole_engine_keeps_one_replica_from_other_keys_and_not_all():
    fleet = ranks(3, cache_tokens=100_000)
    queue = queue_for(fleet, "least-load")
    running = [await (await ask(queue, tenant=Tenant("busy"))) for _ in range(3)]
    whole = await ask(queue, tenant=Tenant("greedy"), max_tokens=99_000, min_tokens=99_000)
    others = [await ask(queue, tenant=Tenant("other")) for _ in range(10)]
    assert all(task.done() for task in others) and not whole.done()

    (kept,) = set(fleet) - {task.result().rank for task in others}
    next(each for each in running if each.rank is kept).release()
    assert (await whole).rank is kept


async def test_long_prompts_go_one_at_a_time_and_the_streams_get_a_rest_between_them():
    (rank,) = ranks(1)
    queue = queue_for([rank], "least-load")
    first, second = [await ask(queue, text(seed, 60_000)) for seed in (0, 1)]
    await asyncio.sleep(0.01)
    assert (first.done(), second.done()) == (True, False)
    first.result().start_candidates(1)
    assert rank.load.own.candidates == 1
    assert (await second).rank.load.own.candidates == 2


async def test_work_that_only_the_engine_reports_takes_room_and_work_that_has_just_ended_does_not():
    (rank,) = ranks(1, capacity=4)
    queue = queue_for([rank])
    for reservation in [await (await ask(queue)) for _ in range(4)]:
        reservation.release()
    rank.load.set_reported(Share(candidates=4))
    assert rank.load.total == Share()
    rank.load.set_reported(Share(candidates=3))
    assert await how_many_run(queue, [[1]] * 4) == 1


async def test_a_request_yields_to_a_more_deserving_one_at_another_gateway():
    (rank,) = ranks(1)
    queue = queue_for([rank])
    rank.claims.set_peer(
        "peer", Precedence(is_new=True, negated_priority=-1, is_not_resident=True, running=5, gateway="peer")
    )
    low, high = [await ask(queue, tenant=Tenant("key", priority=priority)) for priority in (0, 2)]
    assert (low.done(), high.done()) == (False, True)
    rank.claims.set_peer("peer", None)
    queue.serve()
    assert await low


@pytest.mark.parametrize("seed", range(20))
async def test_whatever_happens_to_requests_all_load_is_given_back(seed):
    rng, fleet = random.Random(seed), ranks(3, capacity=12, cache_tokens=20_000)
    queue, tasks, running = queue_for(fleet, max_queued_requests=10), [], []
    for _ in range(150):
        if rng.random() < 0.5:
            prompt, tenant = text(rng.randrange(4), rng.randrange(1, 6000)), Tenant(rng.choice("abc"))
            tasks.append(await ask(queue, prompt, tenant, candidates=rng.randrange(1, 5), max_tokens=500))
        elif running:
            reservation = rng.choice(running)
            step = rng.randrange(4)
            if step == 0:
                running.remove(reservation)
                reservation.release()
            elif step == 1:
                reservation.decoded(rng.randrange(900), now=0)
            else:
                (reservation.start_candidates if step == 2 else reservation.end_candidates)(1)
        await settle()
        for task in [task for task in tasks if task.done()]:
            tasks.remove(task)
            if not isinstance(task.exception(), Unavailable):
                running.append(task.result())
    for task in tasks:
        task.cancel()
    await settle()
    for reservation in running:
        reservation.release()
    assert [(each.load.own, each.load.total, each.load.starting) for each in fleet] == [(Share(), Share(), 0)] * 3
    assert (queue.running, queue.waiting) == (0, 0)


def waits_under(monkeypatch, arrivals_at, seconds, *, endings_at=lambda second: 10, running=100):
    """Gives each second's longest wait in a line, the refusals, and the time-outs."""
    clock = Mock(return_value=0)
    for module in (fading, shedding):
        monkeypatch.setattr(module, "time", Mock(monotonic=clock))
    rule, line, waits, refused, timed_out = Shedding(), [], [], 0, 0
    for now in range(seconds):
        clock.return_value = now
        for _ in range(arrivals_at(now)):
            longest_wait = now - line[0] if line else 0
            if rule.refuses("key", ahead=len(line), running=running, longest_wait=longest_wait, queue_seconds=60):
                refused += 1
            else:
                line.append(now)
        waits.append(now - line[0] if line else 0)
        for _ in line[: endings_at(now)]:
            rule.granted("key")
        del line[: endings_at(now)]
        while line and now - line[0] >= 60:
            rule.timed_out("key")
            timed_out += 1
            del line[0]
    return waits, refused, timed_out


def test_a_burst_that_can_be_served_in_time_is_not_refused(monkeypatch):
    waits, refused, timed_out = waits_under(monkeypatch, lambda second: 500 if second == 0 else 1, 100)
    assert (max(waits), refused, timed_out) == (49, 0, 0)


def test_a_burst_behind_long_answers_is_not_judged_by_the_first_few_that_end(monkeypatch):
    """An engine's 256 answers began together and take about 30 s, but for a few short ones."""
    waits, refused, timed_out = waits_under(
        monkeypatch,
        lambda second: 200 if second == 0 else 1,
        100,
        endings_at=lambda second: 25 if second >= 25 else 1,
        running=256,
    )
    assert max(waits) < 40 and (refused, timed_out) == (0, 0)


def test_a_lasting_overload_is_refused_at_the_door_and_leaves_no_backlog(monkeypatch):
    waits, refused, timed_out = waits_under(monkeypatch, lambda second: 30 if second < 300 else 7, 340)
    assert refused > 5000 and timed_out < 100
    assert statistics.median(waits[150:300]) <= 7 and max(waits[330:]) == 0
    # The door opens for a moment now and then.
    assert max(waits[150:300]) <= 14


def test_an_overload_outlasts_a_moment_in_which_its_short_line_is_empty(monkeypatch):
    clock = Mock(return_value=0)
    for module in (fading, shedding):
        monkeypatch.setattr(module, "time", Mock(monotonic=clock))
    rule = Shedding()

    def refuses(ahead):
        return rule.refuses("key", ahead=ahead, running=100, longest_wait=1, queue_seconds=60)

    rule.timed_out("key")
    assert [refuses(0), refuses(10)] == [False, False], "one time-out is no lasting overload"
    rule.timed_out("key")
    clock.return_value = 7
    assert [refuses(10), refuses(0), refuses(10)] == [True, False, True]
    clock.return_value = 14
    assert [refuses(0), refuses(10)] == [False, False]


@pytest.mark.parametrize("retry_seconds", [1, 2])
def test_clients_who_retry_are_all_let_in_again_once_the_line_can_hold_them(monkeypatch, retry_seconds):
    """A burst begins an overload. After it, 260 clients each keep one request waiting: 26 s of work."""
    clock = Mock(return_value=0)
    for module in (fading, shedding):
        monkeypatch.setattr(module, "time", Mock(monotonic=clock))
    rule, line, due, refused_at = Shedding(), [], Counter({0: 200}), set()
    rule.timed_out("key")
    line += [0] * 60
    for now in range(200):
        clock.return_value = now
        for _ in line[:10]:
            rule.granted("key")
            due[now] += 1
        del line[:10]
        for _ in range(due[now]):
            longest_wait = now - line[0] if line else 0
            if rule.refuses("key", ahead=len(line), running=100, longest_wait=longest_wait, queue_seconds=60):
                due[now + retry_seconds] += 1
                refused_at.add(now)
            else:
                line.append(now)
    assert 50 < max(refused_at) <= 60 and len(line) == 260
