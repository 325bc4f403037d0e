"""Objects that another version of Lockgate has stored leave their models serving."""

import asyncio
import json

import pytest
from pydantic import ValidationError

from lockgate.table import TABLE_SECRET_KEY
from lockgate_operator.cluster.api import Ref
from lockgate_operator.cluster.secrets import entries, secret_of
from lockgate_operator.errors import Refused
from lockgate_operator.gateways.reconcile import GatewayReconciler
from lockgate_operator.resources.stored import read_stored
from tests.support.resources import resource
from tests.support.world import BACKEND, World

GATEWAY = Ref("Gateway", "default", "llm")
TABLE = Ref("Secret", "default", "llm-routes")


def publish(world, **spec) -> dict:
    """Runs a pass over a Gateway with that spec, and returns its table."""
    world.put(resource("Gateway", "llm", spec))
    asyncio.run(GatewayReconciler(world.context, wake=lambda: None).reconcile(world.store.resource(GATEWAY)))
    return json.loads(entries(world.store.get(TABLE))[TABLE_SECRET_KEY])


def routed(table: dict) -> list[str]:
    return [replica["name"] for backend in table["backends"] for replica in backend["replicas"]]


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"fromTheFuture": {"replicas": 1}}, "spec.fromTheFuture"),
        ({"rollout": {"pause": True}}, "spec.rollout.pause"),
        ({"env": [{"name": "A", "valueFrom": {"fileKeyRef": {}}}]}, "spec.env.0.valueFrom.fileKeyRef"),
        ({"cache": {"bucket": "weights"}}, "spec.cache.bucket"),
        ({"toolFormat": "from-the-future"}, "spec.toolFormat"),
        ({"tolerations": [{"key": "a", "operator": "Gt", "value": "1"}]}, "spec.tolerations.0.operator"),
        ({"model": "future://weights/model"}, "spec.model"),
        ({"lora": {"adapters": [{"name": "a", "source": "future://a"}]}}, "spec.lora.adapters.0.source"),
        ({"args": ["--tp-size=2"]}, "use spec.gpus"),
        ({"task": "from-the-future"}, "spec.task"),
        ({"replicas": 100_000}, "spec.replicas"),
        ({"autoscaling": {"maxReplicas": 100_000}}, "spec.autoscaling.maxReplicas"),
        ({"autoscaling": "on"}, "spec.autoscaling"),
    ],
)
def test_a_backend_that_is_read_in_part_keeps_its_engines_and_its_route(world, spec, named):
    assert world.change(**spec, servedNames=["renamed"]) == world.first
    status = world.run()
    assert status.condition("Ready").reason == "Serving"
    assert named in status.condition("SpecUnderstood").message
    assert world.names("Deployment") == [f"qwen-{world.first}"]
    table = publish(world)
    assert (routed(table), table["backends"][0]["models"]) == (["old"], ["renamed"])

    world.change()
    assert world.run().condition("SpecUnderstood") is None


def test_a_new_backend_starts_without_an_unknown_field_but_not_without_a_refused_value(monkeypatch):
    assert World(monkeypatch).change(fromTheFuture=1)
    with pytest.raises(Refused, match=r"use spec\.gpus"):
        World(monkeypatch).change(args=["--tp-size=2"])


def test_a_status_that_others_have_added_to_is_read(world):
    body = world.store.get(BACKEND)
    foreign = {"type": "Approved", "status": "Unknown"}
    world.put(body | {"status": body["status"] | {"newCount": 1, "conditions": [foreign]}})
    status = world.run()
    assert (status.stable_revision, status.condition("SpecUnderstood")) == (world.first, None)


@pytest.mark.parametrize(
    "spec",
    [
        {"fromTheFuture": 1},
        {"limits": {"fromTheFuture": 1}},
        {"keys": [{"name": "api", "fromTheFuture": 1}]},
        {"policy": "from-the-future"},
        {"service": {"type": "FromTheFuture"}},
    ],
)
def test_a_gateway_that_is_read_in_part_keeps_its_routes_and_keys(world, spec):
    before = publish(world)
    assert publish(world, **spec) == before
    assert routed(before) == ["old"]
    assert next(iter(spec)) in world.store.resource(GATEWAY).status.condition("SpecUnderstood").message


@pytest.mark.parametrize("size", [0, 3])
@pytest.mark.parametrize("spec", [{"replicas": "all"}, {"autoscaling": {"maxReplicas": 2, "minReplicas": "some"}}])
def test_a_count_that_cannot_be_read_stays_as_it_was(world, spec, size):
    world.change(replicas=size)
    world.change(**spec)
    assert world.run(after=3600).desired_replicas == size
    assert [each["spec"]["replicas"] for each in world.store.all("Deployment")] == [size]


@pytest.mark.parametrize("task", ["embed", "rerank", "classify"])
def test_a_task_that_cannot_be_read_is_that_of_the_engines(monkeypatch, task):
    world = World(monkeypatch)
    world.add_pod("old", world.change(task=task))
    world.change(task="from-the-future")
    table = publish(world)
    assert (routed(table), table["backends"][0]["task"]) == (["old"], task)


def test_no_default_stands_in_for_a_selector():
    spec = {"selector": {"matchExpressions": [{"key": "a", "operator": "Gt"}]}}
    assert isinstance(read_stored(resource("Gateway", "name", spec)), ValidationError)


def test_a_revision_record_keeps_what_another_version_put_in_it(world):
    [record] = world.store.all("ControllerRevision")
    metadata = record["metadata"] | {"annotations": {"lockgate.dev/tool-format": "from-the-future"}}
    world.put(record | {"metadata": metadata, "data": record["data"] | {"fromTheFuture": 1}})
    world.change(contextLength=64)
    assert routed(publish(world)) == ["old"]
    assert world.store.get(Ref.of(record))["data"]["fromTheFuture"] == 1


def test_the_admin_key_of_another_version_s_table_is_kept(world):
    table = publish(world) | {"fromTheFuture": 1, "policy": "from-the-future"}
    world.put(secret_of(world.store.resource(GATEWAY), TABLE.name, {TABLE_SECRET_KEY: json.dumps(table)}))
    world.restart_operator()
    assert publish(world)["adminKey"] == table["adminKey"]
