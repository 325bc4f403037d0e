"""Asks the scheduler whether a node is open to a pod, for an operator that may not read the node.

A trial pod is tied to the node, selects and tolerates what the real pod does, and asks for a resource that no node has.
So it never runs and preempts nothing. The scheduler looks at resources after cordons, taints and selectors, so it
misses that resource only if the node passed those.
"""

import asyncio
from contextlib import suppress

from lockgate_operator.backends.room import selection
from lockgate_operator.cluster import pods
from lockgate_operator.cluster.api import Api, ApiError
from lockgate_operator.cluster.problems import scheduler_words
from lockgate_operator.manifests import meta
from lockgate_operator.resources.backend import ModelBackend
from lockgate_operator.resources.base import GROUP, Json

TRIAL = f"{GROUP}/trial"
POLL_SECONDS = 0.2
POLLS = 25
# With these, a namespace's policies admit the trial pod as they do the real one.
_POD_FIELDS = ("nodeSelector", "tolerations", "priorityClassName", "securityContext", "serviceAccountName")
_CONTAINER_FIELDS = ("name", "image", "securityContext")
_AMOUNTS = ("cpu", "memory", "ephemeral-storage")


def _trial_pod(backend: ModelBackend, pod: Json, node: str) -> Json:
    engine = pod["spec"]["containers"][0]
    resources = {}
    for bound in ("requests", "limits"):
        amounts = engine.get("resources", {}).get(bound, {})
        resources[bound] = {name: amounts[name] for name in _AMOUNTS if name in amounts} | {TRIAL: "1"}
    container = {name: engine[name] for name in _CONTAINER_FIELDS if name in engine} | {"resources": resources}
    tie = {"key": "metadata.name", "operator": "In", "values": [node]}
    terms = [term | {"matchFields": [*term.get("matchFields", []), tie]} for term in selection.node_terms(pod) or [{}]]
    spec = {name: pod["spec"][name] for name in _POD_FIELDS if name in pod["spec"]} | {
        "containers": [container],
        "affinity": {"nodeAffinity": {selection.REQUIRED: {"nodeSelectorTerms": terms}}},
        "automountServiceAccountToken": False,
    }
    # It has none of the backend's labels, or it would be taken for a replica.
    metadata = {
        "generateName": f"{backend.name}-trial-",
        "namespace": backend.namespace,
        "labels": {TRIAL: backend.metadata.uid},
        "ownerReferences": [meta.owner_reference(backend)],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


async def _wait_for_quota(api: Api, manifest: Json) -> None:
    """A quota counts a deleted pod for a moment longer, and would refuse the successor that comes next."""
    for _ in range(POLLS):
        with suppress(ApiError):
            await api.create(manifest, dry_run=True)
            return
        await asyncio.sleep(POLL_SECONDS)


async def why_barred(api: Api, backend: ModelBackend, pod: Json, node: str) -> str | None:
    """Says what keeps the pod off the node, however empty it is. Raises ApiError if the trial pod is refused."""
    manifest = _trial_pod(backend, pod, node)
    made = await api.create(manifest)
    trials = [made]
    verdict: Json = {}
    try:
        for _ in range(POLLS):
            # This also finds any that an operator left behind when it died.
            listing = await api.list("Pod", backend.namespace, meta.selector_text(made["metadata"]["labels"]))
            trials = [each | {"kind": "Pod"} for each in listing["items"]]
            ours = next((each for each in trials if each["metadata"]["uid"] == made["metadata"]["uid"]), {})
            verdict = pods.condition(ours, "PodScheduled")
            if verdict.get("reason") == "Unschedulable":
                break
            await asyncio.sleep(POLL_SECONDS)
    finally:
        for trial in trials:
            await api.delete(trial)
    await _wait_for_quota(api, manifest)
    if verdict.get("reason") != "Unschedulable":
        return "the scheduler has not judged a trial pod"
    if f"Insufficient {TRIAL}" in verdict["message"]:
        return None
    return f"the scheduler turns a trial pod away ({scheduler_words(verdict).strip(' .')})"
