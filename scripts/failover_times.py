#!/usr/bin/env python3
"""Measures how long a lost node's unacked deliveries take to reach a consumer on another node.

Each run starts three fresh nodes, and kills, freezes or cuts off one of them. The consumer that waits is always
on a follower. Partitions take root, `ip` and `nft`, and are left out without them.
"""

from __future__ import annotations

import argparse
import contextlib
import signal
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.exceptions import AMQPError

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from harness.cluster import TIMEOUT_S, Cluster, ClusterError, Node, termination_as_interrupt
from harness.network import Network, NetworkUnavailableError

FAULTS = ["kill", "freeze", "partition"]
ROLES = ["follower", "leader"]
QUEUE = "jobs"
JOBS = 100


def close(connection: pika.BlockingConnection) -> None:
    with contextlib.suppress(AMQPError):
        connection.close()


def receive_jobs(channel: BlockingChannel, redelivered: bool) -> None:
    for count, (method, _, _) in enumerate(channel.consume(QUEUE, inactivity_timeout=TIMEOUT_S), start=1):
        if method is None:
            raise ClusterError(f"only {count - 1} of {JOBS} jobs were delivered")
        if method.redelivered != redelivered:
            raise ClusterError(f"a delivery has redelivered={method.redelivered}")
        if count == JOBS:
            return
    raise ClusterError("the consumer was cancelled")


def measure(fault: str, role: str) -> float:
    """The seconds from the fault until the last of the victim's jobs has arrived elsewhere."""
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="warren-failover-")))
        network = stack.enter_context(Network(3)) if fault == "partition" else None
        # Closed after the nodes are gone, because a frozen one would never answer.
        connections = stack.enter_context(contextlib.ExitStack())
        cluster = stack.enter_context(Cluster(directory, network.node_options() if network else 3))
        cluster.start()

        def open_channel(node: Node) -> BlockingChannel:
            connection = pika.BlockingConnection(pika.URLParameters(node.amqp_url))
            connections.callback(close, connection)
            return connection.channel()

        leader = cluster.leader()
        survivor, follower = cluster.others(leader)
        victim = leader if role == "leader" else follower
        holder, heir = open_channel(victim), open_channel(survivor)
        holder.queue_declare(QUEUE, durable=True)
        holder.confirm_delivery()
        for job in range(JOBS):
            holder.basic_publish("", QUEUE, str(job).encode(), pika.BasicProperties(delivery_mode=2))
        receive_jobs(holder, redelivered=False)
        # Subscribes now: the next `consume` goes on with this consumer.
        next(heir.consume(QUEUE, inactivity_timeout=0))

        began = time.monotonic()
        if network:
            network.isolate(victim)
        else:
            victim.send_signal(signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
        receive_jobs(heir, redelivered=True)
        return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="for each fault and role (default: %(default)s)")
    parser.add_argument("--fault", choices=FAULTS, action="append", help="only this fault; may be repeated")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    warnings.filterwarnings("ignore", "BlockingConnection is deprecated", DeprecationWarning)

    print(f"Seconds until {JOBS} unacked deliveries reach a consumer on another node. Runs: {options.runs}.\n")
    print(f"{'FAULT':<10} {'NODE':<9} {'MIN':>6} {'MEDIAN':>6} {'MAX':>6}", flush=True)
    for fault in options.fault or FAULTS:
        for role in ROLES:
            try:
                times = [measure(fault, role) for _ in range(options.runs)]
                result = f"{min(times):6.2f} {statistics.median(times):6.2f} {max(times):6.2f}"
            except NetworkUnavailableError as error:
                result = f"left out: {error}"
            print(f"{fault:<10} {role:<9} {result}", flush=True)


if __name__ == "__main__":
    try:
        with termination_as_interrupt():
            main()
    except (ClusterError, AMQPError) as failure:
        sys.exit(f"error: {str(failure) or repr(failure)}")
    except KeyboardInterrupt:
        sys.exit(130)
