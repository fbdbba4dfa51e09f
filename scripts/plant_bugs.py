#!/usr/bin/env python3
"""Shows that the simulation catches bugs: plants each of these in a copy of the source, and expects a seed to fail.

plant_bugs.py [WORD]    Only the bugs whose names have this word.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
SEEDS = 200


class Bug(NamedTuple):
    name: str
    file: str
    edits: dict[str, str]
    needs_groups: bool = False


BUGS = [
    Bug(
        "acknowledge before sync",
        "crates/warren-raft/src/storage/log.rs",
        {
            "            flushed.io_completed(Ok(()));\n": "",
            "self.submit(changes, move |memory|": "flushed.io_completed(Ok(())); self.submit(changes, move |memory|",
        },
    ),
    Bug(
        "answer a vote before sync",
        "crates/warren-raft/src/storage/log.rs",
        {
            "write_synced(vec![LogChange::Meta(LogMeta::Vote, vote.to_bytes(self.whole_disk.version()))]).await?;": (
                "submit(vec![LogChange::Meta(LogMeta::Vote, vote.to_bytes(self.whole_disk.version()))], |_| ());"
            )
        },
    ),
    Bug(
        "no check of the log at the start",
        "crates/warren-raft/src/group/mod.rs",
        {"log.verify().await.map_err(Stop::Damaged)?;": ""},
    ),
    Bug(
        "no resend filter",
        "crates/warren-core/src/machine/mod.rs",
        {"latest.sequence + 1 != sequence": "latest.sequence + 1 < sequence"},
    ),
    Bug(
        "no requeue on NodeDown",
        "crates/warren-core/src/apply/nodes.rs",
        {"sessions.close_epoch(cx, topology, epoch);": "let _ = (cx, topology, sessions);"},
    ),
    Bug(
        "commands in the new version before the switch",
        "crates/warren-broker/src/session/submitting.rs",
        {"self.submit(version);": "self.submit(self.broker.host.newest);"},
    ),
    Bug(
        "a switch without the members that are away",
        "crates/warren-raft/src/upgrade.rs",
        {"None => holdouts.silent.push(node),": "None => {}"},
    ),
    Bug(
        "a read without a barrier",
        "crates/warren-broker/src/session/reads.rs",
        {"self.replica.raft.read_barrier().await;": ""},
    ),
    Bug(
        "a feed that resumes one entry late",
        "crates/warren-broker/src/groups/follow.rs",
        {"Some(Ok(Ending::Call)) | None => {}": "Some(Ok(Ending::Call)) | None => handle.mark_fed(handle.fed() + 1),"},
        needs_groups=True,
    ),
    Bug(
        "a feed that resumes at a replica with a gap",
        "crates/warren-broker/src/groups/feeds.rs",
        {"Some(feed) if after < feed.whole_after => return Found::Final(Fed::Gap),": ""},
        needs_groups=True,
    ),
]


def first_failure(copy: Path, bug: Bug) -> str | None:
    path = copy / bug.file
    original = planted = path.read_text()
    for old, new in bug.edits.items():
        if planted.count(old) != 1:
            sys.exit(f"{bug.file} no longer has exactly one {old!r}")
        planted = planted.replace(old, new)
    path.write_text(planted)
    # Sharing the target directory saves building the dependencies again.
    environment = os.environ | {"CARGO_TARGET_DIR": str(ROOT / "target")}
    command = ["cargo", "run", "--quiet", "--bin", "warren-sim", "--", "--count", str(SEEDS)]
    command += ["--groups"] if bug.needs_groups else []
    try:
        run = subprocess.run(command, cwd=copy, env=environment, stdout=subprocess.PIPE, text=True, check=False)
    finally:
        path.write_text(original)
        # Otherwise cargo would take the build with the bug for a fresh one of the real source.
        (ROOT / bug.file).touch()
    return next((line for line in run.stdout.splitlines() if line.startswith("FAILED")), None)


def main() -> int:
    missed, word = 0, " ".join(sys.argv[1:])
    bugs = [bug for bug in BUGS if word in bug.name]
    if not bugs:
        sys.exit(f"no bug's name has {word!r}")
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "warren"
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns("target", ".git", ".venv", "data"))
        for bug in bugs:
            failure = first_failure(copy, bug)
            print(f"{bug.name}: {failure or f'MISSED by {SEEDS} seeds'}", flush=True)
            missed += failure is None
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
