"""Rollouts on a full cluster, while another team's pod waits for the GPU."""

import threading
from contextlib import contextmanager, nullcontext
from itertools import count

import pytest

from lockgate_operator.backends.room.selection import REQUIRED
from lockgate_operator.cluster.status import timestamp
from tests.support.cluster import LOCKGATE_IMAGE, SYSTEM_NAMESPACE
from tests.support.site import condition_of, env, name_of, open_site, scripted, until
from tests.support.surroundings import static_volume

QUICK = {"rollout": {"surgeWaitSeconds": 0}}


def plain_pod(name: str, gpus=0, **spec) -> dict:
    container = {"name": "main", "image": LOCKGATE_IMAGE, "command": ["sleep", "3600"]}
    container["resources"] = {"requests": {"cpu": "1m"}, "limits": {"nvidia.com/gpu": gpus}}
    spec = {"containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": 0} | spec
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def idle_pod(name: str) -> dict:
    """It gets its node and then waits for a volume that never comes, so it costs the machine no container."""
    pod = plain_pod(name, volumes=[{"name": "never", "configMap": {"name": "absent"}}])
    pod["spec"]["containers"][0]["volumeMounts"] = [{"name": "never", "mountPath": "/never"}]
    return pod


class Neighbours:
    """Another team, in a namespace of its own."""

    def __init__(self, site):
        self.site, self.names, self.ended = site, (f"passing-{number}" for number in count()), 0

    def ask_for_gpu(self, **spec):
        self.site.apply(plain_pod("rival", gpus=1, **spec))
        until(lambda: condition_of(self.site.get("Pod", "rival"), "PodScheduled"))

    def give_up(self):
        self.site.delete("Pod", "rival")
        until(lambda: not self.site.get("Pod", "rival"))

    def has_gpu(self) -> bool:
        return "nodeName" in self.site.get("Pod", "rival")["spec"]

    @contextmanager
    def coming_and_going(self):
        """Each pod that leaves the node makes the scheduler try every waiting pod again."""
        stop = threading.Event()

        def churn():
            while not stop.is_set():
                name = next(self.names)
                self.site.apply(idle_pod(name))
                until(lambda name=name: "nodeName" in self.site.get("Pod", name)["spec"])
                self.site.delete("Pod", name)
                self.ended += 1
                stop.wait(0.25)

        thread = threading.Thread(target=churn)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


@pytest.fixture
def neighbours(cluster):
    with open_site(cluster, "neighbours") as site:
        until(lambda: site.get("ServiceAccount", "default"))
        yield Neighbours(site)


@pytest.fixture
def two_gpus(cluster):
    cluster.set_gpus(2)
    yield
    cluster.set_gpus(0)


def restart(site, name: str, mark):
    site.change("ModelBackend", name, podTemplate={"metadata": {"annotations": {"restarted": str(mark)}}})


def wait_for_drain(site, name: str):
    selector = f"lockgate.dev/backend={name}"
    until(lambda: any("deletionTimestamp" in pod["metadata"] for pod in site.all("Pod", selector) if is_placed(pod)))


def wait_for_words(site, name: str, words: str) -> str:
    """Waits until a rollout that has stopped no replica gives these words as its reason, and returns all of it."""
    messages = []

    def has_words():
        messages.append(site.wait(name, "WaitingForRoom", "RolledOut", readyReplicas=1)["message"])
        return words in messages[-1]

    try:
        until(has_words, timeout=60)
    except AssertionError as error:
        raise AssertionError(f"{name} said only: {set(messages)}") from error
    return messages[-1]


def is_placed(pod: dict) -> bool:
    return "nodeName" in pod["spec"]


def finish(site, neighbours, name: str, reason="Complete", replicas=1):
    def is_over():
        assert not neighbours.has_gpu(), "the rival has the GPU"
        body = site.get("ModelBackend", name)
        rolled_out = condition_of(body, "RolledOut")
        is_current = rolled_out["observedGeneration"] == body["metadata"]["generation"]
        return is_current and rolled_out["reason"] == reason and body["status"]["readyReplicas"] == replicas

    until(is_over, f"{name} to get to {reason}", timeout=180)


