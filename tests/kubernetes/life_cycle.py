"""Takes the chart through its life on a real Kubernetes, under load, and checks that nothing is lost.

Each step builds on those before it, so this is one script and not a set of tests.
"""

import base64
import functools
import json
import re
import ssl
import urllib.request

import pika
import pytest
import trustme
from pika.exceptions import ProbableAuthenticationError

from application import Application, Outcome
from harness.cluster import wait_until
from load import Load
from node import STATE, run
from release import WAIT, Release
from steps import announce, described_on_failure, helm_test, refusal, say, under_load

BACKUP = STATE / "warren.backup"
VHOSTS = ("/", "orders", "billing", "mail")
# A small pool, since each group costs time to move and all nodes share this machine.
GROUPS = f"--set=cluster.replicas=3,cluster.groups={len(VHOSTS)}"
ACCOUNTS = {"audience": "warren", "serviceAccounts": {"shop/checkout": ["write:orders/amq.default"]}}
REFUSED = 4


def refuse_bad_values(release: Release) -> None:
    announce("Install with bad values")
    say(refusal(lambda: release.install("--set=replicas=2"), "2 nodes survive no failure"))
    say(refusal(lambda: release.install("--set=cluster.replicas=2"), "must be odd"))
    say(refusal(lambda: release.install("--set=persistence.sise=1Gi"), "sise"))
    assert not release.get("all,secrets,pvc")["items"]


def run_the_hooks_first(release: Release) -> None:
    announce("Run the upgrade hooks before anything is installed, as Argo CD does")
    for hook in ("guard", "shrink"):
        release.kubectl("apply", "-f", "-", stdin=release.render(f"{hook}.yaml"))
        release.kubectl("wait", f"job/warren-{hook}", "--for=condition=Complete", "--timeout=60s")
        say(release.kubectl("logs", f"job/warren-{hook}"))
        release.kubectl("delete", f"job/warren-{hook}")


def install(release: Release) -> None:
    announce("Install, in a namespace that enforces the restricted Pod Security level")
    accounts = f"--set-json=auth.kubernetes={json.dumps(ACCOUNTS)}"
    say(release.install(GROUPS, accounts, "--set=hooks.waitSeconds=10").partition("NOTES:")[2])
    release.wait_healthy(3)

    announce("helm test")
    helm_test(release)
    with pytest.raises(ProbableAuthenticationError):
        pika.BlockingConnection(release.amqp("guest", "guest"))
    assert [user["name"] for user in release.warren("user", "list")] == ["admin"]

    login = base64.b64encode(f"admin:{release.secret()['password']}".encode()).decode()
    request = urllib.request.Request(
        f"http://{release.host}:15672/api/nodes", None, {"Authorization": f"Basic {login}"}
    )
    with urllib.request.urlopen(request, timeout=10) as response:
        say(f"The only user is admin. The management API lists {[each['name'] for each in json.load(response)]}.")


def show_groups(release: Release) -> None:
    say(release.kubectl("exec", "warren-1", "--", "warren", "cluster", "groups"))


def make_vhosts(release: Release) -> None:
    announce("Make virtual hosts, each with three replicas")
    for vhost in VHOSTS[1:]:
        release.kubectl("exec", "warren-1", "--", "warren", "vhost", "set", vhost)
    release.wait_healthy(3)
    show_groups(release)
    used = [group for group in release.data_groups() if group["vhosts"]]
    assert len(used) > 1 and all(group["replicas"] == 3 for group in used), used


def publish_without_a_password(release: Release) -> None:
    announce("Publish from a pod with the token of its service account, and try with two tokens that must not")
    shop = Application("shop", ["checkout", "stranger"], f"{release.host}:50051")

    def as_admin(*arguments: str) -> str:
        return release.kubectl("exec", "warren-1", "--", "warren", *arguments, "--vhost=orders")

    def publish(pod: str, account: str, audience: str) -> Outcome:
        return shop.warren(pod, account, audience, "publish", "checkouts", f"from {pod}", "--vhost=orders")

    as_admin("queue", "declare", "checkouts")
    allowed = publish("allowed", "checkout", "warren")
    assert allowed.status == 0, allowed

    stranger = publish("other-account", "stranger", "warren")
    assert stranger.status == REFUSED and "system:serviceaccount:shop:stranger" in stranger.output, stranger
    say(stranger.output)

    misdirected = publish("other-audience", "checkout", "vault")
    assert misdirected.status == REFUSED and "the token is refused" in misdirected.output, misdirected
    say(misdirected.output)

    def logged_refusals() -> list[str]:
        lines = [line for pod in release.pods() for line in release.kubectl("logs", pod).splitlines()]
        return [line for line in lines if "audience (aud)" in line]

    say(wait_until(logged_refusals, "a node to log the check that failed")[0])
    received = as_admin("consume", "checkouts", "--wait=1").splitlines()
    assert received == ["from allowed"], received
    say("Only the message of shop/checkout, with a token for warren, has arrived.")


