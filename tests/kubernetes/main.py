"""Starts Kubernetes, and runs the parts of the test that the arguments name. Start it with run.sh."""

import json
import sys

import backups
import first_release
import life_cycle
import node
from node import run
from steps import announce, say

PARTS = {"upgrade": first_release.main, "backups": backups.main, "life-cycle": life_cycle.main}


def main() -> None:
    announce("Start Kubernetes")
    node.start()
    machine = json.loads(run("kubectl", "get", "node/node", "--output=json"))["status"]["nodeInfo"]
    helm = run("helm", "version", "--template={{.Version}}")
    say(f"kubelet {machine['kubeletVersion']}, {machine['containerRuntimeVersion']}, helm {helm}")

    # In this order, since life-cycle leaves its last release running.
    names = [name for name in PARTS if name in sys.argv[1:]]
    for name in names:
        PARTS[name]()
    announce(f"Passed {', '.join(names)}: nothing was lost")


if __name__ == "__main__":
    main()
