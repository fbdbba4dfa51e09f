"""What the nodes report, read straight from their metrics ports."""

import itertools
import re
from collections import Counter

import pytest
from pika import BasicProperties
from pika.exceptions import NackError, UnroutableError

from harness.amqp_channels import amqp_channel
from harness.cluster import REPOSITORY, parse_metrics, wait_until
from harness.grpc_client import ack_ids, api_of
from harness.http_client import Http
from harness.issuer import Issuer
from harness.prometheus import promtool

PER_OBJECT = "/metrics/per-object"
DETAILED = "/metrics/detailed?family=queue_coarse_metrics&family=queue_metrics&family=queue_consumer_count"
FAMILIES = """
    queue_coarse_metrics queue_metrics queue_consumer_count queue_delivery_metrics channel_queue_exchange_metrics
    connection_churn_metrics node_coarse_metrics node_metrics vhost_status exchange_names exchange_metrics
    connection_coarse_metrics connection_metrics channel_metrics channel_exchange_metrics channel_queue_metrics
    consumer_metrics
"""
ALL_DETAILED = "/metrics/detailed?" + "&".join(f"family={family}" for family in FAMILIES.split())
MEMORY = "/metrics/memory-breakdown"
MESSAGES = "rabbitmq_global_messages_{}_total"


def scrape(node, path="/metrics"):
    status, text = node.probe(path)
    assert status == 200
    return parse_metrics(text)


def totals(cluster, path="/metrics", **labels):
    """Each series, summed over the nodes."""
    sums = Counter()
    for sample in itertools.chain(*(scrape(node, path) for node in cluster.nodes)):
        if labels.items() <= sample.labels.items():
            sums[sample.name] += sample.value
    return sums


def settles_at(probe, expected):
    try:
        wait_until(lambda: probe() == expected, "the series to settle", 10)
    except TimeoutError:
        assert probe() == expected


@pytest.fixture
def grows_by(cluster):
    """Checks how much some series have grown over all nodes since the test began."""
    before = totals(cluster)

    def growth(names):
        now = totals(cluster)
        return {name: now[name] - before[name] for name in names}

    return lambda expected: settles_at(lambda: growth(expected), expected)


@pytest.fixture
def channel(cluster, stack):
    return stack.enter_context(amqp_channel(cluster.follower()))


def test_only_the_leader_reports_a_queue(cluster, channel, grows_by):
    channel.queue_declare("once", durable=True)
    for _ in range(5):
        channel.basic_publish("", "once", b"four")
    channel.basic_get("once")
    depth = {"messages": 5, "messages_ready": 4, "messages_unacked": 1, "messages_bytes": 20}
    depth |= {"messages_ready_bytes": 16, "messages_unacked_bytes": 4}
    grows_by({f"rabbitmq_queue_{name}": value for name, value in depth.items()} | {"rabbitmq_queues": 1})
    for path, prefix in (PER_OBJECT, "rabbitmq_queue_"), (DETAILED, "rabbitmq_detailed_queue_"):
        reported = totals(cluster, path, vhost="/", queue="once")
        assert {name: reported[prefix + name] for name in depth} == depth
        assert [node for node in cluster.nodes if '"once"' in node.probe(path)[1]] == [cluster.leader()]
    assert not any("queue" in sample.labels for sample in scrape(cluster.leader()))
    channel.queue_delete("once")
    settles_at(lambda: totals(cluster, PER_OBJECT, queue="once"), {})


def test_each_publish_and_delivery_is_counted_by_one_node(cluster, channel, grows_by):
    channel.queue_declare("counted", arguments={"x-max-length": 3, "x-overflow": "reject-publish"})
    for _ in range(3):
        channel.basic_publish("", "counted", b"four")
    channel.basic_publish("", "nowhere", b"four")
    with pytest.raises(UnroutableError):
        channel.basic_publish("", "nowhere", b"four", mandatory=True)
    with pytest.raises(NackError):
        channel.basic_publish("", "counted", b"four")
    channel.basic_reject(channel.basic_get("counted")[0].delivery_tag)
    tags = [channel.basic_get("counted")[0].delivery_tag for _ in range(3)]
    channel.basic_ack(tags[-1], multiple=True)
    channel.basic_get("counted")
    counts = {"received": 6, "routed": 3, "confirmed": 5, "unroutable_dropped": 1, "unroutable_returned": 1}
    counts |= {"delivered": 4, "delivered_get_manual_ack": 4, "redelivered": 1, "acknowledged": 3, "get_empty": 1}
    grows_by({MESSAGES.format(name): count for name, count in counts.items()})
    older = {"messages_published": 6, "messages_confirmed": 5, "messages_acked": 3, "get_ack": 4, "get_empty": 1}
    older |= {"messages_unroutable_dropped": 1, "messages_unroutable_returned": 1, "get": 0}
    grows_by({f"rabbitmq_channel_{name}_total": count for name, count in older.items()})
    grows_by({"warren_messages_refused_total": 1, "rabbitmq_message_size_bytes_sum": 24, "rabbitmq_queues": 1})
    grows_by({"rabbitmq_queues_declared_total": 1, "rabbitmq_queues_created_total": 1})


