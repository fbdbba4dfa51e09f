"""Where dead letters go, what they record, and when a cycle ends."""

import pytest

from harness.amqp_client import QUORUM, Client, Table, dead_letters_to, wait_until

DIES_AT_ONCE = {"x-max-length": 0}


def summary(headers: Table, which: str) -> list[str]:
    return [headers[f"x-{which}-death-{field}"] for field in ("queue", "reason", "exchange")]


@pytest.mark.parametrize("forgery", ["same queue", "target queue", "not a list"])
def test_a_publishers_death_headers_are_carried_along_and_then_replaced(
    client: Client, dead: str, forgery: str
) -> None:
    queue = client.queue(dead_letters_to(dead))
    history = {
        "same queue": [{"queue": queue, "reason": "rejected", "count": 7}],
        "target queue": [{"queue": dead, "reason": "expired", "count": 7}],
        "not a list": "text",
    }[forgery]
    headers = {"x-death": history, "x-first-death-queue": "elsewhere", "x-last-death-reason": "boredom"}
    client.publish(queue, headers=headers)
    alive = client.fetch(queue)
    assert alive.headers == headers
    client.discard(alive)
    message = client.fetch(dead)
    assert message.deaths == [(queue, "rejected", 1)]
    assert summary(message.headers, "first") == summary(message.headers, "last") == [queue, "rejected", ""]


def test_a_publishers_death_headers_do_not_make_a_cycle(client: Client, dead: str) -> None:
    queue = client.queue(DIES_AT_ONCE | dead_letters_to(dead))
    client.publish(queue, headers={"x-death": [{"queue": dead, "reason": "expired", "count": 1}]})
    assert client.fetch(dead).deaths == [(queue, "maxlen", 1)]


def test_a_repeated_death_moves_its_record_to_the_front_and_changes_only_the_count(client: Client) -> None:
    ping, pong, entrance = client.names.queue(), client.names.queue(), client.exchange("fanout")
    client.queue(dead_letters_to(pong), ping)
    client.queue(dead_letters_to(ping), pong)
    client.channel.queue_bind(ping, entrance)
    client.publish("original key", exchange=entrance, expiration="60000")
    client.discard(client.fetch(ping))
    once = client.fetch(pong)
    client.connection.sleep(1.05)  # A death's time is in whole seconds.
    client.discard(once)
    client.discard(client.fetch(ping))
    twice = client.fetch(pong)
    assert twice.deaths == [(ping, "rejected", 2), (pong, "rejected", 1)]
    assert twice.headers["x-death"][0] == once.headers["x-death"][0] | {"count": 2}
    assert summary(twice.headers, "first") == [ping, "rejected", entrance]
    assert summary(twice.headers, "last") == [ping, "rejected", ""]


def test_one_queue_has_a_record_for_each_reason(client: Client, peer: Client) -> None:
    queue, parking = client.names.queue(), client.names.queue()
    client.queue(dead_letters_to(parking), queue)
    client.queue(dead_letters_to(queue), parking)
    client.publish(queue, expiration="1")
    peer.discard(peer.fetch(parking))
    peer.discard(peer.fetch(queue))
    assert peer.fetch(parking).deaths == [(queue, "rejected", 1), (parking, "rejected", 1), (queue, "expired", 1)]


def test_without_a_new_key_bcc_keys_route_the_dead_letter_but_stay_secret(client: Client) -> None:
    exchange = client.exchange("direct")
    queue, blind = client.queue({"x-dead-letter-exchange": exchange}), client.subscribe(exchange, "blind")
    client.publish(queue, headers={"CC": ["open"], "BCC": ["blind"]})
    client.discard(client.fetch(queue))
    message = client.fetch(blind)
    assert message.method.routing_key == queue
    assert message.headers["x-death"][0]["routing-keys"] == [queue, "open"]
    assert "BCC" not in message.headers


def test_a_new_key_replaces_the_cc_and_bcc_keys(client: Client) -> None:
    exchange = client.exchange("direct")
    queue = client.queue({"x-dead-letter-exchange": exchange, "x-dead-letter-routing-key": "new"})
    new, open_copy, blind_copy = (client.subscribe(exchange, key) for key in ("new", "open", "blind"))
    client.publish(queue, headers={"CC": ["open"], "BCC": ["blind"]})
    client.discard(client.fetch(queue))
    message = client.fetch(new)
    assert (message.method.routing_key, message.headers["CC"]) == ("new", ["open"])
    assert message.headers["x-death"][0]["routing-keys"] == [queue, "open"]
    assert client.drain(open_copy) == client.drain(blind_copy) == []


