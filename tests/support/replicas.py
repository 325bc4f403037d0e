"""Replicas with no engine behind them, for tests of the choice between them."""

import random
import time
from types import SimpleNamespace

from lockgate.routing.placement import Demand
from lockgate.routing.replica import Replica


def replicas(count, *, cache_tokens=1_000_000, capacity=1000, age=3600, embeds=False, ranks=1, prefix="r"):
    made = [Replica(f"{prefix}{number}", "http://unused", transport=None) for number in range(count)]
    for replica in made:
        replica.info = SimpleNamespace(cache_tokens=cache_tokens, embeds=embeds, ranks=ranks)
        replica.capacity = capacity
        replica.mark_ready()
        replica.ready_since = time.monotonic() - age
    return made


def text(seed, tokens):
    """Token ids that depend only on the seed; a longer text begins with the shorter."""
    return random.Random(seed).choices(range(50_000), k=tokens)


def demand(ids, *, salt=None, adapter=None, session=None, near=None):
    return Demand([ids], 1, salt, adapter, session, near)