def test_grpc_traffic_is_counted_with_the_rest(cluster, grows_by):
    with api_of(cluster.follower()) as api:
        api.DeclareQueue(name="pulled")
        api.publish("pulled", b"a", b"b")
        api.Ack(ack_ids=ack_ids(api.pull("pulled", 2)))
    grows_by({MESSAGES.format(name): 2 for name in ("received", "routed", "delivered", "acknowledged")})


@pytest.mark.parametrize(
    ("cause", "arguments"),
    [("expired", {"x-message-ttl": 1}), ("maxlen", {"x-max-length": 0}), ("rejected", {})],
)
def test_a_dead_letter_is_counted_once_under_its_cause(channel, grows_by, cause, arguments):
    channel.queue_declare(cause, arguments=arguments | {"x-dead-letter-exchange": "amq.fanout"})
    channel.basic_publish("", cause, b"dies")
    if cause == "rejected":
        channel.basic_reject(channel.basic_get(cause)[0].delivery_tag, requeue=False)
    causes = ["expired", "maxlen", "rejected", "delivery_limit"]
    grows_by({MESSAGES.format(f"dead_lettered_{name}"): name == cause for name in causes})


def test_the_oldest_message_ages_until_it_is_delivered_and_then_its_wait_is_recorded(cluster, channel):
    def age():
        return totals(cluster, PER_OBJECT, queue="aging")["warren_queue_oldest_message_age_seconds"]

    channel.queue_declare("aging")
    channel.basic_publish("", "aging", b"old")
    wait_until(lambda: age() >= 1, "the message to be a second old")
    before = totals(cluster)["warren_queue_wait_seconds_sum"]
    channel.basic_get("aging", auto_ack=True)
    settles_at(age, 0)
    assert 1 <= totals(cluster)["warren_queue_wait_seconds_sum"] - before < 30


def test_a_queue_has_a_head_timestamp_only_while_its_first_message_has_one(cluster, channel):
    def timestamps():
        samples = [sample for node in cluster.nodes for sample in scrape(node, PER_OBJECT)]
        return [sample.value for sample in samples if sample.name == "rabbitmq_queue_head_message_timestamp"]

    channel.queue_declare("stamped", exclusive=True)
    channel.basic_publish("", "stamped", b"", BasicProperties(timestamp=1700000000))
    settles_at(timestamps, [1700000000])
    channel.queue_purge("stamped")
    settles_at(timestamps, [])


def test_one_node_reports_an_exchange_and_every_node_a_virtual_host(cluster, channel):
    channel.exchange_declare("reported", "topic")
    for _ in range(2):
        channel.basic_publish("reported", "", b"")
    counts = {"published": 2, "unroutable_dropped": 2, "unroutable_returned": 0}
    expected = {f"rabbitmq_detailed_exchange_messages_{name}_total": count for name, count in counts.items()}
    expected["rabbitmq_cluster_exchange_name"] = 1
    settles_at(lambda: totals(cluster, ALL_DETAILED, vhost="/", exchange="reported"), expected)
    assert totals(cluster, PER_OBJECT, exchange="reported") == {
        f"rabbitmq_exchange_messages_{name}_total": count for name, count in counts.items()
    }
    assert totals(cluster, ALL_DETAILED, vhost="/")["rabbitmq_cluster_vhost_status"] == 3


def test_the_channels_are_summed(cluster, channel):
    def sums():
        now = totals(cluster)
        return [
            now[f"rabbitmq_{name}"] for name in ("channel_consumers", "consumer_prefetch", "channel_messages_unacked")
        ]

    channel.queue_declare("held", exclusive=True)
    channel.basic_qos(prefetch_count=2)
    channel.basic_consume("held", lambda *_: None)
    for _ in range(3):
        channel.basic_publish("", "held", b"")
    settles_at(sums, [1, 2, 2])


def test_a_stream_has_series_of_its_own_and_is_no_backlog(cluster, channel):
    ready_before = totals(cluster)["rabbitmq_queue_messages_ready"]
    channel.queue_declare("log", durable=True, arguments={"x-queue-type": "stream"})
    for _ in range(10):
        channel.basic_publish("", "log", b"four")
    admin = Http(cluster.leader())
    for name, offset in ("slow", 4), ("fast", 9):
        admin.put("queues/%2F/log/positions/{}", name, body={"offset": offset})
    channel.basic_qos(prefetch_count=1)
    for start in 2, 7:
        channel.basic_consume("log", lambda *_: None, arguments={"x-stream-offset": start})

    expected = {
        "first_offset": 0,
        "next_offset": 10,
        "bytes": 40,
        "position_lag_messages": 6,
        "reader_lag_messages": 7,
    }
    for path, prefix in (PER_OBJECT, "warren_stream_"), (DETAILED, "warren_detailed_stream_"):

        def of_stream(path=path, prefix=prefix):
            rows = totals(cluster, path, vhost="/", queue="log").items()
            return {name.removeprefix(prefix): value for name, value in rows if name.startswith(prefix)}

        settles_at(of_stream, expected)
        assert not [name for name in totals(cluster, path, queue="log") if "ready" in name or "oldest" in name]
    assert totals(cluster)["warren_stream_reader_lag_messages"] == 7
    assert totals(cluster)["rabbitmq_queue_messages_ready"] <= ready_before
    assert not totals(cluster, DETAILED + "&vhost=other", queue="log")
    channel.queue_delete("log")
    settles_at(lambda: totals(cluster, PER_OBJECT, queue="log"), {})


