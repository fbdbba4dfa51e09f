"""The CronJob that backs up, its alert, and the Job that restores."""

import json
import shutil
import subprocess

import pytest

from harness.cluster import TIMEOUT_S, peer_list, warren_binary
from harness.grpc_client import grpc_address
from harness.helm_chart import CHART, env_of, helm, render, values
from harness.programs import CommandLine
from harness.prometheus import promtool

ON = "--set=backup.enabled=true"
S3 = {"url": "s3://b/shop", "endpoint": "https://s3.test", "region": "eu", "existingSecret": "keys", "caSecret": "ca"}
RESTORE = "--set=backup.restore=latest,backup.volume.existingClaim=old,auth.existingSecret=mine"


def backup_pod(*options):
    return render(ON, *options)["CronJob/warren-backup"]["spec"]["jobTemplate"]["spec"]["template"]


def restore_pod(*options):
    return render(RESTORE, *options)["Job/warren-restore"]["spec"]["template"]


def mounted(pod):
    """The volumes of a pod's one container, by path."""
    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    return {mount["mountPath"]: volumes[mount["name"]] for mount in pod["spec"]["containers"][0]["volumeMounts"]}


def test_backups_never_overlap_or_hang_and_pause_while_no_node_runs():
    spec = render(ON)["CronJob/warren-backup"]["spec"]
    assert (spec["concurrencyPolicy"], spec["suspend"]) == ("Forbid", False)
    assert spec["jobTemplate"]["spec"]["activeDeadlineSeconds"] == 3600
    for option in "--set=maintenance=true", RESTORE:
        assert render(ON, option)["CronJob/warren-backup"]["spec"]["suspend"] is True


