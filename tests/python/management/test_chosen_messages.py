"""Finding one message, and deleting, taking back, moving, exporting and loading chosen ones. Pausing a queue."""

import json
import re
from datetime import UTC, datetime
from decimal import Decimal

import pika
import pytest

from harness.amqp_channels import amqp_channel
from harness.cluster import wait_until
from harness.http_client import Http, assert_has

JOBS = "queues/{}/jobs"
DEAD = "queues/{}/dead"
TO_DEAD = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
DELAYED = pika.BasicProperties(headers={"x-deliver-after": 3_600_000})

with_and_without_a_replica = pytest.mark.parametrize("vhost", [None, 1], indirect=True, ids=["replica", "no-replica"])


class Worker:
    """A consumer of `jobs` that settles nothing by itself."""

    def __init__(self, channel, prefetch=1):
        self.channel = channel
        self.deliveries = []
        channel.basic_qos(prefetch_count=prefetch)
        channel.basic_consume("jobs", lambda _, *delivery: self.deliveries.append(delivery), consumer_tag="worker")

    def take(self):
        """The method and the body of the next delivery."""
        wait_until(lambda: self.channel.connection.process_data_events() or self.deliveries, "a delivery")
        method, _, body = self.deliveries.pop(0)
        return method, body

    def ready(self):
        """Makes a round trip, which fails if the broker has closed the channel."""
        return self.channel.queue_declare("jobs", passive=True).method.message_count


@pytest.fixture
def dead(amqp):
    """Declares `jobs`, whose dead letters go to `dead`."""
    amqp.queue_declare("dead", durable=True)
    amqp.queue_declare("jobs", durable=True, arguments=TO_DEAD)


def publish(channel, *bodies, queue="jobs"):
    for body in bodies:
        channel.basic_publish("", queue, body)


def items(http, vhost, queue=JOBS, **query):
    return http.get(queue + "/messages", vhost, **query)["items"]


def payloads(http, vhost, queue=JOBS, **query):
    return [item["payload"] for item in items(http, vhost, queue, **query)]


def ids(http, vhost, queue=JOBS, **query):
    return [item["id"] for item in items(http, vhost, queue, **query)]


def act(http, vhost, action, chosen, queue=JOBS, **more):
    return http.post(f"{queue}/messages/{action}", vhost, body={"ids": chosen, **more}).json


def all_done(chosen):
    return {"done": chosen, "missing": [], "left": [], "reason": None}


def depths(http, vhost):
    queue = http.get(JOBS, vhost)
    return queue["messages_ready"], queue["messages_unacknowledged"]


def line(body):
    return json.dumps({"version": 1, "body": body}).encode()


@with_and_without_a_replica
def test_an_unacked_message_shows_its_holder_its_age_and_its_deliveries(far, amqp_as, vhost, jobs):
    worker = Worker(amqp_as(name="billing-7"))
    publish(worker.channel, b"held", b"waiting")
    worker.channel.basic_nack(worker.take()[0].delivery_tag)
    assert worker.take()[1] == b"held"

    [held] = items(far, vhost, state="unacked")
    assert_has(held, payload="held", state="unacked", delivery_count=2, redelivered=True)
    assert_has(held["holder"], client_name="billing-7", consumer_tag="worker", leased=False)
    assert 0 <= held["holder"]["age_ms"] < 60_000
    [consumer] = far.get("consumers/{}", vhost)
    assert held["holder"]["channel_details"] == consumer["channel_details"]
    assert_has(far.get(JOBS + "/messages/{}", vhost, held["id"], truncate=2), payload="he", state="unacked")
    [waiting] = ids(far, vhost)
    assert_has(far.get(JOBS + "/messages/{}", vhost, waiting), payload="waiting", state="ready")
    assert far.get(JOBS, vhost)["most_returned"]["id"] == held["id"]
    assert depths(far, vhost) == (1, 1)


