"""A request that waits, and the line that it stands in."""

import asyncio
from dataclasses import dataclass
from typing import NamedTuple

from lockgate.replicas.targets import FIRST_TOKEN_SECONDS
from lockgate.scheduling.demand import Demand, Needs
from lockgate.scheduling.door import Standing
from lockgate.scheduling.reservation import Reservation
from lockgate.scheduling.ticket import Ticket


class Line(NamedTuple):
    """Names the waiters that are alike under the rule of `lines.py`, and wait for the same ranks."""

    is_retry: bool
    priority: int
    tenant: str
    needs: Needs | None
    standing: Standing

    @property
    def name(self) -> tuple[str, Standing]:
        """What shedding knows it by. A key's residents may have no line while its other requests are refused."""
        return self.tenant, self.standing


@dataclass(eq=False, slots=True)
class Waiter:
    """One wait of one request."""

    ticket: Ticket
    demand: Demand | None
    """None while the request waits for there to be a replica at all."""
    line: Line
    order: float
    """Lower goes first within a line. It is a moment on `time.monotonic`."""
    result: asyncio.Future[Reservation | Exception | None]
    since: float
    prefill_seconds: float = 0.0
    """How long its prompt takes on the rank where that is quickest."""
    deferred_since: float | None = None
    """When it first had room, and waited on for a better moment."""

    def is_late(self, now: float) -> bool:
        """Whether its first token would miss the target even if it started now."""
        return now + self.prefill_seconds > self.ticket.arrived + FIRST_TOKEN_SECONDS
