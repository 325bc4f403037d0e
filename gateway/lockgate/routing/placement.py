"""Chooses the replica for one attempt."""

from collections.abc import Sequence

from msgspec import Struct

from lockgate.routing.replica import Lease, Replica
from lockgate.table import Policy


class Demand(Struct, frozen=True):
    prompts: Sequence[list[int]]
    width: int
    """How many candidates it runs."""
    cache_salt: str | None
    adapter: str | None
    session: bytes | None
    near: str | None = None


class Placement:
    """One for each backend."""

    def __init__(self) -> None:
        self.policy: Policy = "cache-aware"

    async def lease(self, replicas: Sequence[Replica], demand: Demand) -> Lease:
        """`replicas` is not empty, and all of them could serve the demand."""
        replica = min(replicas, key=lambda replica: (replica.name != demand.near, replica.running))
        return Lease(replica, demand.width, sum(map(len, demand.prompts)))
