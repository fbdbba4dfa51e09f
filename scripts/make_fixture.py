#!/usr/bin/env python3
"""Stores a small data directory and a backup of it in tests/fixtures, for every later build to open.

Run it once for each new format version. It never replaces a fixture: the old ones are what users have on disk.
"""

import json
import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pika

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from harness.cluster import FIXTURES, Cluster, Node

DAY_MS = 86_400_000

# Puts the wall clock a century ahead. libfaketime would do it too, but deadlocks with jemalloc.
CLOCK_SOURCE = """
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    int failed = syscall(SYS_clock_gettime, clock, now);
    if (!failed && clock == CLOCK_REALTIME) now->tv_sec += 100L * 365 * 86400;
    return failed;
}
"""


def clock_far_ahead(folder: Path) -> dict[str, str]:
    """A broker's time never goes back, so what is stored under this clock has not aged when a test opens it."""
    library = folder / "clock.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-x", "c", "-o", library, "-"], input=CLOCK_SOURCE, text=True, check=True)
    return {"LD_PRELOAD": str(library)}


def run(node: Node, command: str) -> None:
    node.run(*command.split()).check_returncode()


def fill(node: Node, label: str) -> pika.BlockingConnection:
    """One of each kind of message. The connection that it returns holds one of them unacked."""
    connection = pika.BlockingConnection(pika.URLParameters(node.amqp_url))
    channel = connection.channel()
    channel.confirm_delivery()

    def publish(exchange: str, key: str, body: str, priority: int = 0, delivery_mode: int = 2) -> None:
        properties = pika.BasicProperties(delivery_mode=delivery_mode, priority=priority, headers={"from": label})
        channel.basic_publish(exchange, key, f"{label} {body}".encode(), properties)

    publish("", "doomed", "rejected")
    rejected, _, _ = channel.basic_get("doomed")
    assert rejected is not None and rejected.delivery_tag is not None
    channel.basic_reject(rejected.delivery_tag, requeue=False)
    publish("", f"held-{label}", "unacked")
    channel.basic_get(f"held-{label}")
    publish("events", "job.new", "shared")
    publish("", "jobs", "large" * 1000)
    publish("", "jobs", "urgent", priority=3)
    publish("", "jobs", "transient", delivery_mode=1)
    for command in [
        f"publish later {label} --delay {DAY_MS}",
        f"publish once {label} --message-id {label}",
        "consume once --count 1",
        f"queue declare changed-{label} --transient -a x-max-length=1",
        f"publish changed-{label} {label}",
        f"queue update changed-{label} --durable true -a x-max-length=2",
        f"publish history {label}",
        f"publish jobs {label} --vhost spread",
    ]:
        run(node, command)
    return connection


def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """RocksDB's own text logs are left out: they name the machine's paths."""
    is_text_log = Path(entry.name).name.startswith("LOG")
    return None if is_text_log else entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder), 1, clock_far_ahead(Path(folder))) as cluster:
        node = cluster.nodes[0]
        cluster.start()
        archive = FIXTURES / f"format-{json.loads((node.data_dir / 'warren.json').read_text())['format']}.tar.gz"
        if archive.exists():
            sys.exit(f"{archive} exists")
        for command in [
            "vhost set other --max-queues 7",
            "user grant guest --vhost other --read ^only$",
            "policy set limit ^audit$ max-length=100",
            "exchange declare events --type topic",
            "queue declare jobs -a x-max-priority=3",
            "queue declare doomed -a x-dead-letter-exchange= -a x-dead-letter-routing-key=dead",
            *(f"queue declare {name}" for name in ["audit", "dead", "held-state", "held-log", "later"]),
            f"queue declare once -a x-deduplication-window={DAY_MS}",
            "binding add events jobs job.*",
            "binding add events amq.fanout # --to-exchange",
            "binding add amq.fanout audit",
            "stream declare history",
            "vhost set spread --replicas 1",
            "user grant guest --vhost spread --configure .* --write .* --read .*",
            "queue declare jobs --vhost spread",
        ]:
            run(node, command)

        # A clean stop puts the first half in the state, and a kill leaves the second only in the log.
        connections = [fill(node, "state")]
        node.kill(signal.SIGTERM)
        cluster.start()
        connections.append(fill(node, "log"))
        run(node, f"backup {folder}/backup")
        node.kill()
        FIXTURES.mkdir(exist_ok=True)
        with tarfile.open(archive, "w:gz") as tar:
            tar.add(node.data_dir, "data", filter=without_owner)
            tar.add(Path(folder) / "backup", "backup", filter=without_owner)
        print(f"Wrote {archive}.")


if __name__ == "__main__":
    main()
