"""The rules that choose a replica. To add one, name it in `table.Policy` and give its function in `POLICIES`."""

import math
import time
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from lockgate.routing.prefix_index import stable_hash
from lockgate.routing.replica import Replica
from lockgate.table import Policy

RAMP_SECONDS = 30

# `cache_aware` prices a replica in prompt tokens of waiting.
# A token that is prefilled again delays this request, and also pauses every stream that the replica is decoding.
MISS_PRICE = 24
# Grows with the square of a replica's excess load, so that a popular prefix is copied to more replicas.
CROWDING_PRICE = 512
# Gateways that decide in the same instant would all pick the same idle replica, so each favours its own share.
FOREIGN_SHARE_PRICE = 0.5


class Query(Struct, frozen=True, gc=False):
    """What a rule may know of a request."""

    tokens: int
    prefix_keys: Sequence[int]
    session: bytes | None

    def uncached_on(self, replica: Replica) -> int:
        if not self.prefix_keys:
            return self.tokens
        # An engine always computes the last token.
        return self.tokens - replica.index.cached_tokens(self.prefix_keys) or 1


Rule = Callable[[Sequence[Replica], Query], Replica]
"""The replicas come in an order that turns with every request, so a rule spreads ties by taking the first."""


def _loads(replicas: Sequence[Replica]) -> list[int]:
    """A new replica starts as if it had the mean load, which fades. Being empty, it would else get everything."""
    loads = [replica.running + replica.remote_running for replica in replicas]
    mean, ramp_began = sum(loads) / len(loads), time.monotonic() - RAMP_SECONDS
    for position, replica in enumerate(replicas):
        if replica.ready_since > ramp_began:
            # In whole requests, so that replicas which came up together stay tied.
            loads[position] += int(mean * (replica.ready_since - ramp_began) / RAMP_SECONDS)
    return loads


def round_robin(replicas: Sequence[Replica], query: Query) -> Replica:
    return replicas[0]


def least_load(replicas: Sequence[Replica], query: Query) -> Replica:
    loads = _loads(replicas)
    return replicas[loads.index(min(loads))]


def cache_aware(replicas: Sequence[Replica], query: Query) -> Replica:
    loads = _loads(replicas)
    uncached = list(map(query.uncached_on, replicas)) if query.prefix_keys else [query.tokens] * len(replicas)
    lightest, new_tokens = min(loads), min(uncached)
    # New tokens must be prefilled somewhere: best where that pauses the fewest streams.
    pause_price = new_tokens / (sum(loads) / len(loads) + 1)
    crowding_price = CROWDING_PRICE / (lightest + 1)
    best, best_price = replicas[0], math.inf
    for position, replica in enumerate(replicas):
        excess = loads[position] - lightest
        price = (pause_price + crowding_price * excess) * excess
        price += replica.queued_prefill + MISS_PRICE * uncached[position]
        if replica.in_foreign_share:
            price += FOREIGN_SHARE_PRICE * new_tokens
        if price < best_price:
            best, best_price = replica, price
    return best


def session(replicas: Sequence[Replica], query: Query) -> Replica:
    """Rendezvous hashing: all gateways agree, and a session moves only if its replica goes or a new one wins it."""
    if not query.session:
        return cache_aware(replicas, query)
    key = stable_hash(query.session)
    return max(replicas, key=lambda replica: hash((key, replica.name_hash, key)))


POLICIES: Mapping[Policy, Rule] = {
    "cache-aware": cache_aware,
    "least-load": least_load,
    "round-robin": round_robin,
    "session": session,
}
