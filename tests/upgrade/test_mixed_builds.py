"""Until the switch, the two builds work together, and either can take the other's place."""

import json
import signal

import pytest

from harness.builds import BULK, INSTALLED, OLD_BUILD, binary, outgrow_logs, roll
from harness.cluster import wait_until
from harness.cluster_versions import assert_not_switched, backup_format, status
from harness.grpc_client import ack_ids, api_of, bodies, seconds
from harness.node_commands import make_leader, members, refused, succeeds, wait_voters
from harness.queue_contents import assert_holds, fill, messages

BACKLOG = messages("backlog", 200, 2000)
EITHER_WAY = [("old", "new"), ("new", "old")]


@pytest.mark.parametrize("leader_first", [True, False], ids=["new-leader", "old-leader"])
def test_a_rolling_upgrade_loses_nothing_whichever_build_leads(cluster, load, leader_first):
    leader = cluster.nodes[0 if leader_first else -1]
    fill(leader, "backlog", BACKLOG)
    ledger = load(cluster.nodes)
    for done, node in enumerate(cluster.nodes, start=1):
        roll([node], "new", ledger)
        make_leader(leader)
        ledger.wait_served(cluster.nodes)
        ledger.assert_undisturbed(cluster.nodes[done:])

    ledger.settle(cluster.nodes)
    assert_holds(cluster.nodes, "backlog", BACKLOG)
    assert_not_switched(cluster.nodes)


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGKILL], ids=["stop", "kill"])
@pytest.mark.parametrize("count", [1, 3], ids=["one", "all"])
def test_nodes_that_have_led_and_taken_checkpoints_on_the_new_build_can_be_rolled_back(cluster, load, count, signum):
    upgraded = cluster.nodes[:count]
    ledger = load(cluster.nodes)
    roll(upgraded, "new", ledger)
    make_leader(upgraded[0])
    outgrow_logs(cluster.nodes)
    ledger.wait_served(cluster.nodes)

    roll(upgraded, "old", ledger, signum)
    make_leader(upgraded[0])
    ledger.settle(cluster.nodes)
    assert_holds(cluster.nodes, "bulk", BULK)
    assert not [node for node in cluster.nodes if (node.data_dir / "set-aside").exists()]


def test_a_single_node_can_be_rolled_back_with_what_it_stored_on_the_new_build(old_cluster):
    (node,) = old_cluster(1).nodes
    roll([node], "new")
    outgrow_logs([node])
    fill(node, "backlog", BACKLOG[:10])

    roll([node], "old", signum=signal.SIGKILL)
    assert_holds([node], "bulk", BULK)
    assert_holds([node], "backlog", BACKLOG[:10])


@pytest.mark.parametrize(("sender", "receiver"), EITHER_WAY)
def test_a_wiped_node_heals_from_a_snapshot_of_the_other_build(cluster, load, sender, receiver):
    *others, wiped = cluster.nodes
    roll(others, sender)
    make_leader(others[0])
    ledger = load(others)
    outgrow_logs(others)

    wiped.wipe()
    wiped.binary = binary(receiver)
    cluster.start()
    wait_voters(cluster.nodes)
    assert INSTALLED in wiped.log()
    ledger.add([wiped])
    ledger.settle(cluster.nodes)
    ledger.assert_undisturbed(others)
    assert_holds([wiped], "bulk", BULK)
    assert_not_switched(cluster.nodes)


@pytest.mark.parametrize(("puller", "settler"), EITHER_WAY)
def test_a_lease_from_one_build_is_settled_on_the_other(cluster, puller, settler):
    nodes = {"new": cluster.nodes[0], "old": cluster.nodes[1]}
    roll([nodes["new"]], "new")
    with api_of(nodes[puller]) as pulling, api_of(nodes[settler]) as settling:
        pulling.DeclareQueue(name="jobs")
        pulling.publish("jobs", b"acked", b"nacked", b"extended")
        acked, nacked, extended = ack_ids(pulling.pull("jobs", 3, lease=seconds(600)))

        settling.Ack(ack_ids=[acked])
        assert pulling.counts("jobs") == (0, 2)
        settling.Nack(ack_ids=[nacked])
        assert pulling.counts("jobs") == (1, 1)
        settling.Extend(ack_ids=[extended], lease=seconds(0.1))
        pulling.wait_queue("jobs", ready=2, unacked=0)
        assert bodies(pulling.pull("jobs", 2)) == [b"nacked", b"extended"]


@pytest.mark.parametrize(("command_line", "server"), EITHER_WAY)
def test_the_command_line_of_one_build_works_with_nodes_of_the_other(cluster, tmp_path, command_line, server):
    roll(cluster.nodes, server)
    wait_voters(cluster.nodes)
    node = cluster.nodes[0]
    # The running process stays as it is.
    node.binary = binary(command_line)

    succeeds(node, "queue", "declare", "jobs")
    succeeds(node, "publish", "jobs", "hello")
    assert [(q["name"], q["ready"]) for q in json.loads(succeeds(node, "queue", "list", "--json"))] == [("jobs", 1)]
    assert "hello" in succeeds(node, "consume", "jobs", "--count", "1")
    assert [member.node for member in members(node)] == [1, 2, 3]
    make_leader(node)
    succeeds(node, "backup", tmp_path / "backup")
    assert backup_format(tmp_path / "backup") == 1


def test_the_new_command_line_shows_an_old_node_on_version_1_and_cannot_make_it_switch(old_cluster):
    (node,) = old_cluster(1).nodes
    node.binary = binary("new")
    assert status(node)["version"] == 1
    assert "upgrade" in refused(node, "cluster", "finish-upgrade")
    assert_not_switched([node])


def test_a_new_node_shows_the_build_of_each_member(cluster):
    node = cluster.nodes[0]
    roll([node], "new")
    wait_voters(cluster.nodes)
    new_build = succeeds(node, "--version").split()[1]

    shown = status(node)
    assert (shown["version"], shown["rollback_possible"]) == (1, True)
    assert [(m["build"], m["newest_version"]) for m in shown["members"]] == [(new_build, 2), *[(OLD_BUILD, 1)] * 2]
    builds = f"build {OLD_BUILD} on nodes 2 and 3, build {new_build} on node 1"
    assert f"version 1 (rollback possible), {builds}," in succeeds(node, "cluster", "status")
    assert node.metric("warren_member_build_info", build=OLD_BUILD, newest_version="1") == 2

    roll([cluster.nodes[1]], "new")
    wait_until(lambda: node.metric("warren_member_build_info", build=new_build) == 2, "the new build to show")
    assert node.metric("warren_member_build_info") == 3


def test_a_backup_from_a_new_node_before_the_switch_restores_on_the_old_build(cluster, old_cluster, load, tmp_path):
    roll(cluster.nodes, "new")
    ledger = load(cluster.nodes)
    outgrow_logs(cluster.nodes)
    confirmed = ledger.confirmed()
    succeeds(cluster.follower(), "backup", tmp_path / "backup")
    ledger.settle(cluster.nodes)
    cluster.kill()

    restored = old_cluster(1, start=False)
    succeeds(restored.nodes[0], "restore", tmp_path / "backup")
    restored.start()
    assert_holds(restored.nodes, "bulk", BULK)
    ledger.check_archive(restored.nodes[0], confirmed)
