"""Clients take turns: heavy work by one does not keep another waiting until it is done."""

import collections

import pytest
from pika import spec

from harness.amqp_bulk import BulkClient, ack, bind, consume, declare_queue, numbered, publish
from harness.cluster import wait_until
from harness.entries import oversized_entries
from harness.http_client import Http

CONSUMERS = numbered("consumer", 2000)
SHARED_PREFETCH = 25


def test_a_bystander_is_confirmed_before_an_earlier_burst_of_fanouts_is(make_cluster, stack):
    (node,) = make_cluster(1).nodes
    Http(node).put("vhosts/quiet")
    bystander = stack.enter_context(BulkClient(node, "quiet"))
    publisher = stack.enter_context(BulkClient(node))
    observer = stack.enter_context(BulkClient(node))
    subscribers = numbered("subscriber", 500)
    # Few bytes, so the node has read them all before the bystander sends, but work for many entries.
    burst = [b"%d" % number for number in range(1500)]
    publisher.run(declare_queue(name, {"x-max-length": 1}) + bind(name, "amq.fanout") for name in subscribers)
    publisher.run([declare_queue("all"), bind("all", "amq.fanout")])
    bystander.run([declare_queue("own")])
    publisher.select_confirms()
    bystander.select_confirms()

    publisher.write(b"".join(publish("", body, "amq.fanout") for body in burst))
    publisher.wait_confirmed(1)
    bystander.write(publish("own"))
    bystander.wait_confirmed(1)

    # A message that is not yet in its queues has no confirm. This also takes a turn within the busy virtual host.
    assert observer.depth("all") < len(burst)
    publisher.wait_confirmed(len(burst))
    assert observer.take("all", len(burst)) == burst
    assert observer.take(subscribers[-1], 1) == burst[-1:]
    assert oversized_entries(node) == 0


@pytest.mark.usefixtures("within_budget")
@pytest.mark.parametrize("queue_of", [lambda tag: tag, lambda _: "jobs"], ids=["own_queues", "one_queue"])
def test_each_of_thousands_of_consumers_under_a_shared_prefetch_is_served(client, connect, queue_of):
    queues = [queue_of(tag) for tag in CONSUMERS]
    client.run(map(declare_queue, sorted(set(queues))))
    client.call(spec.Basic.Qos(prefetch_count=SHARED_PREFETCH, global_qos=True), spec.Basic.QosOk)
    client.run(map(consume, queues, CONSUMERS))

    connect().run(map(publish, queues))

    served = collections.Counter()
    for _ in range(len(CONSUMERS) // SHARED_PREFETCH):
        deliveries = [client.receive() for _ in range(SHARED_PREFETCH)]
        served.update(delivery.consumer for delivery in deliveries)
        client.sync()  # Fails on a delivery past the prefetch.
        client.write(ack(deliveries[-1].tag, multiple=True))
    unserved = [tag for tag in CONSUMERS if not served[tag]]
    assert not unserved, f"{len(unserved)} consumers got nothing"


@pytest.mark.usefixtures("within_budget")
def test_what_thousands_of_consumers_held_returns_in_order_when_their_connection_drops(client, connect):
    tags = numbered("consumer", 10_000)
    jobs = [b"%d" % number for number in range(len(tags))]
    leaver = connect()
    leaver.call(spec.Basic.Qos(prefetch_count=1), spec.Basic.QosOk)
    leaver.run([declare_queue("jobs"), *(consume("jobs", tag) for tag in tags)])
    client.run(publish("jobs", body) for body in jobs)
    assert len({leaver.receive().consumer for _ in jobs}) == len(tags)

    leaver.close()

    def all_have_returned():
        counts = client.counts("jobs")
        return (counts.consumer_count, counts.message_count) == (0, len(jobs))

    wait_until(all_have_returned, "the consumers to go and their messages to return")
    in_order = client.take("jobs", len(jobs)) == jobs
    assert in_order
