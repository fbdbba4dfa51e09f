#!/usr/bin/env python3
"""Keeps three `warren serve` processes in the foreground, with their data in ./data/cluster.

WARREN_BIN names the binary; the default is target/release/warren in this repository.
"""

import os
import signal
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from harness.cluster import STANDARD_PORTS, Cluster, ClusterError, NodeOptions, termination_as_interrupt, wait_until


def _print_addresses(cluster: Cluster) -> None:
    for node in cluster.nodes:
        print(
            f"\nNode {node.id} (process {node.pid}, log in {os.path.relpath(node.log_path)})\n"
            f"  AMQP     {node.amqp_url}\n"
            f"  gRPC     {node.host}:{node.ports.grpc}\n"
            f"  HTTP     http://{node.host}:{node.ports.http}/\n"
            f"  metrics  http://{node.host}:{node.ports.metrics}/metrics"
        )
    print("\nConnect to any node. Kill one process to see a failover. Ctrl-C stops all three.", flush=True)


def _report_exits(cluster: Cluster) -> None:
    """Returns once no node is left: the others carry on when one is killed."""
    watched = list(cluster.nodes)
    while watched:
        node = wait_until(lambda: next((n for n in watched if not n.running), None), "an exit", float("inf"))
        watched.remove(node)
        status = node.wait_exit()
        # A node that was killed has not said why it ended.
        cause = f"\n{node.log_tail(5)}" if status > 0 else ""
        print(f"\nNode {node.id} exited with status {status}.{cause}", flush=True)


def main() -> int:
    if len(sys.argv) > 1:
        print(f"usage: {sys.argv[0]} (it takes no arguments)\n\n{__doc__}", file=sys.stderr)
        return 2
    nodes = [NodeOptions(ports=STANDARD_PORTS.plus(offset), detached=True) for offset in range(3)]
    with termination_as_interrupt(), Cluster(Path("data/cluster"), nodes) as cluster:
        try:
            print(f"Starting three nodes with their data in {os.path.relpath(cluster.directory)}.", flush=True)
            cluster.start()
            _print_addresses(cluster)
            _report_exits(cluster)
        except KeyboardInterrupt:
            cluster.kill(signal.SIGTERM)
            print("\nStopped. The data is kept for the next start.")
            return 0
    raise ClusterError("every node has exited")


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ClusterError as failure:
        sys.exit(f"error: {failure}")
