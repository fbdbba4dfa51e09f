"""A node that has missed more than the others keep of their logs."""

import signal
from dataclasses import dataclass

import pytest

from harness.cluster import Cluster, Node, wait_until
from harness.file_damage import BACKLOG, assert_heals, flip_a_bit, spoil, truncate
from harness.ledger import Ledger
from harness.queue_contents import assert_holds, fill, messages
from harness.snapshot_relay import Relay

SHORT_LOG = {"WARREN__STORAGE__CHECKPOINT_INTERVAL": "256 KiB", "WARREN__STORAGE__LOG_RETENTION": "512 KiB"}
BULK = messages("bulk", 100, 64 << 10)
INSTALLED = "installed a snapshot"


@dataclass
class Lag:
    """A cluster under load, with one node stopped and far behind."""

    cluster: Cluster
    node: Node
    ledger: Ledger

    def states(self):
        return sorted(self.node.data_dir.glob("state-*"))

    def start_transfer(self, relay):
        self.node.start()
        wait_until(lambda: relay.holding.is_set() and len(self.states()) > 1, "a snapshot to be half received")
        assert INSTALLED not in self.node.log()

    def assert_caught_up(self):
        self.cluster.start()
        assert INSTALLED in self.node.log()
        assert_holds([self.node], "bulk", BULK)
        assert_holds([self.node], "backlog", BACKLOG)
        self.ledger.settle(self.cluster.others(self.node))
        self.ledger.check_archive(self.node, self.ledger.confirmed())
        wait_until(lambda: len(self.states()) == 1, "the states that are not in use to be removed")


@pytest.fixture
def lag(make_cluster, load):
    cluster = make_cluster(3, SHORT_LOG)
    node = cluster.follower()
    others = cluster.others(node)
    node.kill(signal.SIGTERM)
    fill(others[0], "backlog", BACKLOG)
    fill(others[0], "bulk", BULK)
    ledger = load(others)
    wait_until(lambda: all(n.metric("warren_raft_log_bytes") < 2 << 20 for n in others), "the logs to be purged")
    return Lag(cluster, node, ledger)


@pytest.fixture
def relay(lag):
    with Relay(lag.node) as relay:
        yield relay


def test_a_node_far_behind_catches_up_by_snapshot_while_the_cluster_serves(lag, relay):
    others = lag.cluster.others(lag.node)
    lag.start_transfer(relay)
    lag.ledger.wait_served(others)
    assert not lag.node.is_ready()

    relay.released.set()
    lag.assert_caught_up()
    lag.ledger.assert_undisturbed(others)


def test_an_installed_snapshot_outlives_a_kill(lag):
    lag.node.start()
    lag.node.wait_log(INSTALLED)
    lag.node.kill()

    lag.cluster.start()
    assert_holds([lag.node], "bulk", BULK)
    assert not (lag.node.data_dir / "set-aside").exists()


@pytest.mark.parametrize("damage", [None, flip_a_bit, truncate])
def test_what_a_killed_receiver_had_of_a_snapshot_is_never_used(damage, lag, relay):
    (own,) = lag.states()

    def killed_with_a_part():
        # A transfer that stalls is given up and begun again, so there may be no part at the moment of a kill.
        lag.start_transfer(relay)
        lag.node.kill()
        return [file for state in lag.states() if state != own for file in state.iterdir() if file.stat().st_size]

    for file in wait_until(killed_with_a_part, "a kill in the middle of a transfer"):
        if damage:
            damage(file, file.stat().st_size // 2)

    relay.released.set()
    lag.assert_caught_up()
    lag.ledger.assert_undisturbed(lag.cluster.others(lag.node))
    assert not (lag.node.data_dir / "set-aside").exists()


def test_the_next_leader_sends_the_snapshot_when_the_sender_is_killed(lag, relay):
    lag.start_transfer(relay)
    sender = lag.cluster.leader()
    sender.kill()

    relay.released.set()
    lag.node.wait_ready()
    lag.assert_caught_up()


def test_a_snapshot_that_is_damaged_on_its_way_is_sent_again(lag, relay):
    relay.flip_a_bit = True
    relay.released.set()
    lag.assert_caught_up()
    assert not relay.flip_a_bit
    assert sum(node.log().count("sending a snapshot") for node in lag.cluster.nodes) > 1


@pytest.mark.parametrize("damage", [flip_a_bit, truncate])
def test_a_node_whose_installed_snapshot_is_damaged_heals_from_its_peers(damage, lag):
    others = lag.cluster.others(lag.node)
    lag.cluster.start()
    assert INSTALLED in lag.node.log()
    lag.node.kill()
    spoil(lag.node, "state-*/*.blob", damage)

    assert_heals(lag.node)
    lag.assert_caught_up()
    lag.ledger.assert_undisturbed(others)
