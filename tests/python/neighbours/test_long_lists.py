"""A node reads a long list from its machine a page at a time. The answer must not show the seams."""

import collections
import itertools
import random
import re

import pytest

from harness.amqp_bulk import BulkClient, bind, declare_queue, numbered, publish
from harness.cluster import parse_metrics
from harness.grpc_client import api_of
from harness.http_client import Http, assert_has, names

QUEUES = numbered("q", 2500)
# So that the order of names is not also that of age.
OLDEST_FIRST = random.Random(1).sample(QUEUES, len(QUEUES))
# A page ends within `large`, and another has its end and what comes after it.
VHOSTS = {"first": ["a", "z"], "large": OLDEST_FIRST, "last": ["a", "z"]}
EVERY_QUEUE = [(vhost, name) for vhost, queues in VHOSTS.items() for name in sorted(queues)]
DEPTHS = {("large", QUEUES[-1]): 3, ("large", QUEUES[0]): 2, ("large", QUEUES[1234]): 1}


@pytest.fixture(scope="module", autouse=True)
def queues(cluster):
    """Each is bound by its own name."""
    node = cluster.nodes[0]
    for vhost, queues in VHOSTS.items():
        Http(node).put("vhosts/{}", vhost)
        with BulkClient(node, vhost) as client:
            client.run(declare_queue(name) + bind(name, "amq.direct", name) for name in queues)
            client.run(publish(name) * DEPTHS.get((vhost, name), 0) for name in queues)


def places(items):
    return [(item["vhost"], item["name"]) for item in items]


def test_queues_are_listed_by_virtual_host_and_name(admin):
    listed = admin.get("queues", columns="vhost,name,messages")
    assert places(listed) == EVERY_QUEUE
    assert {(queue["vhost"], queue["name"]): queue["messages"] for queue in listed if queue["messages"]} == DEPTHS


def test_sorting_and_filtering_take_in_every_queue(admin):
    def page(**query):
        return admin.get("queues/large", columns="name", **query)

    deepest = page(page=1, page_size=3, sort="messages", sort_reverse="true")
    assert names(deepest["items"]) == [name for _, name in DEPTHS]
    assert names(page(sort="name", sort_reverse="true")) == QUEUES[::-1]
    filtered = page(page=2, page_size=200, name="7$", use_regex="true")
    assert names(filtered["items"]) == QUEUES[7::10][200:]
    assert_has(filtered, total_count=2500, filtered_count=250, item_count=50, page_count=2)


def test_the_pages_of_a_list_add_up_to_it(admin):
    pages = [admin.get("queues", columns="vhost,name", page=number, page_size=450) for number in range(1, 7)]
    assert {(page["total_count"], page["page_count"]) for page in pages} == {(len(EVERY_QUEUE), 6)}
    assert places(item for page in pages for item in page["items"]) == EVERY_QUEUE


def test_bindings_are_listed_once_and_oldest_first(admin):
    destinations = collections.defaultdict(list)
    for binding in admin.get("bindings/large", columns="source,destination"):
        destinations[binding["source"]].append(binding["destination"])
    assert destinations == {"": QUEUES, "amq.direct": OLDEST_FIRST}


def test_grpc_lists_every_queue_and_binding(cluster):
    def every(rpc, field):
        token = ""
        while True:
            page = api.call(rpc, page_size=1000, page_token=token)
            yield from getattr(page, field)
            if not (token := page.next_page_token):
                return

    with api_of(cluster.follower(), vhost="large") as api:
        assert [queue.name for queue in every("ListQueues", "queues")] == QUEUES
        assert [binding.queue for binding in every("ListBindings", "bindings") if binding.source] == OLDEST_FIRST


def test_an_export_has_every_queue_and_binding_in_order(admin):
    exported = admin.get("definitions")
    assert places(exported["queues"]) == EVERY_QUEUE
    bound = [(binding["vhost"], binding["destination"]) for binding in exported["bindings"]]
    assert bound == [(vhost, name) for vhost, queues in VHOSTS.items() for name in queues]
    assert names(admin.get("definitions/large")["queues"]) == QUEUES


@pytest.mark.parametrize(
    ("path", "ready"),
    [
        ("/metrics/per-object", "rabbitmq_queue_messages_ready"),
        (
            "/metrics/detailed?family=queue_coarse_metrics&family=queue_metrics",
            "rabbitmq_detailed_queue_messages_ready",
        ),
    ],
    ids=["per_object", "detailed"],
)
def test_a_scrape_has_each_family_once_and_every_queue_in_it(cluster, path, ready):
    leader = cluster.leader()
    Http(leader).get("queues/last/z")  # The node has caught up once it answers.
    status, text = leader.probe(path)
    assert status == 200
    headings = collections.Counter(re.findall(r"^# (?:TYPE|HELP) \S+", text, re.M))
    assert [heading for heading, count in headings.items() if count > 1] == []

    rows = [sample for sample in parse_metrics(text) if "queue" in sample.labels]
    families = {}
    for name, run in itertools.groupby(rows, lambda sample: sample.name):
        assert name not in families, f"the rows of {name} are not together"
        assert f"# TYPE {name}" in headings
        families[name] = sorted(((row.labels["vhost"], row.labels["queue"]), row.value) for row in run)
        is_complete = [place for place, _ in families[name]] == EVERY_QUEUE
        assert is_complete, f"{name} has {len(families[name])} rows for {len(EVERY_QUEUE)} queues"
    assert {place: value for place, value in families[ready] if value} == DEPTHS
