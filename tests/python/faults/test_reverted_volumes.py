"""A volume that is put back to an earlier copy of itself, and the data that a node keeps or sets aside."""

import re
import shutil

import pytest

from harness.cluster import wait_until
from harness.node_commands import refused, succeeds, wait_voters
from harness.queue_contents import assert_holds, fill, messages

EARLY, LATE = messages("early", 50), messages("late", 50)


def copy_volume(node, copy):
    node.kill()
    shutil.copytree(node.data_dir, copy)
    node.start()
    node.wait_ready()


def put_back(node, copy):
    node.wipe()
    shutil.copytree(copy, node.data_dir)


def set_aside(node):
    return sorted(path.name for path in node.data_dir.glob("set-aside*"))


def files_in(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def has_all(directory, bodies):
    stored = b"".join(files_in(directory).values())
    return all(body in stored for body in bodies)


def rejoin(node):
    node.kill()
    assert "set-aside" in succeeds(node, "cluster", "rejoin")
    node.start()


def test_a_follower_whose_volume_has_gone_back_is_noticed_and_catches_up(cluster, tmp_path):
    victim = cluster.follower()
    fill(victim, "jobs", EARLY)
    copy_volume(victim, tmp_path / "copy")
    fill(victim, "jobs", LATE)
    # With a node away, a commit shows that the leader knows how far the victim's disk has been.
    witness, away = sorted(cluster.others(victim), key=lambda node: not node.is_leader())
    away.kill()
    fill(witness, "marker", [b"behind the late messages"])
    cluster.start()

    put_back(victim, tmp_path / "copy")
    cluster.start()
    wait_until(lambda: any("volume has gone back" in node.log() for node in cluster.nodes), "a node to notice")
    wait_voters(cluster.nodes)
    assert_holds(cluster.nodes, "jobs", EARLY + LATE)
    assert [set_aside(node) for node in cluster.nodes] == [[], [], []]

    # It counts towards a majority again.
    witness.kill()
    fill(victim, "afterwards", EARLY)
    assert_holds([victim], "afterwards", EARLY)


@pytest.fixture
def keeper(cluster, tmp_path):
    """The only node that has `LATE`. It has stopped on finding that the others went on without those."""
    keeper = cluster.leader()
    reverted, lagging = cluster.others(keeper)
    fill(lagging, "jobs", EARLY)
    copy_volume(reverted, tmp_path / "copy")
    lagging.kill()
    fill(keeper, "jobs", LATE)
    # A node notes what is committed with its next write.
    fill(keeper, "marker", [b"behind the late messages"])
    cluster.kill()

    put_back(reverted, tmp_path / "copy")
    reverted.start()
    lagging.start()
    reverted.wait_ready()
    lagging.wait_ready()
    assert_holds([reverted], "jobs", EARLY)

    keeper.start()
    assert keeper.wait_exit(30) == 1
    return keeper


def test_the_only_node_with_a_committed_entry_names_it_keeps_its_data_and_can_be_recovered(keeper, cluster):
    cause = (keeper.data_dir / "DISPUTED").read_text()
    assert re.search(r"lacks entry \d+ of term \d+, which this node knows to be committed", cause)
    assert cause in keeper.log()
    for _ in range(2):
        refusal = refused(keeper, "serve")
        assert cause in refusal and "warren cluster recover" in refusal and "warren cluster rejoin" in refusal
    assert not set_aside(keeper)

    cluster.kill()
    assert keeper.run("cluster", "recover").returncode == 1
    assert cause in refused(keeper, "serve"), "a dry run has ended the dispute"
    succeeds(keeper, "cluster", "recover", "--accept-loss")
    assert not (keeper.data_dir / "DISPUTED").exists()
    keeper.start()
    keeper.wait_ready()
    assert_holds([keeper], "jobs", EARLY + LATE)

    for node in cluster.others(keeper):
        rejoin(node)
    wait_voters(cluster.nodes)
    assert_holds(cluster.nodes, "jobs", EARLY + LATE)


def test_a_node_in_dispute_rejoins_when_told_to_and_keeps_its_data_aside(keeper, cluster):
    rejoin(keeper)
    wait_voters(cluster.nodes)
    assert_holds(cluster.nodes, "jobs", EARLY)
    assert not (keeper.data_dir / "DISPUTED").exists()
    assert set_aside(keeper) == ["set-aside"]
    assert has_all(keeper.data_dir / "set-aside", LATE)


def test_a_second_setting_aside_keeps_the_first_copy(cluster):
    node = cluster.follower()
    fill(node, "jobs", EARLY)
    rejoin(node)
    wait_voters(cluster.nodes)
    first = files_in(node.data_dir / "set-aside")

    fill(node, "jobs", LATE)
    rejoin(node)
    wait_voters(cluster.nodes)
    assert set_aside(node) == ["set-aside", "set-aside-1"]
    untouched = files_in(node.data_dir / "set-aside-1") == first
    assert untouched and has_all(node.data_dir / "set-aside-1", EARLY)
    assert has_all(node.data_dir / "set-aside", LATE)
    assert "set-aside-1 holds data that this node gave up" in node.log()
    assert_holds([node], "jobs", EARLY + LATE)


def test_rejoin_is_refused_for_a_node_that_runs_or_has_no_peers(cluster, make_cluster):
    assert "locked" in refused(cluster.follower(), "cluster", "rejoin")

    (alone,) = make_cluster(1).nodes
    fill(alone, "jobs", EARLY)
    alone.kill()
    assert "no cluster to rejoin" in refused(alone, "cluster", "rejoin")
    alone.start()
    alone.wait_ready()
    assert_holds([alone], "jobs", EARLY)
