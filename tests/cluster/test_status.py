"""When something cannot run, `kubectl get` says why."""

import pytest

from tests.support.site import condition_of, env, name_of, open_site, scripted, secret, until

MISTAKES = {
    "mistyped-model": ({"model": "HuggingFaceTB/SmolLM2-135M-Instrukt"}, "ModelUnavailable", "Instrukt"),
    "mistyped-folder": ({"model": "/weights/none"}, "ModelNotFound", "/weights/none"),
    "missing-secret": ({"tokenSecret": {"name": "hub-token"}}, "SecretMissing", "hub-token"),
    "missing-volume": ({"volume": {"claimName": "weights"}}, "VolumeUnavailable", "weights"),
    "missing-image": ({"image": "localhost/absent:1"}, "ImagePullFailed", "localhost/absent:1"),
    "too-many-gpus": ({"gpus": 16}, "NoFreeGPU", "nvidia.com/gpu"),
    "no-such-node": ({"nodeSelector": {"pool": "none"}}, "Unschedulable", "nodeSelector"),
    "little-memory": ({"resources": {"limits": {"memory": "24Mi"}}}, "OutOfMemory", "limits.memory"),
    "crashing": ({"env": env(SCRIPTED_PACE="fast")}, "CrashLoop", "kubectl logs"),
    "slow-loading": ({"env": env(SCRIPTED_START_DELAY=3600)}, "Loading", "kubectl logs"),
    "host-access": ({"podTemplate": {"spec": {"hostNetwork": True}}}, "Refused", "hostNetwork"),
    "mistyped-patch": ({"podTemplate": {"spec": {"dnsPolici": "None"}}}, "Refused", "dnsPolici"),
    "node-cache": ({"cache": {"nodeLocal": True}}, "Refused", "nodeCachePath"),
}


@pytest.fixture(scope="module")
def mistakes(cluster):
    with open_site(cluster, "mistakes") as site:
        site.apply(*(scripted(name, **spec) for name, (spec, _, _) in MISTAKES.items()))
        yield site


@pytest.mark.parametrize("name", MISTAKES)
def test_the_ready_condition_names_the_cause(mistakes, name):
    _, reason, words = MISTAKES[name]
    ready = mistakes.wait(name, reason)
    assert ready["status"] == "False"
    assert words in ready["message"]


def test_the_cause_is_in_the_table_and_in_an_event(mistakes):
    mistakes.wait("too-many-gpus", "NoFreeGPU")
    assert mistakes.kubectl("get", "mb", "too-many-gpus", "--no-headers").split()[1:3] == ["False", "NoFreeGPU"]
    until(lambda: "No GPU is free" in mistakes.kubectl("events", "--for", "mb/too-many-gpus", "--types", "Warning"))


def test_creating_the_missing_secret_is_enough(mistakes):
    mistakes.wait("missing-secret", "SecretMissing")
    mistakes.apply(secret("hub-token", token="hf_example"))
    assert "No Gateway selects" in mistakes.wait("missing-secret")["message"]


def test_correcting_the_spec_is_enough(mistakes):
    mistakes.wait("mistyped-model", "ModelUnavailable")
    mistakes.apply(scripted("mistyped-model"))
    mistakes.wait("mistyped-model")
    until(lambda: len(mistakes.all("Deployment", "lockgate.dev/backend=mistyped-model")) == 1)


def test_one_gpu_runs_one_backend_and_the_next_waits_for_it(site, one_gpu):
    site.apply(scripted("first", gpus=1))
    site.wait("first")
    [pod] = site.pods("lockgate.dev/backend=first")
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "1"}
    until(lambda: condition_of(site.get("Pod", name_of(pod)))["status"] == "True", "the readiness gate to open")

    site.apply(scripted("second", gpus=1))
    assert "No GPU is free" in site.wait("second", "NoFreeGPU")["message"]
    site.delete("ModelBackend", "first")
    site.wait("second")


def test_a_resource_cannot_take_over_an_object_of_someone_else(site):
    service = {"ports": [{"port": 5432}], "selector": {"app": "database"}}
    site.apply({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "llm"}, "spec": service})
    site.apply(secret("taken-engine-keys", password="precious"), scripted("taken", replicas=0))
    site.apply(
        {"apiVersion": "lockgate.dev/v1alpha1", "kind": "Gateway", "metadata": {"name": "llm"}, "spec": {"replicas": 0}}
    )

    assert "Service llm exists" in site.wait("llm", "Refused", kind="Gateway")["message"]
    assert "Secret taken-engine-keys exists" in site.wait("taken", "Refused")["message"]
    assert site.get("Service", "llm")["spec"]["selector"] == {"app": "database"}
    assert site.entry("taken-engine-keys", "password") == "precious"