@pytest.mark.parametrize("rounds", [1, pytest.param(20, marks=[pytest.mark.soak, pytest.mark.timeout(3000)])])
def test_a_restart_never_gives_the_only_gpu_to_a_pending_pod(site, neighbours, one_gpu, rounds):
    site.apply(scripted("prod", gpus=1, resources={"requests": {"cpu": "1"}}))
    site.wait("prod")
    for number in range(rounds):
        arrival = ("before", "once the new pod waits", "during the drain")[number % 3]
        before, ended = site.engines("prod"), neighbours.ended
        if arrival == "before":
            neighbours.ask_for_gpu()
        restart(site, "prod", number)
        site.wait("prod", "WaitingForRoom", "RolledOut")
        if arrival == "once the new pod waits":
            neighbours.ask_for_gpu()
        wait_for_drain(site, "prod")
        if arrival == "during the drain":
            neighbours.ask_for_gpu()
        with neighbours.coming_and_going() if number % 4 != 3 else nullcontext():
            until(lambda: neighbours.has_gpu() or any(map(is_placed, site.pods("lockgate.dev/backend=prod"))))
        finish(site, neighbours, "prod")
        assert len(site.engines("prod")) == 1 and site.engines("prod") != before
        assert number % 4 == 3 or neighbours.ended > ended
        print(f"round {number + 1}: the rival came {arrival}, and {neighbours.ended - ended} other pods ended")
        neighbours.give_up()


def test_no_replica_stops_for_a_pod_that_could_never_fit(site, one_gpu):
    site.apply(scripted("prod", gpus=1, **QUICK))
    site.wait("prod")
    [engine] = site.engines("prod")
    site.change("ModelBackend", "prod", gpus=8)
    wait_for_words(site, "prod", "needs 8 of nvidia.com/gpu, and 1 would be free")
    site.change("ModelBackend", "prod", gpus=1)
    site.wait("prod", "Complete", "RolledOut")
    until(lambda: site.engines("prod") == [engine])


@pytest.mark.soak
def test_a_group_passes_its_gpus_to_the_next_and_gets_them_back_from_one_that_fails(site, neighbours, two_gpus):
    site.apply(scripted("big", gpus=1, nodes=2, drainSeconds=3, **QUICK))
    site.wait("big")
    neighbours.ask_for_gpu()
    with neighbours.coming_and_going():
        restart(site, "big", 1)
        finish(site, neighbours, "big")
        [group] = site.all("StatefulSet")
        owners = [pod["metadata"]["ownerReferences"][0]["name"] for pod in site.pods("lockgate.dev/backend=big")]
        assert owners == [name_of(group)] * 2
        site.change("ModelBackend", "big", env=env(SCRIPTED_PACE="crash"))
        finish(site, neighbours, "big", "RolledBack")


@pytest.mark.soak
def test_two_models_on_one_node_roll_at_once_through_a_restart_of_the_scheduler(site, neighbours, two_gpus):
    long_drain = {"spec": {"containers": [{"name": "engine", "lifecycle": {"preStop": {"sleep": {"seconds": 20}}}}]}}
    site.apply(*(scripted(name, gpus=1, podTemplate=long_drain, **QUICK) for name in ("a", "b")))
    site.wait("a"), site.wait("b")
    neighbours.ask_for_gpu()
    restart(site, "a", 1)
    wait_for_drain(site, "a")
    restart(site, "b", 1)
    site.cluster.restart_scheduler()
    with neighbours.coming_and_going():
        finish(site, neighbours, "a")
        finish(site, neighbours, "b")


@pytest.mark.soak
def test_a_group_that_replaces_a_crashed_one_gets_its_gpus(site, neighbours, two_gpus):
    site.apply(scripted("big", gpus=1, nodes=2))
    site.wait("big")
    neighbours.ask_for_gpu()
    before = site.engines("big")
    with neighbours.coming_and_going():
        site.cluster.signal_pod(site.namespace, before[1], "KILL")
        until(lambda: not set(before) & set(site.engines("big")))
        site.wait("big", "Complete", "RolledOut")
        finish(site, neighbours, "big")


def placeholders(cluster) -> list[dict]:
    selector = "app.kubernetes.io/component=placeholder"
    return cluster.get("pods", "--namespace", SYSTEM_NAMESPACE, "--selector", selector)["items"]


