"""Direct reply-to. `peer` calls and `client` serves, from another node where there is one."""

import pytest

from harness.amqp_client import Client, bodies

PSEUDO_QUEUE = "amq.rabbitmq.reply-to"


def call(caller: Client, server: Client, queue: str) -> str:
    """Sends a request and returns the reply address as the server sees it."""
    caller.publish(queue, reply_to=PSEUDO_QUEUE)
    return str(server.fetch(queue, auto_ack=True).properties.reply_to)


@pytest.fixture
def address(client: Client, peer: Client, queue: str) -> str:
    peer.consume(PSEUDO_QUEUE, auto_ack=True, consumer_tag="replies")
    return call(peer, client, queue)


def test_mandatory_replies_to_a_live_caller_arrive_in_order_and_are_not_returned(
    client: Client, peer: Client, address: str
) -> None:
    assert [client.offer(address, body) for body in "abc"] == ["routed"] * 3
    assert bodies(peer.receive_exactly(3)) == ["a", "b", "c"]


@pytest.mark.parametrize("key", [PSEUDO_QUEUE, f"{PSEUDO_QUEUE}.nonsense"])
def test_a_mandatory_reply_to_something_that_is_no_address_is_returned(client: Client, key: str) -> None:
    assert client.offer(key) == "returned"


def test_the_address_stays_the_same_between_requests(client: Client, peer: Client, queue: str, address: str) -> None:
    assert call(peer, client, queue) == address


def test_an_address_ends_with_its_consumer_and_the_next_one_gets_another(
    client: Client, peer: Client, queue: str, address: str
) -> None:
    peer.channel.basic_cancel("replies")
    peer.consume(PSEUDO_QUEUE, auto_ack=True)
    renewed = call(peer, client, queue)
    assert not client.has_queue(address)
    client.publish(address, "stale")
    client.publish(renewed, "fresh")
    assert peer.receive().body == "fresh"


def test_an_address_with_an_altered_ending_reaches_nobody(client: Client, peer: Client, address: str) -> None:
    altered = address[:-5] + "xxxxx"
    assert not client.has_queue(altered)
    client.publish(altered, "misdirected")
    client.publish(address, "genuine")
    assert peer.receive().body == "genuine"


def test_declaring_the_pseudo_queue_or_an_address_reports_one_consumer(client: Client, address: str) -> None:
    for name in (PSEUDO_QUEUE, address):
        reply = client.channel.queue_declare(name).method
        assert (reply.queue, reply.message_count, reply.consumer_count) == (name, 0, 1)


def test_get_does_not_know_the_pseudo_queue(client: Client) -> None:
    with client.refused(404):
        client.get(PSEUDO_QUEUE)


def test_replies_share_the_channels_delivery_tags(client: Client, peer: Client, queue: str, address: str) -> None:
    client.publish(queue)
    assert peer.fetch(queue).tag == 1
    client.publish(address)
    assert peer.receive().tag == 2


def test_an_address_works_as_a_cc_key(client: Client, peer: Client, queue: str, address: str) -> None:
    client.publish(queue, "both", headers={"CC": [address]})
    assert [peer.receive().body] == client.drain(queue) == ["both"]


def test_a_reply_in_a_transaction_waits_for_the_commit(client: Client, peer: Client, address: str) -> None:
    server = client.sibling(confirms=False)
    server.channel.tx_select()
    server.publish(address, "rolled back")
    server.channel.tx_rollback()
    server.publish(address, "committed")
    server.channel.tx_commit()
    assert peer.receive().body == "committed"
