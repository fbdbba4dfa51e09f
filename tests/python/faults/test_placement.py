"""Where groups are put, and how they move as nodes join, leave and lose their disks."""

import signal
from collections import Counter

import pytest

from harness.cluster import NodeOptions, peer_list
from harness.groups import add_tenant, backlog_of, data_groups, holders, wait_down, wait_groups
from harness.grpc_client import Code, api_of, fails
from harness.http_client import Http, names
from harness.node_commands import refused, succeeds, wait_voters
from harness.queue_contents import messages

BACKLOG = messages("backlog", 20, 1000)
THREE_REPLICAS = {"WARREN__CLUSTER__REPLICAS": "3"}
TENANTS = [f"tenant-{number}" for number in range(4)]


def add_tenants(node):
    for vhost in TENANTS:
        add_tenant(node, vhost, None, BACKLOG)


def assert_tenants_whole(node):
    for vhost in TENANTS:
        assert backlog_of(node, vhost) == BACKLOG


def loads(groups):
    return Counter(node for group in groups for node in group.nodes)


def stored_groups(node):
    return {int(path.name.split("-")[1].removeprefix("g")) for path in node.data_dir.glob("state-g*")}


def test_a_bad_number_of_replicas_is_refused_with_the_reason_on_every_front(cluster):
    node = cluster.nodes[0]
    admin = Http(node)
    for replicas, reason in [(0, "at least 1"), (2, "must be odd"), (5, "5 is more than 3")]:
        assert reason in admin.send("PUT", "vhosts/new", body={"replicas": replicas}).refusal(400)
        definitions = {"vhosts": [{"name": "new", "replicas": replicas}]}
        assert reason in admin.send("POST", "definitions", body=definitions).refusal(400)
        assert reason in node.run("vhost", "set", "new", "--replicas", str(replicas)).stderr
        with api_of(node) as api, fails(Code.INVALID_ARGUMENT, reason):
            api.PutVhost(vhost={"name": "new", "replicas": replicas})
    for replicas in [-1, 1.5, "many", 1 << 40]:
        admin.send("PUT", "vhosts/new", body={"replicas": replicas}).refusal(400)
    assert names(admin.get("vhosts")) == ["/"]
    assert data_groups(node) == []

    admin.put("vhosts/new", body={"replicas": 1})
    assert "cannot be changed" in admin.send("PUT", "vhosts/new", body={"replicas": 3}).refusal(400)
    admin.put("vhosts/new", body={"description": "the same replicas"})
    assert admin.get("vhosts/new")["replicas"] == 1


def test_without_a_number_of_replicas_a_virtual_host_is_on_every_node(cluster):
    admin = Http(cluster.nodes[0])
    admin.put("vhosts/new")
    shown = admin.get("vhosts/new")
    assert (shown["group"], len(shown["cluster_state"])) == (0, 3)


def test_definitions_carry_the_replicas_to_another_cluster(cluster, make_cluster):
    add_tenant(cluster.nodes[0], "one", 1, [])
    add_tenant(cluster.nodes[0], "three", 3, [])
    definitions = Http(cluster.nodes[1]).get("definitions")
    cluster.kill()

    admin = Http(make_cluster().nodes[0])
    admin.post("definitions", body=definitions)
    assert {vhost["name"]: vhost["replicas"] for vhost in admin.get("vhosts")} == {"/": None, "one": 1, "three": 3}
    assert admin.get("definitions")["queues"] == definitions["queues"] != []


def test_an_import_that_one_group_refuses_changes_no_group(cluster):
    admin = Http(cluster.nodes[0])
    for vhost in ("one", "two"):
        add_tenant(cluster.nodes[0], vhost, 1, [])
    binding = {"vhost": "two", "source": "missing", "destination": "backlog", "destination_type": "queue"}
    definitions = {
        "users": [{"name": "new", "password": "secret", "tags": ""}],
        "queues": [{"vhost": "one", "name": "new", "durable": True}],
        "bindings": [binding | {"routing_key": ""}],
    }
    assert "missing" in admin.send("POST", "definitions", body=definitions).refusal(400)
    assert names(admin.get("queues")) == ["backlog", "backlog"]
    assert names(admin.get("users")) == ["guest"]


def test_many_virtual_hosts_share_a_bounded_pool_of_groups(make_cluster):
    node = make_cluster(3, THREE_REPLICAS | {"WARREN__CLUSTER__GROUPS": "4"}).nodes[0]
    admin = Http(node)
    admin.post("definitions", body={"vhosts": [{"name": f"tenant-{number}"} for number in range(199)]})
    assert [group["vhosts"] for group in admin.get("groups")] == [0, 50, 50, 50, 50]


