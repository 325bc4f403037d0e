"""Whole rollouts on a model of a crowded cluster."""

import pytest

from lockgate_operator.backends.room.placeholders import HOLDS_FOR
from lockgate_operator.cluster import pods
from lockgate_operator.manifests import meta
from tests.support.crowd import CRASHING, SLOW, Crowd
from tests.support.resources import LONG_AGO

RESTART = {"podTemplate": {"metadata": {"annotations": {"restarted": "now"}}}}
clusters = pytest.mark.parametrize(("gpus", "desired"), [(1, 1), (2, 1), (1, 2), (2, 2), (3, 3), (4, 3), (2, 4)])


@pytest.fixture
def full(monkeypatch):
    """One replica serves on the only GPU, and a rival waits for it."""
    crowd = Crowd(monkeypatch, capacity=1)
    crowd.rivals = 1
    return crowd


@clusters
def test_a_good_revision_replaces_the_old_one_with_at_most_one_replica_missing(monkeypatch, gpus, desired):
    crowd, possible = Crowd(monkeypatch, gpus, replicas=desired), min(gpus, desired)
    crowd.rivals = 0 if gpus > desired else 9
    new = crowd.change(replicas=desired, **RESTART)
    crowd.settle()
    assert (crowd.serving(), crowd.run().stable_revision, crowd.lost) == ([new] * possible, new, 0)
    assert crowd.most <= desired + 1
    assert crowd.fewest == (desired if gpus > desired else possible - 1)
    assert ("ReplacingInPlace" in crowd.phases) == (gpus <= desired)


@clusters
def test_a_bad_revision_leaves_the_old_one_serving_in_full(monkeypatch, gpus, desired):
    crowd, possible = Crowd(monkeypatch, gpus, replicas=desired), min(gpus, desired)
    crowd.rivals = 0 if gpus > desired else 9
    crowd.change(replicas=desired, **CRASHING)
    crowd.settle(25)
    assert (crowd.serving(), crowd.run().stable_revision, crowd.lost) == ([crowd.first] * possible, crowd.first, 0)
    assert crowd.fewest >= possible - 1
    assert crowd.phases[-1] == ("RevisionFailing" if gpus > desired else "RolledBack")
    assert crowd.condition("Stalled").reason == crowd.phases[-1]


@clusters
@pytest.mark.parametrize("confined", [False, True])
def test_no_replica_stops_for_a_revision_that_fits_nowhere(monkeypatch, gpus, desired, confined):
    crowd = Crowd(monkeypatch, gpus, replicas=desired)
    crowd.confined = confined
    crowd.change(replicas=desired, gpus=8)
    assert crowd.settle(25).fewest == min(gpus, desired)
    rolled_out = crowd.condition("RolledOut")
    assert rolled_out.reason == "WaitingForRoom"
    assert "could not take its place: on the node node, it needs" in rolled_out.message


def test_a_larger_pod_takes_an_old_one_s_room_together_with_what_is_free(monkeypatch):
    crowd = Crowd(monkeypatch, capacity=2)
    new = crowd.change(gpus=2)
    assert crowd.settle().serving() == [new]


@pytest.mark.parametrize(
    ("confined", "words"), [(False, "taint node.kubernetes.io/unsch"), (True, "untolerated taint")]
)
def test_no_replica_stops_on_a_node_that_was_tainted(full, confined, words):
    full.confined = confined
    full.taints = [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]
    full.change(**RESTART)
    assert full.settle().fewest == 1
    assert words in full.condition("RolledOut").message


def test_an_operator_that_cannot_read_nodes_replaces_a_pod_by_one_of_its_size(full):
    full.confined = True
    new = full.change(**RESTART)
    assert (full.settle().serving(), full.lost) == ([new], 0)


@pytest.mark.parametrize("change", [RESTART, CRASHING])
def test_an_operator_that_restarts_before_every_other_pass_loses_nothing(full, change):
    new = full.change(**change)
    for _ in range(20):
        full.restart_operator()
        full.settle(2)
    assert (full.serving(), full.lost) == ([new if change is RESTART else full.first], 0)


