"""A queue with a window takes each message id once."""

import concurrent.futures

import pika
import pytest

from harness.amqp_channels import channel_closes
from harness.cluster import wait_until
from harness.grpc_client import REFUSED, ROUTED, Code, ack_ids, bodies, fails, outcomes
from harness.queue_steps import (
    BRIEF_MS,
    HOUR_MS,
    MAX_WINDOW_MS,
    declare,
    depths,
    dies_into,
    discard,
    now_ms,
    publish_delayed,
    redrive,
    set_policy,
    update,
    waiting,
    x,
)


@pytest.fixture
def once(api):
    return declare(api, "once", deduplication_window=HOUR_MS)


def test_a_duplicate_from_any_front_is_confirmed_and_dropped(api, other, amqp, http, warren, once):
    assert api.publish(once, b"first", b"same batch", message_id="7") == [ROUTED, ROUTED]
    assert other.publish(once, b"gRPC", message_id="7") == [ROUTED]
    amqp.basic_publish("", once, b"AMQP", pika.BasicProperties(message_id="7"), mandatory=True)
    assert http.publish(once, "HTTP", message_id="7") == {"routed": True}
    assert warren.json("publish", once, "command line", "--message-id", "7")["routed"] == 1
    assert waiting(api, once) == [b"first"]
    assert http("GET", once)["message_stats"]["deduplicate"] == 5


@pytest.mark.parametrize("fate", ["acked", "discarded", "purged"])
def test_an_id_is_remembered_after_its_message_is_gone(api, once, fate):
    api.publish(once, b"first", message_id="7")
    match fate:
        case "acked":
            api.Ack(ack_ids=ack_ids(api.pull(once)))
        case "discarded":
            discard(api, once)
        case "purged":
            api.PurgeQueue(name=once)
    api.publish(once, b"again", message_id="7")
    assert depths(api, once) == (0, 0, 0)


def test_ids_are_compared_exactly_and_a_message_without_one_is_never_a_duplicate(api, once):
    ids = [None, None, "a", "A", "a ", "ab", "é" * 127, "é" * 127 + "."]
    api.Publish(messages=[{"routing_key": once, "body": b"same", "properties": {"message_id": each}} for each in ids])
    assert depths(api, once) == (len(ids), 0, 0)


def test_the_window_runs_from_the_first_copy_however_many_follow(api):
    jobs = declare(api, "jobs", deduplication_window=BRIEF_MS)
    start = now_ms()
    wait_until(lambda: api.publish(jobs, b"job", message_id="7") and api.counts(jobs)[0] == 2, "the window to end")
    assert now_ms() - start >= BRIEF_MS


def test_each_queue_remembers_for_itself(api, amqp, grpc_as, new_vhost, once, jobs):
    elsewhere = grpc_as(vhost=new_vhost())
    elsewhere.publish(declare(elsewhere, once, deduplication_window=HOUR_MS), b"elsewhere", message_id="7")
    seen = declare(api, "seen", deduplication_window=HOUR_MS)
    api.publish(seen, b"direct", message_id="7")
    for queue in once, seen, jobs:
        amqp.queue_bind(queue, "amq.fanout")
    api.publish("", b"1", b"2", exchange="amq.fanout", message_id="7")
    assert [waiting(api, queue) for queue in (once, seen, jobs)] == [[b"1"], [b"direct"], [b"1", b"2"]]


def test_a_new_queue_has_none_of_the_ids_of_its_namesake(api, once):
    api.publish(once, b"old", message_id="7")
    api.DeleteQueue(name=once)
    api.publish(declare(api, once, deduplication_window=HOUR_MS), b"new", message_id="7")
    assert waiting(api, once) == [b"new"]


def test_publishers_that_race_on_three_nodes_enqueue_each_id_once(api, grpc_as, once):
    ids = [str(number) for number in range(500)]
    batch = [{"routing_key": once, "body": each.encode(), "properties": {"message_id": each}} for each in ids]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        answers = pool.map(lambda racer: racer.Publish(messages=batch), [grpc_as() for _ in range(3)])
        assert [outcomes(answer) for answer in answers] == [[ROUTED] * len(ids)] * 3
    assert waiting(api, once) == [each.encode() for each in ids]


