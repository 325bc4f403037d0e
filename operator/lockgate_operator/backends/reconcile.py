"""One pass over a ModelBackend: look, plan, act, report."""

import math
import secrets
import time
from collections.abc import Mapping
from dataclasses import replace

from lockgate_operator.backends import conditions, rollout, verification, workloads
from lockgate_operator.backends.adapters import AdapterLoader
from lockgate_operator.backends.autoscale import Autoscaler
from lockgate_operator.backends.replicas import FORMED, Replica, find_replicas, find_revisions
from lockgate_operator.backends.rollout import Phase, Plan, Situation, Vacancy
from lockgate_operator.backends.workloads import Fleet
from lockgate_operator.cluster import pods
from lockgate_operator.cluster.children import Children
from lockgate_operator.cluster.secrets import entries, secret_of
from lockgate_operator.cluster.status import timestamp, write_status
from lockgate_operator.cluster.store import ref_of
from lockgate_operator.context import Context
from lockgate_operator.gateways.reports import Sightings
from lockgate_operator.manifests import meta
from lockgate_operator.manifests.backend import shared_objects
from lockgate_operator.manifests.engine import ADMIN_KEY, ENGINE_KEY, keys_secret_name
from lockgate_operator.manifests.patch import Refused
from lockgate_operator.manifests.revision import Revision, revision_id
from lockgate_operator.resources.backend import ModelBackend, Rollout

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
KEYS_MAX_AGE = 30
# For what depends on the clock: waiting for room, scaling down, trying again.
RECHECK_SECONDS = 2


