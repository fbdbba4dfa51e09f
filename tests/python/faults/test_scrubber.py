"""Damage to a running node's files, in messages that no client reads."""

import signal

import pytest

from harness.amqp_channels import amqp_channel, round_trip
from harness.cluster import wait_until
from harness.file_damage import BACKLOG, assert_heals, assert_stopped_as_damaged, flip_a_bit, spoil
from harness.node_commands import wait_voters
from harness.queue_contents import fill

EAGER = {"WARREN__STORAGE__SCRUB_PAUSE": "1s"}
PASSES, FOUND = "warren_scrub_passes_total", "warren_scrub_damage_found"
BLOBS = "state-*/*.blob"


def store_backlog(cluster, node):
    """Only a clean stop is sure to leave the state in files."""
    fill(node, "backlog", BACKLOG)
    assert node.kill(signal.SIGTERM) == 0
    cluster.start()


def assert_reports_damage_and_serves(node):
    wait_until(lambda: node.metric(FOUND) == 1, "the scrubber to find the damage")
    node.wait_log("no majority of other nodes can heal it")
    (line,) = [line for line in node.log().splitlines() if "can heal it" in line]
    assert "ERROR" in line and "the scrubber has found" in line
    with amqp_channel(node) as channel:
        # Longer than the node takes to look again whether it can be spared.
        channel.connection.sleep(1.5)
        assert round_trip(channel)
    assert not (node.data_dir / "DAMAGED").exists()


def test_the_scrubber_reads_whole_data_again_and_again_and_finds_nothing(make_cluster):
    cluster = make_cluster(1, EAGER)
    (node,) = cluster.nodes
    store_backlog(cluster, node)
    wait_until(lambda: node.metric(PASSES) >= 2, "two passes")
    assert node.metric("warren_scrub_bytes_total") >= 2 * sum(map(len, BACKLOG))
    assert node.metric(FOUND) == 0


@pytest.mark.parametrize("files", ["state-*/*.sst", BLOBS])
def test_damage_that_nobody_reads_stops_the_node_and_is_healed_at_its_next_start(files, make_cluster):
    cluster = make_cluster(3, EAGER)
    victim = cluster.follower()
    store_backlog(cluster, victim)
    wait_until(lambda: victim.metric(PASSES) >= 1, "a pass over the whole data")

    spoil(victim, files, flip_a_bit)
    assert_stopped_as_damaged(victim)
    assert "the scrubber has found" in victim.log()
    assert_heals(victim)
    wait_voters(cluster.nodes)


def test_a_single_node_reports_damage_and_goes_on_serving(make_cluster):
    cluster = make_cluster(1, EAGER)
    (node,) = cluster.nodes
    store_backlog(cluster, node)
    spoil(node, BLOBS, flip_a_bit)
    assert_reports_damage_and_serves(node)


def test_a_damaged_node_stays_for_as_long_as_the_majority_needs_it(make_cluster):
    cluster = make_cluster(3, EAGER)
    victim, _, away = cluster.nodes
    store_backlog(cluster, victim)
    away.kill()
    wait_until(lambda: victim.metric("warren_raft_voters_reachable") == 2, f"{victim} to miss {away}")

    spoil(victim, BLOBS, flip_a_bit)
    assert_reports_damage_and_serves(victim)

    away.start()
    assert_stopped_as_damaged(victim)
    away.wait_ready()
    assert_heals(victim)
