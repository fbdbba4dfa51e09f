"""A release of the chart, worked with helm and kubectl as docs/kubernetes.md tells a user to."""

import base64
import contextlib
import json
import ssl
from collections.abc import Iterator
from typing import Any

import pika

from harness.cluster import wait_until
from node import IMAGE, CommandError, make_restricted_namespace, run

CHART = "helm/warren"
WAIT = ("--wait", "--timeout=180s")


def _broker_status(pod: Any) -> Any:
    """The status of the container that runs Warren, or nothing if it has none yet."""
    containers = pod.get("status", {}).get("containerStatuses", [])
    return next((container for container in containers if container["name"] == "warren"), {})


class Release:
    """It is named warren, in a namespace of its own that admits only restricted pods."""

    def __init__(self, namespace: str, helm: str = "helm") -> None:
        self.namespace, self._helm = namespace, helm
        self.host = f"warren.{namespace}.svc.cluster.local"
        make_restricted_namespace(namespace)

    def kubectl(self, *arguments: object, stdin: str | None = None) -> str:
        return run("kubectl", "--namespace", self.namespace, *arguments, stdin=stdin)

    def delete(self, *objects: str) -> str:
        """Deletes objects and waits until they are gone. kubectl's own wait can hang if a name is reused at once."""

        def uids() -> set[str]:
            return set(self.kubectl("get", *objects, "--ignore-not-found", "-o=jsonpath={..metadata.uid}").split())

        old = uids()
        assert old, f"nothing matches {objects}"
        output = self.kubectl("delete", *objects, "--wait=false")
        wait_until(lambda: not old & uids(), f"{objects} to be deleted", 180)
        return output

    def helm(self, verb: str, *arguments: object) -> str:
        return run(self._helm, "--namespace", self.namespace, verb, "warren", *arguments)

    def install(self, *options: str, chart: str = CHART, tag: str = "current") -> str:
        return self.helm("install", chart, f"--set=image.repository={IMAGE},image.tag={tag}", *options, *WAIT)

    def uninstall(self) -> None:
        self.helm("uninstall", "--cascade=foreground", *WAIT)

    def upgrade(self, values: str, wait: bool = True) -> None:
        self.helm("upgrade", CHART, "--reuse-values", "--set", values, *(WAIT if wait else ()))

    def revision(self) -> int:
        return json.loads(self.helm("status", "--output=json"))["version"]

    def render(self, template: str) -> str:
        image = f"--set=image.repository={IMAGE},image.tag=current"
        return self.helm("template", CHART, image, f"--show-only=templates/{template}")

    def get(self, *what: str) -> Any:
        return json.loads(self.kubectl("get", *what, "--output=json"))

    def pods(self) -> dict[str, Any]:
        pods = self.get("pods", "--selector=app.kubernetes.io/component=broker")["items"]
        return {pod["metadata"]["name"]: pod for pod in pods}

    def pod_ids(self) -> set[str]:
        return {pod["metadata"]["uid"] for pod in self.pods().values()}

    def make_secret(self, name: str, data: dict[str, str]) -> None:
        self.kubectl("create", "secret", "generic", name, *(f"--from-literal={k}={v}" for k, v in data.items()))

    def job_log(self, job: str) -> str:
        """Waits for a job to succeed, and returns what it printed."""

        def ending() -> set[str]:
            conditions = self.get(f"job/{job}")["status"].get("conditions", [])
            return {each["type"] for each in conditions if each["status"] == "True"} & {"Complete", "Failed"}

        assert wait_until(ending, f"the job {job} to end", 120, interval_s=0.5) == {"Complete"}, f"{job} has failed"
        return self.kubectl("logs", f"job/{job}")

    def has_started(self, pod: str) -> bool:
        return bool(self._container(pod).get("started"))

    def crash_report(self, pod: str) -> str:
        """The last words of the pod's container, which `kubectl describe` shows. Empty if it has not crashed."""
        return self._container(pod).get("lastState", {}).get("terminated", {}).get("message", "")

    @contextlib.contextmanager
    def frozen(self, pod: str) -> Iterator[None]:
        """Keep it under 55 s, or the liveness probe has the container restarted."""
        container = self._container(pod)["containerID"].partition("//")[2]
        run("ctr", "--namespace=k8s.io", "tasks", "pause", container)
        try:
            yield
        finally:
            run("ctr", "--namespace=k8s.io", "tasks", "resume", container)

    def _container(self, pod: str) -> Any:
        return _broker_status(self.pods().get(pod, {}))

    def secret(self) -> dict[str, str]:
        data = self.get("secret/warren-auth")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def amqp(self, user: str, password: str, tls: ssl.SSLContext | None = None) -> pika.ConnectionParameters:
        return pika.ConnectionParameters(
            self.host,
            5671 if tls else 5672,
            credentials=pika.PlainCredentials(user, password),
            ssl_options=pika.SSLOptions(tls, self.host) if tls else None,
            heartbeat=5,
            socket_timeout=1,
        )

    def warren(self, *arguments: object) -> Any:
        return json.loads(self.kubectl("exec", "warren-1", "--", "warren", *arguments, "--json"))

    def members(self) -> list[dict[str, Any]]:
        return self.warren("cluster", "status")["members"]

    def data_groups(self) -> list[dict[str, Any]]:
        """Every group but the catalog."""
        return [group for group in self.warren("cluster", "groups") if group["group"] != 0]

    def wait_healthy(self, size: int) -> None:
        """Waits until there are just so many pods and members, each is a ready voter, and no group lacks a replica."""

        def is_whole(group: Any) -> bool:
            nodes, everyone = set(group["nodes"]), set(range(1, size + 1))
            if size < group["replicas"]:
                return nodes == everyone and group["state"] in ("ok", "degraded")
            return nodes <= everyone and len(nodes) == group["replicas"] and group["state"] == "ok"

        def groups_are_whole() -> bool:
            with contextlib.suppress(CommandError):
                return all(map(is_whole, self.data_groups()))
            return False

        def is_ready(pod: Any) -> bool:
            return _broker_status(pod).get("ready") and "deletionTimestamp" not in pod["metadata"]

        def healthy() -> bool:
            if [bool(is_ready(pod)) for pod in self.pods().values()] != [True] * size:
                return False
            try:
                members = self.members()
            except CommandError:
                return False
            voters = [member["node"] for member in members if member["reachable"] and member["role"] != "learner"]
            return len(members) == size and voters == list(range(1, size + 1))

        self.kubectl("rollout", "status", "statefulset/warren", "--timeout=180s")
        wait_until(healthy, f"{size} ready voters", 120)
        wait_until(groups_are_whole, "every group to have its replicas", 120, interval_s=0.5)
        restarts = {name: _broker_status(pod)["restartCount"] for name, pod in self.pods().items()}
        assert not any(restarts.values()), f"containers have crashed: {restarts}"

    def describe(self) -> str:
        report = [self.kubectl("get", "pods,pvc", "--output=wide"), self.kubectl("events", "--types=Warning")]
        for pod in self.kubectl("get", "pods", "--output=name").split():
            report += [f"--- {pod}", self.kubectl("logs", pod, "--tail=25", "--ignore-errors")]
        with contextlib.suppress(CommandError):
            report += ["--- groups", self.kubectl("exec", "warren-1", "--", "warren", "cluster", "groups")]
        return "\n".join(report)
