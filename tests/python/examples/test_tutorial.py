"""Follows docs/tutorial.md and the README's first message as a reader would, and expects what they show.

    ```python    A program, saved under the name in its first line, `# NAME`.
    ```diff      A change to the one saved program that it fits.
    ```console   What happens next in the terminal that its first line names: `$ COMMAND`, `^C` or output.
                 In output, `…` stands for any text within a line, or by itself for any number of lines.
    ```sh        Not run, since these install and build. pika's version is checked against ours.

Unlike the reader's run, the ports are free ones, `make` skips its build, and `warren` waits longer for a busy node.
"""

import contextlib
import functools
import os
import re
import shlex
import signal
import subprocess
import sys
import tty
from dataclasses import asdict, astuple
from pathlib import Path

import pytest

from harness.cluster import (
    LOOPBACK,
    READY_TIMEOUT_S,
    REPOSITORY,
    STANDARD_PORTS,
    TIMEOUT_S,
    Ports,
    free_port,
    wait_until,
    warren_binary,
)

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.M | re.S)
AMQP_PORT = re.compile(r"\b567[234]\b")
PROCESS = re.compile(r"Node (\d) \(process (\d+)")
# These run until they are stopped.
LASTING = ("make ", "python worker.py")
# These are safe to repeat, and are until they show what the page does: a reader is slower than any ack or election.
POLLED = ("warren queue list", "warren queue dead-letters", "warren cluster status", "warren cluster transfer-leader")

# scripts/local_cluster.py itself, with other ports for its three nodes.
LOCAL_CLUSTER = """
import runpy, signal, sys, types
signal.signal(signal.SIGINT, signal.default_int_handler)  # It is ignored if pytest runs in the background.
sys.path.insert(0, {tests!r})
import harness.cluster
from harness.cluster import Ports
harness.cluster.STANDARD_PORTS = types.SimpleNamespace(plus=lambda offset: {ports!r}[offset])
runpy.run_path({script!r}, run_name="__main__")
"""


def pattern_of(lines: list[str]) -> str:
    def of_line(line: str) -> str:
        if line == "…":
            return r"(?:.*\n)*?"
        return re.sub(r"process\\ \d+", r"process \\d+", ".*".join(map(re.escape, line.split("…")))) + r"\n"

    return "".join(map(of_line, lines))


def steps_of(block: str) -> list[tuple[str, list[str]]]:
    """What is typed, each with the output after it. The first has nothing typed: it is more of an earlier output."""
    steps: list[tuple[str, list[str]]] = [("", [])]
    for line in block.replace("\\\n", "").splitlines():
        if line.startswith("$ ") or line == "^C":
            steps.append((line.removeprefix("$ "), []))
        else:
            steps[-1][1].append(line)
    return [(typed, shown) for typed, shown in steps if typed or shown]


class Program:
    """A command that runs on in a terminal, whose output is read bit by bit."""

    def __init__(self, command: list[str], folder: Path, env: dict[str, str], screen: Path) -> None:
        self.screen = screen
        self.read_to = 0
        display, terminal = os.openpty()
        tty.setraw(terminal)
        with screen.open("w") as output:
            # It ends once it has copied all that the command has printed.
            self.copier = subprocess.Popen(["cat"], stdin=display, stdout=output, stderr=subprocess.DEVNULL)
        self.process = subprocess.Popen(
            command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=terminal, stderr=terminal
        )
        os.close(display)
        os.close(terminal)

    def unread(self) -> str:
        return self.screen.read_text(errors="replace")[self.read_to :]

    def expect(self, shown: list[str]) -> None:
        def found() -> re.Match[str] | None:
            return re.match(pattern_of(shown), self.unread())

        with contextlib.suppress(TimeoutError):
            wait_until(lambda: found() or self.copier.poll() is not None, "the output", READY_TIMEOUT_S)
        if not (match := found()):
            pytest.fail("\n".join(["the page shows:", *shown, "but the terminal has:", self.unread()]))
        self.read_to += match.end()

    def stop(self, signum: signal.Signals) -> None:
        self.process.send_signal(signum)
        self.process.wait(TIMEOUT_S)
        self.copier.wait(TIMEOUT_S)


