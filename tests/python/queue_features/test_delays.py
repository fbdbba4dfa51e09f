"""Messages that are published now and delivered later."""

import pika
import pytest
from pika.exceptions import NackError, UnroutableError

from harness.amqp_channels import channel_closes
from harness.grpc_client import REFUSED, ROUTED, Code, Stream, ack_ids, bodies, fails, outcomes, pb, table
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
    publish_delayed,
    set_policy,
    waiting,
    with_headers,
    x,
)

BAD_DELAYS = [-1, MAX_DELAY_MS + 1, "-1", "soon", "", "1.5", "9" * 30, True, [1]]


@pytest.fixture(params=["amqp", "amqp_text", "grpc", "grpc_header", "grpc_stream", "http", "command_line"])
def send(request, api, jobs):
    """Publishes "job" to `jobs` with a delay, in each way that there is."""
    get = request.getfixturevalue

    def stream(delay_ms):
        stream = Stream(api, "PublishStream")
        stream.send(messages=[pb.Message(routing_key=jobs, body=b"job", delay=millis(delay_ms))])
        stream.end()
        assert [outcomes(response) for response in stream.responses] == [[ROUTED]]

    return {
        "amqp": lambda ms: get("amqp").basic_publish("", jobs, b"job", with_headers(deliver_after=ms)),
        "amqp_text": lambda ms: get("amqp").basic_publish("", jobs, b"job", with_headers(deliver_after=str(ms))),
        "grpc": lambda ms: publish_delayed(api, jobs, ms, b"job"),
        "grpc_header": lambda ms: api.publish(jobs, b"job", headers=table(x(deliver_after=ms))),
        "grpc_stream": stream,
        "http": lambda ms: get("http").publish(jobs, "job", headers=x(deliver_after=ms)),
        "command_line": lambda ms: get("warren")("publish", jobs, "job", "--delay", ms),
    }[request.param]


@pytest.fixture
def later(amqp, jobs):
    """A delayed-message exchange that routes `job.*` to `jobs`."""
    amqp.exchange_declare("later", "x-delayed-message", durable=True, arguments=x(delayed_type="topic"))
    amqp.queue_bind(jobs, "later", "job.*")
    return "later"


def test_a_short_delay_is_kept_and_is_not_held_up_by_a_long_one(send, other, jobs):
    send(HOUR_MS)
    start = now_ms()
    send(BRIEF_MS)
    [delivery] = other.pull(jobs)
    assert now_ms() - start >= BRIEF_MS
    assert (delivery.message.body, delivery.redelivered, delivery.attempt) == (b"job", False, 1)
    assert "x-deliver-after" not in delivery.message.properties.headers
    assert not delivery.message.HasField("delay")
    assert minutes_left(other, jobs) == [60]


