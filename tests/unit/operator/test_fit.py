"""Whether a new pod could run where an old one does."""

import pytest

from lockgate_operator.backends.room.fit import Newcomer, Node, choose_nodes, requests, why_not
from lockgate_operator.backends.room.quota import shortage

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
GPU = "nvidia.com/gpu"


def pod(name="new", ports=(), asks=None, **spec) -> dict:
    container = {"resources": {"limits": {GPU: "1"}, "requests": asks or {"memory": "8Gi"}}, "ports": list(ports)}
    metadata = {"uid": name, "namespace": "default", "labels": {"app": name}}
    return {"metadata": metadata, "spec": {"containers": [container]} | spec}


def node(name="a", *neighbours, readable=True, gpus=2) -> Node:
    body = {
        "metadata": {"name": name, "labels": {"zone": "east", "memory": "80"}},
        "spec": {"taints": [{"key": "soft", "effect": "PreferNoSchedule"}]},
        "status": {"allocatable": {GPU: str(gpus), "memory": "32Gi", "cpu": "4", "pods": "110"}},
    }
    placed = [each | {"spec": each["spec"] | {"nodeName": name}} for each in [pod("old"), *neighbours]]
    return Node(name, body if readable else None, placed)


def on_nodes(key: str, operator: str, *values: str) -> list[dict]:
    return [{"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}]


def node_affinity(*requirement) -> dict:
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": on_nodes(*requirement)}}}}


def pod_affinity(kind: str, app: str) -> dict:
    return {"affinity": {kind: {REQUIRED: [{"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "zone"}]}}}


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (pod(), None),
        (pod(asks={"memory": "24Gi"}), None),
        (pod(asks={"memory": "25Gi"}), "needs 25.0Gi of memory, and 24.0Gi would be free"),
        (pod(asks={GPU: "2"}), f"needs 2 of {GPU}, and 1 would be free"),
        (pod(asks={"amd.com/gpu": "1"}), "needs 1 of amd.com/gpu, and 0"),
        (pod(asks={"cpu": "3500m"}, overhead={"cpu": "600m"}), "needs 4.1 of cpu"),
        (pod(nodeSelector={"zone": "east"}), None),
        (pod(nodeSelector={"zone": "west"}), "nodeSelector"),
        (pod(**node_affinity("zone", "NotIn", "east")), "node affinity"),
        (pod(**node_affinity("memory", "Gt", "40")), None),
        (pod(**node_affinity("memory", "Lt", "40")), "node affinity"),
        (pod(**pod_affinity("podAntiAffinity", "old")), None),
        (pod(**pod_affinity("podAntiAffinity", "other")), "anti-affinity"),
        (pod(**pod_affinity("podAffinity", "other")), None),
        (pod(**pod_affinity("podAffinity", "absent")), "pod affinity"),
        (pod(ports=[{"hostPort": 80}]), "host ports"),
        (pod(topologySpreadConstraints=[{"whenUnsatisfiable": "DoNotSchedule", "topologyKey": "rack"}]), "rack"),
    ],
)
def test_a_pod_is_judged_against_the_node_without_the_old_pod(new, words):
    cause = why_not(Newcomer(new), node("a", pod("other", ports=[{"hostPort": 80}])), leaving={"old"})
    assert cause is None if words is None else words in cause


@pytest.mark.parametrize(
    ("toleration", "fits"),
    [
        ({"operator": "Exists"}, True),
        ({"key": "team", "value": "a"}, True),
        ({"key": "team", "value": "b"}, False),
        ({"key": "team", "operator": "Exists", "effect": "NoExecute"}, False),
    ],
)
def test_taints_must_be_tolerated(toleration, fits):
    tainted = node()
    tainted.body["spec"]["taints"].append({"key": "team", "value": "a", "effect": "NoSchedule"})
    assert (why_not(Newcomer(pod(tolerations=[toleration])), tainted, leaving={"old"}) is None) is fits


def test_a_volume_in_another_zone_keeps_the_pod_out():
    assert "volumes" in why_not(Newcomer(pod(), [on_nodes("zone", "In", "west")]), node(), leaving={"old"})


def test_sidecars_add_to_a_pod_s_requests_and_other_init_containers_only_raise_them():
    first = {"resources": {"requests": {"memory": "4Gi", "cpu": "3"}}}
    asked = requests(
        pod(initContainers=[first, {"restartPolicy": "Always", "resources": {"limits": {"memory": "1Gi"}}}])
    )
    assert (asked["memory"], asked["cpu"]) == (9 * 2**30, 3)


@pytest.mark.parametrize(
    ("new", "message", "words"),
    [
        (pod(asks={"memory": "9Gi"}), f"1 Insufficient {GPU}.", None),
        (pod(asks={"memory": "9Gi"}), f"1 Insufficient {GPU}, 1 Insufficient memory.", "more memory"),
        (pod(asks={"memory": "9Gi"}), "", "more memory"),
    ],
)
def test_on_a_node_that_cannot_be_read_a_pod_may_ask_for_no_more_than_the_old_one(new, message, words):
    new["metadata"]["labels"] = {"app": "old"}
    cause = why_not(Newcomer(new, scheduler_message=message), node(readable=False), leaving={"old"})
    assert cause is None if words is None else words in cause


def test_a_group_takes_one_seat_each_and_shares_a_node_only_where_it_has_room():
    new = Newcomer(pod())
    assert choose_nodes(new, [node("a"), node("b")], leaving={"old"}, size=2) == ["a", "b"]
    assert choose_nodes(new, [node("a"), node("b", gpus=1)], leaving={"old"}, size=3) == ["a", "b", "a"]
    assert "on the node b, it needs 1 of" in choose_nodes(new, [node("b", gpus=1)], leaving={"old"}, size=2)


def for_class(operator: str, *values: str) -> dict:
    scope = {"scopeName": "PriorityClass", "operator": operator, "values": list(values)}
    return {"scopeSelector": {"matchExpressions": [scope]}}


@pytest.mark.parametrize(
    ("scopes", "old", "new", "is_short"),
    [
        (for_class("In", "high"), "low", "high", True),
        (for_class("In", "high"), "high", "high", False),
        (for_class("In", "high"), "low", "low", False),
        (for_class("NotIn", "low"), "low", "high", True),
        (for_class("NotIn", "usual"), "usual", "", False),
        ({"scopes": ["PriorityClass"]}, "", "high", True),
        ({"scopes": ["NotTerminating"]}, "low", "high", False),
    ],
)
def test_an_old_pod_makes_a_place_only_in_a_full_quota_that_it_counts_against(scopes, old, new, is_short):
    quota = {"metadata": {"name": "full"}, "spec": scopes, "status": {"hard": {"pods": "1"}, "used": {"pods": "1"}}}
    lack = shortage([quota], coming=[pod(priorityClassName=new)], going=[pod(priorityClassName=old)])
    assert bool(lack) is is_short
