"""scripts/prepare-build.sh, in a checkout of its own, with stand-ins for the programs that download and install."""

import platform
import shutil
import subprocess

import pytest

from harness.cluster import REPOSITORY, TIMEOUT_S

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has a prebuilt RocksDB")

TOOLS = ["awk", "bash", "dirname", "gcc", "mkdir", "rm", "sed", "uname"]
# Whatever it is asked for, it fetches 9.1.0. Its fourth argument is the directory.
MICROMAMBA = """mkdir -p "$4/include/rocksdb"
printf '#define ROCKSDB_%s %s\\n' MAJOR 9 MINOR 1 PATCH 0 >"$4/include/rocksdb/version.h"
"""


def write_program(path, text):
    path.write_text(f"#!/bin/sh\n{text}")
    path.chmod(0o755)


@pytest.fixture
def checkout(tmp_path):
    for name in ("scripts", ".cargo", "bin", "cache/warren"):
        (tmp_path / name).mkdir(parents=True)
    shutil.copy(REPOSITORY / "scripts/prepare-build.sh", tmp_path / "scripts")
    write_program(tmp_path / "scripts/debian-packages.sh", "")
    for tool in TOOLS:
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    return tmp_path


def prepare(checkout, crate_version):
    (checkout / "Cargo.lock").write_text(f'[[package]]\nname = "librocksdb-sys"\nversion = "{crate_version}"\n')
    env = {"PATH": checkout / "bin", "XDG_CACHE_HOME": checkout / "cache"}
    script = checkout / "scripts/prepare-build.sh"
    return subprocess.run(script, env=env, capture_output=True, text=True, timeout=TIMEOUT_S)


def test_a_rocksdb_of_another_version_is_refused_and_not_kept(checkout):
    write_program(checkout / "bin/micromamba", MICROMAMBA)
    result = prepare(checkout, "0.1.0+9.1.2")
    assert result.returncode == 1
    assert "the RocksDB that was fetched is 9.1.0, but Cargo.lock needs 9.1.2" in result.stderr
    assert not list((checkout / "cache/warren").iterdir())
    assert not (checkout / ".cargo/local.toml").exists()


def test_the_lock_file_chooses_among_those_fetched_earlier(checkout):
    for version in ("9.1.0", "9.1.2"):
        (checkout / f"cache/warren/rocksdb-{version}-crc").mkdir()
    assert prepare(checkout, "0.1.0+9.1.2").returncode == 0
    assert (
        f"ROCKSDB_LIB_DIR = '{checkout}/cache/warren/rocksdb-9.1.2-crc'" in (checkout / ".cargo/local.toml").read_text()
    )


def test_a_lock_file_that_names_no_rocksdb_is_an_error(checkout):
    result = prepare(checkout, "0.1.0")
    assert result.returncode == 1
    assert "Cargo.lock must have one librocksdb-sys" in result.stderr


def test_without_micromamba_it_says_how_to_avoid_the_slow_build(checkout):
    result = prepare(checkout, "0.1.0+9.1.2")
    assert result.returncode == 0
    assert "compiles RocksDB 9.1.2, which is slow" in result.stdout
    assert "put micromamba on the PATH" in result.stdout
    assert "ROCKSDB_LIB_DIR" not in (checkout / ".cargo/local.toml").read_text()