def test_a_delay_may_be_zero_or_ten_years(send, other, jobs):
    send(0)
    send(MAX_DELAY_MS)
    assert depths(other, jobs) == (1, 0, 1)
    assert minutes_left(other, jobs) == [MAX_DELAY_MS // MINUTE_MS]


def test_a_delivery_loses_the_header_of_the_delay_and_nothing_else(amqp, jobs):
    kept = {"content_type": "text/plain", "message_id": "7", "delivery_mode": 2}
    headers = {"before": 1, "x-deliver-after": 1, "after": ["two"]}
    amqp.basic_publish("", jobs, b"job", pika.BasicProperties(headers=headers, **kept))
    [(_, properties, body)] = amqp_deliveries(amqp, jobs, 1)
    assert (properties, body) == (pika.BasicProperties(headers={"before": 1, "after": ["two"]}, **kept), b"job")


def test_due_messages_join_the_back_of_the_queue_in_the_order_of_their_due_times(api, jobs):
    delays = {b"fourth": 2 * BRIEF_MS, b"second": BRIEF_MS, b"third": BRIEF_MS, b"first": 0}
    api.Publish(messages=[pb.Message(routing_key=jobs, body=body, delay=millis(ms)) for body, ms in delays.items()])
    api.wait_queue(jobs, ready=4, delayed=0)
    api.publish(jobs, b"fifth")
    assert bodies(api.pull(jobs, 5)) == [b"first", b"second", b"third", b"fourth", b"fifth"]


def test_each_queue_of_a_fanout_holds_its_own_delayed_copy(api, amqp, jobs):
    for queue in jobs, declare(api, "audit"):
        amqp.queue_bind(queue, "amq.fanout")
    amqp.basic_publish("amq.fanout", "key", b"job" * 5000, with_headers(deliver_after=HOUR_MS))
    api.DeleteQueue(name=jobs)
    assert waiting(api, "audit", delayed=True) == [b"job" * 5000]


def test_a_delayed_message_is_routed_when_it_is_published(api, amqp, jobs):
    with pytest.raises(UnroutableError):
        amqp.basic_publish("amq.direct", "key", b"early", with_headers(deliver_after=BRIEF_MS), mandatory=True)
    amqp.queue_bind(jobs, "amq.direct", "key")
    amqp.basic_publish("amq.direct", "key", b"bound", with_headers(deliver_after=BRIEF_MS), mandatory=True)
    amqp.queue_unbind(jobs, "amq.direct", "key")
    [delivery] = api.pull(jobs)
    assert delivery.message == pb.Message(exchange="amq.direct", routing_key="key", body=b"bound", properties={})
    assert depths(api, jobs) == (0, 1, 0)


def test_delayed_messages_are_counted_apart_and_cannot_be_taken(api, amqp, http, warren, jobs):
    publish_delayed(api, jobs, HOUR_MS, b"1", b"2")
    assert amqp.queue_declare(jobs, passive=True).method.message_count == 0
    assert amqp.basic_get(jobs)[0] is None
    assert not api.Pull(queue=jobs).deliveries
    shown = http("GET", jobs)
    assert (shown["messages"], shown["messages_delayed"]) == (0, 2)
    assert warren.json("queue", "show", jobs)["delayed"] == 2


@pytest.mark.parametrize("front", ["grpc", "http", "command_line"])
def test_the_delayed_messages_can_be_purged_alone(api, http, warren, jobs, front):
    api.publish(jobs, b"unacked", b"ready")
    api.pull(jobs)
    publish_delayed(api, jobs, HOUR_MS, b"1", b"2")
    match front:
        case "grpc":
            assert api.PurgeQueue(name=jobs, only_delayed=True).count == 2
        case "http":
            http("DELETE", f"{jobs}/contents", status=204, state="delayed")
        case "command_line":
            assert warren.json("queue", "purge", jobs, "--delayed") == {"removed": 2}
    assert depths(api, jobs) == (1, 1, 0)


def test_a_purge_drops_delayed_messages_too_and_spares_later_ones(api, amqp, jobs):
    api.publish(jobs, b"ready")
    publish_delayed(api, jobs, 2 * BRIEF_MS, *[b"purged"] * 3000)
    amqp.queue_purge(jobs)
    publish_delayed(api, jobs, 2 * BRIEF_MS, b"later")
    assert bodies(api.pull(jobs)) == [b"later"]
    assert depths(api, jobs) == (0, 1, 0)


def test_a_queue_with_a_delayed_message_is_not_empty(api, jobs):
    publish_delayed(api, jobs, HOUR_MS, b"job")
    with fails(Code.FAILED_PRECONDITION, "not empty"):
        api.DeleteQueue(name=jobs, if_empty=True)


def test_a_new_queue_gets_nothing_that_waited_in_its_namesake(api, jobs):
    publish_delayed(api, jobs, BRIEF_MS, b"old")
    api.DeleteQueue(name=jobs)
    publish_delayed(api, declare(api, jobs), BRIEF_MS, b"new")
    assert bodies(api.pull(jobs)) == [b"new"]
    assert depths(api, jobs) == (0, 1, 0)


def test_a_due_message_takes_its_place_by_priority(api):
    jobs = declare(api, "jobs", max_priority=5)
    api.publish(jobs, b"low", priority=1)
    publish_delayed(api, jobs, 1, b"high", priority=5)
    api.wait_queue(jobs, ready=2)
    assert bodies(api.pull(jobs, 2)) == [b"high", b"low"]


@pytest.mark.parametrize("ttl_of", ["message", "queue", "policy"])
def test_a_time_to_live_starts_when_the_delay_ends(api, dead, ttl_of):
    jobs = declare(api, "jobs", **dies_into(dead), **({"message_ttl": BRIEF_MS} if ttl_of == "queue" else {}))
    if ttl_of == "policy":
        set_policy(api, jobs, message_ttl=BRIEF_MS)
    start = now_ms()
    publish_delayed(api, jobs, BRIEF_MS, b"job", expiration=str(BRIEF_MS) if ttl_of == "message" else None)
    assert bodies(api.pull(dead)) == [b"job"]
    assert now_ms() - start >= 2 * BRIEF_MS


@pytest.mark.parametrize("limit", [{"max_length": 2}, {"max_length_bytes": 2}], ids=["length", "bytes"])
def test_delayed_messages_count_towards_a_limit_that_refuses_publishes(api, amqp, limit):
    jobs = declare(api, "jobs", overflow="reject-publish", **limit)
    assert publish_delayed(api, jobs, HOUR_MS, b"1", b"2", b"3") == [ROUTED, ROUTED, REFUSED]
    with pytest.raises(NackError):
        amqp.basic_publish("", jobs, b"4")
    api.PurgeQueue(name=jobs, only_delayed=True)
    assert api.publish(jobs, b"5") == [ROUTED]


def test_a_message_that_comes_due_in_a_full_queue_drops_the_head(api, dead):
    jobs = declare(api, "jobs", max_length=1, **dies_into(dead))
    api.publish(jobs, b"head")
    publish_delayed(api, jobs, HOUR_MS, b"not yet")
    assert depths(api, jobs) == (1, 0, 1)
    publish_delayed(api, jobs, 1, b"due")
    assert bodies(api.pull(dead)) == [b"head"]
    assert waiting(api, jobs) == [b"due"]


def test_a_delay_in_a_transaction_runs_from_the_commit(api, amqp, jobs):
    channel = amqp.connection.channel()
    channel.tx_select()
    channel.basic_publish("", jobs, b"rolled back", with_headers(deliver_after=1))
    channel.tx_rollback()
    channel.basic_publish("", jobs, b"committed", with_headers(deliver_after=BRIEF_MS))
    assert not api.Pull(queue=jobs, wait=millis(BRIEF_MS)).deliveries
    start = now_ms()
    channel.tx_commit()
    assert bodies(api.pull(jobs)) == [b"committed"]
    assert now_ms() - start >= BRIEF_MS


def test_a_message_is_not_delayed_again_when_it_is_requeued_or_dead_lettered(api, dead):
    jobs = declare(api, "jobs", **dies_into(dead))
    publish_delayed(api, jobs, BRIEF_MS, b"job")
    api.Nack(ack_ids=ack_ids(api.pull(jobs)))
    assert depths(api, jobs) == (1, 0, 0)
    discard(api, jobs)
    assert depths(api, dead) == (1, 0, 0)


@pytest.mark.parametrize("delay", BAD_DELAYS, ids=repr)
def test_a_bad_header_is_refused_with_the_limit(api, amqp, http, jobs, delay):
    with channel_closes(406, str(MAX_DELAY_MS)):
        amqp.basic_publish("", jobs, b"job", with_headers(deliver_after=delay))
    assert str(MAX_DELAY_MS) in http.publish(jobs, "job", status=400, headers=x(deliver_after=delay))["reason"]
    assert depths(api, jobs) == (0, 0, 0)


@pytest.mark.parametrize("delay_ms", [-1, MAX_DELAY_MS + 1])
def test_a_bad_delay_fails_its_whole_batch(api, jobs, delay_ms):
    with fails(Code.INVALID_ARGUMENT, "messages[1]", "delay", str(MAX_DELAY_MS)):
        api.Publish(messages=[pb.Message(routing_key=jobs), pb.Message(routing_key=jobs, delay=millis(delay_ms))])
    assert depths(api, jobs) == (0, 0, 0)


@pytest.mark.parametrize("delay", [-1, MAX_DELAY_MS + 1, "soon"])
def test_a_bad_delay_on_the_command_line_is_a_wrong_use(api, warren, jobs, delay):
    assert "delay" in warren.error(2, "publish", jobs, "job", f"--delay={delay}")
    assert depths(api, jobs) == (0, 0, 0)


def test_a_delayed_message_exchange_routes_as_its_inner_type_and_negates_the_header(api, amqp, later, jobs):
    amqp.basic_publish(later, "job.slow", b"slow", with_headers(delay=HOUR_MS))
    amqp.basic_publish(later, "other", b"unroutable", with_headers(delay=1))
    start = now_ms()
    amqp.basic_publish(later, "job.quick", b"quick", with_headers(delay=BRIEF_MS))
    [(method, properties, body)] = amqp_deliveries(amqp, jobs, 1)
    assert now_ms() - start >= BRIEF_MS
    assert (method.exchange, properties.headers, body) == (later, {"x-delay": -BRIEF_MS}, b"quick")
    assert minutes_left(api, jobs) == [60]


@pytest.mark.parametrize("headers", [{}, {"delay": 0}, {"delay": -HOUR_MS}], ids=["none", "zero", "negative"])
def test_a_delayed_message_exchange_passes_other_messages_at_once(api, amqp, later, jobs, headers):
    amqp.basic_publish(later, "job.now", b"job", with_headers(**headers))
    assert depths(api, jobs) == (1, 0, 0)


def test_x_delay_means_nothing_to_other_exchanges(amqp, jobs):
    amqp.basic_publish("", jobs, b"job", with_headers(delay=HOUR_MS))
    assert amqp.basic_get(jobs)[1].headers == {"x-delay": HOUR_MS}


@pytest.mark.parametrize("delay", ["soon", MAX_DELAY_MS + 1])
def test_a_bad_x_delay_is_refused_with_the_limit(amqp, later, delay):
    with channel_closes(406, str(MAX_DELAY_MS)):
        amqp.basic_publish(later, "job.bad", b"job", with_headers(delay=delay))


@pytest.mark.parametrize("inner", [None, "round-robin", "x-delayed-message", 1], ids=repr)
def test_a_delayed_message_exchange_needs_an_inner_type(amqp, inner):
    with channel_closes(406, "x-delayed-type"):
        amqp.exchange_declare("later", "x-delayed-message", arguments=x(delayed_type=inner) if inner else {})


def test_a_delayed_message_exchange_is_the_same_on_every_front(api, http, warren, later, jobs):
    warren("exchange", "declare", later, "--type", "x-delayed-message", "-a", "x-delayed-type=topic")
    with fails(Code.FAILED_PRECONDITION, "x-delayed-type"):
        api.DeclareExchange(name=later, type="x-delayed-message", arguments=table(x(delayed_type="direct")))
    shown = http("GET", later, under="exchanges")
    assert (shown["type"], shown["arguments"]) == ("x-delayed-message", x(delayed_type="topic"))
    api.publish("job.new", b"job", exchange=later, headers=table(x(delay=HOUR_MS)))
    assert minutes_left(api, jobs) == [60]
