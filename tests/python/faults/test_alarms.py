"""Nodes that run short of disk or memory."""

import contextlib
import os
import shutil
import signal
import threading

from pika.exceptions import AMQPError

from harness.cluster import NodeOptions, wait_until
from harness.node_commands import IO_ERROR, members, refused
from harness.queue_contents import (
    PERSISTENT,
    assert_holds,
    channel_on,
    depths,
    fill,
    message,
    messages,
    receive,
    wait_depth,
)

BACKLOG = messages("backlog", 500, 1000)
BULK_BYTES = 256 << 20
# The alarms look ten times a second, and the small disk must not fill up between two looks.
BULK_INTERVAL_S = 0.002


def on(disk, **settings):
    return NodeOptions(env={"WARREN__NODE__DATA_DIR": str(disk / "data"), **settings})


def take_room(disk, leave_bytes):
    """Fills the disk with a file that is not Warren's."""
    ballast = disk / "ballast"
    with ballast.open("ab") as file:
        while (excess := shutil.disk_usage(disk).free - leave_bytes) > 0:
            try:
                os.posix_fallocate(file.fileno(), ballast.stat().st_size, excess)
            except OSError:
                # The node took some meanwhile.
                if shutil.disk_usage(disk).free - leave_bytes >= excess:
                    raise
    return ballast


@contextlib.contextmanager
def blocked_while_consumers_drain(cluster, ledger, reason):
    """The block must end the alarm, after which a publish that was held back arrives."""
    wait_until(lambda: ledger.blocked == dict.fromkeys(cluster.nodes, reason), f"every publisher to hear {reason!r}")
    with channel_on(cluster.nodes[0]) as latecomer:
        told = []
        latecomer.connection.add_on_connection_blocked_callback(lambda *_: told.append(True))
        latecomer.basic_publish("", "backlog", b"held back", PERSISTENT)
        wait_until(lambda: latecomer.connection.process_data_events() or told, "a new publisher to be blocked")

        assert_holds(cluster.nodes, "backlog", BACKLOG)
        with channel_on(cluster.nodes[-1]) as consumer:
            receive(consumer, "backlog", len(BACKLOG))
            consumer.basic_ack(len(BACKLOG), multiple=True)
        wait_depth(cluster.nodes[0], "backlog", ready=0)
        assert len(ledger.blocked) == len(cluster.nodes)
        yield
    assert_holds(cluster.nodes[:1], "backlog", [b"held back"])


def test_low_disk_on_one_node_blocks_publishers_on_all_until_there_is_room(small_disk, make_cluster, load):
    cluster = make_cluster([NodeOptions(), NodeOptions(), on(small_disk)])
    fill(cluster.nodes[0], "backlog", BACKLOG)
    ledger = load(cluster.nodes)

    ballast = take_room(small_disk, leave_bytes=32 << 20)
    with blocked_while_consumers_drain(cluster, ledger, "low on disk"):
        assert [member.alarms for member in members(cluster.nodes[0])] == ["-", "-", "disk"]
        ballast.unlink()

    ledger.settle(cluster.nodes)
    ledger.assert_undisturbed(cluster.nodes)


def test_low_memory_on_one_node_blocks_publishers_on_all_until_that_node_is_gone(cluster, load):
    *others, short = cluster.nodes
    fill(short, "backlog", BACKLOG)
    ledger = load(cluster.nodes)

    short.kill(signal.SIGTERM)
    short.env["WARREN__LIMITS__MEMORY"] = "1 MiB"
    cluster.start()
    with blocked_while_consumers_drain(cluster, ledger, "low on memory"):
        assert [member.alarms for member in members(others[0])] == ["-", "-", "memory"]
        short.kill()

    ledger.settle(others)
    ledger.assert_undisturbed(others)


def assert_draining_ends_the_alarm(node, alarm):
    """Publishes until the messages themselves raise the alarm, and then takes them all."""
    body, enough = message("bulk", 0, 128 << 10), threading.Event()
    fill(node, "bulk", [])

    def publish():
        with contextlib.suppress(AMQPError), channel_on(node) as channel:
            channel.confirm_delivery()
            for _ in range(BULK_BYTES // len(body)):
                if enough.wait(BULK_INTERVAL_S):
                    break
                channel.basic_publish("", "bulk", body, PERSISTENT)

    publisher = threading.Thread(target=publish, daemon=True)
    publisher.start()
    try:
        wait_until(lambda: node.metric(alarm), "the alarm")
    finally:
        enough.set()
    with channel_on(node) as consumer:
        receive(consumer, "bulk", depths(node)["bulk"].ready, auto_ack=True)
    wait_until(lambda: not node.metric(alarm), "the alarm to end")
    wait_until(lambda: not publisher.is_alive(), "the last publish to be confirmed")


def test_a_disk_that_messages_have_filled_has_room_again_once_they_are_consumed(small_disk, make_cluster):
    (node,) = make_cluster([on(small_disk)]).nodes
    disk = shutil.disk_usage(small_disk)
    assert disk.used < disk.total / 8, "RocksDB has reserved more room than it may need after the alarm"
    assert_draining_ends_the_alarm(node, "rabbitmq_alarms_free_disk_space_watermark")


def test_memory_that_messages_have_taken_is_free_again_once_they_are_consumed(make_cluster):
    cluster = make_cluster(1)
    (node,) = cluster.nodes
    idle_bytes = wait_until(lambda: int(node.metric("rabbitmq_process_resident_memory_bytes")), "a measurement")
    node.kill(signal.SIGTERM)
    node.env["WARREN__LIMITS__MEMORY"] = str(idle_bytes + (48 << 20))
    cluster.start()
    assert_draining_ends_the_alarm(node, "rabbitmq_alarms_memory_used_watermark")


def test_a_full_disk_stops_only_that_node_which_starts_whole_once_there_is_room(small_disk, make_cluster, load):
    no_alarm = {"WARREN__LIMITS__FREE_DISK": "0", "WARREN__STORAGE__CHECKPOINT_INTERVAL": "64 KiB"}
    cluster = make_cluster([NodeOptions(), NodeOptions(), on(small_disk, **no_alarm)])
    *others, victim = cluster.nodes
    fill(victim, "backlog", BACKLOG)
    ledger = load(cluster.nodes)

    def stopped():
        # Again and again, because the node frees files of its own.
        take_room(small_disk, leave_bytes=0)
        return not victim.running

    wait_until(stopped, f"{victim} to stop")
    assert victim.wait_exit() == IO_ERROR
    assert "No space left on device" in victim.log()
    ledger.wait_served(others)
    ballast = take_room(small_disk, leave_bytes=0)
    assert "No space left on device" in refused(victim, "serve")

    ballast.unlink()
    cluster.start()
    ledger.settle(cluster.nodes)
    ledger.assert_undisturbed(others)
    assert_holds([victim], "backlog", BACKLOG)
    assert not (small_disk / "data/set-aside").exists(), "a full disk was taken for damage"