@pytest.mark.parametrize("ticks", range(8))
@pytest.mark.parametrize("second", ["another", "taken back", "too large"])
def test_the_room_survives_a_second_change_at_any_moment(full, second, ticks):
    full.change(**SLOW)
    full.settle(3 + ticks)
    new = full.change(**{"another": RESTART, "taken back": {}, "too large": {"gpus": 8}}[second])
    assert (full.settle(25).serving(), full.lost) == ([new if second == "another" else full.first], 0)


@pytest.mark.parametrize("ticks", range(7, 12))
@pytest.mark.parametrize("second", ["another", "taken back", "too large"])
def test_the_room_survives_a_second_change_just_as_the_first_begins_to_serve(full, second, ticks):
    full.change(contextLength=64)
    full.settle(ticks)
    new = full.change(**{"another": RESTART, "taken back": {}, "too large": {"gpus": 8}}[second])
    [serving] = full.settle(25).serving()
    assert ((serving == new), full.lost) == (second != "too large", 0)


def test_the_fix_of_a_crashing_model_gets_its_room(monkeypatch):
    crowd = Crowd(monkeypatch, capacity=1, **CRASHING)
    crowd.rivals = 1
    new = crowd.change()
    assert (crowd.settle(10).serving(), crowd.lost) == ([new], 0)


def test_crashing_replicas_all_make_way_for_a_fix_that_needs_their_room_together(monkeypatch):
    crowd = Crowd(monkeypatch, capacity=2, replicas=2, **CRASHING)
    new = crowd.change(replicas=2, gpus=2)
    assert crowd.settle(10).serving() == [new]


def test_the_old_revision_is_asked_back_when_a_pod_of_higher_priority_has_taken_the_room(full):
    full.change(**RESTART)
    full.tick_until(full.is_replacing)
    full.lost = 1
    assert full.settle(25).phases[-1] == "RolledBack"
    assert full.condition("Ready").reason == "NoFreeGPU"
    full.lost = full.rivals = 0
    assert full.settle(5).serving() == [full.first]


@pytest.mark.parametrize("quota", [1, 2])
@pytest.mark.parametrize("retries_every", [1, 7])
@pytest.mark.parametrize("change", [RESTART, CRASHING])
def test_under_a_full_quota_a_placeholder_keeps_the_room(full, quota, retries_every, change):
    full.quota = quota
    full.quota_retries_every = retries_every
    new = full.change(**change)
    for _ in range(12):
        full.restart_operator()
        full.settle(4)
    assert (full.serving(), full.lost, len(full.pods)) == ([new if change is RESTART else full.first], 0, 1)


@pytest.mark.parametrize("ticks", range(3, 9))
@pytest.mark.parametrize("second", ["taken back", "too large"])
def test_a_placeholder_s_room_survives_a_second_change(full, second, ticks):
    full.quota = 1
    full.change(**SLOW)
    full.settle(ticks)
    full.change(**{"taken back": {}, "too large": {"gpus": 8}}[second])
    assert (full.settle(35).serving(), full.lost, len(full.pods)) == ([full.first], 0, 1)


def test_a_placeholder_does_not_keep_a_gpu_for_ever_for_a_namespace_that_has_spent_its_quota(full):
    full.quota = 1
    full.change(**RESTART)
    full.tick_until(full.is_replacing)
    full.quota = 0
    assert (len(full.settle(30).pods), full.lost) == (1, 0)
    assert (len(full.settle(50).pods), full.lost) == (0, 1)


def test_no_replica_stops_for_a_pod_that_the_quota_would_never_admit(monkeypatch):
    crowd = Crowd(monkeypatch, capacity=2)
    crowd.quota = 1
    crowd.change(gpus=2)
    assert crowd.settle(15).fewest == 1
    assert "the quota gpus has too little requests.nvidia.com/gpu" in crowd.condition("RolledOut").message