class Reader:
    """Does what a page says, in one folder that stands for both the clone and the reader's own."""

    def __init__(self, folder: Path, stack: contextlib.ExitStack) -> None:
        self.folder = folder
        self.stack = stack
        self.programs: dict[str, Program] = {}
        self.node_of_shown_process: dict[str, str] = {}

        binaries = folder / "target/quick"
        binaries.mkdir(parents=True)
        (binaries / "warren").symlink_to(warren_binary())

        # Each is chosen at its first use, which leaves other programs little time to take it.
        self.port_for = functools.cache(lambda standard: free_port())
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("WARREN_")} | {
            "PATH": os.pathsep.join([str(binaries), str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PYTHONUNBUFFERED": "1",
            "PYTHONWARNINGS": "error::DeprecationWarning",
            "WARREN_BIN": str(warren_binary()),
            "WARREN_ADDRESS": f"{LOOPBACK}:{self.port_for(STANDARD_PORTS.grpc)}",
            "WARREN_PATIENCE": "30s",
        }

    def ports_of(self, standard: Ports) -> Ports:
        return Ports(*map(self.port_for, astuple(standard)))

    def with_free_ports(self, text: str) -> str:
        return AMQP_PORT.sub(lambda port: str(self.port_for(int(port[0]))), text)

    def command_for(self, typed: str) -> list[str]:
        if typed == "make run":
            ports = asdict(self.ports_of(STANDARD_PORTS))
            listen = [f"WARREN__{name.upper()}__LISTEN={LOOPBACK}:{port}" for name, port in ports.items()]
            return ["env", *listen, "target/quick/warren", "serve"]
        if typed == "make cluster":
            nodes = [self.ports_of(STANDARD_PORTS.plus(offset)) for offset in range(3)]
            tests, script = str(REPOSITORY / "tests"), str(REPOSITORY / "scripts/local_cluster.py")
            return ["python", "-c", LOCAL_CLUSTER.format(tests=tests, ports=nodes, script=script)]
        return shlex.split(typed)

    def follow(self, page: str) -> None:
        for language, block in BLOCK.findall((REPOSITORY / page).read_text()):
            block = self.with_free_ports(block)
            heading, _, rest = block.partition("\n")
            if language == "python":
                (self.folder / heading.removeprefix("# ")).write_text(block)
            elif language == "diff":
                self.edit(block.splitlines(keepends=True))
            elif language == "console":
                terminal = re.match(r"# Terminal (\d)", heading)
                assert terminal, f"this block names no terminal:\n{block}"
                self.node_of_shown_process |= {process: node for node, process in PROCESS.findall(block)}
                for typed, shown in steps_of(rest):
                    self.step(terminal[1], typed, shown)
            else:
                assert language == "sh", f"nothing checks this block:\n{block}"

    def edit(self, diff: list[str]) -> None:
        before, after = ("".join(line[1:] for line in diff if line[0] != other) for other in "+-")
        fitting = [path for path in self.folder.glob("*.py") if path.read_text().count(before) == 1]
        assert len(fitting) == 1, f"not just one program has:\n{before}"
        fitting[0].write_text(fitting[0].read_text().replace(before, after))

    def step(self, terminal: str, typed: str, shown: list[str]) -> None:
        print(f"terminal {terminal}: {typed or shown}")  # With a failure, pytest shows how far we came.
        program = self.programs.get(terminal)
        if not typed:
            program.expect(shown)
        elif typed == "^C":
            assert program.process.poll() is None, f"it has ended already:\n{program.unread()}"
            program.stop(signal.SIGINT)
            if program.process.args[:2] == ["python", "worker.py"]:
                assert program.unread() == "", "the worker has printed more than the page shows"
        else:
            if program:
                program.process.wait(TIMEOUT_S)  # The prompt is back only once the last command has ended.
            if typed.startswith(LASTING):
                self.start(terminal, typed).expect(shown)
            else:
                self.run(typed, shown)

    def start(self, terminal: str, typed: str) -> Program:
        program = Program(self.command_for(typed), self.folder, self.env, self.folder / f"terminal-{terminal}.txt")
        self.stack.callback(program.stop, signal.SIGTERM)
        self.programs[terminal] = program
        return program

    def run(self, typed: str, shown: list[str]) -> None:
        if typed.startswith("kill "):
            command, _, process = typed.rpartition(" ")
            process_of_node = dict(PROCESS.findall(self.programs["1"].screen.read_text()))
            typed = f"{command} {process_of_node[self.node_of_shown_process[process]]}"
        status, output = None, ""

        def shows_it() -> bool:
            nonlocal status, output
            done = subprocess.run(
                ["bash", "-c", typed], cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=60
            )
            status, output = done.returncode, done.stdout + done.stderr
            return status == 0 and re.fullmatch(pattern_of(shown), output) is not None

        with contextlib.suppress(TimeoutError):
            wait_until(shows_it, "the output", TIMEOUT_S if typed.startswith(POLLED) else 0)
            return
        pytest.fail("\n".join(["the page shows:", *shown, f"but `{typed}` ended with {status}, after:", output]))


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_a_reader_sees_what_the_page_shows(page, tmp_path, stack):
    reader = Reader(tmp_path, stack)
    reader.follow(page)
    assert reader.programs, "the page has started nothing"


def test_the_tutorial_installs_the_pika_that_it_is_tested_with():
    requirement = re.search(r"^pika\S+", (REPOSITORY / "tests/python/requirements.txt").read_text(), re.M)[0]
    assert f"pip install '{requirement}'" in (REPOSITORY / "docs/tutorial.md").read_text()
