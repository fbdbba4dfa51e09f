"""Queue TTLs and the expiration property."""

import time

import pytest

from harness.amqp_client import TEN_YEARS_MS, Client, dead_letters_to


@pytest.mark.parametrize("expiration", ["+60000", "060000", str(2**32), str(TEN_YEARS_MS)])
def test_a_valid_expiration_is_delivered_with_its_value(client: Client, queue: str, expiration: str) -> None:
    client.publish(queue, expiration=expiration)
    assert int(client.fetch(queue).properties.expiration) == int(expiration)


@pytest.mark.parametrize("expiration", ["", " 5", "5 ", "1e3", str(TEN_YEARS_MS + 1)])
def test_a_bad_expiration_is_refused_even_if_the_message_is_unroutable(client: Client, expiration: str) -> None:
    with client.refused(406, f"invalid expiration '{expiration}'"):
        client.publish("nowhere", expiration=expiration)


def test_messages_expire_in_order_and_not_before_their_time(client: Client, peer: Client, dead: str) -> None:
    queue = client.queue({"x-message-ttl": 300} | dead_letters_to(dead))
    peer.consume(dead)
    started = time.monotonic()
    client.publish_each(queue, "abc")
    assert peer.receive().body == "a"
    assert time.monotonic() - started > 0.29
    assert [peer.receive().body, peer.receive().body] == ["b", "c"]


def test_a_message_with_no_time_to_live_gets_one_delivery_and_expires_on_requeue(
    client: Client, peer: Client, dead: str
) -> None:
    queue = client.queue(dead_letters_to(dead))
    peer.consume(queue)
    client.publish(queue, expiration="0")
    peer.requeue(peer.receive())
    assert client.fetch(dead).deaths == [(queue, "expired", 1)]
    peer.expect_silence()


def test_a_requeue_does_not_restart_the_clock(client: Client, peer: Client, dead: str) -> None:
    queue = client.queue({"x-message-ttl": 300} | dead_letters_to(dead))
    peer.consume(queue)
    client.publish(queue)
    held = peer.receive()
    peer.connection.sleep(0.35)
    peer.requeue(held)
    assert client.fetch(dead).deaths == [(queue, "expired", 1)]
    peer.expect_silence()


def test_each_copy_of_a_message_follows_its_own_queues_ttl(client: Client, queue: str, dead: str) -> None:
    brief = client.queue({"x-message-ttl": 1} | dead_letters_to(dead))
    client.publish(brief, headers={"CC": [queue]})
    client.fetch(dead)
    assert "x-death" not in client.fetch(queue).headers


def test_a_dead_letter_starts_a_new_life_under_the_next_queues_ttl(client: Client, dead: str) -> None:
    second = client.queue({"x-message-ttl": 200} | dead_letters_to(dead))
    first = client.queue({"x-message-ttl": 200} | dead_letters_to(second))
    started = time.monotonic()
    client.publish(first)
    assert client.fetch(dead).deaths == [(second, "expired", 1), (first, "expired", 1)]
    assert time.monotonic() - started > 0.39


def test_the_expiration_is_recorded_even_when_the_queues_ttl_came_first(client: Client, dead: str) -> None:
    client.publish(client.queue({"x-message-ttl": 1} | dead_letters_to(dead)), expiration="60000")
    message = client.fetch(dead)
    assert message.properties.expiration is None
    assert message.headers["x-death"][0]["original-expiration"] == "60000"


def test_a_queues_ttl_covers_every_priority(client: Client, dead: str) -> None:
    queue = client.queue({"x-max-priority": 5, "x-message-ttl": 100} | dead_letters_to(dead))
    for priority in (1, 5, 3):
        client.publish(queue, str(priority), priority=priority)
    assert sorted(client.drain(dead, 3)) == ["1", "3", "5"]
    assert client.drain(queue) == []
