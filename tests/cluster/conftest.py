"""These tests run inside the test cluster's network. `scripts/test cluster` starts it and loads the images."""

import os

import pytest

from tests.support.cluster import Cluster
from tests.support.site import open_site, until


@pytest.fixture(scope="session", autouse=True)
def cluster():
    """The cluster, with the chart installed."""
    # Anywhere else, kubectl would reach the user's own cluster.
    if "LOCKGATE_CLUSTER_FOLDER" not in os.environ:
        pytest.skip("run these with: scripts/test cluster")
    cluster = Cluster()
    cluster.install_chart()
    # kubectl may remember the kinds from before the CRDs. Listing them makes it look again.
    until(lambda: "modelbackends" in cluster.kubectl("api-resources", "--api-group", "lockgate.dev"))
    return cluster


@pytest.fixture
def site(cluster):
    """An empty namespace."""
    with open_site(cluster, "test") as site:
        yield site


@pytest.fixture(scope="module")
def _site_with_gateway(cluster):
    with open_site(cluster, "served") as site:
        site.open_gateway()
        yield site


@pytest.fixture
def served(_site_with_gateway):
    """A namespace with the Gateway `llm` and no backend. A module's tests share the gateway."""
    site = _site_with_gateway
    yield site
    site.api.delete(site.path("ModelBackend"))
    engines = {"labelSelector": "lockgate.dev/backend"}
    owners = [
        site.path("Deployment"),
        site.path("StatefulSet"),
        site.path("Deployment").replace("deployments", "replicasets"),
    ]

    def engines_are_gone():
        # An owner that outlived its pods would make new ones, which the next test would find.
        left = [site.api.delete(path, params=engines).json()["items"] for path in owners]
        site.api.delete(site.path("Pod"), params=engines | {"gracePeriodSeconds": 1})
        return not any(left) and not site.pods(engines["labelSelector"])

    until(engines_are_gone)


@pytest.fixture
def one_gpu(cluster):
    cluster.set_gpus(1)
    yield
    cluster.set_gpus(0)
