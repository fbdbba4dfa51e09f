"""`warren bench` counts what really went through the broker, and leaves nothing behind. No speed is asserted."""

import json
import signal
import subprocess
import sys

import pytest

from harness.cluster import REPOSITORY, wait_until
from harness.http_client import Http
from harness.programs import CommandLine
from harness.rabbitmq import RabbitMQ

RECEIVED = "rabbitmq_global_messages_received_total"
# Many times the prefetch, so that a reader must ack to get it all.
STREAM = ["--queue-type=stream", "--messages=300", "--prefetch=20"]
# The messages that a round of each habit publishes.
HABITS = {
    "connect-publish-close": 1,
    "open-channel": 0,
    "redeclare": 0,
    "temporary-queue": 0,
    "poll-empty": 0,
    "rpc-direct": 2,
    "rpc-queue": 2,
    "confirm": 1,
}


@pytest.fixture
def warren(cluster, vhost):
    return CommandLine(cluster.nodes[0], vhost=vhost)


@pytest.fixture(scope="module")
def rabbit(tmp_path_factory):
    with RabbitMQ(tmp_path_factory.mktemp("rabbitmq")) as rabbit:
        yield rabbit


@pytest.fixture
def amqp_option(cluster):
    return "--amqp=" + ",".join(f"{node.host}:{node.ports.amqp}" for node in cluster.nodes)


@pytest.fixture(params=["0-9-1", "1.0", "grpc"])
def protocol(request, amqp_option):
    """The options that choose it."""
    return [] if request.param == "grpc" else [amqp_option, f"--amqp-version={request.param}"]


@pytest.mark.parametrize(
    ("options", "copies"),
    [
        ("--publishers 2 --size 200000 --window 2 --backlog", 1),
        ("--routing fanout --queues 2 --consumers 3 --rate 50 --delay 200", 2),
        ("--keys 20 --key-concurrency 1 --consumers 2 --rate 50 --delay 1", 1),
    ],
)
def test_its_counts_are_the_brokers(cluster, warren, protocol, options, copies):
    before = sum(node.metric(RECEIVED) for node in cluster.nodes)
    figures = warren.json("bench", "--seconds=1", *options.split(), *protocol)
    received = sum(node.metric(RECEIVED) for node in cluster.nodes) - before
    assert (figures["confirmed"], figures["delivered"]) == (received, copies * received)
    assert received == 50 if "--rate" in options else received > 0
    assert 0 < figures["delivery_p50_ms"] <= figures["delivery_p99_ms"] <= figures["delivery_max_ms"]
    assert warren.json("queue", "list") == []
    assert not [exchange for exchange in warren.json("exchange", "list") if "bench" in exchange["name"]]


@pytest.mark.parametrize(
    ("options", "confirmed", "delivered"),
    [
        ("--consumers 0", 300, None),
        ("--publishers 2 --consumers 3 --backlog", 600, 1800),
        ("--routing fanout --queues 2 --consumers 4", 300, 1200),
    ],
)
def test_each_reader_of_a_stream_gets_all_of_it(warren, protocol, options, confirmed, delivered):
    figures = warren.json("bench", *STREAM, *options.split(), *protocol)
    assert (figures["confirmed"], figures.get("delivered")) == (confirmed, delivered)
    assert warren.json("queue", "list") == []


@pytest.mark.parametrize("version", ["0-9-1", "1.0"])
def test_it_replays_a_stream_of_rabbitmq(cluster, rabbit, version):
    target = [f"--amqp={rabbit.host}:{rabbit.ports.amqp}", f"--amqp-version={version}"]
    figures = CommandLine(cluster.nodes[0]).json("bench", *STREAM, "--consumers=2", "--backlog", *target)
    assert (figures["confirmed"], figures["delivered"]) == (300, 600)
    assert Http(rabbit).get("queues") == []


def test_it_can_end_before_its_consumers_and_keep_its_queue(warren, amqp_option):
    figures = warren.json("bench", "--messages=20", "--delay=60000", "--no-drain", "--keep", amqp_option)
    assert figures["delivered"] < figures["confirmed"] == 20
    assert len(warren.json("queue", "list")) == 1


def test_its_messages_have_the_keys_that_were_asked_for(warren, protocol):
    options = ["--keys=3", "--key-concurrency=2", "--backlog", "--rate=200", "--seconds=60"]
    with warren.start("bench", *options, *protocol) as bench:
        try:
            [queue] = wait_until(lambda: [q for q in warren.json("queue", "list") if q["ready"] >= 100], "a backlog")
            messages = warren.json("queue", "browse", queue["name"], "--count=100")
        finally:
            bench.send_signal(signal.SIGINT)
    assert queue["arguments"] == {"x-queue-type": "quorum", "x-key-header": "bench-key", "x-key-concurrency": 2}
    assert {message["properties"]["headers"]["bench-key"] for message in messages} == {f"{key:010}" for key in range(3)}
    assert warren.json("queue", "list") == []


def test_a_quiet_keys_message_is_delivered_next(warren, protocol):
    options = ["--quiet-key-behind=1000", "--prefetch=50", *protocol]
    assert warren.json("bench", *options) == {"noisy_waiting": 900, "delivered_before_quiet": 0}
    assert warren.json("queue", "list") == []


@pytest.mark.parametrize("version", ["0-9-1", "1.0"])
def test_what_lies_idle_is_made_and_then_removed(cluster, warren, amqp_option, version):
    def grown(series):
        return sum(node.metric(series) for node in cluster.nodes)

    queues, connections = grown("rabbitmq_queues_created_total"), grown("rabbitmq_connections_opened_total")
    idle = ["--idle-queues=30", "--idle-connections=20", "--idle-bindings=10", "--routing=topic"]
    options = ["--seconds=1", "--rate=5", amqp_option, f"--amqp-version={version}"]
    assert warren.json("bench", *options, *idle)["delivered"] == 5
    assert grown("rabbitmq_queues_created_total") - queues == 31
    assert grown("rabbitmq_connections_opened_total") - connections >= 22
    assert warren.json("queue", "list") == warren.json("binding", "list") == []


