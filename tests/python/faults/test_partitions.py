"""Nodes that live on, but that the others cannot hear."""

import contextlib
import signal

import pytest
from pika.exceptions import AMQPConnectionError, ConnectionClosedByBroker

from harness.cluster import TIMEOUT_S, wait_until
from harness.queue_contents import CONNECTION_FORCED, Delivery, channel_on, fill, messages, receive

JOBS = messages("job", 50)

either_role = pytest.mark.parametrize("role", ["leader", "follower"])


@pytest.fixture
def networked(network, make_cluster):
    return make_cluster(network.node_options())


def node_in(role, cluster):
    return cluster.leader() if role == "leader" else cluster.follower()


@contextlib.contextmanager
def holding_jobs(node):
    """A consumer that never acks, and that the node must have closed with 320 soon after the block."""
    fill(node, "jobs", JOBS)
    with channel_on(node) as holder:
        assert receive(holder, "jobs", len(JOBS)) == [Delivery(job, redelivered=False) for job in JOBS]
        yield
        with pytest.raises(ConnectionClosedByBroker) as closed:
            holder.connection.sleep(TIMEOUT_S)
        assert closed.value.reply_code == CONNECTION_FORCED


def assert_jobs_move_to(node):
    with channel_on(node) as heir:
        assert receive(heir, "jobs", len(JOBS)) == [Delivery(job, redelivered=True) for job in JOBS]


@either_role
def test_an_isolated_node_gives_up_its_clients_and_comes_back_by_itself(role, network, networked, load):
    ledger = load(networked.nodes)
    victim = node_in(role, networked)
    majority = networked.others(victim)

    with holding_jobs(victim):
        network.isolate(victim)
        ledger.wait_served(majority)
        assert_jobs_move_to(majority[0])
    assert victim.probe("/readyz")[0] == 503
    assert victim.probe("/livez")[0] == 200
    assert not victim.is_leader()
    with pytest.raises(AMQPConnectionError), channel_on(victim):
        pass

    network.heal()
    victim.wait_ready()
    ledger.settle(networked.nodes)
    ledger.assert_undisturbed(majority)
    assert set(ledger.closures[victim]) == {CONNECTION_FORCED}


@either_role
@pytest.mark.parametrize("direction", ["outgoing", "incoming"])
def test_the_majority_serves_through_a_one_way_partition(role, direction, network, networked, load):
    ledger = load(networked.nodes)
    victim = node_in(role, networked)
    majority = networked.others(victim)

    with holding_jobs(victim):
        network.cut(*(([victim], majority) if direction == "outgoing" else (majority, [victim])))
        ledger.wait_served(majority)
        assert_jobs_move_to(majority[0])
    wait_until(lambda: not victim.is_ready(), f"{victim} to turn unready")

    network.heal()
    victim.wait_ready()
    ledger.settle(networked.nodes)
    ledger.assert_undisturbed(majority)


@pytest.mark.parametrize("network", [5], indirect=True)
def test_a_connected_majority_of_five_elects_though_one_of_it_still_hears_the_old_leader(network, networked, load):
    old = networked.leader()
    dead, bridge, *beyond = networked.others(old)
    majority = [bridge, *beyond]
    ledger = load(majority)

    dead.kill()
    network.cut([old], beyond)
    network.cut(beyond, [old])
    wait_until(lambda: any(node.is_leader() for node in majority), "one of the majority to lead")
    ledger.wait_served(majority)

    network.heal()
    networked.start()
    ledger.settle(majority)


def test_a_flapping_link_loses_and_reorders_nothing(network, networked, load):
    ledger = load(networked.nodes)
    for _ in range(4):
        victim = networked.leader()
        network.isolate(victim)
        ledger.wait_served(networked.others(victim))
        network.heal()
        ledger.wait_served(networked.nodes)
    ledger.settle(networked.nodes)


@either_role
def test_a_frozen_node_loses_its_deliveries_and_closes_its_clients_when_it_thaws(role, cluster, load):
    ledger = load(cluster.nodes)
    victim = node_in(role, cluster)
    majority = cluster.others(victim)

    with holding_jobs(victim):
        victim.send_signal(signal.SIGSTOP)
        ledger.wait_served(majority)
        assert_jobs_move_to(majority[0])
        victim.send_signal(signal.SIGCONT)

    victim.wait_ready()
    ledger.settle(cluster.nodes)
    ledger.assert_undisturbed(majority)
