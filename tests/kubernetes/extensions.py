"""The values by which a platform team extends the pods, and the checks that each has taken effect."""

import json

from node import IMAGE
from release import Release
from steps import say

QUEUE = {"name": "prepared", "vhost": "/", "durable": True, "auto_delete": False, "arguments": {}}
MOUNT = {"name": "shared", "mountPath": "/shared"}
DEFINITIONS = "/shared/definitions.json"


def _container(name: str, script: str, *arguments: str) -> dict[str, object]:
    return {
        "name": name,
        "image": f"{IMAGE}:current",
        "command": ["sh", "-c", script, "sh", *arguments],
        "volumeMounts": [MOUNT],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }


# The queue appears only if the init container, the volume, its mount and the variable all work.
VALUES = {
    "initContainers": [_container("prepare", f'echo "$1" >{DEFINITIONS}', json.dumps({"queues": [QUEUE]}))],
    "extraVolumes": [{"name": "shared", "emptyDir": {}}],
    "extraVolumeMounts": [MOUNT],
    "extraEnv": [{"name": "WARREN__DEFINITIONS__FILE", "value": DEFINITIONS}],
    "sidecars": [_container("agent", "trap exit TERM; while :; do sleep 1; done")],
    "commonLabels": {"example.com/team": "messaging"},
}


def check_pods(release: Release) -> None:
    assert QUEUE["name"] in [queue["name"] for queue in release.warren("queue", "list")]
    metrics = release.kubectl("exec", "warren-1", "--container=agent", "--", "wget", "-qO-", "127.0.0.1:15692/metrics")
    assert "warren_cluster_version" in metrics, metrics
    say("Warren has imported what the init container wrote, and the sidecar reads its metrics.")


def check_labels(release: Release) -> None:
    # Not claims, whose template Kubernetes does not let change.
    kinds = "statefulsets,pods,services,configmaps,secrets,networkpolicies,poddisruptionbudgets,cronjobs,jobs"
    objects = release.get(kinds, "--selector=app.kubernetes.io/instance=warren")["items"]
    wanted = VALUES["commonLabels"].items()
    bare = [
        f"{it['kind']}/{it['metadata']['name']}" for it in objects if not wanted <= it["metadata"]["labels"].items()
    ]
    assert objects and not bare, f"these lack commonLabels: {bare}"
    say(f"Every {', '.join(sorted({it['kind'] for it in objects}))} has the common labels.")
