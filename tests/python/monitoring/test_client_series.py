"""The series of single connections, channels and consumers."""

import pika
import pytest
from pika.exceptions import UnroutableError

from harness.cluster import parse_metrics, wait_until
from harness.http_client import Http

FAMILIES = """
    connection_coarse_metrics connection_metrics channel_metrics channel_exchange_metrics channel_queue_metrics
    consumer_metrics
"""
PATH = "/metrics/detailed?" + "&".join(f"family={family}" for family in FAMILIES.split())


@pytest.fixture
def connect(stack):
    def channel_of(node, name, vhost="/"):
        parameters = pika.ConnectionParameters(
            node.host, node.ports.amqp, vhost, client_properties={"connection_name": name}
        )
        channel = stack.enter_context(pika.BlockingConnection(parameters)).channel()
        channel.confirm_delivery()
        return channel

    return channel_of


def series_of(cluster, client, path=PATH):
    """The values of a client that has one channel and at most one consumer. No two nodes may report the same."""
    samples = [sample for node in cluster.nodes for sample in parse_metrics(node.probe(path)[1])]
    own = [sample for sample in samples if sample.labels.get("client") == client]
    values = {sample.name.partition("_detailed_")[2].removesuffix("_total"): sample.value for sample in own}
    assert len(values) == len(own)
    return values


def wait_for_series(cluster, client, **expected):
    def probe():
        values = series_of(cluster, client)
        return values if expected.items() <= values.items() else None

    return wait_until(probe, f"{client} to have {expected}")


def test_a_publisher_has_its_own_counts_and_bytes(cluster, connect):
    name = 'the "flood"\n'
    channel = connect(cluster.follower(), name)
    channel.queue_declare("flooded", exclusive=True)
    for key in "flooded", "flooded", "nowhere":
        channel.basic_publish("", key, bytes(10_000))
    with pytest.raises(UnroutableError):
        channel.basic_publish("", "nowhere", bytes(10_000), mandatory=True)
    channel.basic_get("flooded")
    values = wait_for_series(
        cluster,
        name,
        connection_channels=1,
        channel_messages_published=4,
        channel_messages_confirmed=4,
        channel_messages_unroutable_dropped=1,
        channel_messages_unroutable_returned=1,
        channel_get_ack=1,
        channel_messages_unacked=1,
    )
    assert 40_000 < values["connection_incoming_bytes"] < 41_000
    assert 20_000 < values["connection_outgoing_bytes"] < 21_000
    assert values["connection_incoming_packets"] >= 4
    assert not series_of(cluster, name, PATH + "&vhost=other")


def test_a_stuck_worker_differs_from_a_healthy_one(cluster, connect):
    stuck, healthy = connect(cluster.follower(), "stuck"), connect(cluster.leader(), "healthy")
    stuck.queue_declare("jobs", auto_delete=True)
    for _ in range(5):
        stuck.basic_publish("", "jobs", b"job")
    stuck.basic_qos(prefetch_count=2)
    stuck.basic_consume("jobs", lambda *_: None)
    for _, (method, *_) in zip(range(3), healthy.consume("jobs"), strict=False):
        healthy.basic_ack(method.delivery_tag)

    wait_for_series(
        cluster,
        "healthy",
        consumer_messages_acked=3,
        consumer_messages_unacked=0,
        consumer_oldest_unacked_age_seconds=0,
    )
    wait_for_series(
        cluster, "stuck", consumer_messages_acked=0, consumer_messages_unacked=2, channel_messages_delivered_ack=2
    )
    wait_until(lambda: series_of(cluster, "stuck")["consumer_oldest_unacked_age_seconds"] > 0, "the jobs to age")


def test_deliveries_from_a_stream_count_for_their_channel(cluster, connect):
    channel = connect(cluster.follower(), "reader")
    channel.queue_declare("log", durable=True, arguments={"x-queue-type": "stream"})
    for _ in range(5):
        channel.basic_publish("", "log", b"entry")
    channel.basic_qos(prefetch_count=3)
    channel.basic_consume("log", lambda *_: None, arguments={"x-stream-offset": "first"})
    wait_for_series(cluster, "reader", channel_messages_delivered_ack=3)


def test_a_client_is_reported_once_also_on_a_node_with_no_replica_and_not_after_it_has_gone(cluster, connect):
    Http(cluster.leader()).put("vhosts/lone", body={"replicas": 1})
    for node in cluster.nodes:
        channel = connect(node, f"on-{node.id}", "lone")
        channel.basic_publish("amq.fanout", "", b"")
        assert wait_for_series(cluster, f"on-{node.id}", channel_messages_published=1)["connection_incoming_bytes"] > 0
        channel.connection.close()
        wait_until(lambda node=node: not series_of(cluster, f"on-{node.id}"), "its series to go")
