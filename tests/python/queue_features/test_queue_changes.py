"""A queue's durability and arguments change while it keeps its messages and consumers."""

import pytest

from harness.amqp_channels import channel_closes
from harness.cluster import wait_until
from harness.grpc_client import REFUSED, ROUTED, Code, ack_ids, bodies, fails, table
from harness.queue_steps import (
    HOUR_MS,
    amqp_deliveries,
    declare,
    depths,
    dies_into,
    discard,
    publish_delayed,
    set_policy,
    update,
    waiting,
    x,
)


@pytest.fixture(params=["grpc", "http", "command_line"])
def change(request, api, http, warren):
    """Sets a queue's durability and arguments through each front. An argument of None is removed."""

    def command_line(name, durable, arguments):
        options = [f"--remove={k}" if v is None else f"-a{k}={v}" for k, v in arguments.items()]
        warren("queue", "update", name, *options, *([] if durable is None else ["--durable", str(durable).lower()]))

    def over_http(name, durable, arguments):
        body = {"arguments": arguments} | ({} if durable is None else {"durable": durable})
        http("PATCH", name, body, status=204)

    front = {
        "grpc": lambda name, durable, arguments: api.UpdateQueue(
            name=name, durable=durable, arguments=table(arguments)
        ),
        "http": over_http,
        "command_line": command_line,
    }[request.param]
    return lambda name, durable=None, **arguments: front(name, durable, x(**arguments))


def test_a_change_sets_and_removes_what_it_names_and_leaves_the_rest(api, change):
    api.DeclareQueue(name="jobs", durable=False, arguments=table(x(max_length=1, message_ttl=2, expires=HOUR_MS)))
    change("jobs", max_length=5, message_ttl=None, overflow="reject-publish")
    expected = table(x(max_length=5, expires=HOUR_MS, overflow="reject-publish"))
    for durable in None, True, False:
        change("jobs", durable, delivery_limit=None)
        shown = api.GetQueue(name="jobs")
        assert (shown.durable, dict(shown.arguments)) == (bool(durable), expected)


def test_messages_consumers_and_bindings_outlive_a_change(api, amqp, change):
    amqp.queue_declare("jobs")
    amqp.queue_bind("jobs", "amq.fanout")
    api.publish("jobs", b"unacked", b"ready")
    publish_delayed(api, "jobs", HOUR_MS, b"delayed")
    amqp.basic_qos(prefetch_count=1)
    [(held, _, _)] = amqp_deliveries(amqp, "jobs", 1)

    change("jobs", True, max_length=10)

    amqp.basic_publish("amq.fanout", "", b"bound")
    amqp.basic_ack(held.delivery_tag)
    [(method, _, body)] = amqp_deliveries(amqp, "jobs", 1)
    assert (body, method.redelivered) == (b"ready", False)
    assert (waiting(api, "jobs"), waiting(api, "jobs", delayed=True)) == ([b"bound"], [b"delayed"])


def test_a_redeclare_may_have_the_current_values_or_those_just_before_and_changes_nothing(api, amqp, amqp_as):
    amqp.queue_declare("jobs", arguments=x(max_length=1))
    update(api, "jobs", max_length=2)
    current = api.UpdateQueue(name="jobs", durable=True, arguments=table(x(max_length=3)))

    for durable, length in (True, 3), (False, 2):
        amqp.queue_declare("jobs", durable=durable, arguments=x(max_length=length))
        assert api.DeclareQueue(name="jobs", durable=durable, arguments=table(x(max_length=length))) == current
    for durable, length in (False, 1), (True, 2), (False, 3), (True, 4):
        with channel_closes(406, "inequivalent arg"):
            amqp_as().queue_declare("jobs", durable=durable, arguments=x(max_length=length))


def test_repeating_a_change_does_not_forget_the_values_before_it(api, amqp):
    jobs = declare(api, "jobs", max_length=1)
    for _ in range(2):
        update(api, jobs, max_length=2)
    assert amqp.queue_declare(jobs, durable=True, arguments=x(max_length=1)).method.queue == jobs