def test_a_name_stays_text_in_its_label(cluster):
    name, vhost = 'a"} 1\\n\\\tforged{b="<é>', 'x",queue="\nforged 1\n'
    admin, leader = Http(cluster.leader()), cluster.leader()
    admin.put("vhosts/{}", vhost)
    admin.put("queues/{}/{}", vhost, name, body={})
    for path in PER_OBJECT, DETAILED:
        samples = scrape(leader, path)
        assert {"vhost": vhost, "queue": name} in [sample.labels for sample in samples]
        assert not [sample for sample in samples if sample.name == "forged"]
        checked = promtool("check", "metrics", text=leader.probe(path)[1])
        # Status 3 is advice on style, which RabbitMQ's names do not all follow.
        assert checked.returncode in (0, 3), checked.stderr


def test_the_detailed_path_gives_only_what_is_asked_for(cluster):
    admin = Http(cluster.leader())
    admin.put("vhosts/asked")
    admin.put("queues/asked/q", body={})
    admin.put("queues/%2F/q", body={})
    samples = scrape(admin.node, "/metrics/detailed?family=queue_consumer_count&vhost=asked")
    rows = [(sample.name, sample.labels) for sample in samples if not sample.name.endswith("_info")]
    assert rows == [("rabbitmq_detailed_queue_consumers", {"vhost": "asked", "queue": "q"})]


@pytest.mark.parametrize(
    ("path", "endpoint"),
    [
        ("/metrics", "aggregated"),
        ("/metrics/", "aggregated"),
        (PER_OBJECT, "per-object"),
        (ALL_DETAILED, "detailed"),
        (MEMORY, "memory-breakdown"),
    ],
)
def test_each_path_has_one_identity_to_join_on_and_no_series_twice(cluster, path, endpoint):
    cluster_ids = set()
    for node in cluster.nodes:
        samples = scrape(node, path)
        [identity] = [sample.labels for sample in samples if sample.name == "rabbitmq_identity_info"]
        cluster_ids.add(identity.pop("rabbitmq_cluster_permanent_id"))
        expected = {"node": f"warren@node-{node.id}", "cluster": "warren", "endpoint": endpoint}
        assert identity == {f"rabbitmq_{label}": value for label, value in expected.items()}
        seen = Counter((sample.name, *sorted(sample.labels.items())) for sample in samples)
        assert [series for series, count in seen.items() if count > 1] == []
    assert len(cluster_ids) == 1


def test_the_manual_lists_exactly_the_series_that_there_are(make_cluster, stack, tmp_path):
    def expanded(pattern):
        parts = [part.split(",") for part in re.split(r"[{}]", pattern)]
        return {"".join(choice) for choice in itertools.product(*parts)}

    # Some series exist only with an issuer, a queue, a message, a stream's reader, a quota or a link.
    cluster = make_cluster(env=stack.enter_context(Issuer(tmp_path)).settings())
    admin = Http(cluster.leader())
    admin.put("queues/%2F/listed", body={})
    admin.post("bindings/%2F/e/amq.fanout/q/listed", body={})
    admin.publish("/", "", exchange="amq.fanout", timestamp=1)
    reader = stack.enter_context(amqp_channel(cluster.leader()))
    reader.queue_declare("log", durable=True, arguments={"x-queue-type": "stream"})
    reader.basic_qos(prefetch_count=1)
    reader.basic_consume("log", print)
    admin.put("vhost-limits/%2F/max-bytes", body={"value": 1 << 30})
    ends = {"src-uri": "amqp://", "src-queue": "from", "dest-uri": "amqp://", "dest-queue": "to"}
    admin.put("parameters/shovel/%2F/listed", body={"value": ends})
    wait_until(lambda: any("warren_link_" in node.probe("/metrics")[1] for node in cluster.nodes), "the link to run")
    rows = re.findall(r"^\| (`(?:rabbitmq|warren)_.*?) \|", (REPOSITORY / "docs/monitoring.md").read_text(), re.M)
    documented = set().union(*map(expanded, re.findall(r"`(.*?)`", " ".join(rows))))
    paths = "/metrics", PER_OBJECT, ALL_DETAILED, MEMORY
    text = "".join(node.probe(path)[1] for node in cluster.nodes for path in paths)
    assert set(re.findall(r"^# TYPE ((?:rabbitmq|warren)_\w+)", text, re.M)) == documented
