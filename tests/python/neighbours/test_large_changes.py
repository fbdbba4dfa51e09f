"""A change to thousands of objects goes in steps, but no client sees it half done after it has been answered."""

import collections

import pytest
from pika import spec

from harness.amqp_bulk import bind, consume, declare_exchange, declare_queue, numbered, publish
from harness.amqp_socket import method_frame
from harness.cluster import wait_until
from harness.http_client import names

pytestmark = pytest.mark.usefixtures("within_budget")

QUEUES = numbered("q", 3000)
KEYS = numbered("key", 20_000)
SOME_KEYS = [*KEYS[::1000], KEYS[-1]]
DELETIONS = {
    "exchange": method_frame(spec.Exchange.Delete(exchange="events", nowait=True)),
    "queue": method_frame(spec.Queue.Delete(queue="jobs", nowait=True)),
}
BOTH_ENDS = [declare_exchange("events", "direct"), declare_queue("jobs")]


def test_a_policy_is_on_every_queue_when_the_call_returns_and_off_when_it_is_deleted(admin, client, vhost):
    def put(name, pattern, priority):
        body = {"pattern": pattern, "priority": priority, "definition": {"max-length": priority}}
        admin.put("policies/{}/{}", vhost, name, body=body)

    def policies():
        return collections.Counter(queue.get("policy") for queue in admin.get("queues/{}", vhost, columns="policy"))

    def depths_after_three_publishes():
        # The first and the last, for a sweep in either direction.
        ends = [QUEUES[-1], QUEUES[0]]
        client.run(method_frame(spec.Queue.Purge(queue=name, nowait=True)) + publish(name) * 3 for name in ends)
        return [client.depth(name) for name in ends]

    client.run(map(declare_queue, QUEUES))

    put("all", "^q", priority=1)
    assert depths_after_three_publishes() == [1, 1]
    put("odd", "[13579]$", priority=2)
    assert policies() == {"all": len(QUEUES) // 2, "odd": len(QUEUES) // 2}
    assert depths_after_three_publishes() == [2, 1]
    admin.delete("policies/{}/odd", vhost)
    assert policies() == {"all": len(QUEUES)}
    admin.delete("policies/{}/all", vhost)
    assert depths_after_three_publishes() == [3, 3]


def test_a_large_virtual_host_can_be_made_again_as_soon_as_it_is_deleted(admin, client, connect, vhost):
    def stored_queues():
        return admin.node.metric("warren_replica_queues")

    elsewhere = len(admin.get("queues", columns="name"))
    client.run([declare_exchange("events", "fanout")])
    client.run(declare_queue(name) + bind(name, "events") for name in QUEUES)
    client.run([publish("", b"old", "events"), declare_queue("idle")])
    client.run(consume("idle", tag) for tag in numbered("consumer", 5000))
    admin.put("policies/{}/all", vhost, body={"pattern": "", "definition": {"max-length": 1}})

    admin.delete("vhosts/{}", vhost)
    assert admin.status("vhosts/{}", vhost) == 404
    assert admin.put("vhosts/{}", vhost) == 201

    for route in "queues", "bindings", "consumers", "policies":
        assert admin.get(route + "/{}", vhost) == [], route
    assert "events" not in names(admin.get("exchanges/{}", vhost))
    client.expect_connection_error(320)

    # What is left of the old one must not take its namesakes with it.
    newcomer = connect()
    namesakes = [QUEUES[0], QUEUES[-1]]
    newcomer.run(declare_queue(name) + publish(name, b"new") * 2 for name in namesakes)
    wait_until(lambda: stored_queues() == elsewhere + len(namesakes), "the old queues to go")
    assert [newcomer.depth(name) for name in namesakes] == [2, 2]
    assert newcomer.take(QUEUES[-1], 2) == [b"new", b"new"]


@pytest.fixture
def heavily_bound(client):
    client.run([*BOTH_ENDS, *(bind("jobs", "events", key) for key in KEYS)])


def keys_from_events(api):
    return [binding.routing_key for binding in api.ListBindings().bindings if binding.source == "events"]


@pytest.mark.usefixtures("heavily_bound")
@pytest.mark.parametrize(
    ("deleted", "other_end"),
    [("exchange", "queues/{}/jobs/bindings"), ("queue", "exchanges/{}/events/bindings/source")],
)
def test_thousands_of_bindings_leave_the_lists_with_either_of_their_ends(admin, api, client, vhost, deleted, other_end):
    client.run([DELETIONS[deleted]])

    assert keys_from_events(api) == []
    for route in other_end, "bindings/{}":
        assert [binding for binding in admin.get(route, vhost) if binding["source"]] == [], route
    assert admin.get("definitions/{}", vhost)["bindings"] == []


@pytest.mark.usefixtures("heavily_bound")
@pytest.mark.parametrize("deleted", DELETIONS)
def test_thousands_of_bindings_stop_routing_with_either_of_their_ends(api, client, deleted):
    probes = [publish(key, key.encode(), "events") for key in SOME_KEYS]

    # In one write, so that the probes come right behind the deletion.
    client.run([DELETIONS[deleted], *BOTH_ENDS, bind("jobs", "events", KEYS[-1]), *probes])

    assert client.depth("jobs") == 1
    assert keys_from_events(api) == [KEYS[-1]]
    client.run(probes)
    assert client.take("jobs", 2) == [KEYS[-1].encode()] * 2