def test_a_new_queue_does_not_accept_the_old_values_of_its_namesake(api):
    update(api, declare(api, "jobs", max_length=1), max_length=2)
    api.DeleteQueue(name="jobs")
    declare(api, "jobs", max_length=2)
    with fails(Code.FAILED_PRECONDITION, "x-max-length"):
        declare(api, "jobs", max_length=1)


def test_a_new_time_to_live_reaches_the_messages_that_wait(api, jobs, dead):
    api.publish(jobs, b"1", b"2")
    update(api, jobs, message_ttl=1, **dies_into(dead))
    assert bodies(api.pull(dead, 2)) == [b"1", b"2"]


def test_a_lower_limit_drops_the_head_unless_the_queue_refuses_publishes(api, jobs, dead):
    api.publish(jobs, b"1", b"2", b"3")
    update(api, jobs, max_length=1, overflow="reject-publish", **dies_into(dead))
    assert api.publish(jobs, b"4") == [REFUSED]
    assert depths(api, jobs) == (3, 0, 0)
    update(api, jobs, overflow=None)
    assert bodies(api.pull(dead, 2)) == [b"1", b"2"]
    update(api, jobs, max_length=None)
    assert api.publish(jobs, b"5") == [ROUTED]
    assert waiting(api, jobs) == [b"3", b"5"]


def test_a_message_that_is_already_unacked_dies_by_the_new_settings(api, jobs, dead):
    api.publish(jobs, b"caught", b"dropped")
    held = ack_ids(api.pull(jobs))
    update(api, jobs, **dies_into(dead))
    api.Nack(ack_ids=held, discard=True)
    update(api, jobs, dead_letter_exchange=None, dead_letter_routing_key=None)
    discard(api, jobs)
    assert waiting(api, dead) == [b"caught"]


def test_a_new_expiry_deletes_an_unused_queue(api, jobs):
    update(api, jobs, expires=50)
    wait_until(lambda: not api.ListQueues().queues, "the queue to expire")


def test_a_policy_still_applies_after_a_change(api):
    jobs = declare(api, "jobs", max_length=1)
    set_policy(api, jobs, max_length=2)
    assert update(api, jobs, max_length=3).policy == jobs
    api.publish(jobs, b"1", b"2", b"3")
    assert waiting(api, jobs) == [b"2", b"3"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"queue_type": "quorum"},
        {"max_priority": 5},
        {"max_priority": None},
        {"single_active_consumer": True},
        {"message_ttl": -1},
        {"overflow": "explode"},
        {"dead_letter_routing_key": "without an exchange"},
        {"deduplication_window": -1},
    ],
    ids=str,
)
def test_a_change_with_one_bad_argument_names_it_and_changes_nothing(api, http, arguments):
    before = api.GetQueue(name=declare(api, "jobs", max_priority=3))
    [phrase], changes = x(**arguments), x(max_length=1, **arguments)
    with fails(Code.INVALID_ARGUMENT, phrase):
        api.UpdateQueue(name=before.name, durable=False, arguments=table(changes))
    assert phrase in http.reason(400, "PATCH", before.name, {"durable": False, "arguments": changes})
    assert api.GetQueue(name=before.name) == before


@pytest.mark.parametrize("body", [[], {"durable": "perhaps"}, {"arguments": 1}, {"auto_delete": True}], ids=str)
def test_a_malformed_change_is_a_bad_request(api, http, jobs, body):
    before = api.GetQueue(name=jobs)
    assert http.reason(400, "PATCH", jobs, body)
    assert api.GetQueue(name=jobs) == before


def test_a_change_creates_no_queue(api, http, warren):
    with fails(Code.NOT_FOUND, "'missing'"):
        update(api, "missing", max_length=1)
    http("PATCH", "missing", {"durable": True}, status=404)
    assert "'missing'" in warren.error(3, "queue", "update", "missing", "--durable", "true")
    assert not api.ListQueues().queues
