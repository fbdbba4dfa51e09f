"""The `warren` command line, as an operator uses it."""

from pathlib import Path
from typing import NamedTuple

from harness.cluster import Node, wait_until

IO_ERROR = 74
"""The exit status of a node whose disk has failed."""


class Member(NamedTuple):
    node: int
    role: str
    reachable: bool
    alarms: str
    address: str


def succeeds(node: Node, *arguments: str | Path) -> str:
    done = node.run(*arguments)
    assert done.returncode == 0, f"warren {arguments} failed: {done.stderr}"
    return done.stdout


def refused(node: Node, *arguments: str | Path, status: int = 1) -> str:
    """The one line in which the command says why it failed."""
    done = node.run(*arguments)
    assert done.returncode == status, f"warren {arguments} exited with {done.returncode}: {done.stdout}{done.stderr}"
    assert len(done.stderr.splitlines()) == 1 and done.stderr.startswith("warren: "), done.stderr
    return done.stderr


def members(node: Node) -> list[Member]:
    rows = map(str.split, succeeds(node, "cluster", "status").splitlines()[2:])
    return [Member(int(n), role, answers == "yes", alarms, address) for n, role, answers, _, alarms, address in rows]


def wait_voters(nodes: list[Node]) -> None:
    """Waits until each of these nodes sees just them as members, all voting and answering."""
    wanted = [(node.id, True) for node in nodes]
    for node in nodes:
        node.wait_ready()
        wait_until(
            lambda n=node: [(m.node, m.reachable and m.role != "learner") for m in members(n)] == wanted,
            f"{node} to see {nodes} as the voters",
        )


def make_leader(node: Node) -> None:
    """Asks until it has worked: a busy machine may not finish a transfer in the time that the command waits."""

    def leads() -> bool:
        node.run("cluster", "transfer-leader", str(node.id))
        return node.is_leader()

    wait_until(leads, f"{node} to lead")
