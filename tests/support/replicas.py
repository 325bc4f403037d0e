"""Replicas with no engine behind them, and a queue in front of them, for tests of scheduling."""

import asyncio
import random
import time
from types import SimpleNamespace

from lockgate.affinity import Affinity
from lockgate.notifier import Notifier
from lockgate.replicas.load import Share
from lockgate.replicas.replica import Contents, Replica
from lockgate.scheduling.demand import Demand, Needs
from lockgate.scheduling.gauge import TrafficGauge
from lockgate.scheduling.hints import HintFeed
from lockgate.scheduling.queue import Queue
from lockgate.scheduling.ticket import Ticket
from lockgate.table import Limits
from lockgate.tenants import ANONYMOUS

MODEL = object()


def replicas(count, *, cache_tokens=1_000_000, capacity=1000, age=3600, embeds=False, ranks_each=1, prefix="r"):
    made = [Replica(f"{prefix}{number}", transport=None) for number in range(count)]
    for replica in made:
        info = SimpleNamespace(
            cache_tokens=cache_tokens, max_running=capacity, embeds=embeds, ranks=ranks_each, chunk_tokens=None
        )
        replica.mark_ready(Contents(info, MODEL, "weights"))
        replica.limit_candidates(None)
        for each in (replica, *replica.ranks):
            each.ready_since = time.monotonic() - age
    return made


def ranks(count, **options):
    """The ranks of this many replicas."""
    return [rank for replica in replicas(count, **options) for rank in replica.ranks]


def load_from_peer(rank, candidates, prefill_tokens):
    rank.load.set_peer("peer", Share(candidates, prefill_tokens))


def running(fleet):
    return [rank.load.own.candidates for rank in fleet]


def queue_for(fleet, policy="cache-aware", **limits):
    queue = Queue("m", HintFeed(), TrafficGauge(Notifier()))
    # Tests ask in quick succession, and only the simulation has a clock by which to wait for a burst.
    queue._dispatcher.placement.bursts.observe = lambda now: None
    queue.configure(policy, Limits(**limits))
    queue.set_ranks(fleet)
    return queue


def text(seed, tokens):
    """Token ids that depend only on the seed; a longer text begins with the shorter."""
    return random.Random(seed).choices(range(50_000), k=tokens)


def demand(ids, *, candidates=1, salt=None, adapter=None, session=None, near=None, **limits):
    affinity = Affinity(session=session, replica=near)
    return Demand.of(
        [ids], needs=Needs(MODEL, adapter), candidates=candidates, cache_salt=salt, affinity=affinity, **limits
    )


async def settle():
    for _ in range(4):
        await asyncio.sleep(0)


async def ask(queue, ids=(1,), tenant=ANONYMOUS, **options):
    """A task that gives the reservation. It is done at once unless the request has to wait."""
    task = asyncio.create_task(queue.reserve(Ticket(tenant), demand(list(ids), **options)))
    await settle()
    return task