def test_the_client_name_of_a_holder_is_hidden_from_one_who_may_not_see_its_connection(
    admin, amqp_as, vhost, jobs, member
):
    worker = Worker(amqp_as(name="billing-7"))
    publish(worker.channel, b"held")
    worker.take()
    other = Http(admin.node, member())
    [held] = items(other, vhost, state="unacked")
    assert_has(held["holder"], client_name=None, consumer_tag="worker")
    assert other.get(JOBS + "/messages/{}", vhost, held["id"])["holder"]["client_name"] is None
    assert other.get("consumers/{}", vhost, page=1, name="billing")["items"] == []
    assert_has(other.get(JOBS + "/publishers", vhost)[0], user="guest", client_name=None, connection_name=None)


@with_and_without_a_replica
def test_a_search_finds_messages_by_text_header_and_id(far, amqp, vhost, jobs):
    for number in range(6):
        headers = {"odd": number % 2, "tenant": "a=b é" if number < 3 else "other"}
        amqp.basic_publish("", jobs, f"order {number} & née".encode(), pika.BasicProperties(headers=headers))
    assert_has(far.get(JOBS + "/messages", vhost, contains="Order"), items=[], next_page_token=None, examined=6)
    assert payloads(far, vhost, contains="4 & né") == ["order 4 & née"]
    everything = ids(far, vhost)
    assert ids(far, vhost, header="tenant=a=b é") == everything[:3]
    both = far.get(JOBS + "/messages?header=odd%3D1&header=tenant%3Dother", vhost)["items"]
    assert [item["id"] for item in both] == everything[3::2]
    assert ids(far, vhost, id=f"{everything[4]},{everything[1]}") == everything[1::3]

    first = far.get(JOBS + "/messages", vhost, header="odd=0", count=2)
    rest = ids(far, vhost, header="odd=0", page_token=first["next_page_token"])
    assert [item["id"] for item in first["items"]] + rest == everything[::2]


@with_and_without_a_replica
def test_a_message_is_deleted_in_any_state_and_its_workers_late_ack_does_nothing(far, amqp, vhost, jobs):
    worker = Worker(amqp)
    publish(amqp, b"held", b"next", b"unwanted", b"kept")
    amqp.basic_publish("", jobs, b"delayed", DELAYED)
    late, _ = worker.take()
    chosen = ids(far, vhost, state="unacked") + ids(far, vhost, state="delayed") + ids(far, vhost, contains="unwanted")
    assert len(chosen) == 3
    for id_ in chosen:
        assert far.delete(JOBS + "/messages/{}", vhost, id_) == 204
        for method in "GET", "DELETE":
            assert f"no message {id_}" in far.send(method, JOBS + "/messages/{}", vhost, id_).refusal(404)

    assert worker.take()[1] == b"next"
    amqp.basic_ack(late.delivery_tag)
    assert worker.ready() == 1
    assert_has(far.get(JOBS, vhost), messages_ready=1, messages_unacknowledged=1, messages_delayed=0)
    kept = ids(far, vhost)
    assert act(far, vhost, "delete", [*kept, chosen[0]]) == all_done(kept) | {"missing": chosen[:1]}


@with_and_without_a_replica
@pytest.mark.parametrize("settle", ["basic_ack", "basic_nack"])
def test_a_message_that_is_taken_back_outlives_its_workers_late_settlement(far, amqp, amqp_as, vhost, jobs, settle):
    stuck = Worker(amqp)
    publish(amqp, b"job")
    late, _ = stuck.take()
    amqp.basic_cancel("worker")
    held = ids(far, vhost, state="unacked")
    assert act(far, vhost, "take-back", held) == all_done(held)
    assert depths(far, vhost) == (1, 0)
    again = act(far, vhost, "take-back", held)
    assert again["left"] == held and "not held" in again["reason"]

    healthy = Worker(amqp_as())
    method, body = healthy.take()
    assert (body, method.redelivered) == (b"job", True)
    getattr(amqp, settle)(late.delivery_tag)
    assert stuck.ready() == 0
    assert items(far, vhost, state="unacked")[0]["delivery_count"] == 2
    healthy.channel.basic_ack(method.delivery_tag)
    wait_until(lambda: depths(far, vhost) == (0, 0), "the ack")


