"""Harm at random places in a single node's files, where no peer can make up for it.

WARREN_TEST_DAMAGE_TRIALS asks for more trials, and WARREN_TEST_DAMAGE_SEED for other choices. The files
differ a little from run to run, so a failure also leaves the harmed copy behind.
"""

import os
import random
import re
import shutil
import signal
from collections import Counter, defaultdict

import pytest
from pika.exceptions import AMQPError

from harness.cluster import wait_until
from harness.file_damage import wait_ready_or_stopped
from harness.node_commands import IO_ERROR
from harness.queue_contents import channel_on, fill, message, receive

TRIALS = int(os.environ.get("WARREN_TEST_DAMAGE_TRIALS", "40"))
SEED = os.environ.get("WARREN_TEST_DAMAGE_SEED", "1")
PAGE_BYTES = 4096
# These are half of the files and hold no data, so they get only every fourth trial.
SIDE_FILES = ("LOCK", "LOG", "OPTIONS", "IDENTITY")

# RocksDB keeps the small ones in its tables, and the large ones in blob files.
IN_STATE, IN_LOG, IN_WAL = (
    [message(source, number, 2000 if number % 2 else 100) for number in range(150)]
    for source in ("in-state", "in-log", "in-wal")
)
CONFIRMED = IN_STATE + IN_LOG + IN_WAL
PLACES = {
    "state-*/*.sst": b"in-state:",
    "state-*/*.blob": b"in-state:",
    "log/*.sst": b"in-log:",
    "log/*.blob": b"in-log:",
    "log/*.log": b"in-wal:",
}


def zero(path, start, length):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(min(length, path.stat().st_size - start)))
    return f"zeroed {length} bytes from {start}"


def zero_a_page(path, offset, _rng):
    return zero(path, offset - offset % PAGE_BYTES, PAGE_BYTES)


def zero_a_stretch(path, offset, rng):
    return zero(path, offset, rng.randint(1, 2 * PAGE_BYTES))


def flip_any_bit(path, offset, rng):
    data, bit = bytearray(path.read_bytes()), rng.randrange(8)
    data[offset] ^= 1 << bit
    path.write_bytes(data)
    return f"flipped bit {bit} of byte {offset}"


def cut(path, offset, rng):
    length = rng.choice([0, offset, offset - offset % PAGE_BYTES])
    os.truncate(path, length)
    return f"cut to {length} bytes"


def remove(path, _offset, _rng):
    path.unlink()
    return "removed"


def harm_a_file(directory, rng, side_file):
    """Each kind of file is as likely as any other, however small or few they are. Returns what it has done."""
    kinds = defaultdict(list)
    for path in sorted(directory.rglob("*")):
        if path.is_file() and path.name.startswith(SIDE_FILES) == side_file:
            kinds[re.sub(r"\d+", "", str(path.relative_to(directory)))].append(path)
    path = rng.choice(kinds[rng.choice(sorted(kinds))])
    size = path.stat().st_size
    harm = rng.choice([zero_a_page, zero_a_stretch, flip_any_bit, cut, remove]) if size else remove
    return f"{path.relative_to(directory)} of {size} bytes: {harm(path, rng.randrange(max(size, 1)), rng)}"


def fill_every_kind_of_file(node):
    """Leaves the node killed. Returns false if a checkpoint has come between, and has purged the log."""
    shutil.rmtree(node.data_dir, ignore_errors=True)
    # A clean stop writes the state to files, and a start moves the log from the write-ahead file to its own.
    for bodies, signum in (IN_STATE, signal.SIGTERM), (IN_LOG, signal.SIGKILL), (IN_WAL, signal.SIGKILL):
        node.start()
        node.wait_ready()
        fill(node, "backlog", bodies)
        node.kill(signum)
    return all(any(label in path.read_bytes() for path in node.data_dir.glob(files)) for files, label in PLACES.items())


def served_by(node):
    """The whole backlog, or `None` if the node gives up."""
    node.start()
    wait_ready_or_stopped(node)
    try:
        with channel_on(node) as channel:
            count = channel.queue_declare("backlog", passive=True).method.message_count
            return [delivery.body for delivery in receive(channel, "backlog", count)]
    except AMQPError:
        return None


def outcome_on(node):
    served = served_by(node)
    if served is None:
        assert node.wait_exit(30) in (1, IO_ERROR), node.log()
        assert "is damaged" in node.log(), node.log()
        return "damaged"
    node.kill()
    # Not in the assert, where pytest would spend minutes on a diff.
    whole = served == CONFIRMED
    assert whole, f"it served {len(served)} messages, and lacks {len(set(CONFIRMED) - set(served))} confirmed ones"
    return "whole"


@pytest.mark.timeout(120 + 5 * TRIALS)
def test_a_harmed_node_serves_all_that_it_confirmed_or_says_that_it_is_damaged(make_cluster, tmp_path):
    (node,) = make_cluster(1, start=False).nodes
    wait_until(lambda: fill_every_kind_of_file(node), "every kind of file to hold messages", 90)
    original, harmed = shutil.copytree(node.data_dir, tmp_path / "original"), tmp_path / "harmed"
    assert outcome_on(node) == "whole"

    outcomes = Counter()
    for trial in range(TRIALS):
        rng = random.Random(f"{SEED}:{trial}")
        shutil.copytree(original, harmed)
        harms = [harm_a_file(harmed, rng, side_file=trial % 4 == 3) for _ in range(rng.choice([1, 1, 1, 2]))]
        print(f"trial {trial}, in {harmed}: {'; '.join(harms)}")
        shutil.rmtree(node.data_dir)
        shutil.copytree(harmed, node.data_dir)
        outcomes[outcome_on(node)] += 1
        shutil.rmtree(harmed)
    print(dict(outcomes))
    assert outcomes.keys() == {"whole", "damaged"}
