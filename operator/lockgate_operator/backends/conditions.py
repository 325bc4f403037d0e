"""A backend's conditions: whether it works, and if not, why and what to do."""

from collections.abc import Sequence

from lockgate_operator.backends.replicas import Replica
from lockgate_operator.backends.rollout import Phase, Plan, Situation
from lockgate_operator.backends.workloads import Fleet
from lockgate_operator.cluster import pods
from lockgate_operator.cluster.status import Finding
from lockgate_operator.gateways.reports import Sightings
from lockgate_operator.manifests import meta
from lockgate_operator.manifests.engine import CONTAINER
from lockgate_operator.manifests.patch import Refused
from lockgate_operator.resources.backend import ModelBackend
from lockgate_operator.resources.base import Json

# Reasons for not being ready that time alone mends. Gateways hold requests for these, and refuse them for the rest.
COMING_UP = ("Starting", "Loading", "Verifying", "NotAnswering")
NO_ROOM = ("NoFreeGPU", "NoCapacity", "QuotaExceeded", "Unschedulable", "VolumeNotBound")


def _coming_up(replicas: Sequence[Replica], sightings: Sightings) -> tuple[str, str]:
    if any(replica.is_up for replica in replicas):
        if sightings.reports:
            return "Verifying", "The engine is up, and a gateway is checking its first generation."
        names = ", ".join(sightings.gateways)
        return "Verifying", f"The engine is up, but no pod of the Gateway {names} has reported to the operator."
    members = [pod for replica in replicas for pod in replica.members]
    if loading := [pod["metadata"]["name"] for pod in members if pods.running_id(pod, CONTAINER)]:
        return "Loading", f"The model is being downloaded and loaded. See: kubectl logs -f {loading[0]}"
    if members:
        name = members[0]["metadata"]["name"]
        return "Starting", f"A pod is getting its node, image and volumes. See: kubectl describe pod {name}"
    return "Starting", "The pods are being created. If this lasts, see: kubectl get events"


def ready(fleet: Fleet, situation: Situation, plan: Plan) -> Finding:
    planned = {revision for revision, size in plan.sizes.items() if size}
    pools = [pool for revision, pool in situation.pools.items() if revision in planned]
    problem = pods.worst([pool.problem for pool in pools])
    if situation.desired == 0:
        if fleet.backend.spec.autoscaling:
            return Finding("Ready", True, "ScaledToZero", "No engine runs. The next request wakes one.")
        return Finding("Ready", False, "ScaledToZero", "spec.replicas is 0.")
    if serving := sum(pool.serving for pool in pools):
        message = f"{serving} of {situation.desired} replicas can answer."
        if not fleet.sightings.gateways:
            message += " No Gateway selects this backend, so no client can reach it."
        if problem and serving < situation.desired:
            return Finding("Ready", True, "Degraded", f"{message} {problem.message}", warning=True)
        return Finding("Ready", True, "Serving", message)
    if problem:
        return Finding("Ready", False, problem.reason, problem.message, warning=True)
    live = [replica for replica in fleet.replicas if replica.revision in planned and not replica.stopping]
    return Finding("Ready", False, *_coming_up(live, fleet.sightings))


def rolled_out(backend: ModelBackend, situation: Situation, plan: Plan, refusal: Refused | None) -> Finding:
    if refusal and plan.phase is not Phase.HALTED:
        return Finding("RolledOut", False, "Refused", str(refusal), warning=True)
    problem, revision = situation.new.problem, f"Revision {situation.target}"
    cause = f"{problem.reason}: {problem.message}" if problem else ""
    progress = f"{revision} serves on {situation.new.serving} of {situation.desired} replicas."
    match plan.phase:
        case Phase.COMPLETE:
            return Finding("RolledOut", True, plan.phase, f"{revision} is the only one.")
        case Phase.PROGRESSING:
            return Finding("RolledOut", False, plan.phase, progress)
        case Phase.WAITING:
            return Finding("RolledOut", False, plan.phase, f"{progress} {cause}", warning=True)
        case Phase.IN_PLACE:
            message = f"{progress} There is no room for one more, so an old replica stops first."
            return Finding("RolledOut", False, plan.phase, message, warning=True)
        case Phase.FAILING:
            return Finding("RolledOut", False, plan.phase, f"{revision} gets no further. {cause}", warning=True)
        case Phase.HALTED:
            # The failed pods are gone, and with them the cause, so the first message stays.
            earlier = backend.status.condition("RolledOut")
            message = f"{revision} was withdrawn until the spec changes, and {situation.stable} is back. {cause}"
            return Finding(
                "RolledOut", False, plan.phase, earlier.message if situation.halted and earlier else message, True
            )


def adapters_loaded(backend: ModelBackend, replicas: Sequence[Replica]) -> Finding:
    wanted = backend.spec.adapter_sources
    for replica in replicas:
        for name, cause in replica.adapters.failed.items():
            if name in wanted:
                message = f"The adapter {name} did not load on {replica.leader_name}: {cause}"
                return Finding("AdaptersLoaded", False, "AdapterFailed", message, warning=True)
    if wanted and not replicas:
        return Finding("AdaptersLoaded", False, "NoEngine", "No engine with LoRA is up.")
    if any(replica.adapters.loaded != wanted for replica in replicas):
        return Finding("AdaptersLoaded", False, "Updating", "Adapters are being loaded or unloaded.")
    return Finding("AdaptersLoaded", True, "Loaded", f"Every engine that is up has the {len(wanted)} adapters.")


def fields(fleet: Fleet, situation: Situation, plan: Plan) -> Json:
    """The rest of the status."""
    return {
        "replicas": sum(not replica.stopping for replica in fleet.replicas),
        "readyReplicas": sum(pool.serving for pool in situation.pools.values()),
        "updatedReplicas": situation.new.serving,
        "desiredReplicas": situation.desired,
        "selector": meta.selector_text(meta.owner_label(fleet.backend) | {meta.POD_INDEX: "0"}),
        "revision": situation.target,
        "stableRevision": plan.stable,
        "haltedRevision": situation.target if plan.phase is Phase.HALTED else None,
    }
