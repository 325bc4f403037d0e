"""A replica is judged by what it shows of itself, on a clock that the tests move."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest
from msgspec.structs import replace

from lockgate import awake
from lockgate.engine.transport import EngineStatus
from lockgate.errors import EngineLost, EngineSilent, EngineUnreachable, SchedulerSilent
from lockgate.replicas import health, vitals
from lockgate.replicas.load import Share
from lockgate.replicas.replica import Replica
from lockgate.replicas.vitals import Vitals

IDLE = EngineStatus(
    pulses=[1],
    running=0,
    waiting=0,
    prefill_tokens=0,
    cache_tokens=0,
    prefilled_tokens=25_000,
    prefill_steps=4,
    prefill_seconds=1,
    decode_steps=100,
    decode_seconds=2,
)

# This spares the waits between polls.
NO_WAIT = Mock(wait=AsyncMock(), is_set=lambda: False)


@pytest.fixture
def clock(monkeypatch):
    clock = Mock(return_value=1000)
    for module in (awake, health, vitals):
        monkeypatch.setattr(module, "time", Mock(monotonic=clock))
    return clock


async def interrupts(clock, fault, *, streams_flow):
    """Each of five polls fails after four seconds."""
    transport, end = Mock(close=AsyncMock()), clock() + 20
    replica = Replica("r", transport)

    async def is_ready():
        clock.return_value += 4
        if streams_flow:
            replica.vitals.last_frame = clock()
        replica.retired = clock() == end
        raise fault("code", "message")

    transport.is_ready = is_ready
    await asyncio.wait_for(health.Monitor(replica, Mock(), Mock(), "generate", Mock()).run(), 30)
    return transport.interrupt.called


@pytest.mark.parametrize("fault", [EngineSilent, EngineUnreachable], ids=["frozen", "its node is gone"])
async def test_streams_are_ended_only_if_they_are_silent_too(clock, fault):
    assert await interrupts(clock, fault, streams_flow=False)
    assert not await interrupts(clock, fault, streams_flow=True)


def seconds_until_frozen(clock, status_at, chunk_tokens=None):
    evidence = Vitals()
    evidence.chunk_tokens = chunk_tokens
    for second in range(200):
        evidence.observe(status_at(second))
        if evidence.is_frozen:
            return second
        clock.return_value += 1
    return None


@pytest.mark.parametrize(
    ("status_at", "seconds"),
    [
        (lambda second: IDLE, 11),
        (lambda second: replace(IDLE, prefill_tokens=400_000), 11),
        (lambda second: replace(IDLE, pulses=[second, 1]), 11),
        (lambda second: replace(IDLE, pulses=[second // 5]), None),
        (lambda second: replace(IDLE, prefill_tokens=2000, prefill_seconds=250), 60),
        (lambda second: replace(IDLE, prefill_tokens=2000 * (second > 5), prefill_seconds=250), 11),
        (lambda second: replace(IDLE, prefill_tokens=60_000, prefill_steps=1250, prefill_seconds=26), 11),
        (lambda second: None, None),
    ],
    ids=[
        "idle",
        "long queue",
        "one rank",
        "slow steps",
        "one step on a CPU",
        "work came later",
        "only short prompts so far",
        "reports nothing",
    ],
)
def test_a_scheduler_that_stops_is_noticed_and_a_slow_one_is_given_its_time(clock, status_at, seconds):
    assert seconds_until_frozen(clock, status_at) == seconds


def test_a_long_queue_of_prompts_earns_the_patience_of_one_step_only(clock):
    status = replace(IDLE, prefill_tokens=400_000, prefill_seconds=5)
    assert seconds_until_frozen(clock, lambda second: status, chunk_tokens=8192) == 11


def test_a_slow_warm_up_earns_no_patience_once_the_engine_has_shown_its_speed(clock):
    warm = replace(IDLE, prefilled_tokens=6, prefill_steps=1, prefill_seconds=60)
    working = replace(warm, pulses=[2], prefilled_tokens=8000, prefill_seconds=60.4, prefill_tokens=8000)
    assert seconds_until_frozen(clock, lambda second: working if second else warm) == 12


@pytest.mark.parametrize(
    ("change", "is_busy"),
    [
        ({"prefilled_tokens": 33_000}, True),
        ({"decode_steps": 150, "waiting": 1}, True),
        ({"decode_steps": 150}, False),
        ({"decode_steps": 150, "prefilled_tokens": 26_000}, False),
        ({"waiting": 1}, False),
    ],
    ids=["prefills", "has a queue", "decodes all", "does both", "does nothing"],
)
def test_only_work_that_advances_excuses_a_silent_stream(clock, change, is_busy):
    evidence = Vitals()
    evidence.observe(IDLE)
    clock.return_value += 1
    evidence.observe(replace(IDLE, pulses=[2], **change))
    assert evidence.is_busy == is_busy


async def test_no_probe_puts_off_finding_a_scheduler_frozen(clock):
    transport = Mock(close=AsyncMock(), status=AsyncMock(return_value=replace(IDLE, running=1)))
    transport.generate = AsyncMock(side_effect=EngineSilent("code", "message"))
    replica = Replica("r", transport)
    replica.mark_ready(Mock(info=Mock(embeds=False, cache_tokens=1000, ranks=1, chunk_tokens=None)))
    replica.ranks[0].load.add_own(candidates=1, prefill_tokens=0, cache_tokens=0)
    replica.needs_poll = NO_WAIT

    async def is_ready():
        clock.return_value += 1
        return True

    def replica_failed(*_):
        replica.ranks[0].load.add_own(candidates=-1, prefill_tokens=0, cache_tokens=0)
        replica.retired = True

    transport.is_ready = is_ready
    owner = Mock(replica_failed=replica_failed)
    await asyncio.wait_for(health.Monitor(replica, owner, Mock(), "generate", Mock()).run(), 30)
    assert transport.interrupt.called and not transport.generate.called
    assert clock() == 1012


def ready_replica(prefill_tokens=0):
    replica = Replica("r", Mock(close=AsyncMock(), status=AsyncMock(return_value=None)))
    replica.mark_ready(Mock(info=Mock(embeds=False, cache_tokens=1000, ranks=1, chunk_tokens=None)))
    replica.ranks[0].load.set_peer("peer", Share(candidates=1, prefill_tokens=prefill_tokens))
    replica.needs_poll = NO_WAIT
    return replica


async def verdicts(clock, replica, faults):
    """The replica's standing after each poll, which takes five seconds and raises its fault, if it has one."""
    seen = []
    faults = list(faults)

    async def is_ready():
        seen.append("held" if replica.is_on_hold else "in")
        clock.return_value += 5
        fault = faults.pop(0)
        replica.retired = not faults
        if fault:
            raise fault("code", "message")
        return True

    owner = Mock()
    owner.replica_failed.side_effect = lambda *_: setattr(replica, "retired", True)
    replica.transport.is_ready = is_ready
    await asyncio.wait_for(health.Monitor(replica, owner, Mock(), "generate", Mock()).run(), 30)
    last = "held" if replica.is_on_hold else "in"
    return [*seen[1:], "out" if owner.replica_failed.called else last]


