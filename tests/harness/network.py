"""Gives each node of a local cluster a network namespace, so that the links between them can be cut.

    with Network(3) as network, Cluster(directory, network.node_options()) as cluster:
        cluster.start()
        network.isolate(cluster.leader())

It takes root, `ip` and `nft`. Inside the block, the calling thread and all that it starts are in the switch's
namespace, and reach every node whatever is cut. The machine's own network never changes, which other tests depend on:
Chromium drops its requests whenever an address comes or goes.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import secrets
import subprocess
from collections.abc import Iterable, Iterator
from ipaddress import IPv4Network
from typing import BinaryIO

from harness.cluster import STANDARD_PORTS, ClusterError, Node, NodeOptions

# Reserved for tests of networks by RFC 2544.
SUBNET = IPv4Network("198.18.0.0/24")
CLONE_NEWNET = 0x40000000

RULES = """
table ip faults {
    set cut { type ipv4_addr; }
    chain input {
        type filter hook input priority filter;
        ip saddr @cut tcp dport %d drop
    }
}
"""


class NetworkUnavailableError(ClusterError):
    """This user or this machine cannot make namespaces with nftables rules."""


def _run(command: str, stdin: str = "") -> str:
    try:
        done = subprocess.run(command.split(), input=stdin, capture_output=True, text=True, check=False)
    except FileNotFoundError as error:
        raise ClusterError(f"`{error.filename}` is not installed") from None
    if done.returncode != 0:
        raise ClusterError(f"`{command}` failed: {done.stderr.strip()}")
    return done.stdout


def _enter(namespace: BinaryIO) -> None:
    """Python has `os.setns` only from 3.12."""
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET) != 0:
        raise ClusterError(f"cannot enter {namespace.name}: {os.strerror(ctypes.get_errno())}")


@contextlib.contextmanager
def _inside(namespace: str) -> Iterator[None]:
    with open("/proc/thread-self/ns/net", "rb") as home, open(f"/run/netns/{namespace}", "rb") as away:
        _enter(away)
        try:
            yield
        finally:
            _enter(home)


class Network:
    """Namespaces for nodes numbered from 1. They exist inside the `with` block."""

    def __init__(self, nodes: int) -> None:
        self._name = f"warren{secrets.token_hex(3)}"
        self._ids = range(1, nodes + 1)
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> Network:
        with contextlib.ExitStack() as undo:
            try:
                self._build(undo)
            except ClusterError as error:
                raise NetworkUnavailableError(f"cannot make network namespaces, which takes root: {error}") from None
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def node_options(self) -> list[NodeOptions]:
        # `guest` may log in from loopback only.
        login = {"WARREN__AUTH__DEFAULT_USER": "tester", "WARREN__AUTH__DEFAULT_PASSWORD": secrets.token_hex(16)}
        return [
            NodeOptions(self._host(n), STANDARD_PORTS, login, prefix=["ip", "netns", "exec", self._namespace(n)])
            for n in self._ids
        ]

    def cut(self, callers: Iterable[Node], called: Iterable[Node]) -> None:
        """Drops all that `callers` send on their connections to `called`. Those made the other way still work."""
        self._cut([node.id for node in callers], [node.id for node in called])

    def isolate(self, node: Node) -> None:
        others = [n for n in self._ids if n != node.id]
        self._cut([node.id], others)
        self._cut(others, [node.id])

    def heal(self) -> None:
        for n in self._ids:
            self._nft(n, "flush set ip faults cut")

    def _cut(self, callers: list[int], called: list[int]) -> None:
        for n in called:
            self._nft(n, f"add element ip faults cut {{ {', '.join(map(self._host, callers))} }}")

    def _host(self, node_id: int) -> str:
        return str(SUBNET[node_id])

    def _namespace(self, node_id: int) -> str:
        return f"{self._name}-{node_id}"

    def _nft(self, node_id: int, script: str) -> None:
        _run(f"ip netns exec {self._namespace(node_id)} nft -f -", script + "\n")

    def _build(self, undo: contextlib.ExitStack) -> None:
        switch = self._name
        for namespace in [switch, *map(self._namespace, self._ids)]:
            _run(f"ip netns add {namespace}")
            undo.callback(_run, f"ip netns delete {namespace}")
        _run(f"ip -n {switch} link add name switch up type bridge")
        _run(f"ip -n {switch} address add {SUBNET[-2]}/24 dev switch")
        _run(f"ip -n {switch} link set lo up")

        for n in self._ids:
            namespace = self._namespace(n)
            _run(f"ip -n {namespace} link add name eth0 type veth peer name node{n} netns {switch}")
            _run(f"ip -n {switch} link set node{n} master switch up")
            _run(f"ip -n {namespace} address add {self._host(n)}/24 dev eth0")
            _run(f"ip -n {namespace} link set eth0 up")
            _run(f"ip -n {namespace} link set lo up")
            self._nft(n, RULES % STANDARD_PORTS.cluster)

        undo.enter_context(_inside(switch))
