"""Gets a prepared request through admission and onto a replica, and onto another when that one fails."""

import logging
from typing import Protocol

from lockgate import metrics
from lockgate.errors import EngineLost, EngineUnreachable, GatewayError, ReplicaFault
from lockgate.routing.admission import Ticket
from lockgate.routing.fleet import Fleet, Target
from lockgate.routing.hold import Hold
from lockgate.routing.placement import Demand
from lockgate.routing.replica import Lease, Replica
from lockgate.routing.retries import Attempts
from lockgate.tenants import Caller
from lockgate.tracing import attempt_span

log = logging.getLogger(__name__)


class Job(Protocol):
    @property
    def delivered(self) -> bool:
        """Whether the client has been sent any of the answer."""

    def demand(self) -> Demand: ...

    async def attempt(self, lease: Lease, ticket: Ticket) -> None: ...

    def recover(self, fault: ReplicaFault) -> bool:
        """Makes ready for another attempt, unless that would change the answer's meaning."""


class Dispatch:
    def __init__(self, fleet: Fleet, target: Target, caller: Caller, job: Job, attempts: Attempts) -> None:
        self._fleet = fleet
        self._target = target
        self._backend = target.backend
        self._caller = caller
        self._job = job
        self._attempts = attempts
        self._weights: str | None = None
        """Set once the client has part of the answer."""

    async def run(self) -> bool:
        """False if the revision went away before the client had anything: the request must be prepared again."""
        backend, demand = self._backend, self._job.demand()
        ticket = backend.admission.enter(self._caller.tenant, demand.width, backend.limits.max_queued_requests)
        try:
            if ticket.turn:
                if backend.admission.queued == 1:
                    self._fleet.news.fire()
                with metrics.QUEUE_WAIT.labels(backend.name).time():
                    await backend.admission.wait(ticket.turn, backend.limits.queue_seconds)
            backend.retry_budget.earn()
            fault = None
            while replicas := self._eligible():
                if (lease := await backend.placement.lease(replicas, demand)) is None:
                    if fault:
                        await self._wait_to_continue(fault)
                    continue
                if (fault := await self._attempt(lease, ticket)) is None:
                    return True
                await self._recover(lease.replica, fault)
                demand = self._job.demand()
            return False
        finally:
            backend.admission.leave(ticket)

    async def _attempt(self, lease: Lease, ticket: Ticket) -> ReplicaFault | None:
        try:
            with attempt_span(self._backend.name, lease.replica.name):
                await self._job.attempt(lease, ticket)
        except GatewayError as error:
            self._record(lease.replica, error)
            if not isinstance(error, ReplicaFault):
                raise
            self._backend.blame(lease.replica, error)
            return error
        finally:
            lease.release()
        return None

    async def _recover(self, replica: Replica, fault: ReplicaFault) -> None:
        """Raises the fault unless another attempt may be made."""
        backend, delivered = self._backend, self._job.delivered
        if delivered:
            self._weights = self._weights or replica.weights
        if not self._attempts.allow_another(replica, fault):
            raise fault
        # An engine that is gone may be replaced. One that answers badly would only do so again.
        others = self._eligible() if delivered else backend.ready_replicas(None, self._target.adapter)
        if not isinstance(fault, EngineLost) and all(other in self._attempts.avoid for other in others):
            raise fault
        if not isinstance(fault, EngineUnreachable) and not backend.retry_budget.spend(backend.admission.requests):
            raise fault
        if not self._job.recover(fault):
            raise fault
        await self._wait_to_continue(fault)
        metrics.RETRIES.labels(backend.name, "resume" if delivered else "restart").inc()

    async def _wait_to_continue(self, fault: ReplicaFault) -> None:
        """An answer that has begun cannot start over: it gets a replica of the same weights, or it fails."""
        backend, hold = self._backend, Hold()
        while self._job.delivered and not self._eligible():
            left = hold.seconds_left(backend)
            # Once other weights serve in their place, these are not coming back.
            if left <= 0 or backend.ready_replicas(None, self._target.adapter):
                raise fault
            await self._fleet.changed.wait(left)

    def _eligible(self) -> list[Replica]:
        replicas = self._backend.ready_replicas(self._target.revision.model, self._target.adapter)
        if self._weights:
            replicas = [replica for replica in replicas if replica.weights == self._weights]
        if avoid := self._attempts.avoid:
            return [replica for replica in replicas if replica not in avoid] or replicas
        return replicas

    def _record(self, replica: Replica, error: GatewayError) -> None:
        if error.rule:
            metrics.TERMINALS_REJECTED.labels(self._backend.name, error.rule).inc()
        fields = {
            "request_id": self._caller.request_id,
            "replica": replica.name,
            "code": error.code,
            "rule": error.rule,
        }
        log.log(logging.WARNING if error.status >= 500 else logging.INFO, "attempt failed", extra=fields)
