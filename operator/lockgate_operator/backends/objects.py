"""From a plan to the children that a backend should have."""

from collections.abc import Collection

from lockgate_operator.backends import cache_claim, history
from lockgate_operator.backends.commits import commit_record
from lockgate_operator.backends.observation import Observation
from lockgate_operator.backends.rollout import Phase, Plan
from lockgate_operator.cluster import pods
from lockgate_operator.manifests import backend as manifests
from lockgate_operator.manifests import meta
from lockgate_operator.resources.base import Json
from lockgate_operator.settings import Settings


def _is_in_use(seen: Observation, plan: Plan, identity: str) -> bool:
    return bool(plan.sizes[identity] or identity in (seen.target.id, plan.stable) or seen.workloads[identity].replicas)


def wanted_objects(seen: Observation, plan: Plan, settings: Settings) -> list[Json]:
    """Returns the children to apply."""
    objects = []
    for identity, workload in seen.workloads.items():
        size = plan.size_with_lingering(identity)
        is_target = identity == seen.target.id
        if _is_in_use(seen, plan, identity):
            objects.append(workload.revision.record(seen.backend))
            objects.append(manifests.launcher_files(seen.backend, workload.revision))
            if identity in seen.commits:
                objects.append(commit_record(seen.backend, workload.revision, seen.commits[identity]))
        if size or (is_target and plan.phase is not Phase.HALTED):
            objects += workload.objects(size)
    for shared in manifests.shared_objects(seen.backend, settings):
        is_claim = shared["kind"] == "PersistentVolumeClaim"
        objects += cache_claim.fitted(shared, seen.claims, seen.backend) if is_claim else [shared]
    return objects


def kept_objects(seen: Observation, plan: Plan) -> list[Json]:
    """Returns the children that stay as they are: the records of past revisions, and claims that are still mounted."""
    in_use = [each.revision for identity, each in seen.workloads.items() if _is_in_use(seen, plan, identity)]
    past = [each.revision for identity, each in seen.workloads.items() if not _is_in_use(seen, plan, identity)]
    remembered = history.worth_keeping(past)
    records = [record for record in seen.records if meta.label(record, meta.REVISION) in remembered]
    mounted = {name for revision in in_use for name in pods.claim_names(revision.template)}
    claims = [claim for claim in seen.claims if not cache_claim.is_outdated(claim, seen.backend)]
    return records + [claim for claim in claims if claim["metadata"]["name"] in mounted]


def group_objects(seen: Observation, names: Collection[str]) -> list[Json]:
    """Returns the children that run those groups."""
    groups = [replica for replica in seen.replicas if replica.name in names]
    return [
        body
        for group in groups
        for body in manifests.groups(seen.backend, seen.workloads[group.revision].revision, [group.name])
    ]
