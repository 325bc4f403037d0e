from lockgate_operator.cluster.store import Store
from tests.support.resources import backend, pod


def names(store: Store) -> list[tuple[str, str]]:
    return [(each["metadata"]["name"], each["metadata"]["resourceVersion"]) for each in store.pods(backend())]


def listing(version: int, *items) -> dict:
    return {"metadata": {"resourceVersion": str(version)}, "items": list(items)}


def test_a_late_event_does_not_undo_a_write():
    store = Store()
    store.put(pod("a", 10))
    store.put(pod("a", 9))
    assert names(store) == [("a", "10")]


def test_a_pod_that_vanished_while_the_watch_was_down_goes_at_the_next_list():
    changed = []
    store = Store(changed.append)
    store.put(pod("ghost", 5))
    store.put(pod("newer-than-the-list", 21))
    store.replace("Pod", "", listing(20))
    assert names(store) == [("newer-than-the-list", "21")]
    assert changed[-1]["metadata"]["name"] == "ghost"


def test_a_slow_list_does_not_bring_back_a_deleted_pod():
    store = Store()
    store.remove(pod("a", 12))
    store.replace("Pod", "", listing(11, pod("a", 10)))
    assert names(store) == []


def test_the_list_of_one_namespace_leaves_the_others_alone():
    store = Store()
    store.put(pod("a", 1))
    store.replace("Pod", "other", listing(20))
    assert names(store) == [("a", "1")]


def test_a_relabelled_pod_leaves_its_backend():
    store = Store()
    store.put(pod("a", 1))
    store.put(pod("a", 2, labels={"lockgate.dev/backend": "other"}))
    assert names(store) == []
