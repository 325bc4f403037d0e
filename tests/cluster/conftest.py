"""These tests run inside the test cluster's network. `scripts/test cluster` starts it and loads the images."""

import os

import pytest

from tests.support.cluster import Cluster


@pytest.fixture(scope="session", autouse=True)
def cluster():
    """The cluster, with the chart installed."""
    # Anywhere else, kubectl would reach the user's own cluster.
    if "LOCKGATE_CLUSTER_FOLDER" not in os.environ:
        pytest.skip("run these with: scripts/test cluster")
    cluster = Cluster()
    cluster.install_chart()
    return cluster
