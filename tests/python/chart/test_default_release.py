"""What `helm install` makes with no values."""

import base64
import tomllib

import pytest

from harness.cluster import REPOSITORY
from harness.helm_chart import CHART, EVERY_OPTION, helm, notes, parse, render


def selects(selector, pod):
    return selector.items() <= pod["metadata"]["labels"].items()


@pytest.mark.parametrize("options", [(), EVERY_OPTION], ids=["defaults", "every option"])
def test_the_chart_passes_a_strict_lint(options):
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, *options)


def test_the_image_is_that_of_this_version():
    version = tomllib.loads((REPOSITORY / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    [compose] = parse((REPOSITORY / "deploy/compose.yaml").read_text())
    assert render().container["image"] == f"warren:{version}"
    assert {node["image"] for node in compose["services"].values()} == {f"${{WARREN_IMAGE:-warren:{version}}}"}


def test_it_needs_no_operator_and_no_rights_in_kubernetes():
    assert set(render()) == {
        "StatefulSet/warren",
        "Service/warren",
        "Service/warren-nodes",
        "ConfigMap/warren-peers",
        "Secret/warren-auth",
        "PodDisruptionBudget/warren",
        "NetworkPolicy/warren",
        "Job/warren-guard",
        "Job/warren-shrink",
        "Pod/warren-test",
    }
    assert not any(pod["spec"]["automountServiceAccountToken"] for pod in render().all_pods)


def test_three_pods_start_together_and_find_each_other_before_they_are_ready():
    pods, nodes = render()["StatefulSet/warren"]["spec"], render()["Service/warren-nodes"]["spec"]
    assert (pods["replicas"], pods["podManagementPolicy"], pods["serviceName"]) == (3, "Parallel", "warren-nodes")
    assert (nodes["clusterIP"], nodes["publishNotReadyAddresses"]) == ("None", True)


def test_a_nodes_number_is_that_of_its_pod():
    assert render()["StatefulSet/warren"]["spec"]["ordinals"] == {"start": 1}
    assert "apps.kubernetes.io/pod-index" in render().env["WARREN__NODE__ID"]["fieldRef"]["fieldPath"]
    assert render()["ConfigMap/warren-peers"]["data"]["peers"].split(",") == [
        f"{node}=warren-{node}.warren-nodes.shop.svc.cluster.local:25672" for node in (1, 2, 3)
    ]


def test_the_data_is_on_a_claim_that_outlives_its_pod():
    pods = render()["StatefulSet/warren"]["spec"]
    [claim] = pods["volumeClaimTemplates"]
    mount = {"name": claim["metadata"]["name"], "mountPath": render().env["WARREN__NODE__DATA_DIR"]}
    assert mount in render().container["volumeMounts"]
    assert "persistentVolumeClaimRetentionPolicy" not in pods


def test_clients_reach_only_ready_pods_and_not_the_peer_port():
    service = render()["Service/warren"]["spec"]
    listening = {port["name"]: port["containerPort"] for port in render().container["ports"]}
    assert "publishNotReadyAddresses" not in service
    assert {port["port"]: listening[port["targetPort"]] for port in service["ports"]} == {
        port: port for port in (5672, 15672, 50051)
    }


def test_selectors_take_the_brokers_and_not_the_jobs():
    release = render()
    selectors = [release[name]["spec"]["selector"] for name in ("Service/warren", "Service/warren-nodes")]
    selectors += [
        release[f"{kind}/warren"]["spec"]["selector"]["matchLabels"] for kind in ("StatefulSet", "PodDisruptionBudget")
    ]
    selectors += [release["NetworkPolicy/warren"]["spec"]["podSelector"]["matchLabels"]]
    for selector in selectors:
        assert [selects(selector, pod) for pod in release.all_pods] == [True, False, False, False]


def test_only_readiness_depends_on_other_nodes():
    paths = [render().container[f"{probe}Probe"]["httpGet"]["path"] for probe in ("startup", "liveness", "readiness")]
    assert paths == ["/livez", "/livez", "/readyz"]


def test_every_pod_is_restricted_and_has_a_memory_limit():
    for pod in render().all_pods:
        spec, [container] = pod["spec"], pod["spec"]["containers"]
        assert spec["enableServiceLinks"] is False
        assert spec["securityContext"]["runAsNonRoot"]
        assert spec["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
        assert container["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }
        assert container["resources"]["limits"]["memory"] == container["resources"]["requests"]["memory"]


def test_only_brokers_may_reach_the_peer_port():
    rules = render()["NetworkPolicy/warren"]["spec"]["ingress"]
    assert all(rule["ports"] for rule in rules)
    [peers] = [rule for rule in rules if {"port": 25672} in rule["ports"]]
    assert peers["from"] == [{"podSelector": render()["StatefulSet/warren"]["spec"]["selector"]}]


def test_pods_are_spread_out_and_drained_one_at_a_time():
    spec = render().pod["spec"]
    [nodes] = spec["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
    [zones] = spec["topologySpreadConstraints"]
    assert nodes["podAffinityTerm"]["topologyKey"] == "kubernetes.io/hostname"
    assert (zones["topologyKey"], zones["whenUnsatisfiable"]) == ("topology.kubernetes.io/zone", "ScheduleAnyway")
    assert render()["PodDisruptionBudget/warren"]["spec"]["maxUnavailable"] == 1


def test_secrets_are_random_and_can_be_neither_replaced_nor_uninstalled():
    secret, another = render()["Secret/warren-auth"], render("--set=replicas=5")["Secret/warren-auth"]
    values = {
        base64.b64decode(each["data"][key]) for each in (secret, another) for key in ("password", "cluster-secret")
    }
    assert len(values) == 4 and min(map(len, values)) >= 32
    assert secret["immutable"]
    assert secret["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}
    assert render().env["WARREN__AUTH__DEFAULT_USER"] == "admin"


def test_the_notes_say_how_to_connect():
    text = notes()
    assert "amqp://admin:PASSWORD@warren.shop.svc.cluster.local:5672" in text
    assert "kubectl --namespace shop get secret warren-auth" in text


def test_helm_3_and_helm_4_render_the_same():
    options = ("template", CHART, "--set=auth.existingSecret=mine", *EVERY_OPTION)
    assert parse(helm(*options, program="helm3")) == parse(helm(*options, program="helm"))
