"""docs/cluster-setup.md works as written, by its way for one machine."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from harness.cluster import REPOSITORY, free_port, warren_binary

PAGE = (REPOSITORY / "docs/cluster-setup.md").read_text()
# What needs other machines, or root and systemd. The page has a way around each for one machine.
FOR_REAL_MACHINES = re.compile(r"example\.org|^(scp|sudo) ", re.M)
PORT = re.compile(r"\b(567[13]|5005[12]|156[79][23]|25672)\b")
TIMEOUT_S = 100


def as_the_timer_would():
    """The command of the backup unit, with nothing in its environment but the page's backup.env."""
    unit = (REPOSITORY / "deploy/systemd/warren-backup.service").read_text()
    (command,) = re.findall(r"^ExecStart=/usr/local/bin/(.*)$", unit, re.M)
    return f"env -i PATH=\"$PATH\" $(sed 's|/etc/warren/||; s|/var/lib/||' backup.env) sh -c '{command}'\n"


def commands():
    """The page's blocks of shell, in their order."""
    for block in re.findall(r"^```sh\n(.*?)^```$", PAGE, re.M | re.S):
        if "systemctl start warren-backup" in block:
            yield as_the_timer_would()
        elif not FOR_REAL_MACHINES.search(block):
            yield block


def with_free_ports(script):
    ports = defaultdict(free_port)
    return PORT.sub(lambda port: str(ports[port[0]]), script)


def output_of_shell(script, directory):
    """Runs `script` in bash up to its first failure, and leaves none of its nodes running."""
    (directory / "bin").mkdir()
    (directory / "bin/warren").symlink_to(warren_binary())
    path = os.pathsep.join([str(directory / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    output = directory / "output.log"
    with output.open("w") as out:
        shell = subprocess.Popen(
            ["bash", "-euc", script],
            cwd=directory,
            env={"PATH": path, "HOME": str(directory)},
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=out,
            start_new_session=True,
        )
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            shell.wait(TIMEOUT_S)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    logs = [*directory.glob("*/node-*/log"), *directory.glob("*/trial.log"), output]
    assert shell.wait() == 0, "\n".join(f"{log}:\n{log.read_text()[-3000:]}" for log in logs)
    return output.read_text()


def test_the_guide_leads_from_certificates_to_a_restored_backup(tmp_path):
    output = output_of_shell(with_free_ports("".join(commands())), tmp_path)

    assert re.findall(r"^(\S+) is ready$", output, re.M) == ["127.0.0.1", "127.0.0.2", "127.0.0.3"]
    assert re.findall(r"^(\d) +(?:leader|voter) ", output, re.M) == ["1", "2", "3"], "they are one cluster"
    assert re.search(r"^orders +1 ", output, re.M), "the client's message is in the cluster"
    assert len(list(tmp_path.glob("warren-setup/warren-backup/*.backup"))) == 1, "the timer's command takes a backup"
    assert re.search(r"^order 1$", output, re.M), "the restored node delivers it"
