"""Rollouts of a model that spans two pods, on a model of a crowded cluster."""

import pytest

from lockgate_operator.cluster import pods
from lockgate_operator.manifests import meta
from lockgate_operator.manifests.patch import merge
from tests.support.crowd import Crowd


class CrowdWithGroups(Crowd):
    """Adds StatefulSets, which adopt the pods that have their label."""

    def __init__(self, *args, **spec):
        self.group_templates = {}
        super().__init__(*args, **spec)

    async def apply(self, body):
        if body["kind"] == "StatefulSet":
            self.group_templates[body["metadata"]["name"]] = body["spec"]["template"]
        return await super().apply(body)

    def crash(self):
        """Restarts the container of one member."""
        body = next(each for each in self.live() if "nodeName" in each["spec"])
        [container] = body["status"]["containerStatuses"]
        self.put(body | {"status": body["status"] | {"containerStatuses": [container | {"containerID": "another"}]}})

    async def patch(self, target, changes):
        is_gone = target["kind"] == "Pod" and target["metadata"]["name"] not in self.pods
        return None if is_gone else await super().patch(target, changes)

    def _resize(self):
        for group, template in list(self.group_templates.items()):
            members = [each for each in self.pods.values() if meta.label(each, meta.REPLICA_GROUP) == group]
            if group in self.names("StatefulSet"):
                for rank in range(len(members), 2):
                    if self._has_quota_for(template):
                        self._make_pod(merge(template, {"metadata": {"labels": {meta.POD_INDEX: str(rank)}}}))
                continue
            del self.group_templates[group]
            for body in members:
                if not pods.is_stopping(body):
                    self.put(merge(body, {"metadata": {"deletionTimestamp": self.stamp()}}))


@pytest.fixture
def full(monkeypatch):
    return CrowdWithGroups(monkeypatch, capacity=2, nodes=2)


def test_a_group_passes_its_room_to_the_next(full):
    full.rivals = 2
    new = full.change(nodes=2, contextLength=64)
    assert (full.settle(20).serving(), full.lost) == ([new, new], 0)


@pytest.mark.parametrize("quota", [2, 3, 4, 5])
def test_a_group_rolls_under_a_full_quota_and_keeps_its_room(full, quota):
    full.quota = quota
    full.rivals = 2
    new = full.change(nodes=2, contextLength=64)
    assert (full.settle(30).serving(), full.lost, len(full.pods)) == ([new, new], 0, 2)


@pytest.mark.parametrize(("confined", "quota"), [(False, 9), (True, 9), (False, 2)])
def test_a_group_that_replaces_a_crashed_one_gets_its_room(full, confined, quota):
    full.confined = confined
    full.quota = quota
    full.rivals = 2
    before = set(full.pods)
    full.crash()
    assert (full.settle(15).serving(), full.lost) == ([full.first] * 2, 0)
    assert len(full.pods) == 2 and not before & set(full.pods)


def test_a_group_that_crashes_in_mid_rollout_leaves_its_room_to_the_new_revision(full):
    full.rivals = 2
    new = full.change(nodes=2, contextLength=64)
    full.settle(1).crash()
    assert (full.settle(15).serving(), full.lost) == ([new, new], 0)


def test_a_crashed_group_on_a_cordoned_node_is_replaced_all_the_same(full):
    full.taints = [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]
    before = set(full.pods)
    full.crash()
    assert not before & set(full.settle(5).pods)


def test_confined_and_with_a_place_for_half_a_successor_it_waits_steadily_until_told_to_take_the_risk(full):
    full.confined = True
    full.quota = 5
    full.change(nodes=2, contextLength=64)
    full.settle(8)
    messages = set()
    full.settle(15, each_tick=lambda: messages.add(full.condition("RolledOut").message))
    [message] = messages
    assert "rollout.keepRoom: false" in message and full.fewest == 2
    new = full.change(nodes=2, contextLength=64, rollout={"keepRoom": False})
    assert full.settle(20).serving() == [new, new]
