"""Runs a cluster of real `warren serve` processes on this machine, for tests and scripts to start, kill and inspect.

    with Cluster(directory) as cluster:
        cluster.start()
        cluster.leader().kill()

WARREN_BIN names the binary; the default is target/release/warren in this repository.
"""

from __future__ import annotations

import contextlib
import http.client
import os
import random
import re
import secrets
import shutil
import signal
import socket
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, field
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

REPOSITORY = Path(__file__).resolve().parents[2]
FIXTURES = REPOSITORY / "tests/fixtures"
LOOPBACK = "127.0.0.1"
# For an answer or a condition that has no limit of its own.
TIMEOUT_S = 30.0
READY_TIMEOUT_S = 60.0
EXIT_TIMEOUT_S = 10.0
COMMAND_TIMEOUT_S = 60.0
PROBE_TIMEOUT_S = 2.0
POLL_INTERVAL_S = 0.05

# Below the ports that kernels give to outgoing connections (32768 and up on Linux), so that
# no client socket takes the port of a node while that node is down. The gap is for the default ports of peers.
SPARE_PORTS = [*range(16000, 25600), *range(26000, 32000)]

# The workers of `pytest -n` share them out, since the port of another's stopped node would look free.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_OWN_PORTS = SPARE_PORTS[_WORKER :: int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))]

_SAMPLE = re.compile(r"(?P<name>[\w:]+)(?:\{(?P<labels>.*)\})? +(?P<value>\S+)")
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
_ESCAPE = re.compile(r"\\(.)")

# A generator of our own, so that test runs with one seed do not all pick the same ports.
_untried_ports: list[int] = random.Random().sample(_OWN_PORTS, len(_OWN_PORTS))

T = TypeVar("T")


class ClusterError(Exception):
    """A node did not start, stop or answer as it should."""


def wait_until(
    probe: Callable[[], T | None], what: str, timeout_s: float = TIMEOUT_S, interval_s: float = POLL_INTERVAL_S
) -> T:
    """Polls `probe` and returns its first true result. `what` ends the phrase "waiting for"."""
    deadline = time.monotonic() + timeout_s
    while not (result := probe()):
        if time.monotonic() >= deadline:
            raise TimeoutError(f"gave up after {timeout_s:g} s of waiting for {what}")
        time.sleep(interval_s)
    return result


def warren_binary() -> Path:
    path = Path(os.environ.get("WARREN_BIN") or REPOSITORY / "target/release/warren").absolute()
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise ClusterError(f"{path} is not an executable file: run `make build`, or set WARREN_BIN")
    return path


def free_port() -> int:
    """A port that is free now, and that this process has not handed out before."""
    while _untried_ports:
        port = _untried_ports.pop()
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind((LOOPBACK, port))
            return port
    raise ClusterError(f"no free port is left from {SPARE_PORTS[0]} to {SPARE_PORTS[-1]}")


@dataclass(frozen=True)
class Ports:
    """A node's listeners, each named after its section of the settings."""

    amqp: int
    grpc: int
    http: int
    metrics: int
    cluster: int

    @classmethod
    def free(cls) -> Ports:
        return cls(amqp=free_port(), grpc=free_port(), http=free_port(), metrics=free_port(), cluster=free_port())

    def plus(self, offset: int) -> Ports:
        return Ports(*(port + offset for port in astuple(self)))


STANDARD_PORTS = Ports(amqp=5672, grpc=50051, http=15672, metrics=15692, cluster=25672)


@dataclass(frozen=True)
class NodeOptions:
    """What sets one node apart from the others."""

    host: str = LOOPBACK
    """The IPv4 address on which the node listens, and at which peers and clients reach it."""

    ports: Ports = field(default_factory=Ports.free)

    env: Mapping[str, str] = field(default_factory=dict)
    """Added to the environment last, so it can replace any setting."""

    prefix: Sequence[str] = ()
    """A command that runs the node, such as `["ip", "netns", "exec", "one"]`."""

    detached: bool = False
    """Gives the node its own session, out of reach of the terminal's Ctrl-C. Implied by a prefix."""

    binary: Path | None = None
    """The build that the node runs, in place of `warren_binary()`."""


@dataclass(frozen=True)
class Sample:
    """One line of `/metrics`."""

    name: str
    labels: Mapping[str, str]
    value: float


def parse_metrics(text: str) -> list[Sample]:
    def unescape(value: str) -> str:
        return _ESCAPE.sub(lambda escape: "\n" if escape[1] == "n" else escape[1], value)

    samples = []
    for line in text.split("\n"):
        if match := _SAMPLE.match(line):
            labels = {key: unescape(value) for key, value in _LABEL.findall(match["labels"] or "")}
            samples.append(Sample(match["name"], labels, float(match["value"])))
    return samples