class BackendReconciler:
    """Lives as long as its resource. Whatever it remembers may be lost without harm."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._children = Children(context.api, context.store)
        self._adapters = AdapterLoader(context.http, context.annotate)
        self._autoscaler: Autoscaler | None = None
        self._vacancy: Vacancy | None = None
        self._has_planned = False
        self._freed_at = -math.inf
        self._last_keys: dict[str, str] | None = None
        self._rejection: tuple[str, pods.Problem] | None = None

    async def reconcile(self, backend: ModelBackend) -> float | None:
        api, store = self._context.api, self._context.store
        keys = await self._keys(backend)
        revisions = find_revisions(store, backend)
        target, refusal = self._target(backend, revisions)
        revisions[target.id] = target
        sightings = self._context.reports.about(backend)

        with_lora = {revision.id for revision in revisions.values() if revision.lora}
        up = [replica for replica in find_replicas(store, backend) if replica.is_up]
        loadable = [replica for replica in up if replica.revision in with_lora]
        self._adapters.converge(loadable, keys, backend.spec.adapter_sources)
        for replica in up:
            await self._verify(backend, replica, sightings, lora=replica.revision in with_lora)

        replicas, deployments = find_replicas(store, backend), store.children(backend, "Deployment")
        fleet = Fleet(backend, target, revisions, replicas, deployments, sightings, time.time())
        situation = self._situation(fleet)
        plan = rollout.plan(situation)
        self._vacancy, self._has_planned = plan.vacancy, True
        refusal = await self._act(fleet, plan) or refusal

        findings = [conditions.ready(fleet, situation, plan), conditions.rolled_out(backend, situation, plan, refusal)]
        if backend.spec.lora:
            findings.append(conditions.adapters_loaded(backend, loadable))
        fields = conditions.fields(fleet, situation, plan)
        await write_status(api, store, ref_of(backend), backend.metadata.generation, fields, findings)

        scaling = backend.spec.autoscaling and situation.desired > backend.spec.autoscaling.min_replicas
        loading = any(replica.adapters.loaded != backend.spec.adapter_sources for replica in loadable)
        waiting = plan.phase in (Phase.WAITING, Phase.IN_PLACE)
        return RECHECK_SECONDS if scaling or loading or waiting or refusal else None

    async def _keys(self, backend: ModelBackend) -> dict[str, str]:
        context, name = self._context, keys_secret_name(backend)
        if secret := await context.secrets.read_own(backend, name, max_age=KEYS_MAX_AGE):
            self._last_keys = entries(secret)
            return self._last_keys
        if self._last_keys is None:
            # Engines that outlived their Secret hold a key that nobody knows any more. They go first, since nothing
            # tells them apart once there is a new Secret.
            for pod in context.store.pods(backend):
                await context.api.delete(pod)
            self._last_keys = {entry: secrets.token_hex(32) for entry in (ENGINE_KEY, ADMIN_KEY)}
        await context.secrets.create(secret_of(backend, name, self._last_keys) | {"immutable": True})
        return self._last_keys

    def _target(self, backend: ModelBackend, revisions: Mapping[str, Revision]) -> tuple[Revision, Refused | None]:
        """The revision of the current spec. While that spec is refused, the one before it goes on."""
        try:
            target = revisions.get(revision_id(backend.spec)) or Revision.render(backend, self._context.settings)
        except Refused as refusal:
            if previous := revisions.get(backend.status.revision or ""):
                return previous, refusal
            raise
        return replace(target, chat_template=backend.spec.chat_template, tool_format=backend.spec.tool_format), None

    async def _verify(self, backend: ModelBackend, replica: Replica, sightings: Sightings, *, lora: bool) -> None:
        adapters = backend.spec.adapter_sources if lora else {}
        replaces_another = backend.status.stable_revision not in (None, replica.revision)
        verdict = verification.judge(replica, sightings, adapters, replaces_another=replaces_another)
        for pod in replica.members:
            if replica.size > 1:
                await self._context.annotate(pod, FORMED, replica.formation)
            if verdict and pods.condition(pod, meta.VERIFIED).get("reason") != verdict.reason:
                gate = {"type": meta.VERIFIED, "status": str(verdict.passed), "lastTransitionTime": timestamp()}
                gate |= {"reason": verdict.reason, "message": verdict.message}
                await self._context.patch(pod, {"status": {"conditions": [gate]}})

    def _desired(self, backend: ModelBackend, sightings: Sightings) -> int:
        if backend.spec.autoscaling is None:
            self._autoscaler = None
            return backend.spec.replicas
        self._autoscaler = self._autoscaler or Autoscaler(backend.status.desired_replicas or 0)
        policy, now = backend.spec.autoscaling, time.monotonic()
        return self._autoscaler.decide(policy, sightings.demand, complete=sightings.complete, now=now)

    def _situation(self, fleet: Fleet) -> Situation:
        backend, target = fleet.backend, fleet.target.id
        pools = {revision.id: fleet.pool(revision) for revision in fleet.revisions.values()}
        if self._rejection and self._rejection[0] == target:
            pools[target] = replace(pools[target], problem=self._rejection[1])
        if any(pool.stopping for pool in pools.values()):
            self._freed_at = fleet.now
        return Situation(
            desired=self._desired(backend, fleet.sightings),
            target=target,
            stable=backend.status.stable_revision if backend.status.stable_revision in pools else None,
            pools=pools,
            policy=backend.spec.rollout or Rollout(),
            now=fleet.now,
            halted=backend.status.halted_revision == target,
            vacancy=self._vacancy if self._has_planned else rollout.recall_vacancy(backend.status, pools, fleet.now),
            freed_at=self._freed_at,
        )

    async def _act(self, fleet: Fleet, plan: Plan) -> Refused | None:
        context, backend = self._context, fleet.backend
        for pod, cost in workloads.deletion_costs(fleet, plan):
            await context.annotate(pod, DELETION_COST, str(cost))
        wanted = workloads.workloads(fleet, plan) + shared_objects(backend, context.settings)
        refusal = await self._children.apply_all(backend, wanted)
        self._rejection = (fleet.target.id, pods.Problem("Refused", str(refusal))) if refusal else None
        wanted += workloads.mounted_claims(fleet, context.store.children(backend, "PersistentVolumeClaim"))
        await self._children.prune(backend, wanted)
        for pod in workloads.stranded_ranks(fleet):
            await context.api.delete(pod, grace_seconds=1)
        return refusal
