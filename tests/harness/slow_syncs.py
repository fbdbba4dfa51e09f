"""A library for LD_PRELOAD that delays or holds a process's fsyncs. slow_syncs.c says how it is told to."""

import subprocess
from pathlib import Path


def build_slow_syncs(directory: Path) -> Path:
    """Compiles the library into `directory`, and returns its path."""
    library = directory / "slow_syncs.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_suffix(".c")], check=True)
    return library
