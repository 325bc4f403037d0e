"""Chooses the replica for one attempt, and the moment.

An engine prefills in order of arrival, so a request that is sent behind a long prompt waits for all of it. Under the
cache-aware policy such a request is briefly held here instead. It then goes to whichever good replica frees up first,
and the cheapest prompts go first.
"""

import asyncio
import itertools
import random
from bisect import insort
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct

from lockgate.routing.policies import MISS_PRICE, POLICIES, Query
from lockgate.routing.prefix_index import prefix_keys
from lockgate.routing.replica import Lease, OnChange, Replica
from lockgate.table import Policy

# After this long a request is sent whatever its replica is doing, so holding costs an overloaded engine no throughput.
MAX_HOLD_SECONDS = 1.0
# A held request ranks as if it had come a second later for each this many uncached tokens.
TOKENS_PER_SECOND_OF_RANK = 12_500
# Prompts that are this short in sum are better prefilled together.
BATCH_TOKENS = 4096
# A long prompt lets such a batch finish first, since joining it would delay it; but not an endless series of them.
COURTESY_SECONDS = 0.2
# Holding shorter prompts would cost more than it saves.
MIN_HELD_TOKENS = 256


class Demand(Struct, frozen=True):
    prompts: Sequence[list[int]]
    width: int
    """How many candidates it runs."""
    cache_salt: str | None
    adapter: str | None
    session: bytes | None
    near: str | None = None


@dataclass(eq=False)
class _Held:
    replicas: Sequence[Replica]
    query: Query
    width: int
    since: float
    rank: float
    favourite: Replica
    granted: asyncio.Future[Lease | None]


class Placement:
    """One for each backend."""

    def __init__(self, publish: OnChange) -> None:
        self.policy: Policy = "cache-aware"
        self._publish = publish
        self._turns = itertools.count(random.randrange(2**16))
        self._held: list[_Held] = []

    async def lease(self, replicas: Sequence[Replica], demand: Demand) -> Lease | None:
        """`replicas` is not empty, and all of them could serve the demand. None if all left while it was held."""
        keys = prefix_keys(demand.prompts[0], demand.cache_salt, demand.adapter)
        query = Query(sum(map(len, demand.prompts)), keys, demand.session)
        if demand.near:
            replicas = [each for each in replicas if each.name == demand.near and each.has_room] or replicas
        replica = self._choose(replicas, query)
        if self._may_hold(replica, query) and not _can_start(replica, query, 0):
            return await self._hold(replicas, query, demand.width, replica)
        return self._grant(replica, query, demand.width)

    def reconsider(self, freed: Replica) -> None:
        """Sends the held requests that can start now that this replica has less to prefill."""
        for held in self._held:
            if freed.queued_prefill > BATCH_TOKENS:
                return
            extra_tokens = held.query.uncached_on(freed) - held.query.uncached_on(held.favourite)
            # Spares a full choice for each request that waits for the replica that has its prefix.
            if MISS_PRICE * extra_tokens <= held.favourite.queued_prefill:
                self._offer(held, overdue=False)

    def _choose(self, replicas: Sequence[Replica], query: Query) -> Replica:
        if len(replicas) == 1:
            return replicas[0]
        roomy = [replica for replica in replicas if replica.has_room] or list(replicas)
        turn = next(self._turns) % len(roomy)
        return POLICIES[self.policy](roomy[turn:] + roomy[:turn], query)

    def _may_hold(self, replica: Replica, query: Query) -> bool:
        if query.tokens < MIN_HELD_TOKENS or self.policy != "cache-aware":
            return False
        # An engine with several ranks prefills several prompts at once, and embeddings are all about throughput.
        return replica.info.ranks == 1 and not replica.info.embeds

    def _grant(self, replica: Replica, query: Query, width: int) -> Lease:
        lease = Lease(replica, width, query.uncached_on(replica), query.prefix_keys, self._on_less_load)
        self._record(replica, query.prefix_keys)
        return lease

    def _on_less_load(self, replica: Replica, prefix_keys: Sequence[int]) -> None:
        self._record(replica, prefix_keys)
        if self._held:
            self.reconsider(replica)

    def _record(self, replica: Replica, prefix_keys: Sequence[int]) -> None:
        if prefix_keys:
            replica.index.add(prefix_keys)
        self._publish(replica, prefix_keys)

    async def _hold(self, replicas: Sequence[Replica], query: Query, width: int, favourite: Replica) -> Lease | None:
        loop = asyncio.get_running_loop()
        rank = loop.time() + query.uncached_on(favourite) / TOKENS_PER_SECOND_OF_RANK
        held = _Held(replicas, query, width, loop.time(), rank, favourite, loop.create_future())
        insort(self._held, held, key=lambda held: held.rank)
        deadline = loop.call_later(MAX_HOLD_SECONDS, lambda: self._offer(held, overdue=True))
        try:
            return await held.granted
        except asyncio.CancelledError:
            # The client may leave between the grant and this task's next turn.
            if not held.granted.cancelled() and (lease := held.granted.result()):
                lease.release()
            raise
        finally:
            deadline.cancel()
            self._held.remove(held)

    def _offer(self, held: _Held, *, overdue: bool) -> None:
        if held.granted.done():
            return
        if not (replicas := [each for each in held.replicas if each.state == "ready" and not each.retired]):
            held.granted.set_result(None)
            return
        held.favourite = self._choose(replicas, held.query)
        if overdue or _can_start(held.favourite, held.query, held.granted.get_loop().time() - held.since):
            held.granted.set_result(self._grant(held.favourite, held.query, held.width))


def _can_start(replica: Replica, query: Query, waited: float) -> bool:
    own_tokens = query.uncached_on(replica) if waited < COURTESY_SECONDS else 0
    return not replica.queued_prefill or replica.queued_prefill + own_tokens <= BATCH_TOKENS
