"""Moving messages to another queue, or back to where they died."""

import json

import pytest

from harness.grpc_client import Code, bodies, code_of, fails, table
from harness.queue_steps import (
    HOUR_MS,
    browse,
    declare,
    depths,
    dies_into,
    discard,
    publish_delayed,
    redrive,
    update,
    waiting,
)


@pytest.fixture(params=["grpc", "http", "command_line"])
def move(request, api, http, warren):
    """Redrives to the end through each front, and gives the numbers moved and left, and the reason."""

    def over_http(queue, destination, ids):
        body = ({"destination": destination} if destination else {}) | ({"ids": list(map(str, ids))} if ids else {})
        calls = [http("POST", f"{queue}/redrive", body)]
        while token := calls[-1]["resume_token"]:
            calls.append(http("POST", f"{queue}/redrive", body | {"resume_token": token}))
        return sum(c["moved"] for c in calls), sum(c["left"] for c in calls), "".join(c["reason"] or "" for c in calls)

    def command_line(queue, destination, ids, left):
        options = [*(["--to", destination] if destination else []), *(f"--id={each}" for each in ids)]
        done = warren.run("--json", "queue", "redrive", queue, *options, status=7 if left else 0)
        counts = json.loads(done.stdout)
        return counts["moved"], counts["left"], done.stderr.decode()

    def move(queue, destination="", ids=(), *, moved, left=0, reason=""):
        match request.param:
            case "grpc":
                outcome = redrive(api, queue, destination=destination, ids=ids)
            case "http":
                outcome = over_http(queue, destination, ids)
            case "command_line":
                outcome = command_line(queue, destination, ids, left)
        assert outcome[:2] == (moved, left)
        assert reason in outcome[2] if left else not outcome[2]

    return move


def test_all_ready_messages_move_in_order_to_the_back_of_the_destination(api, move, jobs, dead):
    api.publish(jobs, b"there before")
    api.publish(dead, b"unacked", b"1", b"2", b"3")
    api.pull(dead)
    publish_delayed(api, dead, HOUR_MS, b"delayed")
    move(dead, jobs, moved=3)
    assert waiting(api, jobs) == [b"there before", b"1", b"2", b"3"]
    assert depths(api, dead) == (0, 1, 1)


def test_chosen_messages_move_once_and_the_others_keep_their_order(api, move, jobs, dead):
    api.publish(dead, b"1", b"2", b"3", b"4", b"5")
    ids = [each.id for each in browse(api, dead)]
    move(dead, jobs, [ids[1], ids[3], ids[1]], moved=2)
    move(dead, jobs, [ids[1], ids[3]], moved=0)
    assert waiting(api, jobs) == [b"2", b"4"]
    assert bodies(api.pull(dead, 3)) == [b"1", b"3", b"5"]


def test_each_dead_letter_returns_to_its_own_queue_with_its_exchange_and_key(api, amqp, move, dead):
    for queue in "mail", "print":
        amqp.queue_bind(declare(api, queue, **dies_into(dead)), "amq.topic", f"{queue}.*")
        api.publish(f"{queue}.new", queue.encode(), exchange="amq.topic")
        discard(api, queue)
    amqp.queue_bind(declare(api, "bystander"), "amq.topic", "#")
    move(dead, moved=2)
    for queue in "mail", "print":
        [message] = [each.message for each in api.pull(queue)]
        assert (message.exchange, message.routing_key, message.body) == ("amq.topic", f"{queue}.new", queue.encode())
    assert depths(api, "bystander") == depths(api, dead) == (0, 0, 0)


@pytest.mark.parametrize("overflow", ["drop-head", "reject-publish", "reject-publish-dlx"])
def test_what_does_not_fit_stays_and_pushes_nothing_out(api, move, dead, overflow):
    small = declare(api, "small", max_length=2, overflow=overflow, **dies_into(dead))
    api.publish(small, b"there before")
    api.publish(dead, b"1", b"2", b"3")
    move(dead, small, moved=1, left=2, reason="full")
    assert (waiting(api, small), waiting(api, dead)) == ([b"there before", b"1"], [b"2", b"3"])


def test_a_message_with_nowhere_to_return_to_stays_and_holds_up_no_other(api, move, dead):
    for queue in "gone", "jobs":
        api.publish(declare(api, queue, **dies_into(dead)), queue.encode())
        discard(api, queue)
    api.publish(dead, b"never died")
    api.DeleteQueue(name="gone")
    move(dead, moved=1, left=2, reason="'gone'")
    assert (waiting(api, "jobs"), waiting(api, dead)) == ([b"jobs"], [b"gone", b"never died"])


