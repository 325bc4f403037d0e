"""Whole passes over a backend, against an API server that only keeps what it is given."""

import asyncio
import time
from itertools import count

import pytest

from lockgate_operator.backends.reconcile import BackendReconciler
from lockgate_operator.cluster.api import ApiError, Ref
from lockgate_operator.cluster.secrets import Secrets
from lockgate_operator.cluster.store import Store
from lockgate_operator.context import Context
from lockgate_operator.gateways.reports import Reports
from lockgate_operator.manifests import meta
from lockgate_operator.manifests.patch import Refused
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
        self.restart_operator()

    def time(self):
        return self.now

    monotonic = time

    def restart_operator(self):
        reports = Reports(None, self.store, lambda _: None)
        self.reconciler = BackendReconciler(Context(Settings(), self, self.store, Secrets(self), reports, None))

    def put(self, body):
        identity = {"namespace": "default", "uid": f"{body['kind']}/{body['metadata']['name']}/{next(self.versions)}"}
        known = self.store.get(Ref(body["kind"], "default", body["metadata"]["name"]))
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
        return self.put(target | changes) if target["kind"] == "ModelBackend" else None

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


@pytest.fixture
def world(monkeypatch):
    """One replica serves."""
    world = World(monkeypatch)
    world.first = world.change()
    world.engine = world.add_pod("old", world.first)
    assert world.run().stable_revision == world.first
    return world


def ask_for_more(world):
    world.add_pod("newer", world.change(gpus=32), NO_GPU)
    world.store.remove(world.store.get(Ref("Pod", "default", "new")))


@pytest.mark.parametrize("interruption", [World.restart_operator, ask_for_more])
def test_the_only_replica_comes_back_when_its_successor_fits_nowhere(world, interruption):
    world.add_pod("new", world.change(gpus=16), NO_GPU)
    assert world.phase() == "ReplacingInPlace"
    world.store.remove(world.engine)
    interruption(world)
    world.run()
    assert world.phase(after=61) == "RolledBack"
    assert world.store.get(Ref("Deployment", "default", f"qwen-{world.first}"))["spec"]["replicas"] == 1


def test_a_pod_that_is_stuck_on_a_lost_node_holds_up_no_rollout(world):
    world.add_pod("lost", world.first, deletionTimestamp=LONG_AGO)
    world.add_pod("new", world.change(contextLength=64), NO_GPU)
    assert world.phase(after=60) == "ReplacingInPlace"


@pytest.mark.parametrize(
    ("cause", "phase"),
    [
        ("node(s) didn't match pod anti-affinity rules", "ReplacingInPlace"),
        ("node(s) didn't have free ports for the requested pod ports", "ReplacingInPlace"),
        ("node has pod using PersistentVolumeClaim with the same name and ReadWriteOncePod", "ReplacingInPlace"),
        ("node(s) didn't match Pod's node affinity/selector", "WaitingForRoom"),
    ],
)
def test_an_old_replica_makes_way_only_if_it_may_be_what_keeps_the_new_one_out(world, cause, phase):
    world.add_pod("new", world.change(contextLength=64), f"0/1 nodes are available: 1 {cause}.")
    assert world.phase() == phase


def test_the_history_of_an_orphaned_stateful_set_is_not_taken_for_a_revision(world):
    metadata = {"name": "qwen-group-history", "labels": {meta.BACKEND: "qwen"}}
    world.put({"kind": "ControllerRevision", "metadata": metadata, "data": {"spec": {"template": {}}}})
    assert world.phase() == "Complete"


@pytest.mark.parametrize(("cache", "claims"), [({"claimName": "qwen-cache"}, ["qwen-cache"]), (None, [])])
def test_a_cache_is_deleted_only_when_nothing_mounts_it(world, cache, claims):
    previous = world.engine
    for step in ({"size": "1Ti"}, cache):
        revision = world.change(cache=step, contextLength=64)
        assert world.names("PersistentVolumeClaim") == ["qwen-cache"]
        world.store.remove(previous)
        previous = world.add_pod(revision, revision)
        world.run()
        world.run()
    assert world.names("PersistentVolumeClaim") == claims


def test_a_deleted_key_is_put_back_although_the_first_attempt_is_refused(world):
    secret = world.store.get(KEYS)
    world.store.remove(secret)
    world.failures["create"] = ApiError(403, "exceeded quota")
    with pytest.raises(Refused, match="Secret qwen-engine-keys: exceeded quota"):
        world.run(after=60)
    world.run()
    assert (world.store.get(KEYS)["data"], world.names("Pod")) == (secret["data"], ["old"])


def test_engines_with_a_lost_key_are_replaced_although_the_first_attempt_fails(world):
    world.store.remove(world.store.get(KEYS))
    world.restart_operator()
    world.failures["delete"] = ApiError(503, "away")
    with pytest.raises(ApiError):
        world.run()
    world.run()
    assert world.store.get(KEYS) and world.names("Pod") == []


def test_draining_nodes_takes_one_of_several_replicas_at_a_time(world):
    assert world.names("PodDisruptionBudget") == []
    world.change(replicas=2)
    [budget] = world.store.all("PodDisruptionBudget")
    assert budget["spec"]["maxUnavailable"] == 1
    assert budget["spec"]["selector"]["matchLabels"].items() <= world.engine["metadata"]["labels"].items()
