"""`warren bench` counts what really went through the broker, and leaves nothing behind. No speed is asserted."""

import pytest

from harness.programs import CommandLine

RECEIVED = "rabbitmq_global_messages_received_total"


@pytest.fixture
def warren(cluster, vhost):
    return CommandLine(cluster.nodes[0], vhost=vhost)


@pytest.fixture
def amqp_option(cluster):
    return "--amqp=" + ",".join(f"{node.host}:{node.ports.amqp}" for node in cluster.nodes)


@pytest.mark.parametrize("protocol", ["amqp", "grpc"])
@pytest.mark.parametrize(
    ("options", "copies"),
    [
        ("--publishers 2 --size 200000 --window 2 --backlog", 1),
        ("--routing fanout --queues 2 --consumers 3 --rate 50 --delay 200", 2),
    ],
)
def test_its_counts_are_the_brokers(cluster, warren, amqp_option, protocol, options, copies):
    before = sum(node.metric(RECEIVED) for node in cluster.nodes)
    figures = warren.json("bench", "--seconds=1", *options.split(), *([amqp_option] if protocol == "amqp" else []))
    received = sum(node.metric(RECEIVED) for node in cluster.nodes) - before
    assert (figures["confirmed"], figures["delivered"]) == (received, copies * received)
    assert received == 50 if "--rate" in options else received > 0
    assert 0 < figures["delivery_p50_ms"] <= figures["delivery_p99_ms"] <= figures["delivery_max_ms"]
    assert warren.json("queue", "list") == []
    assert not [exchange for exchange in warren.json("exchange", "list") if "bench" in exchange["name"]]


def test_what_lies_idle_is_made_and_then_removed(cluster, warren, amqp_option):
    def grown(series):
        return sum(node.metric(series) for node in cluster.nodes)

    queues, connections = grown("rabbitmq_queues_created_total"), grown("rabbitmq_connections_opened_total")
    idle = ["--idle-queues=30", "--idle-connections=20", "--idle-bindings=10", "--routing=topic"]
    assert warren.json("bench", "--seconds=1", "--rate=5", amqp_option, *idle)["delivered"] == 5
    assert grown("rabbitmq_queues_created_total") - queues == 31
    assert grown("rabbitmq_connections_opened_total") - connections >= 22
    assert warren.json("queue", "list") == warren.json("binding", "list") == []


def test_a_wrong_use_or_login_is_named(warren, amqp_option):
    assert "--consumers" in warren.error(1, "bench", "--queues=2")
    assert "--size" in warren.error(2, "bench", "--size=1")
    assert "ACCESS_REFUSED" in warren.error(1, "bench", amqp_option, password="wrong")
