"""Large backlogs and bad clients must not keep the broker from its other work."""

import multiprocessing
import signal

import pika
import pytest

from harness.cluster import wait_until
from harness.queue_contents import Delivery, assert_holds, channel_on, depths, fill, messages, receive, wait_depth

# Many times what one entry of the log may sweep.
BACKLOG = messages("backlog", 30_000)


@pytest.fixture
def node(make_cluster):
    return make_cluster(1).nodes[0]


@pytest.mark.parametrize("method", ["queue_purge", "queue_delete"])
def test_other_queues_are_served_while_a_backlog_is_dropped(method, node, load):
    fill(node, "backlog", BACKLOG)
    ledger = load([node])
    with channel_on(node) as channel:
        assert getattr(channel, method)("backlog").method.message_count == len(BACKLOG)
    # The sweep must neither take these, nor leave older ones before them.
    fill(node, "backlog", [b"newer"])

    ledger.settle([node])
    ledger.assert_undisturbed([node])
    assert_holds([node], "backlog", [b"newer"])


def test_other_queues_are_served_while_a_backlog_expires(node, load):
    to_expired = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "expired"}
    fill(node, "expired", [])
    # Messages expire at the head of a queue, so the first holds back the rest until it is taken.
    fill(node, "backlog", [b"lasting"], arguments=to_expired)
    fill(node, "backlog", BACKLOG, pika.BasicProperties(delivery_mode=2, expiration="1"), arguments=to_expired)
    ledger = load([node])
    assert depths(node)["backlog"].ready == 1 + len(BACKLOG)

    with channel_on(node) as channel:
        assert channel.basic_get("backlog", auto_ack=True)[2] == b"lasting"
    ledger.wait_served([node])
    wait_depth(node, "backlog", ready=0)

    ledger.settle([node])
    ledger.assert_undisturbed([node])
    assert_holds([node], "expired", BACKLOG)


@pytest.mark.parametrize("auto_ack", [False, True])
def test_a_consumer_that_stops_reading_leaves_the_messages_to_others(auto_ack, node, load):
    # Far more than its window and the buffers of two sockets hold.
    bulk = messages("bulk", 800, 64 << 10)
    fill(node, "bulk", [])
    ledger = load([node])
    with channel_on(node) as stalled:
        # pika reads only inside its calls, and gets no more of those.
        stalled.basic_consume("bulk", lambda *_: None, auto_ack)
        fill(node, "bulk", bulk)
        ledger.wait_served([node])
        half = len(bulk) // 2
        assert depths(node)["bulk"].ready > half

        with channel_on(node) as healthy:
            assert len(receive(healthy, "bulk", half, auto_ack=True)) == half
        ledger.settle([node])
    ledger.assert_undisturbed([node])


def hold_everything(url):
    channel = pika.BlockingConnection(pika.URLParameters(url)).channel()
    channel.basic_consume("backlog", lambda *_: None)
    channel.start_consuming()


def test_all_that_a_consumer_without_prefetch_held_returns_in_order_when_it_dies(cluster):
    first, second, _ = cluster.nodes
    fill(first, "backlog", BACKLOG)
    holder = multiprocessing.get_context("spawn").Process(target=hold_everything, args=[first.amqp_url], daemon=True)
    holder.start()
    try:
        wait_depth(first, "backlog", ready=0, unacked=len(BACKLOG))
    finally:
        holder.kill()
    wait_until(lambda: holder.exitcode == -signal.SIGKILL, "the consumer to die")

    with channel_on(second) as heir:
        deliveries = receive(heir, "backlog", len(BACKLOG))
    misplaced = [n for n, body in enumerate(BACKLOG) if deliveries[n] != Delivery(body, redelivered=True)]
    assert misplaced[:10] == []
