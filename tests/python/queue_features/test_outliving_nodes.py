"""Delays, retries, remembered ids and changes are replicated and stored."""

import signal

import pytest

from harness.amqp_channels import amqp_channel
from harness.cluster import wait_until
from harness.grpc_client import Code, ack_ids, api_of, bodies, code_of, fails, table
from harness.queue_steps import (
    BRIEF_MS,
    HOUR_MS,
    MINUTE_MS,
    browse,
    declare,
    depths,
    millis,
    minutes_left,
    now_ms,
    publish_delayed,
    redrive,
    update,
    waiting,
    x,
)

TRANSIENT = {"delivery_mode": "DELIVERY_MODE_TRANSIENT"}


def lose_the_leader(cluster):
    leader = cluster.leader()
    leader.kill()
    return cluster.others(leader)[0]


def replace_a_disk(cluster):
    node = cluster.follower()
    node.wipe()
    cluster.start()
    return node


def restart(cluster, signum=signal.SIGKILL):
    cluster.kill(signum)
    cluster.start()
    return cluster.nodes[-1]


def stop_and_start(cluster):
    return restart(cluster, signal.SIGTERM)


def serving(node):
    with api_of(node) as api:
        wait_until(lambda: code_of(api.ListQueues) == Code.OK, f"{node} to serve")
    return api_of(node)


@pytest.mark.parametrize("fault", [lose_the_leader, replace_a_disk, restart, stop_and_start])
def test_what_each_feature_remembers_outlives_a_fault(make_cluster, fault):
    cluster = make_cluster()
    with api_of(cluster.nodes[0]) as api:
        publish_delayed(api, declare(api, "delayed"), HOUR_MS, b"delayed")
        declare(api, "retried", delayed_retry_type="all", delayed_retry_min=10 * MINUTE_MS)
        api.publish("retried", b"retried")
        api.Nack(ack_ids=ack_ids(api.pull("retried")))
        api.publish(declare(api, "once", deduplication_window=HOUR_MS), b"first", message_id="7")
        api.Ack(ack_ids=ack_ids(api.pull("once")))
        changed = update(api, declare(api, "changed", max_length=1), max_length=2)
        api.publish(declare(api, "source"), b"1", b"2", b"3")
        ids = [each.id for each in browse(api, "source")]
        redrive(api, "source", destination=declare(api, "destination"), ids=ids[1:2])
        start = now_ms()
        publish_delayed(api, "delayed", 5 * BRIEF_MS, b"due after the fault")

    with serving(fault(cluster)) as api:
        assert bodies(api.pull("delayed")) == [b"due after the fault"]
        assert now_ms() - start >= 5 * BRIEF_MS
        assert (minutes_left(api, "delayed"), minutes_left(api, "retried")) == ([60], [10])
        api.publish("once", b"duplicate", message_id="7")
        assert depths(api, "once") == (0, 0, 0)
        assert api.DeclareQueue(name="changed", arguments=table(x(max_length=1))) == changed
        assert redrive(api, "source", destination="destination", ids=ids[1:]) == (1, 0, "")
        assert (waiting(api, "source"), waiting(api, "destination")) == ([b"1"], [b"2", b"3"])


def test_a_new_leader_ends_timeouts_and_a_lost_consumer_counts_as_failed(make_cluster, stack):
    cluster = make_cluster()
    leader = cluster.leader()
    survivor = cluster.others(leader)[0]
    api, lost, kept = map(stack.enter_context, [api_of(survivor), amqp_channel(leader), amqp_channel(survivor)])
    api.publish(declare(api, "retried", delayed_retry_type="failed", delayed_retry_min=HOUR_MS), b"job")
    api.publish(declare(api, "timed", consumer_timeout=3 * BRIEF_MS), b"job")
    assert lost.basic_get("retried")[0]
    late = kept.basic_get("timed")[0].delivery_tag

    leader.kill()

    with serving(survivor) as api:
        api.wait_queue("retried", ready=0, unacked=0, delayed=1)
        api.wait_queue("timed", ready=1, unacked=0)
    kept.basic_ack(late)
    assert kept.basic_get("timed")[0].redelivered


def test_a_queue_that_is_made_durable_keeps_its_persistent_messages_across_a_restart(make_cluster):
    cluster = make_cluster()
    with api_of(cluster.nodes[0]) as api:
        for name, durable in ("promoted", False), ("untouched", False), ("demoted", True):
            api.DeclareQueue(name=name, durable=durable)
            api.CreateBinding(binding={"source": "amq.fanout", "queue": name})
            api.publish(name, b"retried", b"1")
            api.Nack(ack_ids=ack_ids(api.pull(name)), delay=millis(HOUR_MS))
            api.publish(name, b"transient", **TRANSIENT)
            api.publish(name, b"2")
            publish_delayed(api, name, HOUR_MS, b"transient", **TRANSIENT)
            publish_delayed(api, name, HOUR_MS, b"delayed")
        api.UpdateQueue(name="promoted", durable=True)
        api.UpdateQueue(name="demoted", durable=False)

    with serving(restart(cluster)) as api:
        assert [queue.name for queue in api.ListQueues().queues] == ["promoted"]
        api.publish("", b"bound", exchange="amq.fanout")
        api.wait_queue("promoted", ready=3, delayed=2)
        assert waiting(api, "promoted") == [b"1", b"2", b"bound"]
        assert waiting(api, "promoted", delayed=True) == [b"retried", b"delayed"]
        assert api.DeclareQueue(name="promoted", durable=False).durable
        with fails(Code.FAILED_PRECONDITION, "auto_delete"):
            api.DeclareQueue(name="promoted", auto_delete=True)
