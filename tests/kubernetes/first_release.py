"""Upgrades from the first release's chart and image, under load, as docs/upgrading.md tells a user to."""

from backups import back_up_to_a_volume
from load import Load
from node import run
from release import Release
from steps import announce, described_on_failure, helm_test, say, under_load

FIRST_CHART = "/first-release/helm/warren"
HELMS = {3: "helm3", 4: "helm"}


def install(release: Release) -> None:
    release.install("--set=settings.limits.message_size=33554432", chart=FIRST_CHART, tag="first")
    release.kubectl("rollout", "status", "statefulset/warren", "--timeout=180s")
    chart = release.get("statefulset/warren")["metadata"]["labels"]["helm.sh/chart"]
    build = release.kubectl("exec", "warren-1", "--", "warren", "--version").strip()
    assert (chart, build) == ("warren-0.1.0", "warren 0.1.0"), (chart, build)
    say(f"The chart is {chart}, and the pods run {build}.")


def upgrade(release: Release, load: Load) -> None:
    def show_status() -> None:
        say(release.kubectl("exec", "warren-1", "--", "warren", "cluster", "status").splitlines()[0])

    secret, pods = release.secret(), release.pod_ids()
    with under_load(release, load, "Upgrade to this chart and image, with --reuse-values"):
        release.upgrade("image.tag=current")
    show_status()
    assert not pods & release.pod_ids()
    assert release.secret() == secret
    assert "WARREN__LIMITS__MESSAGE_SIZE=33554432" in release.kubectl("exec", "warren-1", "--", "env").splitlines()
    before = release.warren("cluster", "status")
    assert before["version"] == 1 and before["rollback_possible"], before

    with under_load(release, load, "Finish the upgrade"):
        release.warren("cluster", "finish-upgrade")
    show_status()
    assert release.warren("cluster", "status")["version"] > 1
    helm_test(release)


def main() -> None:
    # Both, since Helm 3 patches objects itself and Helm 4 has the API server apply them.
    for major, helm in HELMS.items():
        version = run(helm, "version", "--template={{.Version}}")
        assert version.startswith(f"v{major}."), f".venv/bin/{helm} must be Helm {major}, but is {version}"
        with described_on_failure(Release(f"helm{major}", helm)) as release:
            announce(f"Install the first release, with Helm {version}")
            install(release)
            login = release.amqp("admin", release.secret()["password"])
            load = Load(login, ["/"])
            upgrade(release, load)
            # The reused values have no defaults for what is new, so this is where turning it on could fail.
            back_up_to_a_volume(release)

            announce("Check the ledger")
            say(f"{load.finish()}\nAt the end, {load.check_archives(login)}.")
            release.uninstall()
