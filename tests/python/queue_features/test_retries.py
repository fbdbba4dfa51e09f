"""A message that comes back waits before its next delivery."""

import pytest

from harness.amqp_channels import channel_closes
from harness.grpc_client import Code, ack_ids, bodies, fails
from harness.queue_steps import (
    BRIEF_MS,
    HOUR_MS,
    MAX_DELAY_MS,
    MINUTE_MS,
    amqp_deliveries,
    declare,
    depths,
    dies_into,
    discard,
    millis,
    minutes_left,
    now_ms,
    set_policy,
    update,
    x,
)

FAILED = ["reject", "channel_close", "connection_close", "stream_cancel"]
RETURNED = ["nack", "recover", "grpc_nack", "stream_nack", "lease_end", "ack_timeout"]


def retry(kind="all", **settings):
    return {"delayed_retry_type": kind} | {f"delayed_retry_{key}": value for key, value in settings.items()}


def nack(api, queue, **fields):
    api.Nack(ack_ids=ack_ids(api.pull(queue)), **fields)


def give_back(way, api, amqp_as, queue):
    """Takes the queue's message, and lets it return just once."""
    if way == "grpc_nack":
        nack(api, queue)
    elif way == "lease_end":
        api.pull(queue, lease=millis(1))
    elif way == "ack_timeout":
        set_policy(api, queue, consumer_timeout=50)
        assert amqp_as().basic_get(queue)[0]
    elif way == "stream_cancel":
        consumer = api.consume(queue)
        consumer.take(1)
        consumer.responses.cancel()
    elif way == "stream_nack":
        consumer = api.consume(queue)
        consumer.send(nack={"ack_ids": ack_ids(consumer.take(1))})
        return consumer
    else:
        channel = amqp_as()
        tag = channel.basic_get(queue)[0].delivery_tag
        {
            "reject": lambda: channel.basic_reject(tag),
            "nack": lambda: channel.basic_nack(tag),
            "recover": lambda: channel.basic_recover(requeue=True),
            "channel_close": channel.close,
            "connection_close": channel.connection.close,
        }[way]()


@pytest.mark.parametrize("way", FAILED + RETURNED)
def test_the_retry_type_decides_which_returns_wait(api, amqp_as, way):
    waits = {"disabled": False, "all": True, "failed": way in FAILED, "returned": way in RETURNED}
    for kind, expected in waits.items():
        queue = declare(api, kind, **retry(kind, min=HOUR_MS))
        api.publish(queue, b"job")
        consumer = give_back(way, api, amqp_as, queue)
        if consumer and not expected:
            assert consumer.take(1)[0].attempt == 2
        else:
            api.wait_queue(queue, ready=int(not expected), unacked=0, delayed=int(expected))


@pytest.mark.parametrize("configure", [update, set_policy])
@pytest.mark.parametrize(
    ("settings", "minutes"),
    [
        ({}, [10, 20, 30, 40]),
        ({"max": 25 * MINUTE_MS}, [10, 20, 25, 25]),
        ({"multiplier": 3}, [10, 30, 90, 270]),
        ({"multiplier": 1.5, "max": 20 * MINUTE_MS}, [10, 15, 20, 20]),
        ({"multiplier": 1}, [10, 10, 10, 10]),
    ],
    ids=["linear", "linear_capped", "exponential", "exponential_capped", "constant"],
)
def test_the_wait_grows_with_the_deliveries(api, jobs, configure, settings, minutes):
    configure(api, jobs, **retry(min=10 * MINUTE_MS, **settings))
    for earlier_returns in range(len(minutes)):
        api.publish(jobs, b"job")
        for _ in range(earlier_returns):
            nack(api, jobs, delay=millis(0))
        nack(api, jobs)
    assert minutes_left(api, jobs) == minutes


