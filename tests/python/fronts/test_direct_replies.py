"""Direct replies go from node to node, and a client cannot tell them from those that take the log."""

import signal

import pytest
from pika import frame, spec

from harness.amqp_bulk import BulkClient
from harness.amqp_channels import amqp_channel
from harness.amqp_client import Client, Names, bodies
from harness.amqp_socket import method_frame
from harness.cluster import wait_until
from harness.groups import holders
from harness.grpc_client import api_of
from harness.http_client import Http

PSEUDO_QUEUE = "amq.rabbitmq.reply-to"
# Too large to go without the log.
PADDING = " " * 70_000


@pytest.fixture
def connect(stack, vhost):
    def connect(node, vhost=vhost, confirms=True):
        return Client(stack.enter_context(amqp_channel(node, vhost=vhost)).connection, Names(), confirms)

    return connect


def await_replies(caller):
    """Starts the consumer, and returns its address."""
    caller.consume(PSEUDO_QUEUE, auto_ack=True, consumer_tag="replies")
    helper = caller.sibling()
    queue = helper.queue()
    caller.publish(queue, reply_to=PSEUDO_QUEUE)
    address = helper.fetch(queue, auto_ack=True).properties.reply_to
    helper.sync()
    return address


def entries(node):
    """How many the node has applied, in all its groups."""
    return node.metric("warren_entry_steps_count")


def entries_for_replies(node, replier, caller, address, count):
    before = entries(node)
    for number in range(count):
        assert replier.offer(address, str(number)) == "routed"
        assert caller.receive().body == str(number)
    return entries(node) - before


@pytest.mark.parametrize("replicas", [None, 1])
def test_replies_take_no_entries_between_any_two_nodes(cluster, connect, api, vhost, replicas):
    vhost = api.PutVhost(vhost={"name": f"{vhost}-replies", "replicas": replicas}).name
    holder = holders(cluster, vhost)[0] if replicas else cluster.nodes[0]
    for callers_node in cluster.nodes:
        caller = connect(callers_node, vhost)
        repliers = [connect(node, vhost) for node in cluster.nodes]
        address = await_replies(caller)
        for replier in repliers:
            # A busy machine may send some through the log.
            wait_until(
                lambda replier=replier, caller=caller, address=address: (
                    entries_for_replies(holder, replier, caller, address, 10) == 0
                ),
                "ten replies in a row to take no entry",
            )


def test_replies_keep_their_order_and_one_sequence_of_tags_whichever_way_each_goes(cluster, connect):
    caller = connect(cluster.nodes[0])
    address = await_replies(caller)
    for first, confirms in [(0, True), (60, False)]:
        replier = connect(cluster.nodes[1], confirms=confirms)
        for number in range(60):
            replier.publish(address, f"{number}{PADDING if number % 7 == 0 else ''}")
        replies = caller.receive_exactly(60)
        assert [(int(reply.body), reply.tag) for reply in replies] == [(n, first + n + 1) for n in range(60)]


def test_a_reply_comes_after_the_repliers_earlier_publish(cluster, connect):
    caller, replier = connect(cluster.nodes[0]), connect(cluster.nodes[1], confirms=False)
    address, queue = await_replies(caller), caller.queue()
    caller.consume(queue, auto_ack=True)
    for _ in range(20):
        replier.publish(queue, "progress")
        replier.publish(address, "done")
        assert bodies([caller.receive(), caller.receive()]) == ["progress", "done"]


def test_acks_on_the_callers_channel_settle_the_right_messages(cluster, connect):
    caller, replier = connect(cluster.nodes[0]), connect(cluster.nodes[1])
    queue = replier.queue()
    replier.publish_each(queue, "abcde")
    held = [caller.fetch(queue)]
    address = await_replies(caller)
    for _ in range(4):
        replier.publish(address)
        caller.receive()
        held.append(caller.fetch(queue))
    assert [message.tag for message in held] == [1, 3, 5, 7, 9]
    caller.ack(held[3])
    caller.ack(held[1], multiple=True)
    with caller.refused(406, "unknown delivery tag 8"):
        caller.channel.basic_ack(8)
    assert replier.drain(queue, expect=2) == ["c", "e"]