def test_replicas_are_in_different_zones_and_leaders_on_different_nodes(make_cluster):
    zones = dict(enumerate("aabbc", start=1))
    cluster = make_cluster([NodeOptions(env={"WARREN__NODE__ZONE": zone}) for zone in zones.values()], THREE_REPLICAS)
    add_tenants(cluster.nodes[0])

    def are_spread(groups):
        in_three_zones = all({zones[node] for node in group.nodes} == set("abc") for group in groups)
        return in_three_zones and max(Counter(group.leader for group in groups).values()) <= 2

    wait_groups(cluster.nodes[0], "be spread", are_spread)
    assert [node["zone"] for node in Http(cluster.nodes[0]).get("nodes")] == list(zones.values())


def test_new_nodes_take_their_share_and_removed_ones_give_theirs_up(make_cluster, load):
    cluster = make_cluster(5, THREE_REPLICAS, start=False)
    first, added = cluster.nodes[:3], cluster.nodes[3:]
    for node in first:
        node.env["WARREN__CLUSTER__PEERS"] = peer_list(first)
        node.start()
    wait_voters(first)
    add_tenants(first[0])
    ledger = load(first)

    cluster.start()
    groups = wait_groups(first[0], "be even", lambda groups: loads(groups) == dict.fromkeys(range(1, 6), 3))
    ledger.add(added)
    for node in cluster.nodes:
        wait_groups(
            node, "leave no files", lambda _, n=node: stored_groups(n) == {g.id for g in groups if n.id in g.nodes}
        )

    staying = [first[2], *added]
    for node in first[:2]:
        succeeds(added[0], "cluster", "remove", str(node.id))
        node.wipe()
    assert loads(wait_groups(added[0], "be whole")) == dict.fromkeys([3, 4, 5], 5)
    ledger.settle(staying)
    ledger.assert_undisturbed(staying)
    assert_tenants_whole(added[0])


def test_each_wiped_node_heals_every_group(make_cluster, load):
    cluster = make_cluster(4, THREE_REPLICAS)
    add_tenants(cluster.nodes[0])
    ledger = load(cluster.nodes)
    for node in cluster.nodes:
        node.wipe()
        node.start()
        node.wait_ready()
        wait_groups(node, "heal")
    ledger.settle(cluster.nodes)
    assert_tenants_whole(cluster.nodes[0])


def test_the_only_replica_of_a_group_moves_before_its_node_is_removed(cluster):
    add_tenant(cluster.nodes[0], "alone", 1, BACKLOG)
    (holder,) = holders(cluster, "alone")
    other = cluster.others(holder)[0]
    wait_groups(other, "be whole, as that node sees them", lambda groups: groups)
    succeeds(other, "cluster", "remove", str(holder.id))
    holder.wipe()
    assert backlog_of(other, "alone") == BACKLOG


def test_a_node_is_not_removed_while_a_group_on_it_has_no_majority(cluster):
    add_tenant(cluster.nodes[0], "alone", 1, BACKLOG)
    (holder,) = holders(cluster, "alone")
    other = cluster.others(holder)[0]
    holder.kill(signal.SIGTERM)
    wait_down(other, "alone")

    assert "no majority to move it" in refused(other, "cluster", "remove", str(holder.id), status=6)
    assert not any(node["leaving"] for node in Http(other).get("nodes"))
    cluster.start()
    assert holders(cluster, "alone") == [holder]
    assert backlog_of(other, "alone") == BACKLOG


@pytest.mark.parametrize(
    ("setting", "value", "reason"),
    [("REPLICAS", "2", "must be odd"), ("REPLICAS", "5", "5 is more than 3"), ("GROUPS", "0", "must be 1 to 256")],
)
def test_a_node_does_not_start_with_a_bad_setting(setting, value, reason, make_cluster):
    node = make_cluster(3, {f"WARREN__CLUSTER__{setting}": value}, start=False).nodes[0]
    done = node.run("serve")
    assert done.returncode != 0 and reason in done.stderr


@pytest.mark.parametrize("zone", ["", "1", "true"])
def test_any_text_is_a_zone(zone, make_cluster):
    (node,) = make_cluster(1, {"WARREN__NODE__ZONE": zone}).nodes
    assert Http(node).get("nodes")[0]["zone"] == (zone or None)
