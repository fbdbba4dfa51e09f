"""The switch waits for every member, and from then on the first release is kept out."""

import signal

import pytest

from harness.builds import BULK, binary, outgrow_logs, roll
from harness.cluster import wait_until
from harness.cluster_versions import (
    FINISH_AFTER,
    assert_not_switched,
    backup_format,
    fingerprint,
    finish_upgrade,
    wait_switched,
    why_not_finished,
)
from harness.grpc_client import ack_ids, api_of, seconds
from harness.node_commands import make_leader, members, refused, succeeds, wait_voters
from harness.queue_contents import assert_holds, fill, messages

BACKLOG = messages("backlog", 200, 2000)


def upgrade_and_switch(cluster):
    fill(cluster.nodes[0], "backlog", BACKLOG)
    roll(cluster.nodes, "new")
    finish_upgrade(cluster.nodes[0])
    wait_switched(cluster.nodes)


@pytest.mark.parametrize("leader", [0, 1], ids=["new-leader", "old-leader"])
def test_a_refusal_to_finish_names_the_old_and_the_silent_members(cluster, leader):
    first, second, third = cluster.nodes
    roll([first], "new")
    make_leader(cluster.nodes[leader])
    assert why_not_finished(first) == "upgrade node 2, node 3"
    third.kill()
    assert why_not_finished(first) == "upgrade node 2; start or remove node 3"

    third.binary = binary("new")
    cluster.start()
    assert why_not_finished(first) == "upgrade node 2"
    roll([second], "new")
    third.kill()
    wait_until(lambda: first.is_ready() and cluster.leader(), "the majority to serve")
    assert why_not_finished(first) == "start or remove node 3"
    assert_not_switched(cluster.nodes)


def test_a_member_that_was_rolled_back_holds_up_the_switch_again(cluster):
    roll(cluster.nodes, "new")
    wait_voters(cluster.nodes)
    roll(cluster.nodes[-1:], "old")
    assert why_not_finished(cluster.nodes[0]) == "upgrade node 3"
    assert_not_switched(cluster.nodes)


def test_the_switch_disturbs_no_client_and_ends_no_lease(cluster, load):
    roll(cluster.nodes, "new")
    ledger = load(cluster.nodes)
    with api_of(cluster.nodes[0]) as api:
        api.DeclareQueue(name="jobs")
        api.publish("jobs", b"job")
        leased = ack_ids(api.pull("jobs", lease=seconds(600)))

        finish_upgrade(cluster.follower())
        wait_switched(cluster.nodes)
        assert api.counts("jobs") == (0, 1)
        api.Ack(ack_ids=leased)
        assert api.counts("jobs") == (0, 0)
    ledger.settle(cluster.nodes)
    ledger.assert_undisturbed(cluster.nodes)

    cluster.kill()
    cluster.start()
    for node in cluster.nodes:
        ledger.check_archive(node, ledger.confirmed())


def test_the_set_time_counts_only_once_the_last_member_is_upgraded(cluster, load):
    *early, last = cluster.nodes
    ledger = load(cluster.nodes)
    for node in early:
        node.env[FINISH_AFTER] = "0s"
    roll(early, "new", ledger)
    make_leader(early[0])
    outgrow_logs(cluster.nodes)
    assert_not_switched(cluster.nodes)

    roll([last], "new", ledger)
    wait_switched(cluster.nodes)
    ledger.settle(cluster.nodes)
    assert_holds(cluster.nodes, "bulk", BULK)


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGKILL], ids=["stop", "kill"])
def test_the_old_build_refuses_data_that_has_switched_and_leaves_it_as_it_is(cluster, signum):
    upgrade_and_switch(cluster)
    node = cluster.follower()
    node.kill(signum)
    before = fingerprint(node.data_dir)

    node.binary = binary("old")
    cause = refused(node, "serve")
    assert "has format 2" in cause and "upgrade Warren" in cause
    assert fingerprint(node.data_dir) == before

    node.binary = binary("new")
    cluster.start()
    assert_holds([node], "backlog", BACKLOG)


def test_the_old_build_refuses_a_backup_from_after_the_switch_and_leaves_it_as_it_is(old_cluster, tmp_path):
    cluster, backup = old_cluster(1), tmp_path / "backup"
    upgrade_and_switch(cluster)
    (node,) = cluster.nodes
    succeeds(node, "backup", backup)
    assert backup_format(backup) == 2
    node.wipe()
    before = fingerprint(tmp_path)

    node.binary = binary("old")
    assert f"cannot restore {backup}" in refused(node, "restore", backup)
    assert fingerprint(tmp_path) == before

    node.binary = binary("new")
    succeeds(node, "restore", backup)
    cluster.start()
    assert_holds([node], "backlog", BACKLOG)


# The first node is the one that founds a cluster when it finds none.
@pytest.mark.parametrize("index", [0, 2], ids=["founder", "other"])
@pytest.mark.parametrize("removed", [False, True], ids=["new-disk", "new-member"])
def test_an_old_node_with_an_empty_disk_is_told_why_it_is_kept_out_until_upgraded(cluster, load, index, removed):
    upgrade_and_switch(cluster)
    node = cluster.nodes[index]
    others = cluster.others(node)
    make_leader(others[0])
    node.wipe()
    if removed:
        succeeds(others[0], "cluster", "remove", str(node.id))
    before = [member.node for member in members(others[0])]
    ledger = load(others)

    node.binary = binary("old")
    node.start()
    node.wait_log("upgrade Warren")
    wait_until(lambda: any("upgrade Warren" in other.log() for other in others), "the cluster to log the reason")
    outgrow_logs(others)
    assert not node.is_ready()
    seen = members(others[0])
    assert [member.node for member in seen] == before
    assert [member.node for member in seen if member.reachable] == [other.id for other in others]

    node.kill()
    node.binary = binary("new")
    cluster.start()
    wait_voters(cluster.nodes)
    wait_switched([node])
    ledger.add([node])
    ledger.settle(cluster.nodes)
    ledger.assert_undisturbed(others)
    assert_holds([node], "backlog", BACKLOG)


def test_the_old_command_line_still_works_after_the_switch(old_cluster):
    cluster = old_cluster(1)
    upgrade_and_switch(cluster)
    (node,) = cluster.nodes
    node.binary = binary("old")
    assert [member.role for member in members(node)] == ["leader"]
    assert_holds([node], "backlog", BACKLOG)