@with_and_without_a_replica
def test_dead_letters_are_grouped_and_found_by_reason_and_origin_and_moved_back(far, amqp, vhost, dead):
    amqp.queue_declare("full", arguments=TO_DEAD | {"x-max-length": 0})
    publish(amqp, b"over", queue="full")
    publish(amqp, b"no dead letter", queue="dead")
    publish(amqp, b"held", b"ready")
    amqp.basic_get("jobs")
    chosen = ids(far, vhost, state="unacked") + ids(far, vhost)
    assert act(far, vhost, "take-back", chosen, to="dead_letter") == all_done(chosen)

    wait_until(lambda: far.get(DEAD, vhost)["messages"] == 4, "the dead letters")
    counted = far.get(DEAD + "/dead-letters", vhost)
    groups = [(group["reason"], group["origin"], group["messages"]) for group in counted["groups"]]
    assert groups == [("rejected", "jobs", 2), ("maxlen", "full", 1)]
    assert_has(counted, examined=4, ungrouped=0, next_page_token=None)
    assert payloads(far, vhost, DEAD, reason="MAXLEN") == ["over"]
    assert payloads(far, vhost, DEAD, reason="maxlen", origin="jobs") == []

    rejected = ids(far, vhost, DEAD, origin="jobs")
    plain = ids(far, vhost, DEAD, contains="no dead")
    report = act(far, vhost, "move", rejected + plain, DEAD)
    assert_has(report, done=rejected, left=plain, reason=f"message {plain[0]} is no dead letter")
    assert payloads(far, vhost) == ["held", "ready"]


def test_held_and_delayed_messages_are_moved_and_stay_gone_when_their_worker_leaves(admin, amqp_as, vhost, dead):
    worker = Worker(amqp_as())
    publish(worker.channel, b"held")
    worker.channel.basic_publish("", "jobs", b"delayed", DELAYED)
    worker.take()
    chosen = ids(admin, vhost, state="unacked") + ids(admin, vhost, state="delayed")
    assert act(admin, vhost, "move", chosen, destination="dead") == all_done(chosen)
    worker.channel.close()
    assert payloads(admin, vhost, DEAD) == ["held", "delayed"]
    assert_has(admin.get(JOBS, vhost), messages=0, messages_delayed=0, consumers=0)


@with_and_without_a_replica
def test_an_export_that_is_loaded_gives_consumers_the_same_messages(far, amqp, vhost, jobs):
    headers = {
        "text": "é\r\n",
        "bytes": b"\xff\0",
        "long": 2**62 + 1,
        "flag": True,
        "none": None,
        "decimal": Decimal("1.25"),
        "time": datetime(2024, 5, 1, tzinfo=UTC),
        "nested": {"list": [1, "two", {"three": b"3"}]},
    }
    properties = pika.BasicProperties(headers=headers, delivery_mode=2, priority=3, message_id="m", timestamp=17)
    amqp.queue_bind(jobs, "amq.topic", "#")
    amqp.queue_declare("copy", durable=True)
    bodies = [bytes(range(256)) * 1000, "two\nlines é".encode(), b""]
    for body in bodies:
        amqp.basic_publish("amq.topic", "a.b", body, properties)

    exported = far.succeed("GET", JOBS + "/export", vhost)
    assert exported.headers["Content-Type"] == "application/x-ndjson"
    loaded = far.post("queues/{}/copy/load", vhost, body=exported.body).json
    assert loaded == {"loaded": 3, "duplicates": 0, "refused_lines": []}
    for body in bodies:
        original, copy = (amqp.basic_get(queue, auto_ack=True) for queue in (jobs, "copy"))
        assert (copy[0].exchange, copy[0].routing_key, copy[2]) == ("amq.topic", "a.b", body)
        assert copy[1].encode() == original[1].encode()
    assert amqp.basic_get(jobs) == (None, None, None)


