"""Slow is not dead: disks that stall or hang, and a message that takes a while."""

import contextlib
import time
from pathlib import Path

import pytest

from harness.amqp_channels import amqp_channel
from harness.cluster import wait_until
from harness.queue_contents import PERSISTENT, assert_holds, fill, message, messages
from harness.slow_syncs import build_slow_syncs

STALL_S = 5
SHORT_LOG = {"WARREN__STORAGE__CHECKPOINT_INTERVAL": "256 KiB", "WARREN__STORAGE__LOG_RETENTION": "512 KiB"}


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    return build_slow_syncs(tmp_path_factory.mktemp("shim"))


@pytest.fixture
def make_stallable(make_cluster, shim):
    def make(env=None):
        cluster = make_cluster(3, env, start=False)
        for node in cluster.nodes:
            node.env |= {"LD_PRELOAD": str(shim), "HOLD_SYNCS_WHILE": str(cluster.directory / f"{node.id}.hold")}
        cluster.start()
        return cluster

    return make


@contextlib.contextmanager
def hung_disks(*nodes):
    """No sync of these nodes returns before the block ends. At least one must have been tried."""
    controls = [Path(node.env["HOLD_SYNCS_WHILE"]) for node in nodes]
    for control in controls:
        control.touch()
    try:
        yield
        assert any(control.stat().st_size for control in controls), "no sync was held"
    finally:
        for control in controls:
            control.unlink()


def test_a_stall_of_all_disks_closes_no_client(make_stallable, load):
    cluster = make_stallable()
    ledger = load(cluster.nodes)
    with hung_disks(*cluster.nodes):
        time.sleep(STALL_S)
    ledger.settle(cluster.nodes)
    ledger.assert_undisturbed(cluster.nodes)


def test_a_leader_whose_disk_hangs_is_replaced(make_stallable, load):
    cluster = make_stallable()
    ledger = load(cluster.nodes)
    victim = cluster.leader()
    others = cluster.others(victim)

    with hung_disks(victim):
        wait_until(lambda: any(node.is_leader() for node in others), "another node to lead")
        ledger.wait_served(others)

    victim.wait_ready()
    ledger.settle(cluster.nodes)
    ledger.assert_undisturbed(others)


def test_a_follower_whose_disk_hangs_does_not_keep_the_others_from_purging_their_logs(make_stallable):
    cluster = make_stallable(SHORT_LOG)
    victim = cluster.follower()
    others = cluster.others(victim)
    bulk = messages("bulk", 256, 64 << 10)

    with hung_disks(victim):
        # The queue keeps only the last, since a member that answers is also kept as much log as there is live data.
        fill(others[0], "bulk", bulk, arguments={"x-max-length": 1})
        wait_until(lambda: all(n.metric("warren_raft_log_bytes") < 4 << 20 for n in others), "the logs to be purged")

    # It needs no snapshot if it has taken every entry into memory meanwhile.
    victim.wait_ready()
    assert_holds(cluster.nodes, "bulk", bulk[-1:])


def test_a_publish_of_the_largest_size_closes_no_client(cluster, load):
    ledger = load(cluster.nodes)
    body = message("large", 0, 16 << 20)
    with amqp_channel(cluster.follower()) as channel:
        channel.queue_declare("large", durable=True)
        channel.basic_publish("", "large", body, PERSISTENT)
    ledger.settle(cluster.nodes)
    ledger.assert_undisturbed(cluster.nodes)
    assert_holds(cluster.nodes, "large", [body])
