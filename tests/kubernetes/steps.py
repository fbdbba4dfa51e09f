"""What the parts of the test share: how they report, and the steps that more than one takes."""

import contextlib
import textwrap
import time
from collections.abc import Callable, Iterator

import pytest

from load import Load
from node import CommandError
from release import Release

STARTED = time.monotonic()


def announce(step: str) -> None:
    print(f"\n[{time.monotonic() - STARTED:3.0f} s] {step}")


def say(text: str) -> None:
    print(textwrap.indent(text.strip("\n"), " " * 8))


def refusal(action: Callable[[], object], reason: str) -> str:
    """Returns what the command printed, from the line that has the reason."""
    with pytest.raises(CommandError) as refused:
        action()
    _command, _, output = str(refused.value).partition("\n")
    assert reason in output, output
    return output[output.rfind("\n", 0, output.index(reason)) + 1 :]


def helm_test(release: Release) -> None:
    output = release.helm("test", "--logs")
    say(output[output.index("POD LOGS") :])


@contextlib.contextmanager
def under_load(release: Release, load: Load, step: str, size: int = 3) -> Iterator[None]:
    announce(step)
    load.wait_served()
    load.take_longest_pause_s()
    yield
    release.wait_healthy(size)
    load.wait_served()
    confirmed, pause_s = load.count_confirmed(), load.take_longest_pause_s()
    say(f"{size} voters; {confirmed} confirmed so far, none lost; longest pause in confirms {pause_s:.1f} s")


@contextlib.contextmanager
def described_on_failure(release: Release) -> Iterator[Release]:
    try:
        yield release
    except BaseException:
        print(release.describe())
        raise
