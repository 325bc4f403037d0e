"""The chart's life: upgrading, uninstalling, and installing for chosen namespaces."""

import json

import pytest

from tests.support.cluster import LOCKGATE_IMAGE, RELEASE, SYSTEM_NAMESPACE
from tests.support.processes import ROOT, run
from tests.support.site import open_site, scripted, until


@pytest.fixture
def reinstalled(cluster):
    yield
    cluster.install_chart()


def uninstall():
    run("helm", "uninstall", RELEASE, "--namespace", SYSTEM_NAMESPACE, "--wait")


def engine_containers(site) -> list[str]:
    return [pod["status"]["containerStatuses"][0]["containerID"] for pod in site.all("Pod", "lockgate.dev/backend")]


def test_upgrading_restarts_no_engine_and_uninstalling_deletes_nothing(reinstalled, site):
    cluster = site.cluster
    site.apply(scripted("model"))
    site.open_gateway()
    site.wait("model")
    engines, gateways, key = engine_containers(site), site.gateway_pods(), site.key

    cluster.on_node(f"ctr --namespace k8s.io images tag --force {LOCKGATE_IMAGE} localhost/lockgate:next")
    # These values would give new engines another pod, as a new operator might.
    cluster.install_chart("--set", "image.tag=next", "--set", "engine.podTemplate.metadata.labels.release=next")
    until(lambda: site.gateway_pods() != gateways and len(site.all("Pod", "lockgate.dev/gateway")) == 1)
    site.change("ModelBackend", "model", weight=50)
    site.wait("model")
    assert engine_containers(site) == engines
    assert site.key == key

    uninstall()
    assert site.get("ModelBackend", "model") and site.get("Gateway", "llm")
    assert engine_containers(site) == engines
    assert site.ask("model").status_code == 200


def test_a_first_install_for_one_namespace_makes_the_models_of_its_values(reinstalled, cluster, site):
    uninstall()
    cluster.kubectl("delete", "--filename", ROOT / "crds")

    def install(weight: int):
        model = {"namespace": site.namespace, "spec": {"model": "Qwen/Qwen3-8B", "replicas": 0, "weight": weight}}
        cluster.install_chart(
            *("--set", f"namespaces={{{site.namespace}}}", "--set", "monitoring.dashboard=true"),
            *("--set-json", f"models.qwen={json.dumps(model)}", "--wait=hookOnly"),
        )

    install(weight=1)
    site.wait("qwen", "ScaledToZero")
    uid = site.get("ModelBackend", "qwen")["metadata"]["uid"]
    with open_site(cluster, "unserved") as other:
        other.apply(scripted("ignored", replicas=0))
        install(weight=2)
        site.wait("qwen", "ScaledToZero")
        assert "status" not in other.get("ModelBackend", "ignored")
    backend = site.get("ModelBackend", "qwen")
    assert (backend["metadata"]["uid"], backend["spec"]["weight"]) == (uid, 2)