@pytest.mark.soak
@pytest.mark.parametrize(("nodes", "quota"), [(1, 1), (1, 2), (2, 2)])
def test_under_a_full_quota_a_rollout_finishes_and_keeps_its_gpus(site, neighbours, two_gpus, nodes, quota):
    site.cluster.set_gpus(nodes)
    site.kubectl("create", "quota", "gpus", "--hard", f"requests.nvidia.com/gpu={quota}")
    site.apply(scripted("prod", gpus=1, nodes=nodes, drainSeconds=3, **QUICK))
    site.wait("prod")
    neighbours.ask_for_gpu()
    with neighbours.coming_and_going():
        restart(site, "prod", 1)
        finish(site, neighbours, "prod")
    assert not placeholders(site.cluster)


@pytest.mark.soak
def test_a_full_quota_stops_no_replica_for_a_larger_pod_and_no_placeholder_outlives_its_backend(site, two_gpus):
    long_drain = {"spec": {"containers": [{"name": "engine", "lifecycle": {"preStop": {"sleep": {"seconds": 30}}}}]}}
    site.kubectl("create", "quota", "gpus", "--hard", "requests.nvidia.com/gpu=1")
    site.apply(scripted("prod", gpus=1, podTemplate=long_drain, **QUICK))
    site.wait("prod")
    site.change("ModelBackend", "prod", gpus=2)
    wait_for_words(site, "prod", "too little")
    site.change("ModelBackend", "prod", gpus=1, contextLength=64)
    until(lambda: placeholders(site.cluster))
    site.delete("ModelBackend", "prod")
    until(lambda: not placeholders(site.cluster))


@pytest.mark.soak
def test_a_rollout_on_a_claim_for_one_node_stays_there_and_minds_pod_affinity(site, neighbours, one_gpu):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim["storageClassName"] = site.namespace
    site.apply({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "mine"}, "spec": claim})
    with static_volume(site, "mine", mode="ReadWriteOnce"):
        site.apply(scripted("prod", gpus=1, cache={"claimName": "mine"}, **QUICK))
        site.wait("prod")
        neighbours.ask_for_gpu()
        term = {"labelSelector": {}, "namespaceSelector": {}, "topologyKey": "kubernetes.io/hostname"}
        site.change("ModelBackend", "prod", affinity={"podAntiAffinity": {REQUIRED: [term]}})
        wait_for_words(site, "prod", "pod anti-affinity keeps it")
        site.change("ModelBackend", "prod", affinity=None, contextLength=64)
        finish(site, neighbours, "prod")
        [pod] = site.pods("lockgate.dev/backend=prod")
        assert pod["spec"]["affinity"]["podAffinity"][REQUIRED][0]["topologyKey"] == "kubernetes.io/hostname"


@contextmanager
def tainted_beside_a_full_node(site):
    """With a second node that has no room, the scheduler's verdict on a new pod tells of a lack of GPUs."""
    ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": timestamp()}
    node = {"metadata": {"name": "full"}, "status": {"conditions": [ready]}}
    site.api.post("/api/v1/nodes", json=node).raise_for_status()
    try:
        until(lambda: not site.api.get("/api/v1/nodes/full").json()["spec"].get("taints"))
        site.kubectl("taint", "node", site.cluster.node, "repair=soon:NoSchedule")
        try:
            yield
        finally:
            site.kubectl("taint", "node", site.cluster.node, "repair-")
    finally:
        site.api.delete("/api/v1/nodes/full")


@pytest.fixture
def confined(cluster, site):
    cluster.install_chart("--set", f"namespaces={{{site.namespace}}}")
    yield
    cluster.install_chart()


@pytest.mark.soak
def test_a_confined_operator_stops_no_replica_on_a_node_that_was_tainted(site, confined, neighbours, one_gpu):
    # The trial pod and the successor must share the last place.
    site.kubectl("create", "quota", "pods", "--hard", "pods=3")
    site.apply(scripted("prod", gpus=1, **QUICK))
    site.wait("prod")
    neighbours.ask_for_gpu()
    restart(site, "prod", 1)
    finish(site, neighbours, "prod")

    with tainted_beside_a_full_node(site):
        site.change("ModelBackend", "prod", contextLength=64)
        assert "untolerated taint" in wait_for_words(site, "prod", "turns a trial pod away")
    finish(site, neighbours, "prod")
    assert not site.all("Pod", "lockgate.dev/trial")