def test_a_missing_queue_is_named_and_nothing_moves(api, http, warren, dead):
    api.publish(dead, b"job")
    for source, destination in (dead, "missing"), ("missing", dead):
        with fails(Code.NOT_FOUND, "'missing'"):
            api.RedriveQueue(name=source, destination=destination)
        http("POST", f"{source}/redrive", {"destination": destination}, status=404)
        assert "'missing'" in warren.error(3, "queue", "redrive", source, "--to", destination)
    assert waiting(api, dead) == [b"job"]


def test_a_message_that_died_twice_returns_to_the_last_queue(api, dead):
    second = declare(api, "second", **dies_into(dead))
    api.publish(declare(api, "first", **dies_into(second)), b"job")
    for queue in "first", second:
        discard(api, queue)
    assert redrive(api, dead) == (1, 0, "")
    assert waiting(api, second) == [b"job"]


def test_a_moved_message_keeps_its_body_properties_and_priority(api, dead):
    jobs = declare(api, "jobs", max_priority=5)
    api.publish(jobs, b"low")
    api.publish(dead, b"large" * 100_000, priority=5, message_id="7", headers=table({"trace": "abc"}))
    [before] = browse(api, dead)
    redrive(api, dead, destination=jobs)
    api.DeleteQueue(name=dead)
    [moved] = api.pull(jobs)
    assert (moved.message.body, moved.message.properties) == (before.message.body, before.message.properties)


def test_a_returned_message_gets_all_of_its_attempts_again_and_counts_its_deaths(api, dead):
    jobs = declare(api, "jobs", delivery_limit=1, **dies_into(dead))
    api.publish(jobs, b"poison")
    for deaths in 1, 2:
        for attempt in 1, 2:
            [delivery] = api.pull(jobs)
            assert delivery.attempt == attempt
            api.Nack(ack_ids=[delivery.ack_id])
        [death] = next(browse(api, dead)).message.properties.headers["x-death"].list_value.values
        assert death.table_value.fields["count"].int_value == deaths
        assert redrive(api, dead) == (1, 0, "")


def test_an_expired_message_gets_its_whole_time_to_live_again_and_may_die_again(api, dead):
    jobs = declare(api, "jobs", message_ttl=1, **dies_into(dead))
    api.publish(jobs, b"job")
    api.wait_queue(dead, ready=1)
    assert redrive(api, dead) == (1, 0, "")
    api.wait_queue(dead, ready=1)
    update(api, jobs, message_ttl=HOUR_MS)
    assert redrive(api, dead) == (1, 0, "")
    assert waiting(api, jobs) == [b"job"]


def test_a_redrive_ends_though_its_messages_die_again_at_once(api, dead):
    jobs = declare(api, "jobs", message_ttl=0, **dies_into(dead))
    api.publish(jobs, *[b"job"] * 3000)
    api.wait_queue(dead, ready=3000)
    assert redrive(api, dead) == (3000, 0, "")
    api.wait_queue(dead, ready=3000)


def test_a_consumer_of_the_destination_gets_the_messages_at_once(api, other, jobs, dead):
    consumer = other.consume(jobs)
    api.wait_queue(jobs, consumers=1)
    api.publish(dead, b"job")
    redrive(api, dead, destination=jobs)
    assert bodies(consumer.take(1)) == [b"job"]


def test_a_redrive_into_the_same_queue_loses_and_doubles_nothing(api, dead):
    api.publish(dead, b"1", b"2")
    code_of(lambda: redrive(api, dead, destination=dead))
    assert waiting(api, dead) == [b"1", b"2"]


def test_bad_ids_and_tokens_move_nothing(api, http, jobs, dead):
    api.publish(dead, b"job")
    with fails(Code.INVALID_ARGUMENT, "ids", "10000"):
        api.RedriveQueue(name=dead, destination=jobs, ids=range(10_001))
    with fails(Code.INVALID_ARGUMENT, "resume_token"):
        api.RedriveQueue(name=dead, destination=jobs, resume_token="?")
    for fields in {"ids": ["first"]}, {"ids": 1}, {"ids": ["1"] * 10_001}, {"resume_token": "?"}, {"to": jobs}:
        assert http.reason(400, "POST", f"{dead}/redrive", {"destination": jobs} | fields)
    assert waiting(api, dead) == [b"job"]


def test_an_empty_choice_over_http_is_not_taken_for_all(api, http, jobs, dead):
    api.publish(dead, b"job")
    assert http("POST", f"{dead}/redrive", {"destination": jobs, "ids": []})["moved"] == 0
    assert waiting(api, dead) == [b"job"]