def test_over_amqp10_each_publisher_and_consumer_is_a_link(cluster, warren, amqp_option):
    def links():
        return [sum(n.metric(f"warren_amqp10_{way}_links") for n in cluster.nodes) for way in ("incoming", "outgoing")]

    options = ["--amqp-version=1.0", "--publishers=2", "--consumers=3", "--rate=5", "--seconds=60"]
    with warren.start("bench", amqp_option, *options) as bench:
        try:
            wait_until(lambda: links() == [2, 3], "the links")
        finally:
            bench.send_signal(signal.SIGINT)
    assert warren.json("queue", "list") == []


@pytest.mark.parametrize(
    ("rate", "options"),
    [
        # More requests and messages than RabbitMQ's link credit.
        (1000, "--routing=topic --idle-bindings=20"),
        # More frames than its session window, which shuts in the middle of a message.
        (10, "--size=6000000 --prefetch=1"),
    ],
)
def test_over_amqp10_it_keeps_to_rabbitmqs_flow_control(cluster, rabbit, rate, options):
    target = [f"--amqp={rabbit.host}:{rabbit.ports.amqp}", "--amqp-version=1.0", "--queue-type=classic"]
    figures = CommandLine(cluster.nodes[0]).json("bench", "--seconds=1", f"--rate={rate}", *target, *options.split())
    assert figures["confirmed"] == figures["delivered"] == rate
    assert Http(rabbit).get("queues") == []


def test_each_habit_does_its_rounds_and_leaves_nothing(cluster, warren, amqp_option):
    def totals():
        return [sum(n.metric(series) for n in cluster.nodes) for series in (RECEIVED, "rabbitmq_queues_created_total")]

    received, queues = totals()
    rows = warren.json("bench", amqp_option, "--habit=all", "--rounds=5", "--seconds=60")
    assert [(row["habit"], row["rounds"]) for row in rows] == [(habit, 5) for habit in HABITS]
    assert all(0 < row["p50_ms"] <= row["p99_ms"] for row in rows)
    # A queue for each habit, five temporary ones, and one for replies.
    assert totals() == [received + 5 * sum(HABITS.values()), queues + len(HABITS) + 5 + 1]
    assert warren.json("queue", "list") == []
    assert not [exchange for exchange in warren.json("exchange", "list") if "bench" in exchange["name"]]


def test_the_habits_run_on_rabbitmq(cluster, rabbit):
    options = [f"--amqp={rabbit.host}:{rabbit.ports.amqp}", "--habit=all", "--rounds=3", "--seconds=60"]
    rows = CommandLine(cluster.nodes[0]).json("bench", *options)
    assert [(row["habit"], row["rounds"]) for row in rows] == [(habit, 3) for habit in HABITS]
    assert Http(rabbit).get("queues") == []


def test_only_the_chosen_habits_run_and_each_once(warren, amqp_option):
    rows = warren.json("bench", amqp_option, "--habit=confirm", "--habit=redeclare", "--habit=confirm", "--rounds=1")
    assert [row["habit"] for row in rows] == ["redeclare", "confirm"]


def test_an_interrupted_habit_leaves_nothing(warren, amqp_option):
    with warren.start("bench", amqp_option, "--habit=rpc-queue", "--seconds=60", "--rounds=10000000") as bench:
        try:
            wait_until(lambda: len(warren.json("queue", "list")) == 2, "the queues of requests and replies")
        finally:
            bench.send_signal(signal.SIGINT)
    wait_until(lambda: warren.json("queue", "list") == [], "the queues to go")


def test_the_script_gives_one_line_of_figures_for_several_runs():
    options = ["one-at-a-time", "--seconds=1", "--runs=2", "--fsync-ms=1"]
    output = subprocess.check_output([sys.executable, REPOSITORY / "scripts/benchmark.py", *options])
    figures = json.loads(output)
    assert figures["scenario"] == "one-at-a-time"
    assert figures["confirmed"] == figures["delivered"] > 0
    assert len(figures["peak_memory_mib_by_half"]) == 2


def test_a_wrong_use_or_login_is_named(warren, amqp_option):
    assert "--consumers" in warren.error(1, "bench", "--queues=2")
    assert "multiple" in warren.error(1, "bench", "--queue-type=stream", "--queues=2", "--consumers=3")
    assert "--keys" in warren.error(2, "bench", "--key-concurrency=1")
    assert "above 1000" in warren.error(1, "bench", "--quiet-key-behind=1000")
    assert "--size" in warren.error(2, "bench", "--size=1")
    assert "ACCESS_REFUSED" in warren.error(1, "bench", amqp_option, password="wrong")
    assert "refused the login" in warren.error(1, "bench", amqp_option, "--amqp-version=1.0", password="wrong")
    assert "--amqp <" in warren.error(2, "bench", "--amqp-version=1.0")
    assert "--amqp <" in warren.error(2, "bench", "--habit=all")
    assert "poll-empty" in warren.error(2, "bench", amqp_option, "--habit=poll")
    assert "--size" in warren.error(2, "bench", amqp_option, "--habit=all", "--size=16")
    assert "--habit" in warren.error(2, "bench", amqp_option, "--rounds=5")
    assert "0-9-1" in warren.error(1, "bench", amqp_option, "--habit=all", "--amqp-version=1.0")
    assert "ACCESS_REFUSED" in warren.error(1, "bench", amqp_option, "--habit=all", password="wrong")