async def test_a_long_step_with_no_reports_sends_new_work_to_a_sibling_and_ejects_nothing(clock):
    replica = ready_replica(prefill_tokens=4000)
    replica.vitals.time_prefill(tokens=1000, seconds=5)
    assert await verdicts(clock, replica, [SchedulerSilent] * 4 + [None]) == ["in", "held", "held", "held", "in"]
    assert not replica.transport.interrupt.called


async def test_a_silence_that_its_prompts_do_not_explain_ejects_an_engine_with_no_reports(clock):
    replica = ready_replica(prefill_tokens=4000)
    replica.vitals.time_prefill(tokens=1000, seconds=0.1)
    assert await verdicts(clock, replica, [SchedulerSilent] * 4) == ["in", "out"]
    assert replica.transport.interrupt.called


async def test_a_slow_engine_whose_pulse_is_overdue_gets_no_new_work_after_ten_seconds(clock):
    replica = ready_replica()
    replica.transport.status.return_value = replace(IDLE, prefill_tokens=2000, prefill_seconds=250)
    assert await verdicts(clock, replica, [None] * 4) == ["in", "in", "held", "held"]


async def test_a_poll_whose_connection_breaks_is_repeated_once(clock):
    faults = [EngineLost, None, EngineLost, EngineLost]
    assert await verdicts(clock, ready_replica(), faults) == ["held", "in", "held", "out"]
