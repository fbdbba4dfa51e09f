"""A flipped bit or a truncated file on one node. Damage to snapshots is in `test_snapshots.py`."""

import signal

import pytest

from harness.cluster import wait_until
from harness.file_damage import BACKLOG, assert_heals, assert_stopped_as_damaged, flip_a_bit, spoil, truncate
from harness.node_commands import refused, wait_voters
from harness.queue_contents import assert_holds, fill, wait_depth

WAL = "log/*.log"

either_damage = pytest.mark.parametrize("damage", [flip_a_bit, truncate])


@either_damage
@pytest.mark.parametrize("files", [WAL, "log/SYNCED", "state-*/*.sst", "state-*/*.blob"])
def test_a_node_with_a_damaged_file_heals_from_its_peers(files, damage, cluster, load):
    victim = cluster.leader()
    others = cluster.others(victim)
    fill(victim, "backlog", BACKLOG)
    ledger = load(cluster.nodes)

    # Only a clean stop is sure to leave the state in files.
    if files.startswith("state"):
        assert victim.kill(signal.SIGTERM) == 0
    else:
        victim.kill()
    spoil(victim, files, damage)
    assert_heals(victim)

    wait_voters(cluster.nodes)
    ledger.settle(cluster.nodes)
    ledger.assert_undisturbed(others)
    assert_holds(others, "backlog", BACKLOG)


def put_backlog_in_log_files(victim, behind):
    # The others keep their log for a member that is away.
    behind.kill(signal.SIGTERM)
    fill(victim, "backlog", BACKLOG)
    # A start moves the log from the write-ahead file to tables and blob files.
    victim.kill(signal.SIGTERM)
    victim.start()
    victim.wait_ready()


def assert_the_others_serve_and_heal(victim, others):
    for node in others:
        node.wait_ready()
    assert_holds(others, "backlog", BACKLOG)
    assert_heals(victim)


# Tables are left out: since the start, their blocks are in RocksDB's cache, where the damage does not reach.
@either_damage
def test_a_leader_stops_rather_than_replicate_a_damaged_log(damage, cluster):
    victim, healthy, behind = cluster.nodes
    put_backlog_in_log_files(victim, behind)

    def leads():
        victim.run("cluster", "transfer-leader", str(victim.id))
        return victim.is_leader()

    wait_until(leads, f"{victim} to lead")
    spoil(victim, "log/*.blob", damage)
    behind.start()
    assert_stopped_as_damaged(victim)
    assert_the_others_serve_and_heal(victim, [healthy, behind])


@pytest.mark.parametrize(
    ("files", "damage"), [("log/*.sst", flip_a_bit), ("log/*.blob", flip_a_bit), ("log/*.blob", truncate)]
)
def test_a_node_does_not_start_on_a_damaged_log_that_a_peer_still_needs(files, damage, cluster):
    victim, healthy, behind = cluster.nodes
    put_backlog_in_log_files(victim, behind)
    victim.kill(signal.SIGTERM)
    spoil(victim, files, damage)
    # For a moment the other node still leads by the victim's last answer, and the victim would heal from it.
    wait_until(lambda: not healthy.is_leader(), f"{healthy} to notice that it is alone")

    victim.start()
    assert victim.wait_exit(30) != 0
    assert "damaged" in victim.log()
    assert not (victim.data_dir / "set-aside").exists()

    behind.start()
    assert_the_others_serve_and_heal(victim, [healthy, behind])


def test_a_node_with_a_truncated_log_table_heals_from_its_peers(cluster):
    victim = cluster.follower()
    fill(victim, "backlog", BACKLOG)
    victim.kill()
    cluster.start()
    victim.kill()
    spoil(victim, "log/*.sst", truncate)
    assert_heals(victim)


def test_damaged_data_is_kept_until_the_others_have_a_majority(cluster):
    victim, healthy, away = cluster.nodes
    fill(victim, "backlog", BACKLOG)
    wait_depth(healthy, "backlog", len(BACKLOG))
    away.kill()
    victim.kill()
    spoil(victim, WAL, truncate)

    cause = refused(victim, "serve")
    assert "lost synced writes" in cause and "no majority" in cause
    assert not (victim.data_dir / "set-aside").exists()

    away.start()
    away.wait_ready()
    assert_heals(victim)


@either_damage
def test_a_single_node_with_a_damaged_wal_refuses_to_start_and_names_the_cause(damage, make_cluster):
    (node,) = make_cluster(1).nodes
    fill(node, "backlog", BACKLOG)
    node.kill()
    spoil(node, WAL, damage)

    # The first attempt must not tidy the damage away.
    for _ in range(2):
        cause = refused(node, "serve")
        assert f"the data in {node.data_dir} is damaged" in cause and "lost synced writes" in cause


def test_a_torn_write_after_the_last_sync_is_no_damage(make_cluster):
    cluster = make_cluster(1)
    (node,) = cluster.nodes
    fill(node, "backlog", BACKLOG)
    node.kill()
    wal = max(node.data_dir.glob(WAL))
    with wal.open("ab") as file:
        file.write(wal.read_bytes()[:20])

    cluster.start()
    assert_holds([node], "backlog", BACKLOG)
