"""One pass over a ModelBackend: look, plan, act, report."""

import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from lockgate_operator.backends import conditions, rollout, verification, workloads
from lockgate_operator.backends.adapters import AdapterLoader
from lockgate_operator.backends.autoscale import Autoscaler
from lockgate_operator.backends.replicas import FORMED, Replica, find_replicas, find_revisions
from lockgate_operator.backends.rollout import Phase, Plan, Situation, Vacancy
from lockgate_operator.cluster import pods
from lockgate_operator.cluster.children import Children
from lockgate_operator.cluster.secrets import entries, secret_of
from lockgate_operator.cluster.status import Finding, timestamp, write_status
from lockgate_operator.cluster.store import ref_of
from lockgate_operator.context import Context
from lockgate_operator.gateways.reports import Sightings
from lockgate_operator.manifests import backend as manifests
from lockgate_operator.manifests import meta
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
        self._rejection: tuple[str, pods.Problem] | None = None

    async def reconcile(self, backend: ModelBackend) -> float | None:
        store = self._context.store
        keys = await self._keys(backend)
        revisions = find_revisions(store, backend)
        target, refusal = self._target(backend, revisions)
        revisions[target.id] = target
        sightings = self._context.reports.about(backend)

        with_lora = {revision.id for revision in revisions.values() if revision.lora}
        replicas = find_replicas(store, backend)
        loadable = [replica for replica in replicas if replica.is_up and replica.revision in with_lora]
        self._adapters.converge(loadable, keys, backend.spec.adapter_sources)
        for replica in replicas:
            await self._verify(backend, replica, sightings, lora=replica.revision in with_lora)

        replicas = find_replicas(store, backend)
        situation = self._situation(backend, target, revisions, replicas, sightings)
        plan = rollout.plan(situation)
        self._vacancy = plan.vacancy
        proven = plan.phase is Phase.COMPLETE and situation.new.serving > 0
        stable = target.id if proven else situation.stable
        try:
            await self._act(backend, situation, plan, stable, revisions, replicas, sightings)
            self._rejection = None
        except Refused as error:
            self._rejection = (target.id, pods.Problem("Refused", str(error)))
            refusal = error

        findings = [conditions.ready(backend, situation, plan, replicas, sightings)]
        if refusal and plan.phase is not Phase.HALTED:
            findings.append(Finding("RolledOut", False, "Refused", str(refusal), warning=True))
        else:
            findings.append(conditions.rolled_out(backend, situation, plan))
        if backend.spec.lora:
            findings.append(conditions.adapters_loaded(backend, loadable))
        status = {
            "replicas": sum(not replica.stopping for replica in replicas),
            "readyReplicas": sum(pool.serving for pool in situation.pools.values()),
            "updatedReplicas": situation.new.serving,
            "desiredReplicas": situation.desired,
            "selector": meta.selector_text(meta.owner_label(backend) | {meta.POD_INDEX: "0"}),
            "revision": target.id,
            "stableRevision": stable,
            "haltedRevision": target.id if plan.phase is Phase.HALTED else None,
        }
        await write_status(self._context.api, store, ref_of(backend), backend.metadata.generation, status, findings)

        scaling = backend.spec.autoscaling and situation.desired > backend.spec.autoscaling.min_replicas
        loading = any(replica.adapters.loaded != backend.spec.adapter_sources for replica in loadable)
        return (
            RECHECK_SECONDS if scaling or loading or refusal or plan.phase in (Phase.WAITING, Phase.IN_PLACE) else None
        )

    async def _keys(self, backend: ModelBackend) -> dict[str, str]:
        context, name = self._context, keys_secret_name(backend)
        last_seen = context.secrets.known(backend, name)
        if secret := await context.secrets.read_own(backend, name, max_age=KEYS_MAX_AGE):
            return entries(secret)
        keys = entries(last_seen) if last_seen else {entry: secrets.token_hex(32) for entry in (ENGINE_KEY, ADMIN_KEY)}
        await context.secrets.create(secret_of(backend, name, keys) | {"immutable": True})
        if not last_seen:
            # Engines that outlived their Secret hold a key that nobody knows any more.
            for pod in context.store.pods(backend):
                await context.api.delete(pod)
        return keys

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
        if not replica.is_up:
            return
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

    def _situation(
        self,
        backend: ModelBackend,
        target: Revision,
        revisions: Mapping[str, Revision],
        replicas: Sequence[Replica],
        sightings: Sightings,
    ) -> Situation:
        pools = workloads.pools(revisions, replicas, self._context.store.children(backend, "Deployment"))
        if self._rejection and self._rejection[0] == target.id:
            pools[target.id] = replace(pools[target.id], problem=self._rejection[1])
        stable = backend.status.stable_revision
        return Situation(
            desired=self._desired(backend, sightings),
            target=target.id,
            stable=stable if stable in revisions else None,
            pools=pools,
            policy=backend.spec.rollout or Rollout(),
            now=time.time(),
            halted=backend.status.halted_revision == target.id,
            vacancy=self._vacancy,
        )

    async def _act(
        self,
        backend: ModelBackend,
        situation: Situation,
        plan: Plan,
        stable: str | None,
        revisions: Mapping[str, Revision],
        replicas: Sequence[Replica],
        sightings: Sightings,
    ) -> None:
        def load(replica: Replica) -> int:
            return sum(report.running for report in sightings.of_replica(replica.leader_name)) if replica.is_up else 0

        wanted = manifests.shared_objects(backend, self._context.settings)
        for revision in revisions.values():
            size = plan.sizes.get(revision.id, 0)
            own = [replica for replica in replicas if replica.revision == revision.id]
            is_target = revision.id == situation.target
            if size or own or is_target or revision.id == stable:
                wanted += manifests.revision_objects(backend, revision)
            if size or (is_target and plan.phase is not Phase.HALTED):
                wanted += workloads.workloads(backend, revision, size, replicas, load, situation.now)
            live = [replica for replica in own if not replica.stopping]
            if revision.nodes == 1 and 0 < size < len(live):
                for replica in live:
                    await self._context.annotate(replica.leader, DELETION_COST, str(load(replica)))
        # An older revision may still use a cache that the spec no longer has.
        claims = self._context.store.children(backend, "PersistentVolumeClaim") if stable != situation.target else []
        try:
            await self._children.apply_all(backend, wanted)
        finally:
            await self._children.prune(backend, wanted + claims)
        for replica in replicas:
            if replica.stopping and not replica.is_intact:
                await self._stop_ranks(replica)

    async def _stop_ranks(self, group: Replica) -> None:
        """Ranks that have lost a member can finish nothing, so their GPUs need not wait out the drain."""
        for pod in group.members:
            metadata = pod["metadata"]
            if meta.REPLICA_GROUP in metadata["labels"] and metadata.get("deletionGracePeriodSeconds", 2) > 1:
                await self._context.api.delete(pod, grace_seconds=1)
