"""What gRPC callers and the command line see when nodes are lost or short of room."""

import concurrent.futures
import signal

from harness.cluster import wait_until
from harness.grpc_client import (
    ROUTED,
    Code,
    Stream,
    ack_ids,
    api_of,
    bodies,
    code_of,
    fails,
    grpc_address,
    outcomes,
    seconds,
)
from harness.programs import CommandLine


def test_a_lease_outlives_the_node_that_gave_it_and_a_stream_does_not(make_cluster, stack):
    cluster = make_cluster()
    doomed = cluster.leader()
    first, survivor = (stack.enter_context(api_of(node)) for node in (doomed, cluster.others(doomed)[0]))
    first.DeclareQueue(name="jobs")
    first.publish("jobs", b"acked", b"expired", b"streamed")
    acked, expired = first.pull("jobs", 2, lease=seconds(600))
    consumer = first.consume("jobs")
    consumer.take(1)

    doomed.kill()

    with fails(Code.UNAVAILABLE):
        consumer.take(1)
    wait_until(lambda: code_of(survivor.ListQueues) == Code.OK, "a new leader")
    assert bodies(survivor.pull("jobs")) == [b"streamed"]
    assert survivor.counts("jobs") == (0, 3)
    assert not survivor.Ack(ack_ids=[acked.ack_id]).stale_ack_ids
    assert not survivor.Extend(ack_ids=[expired.ack_id], lease=seconds(0.1)).stale_ack_ids
    assert bodies(survivor.pull("jobs")) == [b"expired"]

    addresses = ",".join(map(grpc_address, [doomed, *cluster.others(doomed)]))
    assert CommandLine(doomed, address=addresses).json("queue", "show", "jobs")["unacked"] == 2


def test_without_a_majority_calls_are_unavailable_and_only_the_status_and_the_doctor_work(make_cluster, stack):
    cluster = make_cluster()
    alone = cluster.follower()
    api = stack.enter_context(api_of(alone))
    api.DeclareQueue(name="jobs")
    api.publish("jobs", b"leased")
    leased, consumer = ack_ids(api.pull("jobs", lease=seconds(600))), api.consume("jobs")
    api.wait_queue("jobs", consumers=1)

    for node in cluster.others(alone):
        node.kill()

    wait_until(lambda: not api.is_serving(), "the health service to report it")
    calls = [
        api.begin("Publish", messages=[{"routing_key": "jobs"}]),
        api.begin("Pull", queue="jobs"),
        api.begin("Ack", ack_ids=leased),
        api.begin("DeclareQueue", name="new"),
        api.begin("ListQueues"),
    ]
    # Meanwhile, since each of them waits for seconds in case a majority returns.
    warren = CommandLine(alone, patience=0)
    assert warren.error(5, "queue", "list").startswith("warren: ")
    assert [call.code() for call in calls] == [Code.UNAVAILABLE] * len(calls)
    with fails(Code.UNAVAILABLE):
        consumer.take(1)
    assert not api.GetStatus().ready
    assert "node_unreachable" in [finding.kind for finding in api.Diagnose(all_vhosts=True).findings]
    assert b"(not ready)" in warren("cluster", "status")

    cluster.start()
    wait_until(api.is_serving, "the health service to report it")
    assert api.publish("jobs", b"again") == [ROUTED]


def test_an_alarm_on_one_node_blocks_publishing_on_all_and_lets_consumers_drain(make_cluster, stack):
    cluster = make_cluster()
    short = cluster.follower()
    api = stack.enter_context(api_of(cluster.leader()))
    api.DeclareQueue(name="jobs")
    api.publish("jobs", b"before")

    def restart_needing(free_disk):
        short.kill(signal.SIGTERM)
        short.env["WARREN__LIMITS__FREE_DISK"] = free_disk
        cluster.start()

    restart_needing("1000 PB")
    wait_until(lambda: code_of(lambda: api.publish("nowhere", b"")) != Code.OK, "the alarm")
    with fails(Code.RESOURCE_EXHAUSTED, "low on disk"):
        api.publish("jobs", b"refused")
    assert [member.node for member in api.GetStatus().members if member.disk_alarm] == [short.id]

    stream = Stream(api, "PublishStream")
    stream.send(messages=[{"routing_key": "jobs", "body": b"held back"}])
    answer = stack.enter_context(concurrent.futures.ThreadPoolExecutor()).submit(next, stream.responses)
    assert not api.Ack(ack_ids=ack_ids(api.pull("jobs"))).stale_ack_ids
    assert not api.Pull(queue="jobs", wait=seconds(0.3)).deliveries
    assert not answer.done()

    restart_needing("1 MB")
    assert outcomes(answer.result()) == [ROUTED]
    assert bodies(api.pull("jobs")) == [b"held back"]


def test_only_a_transient_message_is_dropped_by_a_restart_of_the_whole_broker(make_cluster):
    cluster = make_cluster(1)
    with api_of(cluster.nodes[0]) as api:
        api.DeclareQueue(name="jobs")
        api.publish("jobs", b"leased", b"by default")
        api.publish("jobs", b"transient", delivery_mode="DELIVERY_MODE_TRANSIENT")
        api.pull("jobs", lease=seconds(1))

    cluster.kill()
    cluster.start()

    with api_of(cluster.nodes[0]) as api:
        api.wait_queue("jobs", ready=2, unacked=0)
        assert bodies(api.pull("jobs", 2)) == [b"leased", b"by default"]
