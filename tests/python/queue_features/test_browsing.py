"""Looking at a queue's messages without taking them."""

import base64
import concurrent.futures
import json

import pika
import pytest

from harness.grpc_client import Code, ack_ids, api_of, bodies, fails
from harness.queue_steps import HOUR_MS, browse, declare, depths, now_ms, publish_delayed, waiting

# By how much the broker's clock may trail this one.
ROUNDING_MS = 2


def numbered(count):
    return [b"%d" % number for number in range(count)]


def http_pages(http, queue, **query):
    pages = [http("GET", f"{queue}/messages", **query)]
    while token := pages[-1]["next_page_token"]:
        pages.append(http("GET", f"{queue}/messages", page_token=token, **query))
    return [page["items"] for page in pages]


def printed(warren, queue, *options):
    return json.loads(warren("--json", "queue", "browse", queue, *options))


def test_every_front_shows_the_order_of_delivery_and_leaves_no_mark(api, http, warren):
    jobs = declare(api, "jobs", max_priority=5, delivery_limit=1)
    for body, priority in (b"unacked", 5), (b"returned", 5), (b"low 1", 0), (b"high", 5), (b"low 2", 0), (b"mid", 2):
        api.publish(jobs, body, priority=priority)
    api.Nack(ack_ids=ack_ids(api.pull(jobs, 2)[1:]))
    expected = [(b"returned", True), (b"high", False), (b"mid", False), (b"low 1", False), (b"low 2", False)]

    assert [(each.message.body, each.redelivered) for each in browse(api, jobs, page_size=2)] == expected
    items = [item for page in http_pages(http, jobs, count=2) for item in page]
    assert [(item["payload"].encode(), item["redelivered"]) for item in items] == expected
    assert [(row["body"].encode(), row["redelivered"]) for row in printed(warren, jobs)] == expected
    assert [(each.message.body, each.redelivered) for each in api.pull(jobs, 5)] == expected


def test_a_page_is_whole_while_the_node_is_writing_its_state(make_cluster):
    (node,) = make_cluster(1, env={"WARREN__STORAGE__CHECKPOINT_INTERVAL": "64 KiB"}).nodes
    batch = [bytes(4096)] * 100
    with api_of(node) as api, concurrent.futures.ThreadPoolExecutor() as pool:
        jobs = declare(api, "jobs", max_length=len(batch))
        api.publish(jobs, *batch)
        publishers = [pool.submit(lambda: [api.publish(jobs, *batch) for _ in range(150)]) for _ in range(3)]
        while not all(publisher.done() for publisher in publishers):
            ids = [each.id for each in api.BrowseQueue(name=jobs, page_size=20).messages]
            assert len(ids) == 20 and ids == list(range(ids[0], ids[0] + 20))
        assert all(publisher.result() for publisher in publishers)


def test_delayed_messages_are_shown_apart_and_by_their_due_times(api, http, warren, jobs):
    api.publish(jobs, b"ready")
    start = now_ms() - ROUNDING_MS
    for hours in 3, 1, 2:
        publish_delayed(api, jobs, hours * HOUR_MS, b"%d" % hours)
    end = now_ms()

    shown = list(browse(api, jobs, page_size=2, delayed=True))
    assert bodies(shown) == [b"1", b"2", b"3"]
    assert all(start <= each.due_time.ToMilliseconds() - int(each.message.body) * HOUR_MS <= end for each in shown)
    items = [item for page in http_pages(http, jobs, state="delayed", count=2) for item in page]
    assert [(item["id"], item["due_at"]) for item in items] == [(str(m.id), m.due_time.ToMilliseconds()) for m in shown]
    assert [row["body"] for row in printed(warren, jobs, "--delayed")] == ["1", "2", "3"]
    assert waiting(api, jobs) == [b"ready"]


def test_a_message_is_shown_whole(api, amqp, http, jobs):
    amqp.queue_bind(jobs, "amq.topic", "#")
    start = now_ms() - ROUNDING_MS
    amqp.basic_publish("amq.topic", "a.b", "héllo".encode(), pika.BasicProperties(type="t", headers={"n": 1}))
    [shown] = browse(api, jobs)
    assert start <= shown.enqueue_time.ToMilliseconds() <= now_ms()
    assert not shown.HasField("due_time")
    assert http("GET", f"{jobs}/messages") == {
        "items": [
            {
                "id": str(shown.id),
                "payload": "héllo",
                "payload_encoding": "string",
                "payload_bytes": 6,
                "exchange": "amq.topic",
                "routing_key": "a.b",
                "properties": {"type": "t", "headers": {"n": 1}},
                "redelivered": False,
                "enqueued_at": shown.enqueue_time.ToMilliseconds(),
                "due_at": None,
            }
        ],
        "next_page_token": None,
    }
    assert shown.message == api.pull(jobs)[0].message


