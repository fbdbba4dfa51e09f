"""One log entry for each thing that must be stored, and none for the rest, with answers that stay right."""

import contextlib
import signal
import time

import pika
import pytest

from harness.amqp_channels import amqp_channel, channel_closes
from harness.cluster import wait_until
from harness.entries import applied_index
from harness.grpc_client import api_of, bodies

ROUNDS = 40
# What earlier tests and the set-up may leave to be applied.
STRAY_ENTRIES = 5
# What finds no entry to go with gets one of its own after this long.
BOOKKEEPING_LINGER_S = 0.1
WRITTEN_LINGER_S = 0.01


@pytest.fixture
def vhost(cluster, request):
    """It is in the catalog, whose entries the metrics count."""
    with api_of(cluster.nodes[0]) as api:
        return api.PutVhost(vhost={"name": request.node.name}).name


def entries_of(cluster, habit, linger_s=BOOKKEEPING_LINGER_S):
    """How many entries `ROUNDS` rounds took, and how many bookkeeping may have had for itself meanwhile."""
    leader = cluster.leader()
    began, before = time.monotonic(), applied_index(leader)
    for _ in range(ROUNDS):
        habit()
    return applied_index(leader) - before, (time.monotonic() - began) / linger_s + STRAY_ENTRIES


def declare(channel):
    channel.exchange_declare("web", durable=True)
    channel.queue_declare("web", durable=True)
    channel.queue_bind("web", "web", "web")


def set_up_and_close_channel(connection):
    channel = connection.channel()
    channel.confirm_delivery()
    channel.basic_qos(prefetch_count=10)
    channel.close()


READS = {
    "redeclare": lambda amqp, api: declare(amqp),
    "passive_declare": lambda amqp, api: amqp.queue_declare("web", passive=True),
    "empty_get": lambda amqp, api: amqp.basic_get("web"),
    "empty_pull": lambda amqp, api: api.Pull(queue="web"),
    "redeclare_by_grpc": lambda amqp, api: api.DeclareQueue(name="web"),
}


@pytest.mark.parametrize("read", READS)
def test_what_changes_nothing_takes_no_entry(cluster, amqp, api, read):
    declare(amqp)
    entries, _ = entries_of(cluster, lambda: READS[read](amqp, api))
    assert entries <= STRAY_ENTRIES


def test_each_use_of_a_queue_that_expires_is_an_entry(cluster, amqp):
    amqp.queue_declare("brief", durable=True, arguments={"x-expires": 600_000})
    entries, _ = entries_of(cluster, lambda: amqp.basic_get("brief"))
    assert entries >= ROUNDS - 1


def test_a_connection_for_one_publish_takes_one_entry(cluster, amqp, api, vhost):
    def connect_publish_close():
        with amqp_channel(cluster.nodes[1], vhost=vhost) as channel:
            declare(channel)
            channel.basic_publish("web", "web", b"job")

    declare(amqp)
    entries, bookkeeping = entries_of(cluster, connect_publish_close)
    assert entries <= ROUNDS + bookkeeping
    assert api.counts("web") == (ROUNDS, 0)


def test_a_channel_that_is_set_up_and_closed_takes_no_entry_of_its_own(cluster, amqp):
    entries, bookkeeping = entries_of(cluster, lambda: set_up_and_close_channel(amqp.connection))
    assert entries <= bookkeeping


def test_a_unary_publish_takes_one_entry(cluster, api, jobs):
    entries, bookkeeping = entries_of(cluster, lambda: api.publish(jobs, b"job"))
    assert entries <= ROUNDS + bookkeeping


def test_a_temporary_queue_takes_one_entry_for_each_change(cluster, amqp):
    def use_temporary_queue():
        queue = amqp.queue_declare("", exclusive=True).method.queue
        amqp.queue_bind(queue, "amq.topic", "events.#")
        amqp.queue_delete(queue)

    entries, _ = entries_of(cluster, use_temporary_queue)
    assert entries <= 3 * ROUNDS + STRAY_ENTRIES


def test_a_request_and_its_reply_through_queues_take_two_entries(cluster, amqp, api):
    server, caller = amqp.connection.channel(), amqp.connection.channel()
    for queue in "requests", "replies":
        amqp.queue_declare(queue, durable=True)
    requests, replies = server.consume("requests", auto_ack=True), caller.consume("replies", auto_ack=True)

    def call():
        caller.basic_publish("", "requests", b"question")
        next(requests)
        server.basic_publish("", "replies", b"answer")
        next(replies)

    entries, bookkeeping = entries_of(cluster, call, WRITTEN_LINGER_S)
    assert entries <= 2 * ROUNDS + bookkeeping
    wait_until(lambda: api.counts("replies") == (0, 0), "the last delivery of an idle connection to be reported")


def test_a_read_on_any_node_sees_what_another_has_just_confirmed(amqp, amqp_as, other):
    readers = [amqp_as(), amqp_as()]
    amqp.queue_declare("jobs", durable=True)
    for _ in range(ROUNDS // 4):
        for reader in readers:
            amqp.basic_publish("", "jobs", b"got")
            assert reader.queue_declare("jobs", passive=True).method.message_count == 1
            assert reader.basic_get("jobs", auto_ack=True)[2] == b"got"
        amqp.basic_publish("", "jobs", b"pulled")
        assert bodies(other.Pull(queue="jobs").deliveries) == [b"pulled"]
    amqp.queue_delete("jobs")
    with channel_closes(404):
        readers[0].queue_declare("jobs", passive=True)


def test_a_read_follows_the_unconfirmed_publishes_of_its_whole_connection(amqp, jobs):
    sibling = amqp.connection.channel()
    for count in range(1, ROUNDS):
        sibling.basic_publish("", jobs, b"job")
        assert amqp.queue_declare(jobs, passive=True).method.message_count == count


def test_an_early_answer_does_not_pass_the_error_of_an_earlier_publish(amqp):
    channel = amqp.connection.channel()
    channel.basic_publish("missing", "key", b"lost")
    with channel_closes(404, "missing"):
        channel.basic_qos(prefetch_count=1)


def test_after_close_ok_publishes_are_stored_deliveries_requeued_and_exclusive_queues_gone(amqp_as, api, jobs):
    publisher, holder, owner = amqp_as(), amqp_as(), amqp_as()
    publisher.connection.channel().basic_publish("", jobs, b"job")
    publisher.connection.close()
    assert holder.basic_get(jobs)[2] == b"job"
    holder.close()
    assert api.counts(jobs) == (1, 0)
    owner.queue_declare("own", exclusive=True)
    owner.connection.close()
    with channel_closes(404):
        holder.connection.channel().queue_declare("own", passive=True)


def test_a_list_on_any_node_shows_a_client_as_it_was_answered(amqp_as, api, vhost):
    def listed():
        return [connection for batch in api.ListConnections(vhost=vhost) for connection in batch.connections]

    for _ in range(3):
        connection = amqp_as().connection
        assert len(listed()) == 1
        connection.close()
        assert not listed()


def test_setting_up_and_closing_needs_no_answer_from_other_nodes(cluster, vhost):
    node = cluster.leader()
    connection = pika.BlockingConnection(pika.ConnectionParameters(node.host, node.ports.amqp, vhost))
    with contextlib.ExitStack() as frozen:
        for other in cluster.others(node):
            other.send_signal(signal.SIGSTOP)
            frozen.callback(other.send_signal, signal.SIGCONT)
        set_up_and_close_channel(connection)
        connection.close()
    assert connection.is_closed
