"""Other programs that the tests run: Warren's command line, and Java."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.cluster import REPOSITORY, TIMEOUT_S, warren_binary
from harness.grpc_client import grpc_address

JARS = [Path("/usr/share/java", name) for name in ("amqp-client.jar", "slf4j-api.jar", "slf4j-simple.jar")]
JAVA = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", os.pathsep.join(map(str, JARS))]


def installed(name):
    """The path of a program that `make test-tools` installs. Without it the test is skipped, or fails if CI=true."""
    program = shutil.which(name, path=REPOSITORY / ".venv/bin") or shutil.which(name)
    if not program:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"there is no {name}: run `make test-tools`")
    return program


def output_of(*command, **options):
    """The standard output of a command that must succeed."""
    result = subprocess.run(command, capture_output=True, text=True, timeout=2 * TIMEOUT_S, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class CommandLine:
    """`warren`, pointed at one node. A keyword sets the variable WARREN_ with that name."""

    def __init__(self, node, **variables):
        self._variables = {"address": grpc_address(node), **variables}

    def environment(self, **variables):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("WARREN_")}
        return inherited | {f"WARREN_{k.upper()}": str(v) for k, v in (self._variables | variables).items()}

    def start(self, *arguments, **options):
        command = [warren_binary(), *map(str, arguments)]
        return subprocess.Popen(command, env=self.environment(), stdin=subprocess.DEVNULL, **options)

    def run(self, *arguments, stdin=b"", status=0, **variables):
        command, env = [warren_binary(), *map(str, arguments)], self.environment(**variables)
        result = subprocess.run(command, env=env, input=stdin, capture_output=True, timeout=TIMEOUT_S)
        assert result.returncode == status, result.stderr.decode()
        return result

    def __call__(self, *arguments, **options):
        return self.run(*arguments, **options).stdout

    def json(self, *arguments, **options):
        return json.loads(self("--json", *arguments, **options))

    def table(self, *arguments, **options):
        return [line.split() for line in self(*arguments, **options).decode().splitlines()]

    def error(self, status, *arguments, **options):
        """What a command that must exit with this status says on standard error."""
        return self.run(*arguments, status=status, **options).stderr.decode()
