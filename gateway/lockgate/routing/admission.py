"""A backend's queue: bounded, by priority, and fair between keys."""

import asyncio
from collections import Counter, deque

from lockgate.errors import Unavailable
from lockgate.tenants import Tenant

# Past this, further requests would only wait in the engine's own queue, which knows nothing of keys.
STARTING_PER_REPLICA = 64
RETRY_SECONDS = 2


class Ticket:
    """One request's place, first in the queue and then among those that run."""

    __slots__ = ("admission", "starting", "tenant", "turn", "width")

    def __init__(self, admission: "Admission", tenant: Tenant, width: int) -> None:
        self.admission = admission
        self.tenant = tenant
        self.width = width
        self.starting = True
        self.turn: asyncio.Future[bool] | None = None
        """Set if it has to wait. The result says whether it was admitted."""

    def first_token(self) -> None:
        if self.starting:
            self.starting = False
            self.admission.starting -= 1
            self.admission.admit_waiting()


class Admission:
    def __init__(self, backend: str) -> None:
        self.requests = 0
        """Those that were admitted."""
        self.starting = 0
        """Those among them that have had no first token."""
        self.queued = 0
        self._backend = backend
        self._capacity = self._max_starting = 1
        self._candidates = 0
        self._held_by: Counter[str] = Counter()
        self._queues: dict[tuple[int, str], deque[Ticket]] = {}

    def resize(self, capacity: int, replicas: int) -> None:
        self._capacity, self._max_starting = capacity, STARTING_PER_REPLICA * replicas
        self.admit_waiting()

    def enter(self, tenant: Tenant, width: int, max_queued: int) -> Ticket:
        """If the ticket has a `turn`, `wait` for it. Either way, `leave` at the end."""
        ticket = Ticket(self, tenant, width)
        if not self.queued and self._has_room():
            self._admit(ticket)
            return ticket
        if self.queued >= max_queued:
            self._displace_for(tenant)
        ticket.turn = asyncio.get_running_loop().create_future()
        self._queues.setdefault((tenant.priority, tenant.name), deque()).append(ticket)
        self.queued += 1
        return ticket

    async def wait(self, turn: asyncio.Future[bool], seconds: float) -> None:
        # Unlike awaiting it, this leaves the future alone when the request is cancelled, so `leave` can trust it.
        await asyncio.wait([turn], timeout=seconds)
        if not turn.done():
            raise self._refusal("queue_timeout", f"had no room within {seconds:g} s")
        if not turn.result():
            raise self._refusal("queue_full", "is full, and so is its queue")

    def leave(self, ticket: Ticket) -> None:
        if ticket.turn and not ticket.turn.done():
            self._dequeue(ticket, admitted=False)
        elif not ticket.turn or ticket.turn.result():
            self.requests -= 1
            self.starting -= ticket.starting
            self._candidates -= ticket.width
            self._held_by[ticket.tenant.name] -= ticket.width
            self.admit_waiting()

    def admit_waiting(self) -> None:
        while self.queued and self._has_room():
            # The highest priority; within it, the key that has the least running. Ties take turns.
            line = min(self._queues, key=lambda line: (-line[0], self._held_by[line[1]]))
            queue = self._queues[line] = self._queues.pop(line)
            ticket = queue[0]
            self._dequeue(ticket, admitted=True)
            self._admit(ticket)

    def _has_room(self) -> bool:
        return self._candidates < self._capacity and self.starting < self._max_starting

    def _admit(self, ticket: Ticket) -> None:
        self.requests += 1
        self.starting += 1
        self._candidates += ticket.width
        self._held_by[ticket.tenant.name] += ticket.width

    def _displace_for(self, tenant: Tenant) -> None:
        """In a full queue, a request takes the place of a lower priority's newest, or a greedier key's."""
        own = (-tenant.priority, len(self._queues.get((tenant.priority, tenant.name), ())) + 1)
        worst = max(self._queues.items(), key=lambda item: (-item[0][0], len(item[1])), default=None)
        if worst is None or (-worst[0][0], len(worst[1])) <= own:
            raise self._refusal("queue_full", "is full, and so is its queue")
        self._dequeue(worst[1][-1], admitted=False)

    def _dequeue(self, ticket: Ticket, *, admitted: bool) -> None:
        line = (ticket.tenant.priority, ticket.tenant.name)
        self._queues[line].remove(ticket)
        if not self._queues[line]:
            del self._queues[line]
        self.queued -= 1
        if ticket.turn:
            ticket.turn.set_result(admitted)

    def _refusal(self, code: str, what: str) -> Unavailable:
        return Unavailable(code, f"The backend {self._backend} {what}. Try again.", retry_after=RETRY_SECONDS)