def lose_pods(release: Release, load: Load) -> None:
    with under_load(release, load, "Delete the leader's pod"):
        [leader] = [member["node"] for member in release.members() if member["role"] == "leader"]
        say(release.delete(f"pod/warren-{leader}"))

    with under_load(release, load, "Delete the pod that founded the cluster, with its volume"):
        volume = release.get("pvc/data-warren-1")["spec"]["volumeName"]
        say(release.delete("pvc/data-warren-1", "pod/warren-1"))
    assert release.get("pvc/data-warren-1")["spec"]["volumeName"] != volume
    log = release.kubectl("logs", "warren-1")
    assert "joined the cluster" in log and "founded" not in log, log


def upgrade(release: Release, load: Load) -> None:
    secret, pods = release.secret(), release.pod_ids()
    with under_load(release, load, "Upgrade the image and a setting"):
        release.upgrade("image.tag=next,settings.limits.message_size=33554432")
    assert not pods & release.pod_ids()
    assert release.secret() == secret
    say("Every pod was replaced, and the secrets are the same.")

    with under_load(release, load, "Upgrade to a setting that Warren refuses while node 2 is frozen, and roll back"):
        bad_setting, revision, pods = "settings.limits.message_size=1GiB", release.revision(), release.pod_ids()
        others = {release.pods()[name]["metadata"]["uid"] for name in ("warren-1", "warren-2")}
        with release.frozen("warren-2"):
            refusal(lambda: release.upgrade(bad_setting, wait=False), "Refusing to restart pods")
            log = release.kubectl("logs", "job/warren-guard")
            say(log)
            assert "Node 2 is down or not ready" in log, log
            assert release.pod_ids() == pods and "1GiB" not in json.dumps(release.get("statefulset/warren"))
            [override] = re.findall(r"--set (acceptOutage=\S+)", log)
            release.upgrade(f"{bad_setting},{override}", wait=False)
        wait_until(lambda: release.crash_report("warren-3"), "the first new pod to fail", 120)
        say(release.crash_report("warren-3"))
        load.wait_served()
        # The revision before this one is the refused upgrade, which has the bad setting too.
        release.helm("rollback", revision)
    assert others < release.pod_ids()

    announce("Apply newly generated secrets, as a GitOps sync without auth.existingSecret would")
    say(refusal(lambda: release.kubectl("apply", "-f", "-", stdin=release.render("secret.yaml")), "immutable"))
    assert release.secret() == secret


def grow_to_six(release: Release) -> None:
    def new_nodes_have_replicas() -> bool:
        groups = [group for group in release.data_groups() if group["state"] == "ok"]
        holders = {node for group in groups for node in group["nodes"]}
        holders_of_messages = {node for group in groups if group["vhosts"] for node in group["nodes"]}
        return holders >= {4, 5, 6} and bool(holders_of_messages & {4, 5, 6})

    release.upgrade("replicas=6")
    wait_until(new_nodes_have_replicas, "nodes 4, 5 and 6 to take replicas", 120, interval_s=0.5)
    show_groups(release)


def scale(release: Release, load: Load) -> None:
    pods = release.pod_ids()
    announce("Try to scale to fewer nodes than cluster.replicas")
    say(refusal(lambda: release.upgrade("replicas=1"), "must not be more than replicas"))

    with under_load(release, load, "Scale to 6", size=6):
        grow_to_six(release)

    with under_load(release, load, "Try to scale to 3 while node 2 is frozen", size=6), release.frozen("warren-2"):
        refusal(lambda: release.upgrade("replicas=3"), "Refusing to shrink")
        say(release.kubectl("logs", "job/warren-shrink"))

    with under_load(release, load, "Scale to 3"):
        release.upgrade("replicas=3")
    show_groups(release)

    with under_load(release, load, "Scale to 6, onto the volumes that were left over", size=6):
        grow_to_six(release)
    assert "setting it aside" in release.kubectl("logs", "warren-6")

    with under_load(release, load, "Roll back to 3"):
        release.helm("rollback", *WAIT)
    assert release.pod_ids() == pods
    say("Scaling has restarted none of the first three pods.")


