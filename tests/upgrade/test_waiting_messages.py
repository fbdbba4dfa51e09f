"""Transient messages that the first release put in a quorum queue outlive the first restart on this build."""

import signal

import pytest

from harness.builds import binary, roll
from harness.cluster_versions import (
    ALL,
    assert_not_switched,
    assert_only_quorum_queues_kept_all,
    finish_upgrade,
    kept,
    wait_switched,
    waiting_messages,
)
from harness.node_commands import succeeds, wait_voters


def start_upgraded(cluster):
    for node in cluster.nodes:
        node.binary = binary("new")
    cluster.start()


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGKILL], ids=["stop", "kill"])
@pytest.mark.parametrize("nodes", [1, 3])
def test_they_outlive_an_upgrade_of_all_nodes_at_once(old_cluster, nodes, signum):
    cluster = old_cluster(nodes)
    with waiting_messages(cluster.nodes[0]):
        cluster.kill(signum)
    start_upgraded(cluster)
    assert_only_quorum_queues_kept_all(cluster.nodes)
    wait_switched(cluster.nodes)

    cluster.kill(signum)
    cluster.start()
    assert_only_quorum_queues_kept_all(cluster.nodes)


@pytest.mark.parametrize("finished", [False, True], ids=["before-the-switch", "after-the-switch"])
def test_they_outlive_a_rolling_upgrade_and_then_a_whole_restart(cluster, finished):
    with waiting_messages(cluster.nodes[-1]):
        roll(cluster.nodes, "new")
    assert [kept(cluster.nodes[0], queue) for queue in ("quorum", "classic")] == [ALL, ALL]
    assert_not_switched(cluster.nodes)
    if finished:
        finish_upgrade(cluster.nodes[0])

    cluster.kill()
    cluster.start()
    assert_only_quorum_queues_kept_all(cluster.nodes)
    wait_switched(cluster.nodes)


def test_nothing_is_dropped_by_a_restart_of_new_nodes_while_an_old_member_is_away(cluster):
    *upgraded, _ = cluster.nodes
    with waiting_messages(upgraded[0]):
        cluster.kill()
    for node in upgraded:
        node.binary = binary("new")
        node.start()
    for node in upgraded:
        node.wait_ready()

    cluster.start()
    for node in cluster.nodes:
        assert (kept(node, "quorum"), kept(node, "classic")) == (ALL, ALL)
    assert_not_switched(cluster.nodes)


@pytest.mark.parametrize("nodes", [1, 3])
def test_they_are_restored_from_a_backup_of_the_first_release(old_cluster, make_cluster, tmp_path, nodes):
    (old,) = old_cluster(1).nodes
    with waiting_messages(old):
        succeeds(old, "backup", tmp_path / "backup")
    old.kill()

    restored = make_cluster(nodes, start=False)
    succeeds(restored.nodes[0], "restore", tmp_path / "backup")
    restored.start()
    wait_voters(restored.nodes)
    assert_only_quorum_queues_kept_all(restored.nodes)
    wait_switched(restored.nodes)
