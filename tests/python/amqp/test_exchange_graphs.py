"""Exchanges that feed other exchanges: bindings between them, and alternate, internal and auto-delete ones."""

from itertools import pairwise

from harness.amqp_client import Client, wait_until


def test_a_message_keeps_its_first_exchange_through_a_long_chain(client: Client, peer: Client) -> None:
    chain = [client.exchange("topic") for _ in range(30)]
    for source, destination in pairwise(chain):
        client.link(source, destination, "#")
    queue = client.subscribe(chain[-1], "#")
    peer.publish("key", exchange=chain[0])
    assert client.fetch(queue).method.exchange == chain[0]


def test_fully_meshed_exchanges_deliver_one_copy_to_each_queue(client: Client) -> None:
    mesh = [client.exchange("fanout") for _ in range(3)]
    for source in mesh:
        for destination in mesh:
            client.link(source, destination)
    queues = [client.subscribe(exchange) for exchange in mesh]
    client.publish("", "once", mesh[0])
    assert [client.drain(queue) for queue in queues] == [["once"]] * 3


def test_deleting_an_exchange_removes_the_bindings_that_lead_to_it(client: Client) -> None:
    source, destination = client.exchange("fanout"), client.exchange("fanout")
    client.link(source, destination)
    client.channel.exchange_delete(destination, if_unused=True)
    client.subscribe(client.exchange("fanout", name=destination))
    assert client.offer("", exchange=source) == "returned"


def test_the_default_exchange_cannot_be_a_destination(client: Client) -> None:
    with client.refused(403, "default exchange"):
        client.link(client.exchange("fanout"), "")


def test_an_internal_exchange_serves_as_an_alternate_but_not_for_publishing(client: Client) -> None:
    internal = client.exchange("fanout", internal=True)
    client.subscribe(internal)
    assert client.offer("", exchange=client.exchange("direct", {"alternate-exchange": internal})) == "routed"
    with client.refused(403, f"cannot publish to internal exchange '{internal}'"):
        client.publish("", exchange=internal)


def test_a_matching_exchange_binding_that_leads_nowhere_still_bypasses_the_alternate(client: Client) -> None:
    alternate = client.exchange("fanout")
    client.subscribe(alternate)
    source = client.exchange("direct", {"alternate-exchange": alternate})
    client.link(source, client.exchange("fanout"), "dead end")
    assert client.offer("dead end", exchange=source) == "returned"
    assert client.offer("other", exchange=source) == "routed"


def test_a_downstream_alternate_is_used_even_if_another_queue_has_the_message(client: Client) -> None:
    source, alternate = client.exchange("fanout"), client.exchange("fanout")
    queues = [client.subscribe(source), client.subscribe(alternate)]
    client.link(source, client.exchange("direct", {"alternate-exchange": alternate}))
    client.publish("", "both", source)
    assert [client.drain(queue) for queue in queues] == [["both"], ["both"]]


def test_a_ring_of_alternates_is_followed_once(client: Client) -> None:
    ring = [client.names.exchange() for _ in range(3)]
    for name, alternate in pairwise([*ring, ring[0]]):
        client.exchange("direct", {"alternate-exchange": alternate}, name)
    queue = client.subscribe(ring[2], "known")
    assert [client.offer(key, key, ring[0]) for key in ("known", "unknown")] == ["routed", "returned"]
    assert client.drain(queue) == ["known"]


def test_the_alternate_must_be_a_string(client: Client) -> None:
    with client.refused(406, "arg 'alternate-exchange'"):
        client.exchange("direct", {"alternate-exchange": 1})


def test_a_redeclare_compares_the_alternate_and_no_unknown_argument(client: Client) -> None:
    exchange = client.exchange("direct")
    client.exchange("direct", {"note": "ignored"}, exchange)
    with client.refused(406, "inequivalent arg 'alternate-exchange'"):
        client.exchange("direct", {"alternate-exchange": "other"}, exchange)


def test_auto_delete_runs_back_along_a_chain_of_exchanges(client: Client) -> None:
    chain = [client.exchange("fanout", auto_delete=True) for _ in range(3)]
    for source, destination in pairwise(chain):
        client.link(source, destination)
    client.channel.queue_delete(client.subscribe(chain[-1]))
    assert not any(map(client.has_exchange, chain))


def test_an_auto_delete_exchange_survives_an_unbind_that_removes_nothing(client: Client, queue: str) -> None:
    exchange = client.exchange("direct", auto_delete=True)
    client.channel.queue_unbind(queue, exchange, "never bound")
    assert client.has_exchange(exchange)


def test_an_auto_delete_exchange_goes_with_the_auto_delete_queue_bound_to_it(client: Client) -> None:
    exchange, queue = client.exchange("fanout", auto_delete=True), client.queue(auto_delete=True)
    client.channel.queue_bind(queue, exchange)
    client.channel.basic_cancel(client.consume(queue))
    wait_until(lambda: not client.has_exchange(exchange), "the exchange is deleted")
