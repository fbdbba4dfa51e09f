"""What the fault tests break things with. Each test has nodes of its own.

Namespaces and small disks take root. Without it those tests are skipped, or fail if CI=true.
"""

import contextlib
import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import pytest

from harness.cluster import Cluster, Node
from harness.ledger import Ledger
from harness.network import Network, NetworkUnavailableError

SMALL_DISK_BYTES = 256 << 20


def _unavailable(reason: str) -> NoReturn:
    if os.environ.get("CI") == "true":
        pytest.fail(f"CI must run this test, but {reason}", pytrace=False)
    pytest.skip(reason)


@pytest.fixture
def make_cluster(make_cluster: Callable[..., Cluster]) -> Iterator[Callable[..., Cluster]]:
    """These tests expect nodes to end, so a panic could pass unnoticed."""
    clusters: list[Cluster] = []

    def make(*arguments: Any, **options: Any) -> Cluster:
        clusters.append(make_cluster(*arguments, **options))
        return clusters[-1]

    yield make
    logs = [path for cluster in clusters for path in cluster.directory.glob("*.log")]
    assert not [path for path in logs if b"panicked at" in path.read_bytes()], "a node has panicked"


@pytest.fixture
def cluster(make_cluster: Callable[..., Cluster]) -> Cluster:
    return make_cluster()


@pytest.fixture
def load(make_cluster: Callable[..., Cluster]) -> Iterator[Callable[[Sequence[Node]], Ledger]]:
    """Starts a ledger on some nodes. It asks for `make_cluster` so that it ends before they do."""
    with contextlib.ExitStack() as ledgers:
        yield lambda nodes: ledgers.enter_context(Ledger(nodes))


@pytest.fixture
def network(request: pytest.FixtureRequest) -> Iterator[Network]:
    """For three nodes, unless an indirect parameter gives another number."""
    with contextlib.ExitStack() as stack:
        try:
            network = stack.enter_context(Network(getattr(request, "param", 3)))
        except NetworkUnavailableError as error:
            _unavailable(str(error))
        yield network


@pytest.fixture
def small_disk(tmp_path: Path) -> Iterator[Path]:
    mount = ["mount", "-t", "tmpfs", "-o", f"size={SMALL_DISK_BYTES}", "warren-test", tmp_path]
    mounted = subprocess.run(mount, capture_output=True, text=True, check=False)
    if mounted.returncode != 0:
        _unavailable(f"cannot mount a tmpfs, which takes root: {mounted.stderr.strip()}")
    yield tmp_path
    # Lazily, because a node may outlive this fixture.
    subprocess.run(["umount", "--lazy", tmp_path], check=True)