@pytest.mark.parametrize(("before", "fewest"), [("default-scheduler", 1), ("gang", 0)])
def test_under_a_full_quota_no_replica_stops_for_a_scheduler_that_may_not_exist(monkeypatch, before, fewest):
    crowd = Crowd(monkeypatch, capacity=1, podTemplate={"spec": {"schedulerName": before}})
    crowd.quota = 1
    crowd.change(podTemplate={"spec": {"schedulerName": "gang"}}, contextLength=64)
    assert crowd.settle(15).fewest == fewest
    assert ("the scheduler gang" in crowd.condition("RolledOut").message) is bool(fewest)


def test_a_tenant_s_pod_is_never_taken_for_a_placeholder(full):
    [old] = full.live()
    full.change(**RESTART, rollout={"replaceInPlace": False})
    marks = {HOLDS_FOR: "default/qwen", meta.NODE: "node", meta.PREDECESSORS: old["metadata"]["uid"]}
    metadata = {"name": "forged", "namespace": "tenant", "annotations": marks}
    full.put({"kind": "Pod", "metadata": metadata, "status": {"nominatedNodeName": "node"}})
    del full.pods["forged"]
    assert full.settle(10).fewest == 1


@pytest.mark.parametrize("quota", [1, 2])
def test_confined_and_under_a_full_quota_it_waits_until_told_to_take_the_risk(full, quota):
    full.confined = True
    full.quota, full.rivals = quota, 0
    full.change(**RESTART)
    assert full.settle(25).fewest == 1
    message = full.condition("RolledOut").message
    assert "rollout.keepRoom: false" in message and "exceeded quota" in message
    new = full.change(**RESTART, rollout={"keepRoom": False})
    assert full.settle(15).serving() == [new]


def test_without_replace_in_place_a_rollout_waits_for_room(full):
    full.change(**RESTART, rollout={"replaceInPlace": False})
    assert (full.settle().fewest, full.phases[-1]) == (1, "WaitingForRoom")


def test_a_pod_that_is_stuck_on_a_lost_node_holds_up_no_rollout(full):
    full.store.put(full.add_pod("lost", full.first, deletionTimestamp=LONG_AGO))
    del full.pods["lost"]
    new = full.change(**RESTART)
    assert full.settle(15).serving() == [new]


def test_a_node_has_one_succession_at_a_time(full):
    labels, annotations = {"lockgate.dev/backend": "other"}, {"lockgate.dev/node": "node"}
    metadata = {"name": "other", "labels": labels, "annotations": annotations}
    other = full.put({"kind": "Pod", "metadata": metadata, "status": {}})
    del full.pods["other"]
    new = full.change(**RESTART)
    assert full.settle(10).fewest == 1
    assert "another replica on the node node is being replaced" in full.condition("RolledOut").message
    full.store.remove(other)
    assert full.settle(10).serving() == [new]


@pytest.mark.parametrize(
    ("cause", "replaces"),
    [
        ("node(s) didn't match pod anti-affinity rules", True),
        ("node(s) didn't have free ports for the requested pod ports", True),
        ("node has pod using PersistentVolumeClaim with the same name and ReadWriteOncePod", True),
        ("node(s) didn't match pod topology spread constraints", True),
        ("node(s) didn't match pod topology spread constraints (missing required label)", False),
        ("node(s) didn't match Pod's node affinity/selector", False),
    ],
)
def test_an_old_replica_makes_way_only_if_it_may_be_what_keeps_the_new_one_out(full, cause, replaces):
    full.verdict = f"0/1 nodes are available: 1 {cause}."
    full.change(**RESTART)
    assert ("ReplacingInPlace" in full.settle(10).phases) is replaces


def test_a_successor_waits_gated_and_nominated_while_the_old_replica_drains(full):
    full.change(**RESTART)
    full.tick_until(full.is_replacing)
    [successor] = full.live()
    assert successor["status"]["nominatedNodeName"] == "node"
    assert successor["spec"]["schedulingGates"] == [{"name": "lockgate.dev/room"}]
    assert not pods.holds(successor, "PodScheduled")
    assert full.run().condition("Ready").reason == "Starting"
