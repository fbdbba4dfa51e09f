"""Clients that stop in the middle of a large message cost the node disk, and keep nobody else waiting."""

import hashlib

import pytest

from harness.amqp_bulk import BulkClient, ack, consume, declare_queue, numbered, publish
from harness.cluster import LOOPBACK, NodeOptions, free_port, wait_until
from harness.grpc_client import ROUTED, Api, Code, ack_ids, api_of, bodies, code_of, outcomes, pb, seconds
from harness.queue_contents import message
from harness.snapshot_relay import HoldingRelay

LARGEST_BYTES = 16 << 20
# What a node chooses in a container of 512 MiB.
MEMORY_LIMIT = "358 MiB"
MOST_HELD_BYTES = 100 << 20
# Their messages together are over `MOST_HELD_BYTES`.
STALLED = numbered("stalled", 8)
HELD = "warren_memory_held_bytes"
SPOOLED = "warren_memory_spooled_bytes"
# Or else grpcio widens its window, and reads a whole message that nobody has asked it for.
FIXED_WINDOW = [("grpc.http2.bdp_probe", 0)]


def body_for(queue):
    return message(queue, 0, LARGEST_BYTES)


def digests(found):
    """To compare in an assert, which would otherwise print the bodies."""
    return [hashlib.sha256(body).hexdigest() for body in found]


@pytest.fixture
def node(make_cluster):
    return make_cluster(1, {"WARREN__LIMITS__MEMORY": MEMORY_LIMIT}).nodes[0]


@pytest.fixture
def api(stack, node):
    return stack.enter_context(api_of(node))


def stall_amqp_reader(stack, node, queue):
    """Starts a consumer that reads nothing. Returns a function that reads and acks its message after all."""
    client = stack.enter_context(BulkClient(node))
    client.write(consume(queue, queue))

    def resume():
        delivery = client.receive()
        client.run([ack(delivery.tag)])
        return [delivery.body]

    return resume


def stall_grpc_reader(stack, node, queue):
    """The same over gRPC."""
    stream = stack.enter_context(api_of(node, options=FIXED_WINDOW)).consume(queue)

    def resume():
        deliveries = stream.take(1)
        stream.send(ack={"ack_ids": ack_ids(deliveries)})
        return bodies(deliveries)

    return resume


def stall_amqp_publisher(stack, node, queue):
    """Sends most of a large message. Returns a function that sends the rest and waits for the confirm."""
    client = stack.enter_context(BulkClient(node))
    client.select_confirms()
    frames = publish(queue, body_for(queue))
    # Not at the end of a frame.
    cut = LARGEST_BYTES * 7 // 8
    client.write(frames[:cut])

    def resume():
        client.write(frames[cut:])
        client.wait_confirmed(1)

    return resume


def stall_grpc_publisher(stack, node, queue):
    """The same over gRPC, where a relay stops the request after its first few MiB."""
    port = free_port()
    relay = stack.enter_context(HoldingRelay(port, (node.host, node.ports.grpc)))
    api = stack.enter_context(Api(f"{LOOPBACK}:{port}"))
    call = api.begin("Publish", messages=[pb.Message(routing_key=queue, body=body_for(queue))])
    wait_until(relay.holding.is_set, "the node to read the start of the request")

    def resume():
        relay.released.set()
        assert outcomes(call.result()) == [ROUTED]

    return resume


@pytest.mark.parametrize("stall_reader", [stall_amqp_reader, stall_grpc_reader], ids=["amqp", "grpc"])
def test_the_messages_of_stalled_readers_wait_on_the_disk_and_arrive_intact(stack, node, api, stall_reader):
    for queue in [*STALLED, "other"]:
        api.DeclareQueue(name=queue)
    with BulkClient(node) as publisher:
        for queue in [*STALLED, "other"]:
            publisher.run([publish(queue, body_for(queue))])
    wait_until(lambda: node.metric(SPOOLED) == 0, "what was published to leave the spool")

    resumes = {}
    for queue in STALLED:
        resumes[queue] = stall_reader(stack, node, queue)
        api.wait_queue(queue, ready=0, unacked=1)
        assert node.metric(HELD) < MOST_HELD_BYTES
    not_held_bytes = len(STALLED) * LARGEST_BYTES - MOST_HELD_BYTES
    wait_until(lambda: node.metric(SPOOLED) >= not_held_bytes, "messages to move to the disk")

    assert digests(stall_reader(stack, node, "other")()) == digests([body_for("other")])
    assert node.metric(HELD) < MOST_HELD_BYTES

    for queue, resume in resumes.items():
        assert digests(resume()) == digests([body_for(queue)]), queue
        api.wait_queue(queue, ready=0, unacked=0)
    wait_until(lambda: node.metric(SPOOLED) == 0, "the spool to be empty")
    wait_until(lambda: node.metric(HELD) < LARGEST_BYTES, "the last message to be let go")


@pytest.mark.parametrize("stall_publisher", [stall_amqp_publisher, stall_grpc_publisher], ids=["amqp", "grpc"])
def test_half_sent_messages_do_not_hold_up_the_large_messages_of_others(stack, node, api, stall_publisher):
    # Whole, they are twice what this node lets be on its way to the log.
    stalled = STALLED[:4]
    for queue in stalled:
        api.DeclareQueue(name=queue)
    resumes = [stall_publisher(stack, node, queue) for queue in stalled]

    with BulkClient(node) as other:
        other.run([declare_queue("other"), publish("other", body_for("other"))])
    assert api.publish("other", body_for("other")) == [ROUTED]
    assert [api.counts(queue) for queue in ["other", *stalled]] == [(2, 0)] + [(0, 0)] * len(stalled)

    for resume in resumes:
        resume()
    for queue in [*stalled, "other"]:
        assert digests(bodies(api.pull(queue))) == digests([body_for(queue)]), queue


def test_a_stream_of_tiny_requests_waits_out_an_alarm_and_gets_every_answer(make_cluster, stack):
    cluster = make_cluster([NodeOptions(), NodeOptions(), NodeOptions(env={"WARREN__LIMITS__FREE_DISK": "1000 PB"})])
    node, _, short_of_disk = cluster.nodes
    api = stack.enter_context(api_of(node))
    publisher = stack.enter_context(api_of(node))
    api.DeclareQueue(name="jobs")
    wait_until(lambda: node.metric("warren_raft_voters") == 3, "every node to vote")
    wait_until(lambda: code_of(lambda: api.publish("nowhere", b"")) == Code.RESOURCE_EXHAUSTED, "the alarm")
    jobs = [b"%d" % number for number in range(20_000)]
    sent = []

    def requests():
        for body in jobs:
            sent.append(body)
            yield pb.PublishRequest(messages=[pb.Message(routing_key="jobs", body=body)])

    def has_stopped_sending():
        before = len(sent)
        assert not api.Pull(queue="jobs", wait=seconds(0.3)).deliveries
        return 0 < before == len(sent)

    responses = publisher.method("PublishStream", timeout_s=100)(requests())
    wait_until(has_stopped_sending, "the stream to have sent all, or to have filled its window")
    assert not responses.done(), responses.details()

    short_of_disk.kill()

    assert sum(outcomes(response) == [ROUTED] for response in responses) == len(jobs)
    assert api.counts("jobs") == (len(jobs), 0)
    with BulkClient(node) as reader:
        in_order = reader.take("jobs", len(jobs)) == jobs
    assert in_order
