"""What Warren's queues have beyond RabbitMQ's: delays, retries, deduplication and the queue tools, on each front."""

import pytest

from harness.http_client import QueueRoutes
from harness.programs import CommandLine
from harness.vhost_fixtures import *  # noqa: F403


@pytest.fixture
def warren(next_node, vhost):
    return CommandLine(next_node(), vhost=vhost)


@pytest.fixture
def http_as(next_node, vhost):
    return lambda *login: QueueRoutes(next_node(), vhost, *login)


@pytest.fixture
def http(http_as):
    return http_as()


@pytest.fixture
def dead(api):
    return api.DeclareQueue(name="dead").name
