"""The examples in the manual's pages on these features print what the pages say."""

import os
import re
import sys

import pytest

from harness.cluster import REPOSITORY, warren_binary
from harness.programs import CommandLine, output_of

PAGES = ["delays.md", "deduplication.md", "queue-tools.md"]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
STEP = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def words(text):
    return [line.split() for line in text.splitlines()]


@pytest.mark.parametrize("page", PAGES)
def test_a_page_works_from_top_to_bottom(cluster, vhost, tmp_path, page):
    node, blocks = cluster.nodes[0], BLOCK.findall((REPOSITORY / "docs" / page).read_text())
    (tmp_path / "warren").symlink_to(warren_binary())
    env = CommandLine(node, vhost=vhost).environment() | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    assert blocks

    for language, text in blocks:
        if language == "python":
            program = text.replace('"localhost"', f"{node.host!r}, {node.ports.amqp}, {vhost!r}")
            assert words(output_of(sys.executable, "-c", program)) == words("\n".join(re.findall(r"  # (.*)", text)))
        else:
            assert language == "console", "this test cannot run the block"
            for command, shown in STEP.findall(text):
                assert words(output_of("sh", "-c", command, env=env)) == words(shown), command
