#!/usr/bin/env python3
"""Runs the scenarios of docs/performance.md with `warren bench`, each on fresh local nodes, and prints their figures.

With --rabbitmq the nodes are RabbitMQ's, and with --amqp it uses a broker that is already there. In both cases it tells
nothing of the broker's processes.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from harness.cluster import Cluster, ClusterError, Node, termination_as_interrupt, warren_binary
from harness.slow_syncs import build_slow_syncs

MIB = 1 << 20
SAMPLE_S = 1.0
MOST_FSYNC_MS = 1000
# The harness has RabbitMQ collect statistics more often than this, its default.
RABBITMQ_SETTINGS = {"collect_statistics_interval": 5000}


@dataclass(frozen=True)
class Scenario:
    options: str
    nodes: int = 3
    grpc: bool = False
    seconds: int | None = None
    # Virtual hosts of three replicas, which fill the pool of data groups.
    idle_vhosts: int = 0
    # The scenario that is run just before, and the figure of which this one's is given as a ratio.
    baseline: str | None = None
    compared: str = "delivered_per_s"
    # It publishes for `--seconds`, and not a number of messages.
    timed: bool = True
    # Its one client is on a node that does not lead, as two of three clients are.
    on_follower: bool = False

    @property
    def needs_warren(self) -> bool:
        features = {"--delay", "--keys", "--quiet-key-behind"}
        return self.grpc or self.idle_vhosts > 0 or not features.isdisjoint(self.options.split())


@dataclass(frozen=True)
class Setup:
    """What all scenarios run on, and for how long."""

    seconds: int
    amqp: str | None
    rabbitmq: bool
    fsync_ms: float


BUSY = "--publishers 3 --consumers 3"
# One message a second, so that what is measured is the cost of what lies idle.
QUIET = "--rate 1"
KEYED = f"{BUSY} --keys 100000 --key-concurrency 1"
LARGE = "--size 65536 --window 50 --prefetch 50"
AMQP10 = f"{BUSY} --amqp-version 1.0"
STREAM = "--queue-type stream"
SCENARIOS = {
    "1k": Scenario(BUSY),
    "small": Scenario(f"{BUSY} --size 16"),
    "large": Scenario(f"{BUSY} {LARGE}"),
    "many-queues": Scenario("--queues 100 --publishers 100 --consumers 100 --window 20 --prefetch 50"),
    "fanout": Scenario("--routing fanout --queues 10 --consumers 10"),
    "prefetch-1": Scenario("--consumers 10 --prefetch 1 --window 10"),
    "one-at-a-time": Scenario("--window 1"),
    "latency": Scenario("--rate 2000"),
    "single-node": Scenario(f"{BUSY} --queue-type classic", nodes=1),
    "habits": Scenario("--habit all", on_follower=True),
    "amqp10": Scenario(AMQP10, baseline="1k"),
    "amqp10-small": Scenario(f"{AMQP10} --size 16", baseline="small"),
    "amqp10-large": Scenario(f"{AMQP10} {LARGE}", baseline="large"),
    "grpc": Scenario(BUSY, grpc=True),
    "backlog": Scenario(f"{BUSY} --backlog"),
    "topic": Scenario(f"{BUSY} --routing topic"),
    "topic-bindings": Scenario(f"{BUSY} --routing topic --idle-bindings 100000"),
    "delays": Scenario("--rate 1000 --delay 2000"),
    "keyed": Scenario(KEYED, baseline="1k"),
    "keyed-grpc": Scenario(KEYED, grpc=True, baseline="grpc"),
    "quiet-key": Scenario("--quiet-key-behind 1000000 --size 16", timed=False),
    "stream-write": Scenario(f"{STREAM} --publishers 3 --consumers 0"),
    "stream-replay-1": Scenario(f"{STREAM} --publishers 3 --messages 120000 --backlog", timed=False),
    "stream-replay-10": Scenario(f"{STREAM} --publishers 3 --messages 40000 --backlog --consumers 10", timed=False),
    "stream-followers": Scenario(
        f"{STREAM} --publishers 3 --consumers 1000 --prefetch 50 --no-drain",
        baseline="stream-write",
        compared="confirmed_per_s",
    ),
    "stream-followers-latency": Scenario(f"{STREAM} --rate 20 --consumers 1000 --prefetch 50"),
    "idle": Scenario(QUIET),
    "idle-queues": Scenario(f"{QUIET} --idle-queues 100000"),
    "idle-connections": Scenario(f"{QUIET} --idle-connections 10000", nodes=1),
    "idle-vhosts": Scenario(QUIET, idle_vhosts=1000),
    "endurance": Scenario(BUSY, seconds=600),
}


@dataclass(frozen=True)
class Usage:
    """Of the node that uses most of each."""

    memory_mib: int
    disk_mib: int
    cpu_s: float


def disk_bytes(node: Node) -> int:
    total = 0
    for file in node.data_dir.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            total += file.stat().st_size
    return total


def usage_of(nodes: list[Node]) -> Usage:
    stats = [Path(f"/proc/{node.pid}/stat").read_text().rpartition(")")[2].split() for node in nodes]
    return Usage(
        memory_mib=max(int(stat[21]) for stat in stats) * os.sysconf("SC_PAGE_SIZE") // MIB,
        disk_mib=max(map(disk_bytes, nodes)) // MIB,
        cpu_s=max(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK"),
    )


def bench(arguments: list[str], nodes: list[Node]) -> dict[str, object]:
    samples = []
    command = [str(warren_binary()), "bench", "--json", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            samples += [usage_of(nodes)] if nodes else []
            time.sleep(SAMPLE_S)
        if process.returncode:
            sys.exit(f"error: {' '.join(command)} failed")
        report = json.loads(process.communicate()[0])
    # Habits come as a row each.
    figures: dict[str, object] = {row.pop("habit"): row for row in report} if isinstance(report, list) else report
    if samples:
        halves = samples[: len(samples) // 2 + 1], samples[len(samples) // 2 :]
        cpu = sorted(later.cpu_s - earlier.cpu_s for earlier, later in itertools.pairwise(samples))
        figures["peak_memory_mib_by_half"] = [max(sample.memory_mib for sample in half) for half in halves]
        figures["peak_disk_mib_by_half"] = [max(sample.disk_mib for sample in half) for half in halves]
        figures["median_cpu_percent"] = round(100 * cpu[len(cpu) // 2] / SAMPLE_S) if cpu else None
    return figures


def add_vhosts(node: Node, count: int) -> None:
    for number in range(count):
        node.run("vhost", "set", f"idle-{number}", "--replicas=3").check_returncode()


def slow_disk_env(directory: Path, fsync_ms: float) -> dict[str, str]:
    if not fsync_ms:
        return {}
    return {"LD_PRELOAD": str(build_slow_syncs(directory)), "SLOW_SYNCS_BY_US": str(round(1000 * fsync_ms))}


def run_on_warren(scenario: Scenario, arguments: list[str], directory: Path, env: dict[str, str]) -> dict[str, object]:
    with Cluster(directory, scenario.nodes, env) as cluster:
        began = time.monotonic()
        cluster.start()
        ready_s = round(time.monotonic() - began, 2)
        add_vhosts(cluster.nodes[0], scenario.idle_vhosts)
        nodes = [cluster.follower()] if scenario.on_follower else cluster.nodes
        addresses = (f"{node.host}:{node.ports.grpc if scenario.grpc else node.ports.amqp}" for node in nodes)
        target = f"--{'address' if scenario.grpc else 'amqp'}={','.join(addresses)}"
        term = cluster.leader().metric("warren_raft_term")
        figures = bench([*arguments, target], cluster.nodes)
        return figures | {"ready_s": ready_s, "elections": int(cluster.leader().metric("warren_raft_term") - term)}


def run_on_rabbitmq(
    scenario: Scenario, arguments: list[str], directory: Path, env: dict[str, str]
) -> dict[str, object]:
    # It needs pytest, which nothing else here does.
    from harness.rabbitmq import SERVER, rabbitmq_cluster

    if not SERVER.exists():
        sys.exit("error: there is no RabbitMQ: run scripts/install-rabbitmq.sh")
    with rabbitmq_cluster(directory, scenario.nodes, settings=RABBITMQ_SETTINGS, env=env) as cluster:
        # The first node has formed the cluster, and so leads it.
        nodes = cluster[1:] if scenario.on_follower else cluster
        return bench([*arguments, "--amqp=" + ",".join(f"{node.host}:{node.ports.amqp}" for node in nodes)], [])


def run(scenario: Scenario, setup: Setup) -> dict[str, object]:
    arguments = scenario.options.split()
    if scenario.timed:
        arguments.append(f"--seconds={scenario.seconds or setup.seconds}")
    if setup.amqp:
        return bench([*arguments, f"--amqp={setup.amqp}"], [])
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        run_on_nodes = run_on_rabbitmq if setup.rabbitmq else run_on_warren
        return run_on_nodes(scenario, arguments, directory, slow_disk_env(directory, setup.fsync_ms))


def run_with_baseline(scenario: Scenario, setup: Setup) -> dict[str, object]:
    if not scenario.baseline:
        return run(scenario, setup)
    baseline = cast(int, run(SCENARIOS[scenario.baseline], setup)[scenario.compared])
    figures = run(scenario, setup)
    ratio = round(cast(int, figures[scenario.compared]) / baseline, 2)
    return figures | {f"baseline_{scenario.compared}": baseline, "ratio": ratio}


def medians(runs: list[Any]) -> Any:
    """The median of each figure, in the shape that every run has. A figure that a run lacks is None there."""
    known = [one for one in runs if one is not None]
    if not known:
        return None
    if isinstance(known[0], dict):
        return {name: medians([one.get(name) for one in known]) for name in known[0]}
    if isinstance(known[0], list):
        return [medians(list(figures)) for figures in zip(*known, strict=True)]
    return round(statistics.median(known), 4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"of {', '.join(SCENARIOS)}; all by default")
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--runs", type=int, default=1, help="run each so many times, and give each figure's median")
    parser.add_argument("--fsync-ms", type=float, default=0, help="make each fsync of the nodes take this much longer")
    broker = parser.add_mutually_exclusive_group()
    broker.add_argument("--amqp", metavar="HOST:PORT,...")
    broker.add_argument("--rabbitmq", action="store_true", help="start nodes of RabbitMQ, for the scenarios it can run")
    options = parser.parse_args()
    possible = [name for name, scenario in SCENARIOS.items() if not (options.rabbitmq and scenario.needs_warren)]
    if unknown := set(options.scenarios) - SCENARIOS.keys():
        parser.error(f"no such scenario: {', '.join(sorted(unknown))}")
    if impossible := set(options.scenarios) - set(possible):
        parser.error(f"RabbitMQ cannot run: {', '.join(sorted(impossible))}")
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    if not 0 <= options.fsync_ms <= MOST_FSYNC_MS:
        parser.error(f"--fsync-ms must be from 0 to {MOST_FSYNC_MS}")
    if options.fsync_ms and options.amqp:
        parser.error("--fsync-ms slows only the nodes that this script starts, and so cannot go with --amqp")
    setup = Setup(options.seconds, options.amqp, options.rabbitmq, options.fsync_ms)
    for name in options.scenarios or possible:
        figures = medians([run_with_baseline(SCENARIOS[name], setup) for _ in range(options.runs)])
        print(json.dumps({"scenario": name} | figures), flush=True)


if __name__ == "__main__":
    try:
        with termination_as_interrupt():
            main()
    except ClusterError as failure:
        sys.exit(f"error: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
