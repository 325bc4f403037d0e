"""An API server that only keeps what it is given, and a clock, for whole passes over the backend `qwen`."""

import asyncio
import time
from itertools import count

from lockgate_operator.backends.reconcile import BackendReconciler
from lockgate_operator.cluster.api import Ref
from lockgate_operator.cluster.secrets import Secrets
from lockgate_operator.cluster.store import Store
from lockgate_operator.context import Context
from lockgate_operator.manifests import meta
from lockgate_operator.serving.reports import ReportCollector
from lockgate_operator.settings import Settings
from tests.support.resources import LONG_AGO, pod, resource

BACKEND = Ref("ModelBackend", "default", "qwen")
KEYS = Ref("Secret", "default", "qwen-engine-keys")
NO_GPU = "0/1 nodes are available: 1 Insufficient nvidia.com/gpu."


class World:
    def __init__(self, monkeypatch):
        self.store, self.versions, self.failures, self.now = Store(), count(1), {}, time.time()
        monkeypatch.setattr("lockgate_operator.backends.reconcile.time", self)
        monkeypatch.setattr("lockgate_operator.cluster.secrets.time", self)
        self.settings = Settings()
        self.restart_operator()

    def time(self):
        return self.now

    monotonic = time

    def restart_operator(self):
        reports = ReportCollector(None, self.store, lambda _: None)
        self.context = Context(self.settings, self, self.store, Secrets(self), reports, None)
        self.reconciler = BackendReconciler(self.context)

    def put(self, body):
        namespace = body["metadata"].get("namespace", "default")
        identity = {"namespace": namespace, "uid": f"{body['kind']}/{body['metadata']['name']}/{next(self.versions)}"}
        known = self.store.get(Ref(body["kind"], namespace, body["metadata"]["name"]))
        identity |= {"uid": known["metadata"]["uid"]} if known else {}
        body = body | {"metadata": body["metadata"] | identity | {"resourceVersion": str(next(self.versions))}}
        self.store.put(body)
        return body

    async def get(self, ref):
        return self.store.get(ref)

    async def apply(self, body):
        return self.put(body)

    async def create(self, body):
        if failure := self.failures.pop("create", None):
            raise failure
        return body if body["kind"] == "Event" else self.put(body)

    async def patch(self, target, changes):
        return self.put(target | changes) if target["kind"] in ("ModelBackend", "Gateway") else None

    async def delete(self, target, grace_seconds=None):
        if failure := self.failures.pop("delete", None):
            raise failure
        self.store.remove(target)

    def run(self, after=0):
        self.now += after
        asyncio.run(self.reconciler.reconcile(self.store.resource(BACKEND)))
        return self.store.resource(BACKEND).status

    def change(self, **spec) -> str:
        self.put((self.store.get(BACKEND) or {}) | resource("ModelBackend", "qwen", {"model": "team/model"} | spec))
        return self.run().revision

    def add_pod(self, name, revision, unschedulable=None, **metadata):
        body = pod(name, labels={meta.BACKEND: "qwen", meta.REVISION: revision}, **metadata)
        scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": LONG_AGO}
        body["status"]["conditions"] += [scheduled, {"type": meta.VERIFIED, "status": "True", "reason": "NoGateway"}]
        if unschedulable:
            refused = {"status": "False", "reason": "Unschedulable", "message": unschedulable}
            body["status"] = {"conditions": [scheduled | refused]}
        return self.put(body)

    def names(self, kind):
        return [body["metadata"]["name"] for body in self.store.all(kind)]

    def phase(self, after=0):
        return self.run(after).condition("RolledOut").reason
