"""Leads every change in the cluster, and a timed resync, to one pass over the resources that it concerns."""

import asyncio
import logging
import time
from typing import Any

import aiohttp
import httpx
from pydantic import ValidationError

from lockgate_operator import metrics
from lockgate_operator.backends.reconcile import BackendReconciler
from lockgate_operator.cluster.api import RESOURCE_KINDS, WATCHED_KINDS, Api, ApiError, Ref
from lockgate_operator.cluster.pods import is_stopping
from lockgate_operator.cluster.queue import WorkQueue
from lockgate_operator.cluster.secrets import Secrets
from lockgate_operator.cluster.status import Finding, write_status
from lockgate_operator.cluster.store import Store, owner_of, ref_of
from lockgate_operator.context import Context
from lockgate_operator.gateways.reconcile import GatewayReconciler
from lockgate_operator.gateways.reports import Reports
from lockgate_operator.manifests import meta
from lockgate_operator.manifests.patch import Refused
from lockgate_operator.resources.backend import ModelBackend
from lockgate_operator.resources.base import Json
from lockgate_operator.resources.gateway import Gateway
from lockgate_operator.resources.loading import describe
from lockgate_operator.settings import Settings

log = logging.getLogger(__name__)
RESYNC_SECONDS = 60
RETRY_SECONDS = 3
WORKERS = 8


def watch_selector(kind: str) -> str:
    return "" if kind in RESOURCE_KINDS else meta.selector_text(meta.MANAGED_BY)


class Controller:
    def __init__(self, settings: Settings, api: Api, http: httpx.AsyncClient) -> None:
        self.store = Store(self._changed)
        self.synced_at = 0.0
        reports = Reports(http, self.store, self._enqueue)
        self._context = Context(settings, api, self.store, Secrets(api), reports, http)
        # Gateways have a queue of their own, so that a route table never waits behind a burst of new backends.
        self._queues = {kind: WorkQueue(self._reconcile) for kind in RESOURCE_KINDS}
        self._reconcilers: dict[Ref, tuple[str, Any]] = {}
        self._selections: dict[Ref, object] = {}

    async def resync(self) -> None:
        """Lists everything, trying until it works. No pass runs before the first one, so none sees half a cluster."""
        while True:
            try:
                for kind in WATCHED_KINDS:
                    for namespace in self._context.settings.namespaces or [""]:
                        listing = await self._context.api.list(kind, namespace, watch_selector(kind))
                        self.store.replace(kind, namespace, listing)
                break
            except (ApiError, aiohttp.ClientError, TimeoutError) as error:
                log.warning("Cannot list %s objects; are the CRDs and the role installed? %r", kind, error)
                await asyncio.sleep(RETRY_SECONDS)
        self.synced_at = time.time()
        metrics.LAST_RESYNC.set(self.synced_at)
        self._context.secrets.forget_unused()
        for resource in self.resources():
            self._enqueue(Ref.of(resource))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for queue in self._queues.values():
                for _ in range(WORKERS):
                    tasks.create_task(queue.serve())
            while True:
                await asyncio.sleep(RESYNC_SECONDS)
                await self.resync()

    def resources(self) -> list[Json]:
        return self.store.all(*RESOURCE_KINDS)

    def _enqueue(self, ref: Ref) -> None:
        self._queues[ref.kind].add(ref)

    def _changed(self, body: Json) -> None:
        if (owner := owner_of(body)) is None:
            return
        self._enqueue(owner)
        if owner.kind == "ModelBackend" and body["kind"] in ("ModelBackend", "Pod", "StatefulSet"):
            for gateway in self.store.resources(Gateway, owner.namespace):
                self._enqueue(ref_of(gateway))

    def _note_selection(self, ref: Ref, selection: object) -> None:
        """Backends depend on which Gateways select them."""
        if self._selections.pop(ref, None) != selection:
            for backend in self.store.resources(ModelBackend, ref.namespace):
                self._enqueue(ref_of(backend))
        if selection is not None:
            self._selections[ref] = selection

    async def _reconcile(self, ref: Ref) -> float | None:
        body, resource = self.store.get(ref), self.store.resource(ref)
        if ref.kind == "Gateway":
            self._note_selection(ref, [resource.spec.selector] if isinstance(resource, Gateway) else None)
        if body is None or is_stopping(body):
            self._reconcilers.pop(ref, None)
            self._context.reports.forget(ref)
            return None
        if self._reconcilers.get(ref, ("",))[0] != body["metadata"]["uid"]:
            make = BackendReconciler if ref.kind == "ModelBackend" else GatewayReconciler
            self._reconcilers[ref] = (body["metadata"]["uid"], make(self._context))
        try:
            if isinstance(resource, ValidationError):
                raise Refused("; ".join(describe(error) for error in resource.errors()))
            delay: float | None = await self._reconcilers[ref][1].reconcile(resource)
        except Refused as error:
            finding = Finding("Ready", False, "Refused", str(error), warning=True)
            await write_status(self._context.api, self.store, ref, body["metadata"]["generation"], {}, [finding])
            return RETRY_SECONDS
        return delay
