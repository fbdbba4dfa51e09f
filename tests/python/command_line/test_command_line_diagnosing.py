"""The commands that show clients, history and findings."""

import os
import pty
import re
import select
import signal
import termios

import pika
import pytest

from harness.amqp_channels import closing_code
from harness.cluster import TIMEOUT_S, wait_until
from harness.programs import CommandLine

HOSTILE = "bill\x1b]0;title\x07\n\x9b2Jing"


@pytest.fixture
def warren(cluster, vhost):
    return CommandLine(cluster.nodes[-1], vhost=vhost)


@pytest.fixture
def worker(cluster, stack, vhost, jobs):
    """A channel that has published three messages and holds them. Its client has a hostile name."""
    node = cluster.nodes[0]
    properties = {"connection_name": HOSTILE}
    connection = pika.BlockingConnection(
        pika.ConnectionParameters(node.host, node.ports.amqp, vhost, client_properties=properties)
    )
    stack.callback(lambda: connection.is_open and connection.close())
    channel = connection.channel()
    channel.confirm_delivery()
    channel.basic_consume(jobs, lambda *_: None, consumer_tag="tag")
    for _ in range(3):
        channel.basic_publish("", jobs, b"work")
    return channel


def is_plain(output):
    return all(line.isprintable() for line in output.decode().split("\n"))


def test_a_client_is_found_by_its_name_and_shown_with_what_it_does(warren, worker, jobs):
    (listed,) = warren.json("connection", "list", "--search", "BILL")
    assert (listed["client_name"], listed["published"], listed["delivered"]) == (HOSTILE, 3, 3)
    assert warren.json("connection", "list", "--search", "shipping") == []
    shown = warren.json("connection", "show", listed["name"])
    assert [(used["queue"], used["unacked"]) for used in shown["queues"]] == [(jobs, 3)]
    assert [channel["published"] for channel in shown["channel_details"]] == [3]

    (consumer,) = warren.json("consumer", "list", "--queue", jobs)
    assert (consumer["consumer_tag"], consumer["unacked"], consumer["connection"]) == ("tag", 3, listed["name"])
    assert consumer["oldest_unacked_ms"] >= 0
    assert [(p["connection"], p["published"]) for p in warren.json("queue", "publishers", jobs)] == [
        (listed["name"], 3)
    ]
    assert warren.json("queue", "show", jobs, "--rates")["published"] == 3
    assert "cut short" in warren.error(0, "consumer", "list", "--count", 0)

    tables = [["connection", "list"], ["connection", "show", listed["name"]], ["consumer", "list"], ["top"]]
    for command in [*tables, ["queue", "publishers", jobs], ["queue", "browse", jobs, "--unacked"]]:
        output = warren(*command, "--vhost", listed["vhost"])
        assert b"bill\\u{1b}" in output, command
        assert is_plain(output), command


def test_closing_a_connection_requeues_what_it_holds(warren, api, worker, jobs):
    (listed,) = warren.json("connection", "list", "--search", "bill")
    assert warren.json("connection", "close", listed["name"]) == {"closed": 1}
    assert closing_code(worker) == 320
    api.wait_queue(jobs, ready=3, unacked=0)
    assert listed["name"] in warren.error(3, "connection", "close", listed["name"])


@pytest.fixture
def tenant(cluster, vhost, member):
    """Sees only the test's virtual host, and so no finding about the shared nodes."""
    user, password = member()
    return CommandLine(cluster.nodes[-1], vhost=vhost, user=user, password=password)


def test_the_doctor_finds_nothing_in_a_healthy_virtual_host(tenant, jobs):
    assert tenant("doctor") == b"Found nothing wrong.\n"
    assert tenant.json("doctor") == {"findings": [], "left_out": {}, "unexamined_groups": []}


def test_a_notice_is_printed_and_is_no_failure(tenant, api, jobs):
    api.publish(jobs, b"waits")
    tenant("queue", "pause", jobs)
    wait_until(lambda: tenant.json("doctor")["findings"], "the paused queue to be noticed")
    assert tenant("doctor").startswith(b"NOTICE")


def test_the_doctor_names_a_looping_message_and_its_advice_ends_the_loop(tenant, api, amqp, vhost, jobs):
    api.publish(jobs, b"poison")
    (poison,) = tenant.json("queue", "browse", jobs)
    for _ in range(10):
        amqp.basic_nack(amqp.basic_get(jobs)[0].delivery_tag)
    wait_until(lambda: tenant.json("top")["doctor"]["findings"], "the loop to be found")

    (finding,) = tenant.json("doctor", status=7)["findings"]
    subject = {"kind": "redelivery_loop", "vhost": vhost, "queue": jobs, "message_id": poison["id"], "node": None}
    assert finding.items() >= subject.items()
    words = tenant("doctor", status=7).decode()
    assert finding["summary"] in words
    tenant(*re.findall(r"`warren (queue delete-message [^`]*)`", words)[0].split())
    api.wait_queue(jobs, ready=0, unacked=0)


def test_history_has_a_queues_depth(warren, api, jobs):
    api.publish(jobs, b"1", b"2")

    def depths():
        return [row["ready"] for row in warren.json("history", "--queue", jobs, "--since", "1m")]

    wait_until(lambda: depths()[-1:] == [2], "two samples")
    assert "far enough" in warren.error(0, "history", "--queue", jobs, "--since", "1h", "--every", "2h")
    assert "'missing'" in warren.error(3, "history", "--queue", "missing")


def test_top_prints_one_frame_without_a_terminal(warren, api, vhost, jobs):
    api.DeclareQueue(name="idle")
    api.publish(jobs, b"1", b"2")
    frame = warren.json("top", "--vhost", vhost, "--count", 1)
    assert [(queue["name"], queue["ready"]) for queue in frame["queues"]] == [(jobs, 2)]
    assert frame["totals"]["queues"] >= 2
    assert b"Queues: 1 of 2" in warren("top", "--vhost", vhost, "--count", 1)


def test_top_fits_its_terminal_follows_changes_and_restores_the_screen(warren, api, vhost, worker, stack):
    screen, terminal = pty.openpty()
    for descriptor in screen, terminal:
        stack.callback(os.close, descriptor)
    termios.tcsetwinsize(terminal, (20, 50))
    process = stack.enter_context(warren.start("top", "--vhost", vhost, "--interval", "100ms", stdout=terminal))
    stack.callback(process.kill)
    drawn = bytearray()

    def has_drawn(text):
        while select.select([screen], [], [], 0)[0]:
            drawn.extend(os.read(screen, 65536))
        return text in drawn

    wait_until(lambda: has_drawn(b"Consumers: 1"), "a frame")
    api.DeclareQueue(name="newcomer")
    wait_until(lambda: has_drawn(b"newcomer"), "a frame with the new queue")
    process.send_signal(signal.SIGINT)
    wait_until(lambda: has_drawn(b"\x1b[?1049l"), "the screen to be restored")
    assert process.wait(TIMEOUT_S) == 0

    for frame in drawn.decode().split("\x1b[H")[1:]:
        lines = re.sub(r"\x1b\[(2K|J|\?1049l)", "", frame).split("\r\n")
        assert len(lines) <= 20
        assert all(len(line) <= 50 and line.isprintable() for line in lines), lines
