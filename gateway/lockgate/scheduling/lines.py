"""The one rule for who goes next, and for who must leave when too many wait.

A retry goes first. Then comes the highest priority, and within it a conversation that is in the working set, and then
the key that has the least running, with ties taking turns. A key's own requests go by their `order`.
"""

import asyncio
import heapq
import itertools
import time
from bisect import insort
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lockgate.replicas.claims import Precedence
from lockgate.scheduling.demand import Demand, Needs
from lockgate.scheduling.door import Standing
from lockgate.scheduling.reservation import Reservation
from lockgate.scheduling.ticket import Ticket

# Residents whose line has not emptied for this long only take turns with the others, who would otherwise starve.
RESIDENTS_FIRST_SECONDS = 4


class Line(NamedTuple):
    """Names the waiters that are alike under the rule, and wait for the same ranks."""

    is_retry: bool
    priority: int
    tenant: str
    needs: Needs | None
    standing: Standing


@dataclass(eq=False, slots=True)
class Waiter:
    """One wait of one request."""

    ticket: Ticket
    demand: Demand | None
    """None while the request waits for there to be a replica at all."""
    line: Line
    order: float
    """Lower goes first within a line."""
    result: asyncio.Future[Reservation | Exception | None]
    since: float
    deferred_since: float | None = None
    """When it first had room, and waited on for a better moment."""


class Lines:
    """The waiters of one backend."""

    def __init__(self, candidates_by_tenant: Mapping[str, int], gateway_id: str) -> None:
        self.count = 0
        self._gateway_id = gateway_id
        self._running = candidates_by_tenant
        self._lines: dict[Line, list[Waiter]] = {}
        self._formed: dict[Line, float] = {}

    def add(self, waiter: Waiter) -> None:
        insort(self._lines.setdefault(waiter.line, []), waiter, key=lambda each: each.order)
        self._formed.setdefault(waiter.line, waiter.since)
        self.count += 1

    def remove(self, waiter: Waiter) -> None:
        # Putting the line back makes it the last among its equals.
        others = self._lines.pop(waiter.line)
        others.remove(waiter)
        if others:
            self._lines[waiter.line] = others
        else:
            del self._formed[waiter.line]
        self.count -= 1

    def of(self, line: Line) -> Sequence[Waiter]:
        return self._lines.get(line, ())

    def precedence_of(self, line: Line) -> Precedence:
        now = time.monotonic()
        is_fresh = now - self._formed.get(line, now) < RESIDENTS_FIRST_SECONDS
        return Precedence(
            is_new=not line.is_retry,
            negated_priority=-line.priority,
            is_not_resident=not (is_fresh and line.standing is Standing.RESIDENT),
            running=self._running[line.tenant],
            gateway=self._gateway_id,
        )

    def in_turn(self, closed: Container[Line] = ()) -> Iterator[Waiter]:
        """The waiters, in the order in which they may go.

        The order follows the grants that the caller makes meanwhile. Once the caller puts a line in `closed`, the rest
        of that line is left out.
        """
        order = itertools.count()
        heap = [(self.precedence_of(line), next(order), waiters[::-1]) for line, waiters in self._lines.items()]
        heapq.heapify(heap)
        while heap:
            waiters = heapq.heappop(heap)[2]
            line = waiters[0].line
            yield waiters.pop()
            # The last line has nobody to take turns with.
            while waiters and not heap and line not in closed:
                yield waiters.pop()
            if waiters and line not in closed:
                heapq.heappush(heap, (self.precedence_of(line), next(order), waiters))

    def least_deserving(self, newcomer: Waiter) -> Waiter:
        """The last of the lowest priority's longest line. The newcomer takes no place from its equals."""
        worst = max(self._lines, key=self._excess_of)
        if self._excess_of(worst) > self._excess_of(newcomer.line):
            return self._lines[worst][-1]
        return newcomer

    def _excess_of(self, line: Line) -> tuple[bool, int, int]:
        return not line.is_retry, -line.priority, len(self._lines[line])
