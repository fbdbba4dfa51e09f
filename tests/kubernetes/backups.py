"""The chart's backups: on a schedule to an S3 server and from there into a new cluster, and to a volume."""

import json
from pathlib import Path

import extensions
from harness.cluster import wait_until
from harness.s3 import ACCESS_KEY, BUCKET, S3, SECRET_KEY, s3_server
from load import Load
from node import ADDRESS, STATE
from release import Release
from steps import announce, described_on_failure, helm_test, refusal, say

FOLDER = "production"
EARLIER_BACKUPS = ("warren-20200101T030000Z.backup", "warren-20200102T030000Z.backup")
VHOSTS = ("/", "orders")


def back_up_to_a_volume(release: Release) -> None:
    announce("Turn on backups to a volume, and run the job")
    pods = release.pod_ids()
    release.upgrade("backup.enabled=true")
    release.kubectl("create", "job", "now", "--from=cronjob/warren-backup")
    log = release.job_log("now")
    say(log)
    volume = release.get(f"pv/{release.get('pvc/warren-backups')['spec']['volumeName']}")
    files = list(Path(volume["spec"]["local"]["path"]).glob("warren-*.backup"))
    assert any(file.name in log for file in files) and "It is whole." in log, files
    assert release.pod_ids() == pods


def give_access(release: Release, s3: S3) -> str:
    """Puts the bucket's keys into the namespace, and returns the values that lead to it."""
    release.make_secret("s3", {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY})
    return f"backup.s3.url=s3://{BUCKET}/{FOLDER}/,backup.s3.endpoint={s3.endpoint},backup.s3.existingSecret=s3"


def back_up_on_schedule(release: Release, s3: S3) -> None:
    announce("Turn on backups to S3 for every minute, keeping two, and wait for the first")
    for name in EARLIER_BACKUPS:
        s3.put(f"{FOLDER}/{name}", b"an earlier backup")
    release.upgrade(f"backup.enabled=true,backup.schedule=* * * * *,backup.keep=2,{give_access(release, s3)}")

    def scheduled_jobs() -> list[str]:
        jobs = [job["metadata"] for job in release.get("jobs")["items"]]
        return [
            job["name"]
            for job in jobs
            if "batch.kubernetes.io/cronjob-scheduled-timestamp" in job.get("annotations", {})
        ]

    job = min(wait_until(scheduled_jobs, "the CronJob to start a job", 90, interval_s=1))
    log, names = release.job_log(job), s3.names(FOLDER)
    say(f"{job}:\n{log}The folder has {', '.join(names)}.")
    assert any(name in log for name in set(names) - set(EARLIER_BACKUPS)), names
    assert EARLIER_BACKUPS[0] not in names and EARLIER_BACKUPS[1] not in log, names


def restore(release: Release, s3: S3, password: str) -> None:
    announce("Try to restore a file that is no backup, and to start the nodes all the same")
    release.make_secret("my-auth", {"password": password, "cluster-secret": "another cluster's secret"})
    values = f"--set=auth.existingSecret=my-auth,{give_access(release, s3)}"
    s3.put(f"{FOLDER}/notes.txt", b"no backup")
    bad_file = "--set=backup.restore=notes.txt"
    say(refusal(lambda: release.install(values, bad_file, "--wait-for-jobs"), "warren-restore"))
    say(release.kubectl("logs", "job/warren-restore"))
    say(refusal(lambda: release.upgrade("backup.restore="), "The restore has not succeeded"))
    assert not release.pods()
    release.uninstall()
    release.delete("pvc/data-warren-1")

    announce("Restore the newest backup into a new release")
    release.install(values, "--set=backup.restore=latest", "--wait-for-jobs")
    say(release.job_log("warren-restore"))
    release.upgrade("backup.restore=")
    release.wait_healthy(3)
    helm_test(release)

    announce("Try to restore over the running release")
    say(refusal(lambda: release.upgrade("backup.restore=latest"), "is for a new release"))


def main() -> None:
    # On the pods' bridge, which exists only inside this container.
    with s3_server(STATE / "s3", ADDRESS) as s3:
        with described_on_failure(Release("extended")) as release:
            announce("Install with a sidecar, an init container, and extra variables, volumes and labels")
            values = STATE / "extensions.json"
            values.write_text(json.dumps(extensions.VALUES))
            # With groups, so that the backup has more than the catalog.
            release.install(f"--values={values}", "--set=cluster.replicas=3,cluster.groups=2")
            release.warren("vhost", "set", VHOSTS[1])
            release.wait_healthy(3)

            password = release.secret()["password"]
            load = Load(release.amqp("admin", password), VHOSTS)
            load.wait_served()
            extensions.check_pods(release)
            # The load ends first, so that the backup must have all of it.
            say(load.finish())
            back_up_on_schedule(release, s3)
            extensions.check_labels(release)
            release.uninstall()

        with described_on_failure(Release("from-s3")) as release:
            restore(release, s3, password)
            say(f"With the old password, {load.check_archives(release.amqp('admin', password))}.")
            release.uninstall()
