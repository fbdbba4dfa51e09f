"""Damaging a stopped node's files where it matters: in a message that is still queued."""

import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from pika.exceptions import AMQPError

from harness.cluster import Node, wait_until
from harness.node_commands import IO_ERROR
from harness.queue_contents import assert_holds, message

# RocksDB keeps the small ones in its tables, and the large ones in blob files.
BACKLOG = [message("backlog", number, 2000 if number % 2 else 100) for number in range(1000)]

Damage = Callable[[Path, int], None]


def flip_a_bit(path: Path, offset: int) -> None:
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, offset)[0] ^ 0x10]), offset)


def truncate(path: Path, offset: int) -> None:
    os.truncate(path, offset)


def spoil(node: Node, pattern: str, damage: Damage) -> None:
    """Damages the matching file with the most of `BACKLOG` at its middle message, or else the largest in its middle."""

    def places(path: Path) -> list[int]:
        return [found.start() for found in re.finditer(rb"backlog:\d", path.read_bytes())]

    path = max(node.data_dir.glob(pattern), key=lambda path: (len(places(path)), path.stat().st_size))
    offsets = places(path) or [path.stat().st_size // 2]
    damage(path, offsets[len(offsets) // 2])


def wait_ready_or_stopped(node: Node) -> None:
    wait_until(lambda: not node.running or node.is_ready(), f"{node} to be ready or to stop")


def assert_stopped_as_damaged(node: Node) -> None:
    assert node.wait_exit(30) == IO_ERROR
    assert (node.data_dir / "DAMAGED").read_text() in node.log(), "the log does not name the cause"


def assert_heals(node: Node) -> None:
    """Starts a damaged node. It may notice only on reading the backlog, and must then stop and heal next time."""
    node.start()
    wait_ready_or_stopped(node)
    if "setting it aside" not in node.log():
        with contextlib.suppress(AMQPError):
            assert_holds([node], "backlog", BACKLOG)
        assert_stopped_as_damaged(node)
        node.start()
    node.wait_ready()
    assert re.search(r"is damaged: .+: setting it aside", node.log())
    assert (node.data_dir / "set-aside").is_dir()
    assert not (node.data_dir / "DAMAGED").exists()
    assert_holds([node], "backlog", BACKLOG)