def test_a_full_queue_confirms_a_duplicate_and_does_not_remember_what_it_refuses(api):
    jobs = declare(api, "jobs", deduplication_window=HOUR_MS, max_length=1, overflow="reject-publish")
    assert api.publish(jobs, b"1", b"duplicate", message_id="1") == [ROUTED, ROUTED]
    assert api.publish(jobs, b"2", message_id="2") == [REFUSED]
    api.PurgeQueue(name=jobs)
    assert api.publish(jobs, b"2", message_id="2") == [ROUTED]
    assert waiting(api, jobs) == [b"2"]


def test_a_duplicate_pushes_nothing_out_and_is_no_dead_letter(api, dead):
    jobs = declare(api, "jobs", deduplication_window=HOUR_MS, max_length=1, **dies_into(dead))
    api.publish(jobs, b"first", b"duplicate", message_id="7")
    assert (waiting(api, jobs), waiting(api, dead)) == ([b"first"], [])


def test_a_delayed_message_is_remembered_from_its_publish_and_is_no_duplicate_of_itself(api, once):
    publish_delayed(api, once, BRIEF_MS, b"delayed", b"delayed again", message_id="7")
    api.publish(once, b"at once", message_id="7")
    assert bodies(api.pull(once)) == [b"delayed"]
    assert depths(api, once) == (0, 1, 0)


def test_requeues_dead_letters_and_redrives_are_not_checked(api):
    dead = declare(api, "dead", deduplication_window=HOUR_MS)
    jobs = declare(api, "jobs", deduplication_window=HOUR_MS, **dies_into(dead))
    api.publish(jobs, b"job", message_id="7")
    for _ in range(2):
        api.Nack(ack_ids=ack_ids(api.pull(jobs)))
        discard(api, jobs)
        assert redrive(api, dead) == (1, 0, "")
    assert waiting(api, jobs) == [b"job"]


def test_a_transaction_drops_its_duplicates_and_a_rollback_remembers_nothing(api, amqp, once):
    channel, seven = amqp.connection.channel(), pika.BasicProperties(message_id="7")
    channel.tx_select()
    channel.basic_publish("", once, b"rolled back", seven)
    channel.tx_rollback()
    for body in b"committed", b"duplicate":
        channel.basic_publish("", once, body, seven)
    channel.tx_commit()
    assert waiting(api, once) == [b"committed"]


def test_a_policy_turns_it_on_and_off_for_a_live_queue(api, jobs):
    api.publish(jobs, b"before", message_id="7")
    set_policy(api, jobs, deduplication_window=HOUR_MS)
    api.publish(jobs, b"first", b"duplicate", message_id="7")
    api.DeletePolicy(name=jobs)
    api.publish(jobs, b"after", message_id="7")
    assert waiting(api, jobs) == [b"before", b"first", b"after"]


def test_ids_outlive_a_change_to_the_longest_window(api, once):
    api.publish(once, b"first", message_id="7")
    update(api, once, deduplication_window=MAX_WINDOW_MS)
    api.publish(once, b"duplicate", message_id="7")
    assert waiting(api, once) == [b"first"]


@pytest.mark.parametrize("window", [-1, "soon", MAX_WINDOW_MS + 1])
def test_a_bad_window_is_refused_with_the_limit_on_every_front(api, amqp, http, warren, window):
    limit = str(MAX_WINDOW_MS)
    with channel_closes(406, limit):
        amqp.queue_declare("jobs", arguments=x(deduplication_window=window))
    for configure in declare, set_policy:
        with fails(Code.INVALID_ARGUMENT, limit):
            configure(api, "jobs", deduplication_window=window)
    assert limit in http.reason(400, "PUT", "jobs", {"arguments": x(deduplication_window=window)})
    assert limit in warren.error(2, "queue", "declare", "jobs", "-a", f"x-deduplication-window={window}")
    assert not api.ListQueues().queues
