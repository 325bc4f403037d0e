"""Between revisions' sizes and the Deployments and StatefulSets that give them those sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice

from lockgate_operator.backends.replicas import Replica
from lockgate_operator.backends.rollout import Phase, Plan, Pool
from lockgate_operator.cluster import pods
from lockgate_operator.gateways.reports import Sightings
from lockgate_operator.manifests import backend as manifests
from lockgate_operator.manifests import meta
from lockgate_operator.manifests.revision import Revision
from lockgate_operator.resources.backend import ModelBackend
from lockgate_operator.resources.base import Json

# The ranks of a group that crashed while loading may never find each other again by restarting one by one.
FORMING_SECONDS = 300


@dataclass(frozen=True)
class Fleet:
    """What a backend has at one moment."""

    backend: ModelBackend
    target: Revision
    revisions: Mapping[str, Revision]
    replicas: Sequence[Replica]
    deployments: Sequence[Json]
    sightings: Sightings
    now: float

    def replicas_of(self, revision: Revision) -> list[Replica]:
        return [replica for replica in self.replicas if replica.revision == revision.id]

    def load(self, replica: Replica) -> int:
        return sum(report.running for report in self.sightings.of_replica(replica.leader_name)) if replica.is_up else 0

    def pool(self, revision: Revision) -> Pool:
        # A rollout waits for the room of stopping replicas, so those that will never go are left out.
        own = [replica for replica in self.replicas_of(revision) if not replica.is_overdue(self.now)]
        live = [replica for replica in own if not replica.stopping and not replica.is_broken]
        deployment = next((each for each in self.deployments if meta.label(each, meta.REVISION) == revision.id), {})
        # Pods outlast by a moment the change that removes them.
        size = len(live) if revision.nodes > 1 else deployment.get("spec", {}).get("replicas", 0)
        return Pool(
            serving=min(sum(replica.is_serving for replica in live), size),
            placed=min(sum(replica.is_placed for replica in live), size),
            stopping=len(own) - min(len(live), size),
            problem=pods.worst([*(replica.problem(self.now) for replica in live), pods.refused_pods(deployment)]),
        )


def _never_formed(group: Replica, now: float) -> bool:
    if group.is_up or not group.is_placed or not any(map(pods.has_restarted, group.members)):
        return False
    placed_at = max(pods.changed_at(pods.condition(pod, "PodScheduled")) for pod in group.members)
    return not pods.holds(group.leader, meta.VERIFIED) and now - placed_at > FORMING_SECONDS


def _group_names(fleet: Fleet, revision: Revision, size: int) -> list[str]:
    """Keeps the busiest groups. A new one never has the name of one that is stopping, whose ranks it might join."""
    own = fleet.replicas_of(revision)
    sound = [group for group in own if not (group.stopping or group.is_broken or _never_formed(group, fleet.now))]
    sound.sort(key=lambda group: (group.is_serving, group.is_placed, fleet.load(group)), reverse=True)
    kept, taken = [group.name for group in sound[:size]], {group.name for group in own}
    names = (manifests.group_name(fleet.backend, revision, index) for index in count())
    return kept + list(islice((name for name in names if name not in taken), size - len(kept)))


def workloads(fleet: Fleet, plan: Plan) -> list[Json]:
    objects = []
    for revision in fleet.revisions.values():
        size, is_target = plan.sizes[revision.id], revision is fleet.target
        if size or is_target or revision.id == plan.stable or fleet.replicas_of(revision):
            objects += manifests.revision_objects(fleet.backend, revision)
        if revision.nodes > 1:
            objects += manifests.groups(fleet.backend, revision, _group_names(fleet, revision, size))
        elif size or (is_target and plan.phase is not Phase.HALTED):
            objects.append(manifests.deployment(fleet.backend, revision, size))
    return objects


def mounted_claims(fleet: Fleet, claims: Sequence[Json]) -> list[Json]:
    """A cache that `cache.size` no longer asks for stays while an older revision, or a `claimName`, uses it."""
    volumes = (each for revision in fleet.revisions.values() for each in revision.template["spec"].get("volumes", []))
    names = {volume.get("persistentVolumeClaim", {}).get("claimName") for volume in volumes}
    return [claim for claim in claims if claim["metadata"]["name"] in names]


def deletion_costs(fleet: Fleet, plan: Plan) -> list[tuple[Json, int]]:
    """Each pod of a Deployment that is about to shrink, with its load. Kubernetes removes the cheapest first."""
    costs = []
    for revision in fleet.revisions.values():
        live = [replica for replica in fleet.replicas_of(revision) if not replica.stopping]
        if revision.nodes == 1 and 0 < plan.sizes[revision.id] < len(live):
            costs += [(replica.leader, fleet.load(replica)) for replica in live]
    return costs


def stranded_ranks(fleet: Fleet) -> list[Json]:
    """Stopping ranks that have lost a member. They can finish nothing, so their GPUs need not wait out the drain."""
    groups = (replica for replica in fleet.replicas if replica.stopping and not replica.is_intact)
    members = (pod for group in groups for pod in group.members if meta.label(pod, meta.REPLICA_GROUP))
    return [pod for pod in members if pod["metadata"].get("deletionGracePeriodSeconds", 2) > 1]