class Node:
    """One member of a cluster. It keeps its ports, data and log file from one start to the next."""

    def __init__(self, node_id: int, directory: Path, options: NodeOptions, cluster_env: Mapping[str, str]) -> None:
        self.id = node_id
        self.host = options.host
        self.ports = options.ports
        self.data_dir = directory / str(node_id)
        self.log_path = directory / f"{node_id}.log"
        self.prefix = list(options.prefix)
        # These two are read at each start, so a test may change them between two.
        self.binary = options.binary
        self.env = {
            "WARREN__NODE__ID": str(node_id),
            "WARREN__NODE__DATA_DIR": str(self.data_dir),
            **{f"WARREN__{name.upper()}__LISTEN": f"{self.host}:{port}" for name, port in asdict(self.ports).items()},
            **cluster_env,
            **options.env,
        }
        self._detached = options.detached
        self._leads_a_group = False
        self._log_start = 0
        self._process: subprocess.Popen[bytes] | None = None

    def __repr__(self) -> str:
        return f"node {self.id}"

    @property
    def amqp_url(self) -> str:
        user = quote(self.env.get("WARREN__AUTH__DEFAULT_USER", "guest"), safe="")
        password = quote(self.env.get("WARREN__AUTH__DEFAULT_PASSWORD", "guest"), safe="")
        return f"amqp://{user}:{password}@{self.host}:{self.ports.amqp}/%2F"

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        return self._started_process().pid

    def start(self, *arguments: str | Path) -> None:
        """Launches the process. Use `wait_ready` to know when it takes clients."""
        if self.running:
            raise ClusterError(f"{self} is already running")
        # A prefix may fork, and then only a signal to the whole group reaches the node. Other
        # nodes stay in our group, so that whatever kills that group leaves none of them behind.
        self._leads_a_group = self._detached or bool(self.prefix)
        self.log_path.parent.mkdir(parents=True, exist_ok=True)
        with self.log_path.open("ab") as log:
            self._log_start = log.tell()
            self._process = subprocess.Popen(
                self._command("serve", *arguments),
                env=self._environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=self._leads_a_group,
            )

    def run(self, *arguments: str | Path, stdin: int = subprocess.DEVNULL) -> subprocess.CompletedProcess[str]:
        """Runs a `warren` command to its end, with this node's settings, address and administrator."""
        return subprocess.run(
            self._command(*arguments),
            env=self._environment(),
            stdin=stdin,
            capture_output=True,
            text=True,
            timeout=COMMAND_TIMEOUT_S,
            check=False,
        )

    def wipe(self) -> None:
        """Kills the node and removes its data, as if its disk had been replaced."""
        self.kill()
        shutil.rmtree(self.data_dir)

    def send_signal(self, signum: signal.Signals) -> None:
        """Signals the node, if it is running, without waiting: for SIGSTOP and SIGCONT."""
        if self.running:
            send = os.killpg if self._leads_a_group else os.kill
            with contextlib.suppress(ProcessLookupError):
                send(self.pid, signum)

    def kill(self, signum: signal.Signals = signal.SIGKILL) -> int:
        """Sends a signal that ends the node, waits for the end, and returns the exit status."""
        self.send_signal(signum)
        return self.wait_exit()

    def wait_exit(self, timeout_s: float = EXIT_TIMEOUT_S) -> int:
        """The exit status, or minus the number of the signal that ended the process."""
        try:
            return self._started_process().wait(timeout_s)
        except subprocess.TimeoutExpired:
            raise ClusterError(f"{self} did not exit within {timeout_s:g} s\n{self.log_tail()}") from None

    def is_ready(self) -> bool:
        try:
            status, _ = self.probe("/readyz")
        except ClusterError:
            return False
        return status == http.client.OK

    def wait_ready(self, timeout_s: float = READY_TIMEOUT_S) -> None:
        _wait_ready([self], timeout_s)

    def probe(self, path: str) -> tuple[int, str]:
        """The status and body of a GET on the listener of `/metrics`, `/livez` and `/readyz`."""
        connection = http.client.HTTPConnection(self.host, self.ports.metrics, timeout=PROBE_TIMEOUT_S)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        except (OSError, http.client.HTTPException) as error:
            raise ClusterError(f"{self} did not answer GET {path}: {error}\n{self.log_tail()}") from error
        finally:
            connection.close()

    def metrics(self, path: str = "/metrics") -> list[Sample]:
        status, body = self.probe(path)
        if status != http.client.OK:
            raise ClusterError(f"{self} answered GET {path} with {status}\n{self.log_tail()}")
        return parse_metrics(body)

    def metric(self, name: str, /, **labels: str) -> float:
        """The sum of the samples that have this name and at least these labels."""
        values = [s.value for s in self.metrics() if s.name == name and labels.items() <= s.labels.items()]
        if not values:
            raise ClusterError(f"{self} reports no metric {name}" + (f" with labels {labels}" if labels else ""))
        return sum(values)

    def is_leader(self) -> bool:
        """Whether the node says that it leads. One that does not answer does not."""
        try:
            return self.metric("warren_raft_is_leader") == 1
        except ClusterError:
            return False

    def log(self) -> str:
        """What the node has logged since it was last started."""
        return self.log_path.read_bytes()[self._log_start :].decode(errors="replace")

    def wait_log(self, phrase: str) -> None:
        wait_until(lambda: phrase in self.log(), f"{self} to log {phrase!r}")

    def log_tail(self, lines: int = 40) -> str:
        try:
            with self.log_path.open(errors="replace") as log:
                tail = "".join(deque(log, maxlen=lines)).rstrip()
        except FileNotFoundError:
            tail = ""
        return f"--- end of the log of {self} ({self.log_path})\n{tail or '(empty)'}"

    def _command(self, *arguments: str | Path) -> list[str]:
        return [*self.prefix, str(self.binary or warren_binary()), *map(str, arguments)]

    def _environment(self) -> dict[str, str]:
        # Settings left in the caller's shell must not change what a test runs against.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("WARREN_")}
        remote = {
            "WARREN_ADDRESS": f"{self.host}:{self.ports.grpc}",
            "WARREN_USER": self.env.get("WARREN__AUTH__DEFAULT_USER", "guest"),
            "WARREN_PASSWORD": self.env.get("WARREN__AUTH__DEFAULT_PASSWORD", "guest"),
        }
        return inherited | {"NO_COLOR": "1"} | remote | self.env

    def _started_process(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            raise ClusterError(f"{self} has never been started")
        return self._process


def _log_tails(nodes: Sequence[Node]) -> str:
    return "\n".join(node.log_tail() for node in nodes)


def _wait_ready(nodes: Sequence[Node], timeout_s: float) -> None:
    def all_ready() -> bool:
        # Look at every process first: the exit of one can be why another never gets ready.
        for node in nodes:
            if not node.running:
                raise ClusterError(f"{node} exited with status {node.wait_exit()}\n{node.log_tail()}")
        return all(node.is_ready() for node in nodes)

    try:
        wait_until(all_ready, f"{', '.join(map(repr, nodes))} to be ready", timeout_s)
    except TimeoutError as error:
        raise ClusterError(f"{error}\n{_log_tails(nodes)}") from None


def peer_list(nodes: Sequence[Node]) -> str:
    """These nodes as a value for WARREN__CLUSTER__PEERS."""
    return ",".join(f"{node.id}={node.host}:{node.ports.cluster}" for node in nodes)


class Cluster:
    """Nodes numbered from 1, with node N's data in `directory`/N and its log in `directory`/N.log.

    `nodes` is a count, or the options of each node. `env` is given to all of them.
    Nothing runs before `start`. Leaving the `with` block kills whatever still runs.
    """

    def __init__(
        self, directory: Path, nodes: int | Sequence[NodeOptions] = 3, env: Mapping[str, str] | None = None
    ) -> None:
        members = dict(enumerate([NodeOptions() for _ in range(nodes)] if isinstance(nodes, int) else nodes, start=1))
        cluster_env = {}
        if len(members) > 1:
            peers = (f"{node_id}={options.host}:{options.ports.cluster}" for node_id, options in members.items())
            cluster_env = {"WARREN__CLUSTER__PEERS": ",".join(peers), "WARREN__CLUSTER__SECRET": secrets.token_hex(32)}
        cluster_env.update(env or {})
        self.directory = directory.absolute()
        self.nodes = [Node(node_id, self.directory, options, cluster_env) for node_id, options in members.items()]

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def amqp_urls(self) -> list[str]:
        return [node.amqp_url for node in self.nodes]

    def running_nodes(self) -> list[Node]:
        return [node for node in self.nodes if node.running]

    def others(self, *nodes: Node) -> list[Node]:
        return [node for node in self.nodes if node not in nodes]

    def start(self, timeout_s: float = READY_TIMEOUT_S) -> None:
        """Starts every node that is not running, and waits until all are ready."""
        for node in self.nodes:
            if not node.running:
                node.start()
        _wait_ready(self.nodes, timeout_s)

    def kill(self, signum: signal.Signals = signal.SIGKILL) -> None:
        """Ends all nodes together: each is signalled before any is waited for."""
        nodes = self.running_nodes()
        for node in nodes:
            node.send_signal(signum)
        for node in nodes:
            node.wait_exit()

    def leader(self, timeout_s: float = TIMEOUT_S) -> Node:
        """Waits until exactly one running node says that it leads, and returns it."""

        def sole_leader() -> Node | None:
            leaders = [node for node in self.running_nodes() if node.is_leader()]
            return leaders[0] if len(leaders) == 1 else None

        try:
            return wait_until(sole_leader, "exactly one leader", timeout_s)
        except TimeoutError as error:
            raise ClusterError(f"{error}\n{self.log_tails()}") from None

    def follower(self) -> Node:
        return self.others(self.leader())[-1]

    def log_tails(self) -> str:
        return _log_tails(self.nodes)


@contextlib.contextmanager
def termination_as_interrupt() -> Iterator[None]:
    """Makes SIGTERM and SIGHUP raise KeyboardInterrupt, so that `with` blocks end their nodes."""
    previous = {signum: signal.signal(signum, signal.default_int_handler) for signum in (signal.SIGTERM, signal.SIGHUP)}
    try:
        yield
    finally:
        for signum, handler in previous.items():
            signal.signal(signum, handler)
