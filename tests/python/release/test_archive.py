"""The archive of `make dist`, unpacked outside the checkout and run as its systemd units would run it."""

import os
import re
import shlex
import signal
from dataclasses import astuple
from pathlib import Path
from string import Template

import pytest

from harness.cluster import LOOPBACK, REPOSITORY, STANDARD_PORTS, warren_binary
from harness.programs import output_of

UNITS = "deploy/systemd"


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    directory = tmp_path_factory.mktemp("archive")
    output_of(REPOSITORY / "scripts/build-archive.sh", warren_binary(), directory, env=os.environ | {"GZIP_LEVEL": "1"})
    [archive] = directory.glob("warren-*-linux-*.tar.gz")
    output_of("sha256sum", "--check", f"{archive.name}.sha256", cwd=directory)
    output_of("tar", "--extract", "--file", archive, cwd=directory)
    archive.unlink()
    root = directory / archive.name.removesuffix(".tar.gz")
    yield root
    (root / "warren").unlink()


class Machine:
    """The archive's samples, with their system paths moved under a directory and their ports changed to free ones."""

    def __init__(self, unpacked, root, ports):
        self._samples = unpacked / UNITS
        moved_ports = zip(astuple(STANDARD_PORTS), astuple(ports), strict=True)
        self._changes = {
            "/usr/local/bin/": f"{unpacked}/",
            "/etc/warren/": f"{root}/",
            "/var/lib/": f"{root}/",
            **{f"{LOOPBACK}:{standard}": f"{LOOPBACK}:{free}" for standard, free in moved_ports},
        }

    def read(self, name):
        pattern = "|".join(map(re.escape, self._changes))
        return re.sub(pattern, lambda found: self._changes[found[0]], (self._samples / name).read_text())

    def values(self, name):
        """The assignments in a unit or a file of variables."""
        return dict(re.findall(r"^(\w+)=(.*)$", self.read(name), re.MULTILINE))


def test_the_units_serve_and_back_up_with_the_sample_settings(unpacked, tmp_path, make_cluster):
    [node] = make_cluster(1, start=False).nodes
    machine = Machine(unpacked, tmp_path, node.ports)
    (tmp_path / "warren.toml").write_text(machine.read("warren.toml"))
    (tmp_path / "admin-password").write_text("a password\n")
    service, variables = machine.values("warren.service"), machine.values("backup.env")

    def run(command):
        return output_of(*shlex.split(Template(command).substitute(variables)), env=variables, cwd=tmp_path)

    run(service["ExecStartPre"])
    program, command, *options = shlex.split(service["ExecStart"])
    assert command == "serve"
    # Every setting comes from the sample.
    node.binary, node.env = Path(program), {}
    node.start(*options)
    node.wait_ready()

    run(f"{program} queue declare jobs")
    run(f"{program} publish jobs hello")
    assert run(f"{program} consume jobs --count 1") == "hello\n"

    run(machine.values("warren-backup.service")["ExecStart"])
    assert "is whole" in run(f"{program} backup verify $BACKUP_PLACE --max-age 26h")
    assert node.kill(signal.SIGTERM) == 0


def test_it_has_what_the_manual_links_to(unpacked):
    pages = [*unpacked.glob("*.md"), *unpacked.glob("docs/*.md")]
    links = [(page, path) for page in pages for path in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())]
    assert links
    missing = sorted({f"{page.name}: {path}" for page, path in links if not (page.parent / path).exists()})
    assert not missing, "mend these links, or add their files to CONTENTS in scripts/build-archive.sh"


def test_it_has_the_files_that_no_link_leads_to(unpacked):
    for name in ("completions/warren.bash", f"{UNITS}/warren-backup.timer", "helm/warren/Chart.yaml", "SECURITY.md"):
        assert (unpacked / name).stat().st_size > 0
