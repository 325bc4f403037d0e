"""Which revision a changed spec gets."""

import pytest

from lockgate_operator.backends.history import KEPT_REVISIONS
from lockgate_operator.cluster.api import Ref
from lockgate_operator.manifests.revision import revision_id
from lockgate_operator.settings import Settings
from tests.support.crowd import CRASHING, Crowd
from tests.support.resources import backend

CACHE = {"size": "1Gi"}


def set_chart(crowd, **values):
    crowd.settings = Settings.model_validate(values)
    crowd.restart_operator()


def roll(crowd, **spec) -> str:
    revision = crowd.change(**spec)
    assert crowd.settle(6).serving() == [revision]
    return revision


def images(crowd) -> list[str]:
    return [pod["spec"]["containers"][0]["image"] for pod in crowd.live()]


def test_a_revert_runs_the_pod_that_ran_before_although_the_chart_has_changed(monkeypatch):
    crowd = Crowd(monkeypatch, capacity=9)
    before = crowd.live()[0]["spec"]
    set_chart(crowd, engine={"image": "newer"})
    for length in (64, 128):
        roll(crowd, contextLength=length)
        assert images(crowd) == ["newer"]
    crowd.restart_operator()
    assert roll(crowd) == crowd.first
    assert crowd.live()[0]["spec"] == before


def test_the_revisions_that_served_last_are_kept_and_one_that_never_served_is_not(monkeypatch):
    crowd = Crowd(monkeypatch, capacity=9)
    served = [roll(crowd, contextLength=16 + step) for step in range(KEPT_REVISIONS)]
    served.append(roll(crowd))
    crowd.change(**CRASHING)
    crowd.settle(3)
    served.append(roll(crowd, contextLength=999))
    kept = {f"qwen-{revision}" for revision in served[1:]}
    assert set(crowd.names("ControllerRevision")) == set(crowd.names("ConfigMap")) == kept
    assert len(crowd.names("Deployment")) == 1


def test_going_back_brings_back_no_privilege_that_has_been_taken_away(monkeypatch):
    crowd, privileged = Crowd(monkeypatch, capacity=9), {"podTemplate": {"spec": {"hostPID": True}}}
    set_chart(crowd, allowPrivilegedPodTemplates=True)
    roll(crowd, **privileged)
    roll(crowd)
    set_chart(crowd)
    assert crowd.change(**privileged) == crowd.first
    assert "hostPID" in crowd.condition("Stalled").message


@pytest.mark.parametrize(
    "change",
    [
        {"cache": {"size": "2Gi"}},
        {"cache": {"size": "1Gi", "storageClassName": "fast"}},
        {"cache": {"claimName": "qwen-cache"}},
        {"cache": CACHE, "image": Settings().engine.image},
        {"cache": CACHE, "podTemplate": {}},
        {"cache": CACHE, "podTemplate": {"spec": {"enableServiceLinks": False}}},
    ],
)
def test_a_change_that_leaves_the_pod_as_it_was_rolls_nothing_then_or_after_an_upgrade(monkeypatch, change):
    crowd = Crowd(monkeypatch, capacity=9, cache=CACHE)
    before = list(crowd.pods)
    assert crowd.change(**change) == crowd.first
    set_chart(crowd, engine={"image": "newer"})
    crowd.settle(3)
    assert (list(crowd.pods), crowd.phases[-1]) == (before, "Complete")


def test_a_cache_grows_in_place_although_the_chart_has_changed_since_the_pod_was_made(monkeypatch):
    crowd = Crowd(monkeypatch, capacity=9, cache=CACHE)
    assert crowd.first == revision_id(backend(model="team/model", cache=CACHE).spec)
    set_chart(crowd, engine={"image": "newer"})
    assert crowd.change(cache={"size": "2Gi"}) == crowd.first
    claim = crowd.store.get(Ref("PersistentVolumeClaim", "default", "qwen-cache"))
    assert claim["spec"]["resources"]["requests"]["storage"] == "2Gi"


def test_naming_the_chart_s_new_image_rolls_to_it(monkeypatch):
    crowd = Crowd(monkeypatch, capacity=9)
    set_chart(crowd, engine={"image": "newer"})
    roll(crowd, image="newer")
    assert images(crowd) == ["newer"]


def test_the_size_of_a_claim_that_each_pod_has_of_its_own_rolls(monkeypatch):
    crowd = Crowd(monkeypatch, capacity=9, cache=CACHE | {"perPod": True})
    assert roll(crowd, cache={"size": "2Gi", "perPod": True}) != crowd.first
