"""When a majority is gone for good: `warren cluster recover`, `warren backup` and `warren restore`."""

import shutil
import signal
import stat

import pytest

from harness.file_damage import flip_a_bit, truncate
from harness.node_commands import members, refused, succeeds, wait_voters
from harness.queue_contents import assert_holds, fill, messages

# Large enough for a backup of several pieces.
BACKLOG = messages("backlog", 300, 10_000)


def test_recover_makes_a_survivor_a_new_cluster_only_when_told_to_accept_the_loss(cluster, load):
    *lost, survivor = cluster.nodes
    fill(survivor, "backlog", BACKLOG)
    ledger = load(cluster.nodes)
    ledger.settle(cluster.nodes)
    for node in lost:
        node.wipe()
    assert "locked" in refused(survivor, "cluster", "recover", "--accept-loss")
    survivor.kill()

    identity = (survivor.data_dir / "warren.json").read_text()
    dry_run = survivor.run("cluster", "recover")
    assert dry_run.returncode == 1
    assert "The other members are: 1, 2." in dry_run.stdout and "are lost" in dry_run.stdout
    assert "nothing was changed" in dry_run.stderr and "--accept-loss" in dry_run.stderr
    assert (survivor.data_dir / "warren.json").read_text() == identity

    succeeds(survivor, "cluster", "recover", "--accept-loss")
    survivor.start()
    wait_voters([survivor])
    cluster.start()
    wait_voters(cluster.nodes)
    assert_holds(cluster.nodes, "backlog", BACKLOG)
    for node in cluster.nodes:
        ledger.check_archive(node, ledger.confirmed())


def test_a_node_of_the_old_cluster_is_kept_out_of_a_recovered_one(cluster):
    old, _, survivor = cluster.nodes
    fill(survivor, "backlog", BACKLOG)
    cluster.kill()
    succeeds(survivor, "cluster", "recover", "--accept-loss")
    survivor.start()
    survivor.wait_ready()

    old.start()
    old.wait_log("belongs to another cluster")
    survivor.wait_log("belongs to another cluster")
    assert_holds([survivor], "backlog", BACKLOG)
    assert not old.is_ready()
    assert [member.node for member in members(survivor)] == [survivor.id]


def test_recover_refuses_a_node_without_data(make_cluster):
    (node,) = make_cluster(1, start=False).nodes
    assert "there is no data directory" in refused(node, "cluster", "recover", "--accept-loss")
    node.data_dir.mkdir()
    assert "this node has no data" in refused(node, "cluster", "recover", "--accept-loss")


def test_a_backup_under_load_restores_all_that_was_confirmed_before_it(cluster, make_cluster, load, tmp_path):
    backup = tmp_path / "backup"
    fill(cluster.nodes[0], "backlog", BACKLOG)
    ledger = load(cluster.nodes)
    confirmed = ledger.confirmed()
    succeeds(cluster.follower(), "backup", backup)
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    ledger.settle(cluster.nodes)
    ledger.assert_undisturbed(cluster.nodes)
    cluster.kill()

    restored = make_cluster(start=False)
    # Not the node that founds clusters, which must join like any other.
    succeeds(restored.nodes[1], "restore", backup)
    restored.start()
    wait_voters(restored.nodes)
    assert_holds(restored.nodes, "backlog", BACKLOG)
    for node in restored.nodes:
        ledger.check_archive(node, confirmed)


@pytest.fixture
def backed_up(make_cluster, tmp_path):
    """A stopped node, and its backup."""
    (node,) = make_cluster(1).nodes
    fill(node, "backlog", BACKLOG)
    succeeds(node, "backup", tmp_path / "backup")
    node.kill(signal.SIGTERM)
    return node, tmp_path / "backup"


@pytest.mark.parametrize("damage", [flip_a_bit, truncate])
def test_a_damaged_backup_is_refused_and_leaves_room_for_a_whole_one(damage, backed_up, tmp_path):
    node, backup = backed_up
    node.wipe()
    size, first_piece = backup.stat().st_size, backup.read_bytes().index(b"\n") + 1
    for offset in [0, first_piece, first_piece + 4, size // 2, size - 1]:
        damaged = shutil.copy(backup, tmp_path / f"damaged-at-{offset}")
        damage(damaged, offset)
        assert f"cannot restore {damaged}" in refused(node, "restore", damaged)

    succeeds(node, "restore", backup)
    node.start()
    node.wait_ready()
    assert_holds([node], "backlog", BACKLOG)


def test_restore_never_overwrites_data(backed_up):
    node, backup = backed_up
    assert "the data directory is not empty" in refused(node, "restore", backup)
    node.start()
    node.wait_ready()
    assert_holds([node], "backlog", BACKLOG)
