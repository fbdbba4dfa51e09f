"""Nodes that join, leave, restart and lose their disks."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pika
import pytest
from pika.exceptions import AMQPConnectionError

from harness.cluster import peer_list, wait_until
from harness.node_commands import make_leader, members, refused, succeeds, wait_voters
from harness.queue_contents import CONNECTION_FORCED, assert_holds, channel_on, depths, fill, messages, wait_depth

BACKLOG = messages("backlog", 200)
TRANSIENT = pika.BasicProperties(delivery_mode=1)


def foundings(cluster):
    return sum(node.log_path.read_text().count("founded a new cluster") for node in cluster.nodes)


def not_possible(node, *arguments):
    return refused(node, "cluster", *map(str, arguments), status=6)


def assert_serves_nothing(node):
    assert node.probe("/readyz")[0] == 503
    with pytest.raises(AMQPConnectionError), channel_on(node):
        pass


def test_each_node_rejoins_after_a_wipe_and_none_founds_a_second_cluster(cluster, load):
    fill(cluster.nodes[0], "backlog", BACKLOG)
    ledger = load(cluster.nodes)
    for node in cluster.nodes:
        node.wipe()
        node.start()
        wait_voters(cluster.nodes)
        ledger.wait_served(cluster.nodes)

    ledger.settle(cluster.nodes)
    assert_holds(cluster.nodes, "backlog", BACKLOG)
    assert foundings(cluster) == 1


@pytest.mark.parametrize("role", ["leader", "follower"])
def test_nothing_is_served_when_two_of_three_nodes_are_wiped(role, cluster):
    *wiped, survivor = cluster.nodes
    make_leader(survivor if role == "leader" else wiped[0])
    fill(survivor, "backlog", BACKLOG)
    for node in wiped:
        node.wipe()
    for node in wiped:
        node.start()

    # Founding takes a fraction of the time for which a lease lasts.
    survivor.wait_log("lost touch with the majority")
    for node in wiped:
        node.wait_log(f"peer is reachable node={survivor.id}")
    # Together, because a node keeps a login waiting for a while in case a majority returns.
    with ThreadPoolExecutor() as pool:
        list(pool.map(assert_serves_nothing, cluster.nodes))
    assert not any(node.is_leader() for node in cluster.nodes)
    assert foundings(cluster) == 1
    assert survivor.metric("warren_replica_messages_ready") == len(BACKLOG)


def test_a_cluster_grows_from_one_to_five_and_shrinks_back_under_load(make_cluster, load):
    cluster = make_cluster(5, start=False)

    def grow(before, after):
        for node in cluster.nodes[before:after]:
            node.env["WARREN__CLUSTER__PEERS"] = peer_list(cluster.nodes[:after])
            node.start()
        wait_voters(cluster.nodes[:after])
        return cluster.nodes[before:after]

    ledger = load(grow(0, 1))
    ledger.add(grow(1, 3))
    ledger.add(grow(3, 5))
    ledger.assert_undisturbed(cluster.nodes)

    remaining = list(cluster.nodes)
    for role in ["leader", "follower", "follower", "leader"]:
        leader = cluster.leader()
        leaving = leader if role == "leader" else next(node for node in remaining if node is not leader)
        remaining.remove(leaving)
        succeeds(remaining[0], "cluster", "remove", str(leaving.id))
        wait_voters(remaining)
        ledger.wait_served(remaining)
        assert leaving.kill(signal.SIGTERM) == 0

    ledger.settle(remaining)
    ledger.assert_undisturbed(remaining)
    assert foundings(cluster) == 1


def test_a_removed_node_stays_out_while_it_runs_and_joins_as_empty_when_started_again(cluster, load):
    ledger = load(cluster.nodes)
    removed = cluster.leader()
    others = cluster.others(removed)

    succeeds(removed, "cluster", "remove", str(removed.id))
    wait_until(lambda: CONNECTION_FORCED in ledger.closures[removed], f"{removed} to close its clients")
    assert_serves_nothing(removed)
    wait_voters(others)

    assert removed.kill(signal.SIGTERM) == 0
    removed.start()
    wait_voters(cluster.nodes)
    assert "removed from the cluster: setting it aside" in removed.log()
    assert (removed.data_dir / "set-aside").is_dir()
    ledger.settle(cluster.nodes)
    ledger.assert_undisturbed(others)


def test_a_node_with_the_wrong_secret_does_not_join(cluster, load):
    *others, stranger = cluster.nodes
    ledger = load(others)
    stranger.wipe()
    stranger.env["WARREN__CLUSTER__SECRET"] = "not the secret"
    stranger.start()

    for node in cluster.nodes:
        node.wait_log("the cluster secret is missing or wrong")
    ledger.settle(others)
    assert_serves_nothing(stranger)
    assert stranger.metric("warren_raft_logged_index") == 0
    assert [(member.node, member.reachable) for member in members(others[0])] == [(1, True), (2, True), (3, False)]


def test_status_shows_roles_and_who_answers_even_without_a_majority(cluster):
    wait_voters(cluster.nodes)
    leader = cluster.leader()
    for node in cluster.nodes:
        assert f"as seen by node {node.id} (ready)" in succeeds(node, "cluster", "status")
        assert members(node) == [
            (n.id, "leader" if n is leader else "voter", True, "-", f"{n.host}:{n.ports.cluster}")
            for n in cluster.nodes
        ]

    last, *lost = cluster.nodes
    for node in lost:
        node.kill()
    wait_until(lambda: [member.reachable for member in members(last)] == [True, False, False], "status to show it")


def test_leadership_moves_on_request_and_no_client_notices(cluster, load):
    ledger = load(cluster.nodes)
    for _ in cluster.nodes:
        leader = cluster.leader()
        successor = cluster.nodes[leader.id % len(cluster.nodes)]
        succeeds(cluster.nodes[0], "cluster", "transfer-leader", str(successor.id))
        wait_until(successor.is_leader, f"{successor} to lead")
        ledger.wait_served(cluster.nodes)

    succeeds(successor, "cluster", "transfer-leader")
    assert cluster.leader() is not successor
    ledger.settle(cluster.nodes)
    ledger.assert_undisturbed(cluster.nodes)


def test_changes_that_cannot_work_are_refused_with_the_reason(cluster):
    leader = cluster.leader()
    follower, lost = cluster.others(leader)
    assert "node 9 is not a member" in not_possible(follower, "remove", 9)
    assert "node 9 is not a voter" in not_possible(follower, "transfer-leader", 9)
    assert "password is wrong" in refused(follower, "cluster", "remove", "1", "--user", "nobody", status=4)

    lost.kill()
    wait_until(lambda: leader.metric("warren_raft_voters_reachable") == 2, f"{leader} to miss {lost}")
    assert "cannot reach" in refused(lost, "cluster", "status", "--patience", "0", status=5)
    assert f"node {lost.id} is not a voter that answers" in not_possible(leader, "transfer-leader", lost.id)
    assert "there would be no majority" in not_possible(leader, "remove", follower.id)
    assert len(members(leader)) == 3

    succeeds(leader, "cluster", "remove", str(lost.id))
    wait_voters(cluster.others(lost))


def test_the_only_node_can_neither_be_removed_nor_hand_over(make_cluster):
    (node,) = make_cluster(1).nodes
    assert "there would be no majority" in not_possible(node, "remove", 1)
    assert "no other voter" in not_possible(node, "transfer-leader")
    assert node.is_ready()


def fill_with_transients(node):
    fill(node, "non-durable", BACKLOG, durable=False)
    fill(node, "durable", [b"persistent"])
    fill(node, "durable", BACKLOG, TRANSIENT)


def test_what_is_transient_survives_a_rolling_restart(cluster, load):
    fill_with_transients(cluster.nodes[0])
    ledger = load(cluster.nodes)
    for node in cluster.nodes:
        assert node.kill(signal.SIGTERM) == 0
        cluster.start()
        ledger.wait_served(cluster.nodes)

    ledger.settle(cluster.nodes)
    assert_holds(cluster.nodes, "non-durable", BACKLOG)
    assert_holds(cluster.nodes, "durable", [b"persistent", *BACKLOG])
    # The publisher and the consumer, and each only by its own node's restart.
    assert ledger.closures == {node: [CONNECTION_FORCED] * 2 for node in cluster.nodes}


def test_only_what_is_persistent_survives_the_loss_of_every_process(cluster, load):
    fill_with_transients(cluster.nodes[0])
    ledger = load(cluster.nodes)
    cluster.kill()
    cluster.start()

    ledger.settle(cluster.nodes)
    wait_depth(cluster.nodes[0], "durable", ready=1)
    assert_holds(cluster.nodes, "durable", [b"persistent"])
    assert "non-durable" not in depths(cluster.nodes[0])


def test_sigterm_exits_cleanly_with_or_without_a_majority(cluster, load):
    load(cluster.nodes)
    assert [node.kill(signal.SIGTERM) for node in cluster.nodes] == [0, 0, 0]
