"""These tests share three nodes, and each has a virtual host of its own in them."""

import itertools

import pytest

from harness.amqp_channels import amqp_channel
from harness.http_client import EVERYTHING, Http

_numbers = itertools.count(1)


@pytest.fixture(scope="session")
def cluster(shared_cluster):
    with shared_cluster("management-cluster") as cluster:
        yield cluster
    for node in cluster.nodes:
        assert "panicked at" not in node.log()


@pytest.fixture(scope="session")
def admin(cluster):
    return Http(cluster.nodes[0])


@pytest.fixture(scope="session")
def unique():
    """Makes names that need escaping in a path."""
    return lambda kind: f"{kind}/é {next(_numbers)}"


@pytest.fixture
def vhost(admin, unique):
    name = unique("vhost")
    admin.put("vhosts/{}", name)
    yield name
    admin.send("DELETE", "vhosts/{}", name)


@pytest.fixture
def jobs(admin, vhost):
    admin.put("queues/{}/jobs", vhost, body={"durable": True})
    return "jobs"


@pytest.fixture
def amqp_as(stack, cluster, vhost):
    """Connects to another node than the one that `admin` asks."""
    return lambda *login, vhost=vhost: stack.enter_context(amqp_channel(cluster.nodes[1], *login, vhost=vhost))


@pytest.fixture
def amqp(amqp_as):
    return amqp_as()


@pytest.fixture
def member(admin, vhost, unique):
    """Makes a user with permissions in the test's virtual host: all of them, but for the patterns given."""

    def member(tags="management", **patterns):
        name = unique("user")
        admin.put("users/{}", name, body={"password": "pass:wörd", "tags": tags})
        admin.put("permissions/{}/{}", vhost, name, body=EVERYTHING | patterns)
        return name, "pass:wörd"

    return member
