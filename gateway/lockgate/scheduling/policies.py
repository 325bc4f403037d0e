"""The rules that choose a rank. To add one, name it in `table.Policy` and give its function in `POLICIES`."""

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
# A second of streaming matters this much beside a second before the first token. No more steps than this are priced.
STREAM_WEIGHT = 0.05
PRICED_STEPS = 500
# Speeds within this factor count as equal, or noise would draw a quiet model's prompts all to one cache.
ALIKE_SPEEDS = 1.15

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
    prices = []
    for position, rank in enumerate(ranks):
        excess = loads[position] - lightest
        price = (pause_price + crowding_price * excess) * excess + MISS_PRICE * (uncached[position] - new_tokens)
        if rank.load.total.prefill_tokens:
            price += rank.load.run.tokens_left(rank.load.total.prefill_tokens)
        if rank.in_foreign_share:
            price += FOREIGN_SHARE_PRICE * new_tokens
        prices.append(price)
    # The shortest prompts are spread well enough by the number that run, and must cost the gateway little.
    if demand.prefix_keys:
        prices = _in_seconds([new_tokens + price for price in prices], ranks, demand)
    return ranks[prices.index(min(prices))]


def _in_seconds(prices: Sequence[float], ranks: Sequence[Rank], demand: Demand) -> list[float]:
    """Turns prices in tokens into each rank's own time, and adds what the answer loses to slower steps there."""
    rates = [rank.costs.prefill_rate for rank in ranks]
    steps = [rank.costs.step_seconds(rank.load.total.candidates, rank.load.total.cache_tokens) for rank in ranks]
    good_rate = max(rates) / ALIKE_SPEEDS
    good_step = min(steps) * ALIKE_SPEEDS
    weighted_steps = STREAM_WEIGHT * min(demand.max_tokens, PRICED_STEPS)
    return [
        price / min(rate, good_rate) + weighted_steps * max(step, good_step)
        for price, rate, step in zip(prices, rates, steps, strict=True)
    ]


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
