"""What each value changes."""

import base64
import json
import re
import tomllib

import pytest

from harness.cluster import REPOSITORY
from harness.helm_chart import CHART, EVERY_OPTION, env_of, helm, notes, parse, render

TLS = "--set=tls.existingSecret=my-tls"
GROUPS = "--set=cluster.replicas=3"


def secrets_by_directory(pod_spec):
    volumes = {volume["name"]: volume["secret"]["secretName"] for volume in pod_spec["volumes"] if "secret" in volume}
    mounts = pod_spec["containers"][0]["volumeMounts"]
    return {mount["mountPath"]: volumes[mount["name"]] for mount in mounts if mount["name"] in volumes}


def secret_behind(variable, pod):
    return secrets_by_directory(pod["spec"])[env_of(pod["spec"])[variable].rpartition("/")[0]]


@pytest.mark.parametrize("replicas", [1, 5, 7, 9])
def test_scaling_changes_the_peers_and_restarts_no_pod(replicas):
    release = render(f"--set=replicas={replicas}")
    assert len(release["ConfigMap/warren-peers"]["data"]["peers"].split(",")) == replicas
    assert env_of(release["Job/warren-shrink"]["spec"]["template"]["spec"])["REPLICAS"] == str(replicas)
    assert ("PodDisruptionBudget/warren" in release) == (replicas > 1)
    assert release.pod == render().pod


@pytest.mark.parametrize("replicas", [4, 6, 100])
def test_with_groups_any_size_will_do_and_scaling_restarts_no_pod(replicas):
    release = render(GROUPS, f"--set=replicas={replicas}")
    peers = release["ConfigMap/warren-peers"]["data"]["peers"].split(",")
    assert [peer.partition("=")[0] for peer in peers] == [str(node) for node in range(1, replicas + 1)]
    assert release.pod == render(GROUPS).pod


@pytest.mark.parametrize("values", ["replicas=9", "replicas=9,cluster.replicas=5", "replicas=100,cluster.replicas=3"])
def test_no_eviction_takes_a_second_pod_since_any_virtual_host_may_have_three_replicas(values):
    budget = render(f"--set={values}")["PodDisruptionBudget/warren"]["spec"]
    assert (budget["maxUnavailable"], budget["unhealthyPodEvictionPolicy"]) == (1, "IfHealthyBudget")


@pytest.mark.parametrize("rate", ["32 MiB", 100_000_000])
def test_groups_are_set_only_on_request_since_an_older_image_refuses_them(tmp_path, rate):
    values = tmp_path / "values.json"
    values.write_text(json.dumps({"cluster": {"replicas": 3, "groups": 24, "moveRate": rate}}))
    env = render(f"--values={values}").env
    assert {name: env[name] for name in env.keys() - render().env.keys()} == {
        "WARREN__CLUSTER__REPLICAS": "3",
        "WARREN__CLUSTER__GROUPS": "24",
        "WARREN__CLUSTER__MOVE_RATE": str(rate),
        "WARREN__NODE__ZONE": {"fieldRef": {"fieldPath": "metadata.labels['topology.kubernetes.io/zone']"}},
    }


def test_the_zone_may_come_from_another_field_or_from_none():
    field = "metadata.annotations['example.com/zone']"
    env = render(f"--set-literal=cluster.zoneFrom={field}").env
    assert env["WARREN__NODE__ZONE"] == {"fieldRef": {"fieldPath": field}}
    assert "WARREN__NODE__ZONE" not in render(GROUPS, "--set=cluster.zoneFrom=none").env


@pytest.mark.parametrize(
    ("values", "warning"), [("replicas=9", "stored on all 9 nodes"), ("cluster.replicas=1", "has no second copy")]
)
def test_the_notes_warn_of_too_many_copies_and_of_too_few(values, warning):
    assert warning in notes(f"--set={values}")
    assert warning not in notes(GROUPS, "--set=replicas=9")


def test_members_are_removed_before_an_upgrade_or_a_rollback_deletes_their_pods():
    hooks = render()["Job/warren-shrink"]["metadata"]["annotations"]["helm.sh/hook"].split(",")
    assert {"pre-upgrade", "pre-rollback"} <= set(hooks)


def test_with_an_existing_secret_every_rendering_is_the_same():
    options = ("--set=auth.existingSecret=mine", *EVERY_OPTION)
    assert helm("template", CHART, *options) == helm("template", CHART, *options)
    release = render(*options)
    assert "Secret/warren-auth" not in release
    assert secret_behind("WARREN__CLUSTER__SECRET_FILE", release.pod) == "mine"
    assert {secret_behind("WARREN_PASSWORD_FILE", pod) for pod in release.all_pods} == {"mine"}


