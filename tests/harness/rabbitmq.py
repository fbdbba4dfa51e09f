"""One real RabbitMQ node on free loopback ports, with the management, shovel and federation plugins.

    with RabbitMQ(directory) as rabbit:
        Http(rabbit).get("overview")

scripts/install-rabbitmq.sh installs it. The login is guest, with the password guest.
"""

import contextlib
import http.client
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness.cluster import EXIT_TIMEOUT_S, LOOPBACK, REPOSITORY, ClusterError, free_port, wait_until
from harness.http_client import Http

PREFIX = REPOSITORY / ".venv/rabbitmq"
SERVER = PREFIX / "lib/rabbitmq/sbin/rabbitmq-server"
PLUGINS = ("management", "shovel", "shovel_management", "federation", "federation_management")
START_TIMEOUT_S = 100.0


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


class RabbitMQ:
    """It keeps its ports and its data, which is in `directory`, from one start to the next.

    `plugins` names further ones, without their `rabbitmq_`. `settings` are further lines of rabbitmq.conf, as a dict.
    `env` is added to its environment. `joins` is a running node, with which this one forms a cluster.
    The `with` block starts the node, and ends it. `host` and `ports` are as a Warren node's, so the clients take it.
    """

    host = LOOPBACK

    def __init__(self, directory, plugins=(), settings=None, env=None, joins=None):
        if not SERVER.exists():
            missing = "there is no RabbitMQ: run scripts/install-rabbitmq.sh"
            pytest.fail(missing) if os.environ.get("CI") == "true" else pytest.skip(missing)
        self.directory = Path(directory).absolute()
        self.log_path = self.directory / "rabbitmq.log"
        self.amqp_port = free_port()
        self.http_port = free_port()
        self.ports = SimpleNamespace(amqp=self.amqp_port, http=self.http_port)
        self.amqp_url = f"amqp://guest:guest@{LOOPBACK}:{self.amqp_port}/%2F"
        self.http_url = f"http://{LOOPBACK}:{self.http_port}"
        self._name = f"rabbit-{self.amqp_port}@localhost"
        self._joins = joins
        # The nodes of a cluster find each other through one epmd, and share the cookie in one home directory.
        self._epmd_port = joins._epmd_port if joins else free_port()
        self._home = joins._home if joins else self.directory
        self._env = env or {}
        self._distribution_port = free_port()
        self._plugins = [*PLUGINS, *plugins]
        self._settings = settings or {}
        self._processes = []

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.directory / "data", ignore_errors=True)

    def start(self):
        """Starts the node, and waits until it takes clients."""
        if self._processes:
            raise ClusterError("RabbitMQ is already running")
        self._write_settings()
        try:
            # Erlang's name server. If none listens, the node starts one as a daemon, which would outlive it.
            if not self._joins:
                self._launch(PREFIX / "bin/epmd", "-address", LOOPBACK, "-port", str(self._epmd_port))
            wait_until(lambda: _listens(self._epmd_port), "epmd to listen")
            self._launch(SERVER)
            wait_until(self._is_ready, "RabbitMQ to be ready", START_TIMEOUT_S, interval_s=0.2)
        except BaseException:
            self.kill()
            raise

    def kill(self):
        """Ends the node at once, as a crash would."""
        while self._processes:
            process = self._processes.pop()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait(EXIT_TIMEOUT_S)
        # The server's script is gone, but the Erlang machine that it started may take a moment longer.
        ports = (self.amqp_port, self.http_port, self._distribution_port)
        wait_until(lambda: not any(map(_listens, ports)), "RabbitMQ to close its ports")

    def log(self):
        return self.log_path.read_text(errors="replace")

    def _write_settings(self):
        settings = {
            "listeners.tcp.default": f"{LOOPBACK}:{self.amqp_port}",
            "management.tcp.ip": LOOPBACK,
            "management.tcp.port": self.http_port,
            "distribution.listener.interface": LOOPBACK,
            "collect_statistics_interval": 500,
            "log.console": "true",
            "log.file": "false",
            **self._settings,
        }
        if self._joins:
            settings |= {
                "cluster_formation.peer_discovery_backend": "classic_config",
                "cluster_formation.classic_config.nodes.1": self._joins._name,
                "cluster_formation.classic_config.nodes.2": self._name,
            }
        self.directory.mkdir(parents=True, exist_ok=True)
        (self.directory / "rabbitmq.conf").write_text("".join(f"{key} = {value}\n" for key, value in settings.items()))
        plugins = ", ".join(f"rabbitmq_{name}" for name in self._plugins)
        (self.directory / "enabled_plugins").write_text(f"[{plugins}].\n")

    def _launch(self, *command):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("RABBITMQ_", "ERL_"))}
        own = {
            "PATH": f"{PREFIX / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "HOME": self._home,
            "ERL_EPMD_ADDRESS": LOOPBACK,
            "ERL_EPMD_PORT": self._epmd_port,
            "RABBITMQ_NODENAME": self._name,
            "RABBITMQ_DIST_PORT": self._distribution_port,
            "RABBITMQ_CONFIG_FILE": self.directory / "rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": self.directory / "enabled_plugins",
            "RABBITMQ_MNESIA_BASE": self.directory / "data",
            "RABBITMQ_LOG_BASE": self.directory,
            # Idle schedulers sleep at once, and leave the cores to the nodes of Warren.
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+sbwt none +sbwtdcpu none +sbwtdio none",
            **self._env,
        }
        with self.log_path.open("ab") as log:
            process = subprocess.Popen(
                command,
                env=inherited | {name: str(value) for name, value in own.items()},
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self._processes.append(process)

    def _is_ready(self):
        if any(process.poll() is not None for process in self._processes):
            raise ClusterError(f"RabbitMQ exited\n{self.log()[-3000:]}")
        try:
            # The AMQP listener is the last thing that a node starts.
            return _listens(self.amqp_port) and Http(self).status("overview") == http.client.OK
        except (OSError, http.client.HTTPException):
            return False


@contextlib.contextmanager
def rabbitmq_cluster(directory, size, **options):
    """So many running nodes in one cluster. `options` are those of each `RabbitMQ`."""
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(RabbitMQ(directory / "rabbit-1", **options))
        others = [
            stack.enter_context(RabbitMQ(directory / f"rabbit-{number}", joins=first, **options))
            for number in range(2, size + 1)
        ]
        wait_until(lambda: sum(node["running"] for node in Http(first).get("nodes")) == size, "RabbitMQ's cluster")
        yield [first, *others]