def test_dead_letters_may_enter_an_internal_exchange_and_take_its_alternate(client: Client) -> None:
    alternate = client.exchange("fanout")
    dead = client.subscribe(alternate)
    exchange = client.exchange("direct", {"alternate-exchange": alternate}, internal=True)
    client.publish(client.queue(DIES_AT_ONCE | {"x-dead-letter-exchange": exchange}))
    assert client.fetch(dead).method.exchange == exchange


def test_a_headers_exchange_can_sort_dead_letters_by_reason(client: Client) -> None:
    exchange = client.exchange("headers")
    expired, overflowed = (
        client.subscribe(exchange, arguments={"x-match": "all-with-x", "x-first-death-reason": reason})
        for reason in ("expired", "maxlen")
    )
    client.publish(client.queue(DIES_AT_ONCE | {"x-dead-letter-exchange": exchange}), "surplus")
    assert client.drain(overflowed, 1) == ["surplus"]
    assert client.drain(expired) == []


def test_a_dead_letter_is_subject_to_the_length_limit_of_its_target(client: Client, dead: str) -> None:
    full = client.queue({"x-max-length": 1, "x-overflow": "reject-publish-dlx"} | dead_letters_to(dead))
    queue = client.queue(DIES_AT_ONCE | dead_letters_to(full))
    client.publish_each(queue, "ab")
    message = client.fetch(dead)
    assert (message.body, message.deaths) == ("b", [(full, "maxlen", 1), (queue, "maxlen", 1)])
    assert client.drain(full) == ["a"]


def test_a_dead_letter_keeps_its_priority_and_is_not_marked_redelivered(client: Client) -> None:
    dead = client.queue({"x-max-priority": 5})
    queue = client.queue(dead_letters_to(dead))
    client.publish(dead, "ordinary")
    client.publish(queue, "urgent", priority=5)
    client.requeue(client.fetch(queue))
    client.discard(client.fetch(queue))
    wait_until(lambda: client.counts(dead).message_count == 2, "the dead letter arrives")
    message = client.fetch(dead)
    assert (message.body, message.method.redelivered) == ("urgent", False)


def test_a_message_can_fall_through_a_long_chain_of_queues(client: Client, dead: str) -> None:
    chain = [dead]
    for _ in range(30):
        chain.append(client.queue(DIES_AT_ONCE | dead_letters_to(chain[-1])))
    client.publish(chain[-1])
    assert client.fetch(dead).deaths == [(queue, "maxlen", 1) for queue in chain[1:]]


def test_a_rejection_before_a_cycle_does_not_keep_the_cycle_going(client: Client, peer: Client) -> None:
    exchange = client.exchange("fanout")
    loop = client.queue({"x-message-ttl": 5, "x-dead-letter-exchange": exchange})
    client.channel.queue_bind(loop, exchange)
    peer.consume(client.subscribe(exchange))
    entrance = client.queue(dead_letters_to(loop))
    client.publish(entrance)
    client.discard(client.fetch(entrance))
    (message,) = peer.receive_exactly(1)
    assert message.deaths == [(loop, "expired", 1), (entrance, "rejected", 1)]


def test_a_rejection_anywhere_in_a_cycle_keeps_it_going(client: Client) -> None:
    work = client.names.queue()
    second = client.queue({"x-message-ttl": 1} | dead_letters_to(work))
    first = client.queue(DIES_AT_ONCE | dead_letters_to(second))
    client.queue(dead_letters_to(first), work)
    client.publish(work)
    for _ in range(2):
        client.discard(client.fetch(work))
    assert client.fetch(work).deaths == [(second, "expired", 2), (first, "maxlen", 2), (work, "rejected", 2)]


def test_a_full_queue_that_dead_letters_to_itself_just_drops_its_head(client: Client) -> None:
    queue = client.queue({"x-max-length": 1, "x-dead-letter-exchange": ""})
    client.publish_each(queue, "abc")
    assert client.drain(queue) == ["c"]


def test_reaching_the_delivery_limit_is_not_a_rejection_for_the_cycle_rule(client: Client) -> None:
    queue = client.queue(QUORUM | {"x-delivery-limit": 0, "x-dead-letter-exchange": ""})
    client.publish(queue)
    client.consume(queue)
    client.requeue(client.receive())
    client.expect_silence()
