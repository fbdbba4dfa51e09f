"""Who sends and takes what, since when, and what the doctor makes of it."""

import functools
import itertools

import pika
import pytest
from pika.exceptions import UnroutableError

from harness.cluster import wait_until
from harness.http_client import Http, assert_has, names

JOBS = "queues/{}/jobs"
RANGES = {"lengths_age": 60, "lengths_incr": 1, "msg_rates_age": 60, "msg_rates_incr": 1}

with_and_without_a_replica = pytest.mark.parametrize("vhost", [None, 1], indirect=True, ids=["replica", "no-replica"])


def found(http, route, vhost, text, **query):
    return http.get(route, vhost, page=1, name=text, **query)["items"]


def client(http, vhost, name, kind="connections"):
    [item] = found(http, "vhosts/{}/" + kind, vhost, name)
    return item


def newest(details):
    return details["samples"][0]["sample"] if details["samples"] else None


@with_and_without_a_replica
def test_each_client_is_shown_with_what_it_has_sent_and_taken(far, amqp_as, vhost, jobs):
    importer, worker = amqp_as(name="Importer é"), amqp_as(name="worker-3")
    for _ in range(5):
        importer.basic_publish("", jobs, bytes(1000))
    worker.basic_qos(prefetch_count=2)
    deliveries = worker.consume(jobs)
    for method, _, _ in itertools.islice(deliveries, 2):
        worker.basic_ack(method.delivery_tag)
    assert len(list(itertools.islice(deliveries, 2))) == 2

    sender, taker = client(far, vhost, "importer É"), client(far, vhost, "worker-")
    assert_has(sender["message_stats"], publish=5, deliver_get=0, ack=0)
    assert_has(taker["message_stats"], publish=0, deliver_get=4, ack=2, redeliver=0)
    assert sender["recv_oct"] > 5000 > sender["send_oct"] and taker["send_oct"] > 4000 > taker["recv_oct"]
    assert far.get("connections/{}", sender["name"])["recv_oct"] >= sender["recv_oct"]
    assert_has(client(far, vhost, "importer", "channels")["message_stats"], publish=5, confirm=5, deliver=0)
    assert_has(client(far, vhost, "worker-", "channels")["message_stats"], deliver=4, deliver_no_ack=0, get=0, ack=2)

    [consumer] = far.get(JOBS, vhost)["consumer_details"]
    assert_has(consumer, client_name="worker-3", messages_unacknowledged=2)
    assert_has(consumer["message_stats"], deliver_get=4, ack=2)
    assert 0 <= consumer["oldest_unacked_age_ms"] < 60_000 and consumer["last_settled_at"] >= taker["connected_at"]
    for listed in found(far, "consumers/{}", vhost, "WORKER-3"), far.get("connections/{}/consumers", taker["name"]):
        assert [one["consumer_tag"] for one in listed] == [consumer["consumer_tag"]]
    assert found(far, "consumers/{}", vhost, "^imp", use_regex="true") == []
    assert far.get("connections/{}/consumers", sender["name"]) == []

    [consumed] = far.get("connections/{}/queues", taker["name"])
    assert_has(consumed, name=jobs, vhost=vhost, consumers=1, messages_unacknowledged=2, exclusive=False)
    [published] = far.get("connections/{}/queues", sender["name"])
    assert (published["name"], published["consumers"], published["message_stats"]["publish"]) == (jobs, 0, 5)


@with_and_without_a_replica
def test_the_fastest_publisher_is_first_for_its_queue_and_among_the_connections(far, amqp_as, vhost, jobs):
    quiet, noisy = amqp_as(name="quiet"), amqp_as(name="noisy")
    quiet.basic_publish("", jobs, b"")

    def flood():
        for _ in range(10):
            noisy.basic_publish("", jobs, b"")
        by_rate = far.get("vhosts/{}/connections", vhost, sort="message_stats.publish_details.rate")
        return by_rate[-1]["client_name"] == "noisy" and by_rate[-1].get("recv_oct_details", {}).get("rate")

    wait_until(flood, "the flood to show in the rates")
    first, second = far.get(JOBS + "/publishers", vhost)
    connection = client(far, vhost, "noisy")
    assert_has(first, client_name="noisy", user="guest", connection_name=connection["name"])
    assert first["peer_host"] == connection["peer_host"]
    assert first["message_stats"]["publish"] == connection["message_stats"]["publish"]
    assert (second["client_name"], second["message_stats"]["publish"]) == ("quiet", 1)


