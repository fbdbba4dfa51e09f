"""Queues, exchanges and their messages."""

import base64

import pika
import pytest

from harness.cluster import wait_until
from harness.http_client import TAKE, assert_has, message, names


def test_a_queues_figures_are_current(admin, amqp, vhost, jobs):
    for mode in 1, 2, 2, 2, 1:
        amqp.basic_publish("", jobs, b"four", pika.BasicProperties(delivery_mode=mode))
    amqp.basic_ack(amqp.basic_get(jobs)[0].delivery_tag)
    amqp.basic_get(jobs)
    queue = admin.get("queues/{}/jobs", vhost)
    assert_has(queue, messages=4, messages_ready=3, messages_unacknowledged=1, messages_persistent=3, state="running")
    assert_has(queue, message_bytes=16, message_bytes_ready=12, message_bytes_unacknowledged=4)
    assert_has(queue["message_stats"], publish=5, deliver_get=2, ack=1, redeliver=0)
    assert 0 <= queue["oldest_message_age_ms"] < 60_000

    admin.delete("queues/{}/jobs/contents", vhost)
    assert_has(admin.get("queues/{}/jobs", vhost), messages=1, messages_ready=0, oldest_message_age_ms=None)


def test_a_queue_names_the_policy_that_applies_to_it(admin, vhost, jobs):
    assert admin.get("queues/{}/jobs", vhost)["policy"] is None
    for priority in 2, 1:
        policy = {"pattern": "^jo", "priority": priority, "definition": {"max-length": priority}}
        admin.put("policies/{}/{}", vhost, f"cap-{priority}", body=policy)
    assert_has(admin.get("queues/{}/jobs", vhost), policy="cap-2", effective_policy_definition={"max-length": 2})


def test_queues_are_filtered_then_sorted_then_paged(admin, vhost):
    for name, depth in {"job-a": 1, "job-b": 3, "job-c": 0, "Job-d": 2, "other": 4}.items():
        admin.put("queues/{}/{}", vhost, name, body={"durable": True})
        for _ in range(depth):
            admin.publish(vhost, name)
    query = {"page_size": 3, "name": "job", "sort": "messages", "sort_reverse": "true"}
    first, second = (admin.get("queues/{}", vhost, page=page, **query) for page in (1, 2))
    assert (names(first["items"]), names(second["items"])) == (["job-b", "Job-d", "job-a"], ["job-c"])
    assert_has(second, page=2, page_count=2, page_size=3, item_count=1, filtered_count=4, total_count=5)
    assert_has(admin.get("queues/{}", vhost, page=1, name="nothing"), items=[], filtered_count=0, total_count=5)


def test_columns_may_name_a_nested_field(admin, vhost, jobs):
    admin.publish(vhost, jobs)
    listed = admin.get("queues/{}", vhost, columns="name,message_stats.publish")
    assert listed == [{"name": "jobs", "message_stats": {"publish": 1}}]


def test_a_conditional_delete_keeps_a_queue_that_is_in_use_or_not_empty(admin, amqp, vhost, jobs):
    admin.publish(vhost, jobs)
    assert "not empty" in admin.send("DELETE", "queues/{}/jobs", vhost, **{"if-empty": "true"}).refusal(400)
    amqp.basic_consume(jobs, print)
    assert "in use" in admin.send("DELETE", "queues/{}/jobs", vhost, **{"if-unused": "true"}).refusal(400)
    assert admin.delete("queues/{}/jobs", vhost, body={"mode": "delete"}) == 204


def test_properties_and_bytes_cross_between_http_and_amqp(admin, amqp, vhost, jobs):
    headers = {"text": "<b>é</b>", "number": 2**40, "flag": True, "nested": {"list": [1, "two"]}}
    properties = {"delivery_mode": 2, "priority": 3, "timestamp": 1_700_000_000, "message_id": "m", "headers": headers}
    sent = message(jobs, base64.b64encode(b"\xff\0").decode(), **properties) | {"payload_encoding": "base64"}
    admin.post("exchanges/{}/amq.default/publish", vhost, body=sent)
    _, received, body = amqp.basic_get(jobs, auto_ack=True)
    assert body == b"\xff\0"
    assert_has(vars(received), **properties)

    amqp.basic_publish("", jobs, body, received)
    [got] = admin.take(vhost, jobs)
    assert_has(got, **sent, payload_bytes=2, exchange="", redelivered=False, message_count=0)


@pytest.mark.parametrize(
    ("ackmode", "left", "dead"),
    [
        ("ack_requeue_false", "c", ""),
        ("ack_requeue_true", "abc", ""),
        ("reject_requeue_true", "abc", ""),
        ("reject_requeue_false", "c", "ab"),
    ],
)
def test_get_settles_what_it_took_as_its_ackmode_says(admin, vhost, ackmode, left, dead):
    arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    admin.put("queues/{}/jobs", vhost, body={"arguments": arguments})
    admin.put("queues/{}/dead", vhost, body={})
    for payload in "abc":
        admin.publish(vhost, "jobs", payload)

    def payloads(queue, **options):
        return "".join(got["payload"] for got in admin.take(vhost, queue, **options))

    assert payloads("jobs", count=2, ackmode=ackmode) == "ab"
    assert (payloads("jobs"), payloads("dead")) == (left, dead)


def test_publish_reports_a_message_that_no_queue_took(admin, vhost):
    admin.put("queues/{}/full", vhost, body={"arguments": {"x-max-length": 0, "x-overflow": "reject-publish"}})
    assert admin.publish(vhost, "nowhere") is False
    assert admin.send("POST", "exchanges/{}/amq.default/publish", vhost, body=message("full")).refusal(400)


def test_bindings_are_listed_from_both_ends(admin, vhost, jobs):
    admin.post("bindings/{}/e/amq.topic/e/amq.fanout", vhost, body={"routing_key": "a.#"})
    admin.post("bindings/{}/e/amq.fanout/q/jobs", vhost, body={})

    def ends(path):
        return sorted((binding["source"], binding["destination"]) for binding in admin.get(path, vhost))

    assert ends("exchanges/{}/amq.fanout/bindings/source") == [("amq.fanout", "jobs")]
    assert ends("exchanges/{}/amq.fanout/bindings/destination") == [("amq.topic", "amq.fanout")]
    assert ends("queues/{}/jobs/bindings") == [("", "jobs"), ("amq.fanout", "jobs")]
    assert ends("bindings/{}") == [("", "jobs"), ("amq.fanout", "jobs"), ("amq.topic", "amq.fanout")]
    assert admin.publish(vhost, "a.b", exchange="amq.topic")


def test_the_queue_limit_of_a_virtual_host_holds_until_it_is_lifted(admin, vhost, jobs):
    admin.put("vhost-limits/{}/max-queues", vhost, body={"value": 1})
    assert "limit" in admin.send("PUT", "queues/{}/second", vhost, body={}).refusal(400)
    assert admin.put("queues/{}/jobs", vhost, body={"durable": True}) == 204
    admin.put("vhost-limits/{}/max-queues", vhost, body={"value": -1})
    assert admin.put("queues/{}/second", vhost, body={}) == 201


def test_get_and_publish_leave_no_connection_behind(admin, vhost, jobs):
    admin.publish(vhost, jobs)
    admin.post("queues/{}/jobs/get", vhost, body=TAKE | {"ackmode": "ack_requeue_true"})
    assert_has(admin.get("queues/{}/jobs", vhost), messages_ready=1, messages_unacknowledged=0, consumers=0)
    wait_until(lambda: admin.get("vhosts/{}/connections", vhost) == [], "no connection to be listed")
