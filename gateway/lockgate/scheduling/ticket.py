"""A request's standing in the queues."""

import time
from collections.abc import Sequence

from lockgate.replicas.rank import Rank
from lockgate.replicas.replica import Replica
from lockgate.tenants import Tenant

# A request is prepared again for an idler cohort no more often than this.
MAX_SWITCHES = 2


class Ticket:
    """What the queues know of a request, through all its waits and attempts."""

    __slots__ = (
        "arrived",
        "earlier_tip",
        "failed_on",
        "is_fair_sample",
        "last_backend",
        "shunned",
        "switches_left",
        "tenant",
        "waited_seconds",
    )

    def __init__(self, tenant: Tenant) -> None:
        self.tenant = tenant
        self.arrived = time.monotonic()
        self.waited_seconds = 0.0
        self.last_backend: str | None = None
        """The backend that last granted it a reservation. There it has had its wait, and goes before all others."""
        self.failed_on: list[Replica] = []
        self.shunned: Sequence[Replica] | None = None
        """The replicas that have lately failed requests like it. None while its backend has had no failure."""
        self.is_fair_sample = False
        """Whether its last replica is known to be the gateway's free choice, not one that the client aimed at."""
        self.earlier_tip: int | None = None
        """Names the turn of a conversation that it continues."""
        self.switches_left = MAX_SWITCHES

    def prefers(self, ranks: list[Rank]) -> list[Rank]:
        """Leaves out the replicas that failed it, failed its like, or say that they are full, while any remain."""
        if len(ranks) == 1:
            return ranks
        for unwanted in (self.failed_on, self.shunned):
            if unwanted:
                ranks = [rank for rank in ranks if rank.replica not in unwanted] or ranks
        return [rank for rank in ranks if not rank.fullness.is_full] or ranks