def test_an_export_has_all_pages_unless_it_is_given_a_count_or_a_filter(admin, vhost, jobs):
    bodies = [f"<{number}>" for number in range(1100)]
    admin.post(JOBS + "/load", vhost, body=b"\n".join(map(line, bodies)))

    def exported(**query):
        text = admin.succeed("GET", JOBS + "/export", vhost, **query).body
        return [json.loads(one)["body"] for one in text.splitlines()]

    assert exported() == bodies
    assert exported(count=1001) == bodies[:1001]
    assert exported(contains="<1099>") == ["<1099>"]
    assert exported(id=",".join(ids(admin, vhost, count=2))) == bodies[:2]
    assert exported(state="unacked") == []


@with_and_without_a_replica
def test_a_stream_is_loaded_searched_and_exported_from_an_offset(far, amqp, vhost):
    amqp.queue_declare("jobs", durable=True, arguments={"x-queue-type": "stream"})
    far.post(JOBS + "/load", vhost, body=b"\n".join(map(line, "abc")))
    assert [item["offset"] for item in items(far, vhost, contains="c")] == [2]
    exported = map(json.loads, far.succeed("GET", JOBS + "/export", vhost, offset=1).body.splitlines())
    assert [(one["offset"], one["body"]) for one in exported] == [(1, "b"), (2, "c")]


def test_a_file_with_a_byte_order_mark_crlf_and_blank_lines_loads_like_a_clean_one(admin, vhost, jobs):
    file = b"\xef\xbb\xbf" + line("a") + b"\r\n\r\n" + line("b") + b"\r\n"
    assert admin.post(JOBS + "/load", vhost, body=file).json["loaded"] == 2
    assert payloads(admin, vhost) == ["a", "b"]


