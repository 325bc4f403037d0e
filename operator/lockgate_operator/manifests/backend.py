"""The objects of a ModelBackend."""

from collections.abc import Sequence

from lockgate_operator.manifests import meta, network
from lockgate_operator.manifests.engine import cache_claim_name
from lockgate_operator.manifests.patch import merge
from lockgate_operator.manifests.revision import Revision
from lockgate_operator.resources.backend import ModelBackend
from lockgate_operator.resources.base import Json
from lockgate_operator.settings import Settings


def shared_objects(backend: ModelBackend, settings: Settings) -> list[Json]:
    """What all revisions use."""
    objects = [network.engine_policy(backend, settings.network_policy)] if settings.network_policy.enabled else []
    if (backend.spec.autoscaling.max_replicas if backend.spec.autoscaling else backend.spec.replicas) > 1:
        objects.append(meta.disruption_budget(backend, f"{backend.name}-engine", max_unavailable=1))
    cache = backend.spec.cache
    if cache and cache.size is not None:
        spec: Json = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": cache.size}}}
        if cache.storage_class_name:
            spec["storageClassName"] = cache.storage_class_name
        objects.append(meta.child(backend, "v1", "PersistentVolumeClaim", cache_claim_name(backend), spec=spec))
    return objects


def group_name(backend: ModelBackend, revision: Revision, index: int) -> str:
    return f"{backend.name}-{revision.id}-{index}"


def revision_objects(backend: ModelBackend, revision: Revision) -> list[Json]:
    """What a revision needs even while it has no replica."""
    name, metadata = f"{backend.name}-{revision.id}", {"labels": {meta.REVISION: revision.id}}
    launcher = meta.child(backend, "v1", "ConfigMap", name, metadata=metadata, data=revision.launcher, immutable=True)
    return [revision.record(backend), launcher]


def deployment(backend: ModelBackend, revision: Revision, replicas: int) -> Json:
    """For a revision that fits one pod. Its template never changes: a rollout moves replicas between two of these."""
    labels = {meta.REVISION: revision.id}
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": meta.owner_label(backend) | labels},
        # These matter only when someone edits the template by hand: no serving pod goes before the edit is undone.
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "revisionHistoryLimit": 1,
        "template": revision.template,
    }
    name = f"{backend.name}-{revision.id}"
    return meta.child(backend, "apps/v1", "Deployment", name, metadata={"labels": labels}, spec=spec)


def groups(backend: ModelBackend, revision: Revision, names: Sequence[str]) -> list[Json]:
    """The replicas of a revision that spans several pods: a headless Service and a StatefulSet for each."""
    objects = []
    for name in names:
        selector = {meta.REPLICA_GROUP: name}
        metadata = {"labels": selector | {meta.REVISION: revision.id}}
        # The members must find rank 0 before any of them is ready.
        service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
        members = {
            "replicas": revision.nodes,
            "serviceName": name,
            "podManagementPolicy": "Parallel",
            "updateStrategy": {"type": "OnDelete"},
            "selector": {"matchLabels": selector},
            "template": merge(revision.template, {"metadata": {"labels": selector}}),
        }
        objects.append(meta.child(backend, "v1", "Service", name, metadata=metadata, spec=service))
        objects.append(meta.child(backend, "apps/v1", "StatefulSet", name, metadata=metadata, spec=members))
    return objects
