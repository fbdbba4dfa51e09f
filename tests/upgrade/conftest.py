"""Clusters that mix the first release, which WARREN_OLD_BIN names, with this build. `make test-upgrade` runs these."""

import pytest
from tests.python.faults.conftest import load, make_cluster

from harness.builds import SHORT_LOG, old_binary
from harness.cluster import NodeOptions
from harness.node_commands import wait_voters

__all__ = ["load", "make_cluster"]

pytest_plugins = ["tests.python.conftest"]


@pytest.fixture
def old_cluster(make_cluster):
    """Makes a cluster of the first release. Its nodes take checkpoints often, and keep little of their logs."""

    def make(nodes=3, start=True):
        cluster = make_cluster([NodeOptions(binary=old_binary()) for _ in range(nodes)], SHORT_LOG, start)
        if start:
            wait_voters(cluster.nodes)
        return cluster

    return make


@pytest.fixture
def cluster(old_cluster):
    return old_cluster()