def test_settings_are_in_the_pod_template_so_that_a_change_rolls_the_pods():
    settings = {
        "limits": {"message_size": 33554432, "memory": "1.5 GiB"},
        "amqp": {"product": "RabbitMQ"},
        "grpc": {"tls": False},
        "cluster": {"name": "a: b"},
    }
    env = render(f"--set-json=settings={json.dumps(settings)}").env
    assert {name: value for name, value in env.items() if render().env.get(name) != value} == {
        "WARREN__LIMITS__MESSAGE_SIZE": "33554432",
        "WARREN__LIMITS__MEMORY": "1.5 GiB",
        "WARREN__AMQP__PRODUCT": "RabbitMQ",
        "WARREN__GRPC__TLS": "false",
        "WARREN__CLUSTER__NAME": "a: b",
    }


def test_timeouts_and_scrubbing_are_set_only_on_request_since_an_older_image_refuses_them():
    timeouts = ("heartbeat_interval", "election_timeout", "node_timeout", "stall_timeout", "slow_leader_delay")
    settings = {f"cluster.{key}": "500ms" for key in timeouts}
    settings |= {"limits.idle_timeout": "2m", "storage.scrub_pause": "1h 30m", "storage.scrub_rate": "8 MiB"}
    variables = {f"WARREN__{key.replace('.', '__').upper()}": value for key, value in settings.items()}
    assert variables.items() <= render(*(f"--set=settings.{k}={v}" for k, v in settings.items())).env.items()
    assert not variables.keys() & render(*EVERY_OPTION).env.keys()


def test_every_documented_setting_is_made_by_the_chart_or_open_to_the_user():
    page = (REPOSITORY / "docs/configuration.md").read_text()
    keys = re.findall(r"^\| `([\w.]+)` \| (?:`WARREN__|Only in the file)", page, re.M)
    documented = {f"WARREN__{key.replace('.', '__').upper()}" for key in keys}
    sections = json.loads((CHART / "values.schema.json").read_text())["properties"]["settings"]["properties"]
    allowed = {f"WARREN__{name}__{key}".upper() for name, section in sections.items() for key in section["properties"]}
    made = {name for name in render(*EVERY_OPTION).env if name.startswith("WARREN__")}
    in_file = tomllib.loads(render(*EVERY_OPTION).pod["metadata"]["annotations"]["warren/settings"])["auth"]
    made |= {f"WARREN__AUTH__{name}__{key}".upper() for name, section in in_file.items() for key in section}
    given_as_files = {"WARREN__CLUSTER__SECRET", "WARREN__CLUSTER__OTHER_SECRET", "WARREN__AUTH__DEFAULT_PASSWORD"}
    assert made | allowed == documented - given_as_files
    assert made & allowed == {"WARREN__CLUSTER__NAME", "WARREN__TLS__CLIENT_CA"}


def test_definitions_are_mounted_and_a_change_rolls_the_pods():
    text = '\ufeff{\r\n"queues": [{"name": "{{ é }}"}]}'
    release = render(f"--set-literal=definitions.json={text}")
    secret = release[f"Secret/{secret_behind('WARREN__DEFINITIONS__FILE', release.pod)}"]
    assert base64.b64decode(secret["data"]["definitions.json"]).decode() == text
    assert release.pod != render("--set-literal=definitions.json={}").pod


def test_definitions_may_come_from_an_existing_secret():
    release = render("--set=definitions.existingSecret=mine")
    assert secret_behind("WARREN__DEFINITIONS__FILE", release.pod) == "mine"
    assert "Secret/warren-definitions" not in release


def test_a_certificate_serves_clients_nodes_and_jobs():
    release = render(TLS)
    for setting in "TLS__CERTIFICATE", "TLS__KEY", "CLUSTER__TLS_CERTIFICATE", "CLUSTER__TLS_KEY", "CLUSTER__TLS_CA":
        assert secret_behind(f"WARREN__{setting}", release.pod) == "my-tls"
    assert {secret_behind("WARREN_TLS_CA", pod) for pod in release.all_pods} == {"my-tls"}
    assert "WARREN__CLUSTER__TLS_CA" not in render(TLS, "--set=tls.betweenNodes=false").env


def test_closing_plain_amqp_takes_it_out_of_the_service_the_policy_and_the_notes():
    options = (TLS, "--set=settings.amqp.plain=false")
    release, text = render(*options), notes(*options)
    allowed = {port["port"] for rule in release["NetworkPolicy/warren"]["spec"]["ingress"] for port in rule["ports"]}
    assert {port["port"] for port in release["Service/warren"]["spec"]["ports"]} == {5671, 15672, 50051}
    assert allowed & {5671, 5672} == {5671}
    assert "amqps://" in text and "amqp://" not in text


