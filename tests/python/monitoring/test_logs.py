"""Logs say who did what and why a connection ended, and nothing about single messages."""

import json
import socket
from datetime import datetime

import pytest
from pika.exceptions import AMQPError

from harness.amqp_channels import amqp_channel, round_trip
from harness.cluster import wait_until
from harness.grpc_client import ack_ids, api_of
from harness.http_client import Http, names


def records(node):
    """A line that is still being written is left for the next call."""
    return [json.loads(line) for line in node.log().split("\n")[:-1]]


def spans_of(record):
    """A field called `name` comes twice in a span's object, so a span is best known by its fields."""
    return {key: value for span in record.get("spans", []) for key, value in span.items()}


def wait_record(node, message, **span_fields):
    def found():
        matching = (record for record in records(node) if message in record["fields"]["message"])
        return next((record for record in matching if span_fields.items() <= spans_of(record).items()), None)

    return wait_until(found, f"{node} to log {message!r} with {span_fields}", 10)


@pytest.fixture
def node(cluster):
    return cluster.nodes[0]


@pytest.fixture
def vhost(node, request):
    Http(node).put("vhosts/{}", request.node.name)
    return request.node.name


def test_every_line_is_an_object_with_a_time_a_level_and_a_message(cluster):
    for node in cluster.nodes:
        wait_record(node, "ready for clients")
        for record in records(node):
            assert datetime.fromisoformat(record["timestamp"]).tzinfo
            assert record["level"] in ("INFO", "WARN", "ERROR") and record["fields"]["message"]


def close(channel, node, vhost):
    channel.connection.close()


def vanish(channel, node, vhost):
    channel.connection._impl._transport._sock.shutdown(socket.SHUT_RDWR)


def break_the_protocol(channel, node, vhost):
    with pytest.raises(AMQPError):
        channel.basic_qos(prefetch_size=1)


def be_closed(channel, node, vhost):
    [name] = names(Http(node).get("vhosts/{}/connections", vhost))
    Http(node).delete("connections/{}", name, headers={"X-Reason": "planned work"})
    with pytest.raises(AMQPError):
        wait_until(channel.connection.process_data_events, "the connection to be closed")


@pytest.mark.parametrize(
    ("end", "reason"),
    [
        (close, "the client closed"),
        (vanish, "socket"),
        (break_the_protocol, "prefetch_size"),
        (be_closed, "planned work"),
    ],
)
def test_the_end_of_a_connection_is_logged_with_whose_it_was_and_why(node, vhost, end, reason):
    with amqp_channel(node, vhost=vhost) as channel:
        [peer_port] = [connection["peer_port"] for connection in Http(node).get("vhosts/{}/connections", vhost)]
        end(channel, node, vhost)
        record = wait_record(node, "connection ended", user="guest", vhost=vhost, peer=f"127.0.0.1:{peer_port}")
    assert reason in record["fields"]["reason"]


def test_a_consumer_is_logged_with_its_queue_and_user_over_both_protocols(node, vhost):
    with amqp_channel(node, vhost=vhost) as channel, api_of(node, vhost=vhost) as api:
        for queue in "over-amqp", "over-grpc":
            channel.queue_declare(queue)
        channel.basic_consume("over-amqp", print)
        stream = api.consume("over-grpc")
        wait_record(node, "consumer started", user="guest", vhost=vhost, queue="over-amqp")
        assert "Consume" in spans_of(wait_record(node, "consumer started", user="guest", queue="over-grpc"))["method"]
        stream.end()
        api.DeleteQueue(name="over-amqp")
        wait_record(node, "consumer cancelled", user="guest", vhost=vhost, queue="over-amqp")


def test_a_refused_http_login_is_logged_without_its_password(node):
    assert Http(node, ("guest", "not-for-the-log")).status("overview") == 401
    assert spans_of(wait_record(node, "login refused"))["peer"].startswith("127.0.0.1:")
    assert "not-for-the-log" not in node.log()


def test_nothing_is_logged_for_each_message_or_request(cluster, node, vhost):
    admin = Http(node)
    with amqp_channel(node, vhost=vhost) as channel, api_of(node, vhost=vhost) as api:
        api.DeclareQueue(name="jobs")
        before = sum(len(records(each)) for each in cluster.nodes)
        for _ in range(20):
            channel.basic_publish("", "jobs", b"private")
            channel.basic_ack(channel.basic_get("jobs")[0].delivery_tag)
            api.publish("jobs", b"private")
            api.Ack(ack_ids=ack_ids(api.pull("jobs")))
            admin.publish(vhost, "jobs", "private")
            admin.take(vhost, "jobs")
        # The test before this one may still be writing a line or two.
        assert sum(len(records(each)) for each in cluster.nodes) - before < 5, cluster.log_tails()
    assert "private" not in node.log()


def test_a_name_cannot_forge_a_line_of_text(make_cluster):
    [node] = make_cluster(1).nodes
    name = "x\nFORGED \x1b[31m"
    Http(node).put("vhosts/{}", name)
    Http(node).put("users/{}", name, body={"password": "secret", "tags": "administrator"})
    Http(node).put("permissions/{}/{}", name, name, body={"configure": ".*", "write": ".*", "read": ".*"})
    Http(node, (name, "secret")).put("queues/{}/q", name, body={})
    with amqp_channel(node, name, "secret", name) as channel:
        # AMQP drops line ends from the name of a queue.
        channel.basic_consume(channel.queue_declare(name.replace("\n", "")).method.queue, print, consumer_tag=name)
    node.wait_log("connection ended")
    assert "FORGED" in node.log() and "\nFORGED" not in node.log() and "\x1b" not in node.log()


def test_the_level_is_a_setting(make_cluster):
    [node] = make_cluster(1, {"WARREN__LOG__FORMAT": "json", "WARREN__LOG__LEVEL": "warn"}).nodes
    with amqp_channel(node) as channel:
        assert round_trip(channel)
    Http(node, ("guest", "wrong")).status("overview")
    wait_record(node, "login refused")
    assert {record["level"] for record in records(node)} == {"WARN"}