def test_http_shows_bytes_in_base64_and_can_cut_a_body_short(api, http, jobs):
    api.publish(jobs, b"\xff\x00\xff\x00", b"plain text")

    def payloads(**query):
        [items] = http_pages(http, jobs, **query)
        return [(item["payload"], item["payload_encoding"], item["payload_bytes"]) for item in items]

    assert payloads(truncate=3) == [("/wD/", "base64", 4), ("pla", "string", 10)]
    assert payloads(encoding="base64")[1] == (base64.b64encode(b"plain text").decode(), "base64", 10)


def test_a_page_has_a_default_size_and_a_largest_one(api, http, warren, jobs):
    api.publish(jobs, *numbered(1100))
    assert len(http("GET", f"{jobs}/messages")["items"]) == 20
    assert [len(page) for page in http_pages(http, jobs, count=1000)] == [1000, 100]
    assert len(api.BrowseQueue(name=jobs, page_size=5000).messages) == 1000
    assert [row["body"].encode() for row in printed(warren, jobs, "--count", 1050)] == numbered(1050)


def test_pages_of_large_messages_stay_within_what_clients_take_and_miss_none(api, jobs):
    sent = [bytes([number]) * (1 << 20) for number in range(6)]
    api.publish(jobs, *sent)
    assert api.BrowseQueue(name=jobs, page_size=6).ByteSize() < 4 << 20
    assert waiting(api, jobs) == sent


def test_a_message_larger_than_a_page_gets_one_of_its_own(api, jobs):
    sent = [b"small", bytes(5 << 20), b"small"]
    api.publish(jobs, *sent)
    assert waiting(api, jobs) == sent


def test_a_page_token_works_on_another_node_after_the_queue_has_moved_on(api, other, jobs):
    api.publish(jobs, *numbered(5))
    token = api.BrowseQueue(name=jobs, page_size=2).next_page_token
    api.Ack(ack_ids=ack_ids(api.pull(jobs, 3)))
    api.publish(jobs, b"5")
    assert bodies(other.BrowseQueue(name=jobs, page_token=token).messages) == [b"3", b"4", b"5"]


def test_purged_messages_are_not_shown(api, jobs):
    api.publish(jobs, *numbered(5000))
    publish_delayed(api, jobs, HOUR_MS, *numbered(5000))
    api.PurgeQueue(name=jobs)
    assert waiting(api, jobs) == waiting(api, jobs, delayed=True) == []


def test_browsing_does_not_count_as_consuming(api):
    api.DeclareQueue(name="brief", auto_delete=True)
    consumer = api.consume("brief", prefetch=1, exclusive=True)
    api.publish("brief", b"1", b"2")
    consumer.take(1)
    assert waiting(api, "brief") == [b"2"]
    assert depths(api, "brief") == (1, 1, 0)


def test_a_message_cannot_steer_the_terminal(api, warren, jobs):
    api.publish(jobs, b"a\x1b[2J\nb", b"\xff")
    lines = warren("queue", "browse", jobs).decode().splitlines()
    assert len(lines) == 3
    assert all(line.isprintable() for line in lines)


@pytest.mark.parametrize(
    "query",
    [{"state": "lost"}, {"count": "many"}, {"count": -1}, {"page_token": "?"}, {"truncate": -1}, {"encoding": "hex"}],
    ids=str,
)
def test_a_bad_query_is_a_bad_request(http, jobs, query):
    [name] = query
    assert name in http.reason(400, "GET", f"{jobs}/messages", **query)


def test_a_bad_token_and_a_missing_queue_are_named(api, http, warren, jobs):
    with fails(Code.INVALID_ARGUMENT, "page_token"):
        api.BrowseQueue(name=jobs, page_token="?")
    with fails(Code.NOT_FOUND, "'missing'"):
        api.BrowseQueue(name="missing")
    http("GET", "missing/messages", status=404)
    assert "'missing'" in warren.error(3, "queue", "browse", "missing")
