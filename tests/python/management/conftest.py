"""These tests share three nodes, and each has a virtual host of its own in them."""

import itertools

import pytest

from harness.amqp_channels import amqp_channel
from harness.cluster import wait_until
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
def vhost(request, admin, unique):
    """A test may give its number of replicas as an indirect parameter."""
    name = unique("vhost")
    admin.put("vhosts/{}", name, body={"replicas": getattr(request, "param", None)})
    yield name
    admin.send("DELETE", "vhosts/{}", name)


@pytest.fixture
def far(admin, cluster, vhost):
    """Asks a node that has no replica of the virtual host, if there is one."""
    replicas = wait_until(lambda: admin.get("vhosts/{}", vhost)["cluster_state"], "the group to be reported")
    return Http(min(cluster.nodes, key=lambda node: f"warren@node-{node.id}" in replicas))


@pytest.fixture
def jobs(admin, vhost):
    admin.put("queues/{}/jobs", vhost, body={"durable": True})
    return "jobs"


@pytest.fixture
def amqp_as(stack, cluster, vhost):
    """Connects to another node than the one that `admin` asks."""

    def amqp_as(*login, vhost=vhost, name=None):
        return stack.enter_context(amqp_channel(cluster.nodes[1], *login, vhost=vhost, name=name))

    return amqp_as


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
