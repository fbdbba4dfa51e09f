"""Pods of an application, which have a token of their service account and no password."""

import json
from dataclasses import dataclass

from harness.cluster import wait_until
from node import IMAGE, create, make_restricted_namespace, run

TOKENS = "/var/run/secrets/warren"


@dataclass(frozen=True)
class Outcome:
    status: int
    output: str


class Application:
    def __init__(self, namespace: str, accounts: list[str], address: str) -> None:
        self._namespace, self._address = namespace, address
        make_restricted_namespace(namespace)
        for account in accounts:
            self._kubectl("create", "serviceaccount", account)

    def warren(self, pod: str, account: str, audience: str, *arguments: str) -> Outcome:
        """Runs the command line to its end, in a new pod."""
        container = {
            "name": "warren",
            "image": f"{IMAGE}:current",
            "args": [*arguments, "--address", self._address, "--token-file", f"{TOKENS}/token"],
            "volumeMounts": [{"name": "token", "mountPath": TOKENS, "readOnly": True}],
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
        token = {"serviceAccountToken": {"audience": audience, "path": "token", "expirationSeconds": 600}}
        spec = {
            "serviceAccountName": account,
            "automountServiceAccountToken": False,
            "restartPolicy": "Never",
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
            "volumes": [{"name": "token", "projected": {"sources": [token]}}],
        }
        create("Pod", pod, metadata={"name": pod, "namespace": self._namespace}, spec=spec)
        try:
            ended = wait_until(lambda: self._end_of(pod), f"the pod {pod} to end", 120, interval_s=0.5)
        except TimeoutError:
            print(self._kubectl("describe", "pod", pod))
            raise
        return Outcome(ended["exitCode"], self._kubectl("logs", pod))

    def _end_of(self, pod: str) -> dict[str, int] | None:
        status = json.loads(self._kubectl("get", "pod", pod, "--output=json"))["status"]
        return status.get("containerStatuses", [{}])[0].get("state", {}).get("terminated")

    def _kubectl(self, *arguments: str) -> str:
        return run("kubectl", "--namespace", self._namespace, *arguments)
