"""A real Prometheus that runs the files in deploy/prometheus, in seconds where they say minutes."""

import contextlib
import http.client
import json
import re
import subprocess
from urllib.parse import urlencode

from harness.cluster import LOOPBACK, REPOSITORY, free_port
from harness.programs import installed

DEPLOY = REPOSITORY / "deploy"
RULES = DEPLOY / "prometheus/alerts.yaml"
DASHBOARD = DEPLOY / "grafana/warren.json"


def promtool(*arguments, text=None):
    command = [installed("promtool"), *arguments]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False)


def target_of(node):
    return f"{node.host}:{node.ports.metrics}"


class Prometheus:
    def __init__(self, port):
        self.port = port

    def _get(self, route, **parameters):
        with contextlib.closing(http.client.HTTPConnection(LOOPBACK, self.port, timeout=30)) as connection:
            connection.request("GET", f"/api/v1/{route}?{urlencode(parameters)}")
            answer = json.load(connection.getresponse())
        assert answer["status"] == "success", (parameters, answer)
        return answer["data"]

    def is_up(self):
        try:
            return bool(self.query("up"))
        except (OSError, ValueError):
            return False

    def query(self, expression):
        """The labels and the value of each series."""
        return [(found["metric"], float(found["value"][1])) for found in self._get("query", query=expression)["result"]]

    def values(self, expression):
        return [value for _, value in self.query(expression)]

    def firing(self):
        """The labels of each alert that fires, by its name."""
        alerts = self._get("alerts")["alerts"]
        return {alert["labels"]["alertname"]: alert["labels"] for alert in alerts if alert["state"] == "firing"}

    def rules(self):
        return [rule for group in self._get("rules")["groups"] for rule in group["rules"]]


@contextlib.contextmanager
def scraping(nodes, directory):
    settings = (DEPLOY / "prometheus/prometheus.yaml").read_text().replace("15s", "500ms")
    settings = re.sub(r"targets: \[.*\]", f"targets: {json.dumps([target_of(node) for node in nodes])}", settings)
    (directory / "prometheus.yaml").write_text(settings)
    (directory / RULES.name).write_text(re.sub(r"for: (\d+)m", r"for: \1s", RULES.read_text()))
    port = free_port()
    options = ["--config.file=prometheus.yaml", "--storage.tsdb.path=data", f"--web.listen-address={LOOPBACK}:{port}"]
    with subprocess.Popen([installed("prometheus"), *options, "--log.level=warn"], cwd=directory) as process:
        try:
            yield Prometheus(port)
        finally:
            process.kill()