def test_probes_and_scrapes_follow_the_metrics_port_to_tls():
    release = render(TLS, "--set=settings.metrics.tls=true,serviceMonitor.enabled=true")
    probes = [release.container[f"{probe}Probe"] for probe in ("startup", "liveness", "readiness")]
    [endpoint] = release["ServiceMonitor/warren"]["spec"]["endpoints"]
    assert {probe["httpGet"]["scheme"] for probe in probes} == {"HTTPS"}
    assert (endpoint["scheme"], endpoint["tlsConfig"]["ca"]["secret"]["name"]) == ("https", "my-tls")


def test_cert_manager_is_asked_for_the_names_and_usages_that_nodes_need():
    release = render(*EVERY_OPTION)
    certificate = release["Certificate/warren"]["spec"]
    assert certificate["secretName"] == secret_behind("WARREN__TLS__KEY", release.pod)
    assert {"warren.shop.svc.cluster.local", "*.warren-nodes.shop.svc.cluster.local"} <= set(certificate["dnsNames"])
    assert {"server auth", "client auth"} <= set(certificate["usages"])


def test_the_ingress_leads_to_the_console():
    [rule] = render(*EVERY_OPTION)["Ingress/warren"]["spec"]["rules"]
    assert rule["host"] == "console.example.com"
    assert rule["http"]["paths"][0]["backend"]["service"] == {"name": "warren", "port": {"name": "http"}}


def test_each_node_is_scraped_through_the_headless_service_alone():
    release = render("--set=serviceMonitor.enabled=true,serviceMonitor.perQueue=true")
    monitor = release["ServiceMonitor/warren"]["spec"]
    wanted = monitor["selector"]["matchLabels"].items()
    services = [name for name in release if name.startswith("Service/")]
    assert [name for name in services if wanted <= release[name]["metadata"]["labels"].items()] == [
        "Service/warren-nodes"
    ]
    assert [endpoint["path"] for endpoint in monitor["endpoints"]] == ["/metrics", "/metrics/detailed"]


def test_the_packaged_chart_has_the_alerts_and_the_dashboard_of_deploy(tmp_path):
    helm("package", CHART, "--destination", tmp_path)
    [package] = tmp_path.iterdir()
    shown = ("--show-only=templates/prometheusrule.yaml", "--show-only=templates/dashboard.yaml")
    rule, dashboard = parse(helm("template", package, *EVERY_OPTION, "--set=backup.enabled=false", *shown))
    assert [rule["spec"]] == parse((REPOSITORY / "deploy/prometheus/alerts.yaml").read_text())
    assert dashboard["data"] == {"warren.json": (REPOSITORY / "deploy/grafana/warren.json").read_text()}


def test_a_list_of_clients_still_lets_the_charts_jobs_in():
    apps = {"namespaceSelector": {"matchLabels": {"team": "shop"}}}
    release = render(f"--set-json=networkPolicy.clientsFrom={json.dumps([apps])}")
    [rule] = [rule for rule in release["NetworkPolicy/warren"]["spec"]["ingress"] if {"port": 50051} in rule["ports"]]
    own, given = rule["from"]
    assert given == apps
    assert all(
        own["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items() for pod in release.all_pods
    )


def test_spreading_can_be_required_or_left_out():
    required = render("--set=spread.nodes=required,spread.zones=required").pod["spec"]
    assert list(required["affinity"]["podAntiAffinity"]) == ["requiredDuringSchedulingIgnoredDuringExecution"]
    assert required["topologySpreadConstraints"][0]["whenUnsatisfiable"] == "DoNotSchedule"
    left_out = render("--set=spread.nodes=none,spread.zones=none").pod["spec"]
    assert not {"affinity", "topologySpreadConstraints"} & set(left_out)


def test_in_maintenance_pods_keep_their_settings_and_run_no_broker():
    container = render("--set=maintenance=true").container
    assert container["command"][0] == "sh" and not [key for key in container if key.endswith("Probe")]
    assert container["env"] == render().container["env"]


@pytest.mark.parametrize("release", ["a" * 53, "v1.2", "true"])
def test_an_awkward_release_name_gives_names_and_labels_that_kubernetes_takes(release):
    for each in render(release=release).values():
        assert re.fullmatch("[a-z]([-a-z0-9]{0,61}[a-z0-9])?", each["metadata"]["name"])
        assert each["metadata"]["labels"]["app.kubernetes.io/instance"] == release


def test_the_secret_for_links_is_mounted_whole_and_no_policy_keeps_them_from_dialling_out():
    release = render("--set=links.existingSecret=far-brokers")
    assert secrets_by_directory(release.pod["spec"])["/etc/warren/links"] == "far-brokers"
    assert {"name": "links", "secret": {"secretName": "far-brokers"}} in release.pod["spec"]["volumes"]
    assert release["NetworkPolicy/warren"]["spec"]["policyTypes"] == ["Ingress"]
    assert "/etc/warren/links" not in secrets_by_directory(render().pod["spec"])