def test_a_load_that_a_full_queue_cuts_short_is_an_error_that_names_the_lines(admin, amqp, vhost):
    amqp.queue_declare("jobs", arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    reply = admin.send("POST", JOBS + "/load", vhost, body=b"\n".join(map(line, "abc")), first_line=11)
    assert "full" in reply.refusal(400)
    assert_has(reply.json, loaded=1, refused_lines=[12, 13])


def test_a_bad_request_names_its_cause_and_changes_nothing(admin, amqp, vhost, jobs, subtests):
    publish(amqp, b"kept")
    kept = ids(admin, vhost)
    amqp.queue_declare("events", durable=True, arguments={"x-queue-type": "stream"})
    cases = [
        ("GET", "jobs/messages?state=lost", None, 400, "unacked"),
        ("GET", "jobs/messages?header=tenant", None, 400, "NAME=VALUE"),
        ("GET", "jobs/messages?" + "header=a%3Db&" * 17, None, 400, "at most 16"),
        ("GET", "jobs/messages?contains=" + "x" * 4097, None, 400, "at most 4096"),
        ("GET", "jobs/messages?reason=bored", None, 400, "delivery_limit"),
        ("GET", "jobs/export?id=", None, 400, "id:"),
        ("GET", "jobs/export?page_token=!", None, 400, "page_token"),
        ("GET", "jobs/messages/first", None, 400, "id:"),
        ("DELETE", "jobs/messages/-1", None, 400, "id:"),
        ("DELETE", "jobs/contents?state=unacked", None, 400, "delayed"),
        ("POST", "jobs/messages/delete", {}, 400, "ids"),
        ("POST", "jobs/messages/delete", {"ids": [*kept, "x"]}, 400, "ids[1]"),
        ("POST", "jobs/messages/delete", {"ids": kept * 10_001}, 400, "at most 10000"),
        ("POST", "jobs/messages/take-back", {"ids": kept, "to": "away"}, 400, "dead_letter"),
        ("POST", "jobs/messages/take-back", {"ids": kept, "to": "dead_letter"}, 400, "no dead-letter exchange"),
        ("POST", "jobs/messages/move", {"ids": kept, "destinaton": "events"}, 400, "destinaton"),
        ("POST", "jobs/messages/move", {"ids": kept, "destination": "missing"}, 404, "missing"),
        ("POST", "jobs/load", line("a") + b"\n{", 400, "line 2"),
        ("POST", "jobs/load", b'{"version": 1, "bdoy": "a"}', 400, "bdoy"),
        ("POST", "jobs/load", line("a").decode().encode("utf-16"), 400, "UTF-16"),
        ("POST", "jobs/load?first_line=0", line("a"), 400, "first_line"),
        ("DELETE", "events/messages/1", None, 400, "stream"),
        ("POST", "missing/load", line("a"), 404, "missing"),
        ("POST", "missing/pause", None, 404, "missing"),
        ("GET", "missing/publishers", None, 404, ""),
        *(("GET", f"missing/{route}", None, 404, "missing") for route in ("export", "dead-letters", "messages/1")),
    ]
    for method, path, body, status, phrase in cases:
        with subtests.test(f"{method} {path[:50]} {phrase}"):
            assert phrase in admin.send(method, "queues/{}/" + path, vhost, body=body).refusal(status)
    assert ids(admin, vhost) == kept


@with_and_without_a_replica
def test_a_paused_queue_keeps_its_consumers_and_takes_acks_but_delivers_nothing(far, amqp, vhost, jobs):
    worker = Worker(amqp)
    publish(amqp, b"before")
    method, _ = worker.take()
    for _ in range(2):
        assert far.post(JOBS + "/pause", vhost).status == 204
    amqp.basic_ack(method.delivery_tag)
    publish(amqp, b"during")
    assert amqp.basic_get(jobs) == (None, None, None)
    assert_has(far.get(JOBS, vhost), paused=True, consumers=1, messages_ready=1, messages_unacknowledged=0)

    far.post(JOBS + "/resume", vhost)
    assert worker.take()[1] == b"during"
    assert far.get("queues/{}", vhost, columns="paused") == [{"paused": False}]


def test_a_pause_and_a_deletion_outlive_a_restart(make_cluster):
    cluster = make_cluster(1)
    [node] = cluster.nodes
    admin = Http(node)
    admin.put(JOBS, "/", body={"durable": True})
    for payload in "deleted", "kept":
        admin.publish("/", "jobs", payload, delivery_mode=2)
    admin.delete(JOBS + "/messages/{}", "/", ids(admin, "/")[0])
    admin.post(JOBS + "/pause", "/")
    node.kill()
    cluster.start()

    with amqp_channel(node) as channel:
        worker = Worker(channel)
        assert_has(admin.get(JOBS, "/"), paused=True, consumers=1, messages_ready=1, messages_unacknowledged=0)
        admin.post(JOBS + "/resume", "/")
        assert worker.take()[1] == b"kept"


@with_and_without_a_replica
def test_the_audit_log_says_who_paused_a_queue_or_handled_which_messages(far, amqp, vhost, dead, member):
    login = member()
    operator = Http(far.node, login)
    publish(amqp, b"1", b"2", b"3", b"4")
    requeued, deleted, moved, rejected = ids(far, vhost)
    amqp.basic_get("jobs")
    operator.post(JOBS + "/pause", vhost)
    act(operator, vhost, "take-back", [requeued])
    operator.delete(JOBS + "/messages/{}", vhost, deleted)
    act(operator, vhost, "move", [moved], destination="dead")
    act(operator, vhost, "take-back", [rejected], to="dead_letter")
    operator.post(JOBS + "/resume", vhost)

    def records():
        found = [one for one in far.get("audit") if one["user"] == login[0] and one["name"] == "jobs"]
        return len(found) >= 6 and found

    found = wait_until(records, "the records")
    assert {record["action"]: re.findall(r"\d+", record["details"].partition("ids=")[2]) for record in found} == {
        "queue.paused": [],
        "message.requeued": [requeued],
        "message.deleted": [deleted],
        "message.moved": [moved],
        "message.dead_lettered": [rejected],
        "queue.resumed": [],
    }
    assert [(record["vhost"], record["front"]) for record in found] == [(vhost, "http")] * 6
