"""An import of thousands of items takes many entries, and is still all or nothing."""

import concurrent.futures

import pytest

from harness.amqp_bulk import BulkClient, numbered, publish
from harness.cluster import wait_until
from harness.entries import applied_index, oversized_entries, wait_applied
from harness.http_client import EVERYTHING, Http, rabbitmq_hash

QUEUES = numbered("q", 3000)
USERS = numbered("user", 500)
SECTIONS = ["vhosts", "users", "permissions", "policies", "exchanges", "queues", "bindings"]
ABSENT = dict.fromkeys(SECTIONS, 0)


def binding(vhost, queue):
    return {"vhost": vhost, "source": "events", "destination": queue, "destination_type": "queue", "routing_key": queue}


def tenant(vhost):
    """A new virtual host with all that is in it, and users who are named after it."""
    users = [f"{vhost}.{name}" for name in USERS]
    return {
        "vhosts": [{"name": vhost}],
        "users": [{"name": name, "password_hash": rabbitmq_hash(name), "tags": ["management"]} for name in users],
        "permissions": [{"vhost": vhost, "user": name, **EVERYTHING} for name in ["guest", *users]],
        "policies": [{"vhost": vhost, "name": "cap", "pattern": "^q", "definition": {"max-length": 1}}],
        "exchanges": [{"vhost": vhost, "name": "events", "type": "direct", "durable": True}],
        "queues": [{"vhost": vhost, "name": name, "durable": True} for name in QUEUES],
        "bindings": [binding(vhost, name) for name in QUEUES],
    }


def sizes(definitions):
    return {section: len(definitions[section]) for section in SECTIONS}


def exported_sizes(node, vhost):
    """How many items of that tenant the node has in each section."""

    def is_tenants(item):
        return item.get("vhost", item.get("name")).partition(".")[0] == vhost

    exported = Http(node).get("definitions")
    return {section: sum(map(is_tenants, exported[section])) for section in SECTIONS}


def assert_last_items_work(node, vhost):
    user = f"{vhost}.{USERS[-1]}"
    assert Http(node, (user, user)).get("queues/{}/{}", vhost, QUEUES[-1])["policy"] == "cap"
    with BulkClient(node, vhost) as client:
        client.run([publish(QUEUES[-1], exchange="events")] * 2)
        assert client.depth(QUEUES[-1]) == 1


@pytest.mark.usefixtures("within_budget")
def test_a_bad_last_item_keeps_thousands_of_others_out(cluster, admin):
    before = admin.get("definitions")
    definitions = tenant("refused")
    definitions["bindings"].append(binding("refused", "no-such-queue"))

    assert "no-such-queue" in admin.send("POST", "definitions", body=definitions).refusal(400)

    assert [exported_sizes(node, "refused") for node in cluster.nodes] == [ABSENT] * 3
    admin.post("definitions", body={})
    assert admin.get("definitions") == before, "the next import took in what was left of the refused one"


@pytest.mark.usefixtures("within_budget")
def test_a_large_import_is_whole_on_every_node_when_the_call_returns(cluster, admin):
    definitions = tenant("accepted")

    admin.post("definitions", body=definitions)

    for node in cluster.nodes:
        assert_last_items_work(node, "accepted")
    assert exported_sizes(cluster.others(admin.node)[0], "accepted") == sizes(definitions)


@pytest.mark.parametrize("progress", [0.2, 0.8], ids=["early", "late"])
def test_an_import_is_whole_or_absent_after_all_nodes_are_killed_during_it(make_cluster, progress):
    cluster = make_cluster()
    node = cluster.leader()
    admin = Http(node)
    # An import of the same size tells how many entries one takes.
    start = applied_index(node)
    admin.post("definitions", body=tenant("rehearsal"))
    end = applied_index(node)
    assert end - start > 2, "the import is too small to be caught half way"
    admin.delete("vhosts/rehearsal")
    wait_until(lambda: node.metric("warren_replica_queues") == 0, "the rehearsal's queues to go")

    definitions = tenant("interrupted")
    whole = sizes(definitions)
    kill_at = applied_index(node) + max(1, round(progress * (end - start)))
    with concurrent.futures.ThreadPoolExecutor() as pool:
        call = pool.submit(admin.post, "definitions", body=definitions)
        wait_applied(node, kill_at, unless=call.done)
        cluster.kill()
    allowed = [whole, ABSENT] if call.exception() else [whole]
    cluster.start()

    # An empty import goes behind whatever is left of the other, and must not be held up by it for good.
    admin.post("definitions", body={})
    outcome = wait_until(
        lambda: (found := exported_sizes(node, "interrupted")) in allowed and found, f"the import to be in {allowed}"
    )
    assert exported_sizes(cluster.others(node)[0], "interrupted") == outcome
    if outcome == ABSENT:
        admin.post("definitions", body=definitions)
    assert_last_items_work(node, "interrupted")
    assert oversized_entries(node) == 0
