"""`Publish`, `PublishStream` and `Consume`."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

from harness.cluster import REPOSITORY, TIMEOUT_S
from harness.grpc_client import (
    REFUSED,
    ROUTED,
    UNROUTABLE,
    Code,
    Stream,
    ack_ids,
    bodies,
    fails,
    grpc_address,
    outcomes,
    table,
)


def test_each_message_of_a_batch_has_its_own_outcome(api, jobs):
    api.DeclareQueue(name="small", arguments=table({"x-max-length": 1, "x-overflow": "reject-publish"}))
    response = api.Publish(messages=[{"routing_key": key} for key in ("small", "nowhere", "small", jobs)])
    assert outcomes(response) == [ROUTED, UNROUTABLE, REFUSED, ROUTED]


def test_a_stream_publishes_and_answers_its_requests_in_order(api, other, jobs):
    numbers, stream = itertools.count(), Stream(api, "PublishStream")
    batches = [[(next(numbers), index % 3 != 0) for _ in range(index % 5)] for index in range(200)]
    for batch in batches:
        stream.send(messages=[{"routing_key": jobs if kept else "nowhere", "body": b"%d" % n} for n, kept in batch])
    stream.end()

    expected = [[ROUTED if kept else UNROUTABLE for _, kept in batch] for batch in batches]
    assert [outcomes(response) for response in stream.responses] == expected
    routed = [b"%d" % number for batch in batches for number, kept in batch if kept]
    assert bodies(other.pull(jobs, len(routed))) == routed


def test_a_stream_answers_the_requests_before_a_bad_one_and_publishes_none_after_it(api, jobs):
    stream = Stream(api, "PublishStream")
    for keys in [jobs], [jobs, "k" * 256], [jobs]:
        stream.send(messages=[{"routing_key": key} for key in keys])
    assert outcomes(next(stream.responses)) == [ROUTED]
    with fails(Code.INVALID_ARGUMENT, "messages[1]", "routing_key"):
        next(stream.responses)
    assert api.counts(jobs) == (1, 0)


def test_a_stream_stays_in_one_virtual_host(api):
    stream = Stream(api, "PublishStream")
    stream.send()
    stream.send(vhost="/")
    with fails(Code.INVALID_ARGUMENT, "vhost"):
        list(stream.responses)


def test_a_consumer_holds_no_more_than_its_prefetch(api, other, jobs):
    other.publish(jobs, b"1", b"2", b"3", b"4")
    consumer = api.consume(jobs, prefetch=2)
    held = consumer.take(2)
    assert other.counts(jobs) == (2, 2)
    consumer.send(ack={"ack_ids": ack_ids(held[:1])})
    assert bodies(held + consumer.take(1)) == [b"1", b"2", b"3"]
    assert other.counts(jobs) == (1, 2)


def test_a_consumer_gets_again_what_it_nacks_but_not_what_it_discards(api, jobs):
    api.publish(jobs, b"1", b"2")
    consumer = api.consume(jobs, prefetch=1)
    consumer.send(nack={"ack_ids": ack_ids(consumer.take(1))})
    [again] = consumer.take(1)
    assert (again.message.body, again.redelivered, again.attempt) == (b"1", True, 2)
    consumer.send(nack={"ack_ids": [again.ack_id], "discard": True})
    assert bodies(consumer.take(1)) == [b"2"]


def test_a_streamed_delivery_may_be_acked_on_another_node(api, other, jobs):
    api.publish(jobs, b"1", b"2")
    consumer = api.consume(jobs, prefetch=1)
    assert not other.Ack(ack_ids=ack_ids(consumer.take(1))).stale_ack_ids
    assert bodies(consumer.take(1)) == [b"2"]


def test_a_stop_ends_the_stream_with_its_acks_done_and_the_rest_requeued(api, other, jobs):
    api.publish(jobs, b"1", b"2", b"3")
    consumer = api.consume(jobs)
    consumer.send(ack={"ack_ids": ack_ids(consumer.take(3)[:2])})
    consumer.send(stop={})
    assert list(consumer.responses) == []
    assert other.counts(jobs) == (1, 0)


def test_auto_ack_needs_no_acks_and_no_more_requests(api, jobs):
    consumer = api.consume(jobs, auto_ack=True)
    consumer.end()
    api.publish(jobs, b"1", b"2")
    assert [(each.message.body, each.ack_id) for each in consumer.take(2)] == [(b"1", ""), (b"2", "")]
    api.wait_queue(jobs, ready=0, unacked=0)


def test_an_exclusive_consumer_keeps_others_out(api, other, jobs):
    consumer = api.consume(jobs, exclusive=True)
    other.wait_queue(jobs, consumers=1)
    with fails(Code.PERMISSION_DENIED, "exclusive"):
        other.consume(jobs).take(1)
    other.publish(jobs, b"mine")
    assert bodies(consumer.take(1)) == [b"mine"]


def test_a_consumer_is_told_that_its_queue_was_deleted(api, other, jobs):
    consumer = api.consume(jobs)
    other.wait_queue(jobs, consumers=1)
    other.DeleteQueue(name=jobs)
    with fails(Code.NOT_FOUND, jobs):
        consumer.take(1)


def test_what_a_killed_consumer_held_goes_to_pika_on_another_node_as_redelivered(cluster, api, amqp, jobs):
    api.publish(jobs, b"1", b"2", b"3")
    script = Path(__file__).with_name("holding_consumer.py")
    command = [sys.executable, script, grpc_address(cluster.nodes[2]), api.vhost, jobs, "3"]
    env = os.environ | {"PYTHONPATH": str(REPOSITORY / "tests")}
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"1 2 3\n"
        assert api.counts(jobs) == (0, 3)
        holder.kill()

    got = itertools.islice(amqp.consume(jobs, inactivity_timeout=TIMEOUT_S), 3)
    assert [(body, method.redelivered) for method, _, body in got] == [(b"1", True), (b"2", True), (b"3", True)]


def test_a_publisher_is_not_held_to_the_pace_of_a_consumer_that_has_stopped(api, amqp):
    api.DeclareQueue(name="stuck")
    consumer = api.consume("stuck", prefetch=1)
    unconfirmed = amqp.connection.channel()
    for _ in range(5000):
        unconfirmed.basic_publish("", "stuck", bytes(1000))
    consumer.take(1)
    assert unconfirmed.queue_declare("stuck", passive=True).method.message_count == 4999
