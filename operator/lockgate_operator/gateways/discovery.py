"""From backends and their pods to a route table. It is always built whole."""

from collections.abc import Collection, Mapping, Sequence

from lockgate.table import BackendRoute, ClientKey, Limits, ReplicaRoute, RouteTable
from lockgate_operator.backends.conditions import COMING_UP, NO_ROOM
from lockgate_operator.backends.replicas import Replica
from lockgate_operator.cluster import pods
from lockgate_operator.manifests import meta
from lockgate_operator.manifests.revision import Revision, revision_id
from lockgate_operator.resources.backend import DEFAULT_HOLD_SECONDS, ModelBackend
from lockgate_operator.resources.base import Json
from lockgate_operator.resources.gateway import Gateway

HOPELESS_HOLD_SECONDS = 2


def _waiting(backend: ModelBackend) -> tuple[float, str | None]:
    """How long requests wait while there is no replica, and what clients are told if the wait is short."""
    spec, ready = backend.spec, backend.status.condition("Ready")
    patience = DEFAULT_HOLD_SECONDS if spec.hold_seconds is None else spec.hold_seconds
    if spec.replicas == 0:
        return spec.hold_seconds or 0, "It is scaled to zero."
    if ready is None or ready.status == "True" or ready.reason in (*COMING_UP, "ScaledToZero"):
        return patience, None
    # A model that has run before, or that wakes on demand, gets its room when a pod stops or a node is added.
    may_get_room = ready.reason in NO_ROOM and bool(backend.status.stable_revision or spec.autoscaling)
    return (
        patience if may_get_room else min(patience, HOPELESS_HOLD_SECONDS)
    ), f"Its engine is not ready ({ready.reason})."


def _replica_route(backend: ModelBackend, replica: Replica, older: Revision | None) -> ReplicaRoute:
    loaded = replica.adapters.loaded
    return ReplicaRoute(
        name=replica.leader_name,
        url=meta.pod_url(replica.leader, meta.ENGINE_PORT),
        files_url=meta.pod_url(replica.leader, meta.FILES_PORT),
        adapters=tuple(name for name, source in backend.spec.adapter_sources.items() if loaded.get(name) == source),
        chat_template=(older or backend.spec).chat_template,
        tool_format=(older or backend.spec).tool_format,
    )


def backend_route(
    backend: ModelBackend,
    replicas: Sequence[Replica],
    revisions: Mapping[str, Revision],
    engine_key: str | None,
    selected: Collection[str],
) -> BackendRoute:
    spec, current = backend.spec, revision_id(backend.spec)
    routes = [
        _replica_route(backend, replica, None if replica.revision == current else revisions.get(replica.revision))
        for replica in replicas
        if replica.is_up and engine_key
    ]
    shared = None
    if all(route.chat_template == spec.chat_template for route in routes):
        # Templates are long, and a Secret holds one megabyte.
        shared, routes = spec.chat_template, [route.model_copy(update={"chat_template": None}) for route in routes]
    hold_seconds, problem = _waiting(backend)
    return BackendRoute(
        name=backend.name,
        models=tuple(backend.served_names),
        replicas=tuple(routes),
        task=spec.task,
        weight=spec.weight,
        fallback=spec.fallback if spec.fallback in selected and spec.fallback != backend.name else None,
        adapters=tuple(spec.adapter_sources),
        engine_key=engine_key,
        chat_template=shared,
        max_running_per_replica=spec.max_running_requests,
        hold_seconds=hold_seconds,
        problem=problem,
    )


def route_table(
    gateway: Gateway,
    backends: Sequence[BackendRoute],
    keys: Sequence[ClientKey],
    admin_key: str,
    own_pods: Sequence[Json],
) -> RouteTable:
    peers = [
        meta.pod_url(pod, meta.ADMIN_PORT) for pod in own_pods if pods.holds(pod, "Ready") and not pods.is_stopping(pod)
    ]
    table = RouteTable(
        backends=tuple(backends),
        keys=tuple(keys),
        allow_anonymous=gateway.spec.allow_anonymous,
        admin_key=admin_key,
        peers=tuple(peers),
        policy=gateway.spec.policy,
        limits=gateway.spec.limits or Limits(),
    )
    return table.model_copy(update={"revision": meta.digest(table.model_dump_json())[:16]})
