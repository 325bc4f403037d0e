"""One model's replicas, kept in step with the route table."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Hashable

from lockgate import metrics
from lockgate.engine.schemes import open_transport
from lockgate.errors import EngineLost, EngineSilent, ReplicaFault
from lockgate.prompt.model import Model
from lockgate.routing.admission import Admission
from lockgate.routing.health import Monitor, reason_for
from lockgate.routing.model_store import ModelStore, Source
from lockgate.routing.placement import Placement
from lockgate.routing.replica import Replica
from lockgate.routing.retries import RetryBudget
from lockgate.table import BackendReport, BackendRoute, Limits, RouteTable

PEAK_SECONDS = 10

log = logging.getLogger(__name__)
_monitors: set[asyncio.Task[None]] = set()


class Revision:
    """The ready replicas that read the same prompt the same way, and the limits that hold on all of them."""

    def __init__(self, model: Model, replicas: list[Replica]) -> None:
        self.model = model
        self.replicas = replicas
        self.max_prompt = min(replica.info.max_prompt for replica in replicas)
        self.window = min(replica.info.window for replica in replicas)


class Backend:
    def __init__(
        self, route: BackendRoute, store: ModelStore, placement: Placement, on_change: Callable[[], None]
    ) -> None:
        self.name = route.name
        self.route = route
        self.limits = Limits()
        self.replicas: dict[Hashable, Replica] = {}
        self.revisions: list[Revision] = []
        self.last_revision: Revision | None = None
        """Outlives its replicas, so that a sleeping model can still count tokens."""
        self.held = 0
        """Requests that wait for there to be a replica at all."""
        self.admission = Admission(route.name)
        self.placement = placement
        self.retry_budget = RetryBudget()
        self.first_token_seconds = metrics.FIRST_TOKEN.labels(route.name)
        self.token_gap_seconds = metrics.TOKEN_GAP.labels(route.name)
        self._store = store
        self._on_change = on_change
        self._gateways = 1
        self._peak, self._peak_at = 0, 0.0

    def apply(self, route: BackendRoute, table: RouteTable) -> None:
        self.route, self.limits, self._gateways = route, table.limits, max(1, len(table.peers))
        self.placement.policy = table.policy
        before, self.replicas = self.replicas, {}
        for listed in route.replicas:
            template, tool_format = listed.chat_template or route.chat_template, listed.tool_format or route.tool_format
            source = Source(listed.files_url, route.engine_key, route.tokenizer, template, tool_format)
            identity = (listed.url, listed.name, source, route.task)
            replica = self.replicas.get(identity) or before.pop(identity, None)
            self.replicas[identity] = replica = replica or self._start(listed.name or listed.url, listed.url, source)
            replica.adapters = frozenset(listed.adapters)
        for replica in before.values():
            replica.retired = True
        self._regroup()

    def usable(self, adapter: str | None) -> list[Revision]:
        if adapter is None:
            return self.revisions
        return [each for each in self.revisions if any(adapter in replica.adapters for replica in each.replicas)]

    def ready_replicas(self, model: Model | None, adapter: str | None) -> list[Replica]:
        """Of one revision, or of all."""
        replicas: list[Replica] = []
        for revision in self.revisions:
            if model is None or revision.model is model:
                replicas += revision.replicas
        return replicas if adapter is None else [replica for replica in replicas if adapter in replica.adapters]

    def blame(self, replica: Replica, fault: ReplicaFault) -> None:
        if replica.state != "ready" or fault.blameless:
            return
        # Some answers are better than none, so bad ones alone do not cost a model its last replica.
        if isinstance(fault, EngineLost | EngineSilent) or len(self.ready_replicas(None, None)) > 1:
            self.replica_failed(replica, reason_for(fault), fault.message)

    def replica_ready(self, replica: Replica) -> None:
        replica.mark_ready()
        log.info("replica ready", extra={"backend": self.name, "replica": replica.name})
        self._regroup()
        self._on_change()

    def replica_failed(self, replica: Replica, reason: str, message: str) -> None:
        if (replica.reason, replica.message) == (reason, message):
            return
        if not replica.retired:
            metrics.EJECTIONS.labels(self.name).inc(replica.state == "ready")
            log.warning(
                "replica out of rotation", extra={"backend": self.name, "replica": replica.name, "why": message}
            )
        replica.mark_failed(reason, message)
        self._regroup()
        self._on_change()

    def note_demand(self) -> None:
        """Counts a request that is about to be admitted, queued or held."""
        demand, now = self.admission.requests + self.admission.queued + self.held + 1, time.monotonic()
        if demand >= self._peak or now - self._peak_at > PEAK_SECONDS:
            self._peak, self._peak_at = demand, now

    def why_unavailable(self) -> str:
        problems = (replica.message for replica in self.replicas.values() if replica.message)
        return self.route.problem or next(problems, "It has no ready replica.")

    def report(self) -> BackendReport:
        running, queued = self.admission.requests, self.admission.queued + self.held
        recent = self._peak if time.monotonic() - self._peak_at <= PEAK_SECONDS else 0
        replicas = {replica.name: replica.report() for replica in self.replicas.values()}
        return BackendReport(running=running, queued=queued, peak=max(recent, running + queued), replicas=replicas)

    def _start(self, name: str, url: str, source: Source) -> Replica:
        replica = Replica(name, url, open_transport(url, source.key))
        task = asyncio.create_task(Monitor(replica, self, source, self.route.task, self._store).run())
        _monitors.add(task)
        task.add_done_callback(_monitors.discard)
        return replica

    def _regroup(self) -> None:
        ready = [replica for replica in self.replicas.values() if replica.state == "ready"]
        groups: dict[Model, list[Replica]] = {}
        for replica in ready:
            replica.capacity = self.route.max_running_per_replica or replica.info.max_running
            groups.setdefault(replica.model, []).append(replica)
        self.revisions = [Revision(model, replicas) for model, replicas in groups.items()]
        # With no replica the queue keeps its size, and what it admits goes on to be held.
        if ready:
            self.last_revision = self.revisions[-1]
            self.admission.resize(math.ceil(sum(replica.capacity for replica in ready) / self._gateways), len(ready))