def test_an_address_works_only_with_its_secret_and_in_its_virtual_host(cluster, connect, new_vhost):
    caller, replier = connect(cluster.nodes[0]), connect(cluster.nodes[1])
    address = await_replies(caller)
    replier.publish(address[:-1] + ("1" if address.endswith("0") else "0"), "wrong secret")
    for node in cluster.nodes[:2]:
        connect(node, new_vhost()).publish(address, "wrong virtual host")
    replier.publish(address, "genuine")
    assert bodies(caller.receive_exactly(1)) == ["genuine"]


def test_a_reply_after_a_publish_that_has_closed_the_channel_is_dropped(cluster, connect):
    caller, replier = connect(cluster.nodes[0]), connect(cluster.nodes[1], confirms=False)
    address = await_replies(caller)
    with replier.refused(404):
        replier.publish("key", exchange="missing")
        replier.publish(address)
    caller.expect_silence()


def test_replies_count_for_both_channels(cluster, connect, vhost):
    caller, replier = connect(cluster.nodes[0]), connect(cluster.nodes[1])
    entries_for_replies(cluster.nodes[0], replier, caller, await_replies(caller), 7)
    stats = [it.get("message_stats", {}) for it in Http(cluster.nodes[2]).get("vhosts/{}/channels", vhost)]
    assert {(it.get("publish", 0), it.get("confirm", 0), it.get("deliver_no_ack", 0)) for it in stats} >= {
        (7, 7, 0),
        (1, 1, 7),
    }


def test_replies_to_a_caller_that_does_not_read_are_confirmed_and_left_to_the_machines_limit(cluster, connect, api):
    vhost = api.PutVhost(vhost={"name": "unread-replies", "replicas": 1}).name
    replier = connect(cluster.nodes[1], vhost)
    queue, holder = replier.queue(), holders(cluster, vhost)[0]
    with BulkClient(cluster.nodes[0], vhost) as stalled:
        stalled.call(spec.Basic.Consume(queue=PSEUDO_QUEUE, no_ack=True), spec.Basic.ConsumeOk)
        request = frame.Header(1, 0, spec.BasicProperties(reply_to=PSEUDO_QUEUE)).marshal()
        stalled.write(method_frame(spec.Basic.Publish(routing_key=queue)) + request)
        address = replier.fetch(queue, auto_ack=True).properties.reply_to
        # Far more than its socket and its window take.
        replier.publish_each(address, [" " * 60_000] * 200)
        before = entries(holder)
        replier.publish_each(address, [" " * 60_000] * 10)
        wait_until(lambda: entries(holder) >= before + 10, "ten entries")


def test_replies_to_a_frozen_node_are_confirmed_and_come_once_each_when_it_wakes(make_cluster, stack):
    cluster = make_cluster(3)
    with api_of(cluster.nodes[0]) as api:
        api.PutVhost(vhost={"name": "frozen", "replicas": 1})
    (holder,) = holders(cluster, "frozen")
    frozen = cluster.others(holder, cluster.leader())[0]
    channels = [stack.enter_context(amqp_channel(node, vhost="frozen")) for node in (frozen, holder)]
    caller, replier = (Client(channel.connection, Names()) for channel in channels)
    address = await_replies(caller)
    wait_until(lambda: entries_for_replies(holder, replier, caller, address, 3) == 0, "replies to take no entry")
    frozen.send_signal(signal.SIGSTOP)
    try:
        assert [replier.offer(address, body) for body in "abc"] == ["routed"] * 3
    finally:
        frozen.send_signal(signal.SIGCONT)
    replier.publish(address, "d")
    assert bodies(caller.receive_exactly(4)) == list("abcd")
