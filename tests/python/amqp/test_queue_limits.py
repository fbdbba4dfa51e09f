"""Length limits, priorities and the delivery limit."""

import pytest

from harness.amqp_client import QUORUM, Client, bodies, dead_letters_to


def test_a_message_over_the_byte_limit_pushes_out_everything_including_itself(client: Client, dead: str) -> None:
    queue = client.queue({"x-max-length-bytes": 4} | dead_letters_to(dead))
    client.publish_each(queue, ["ab", "enormous", "cd", "ef"])
    assert client.drain(queue) == ["cd", "ef"]
    assert client.drain(dead, 2) == ["ab", "enormous"]


def test_whichever_limit_is_reached_first_applies(client: Client) -> None:
    queue = client.queue({"x-max-length": 2, "x-max-length-bytes": 4})
    client.publish_each(queue, "abc")
    assert client.drain(queue) == ["b", "c"]
    client.publish_each(queue, ["abc", "de"])
    assert client.drain(queue) == ["de"]


@pytest.mark.parametrize(("overflow", "buried"), [("reject-publish", []), ("reject-publish-dlx", ["enormous", "e"])])
def test_a_rejecting_queue_nacks_only_what_would_not_fit(
    client: Client, dead: str, overflow: str, buried: list[str]
) -> None:
    queue = client.queue({"x-max-length-bytes": 4, "x-overflow": overflow} | dead_letters_to(dead))
    fates = [client.offer(queue, body) for body in ("ab", "enormous", "cd", "e")]
    assert fates == ["routed", "nacked", "routed", "nacked"]
    assert client.drain(queue) == ["ab", "cd"]
    assert client.drain(dead, len(buried)) == buried


def test_a_requeue_may_take_a_rejecting_queue_over_its_limit(client: Client) -> None:
    queue = client.queue({"x-max-length": 1, "x-overflow": "reject-publish"})
    client.publish(queue, "a")
    held = client.fetch(queue)
    client.publish(queue, "b")
    client.requeue(held)
    assert client.drain(queue) == ["a", "b"]


def test_a_purge_makes_room_in_a_full_queue(client: Client) -> None:
    queue = client.queue({"x-max-length-bytes": 1, "x-overflow": "reject-publish"})
    assert [client.offer(queue, "a"), client.offer(queue, "b")] == ["routed", "nacked"]
    client.channel.queue_purge(queue)
    assert client.offer(queue, "c") == "routed"


def test_a_queue_of_length_zero_hands_over_to_a_ready_consumer_and_drops_the_rest(
    client: Client, peer: Client, dead: str
) -> None:
    queue = client.queue({"x-max-length": 0} | dead_letters_to(dead))
    peer.consume(queue, prefetch=1)
    client.publish_each(queue, "ab")
    assert peer.receive().body == "a"
    assert client.drain(dead, 1) == ["b"]


def test_the_head_that_a_full_priority_queue_drops_is_its_most_urgent_message(client: Client) -> None:
    queue = client.queue({"x-max-priority": 5, "x-max-length": 2})
    for priority in (1, 5, 3):
        client.publish(queue, str(priority), priority=priority)
    assert client.drain(queue) == ["3", "1"]


def test_no_priority_ranks_with_zero_and_excess_ranks_with_the_maximum(client: Client) -> None:
    queue = client.queue({"x-max-priority": 2})
    for priority in (0, None, 2, 200, 1):
        client.publish(queue, str(priority), priority=priority)
    assert client.drain(queue) == ["2", "200", "1", "0", "None"]


def test_a_requeued_message_waits_behind_a_more_urgent_newcomer(client: Client, peer: Client) -> None:
    queue = client.queue({"x-max-priority": 5})
    client.publish(queue, "first", priority=1)
    client.publish(queue, "second", priority=1)
    peer.consume(queue, prefetch=1)
    held = peer.receive()
    client.publish(queue, "urgent", priority=5)
    peer.requeue(held)
    order = []
    for _ in range(3):
        order.append(peer.receive())
        peer.ack(order[-1])
    assert bodies(order) == ["urgent", "first", "second"]


def test_every_way_of_returning_a_message_counts_as_a_delivery(client: Client, peer: Client) -> None:
    queue = client.queue(QUORUM)
    client.publish(queue)
    client.requeue(client.fetch(queue))
    assert client.fetch(queue).headers["x-delivery-count"] == 1
    client.channel.basic_recover(requeue=True)
    assert peer.fetch(queue).headers["x-delivery-count"] == 2
    peer.connection.close()
    assert client.fetch(queue).headers["x-delivery-count"] == 3


def test_a_publishers_delivery_count_does_not_use_up_the_limit(client: Client) -> None:
    queue = client.queue(QUORUM | {"x-delivery-limit": 2})
    client.publish(queue, headers={"x-delivery-count": 7})
    client.requeue(client.fetch(queue))
    assert client.fetch(queue).headers["x-delivery-count"] == 1


def test_a_message_that_keeps_killing_its_consumers_is_dead_lettered(client: Client, dead: str) -> None:
    queue = client.queue(QUORUM | {"x-delivery-limit": 1} | dead_letters_to(dead))
    client.publish(queue)
    for _ in range(2):
        worker = client.sibling()
        worker.consume(queue)
        worker.receive()
        worker.channel.close()
    message = client.fetch(dead)
    assert message.deaths == [(queue, "delivery_limit", 1)]
    assert "x-delivery-count" not in message.headers


def test_a_negative_delivery_limit_lifts_the_default_of_twenty(client: Client, dead: str) -> None:
    queue = client.queue(QUORUM | {"x-delivery-limit": -1} | dead_letters_to(dead))
    client.publish(queue)
    client.consume(queue)
    for _ in range(25):
        client.requeue(client.receive())
    assert client.receive().headers["x-delivery-count"] == 25


def test_a_quorum_queue_with_a_dead_letter_exchange_gives_up_after_twenty_returns(client: Client, dead: str) -> None:
    queue = client.queue(QUORUM | dead_letters_to(dead))
    client.publish(queue)
    client.consume(queue)
    for _ in range(21):
        client.requeue(client.receive())
    assert client.fetch(dead).deaths == [(queue, "delivery_limit", 1)]
