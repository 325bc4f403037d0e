"""Keeps the pods that share a ReadWriteOnce claim on one node. On any other, a pod would wait for the volume for ever.

The scheduler does not look at that access mode, so the pods get a label for the claim and an affinity to that label.
Both are added when a Deployment is made, and not to the revision: the claim may come later, and no pod must restart.
"""

from dataclasses import replace

from lockgate_operator.backends.observation import Observation
from lockgate_operator.backends.rollout import Plan
from lockgate_operator.backends.room.topology import pod_terms
from lockgate_operator.backends.workloads import Workload
from lockgate_operator.cluster import pods
from lockgate_operator.cluster.api import Ref
from lockgate_operator.context import Context
from lockgate_operator.manifests import meta
from lockgate_operator.manifests.backend import claim_label
from lockgate_operator.resources.base import Json


async def tie_new_workloads(context: Context, seen: Observation, plan: Plan) -> Observation:
    """Returns the observation, with a claim named for each Deployment that is about to be made and needs one."""
    workloads = dict(seen.workloads)
    for identity, workload in seen.workloads.items():
        is_about_to_be_made = not workload.deployment and (plan.sizes[identity] or identity == seen.wanted)
        # The scheduler would look for one pod that meets both this affinity and the author's own.
        has_own_affinity = pod_terms(workload.revision.template, "podAffinity")
        if is_about_to_be_made and workload.revision.nodes == 1 and not has_own_affinity:
            workloads[identity] = replace(workload, one_node_claim=await _tie(context, seen, workload))
    return replace(seen, workloads=workloads)


def _pods_with(seen: Observation, claim: str) -> list[Json]:
    mounting = [each for each in seen.workloads.values() if claim in pods.claim_names(each.revision.template)]
    return [pod for workload in mounting for replica in workload.replicas for pod in replica.members]


async def _tie(context: Context, seen: Observation, workload: Workload) -> str:
    """Returns the claim that ties the workload to a node, if one does, and labels the pods that mount it already."""
    names = pods.claim_names(workload.revision.template)
    for name in sorted(names, key=lambda each: not _pods_with(seen, each)):
        claim = await context.api.get(Ref("PersistentVolumeClaim", seen.backend.namespace, name))
        holders = _pods_with(seen, name)
        # Some storage, such as NFS, serves several nodes whatever its claim says.
        nodes = {pod["spec"].get("nodeName") for pod in holders if pods.holds(pod, "ContainersReady")}
        if claim and claim["spec"]["accessModes"] == ["ReadWriteOnce"] and len(nodes) <= 1:
            for pod in holders:
                if not meta.label(pod, claim_label(name)):
                    await context.patch(pod, {"metadata": {"labels": {claim_label(name): "true"}}})
            return name
    return ""
