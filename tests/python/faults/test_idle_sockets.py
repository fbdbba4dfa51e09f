"""Sockets that are opened and then say nothing."""

import contextlib
import http.client
import resource
import socket

import pytest
from pika.exceptions import AMQPConnectionError

from harness.amqp_channels import amqp_channel, round_trip
from harness.cluster import TIMEOUT_S, NodeOptions, wait_until
from harness.grpc_client import ROUTED, api_of, bodies
from harness.http_client import Http
from harness.queue_contents import PERSISTENT, assert_holds, messages

OPEN_FILES = 1024
FLOOD = OPEN_FILES + 100


@pytest.fixture
def room_for_a_flood():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * FLOOD), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.fixture
def impatient(make_cluster):
    return make_cluster(1, {"WARREN__LIMITS__IDLE_TIMEOUT": "1s"}).nodes[0]


def connect(node, port):
    return socket.create_connection((node.host, getattr(node.ports, port)), TIMEOUT_S)


def wait_closed(connection):
    """A read that waits in vain raises `TimeoutError`."""
    with contextlib.suppress(ConnectionResetError):
        while connection.recv(4096):
            pass


def state_files(node):
    return set(node.data_dir.glob("state-*/*.sst"))


@pytest.mark.usefixtures("room_for_a_flood")
@pytest.mark.parametrize("port", ["http", "metrics", "grpc", "amqp"])
def test_more_idle_sockets_than_open_files_stop_neither_the_node_nor_its_clients(port, make_cluster):
    # No timeout comes to the node's help, and checkpoints make it open new files.
    env = {"WARREN__LIMITS__IDLE_TIMEOUT": "1h", "WARREN__STORAGE__CHECKPOINT_INTERVAL": "256 KiB"}
    (node,) = make_cluster([NodeOptions(prefix=["prlimit", f"--nofile={OPEN_FILES}"])], env).nodes
    jobs = messages("job", 20, 32 << 10)

    with amqp_channel(node) as channel, api_of(node) as api, contextlib.ExitStack() as flood:
        channel.queue_declare("jobs", durable=True)
        assert api.counts("jobs") == (0, 0)
        for _ in range(FLOOD):
            flood.enter_context(connect(node, port))
        node.wait_log("a port has all the sockets")

        before = state_files(node)
        for job in jobs:
            channel.basic_publish("", "jobs", job, PERSISTENT)
        assert api.publish("jobs", b"over gRPC") == [ROUTED]
        wait_until(lambda: state_files(node) - before, "a checkpoint")
        node.wait_ready()
        assert node.metric("warren_port_overflows_total", port=str(getattr(node.ports, port))) > 0
        assert Http(node).get("queues/{}/jobs", "/")["name"] == "jobs"
        with api_of(node) as newcomer:
            assert newcomer.counts("jobs") == (len(jobs) + 1, 0)

    wait_until(lambda: takes_amqp_clients(node), "the port to have room again")
    assert_holds([node], "jobs", [*jobs, b"over gRPC"])
    assert "Too many open files" not in node.log()


def takes_amqp_clients(node):
    with contextlib.suppress(AMQPConnectionError), amqp_channel(node) as channel:
        return round_trip(channel)
    return False


def test_a_silent_socket_is_closed(impatient, stack):
    for connection in [stack.enter_context(connect(impatient, port)) for port in ("http", "metrics", "grpc")]:
        wait_closed(connection)


@pytest.mark.parametrize(("port", "path"), [("http", "/"), ("metrics", "/readyz")])
def test_a_socket_that_is_kept_alive_after_a_request_is_closed(port, path, impatient):
    connection = http.client.HTTPConnection(impatient.host, getattr(impatient.ports, port), timeout=TIMEOUT_S)
    with contextlib.closing(connection):
        connection.request("GET", path)
        response = connection.getresponse()
        response.read()
        assert response.status == http.client.OK and not response.will_close
        wait_closed(connection.sock)


def test_clients_that_have_logged_in_may_be_idle(impatient):
    with api_of(impatient) as api, amqp_channel(impatient) as channel:
        channel.queue_declare("jobs", durable=True)
        consumer = api.consume("jobs")
        wait_until(lambda: channel.queue_declare("jobs", passive=True).method.consumer_count, "the consumer to start")
        # Each of these lasts for at least one timeout.
        for _ in range(2):
            with connect(impatient, "grpc") as silent:
                wait_closed(silent)
        channel.basic_publish("", "jobs", b"job")
        assert bodies(consumer.take(1)) == [b"job"]