def test_the_claim_outlives_the_release_and_is_bound_by_a_job_that_an_upgrade_replaces():
    def binder(*options):
        [job] = [each for name, each in render(ON, *options).items() if name.startswith("Job/warren-backup-")]
        return job

    claim = render(ON)["PersistentVolumeClaim/warren-backups"]
    assert claim["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
    for pod in backup_pod(), binder()["spec"]["template"]:
        assert mounted(pod)["/backups"]["persistentVolumeClaim"] == {"claimName": "warren-backups"}
    assert binder()["metadata"]["name"] != binder("--set=image.tag=new")["metadata"]["name"]


def test_s3_needs_no_claim_and_its_keys_stay_in_their_secret():
    option = values(backup={"enabled": True, "s3": S3, "keep": 0, "serviceAccountName": "uploader"})
    pod = backup_pod(option)
    env = env_of(pod["spec"])
    assert not [name for name in render(ON, option) if name.startswith("PersistentVolumeClaim")]
    assert pod["spec"]["containers"][0]["args"] == ["backup", "s3://b/shop/"]
    assert (env["AWS_ENDPOINT_URL"], env["AWS_REGION"]) == ("https://s3.test", "eu")
    assert env["AWS_SECRET_ACCESS_KEY"] == {"secretKeyRef": {"name": "keys", "key": "AWS_SECRET_ACCESS_KEY"}}
    assert mounted(pod)[env["SSL_CERT_FILE"].removesuffix("/ca.crt")]["secret"]["secretName"] == "ca"
    assert pod["spec"]["serviceAccountName"] == "uploader"


def test_the_pods_are_restricted_and_are_no_brokers():
    brokers = render()["Service/warren"]["spec"]["selector"]
    for pod in backup_pod(), restore_pod():
        assert not brokers.items() <= pod["metadata"]["labels"].items()
        assert pod["spec"]["securityContext"] == render().pod["spec"]["securityContext"]
        assert pod["spec"]["containers"][0]["securityContext"] == render().container["securityContext"]


def test_a_backup_gets_through_tls_and_a_list_of_clients():
    options = ("--set=tls.existingSecret=mine", values(networkPolicy={"clientsFrom": [{"namespaceSelector": {}}]}))
    pod = backup_pod(*options)
    assert mounted(pod)[env_of(pod["spec"])["WARREN_TLS_CA"].removesuffix("/ca.crt")]["secret"]["secretName"] == "mine"
    rules = render(ON, *options)["NetworkPolicy/warren"]["spec"]["ingress"]
    [own] = [rule["from"][0]["podSelector"]["matchLabels"] for rule in rules if {"port": 50051} in rule["ports"]]
    assert own.items() <= pod["metadata"]["labels"].items()


def test_long_names_give_cron_jobs_that_fit_and_differ():
    releases = [render(ON, f"--set=fullnameOverride={'a' * 51}{last}") for last in "xy"]
    names = {each["metadata"]["name"] for release in releases for each in release.values() if each["kind"] == "CronJob"}
    assert [len(name) for name in names] == [52, 52]
    assert max(len(each["metadata"]["name"]) for each in releases[0].values() if each["kind"] == "Job") <= 63


def test_no_node_runs_while_a_job_restores_into_the_first_nodes_claim():
    release = render(RESTORE)
    pods, claim = release["StatefulSet/warren"]["spec"], release["PersistentVolumeClaim/data-warren-1"]
    assert pods["replicas"] == 0
    assert claim["spec"] == pods["volumeClaimTemplates"][0]["spec"]
    assert claim["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
    claims = {path: volume.get("persistentVolumeClaim") for path, volume in mounted(restore_pod()).items()}
    assert (claims["/var/lib/warren"], claims["/backups"]) == ({"claimName": "data-warren-1"}, {"claimName": "old"})
    named = restore_pod("--set=backup.restore=a.backup")
    assert named["spec"]["containers"][0]["args"] == ["restore", "/backups/a.backup"]


@pytest.mark.parametrize(
    ("restore", "pods", "job", "refusal"),
    [
        ("latest", {"spec": {"replicas": 3}}, {}, "is for a new release"),
        ("latest", {"spec": {"replicas": 0}}, {}, None),
        ("", {}, {"metadata": {"name": "a"}, "status": {"active": 1}}, "has not succeeded"),
        ("", {}, {"metadata": {"name": "a"}, "status": {"failed": 1}}, "has not succeeded"),
        ("", {}, {"metadata": {"name": "a"}, "status": {"succeeded": 1}}, None),
    ],
)
def test_a_restore_neither_stops_a_live_release_nor_is_left_unfinished(tmp_path, restore, pods, job, refusal):
    chart = shutil.copytree(CHART, tmp_path / "warren")
    live = json.dumps(json.dumps({"pods": pods, "job": job}))
    (chart / "templates/it.yaml").write_text(
        f'{{{{ set (fromJson {live}) "root" . | include "warren.checkRestore" }}}}'
    )
    output = helm("template", chart, RESTORE, f"--set=backup.restore={restore}", succeeds=not refusal)
    assert (refusal or "kind: StatefulSet") in output


def test_what_the_cron_job_writes_the_job_restores(make_cluster, tmp_path):
    def run(pod, **variables):
        """Runs a pod's command here, with its volumes in the test's directory."""
        env = env_of(pod["spec"]) | variables
        env = {name: f"{tmp_path}{it}" if it.startswith("/") else it for name, it in env.items()}
        args = [f"{tmp_path}{it}" if it.startswith("/") else it for it in pod["spec"]["containers"][0]["args"]]
        subprocess.run([warren_binary(), *args], env=env, cwd=tmp_path, timeout=TIMEOUT_S, check=True)

    [old] = make_cluster(1).nodes
    CommandLine(old)("queue", "declare", "jobs")
    CommandLine(old)("publish", "jobs", "hello")
    for directory in "backups", "etc/warren/auth":
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / "etc/warren/auth/password").write_text("guest")
    (tmp_path / "etc/warren/auth/cluster-secret").write_text("s" * 48)
    run(backup_pod(), WARREN_ADDRESS=grpc_address(old), WARREN_USER="guest")

    new = make_cluster(start=False)
    run(restore_pod(), WARREN__CLUSTER__PEERS=peer_list(new.nodes))
    shutil.copytree(tmp_path / "var/lib/warren", new.nodes[0].data_dir, dirs_exist_ok=True)
    new.start()
    assert CommandLine(new.nodes[2])("consume", "jobs", "--count=1").strip() == b"hello"


def test_the_alert_fires_when_no_backup_is_known_to_have_succeeded_lately(tmp_path):
    rules = render(ON, "--set=prometheusRule.enabled=true,backup.maxAgeHours=2")["PrometheusRule/warren"]["spec"]
    (tmp_path / "rules.json").write_text(json.dumps({"groups": rules["groups"][-1:]}))
    alert = {
        "exp_labels": {"severity": "warning", "namespace": "shop", "cronjob": "warren-backup"},
        "exp_annotations": {"summary": "No backup by warren-backup is known to have succeeded in 2 hours."},
    }

    def series(metric, samples, namespace="shop"):
        return {
            "series": f'kube_cronjob_{metric}{{namespace="{namespace}", cronjob="warren-backup"}}',
            "values": samples,
        }

    def case(name, inputs, firing):
        checks = [
            {"eval_time": time, "alertname": "WarrenBackupOld", "exp_alerts": [alert] if fires else []}
            for time, fires in firing.items()
        ]
        return {"name": name, "interval": "1m", "input_series": inputs, "alert_rule_test": checks}

    created, success = series("created", "0x300"), "status_last_successful_time"
    tests = [
        case("never, but elsewhere", [created, series(success, "0+60x300", "other")], {"2h": False, "135m": True}),
        case("late", [created, series(success, "3600x239 14400x60")], {"3h": False, "195m": True, "245m": False}),
        case("nothing is known", [], {"5m": False, "15m": True}),
    ]
    (tmp_path / "tests.json").write_text(json.dumps({"rule_files": ["rules.json"], "tests": tests}))
    result = promtool("test", "rules", tmp_path / "tests.json")
    assert result.returncode == 0, result.stdout + result.stderr
