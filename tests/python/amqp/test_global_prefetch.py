"""The prefetch window that all consumers of a channel share."""

from collections import Counter

import pytest

from harness.amqp_client import Client, bodies


def share(client: Client, count: int) -> None:
    client.channel.basic_qos(prefetch_count=count, global_qos=True)


def test_a_delivery_needs_room_in_both_the_consumers_and_the_channels_window(
    client: Client, peer: Client, queue: str
) -> None:
    client.publish_each(queue, "abcdef")
    peer.channel.basic_qos(prefetch_count=2)
    share(peer, 3)
    first = peer.consume(queue)
    assert len(peer.receive_exactly(2)) == 2
    peer.consume(queue)
    assert peer.receive_exactly(1)[0].method.consumer_tag != first


def test_setting_a_per_consumer_prefetch_lifts_the_shared_one(client: Client, peer: Client, queue: str) -> None:
    client.publish_each(queue, "abcdef")
    share(peer, 1)
    peer.consume(queue, prefetch=3)
    assert bodies(peer.receive_exactly(3)) == ["a", "b", "c"]


def test_a_new_window_counts_the_deliveries_that_are_already_unacked(client: Client, peer: Client, queue: str) -> None:
    peer.consume(queue)
    client.publish_each(queue, "ab")
    first, second = peer.receive(), peer.receive()
    share(peer, 1)
    peer.ack(first)
    peer.counts(queue)
    client.publish_each(queue, "cd")
    peer.expect_silence()
    peer.ack(second)
    assert bodies(peer.receive_exactly(1)) == ["c"]


def test_a_window_of_zero_releases_the_backlog(client: Client, peer: Client, queue: str) -> None:
    client.publish_each(queue, "abc")
    share(peer, 1)
    peer.consume(queue)
    peer.receive_exactly(1)
    share(peer, 0)
    assert bodies(peer.receive_exactly(2)) == ["b", "c"]


def test_gets_neither_take_nor_free_room(client: Client, peer: Client, queue: str) -> None:
    client.publish_each(queue, "abc")
    share(peer, 1)
    fetched = peer.fetch(queue)
    peer.consume(queue)
    assert peer.receive().body == "b"
    peer.ack(fetched)
    peer.expect_silence()


def test_an_auto_ack_consumer_takes_no_room_but_waits_while_there_is_none(
    client: Client, peer: Client, queue: str
) -> None:
    automatic = client.queue()
    share(peer, 1)
    peer.consume(queue)
    peer.consume(automatic, auto_ack=True)
    client.publish(queue, "held")
    held = peer.receive()
    client.publish_each(automatic, "ab")
    peer.expect_silence()
    peer.ack(held)
    assert bodies(peer.receive_exactly(2)) == ["a", "b"]


def test_a_cancelled_consumers_deliveries_take_room_until_they_are_settled(
    client: Client, peer: Client, queue: str
) -> None:
    client.publish_each(queue, "ab")
    share(peer, 1)
    tag = peer.consume(queue)
    held = peer.receive()
    peer.channel.basic_cancel(tag)
    peer.consume(queue)
    peer.expect_silence()
    peer.ack(held)
    assert peer.receive().body == "b"


def test_recover_empties_the_window(client: Client, peer: Client, queue: str) -> None:
    client.publish_each(queue, "abc")
    share(peer, 2)
    peer.consume(queue)
    peer.receive_exactly(2)
    peer.channel.basic_recover(requeue=True)
    assert len(peer.receive_exactly(2)) == 2


@pytest.mark.parametrize("queue_count", [1, 3])
def test_a_narrow_window_starves_no_consumer(client: Client, peer: Client, queue_count: int) -> None:
    queues = [client.queue() for _ in range(queue_count)]
    for queue in queues:
        client.publish_each(queue, "m" * 30)
    share(peer, 1)
    tags = {peer.consume(queues[index % queue_count]) for index in range(3)}
    turns: Counter[str] = Counter()
    for _ in range(29):
        message = peer.receive()
        turns[message.method.consumer_tag] += 1
        peer.ack(message)
    assert set(turns) == tags