def test_an_exchange_and_a_channel_count_what_reached_no_queue(admin, amqp, vhost):
    assert admin.get("exchanges/{}/amq.direct", vhost)["last_unroutable"] is None
    amqp.basic_publish("amq.direct", "dropped", b"")
    amqp.basic_publish("amq.direct", "dropped", b"")
    with pytest.raises(UnroutableError):
        amqp.basic_publish("amq.direct", "returned", b"", mandatory=True)
    exchange = admin.get("exchanges/{}/amq.direct", vhost)
    assert_has(exchange["message_stats"], publish_in=3, publish_out=0, unroutable=3, drop_unroutable=2)
    assert exchange["last_unroutable"]["routing_key"] == "returned"
    [channel] = admin.get("vhosts/{}/channels", vhost)
    assert_has(channel["message_stats"], publish=3, drop_unroutable=2, return_unroutable=1)


@pytest.mark.parametrize("vhost", [1], indirect=True)
def test_every_node_gives_the_samples_of_every_kind_of_object(admin, cluster, amqp, vhost, jobs, member):
    amqp.queue_declare("idle")
    for key in jobs, jobs, jobs, "nowhere":
        amqp.basic_publish("", key, b"")
    amqp.basic_get(jobs)
    [connection] = names(admin.get("vhosts/{}/connections", vhost))
    channel = f"{connection} (1)"
    tenant = member()

    def latest(http):
        """The newest sample of one figure from each route."""
        get = functools.partial(http.get, **RANGES)
        overview = Http(http.node, tenant).get("overview", **RANGES)
        [listed_vhost] = [one for one in get("vhosts") if one["name"] == vhost]
        [listed_queue] = found(http, "queues/{}", vhost, jobs, **RANGES)
        [listed_exchange] = [one for one in get("exchanges/{}", vhost) if one["name"] == ""]
        details = {
            "overview": overview["queue_totals"]["messages_details"],
            "overview's publishes": overview["message_stats"]["publish_details"],
            "vhost": get("vhosts/{}", vhost)["messages_ready_details"],
            "vhosts": listed_vhost["message_stats"]["publish_details"],
            "queue": get(JOBS, vhost)["messages_unacknowledged_details"],
            "queues": listed_queue["message_stats"]["deliver_get_details"],
            "exchange": get("exchanges/{}/amq.default", vhost)["message_stats"]["publish_in_details"],
            "exchanges": listed_exchange["message_stats"]["unroutable_details"],
            "connection": get("connections/{}", connection)["message_stats"]["publish_details"],
            "connections": get("vhosts/{}/connections", vhost)[0]["message_stats"]["publish_details"],
            "channel": get("channels/{}", channel)["message_stats"]["publish_details"],
            "channels": get("vhosts/{}/channels", vhost)[0]["message_stats"]["deliver_get_details"],
        }
        return {route: newest(one) for route, one in details.items()}

    expected = {"overview": 3, "overview's publishes": 3, "vhost": 2, "vhosts": 3, "queue": 1, "queues": 1}
    expected |= {"exchange": 4, "exchanges": 1, "connection": 4, "connections": 4, "channel": 4, "channels": 1}
    wait_until(lambda: latest(admin) == expected, "the samples", interval_s=0.5)
    for node in cluster.nodes[1:]:
        assert latest(Http(node)) == expected

    def depth():
        details = admin.get(JOBS, vhost, **RANGES)["messages_details"]
        return len(details["samples"]) > 1 and details

    details = wait_until(depth, "two samples")
    samples = [one["sample"] for one in details["samples"]]
    times = [one["timestamp"] for one in details["samples"]]
    assert times == list(range(times[0], times[-1] - 1, -1000)) and times[0] % 1000 == 0
    assert details["avg"] == pytest.approx(sum(samples) / len(samples))
    assert details["avg_rate"] == pytest.approx((samples[0] - samples[-1]) / (len(samples) - 1))
    assert admin.get("overview", **RANGES)["queue_totals"]["messages_details"]["samples"]

    page = admin.get(
        "queues/{}", vhost, sort="messages", page=2, page_size=1, columns="name,messages_details", **RANGES
    )
    [last] = page["items"]
    assert (page["total_count"], list(last), newest(last["messages_details"])) == (2, ["name", "messages_details"], 3)


