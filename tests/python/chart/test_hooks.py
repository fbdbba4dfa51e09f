"""The upgrade hooks, and what their scripts decide when a stand-in for `warren` plays a cluster."""

import json
import os
import shutil
import subprocess

import pytest

from harness.helm_chart import CHART, env_of, helm, parse, render

NEW_IMAGE = "--set=image.tag=new"
STAND_IN = """#!/bin/sh
node=${WARREN_ADDRESS%%.*}
if [ "$2" = remove ]; then sed -i "/^$3 /d" warren-*; else cat "$node"; fi
"""
# As the first release prints it. Later ones add to the middle.
HEADLINE = "Cluster warren, term 2, as seen by node {} ({})"


def checksum(*options):
    return render(*options)["ConfigMap/warren-peers"]["data"]["pods"]


@pytest.fixture
def hook(tmp_path):
    """Runs a hook against nodes that are each up, down, frozen (not yet missed), unready or learner."""
    (tmp_path / "warren").write_text(STAND_IN)
    (tmp_path / "warren").chmod(0o755)

    def run(name, nodes, *options, **variables):
        nodes = dict(enumerate(nodes.split(), 1))
        rows = ["NODE  ROLE  REACHABLE  LAG  ALARMS  ADDRESS"]
        for node, state in nodes.items():
            role, reachable = "learner" if state == "learner" else "voter", "no" if state == "down" else "yes"
            rows.append(f"{node}  {role}  {reachable}  0  -  warren-{node}:25672")
        for node, state in nodes.items():
            if state not in ("down", "frozen"):
                headline = HEADLINE.format(node, "ready" if state == "up" else "not ready")
                (tmp_path / f"warren-{node}").write_text("\n".join([headline, *rows, ""]))

        pod = render(*options)[f"Job/warren-{name}"]["spec"]["template"]["spec"]
        env = env_of(pod) | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "TIMEOUT_SECONDS": "0"}
        env |= {"PRESENT_PODS": checksum()} | variables
        env = {name: value for name, value in env.items() if value is not None}
        command = pod["containers"][0]["command"]
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=30, check=False)
        assert not done.stderr
        return done

    return run


@pytest.mark.parametrize(
    ("nodes", "named"),
    [
        ("down up up", [1]),
        ("up down up", [2]),
        ("up frozen up", [2]),
        ("unready up up", [1]),
        ("up learner up", [2]),
        ("down up down up up", [1, 3]),
        ("up down up up down", [2]),
    ],
)
def test_pods_are_not_restarted_above_a_node_that_is_down(hook, nodes, named):
    options = (NEW_IMAGE, f"--set=replicas={len(nodes.split())}")
    done = hook("guard", nodes, *options)
    assert done.returncode == 1
    assert [node for node in range(1, 8) if f"Node {node} is down or not ready" in done.stdout] == named
    assert f"--set acceptOutage={checksum(*options)}" in done.stdout


@pytest.mark.parametrize(
    ("nodes", "replicas"),
    [
        pytest.param("up up up", 3, id="healthy"),
        pytest.param("up up down", 3, id="the first pod of a failed upgrade"),
        pytest.param("up up up unready down", 5, id="the highest two"),
        pytest.param("down down down", 3, id="in maintenance, or not installed"),
        pytest.param("down down unready", 3, id="no majority"),
        pytest.param("up up up", 5, id="growing"),
        pytest.param("up up up down up", 3, id="a node that leaves"),
    ],
)
def test_other_upgrades_go_ahead(hook, nodes, replicas):
    assert hook("guard", nodes, NEW_IMAGE, f"--set=replicas={replicas}").returncode == 0


def test_an_upgrade_that_restarts_no_pod_goes_ahead(hook):
    assert hook("guard", "down up up", "--set=replicas=5,dashboard.enabled=true").returncode == 0


def test_after_a_chart_that_left_no_checksum_pods_are_taken_to_restart(hook):
    assert hook("guard", "down up up", PRESENT_PODS=None).returncode == 1


def test_the_override_lets_one_change_through_or_all(hook):
    override = f"--set=acceptOutage={checksum(NEW_IMAGE)}"
    assert hook("guard", "down up up", NEW_IMAGE, override).returncode == 0
    assert hook("guard", "down up up", "--set=image.tag=newer", override).returncode == 1
    assert hook("guard", "down up up", "--set=image.tag=newer,acceptOutage=true").returncode == 0


@pytest.mark.parametrize(("nodes", "status"), [("up up down up up", 0), ("down up down up up", 1)])
def test_the_pod_at_which_an_upgrade_stopped_may_be_repaired_if_no_other_is_down(hook, nodes, status):
    assert hook("guard", nodes, NEW_IMAGE, "--set=replicas=5", LAST_REPLACED="3").returncode == status


@pytest.mark.parametrize(
    ("status", "pod"),
    [
        (None, ""),
        ({"currentRevision": "a", "updateRevision": "a", "updatedReplicas": 3}, ""),
        ({"currentRevision": "a", "updateRevision": "b"}, ""),
        ({"currentRevision": "a", "updateRevision": "b", "updatedReplicas": 2}, "2"),
    ],
)
def test_that_pod_is_read_from_the_live_stateful_set(tmp_path, status, pod):
    chart = shutil.copytree(CHART, tmp_path / "warren")
    live = json.dumps(json.dumps({"spec": {"replicas": 3}, "status": status} if status else {}))
    (chart / "templates/it.yaml").write_text(f'pod: {{{{ fromJson {live} | include "warren.lastReplaced" | quote }}}}')
    assert parse(helm("template", chart, "--show-only=templates/it.yaml")) == [{"pod": pod}]


def test_the_guard_runs_before_members_are_removed_and_never_stops_a_rollback():
    guard, shrink = (render()[f"Job/warren-{name}"]["metadata"]["annotations"] for name in ("guard", "shrink"))
    assert guard["helm.sh/hook"] == "pre-upgrade"
    assert int(guard["helm.sh/hook-weight"]) < int(shrink.get("helm.sh/hook-weight", 0))


def test_the_guard_reads_the_checksum_of_the_release_that_it_replaces():
    env = env_of(render()["Job/warren-guard"]["spec"]["template"]["spec"])
    assert env["PRESENT_PODS"] == {"configMapKeyRef": {"name": "warren-peers", "key": "pods", "optional": True}}
    assert env["NEW_PODS"] == checksum()


@pytest.mark.parametrize("value", ["maintenance=true", "replicas=1"])
def test_there_is_no_guard_where_service_stops_in_any_case(value):
    assert "Job/warren-guard" not in render(f"--set={value}")


def test_values_reused_from_a_chart_without_the_override_leave_the_guard_on(hook):
    assert hook("guard", "down up up", NEW_IMAGE, "--set=acceptOutage=null").returncode == 1


def test_shrinking_removes_the_highest_nodes_first(hook):
    done = hook("shrink", "up up up up down")
    assert (done.returncode, done.stdout.splitlines()[:2]) == (0, ["Removed node 5.", "Removed node 4."])


def test_shrinking_is_refused_while_a_node_that_stays_is_down(hook):
    done = hook("shrink", "up down up up up")
    assert done.returncode == 1 and "node 2 would stay" in done.stdout
