"""The rules that choose a rank. To add one, name it in `table.Policy` and give its function in `POLICIES`."""

import math
import time
from collections.abc import Callable, Mapping, Sequence

from lockgate.replicas.prefix_index import stable_hash
from lockgate.replicas.rank import Rank
from lockgate.scheduling.demand import Demand, Server
from lockgate.table import Policy

RAMP_SECONDS = 30

# `cache_aware` prices a rank in prompt tokens of waiting.
# A token that is prefilled again delays this request, and also pauses every stream that the rank is decoding.
MISS_PRICE = 24
# This price grows with the square of a rank's excess load, so that a popular prefix is copied to more ranks.
CROWDING_PRICE = 512
# Gateways that decide in the same instant would all pick the same idle rank, so each favours its own share.
FOREIGN_SHARE_PRICE = 0.5

Rule = Callable[[Sequence[Rank], Demand], Rank]
"""The ranks come in an order that turns with every request, so a rule spreads ties by taking the first."""


def round_robin(ranks: Sequence[Rank], demand: Demand) -> Rank:
    return ranks[0]


def least_load(ranks: Sequence[Rank], demand: Demand) -> Rank:
    loads = _loads(ranks)
    return ranks[loads.index(min(loads))]


def cache_aware(ranks: Sequence[Rank], demand: Demand) -> Rank:
    """The rank where the request waits least and disturbs others least."""
    loads = _loads(ranks)
    lightest = min(loads)
    uncached = list(map(demand.uncached_on, ranks)) if demand.prefix_keys else [demand.prompt_tokens] * len(loads)
    new_tokens = min(uncached)
    # New tokens must be prefilled somewhere, and the best place is where that pauses the fewest streams.
    pause_price = new_tokens / (sum(loads) / len(loads) + 1)
    crowding_price = CROWDING_PRICE / (lightest + 1)
    best = ranks[0]
    best_price = math.inf
    for position, rank in enumerate(ranks):
        excess = loads[position] - lightest
        price = (pause_price + crowding_price * excess) * excess
        price += rank.load.total.prefill_tokens + MISS_PRICE * uncached[position]
        if rank.in_foreign_share:
            price += FOREIGN_SHARE_PRICE * new_tokens
        if price < best_price:
            best = rank
            best_price = price
    return best


def session(ranks: Sequence[Rank], demand: Demand) -> Rank:
    if not demand.affinity.session:
        return cache_aware(ranks, demand)
    return home_of(demand.affinity.session, ranks)


def home_of(session_id: bytes, servers: Sequence[Server]) -> Server:
    """Rendezvous hashing: all gateways agree, and a session moves only if its home goes or a new one wins it."""
    key = stable_hash(session_id)
    return max(servers, key=lambda server: hash((key, server.name_hash, key)))


def _loads(ranks: Sequence[Rank]) -> list[int]:
    """Each rank's candidates. A new one is given a part of the mean, which fades, or it would get everything."""
    loads = [rank.load.total.candidates for rank in ranks]
    mean = sum(loads) / len(loads)
    ramp_began = time.monotonic() - RAMP_SECONDS
    for position, rank in enumerate(ranks):
        if rank.ready_since > ramp_began:
            # The part is rounded down, so that ranks which came up together stay tied.
            loads[position] += int(mean * (rank.ready_since - ramp_began) / RAMP_SECONDS)
    return loads


POLICIES: Mapping[Policy, Rule] = {
    "cache-aware": cache_aware,
    "least-load": least_load,
    "round-robin": round_robin,
    "session": session,
}
