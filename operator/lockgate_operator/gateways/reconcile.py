"""One pass over a Gateway. The route table comes first, since requests wait for it."""

import math
import secrets

from pydantic import ValidationError

from lockgate.table import TABLE_SECRET_KEY, BackendRoute, RouteTable
from lockgate_operator.backends.replicas import find_replicas, find_revisions
from lockgate_operator.cluster import pods
from lockgate_operator.cluster.api import ApiError
from lockgate_operator.cluster.children import Children
from lockgate_operator.cluster.secrets import entries, secret_of
from lockgate_operator.cluster.status import Finding, write_status
from lockgate_operator.cluster.store import ref_of
from lockgate_operator.context import Context
from lockgate_operator.gateways import discovery
from lockgate_operator.gateways.keys import REREAD_SECONDS, Keyring, load_keys
from lockgate_operator.manifests import gateway as manifests
from lockgate_operator.manifests import meta
from lockgate_operator.manifests.engine import ENGINE_KEY, keys_secret_name
from lockgate_operator.manifests.patch import Refused
from lockgate_operator.resources.backend import ModelBackend
from lockgate_operator.resources.base import Json
from lockgate_operator.resources.gateway import Gateway


def _admin_key_in(secret: Json | None) -> str | None:
    try:
        return RouteTable.model_validate_json(entries(secret or {}).get(TABLE_SECRET_KEY, "")).admin_key
    except ValidationError:
        return None


def _keys_finding(gateway: Gateway, ring: Keyring) -> Finding:
    if ring.problems:
        return Finding("KeysLoaded", False, "SecretMissing", " ".join(ring.problems), warning=True)
    if not ring.keys and not gateway.spec.allow_anonymous:
        return Finding("KeysLoaded", False, "NoKeys", "spec.keys is empty, so every request is refused.", warning=True)
    return Finding("KeysLoaded", True, "Loaded", "Every key in spec.keys is in force.")


class GatewayReconciler:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._children = Children(context.api, context.store)
        self._admin_key: str | None = None

    async def reconcile(self, gateway: Gateway) -> float | None:
        context = self._context
        ring = await load_keys(context.secrets, gateway)
        backends = await self._backends(gateway)
        notice = await self._publish(gateway, backends, ring)

        refusal = None
        try:
            wanted = manifests.gateway_objects(gateway, context.settings)
            for body in wanted:
                await self._children.apply(gateway, body)
            await self._children.prune(gateway, [notice, *wanted])
        except Refused as error:
            refusal = error

        live = [pod for pod in context.store.pods(gateway) if not pods.is_stopping(pod)]
        status = {
            "replicas": len(live),
            "readyReplicas": sum(pods.holds(pod, "Ready") for pod in live),
            "selector": meta.selector_text(meta.owner_label(gateway)),
            "url": manifests.url(gateway),
            "backends": len(backends),
            "generatedSecrets": ring.generated,
        }
        findings = [self._ready(gateway, live, refusal), _keys_finding(gateway, ring)]
        await write_status(context.api, context.store, ref_of(gateway), gateway.metadata.generation, status, findings)
        return REREAD_SECONDS

    async def _backends(self, gateway: Gateway) -> list[BackendRoute]:
        store = self._context.store
        backends = [
            each for each in store.resources(ModelBackend, gateway.namespace) if gateway.selects(each.metadata.labels)
        ]
        names = {backend.name for backend in backends}
        return [
            discovery.backend_route(
                backend,
                find_replicas(store, backend),
                find_revisions(store, backend),
                await self._engine_key(backend),
                names,
            )
            for backend in backends
        ]

    async def _engine_key(self, backend: ModelBackend) -> str | None:
        """The backend's own passes make this Secret and keep the view of it fresh."""
        if not self._context.store.pods(backend):
            return None
        try:
            secret = await self._context.secrets.read_own(backend, keys_secret_name(backend), max_age=math.inf)
        except Refused:
            return None
        return entries(secret or {}).get(ENGINE_KEY)

    async def _publish(self, gateway: Gateway, backends: list[BackendRoute], ring: Keyring) -> Json:
        context, name = self._context, manifests.table_name(gateway)
        live = await context.secrets.read_own(gateway, name, max_age=REREAD_SECONDS)
        self._admin_key = self._admin_key or _admin_key_in(live) or secrets.token_hex(32)
        table = discovery.route_table(gateway, backends, ring.keys, self._admin_key, context.store.pods(gateway))
        # Without defaults it is smaller, and older gateways can read it while it uses nothing new.
        wanted = secret_of(gateway, name, {TABLE_SECRET_KEY: table.model_dump_json(exclude_defaults=True)})
        if live is None or not wanted["data"].items() <= live.get("data", {}).items():
            try:
                live = await context.secrets.apply(wanted)
            except ApiError as error:
                if error.is_rejection:
                    raise Refused(f"the route table was refused: {error}; split the backends among Gateways") from error
                raise
        notice = manifests.table_notice(gateway, live["metadata"]["resourceVersion"])
        await self._children.apply(gateway, notice)
        context.reports.follow(gateway, self._admin_key)
        return notice

    def _ready(self, gateway: Gateway, live: list[Json], refusal: Refused | None) -> Finding:
        if refusal:
            return Finding("Ready", False, "Refused", str(refusal), warning=True)
        if gateway.spec.replicas == 0:
            return Finding("Ready", False, "ScaledToZero", "spec.replicas is 0.")
        problems = [pods.diagnose(pod, proven=False) for pod in live]
        problem = pods.worst([*problems, *map(pods.refused_pods, self._context.store.children(gateway, "Deployment"))])
        if ready := sum(pods.holds(pod, "Ready") for pod in live):
            message = f"{ready} of {gateway.spec.replicas} pods serve at {manifests.url(gateway)}."
            if problem:
                return Finding("Ready", True, "Degraded", f"{message} {problem.message}", warning=True)
            return Finding("Ready", True, "Serving", message)
        if problem:
            return Finding("Ready", False, problem.reason, problem.message, warning=True)
        return Finding("Ready", False, "Starting", "The pods are starting.")