def test_only_a_whole_range_gives_samples_and_a_bad_one_is_refused(admin, vhost, jobs):
    for query in {}, {"lengths_age": 60}, {"data_rates_age": 60, "data_rates_incr": 5}:
        queue = admin.get(JOBS, vhost, **query)
        assert "messages_details" not in queue and queue["message_stats"]["publish_details"] == {"rate": 0.0}
    for route, prefix in itertools.product(("overview", "connections", JOBS), ("lengths", "msg_rates")):
        for age, incr, phrase in ("1m", 5, "seconds"), (60, -5, "seconds"), (60, 0, "1 to"), (86_400, 5, "1000 times"):
            reason = admin.send("GET", route, vhost, **{f"{prefix}_age": age, f"{prefix}_incr": incr}).refusal(400)
            assert prefix in reason and phrase in reason


@with_and_without_a_replica
def test_the_doctor_names_a_looping_message_and_a_lost_routing_key_only_to_those_who_may_see_them(
    admin, far, amqp_as, vhost, jobs, member
):
    def findings(http=far):
        return {one["kind"]: one for one in http.get("doctor")["findings"] if one["subject"]["vhost"] == vhost}

    assert findings() == {}
    worker = amqp_as(name="parser")
    worker.basic_publish("", jobs, b"poison", pika.BasicProperties(delivery_mode=2))
    for method, _, _ in itertools.islice(worker.consume(jobs), 12):
        worker.basic_nack(method.delivery_tag)

    def both():
        worker.basic_publish("amq.topic", "odrers.new", b"")
        worker.basic_nack(next(worker.consume(jobs))[0].delivery_tag)
        return (now := findings()).keys() == {"redelivery_loop", "unroutable_publishes"} and now

    named = wait_until(both, "the findings", interval_s=0.2)
    looping = far.get(JOBS, vhost)["most_returned"]
    assert looping["returns"] >= 12
    assert_has(named["redelivery_loop"]["subject"], queue=jobs, message_id=looping["id"], node=None)
    assert named["redelivery_loop"]["severity"] == "warning" and named["redelivery_loop"]["advice"]
    assert named["unroutable_publishes"]["subject"]["exchange"] == "amq.topic"
    assert "odrers.new" in named["unroutable_publishes"]["summary"]
    assert_has(far.get("doctor/{}", vhost), left_out={}, unexamined_groups=[])

    login = member()
    assert "redelivery_loop" in findings(Http(far.node, login))
    admin.delete("permissions/{}/{}", vhost, login[0])
    assert findings(Http(far.node, login)) == {}

    far.delete(JOBS + "/messages/{}", vhost, looping["id"])
    assert far.get(JOBS, vhost)["most_returned"] is None
    wait_until(lambda: "redelivery_loop" not in findings(), "the loop to be forgotten")


def test_a_follower_does_not_show_the_leader_as_lagging(cluster, amqp, jobs):
    leader = f"warren@node-{cluster.leader().id}"
    follower = Http(cluster.follower())
    for _ in range(30):
        amqp.basic_publish("", jobs, b"")
        assert follower.get("nodes/{}", leader)["lag"] == 0
