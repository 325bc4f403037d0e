"""A replica is judged by what it shows of itself, on a clock that the tests move."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest
from msgspec.structs import replace

from lockgate import awake
from lockgate.engine.transport import EngineStatus
from lockgate.errors import EngineSilent, EngineUnreachable
from lockgate.replicas import health, vitals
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


def seconds_until_frozen(clock, status_at):
    evidence = Vitals()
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
    replica.mark_ready(Mock(info=Mock(embeds=False, cache_tokens=1000, ranks=1)))
    replica.ranks[0].load.add_own(candidates=1, prefill_tokens=0, cache_tokens=0)
    # This spares the waits between polls.
    replica.ejected.set()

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