def lose_all_pods(release: Release, load: Load) -> None:
    def addresses() -> list[str]:
        return [pod["status"]["podIP"] for pod in release.pods().values()]

    before = addresses()
    with under_load(release, load, "Delete all pods at once"):
        release.delete("pods", "--selector=app.kubernetes.io/instance=warren")
    assert not set(before) & set(addresses())
    say(f"Their addresses went from {', '.join(before)} to {', '.join(addresses())}.")


def back_up_and_reinstall(release: Release, load: Load) -> None:
    announce("Back up, uninstall, and install again")
    run("sh", "-c", f"kubectl --namespace {release.namespace} exec warren-1 -- warren backup - >{BACKUP}")
    password = release.secret()["password"]
    release.uninstall()
    release.install(GROUPS)
    release.wait_healthy(3)
    say(f"With the old password, {load.check_archives(release.amqp('admin', password))}.")
    release.uninstall()


def end_maintenance(release: Release) -> None:
    release.upgrade("maintenance=false", wait=False)
    release.delete("pods", "--selector=app.kubernetes.io/instance=warren")
    release.wait_healthy(3)


def restore_with_tls(release: Release, authority: trustme.CA, password: str) -> None:
    announce("Restore into a new release with TLS, definitions and an existing Secret")
    certificate = authority.issue_cert(release.host, f"*.warren-nodes.{release.namespace}.svc.cluster.local")
    pems = {
        "tls.crt": certificate.cert_chain_pems[0],
        "tls.key": certificate.private_key_pem,
        "ca.crt": authority.cert_pem,
    }
    secrets = {
        "my-tls": {key: pem.bytes().decode() for key, pem in pems.items()},
        "my-auth": {"password": password, "cluster-secret": "another cluster's secret"},
    }
    for name, data in secrets.items():
        release.make_secret(name, data)
    definitions = STATE / "definitions.json"
    queue = {"name": "defined", "vhost": "/", "durable": True, "auto_delete": False, "arguments": {}}
    definitions.write_text(json.dumps({"queues": [queue]}))
    release.install(
        "--set=maintenance=true,auth.existingSecret=my-auth,tls.existingSecret=my-tls,settings.amqp.plain=false",
        f"--set-file=definitions.json={definitions}",
    )
    restore = f"kubectl --namespace {release.namespace} exec -i warren-1 -- warren restore - <{BACKUP}"
    say(run("sh", "-c", restore))
    end_maintenance(release)
    helm_test(release)
    assert "defined" in [queue["name"] for queue in release.warren("queue", "list")]


def scale_to_one_and_back(release: Release) -> None:
    announce("Scale that release to 1, and back to 3")
    for size in (1, 3):
        release.upgrade(f"replicas={size}")
        release.wait_healthy(size)


def lose_the_majority(release: Release) -> None:
    announce("Delete two of the three volumes, and recover from the third")
    release.delete("pvc/data-warren-1", "pvc/data-warren-2", "pod/warren-1", "pod/warren-2")
    for name in ("warren-1", "warren-2"):
        wait_until(lambda name=name: release.has_started(name), f"{name} to start", 120)
    # Nothing marks a decision not to found a cluster, so this gives it the time in which it would have.
    refusal(lambda: release.kubectl("wait", "pod/warren-1", "--for=condition=Ready", "--timeout=40s"), "timed out")
    assert "founded" not in release.kubectl("logs", "warren-1")
    say("The two empty nodes wait, and form no cluster of their own.")

    release.upgrade("maintenance=true", wait=False)
    release.kubectl("rollout", "status", "statefulset/warren", "--timeout=180s")
    say(release.kubectl("exec", "warren-3", "--", "warren", "cluster", "recover", "--accept-loss"))
    release.kubectl("delete", "pvc/data-warren-1", "pvc/data-warren-2", "--wait=false")
    end_maintenance(release)


def main() -> None:
    with described_on_failure(Release("messaging")) as release:
        refuse_bad_values(release)
        run_the_hooks_first(release)
        install(release)
        make_vhosts(release)
        publish_without_a_password(release)
        password = release.secret()["password"]
        load = Load(release.amqp("admin", password), VHOSTS)
        for steps in (lose_pods, upgrade, scale, lose_all_pods):
            steps(release, load)

        announce("Check the ledger")
        say(f"{load.finish()}\nAt the end, {load.check_archives(release.amqp('admin', password))}.")
        back_up_and_reinstall(release, load)

    with described_on_failure(Release("restored")) as release:
        authority, tls = trustme.CA(), ssl.create_default_context()
        authority.configure_trust(tls)
        restore = functools.partial(restore_with_tls, authority=authority, password=password)
        for step in (restore, scale_to_one_and_back, lose_the_majority):
            step(release)
            say(f"Over TLS, {load.check_archives(release.amqp('admin', password, tls))}.")
