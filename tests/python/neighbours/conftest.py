"""Work that is large enough to go in steps, and clients that could keep others waiting.

These tests check results, order and metrics. Waiting times and resident memory depend on the machine, and are left to
benchmarks.
"""

import pytest

from harness.amqp_bulk import BulkClient
from harness.entries import oversized_entries
from harness.http_client import Http
from harness.vhost_fixtures import *  # noqa: F403


@pytest.fixture
def admin(next_node):
    return Http(next_node())


@pytest.fixture
def connect(stack, next_node, vhost):
    return lambda: stack.enter_context(BulkClient(next_node(), vhost))


@pytest.fixture
def client(admin, connect):
    """On another node than the one that `admin` asks."""
    return connect()


@pytest.fixture
def within_budget(cluster):
    """Fails the test if any of its entries did more work than an entry may."""
    before = [oversized_entries(node) for node in cluster.nodes]
    yield
    assert [oversized_entries(node) for node in cluster.nodes] == before, "an entry was over its budget of steps"