def test_a_wait_without_a_maximum_ends_at_the_longest_delay(api):
    jobs = declare(api, "jobs", **retry(min=MAX_DELAY_MS, multiplier=1000))
    api.publish(jobs, b"job")
    for _ in range(10):
        nack(api, jobs, delay=millis(0))
    nack(api, jobs)
    assert minutes_left(api, jobs) == [MAX_DELAY_MS // MINUTE_MS]


def test_others_are_delivered_while_a_message_waits(api, amqp):
    amqp.queue_declare("jobs", durable=True, arguments=x(**retry(min=HOUR_MS)))
    api.publish("jobs", b"failing", b"next")
    amqp.basic_qos(prefetch_count=1)
    amqp.basic_reject(amqp_deliveries(amqp, "jobs", 1)[0][0].delivery_tag)
    assert amqp_deliveries(amqp, "jobs", 1)[0][2] == b"next"
    assert depths(api, "jobs") == (0, 1, 1)


@pytest.mark.parametrize("arguments", [{}, {"max_priority": 5}], ids=["plain", "priorities"])
def test_after_its_wait_a_message_takes_its_old_place_as_redelivered(api, other, arguments):
    jobs = declare(api, "jobs", **retry(min=BRIEF_MS), **arguments)
    api.publish(jobs, b"1", b"2", priority=3)
    held = ack_ids(api.pull(jobs))
    start = now_ms()
    other.Nack(ack_ids=held)
    api.wait_queue(jobs, ready=2)
    assert now_ms() - start >= BRIEF_MS
    assert [(d.message.body, d.redelivered, d.attempt) for d in api.pull(jobs, 2)] == [
        (b"1", True, 2),
        (b"2", False, 1),
    ]


def test_the_delivery_limit_dead_letters_without_a_last_wait(api, dead):
    jobs = declare(api, "jobs", delivery_limit=2, **retry(min=1, multiplier=10), **dies_into(dead))
    api.publish(jobs, b"poison")
    nack(api, jobs)
    nack(api, jobs)
    nack(api, jobs, delay=millis(HOUR_MS))
    assert depths(api, jobs) == (0, 0, 0)
    assert api.pull(dead)[0].message.properties.headers["x-first-death-reason"].string_value == "delivery_limit"


def test_a_discarded_message_does_not_wait(api, dead):
    jobs = declare(api, "jobs", **retry(min=HOUR_MS), **dies_into(dead))
    api.publish(jobs, b"poison")
    discard(api, jobs)
    assert (depths(api, jobs), depths(api, dead)) == ((0, 0, 0), (1, 0, 0))


def test_a_message_whose_time_to_live_ends_while_it_waits_is_not_delivered_again(api, dead):
    jobs = declare(api, "jobs", message_ttl=BRIEF_MS, **retry(min=2 * BRIEF_MS), **dies_into(dead))
    consumer = api.consume(jobs)
    api.wait_queue(jobs, consumers=1)
    api.publish(jobs, b"job")
    consumer.send(nack={"ack_ids": ack_ids(consumer.take(1))})
    assert bodies(api.pull(dead)) == [b"job"]


def test_a_reject_in_a_transaction_starts_its_wait_at_the_commit(api, amqp):
    jobs = declare(api, "jobs", **retry("failed", min=HOUR_MS))
    api.publish(jobs, b"job")
    channel = amqp.connection.channel()
    channel.tx_select()
    channel.basic_reject(channel.basic_get(jobs)[0].delivery_tag)
    channel.queue_declare(jobs, passive=True)
    assert depths(api, jobs) == (0, 1, 0)
    channel.tx_commit()
    assert depths(api, jobs) == (0, 0, 1)


@pytest.mark.parametrize("arguments", [{}, retry(min=MINUTE_MS, max=MINUTE_MS)], ids=["no_retries", "retries"])
def test_a_grpc_nack_may_name_its_own_wait(api, arguments):
    jobs = declare(api, "jobs", **arguments)
    api.publish(jobs, b"pulled", b"streamed")
    nack(api, jobs, delay=millis(5 * MINUTE_MS))
    consumer = api.consume(jobs)
    consumer.send(nack={"ack_ids": ack_ids(consumer.take(1)), "delay": millis(7 * MINUTE_MS)})
    api.wait_queue(jobs, delayed=2)
    assert minutes_left(api, jobs) == [5, 7]


@pytest.mark.parametrize("delay_ms", [-1, MAX_DELAY_MS + 1])
def test_a_nack_with_a_bad_wait_is_refused_with_the_limit_and_settles_nothing(api, jobs, delay_ms):
    api.publish(jobs, b"job")
    with fails(Code.INVALID_ARGUMENT, "delay", str(MAX_DELAY_MS)):
        nack(api, jobs, delay=millis(delay_ms))
    assert depths(api, jobs) == (0, 1, 0)


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        (retry("sometimes", min=1), "delayed-retry-type"),
        (retry(min=-1), str(MAX_DELAY_MS)),
        (retry(min="soon"), str(MAX_DELAY_MS)),
        (retry(min=MAX_DELAY_MS + 1), str(MAX_DELAY_MS)),
        (retry(min=1, max=-1), "delayed-retry-max"),
        (retry(min=1, multiplier=0), "1000"),
        (retry(min=1, multiplier=1001), "1000"),
        (retry(min=1, multiplier="twice"), "delayed-retry-multiplier"),
    ],
    ids=lambda value: "" if isinstance(value, str) else ",".join(map(str, value.values())),
)
def test_bad_retry_settings_are_refused_as_arguments_and_in_policies(api, amqp, settings, phrase):
    with channel_closes(406, phrase):
        amqp.queue_declare("jobs", arguments=x(**settings))
    with fails(Code.INVALID_ARGUMENT, phrase):
        set_policy(api, "jobs", **settings)
    assert not api.ListQueues().queues


def test_a_retry_type_needs_a_minimum(amqp):
    amqp.queue_declare("plain", arguments=x(**retry("disabled")))
    with channel_closes(406, "x-delayed-retry-min"):
        amqp.queue_declare("jobs", arguments=x(**retry("failed")))
