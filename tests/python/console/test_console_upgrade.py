"""What a person sees of an unfinished upgrade, and how they finish it."""

import tarfile

import pytest
from playwright.sync_api import expect

from harness.cluster import FIXTURES
from harness.http_client import Http, assert_has


@pytest.fixture
def upgraded_node(make_cluster, tmp_path):
    """This build, on data of version 1."""
    with tarfile.open(FIXTURES / "format-1.tar.gz") as tar:
        tar.extractall(tmp_path, filter="data")
    cluster = make_cluster(nodes=1, start=False)
    [node] = cluster.nodes
    node.env["WARREN__NODE__DATA_DIR"] = str(tmp_path / "data")
    cluster.start()
    return node


def rollback_notice(tab):
    return tab.main.get_by_role("alert").filter(has_text="A rollback is still possible")


def test_a_rollback_is_possible_until_an_administrator_finishes_the_upgrade(upgraded_node, new_tab):
    tab, api = new_tab, Http(upgraded_node)
    [before] = api.get("nodes")
    tab.open(upgraded_node)
    tab.log_in()
    expect(rollback_notice(tab)).to_contain_text("Every node runs the new build")
    expect(tab.card("Nodes")).to_contain_text("Cluster version 1 · rollback possible")
    expect(tab.card("Nodes").get_by_role("cell", name=before["warren_version"], exact=True)).to_be_visible()

    tab.button("Finish upgrade").click()
    expect(tab.dialog).to_contain_text("no node can be rolled back")
    expect(tab.button("Cancel")).to_be_focused()
    tab.submit("Cancel")
    assert_has(api.get("overview"), cluster_version=1, rollback_possible=True)

    tab.confirm("Finish upgrade", "Finish upgrade")
    expect(tab.card("Nodes")).to_contain_text(f"Cluster version {before['newest_version']} · no rollback")
    expect(rollback_notice(tab)).to_have_count(0)
    assert_has(api.get("overview"), cluster_version=before["newest_version"], rollback_possible=False)


def test_a_monitor_sees_which_nodes_hold_the_upgrade_up_and_cannot_finish_it(upgraded_node, new_tab):
    tab, api = new_tab, Http(upgraded_node)
    api.put("users/watcher", body={"password": "secret", "tags": "monitoring"})
    [own] = api.get("nodes")
    old = own | {"name": "warren@node-2", "role": "voter", "warren_version": "0.1.0", "newest_version": 1}
    unseen = old | {"name": "warren@node-3", "running": False, "warren_version": None, "newest_version": None}
    tab.page.route("**/api/nodes*", lambda route: route.fulfill(json=[own, old, unseen]))
    # Too narrow for the minor columns.
    tab.page.set_viewport_size({"width": 600, "height": 900})
    tab.open(upgraded_node)
    tab.log_in(("watcher", "secret"))

    expect(rollback_notice(tab)).to_contain_text("Still to upgrade: warren@node-2. To start or remove: warren@node-3.")
    for build in (own["warren_version"], "0.1.0", "unknown"):
        expect(tab.card("Nodes").get_by_role("cell", name=build, exact=True)).to_be_visible()
    expect(tab.card("Nodes").get_by_role("columnheader", name="Uptime")).to_be_hidden()
    expect(tab.button("Finish upgrade")).to_have_count(0)
