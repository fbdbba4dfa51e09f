"""Moving nodes between the first release and this build."""

import os
import signal
from collections.abc import Iterable
from pathlib import Path

from harness.cluster import ClusterError, Node, wait_until, warren_binary
from harness.ledger import Ledger
from harness.queue_contents import fill, messages

OLD_BUILD = "0.1.0"
SHORT_LOG = {"WARREN__STORAGE__CHECKPOINT_INTERVAL": "256 KiB", "WARREN__STORAGE__LOG_RETENTION": "512 KiB"}
BULK = messages("bulk", 60, 64 << 10)
INSTALLED = "installed a snapshot"


def old_binary() -> Path:
    path = Path(os.environ.get("WARREN_OLD_BIN", "")).absolute()
    if not path.is_file():
        raise ClusterError("WARREN_OLD_BIN does not name a file: set it, or run `make test-upgrade`")
    return path


def binary(build: str) -> Path:
    return {"old": old_binary, "new": warren_binary}[build]()


def roll(nodes: Iterable[Node], build: str, ledger: Ledger | None = None, signum=signal.SIGTERM) -> None:
    """Restarts one node after the other on the "old" or the "new" build, each once the one before serves."""
    for node in nodes:
        assert node.kill(signum) == (0 if signum == signal.SIGTERM else -signum)
        node.binary = binary(build)
        node.start()
        node.wait_ready()
        if ledger:
            ledger.wait_served([node])


def outgrow_logs(nodes: list[Node]) -> None:
    """Puts `BULK` in the queue `bulk`, and waits until each node has stored it in a checkpoint and purged its log."""
    fill(nodes[0], "bulk", BULK)
    applied = nodes[0].metric("warren_raft_applied_index")
    for node in nodes:
        wait_until(
            lambda n=node: (
                n.metric("warren_raft_applied_index") >= applied and n.metric("warren_raft_log_bytes") < 2 << 20
            ),
            f"{node} to purge its log",
        )
