"""Renders helm/warren with the real helm, and no Kubernetes."""

import functools
import json
import os
import subprocess
import tempfile
from pathlib import Path

from harness.cluster import REPOSITORY
from harness.programs import installed

CHART = REPOSITORY / "helm/warren"
EVERY_OPTION = (
    "--set=tls.certManager.issuerRef.name=internal,ingress.enabled=true,ingress.host=console.example.com",
    "--set=serviceMonitor.enabled=true,prometheusRule.enabled=true,dashboard.enabled=true",
    "--set=cluster.replicas=3,cluster.groups=24,cluster.moveRate=32MiB",
    "--set=auth.certificateLogin=true,tls.clientCa.existingConfigMap=clients",
    "--set=auth.kubernetes.audience=warren,auth.kubernetes.apiServer=https://api.example.com",
    "--set=auth.kubernetes.serviceAccounts.shop/web={read:shop/*},auth.oauth.scopeAliases.ops={w.read:*/*}",
    "--set=auth.oauth.issuer=https://login.example.com,auth.oauth.audience=warren,auth.oauth.ca.existingSecret=roots",
    "--set=auth.oauth.scopePrefix=w.,auth.oauth.scopesClaim=groups,auth.oauth.usernameClaim=email",
    "--set=auth.oauth.clientId=console,auth.oauth.clientSecret.existingSecret=client,auth.oauth.clientScopes={openid}",
    "--set=backup.enabled=true,commonLabels.team=shop",
    "--set=links.existingSecret=far-brokers",
    '--set-literal=definitions.json={"queues": []}',
)
TO_JSON = """{{ range .Files.Get "input" | splitList "\\n---\\n" }}
---
{{ dict "it" (fromYaml .) | toJson }}
{{ end }}"""


def helm(*arguments, succeeds=True, program=None):
    """Runs `program`, or else the one that the variable WARREN_TEST_HELM names, or else Helm 4."""
    program = installed(program or os.environ.get("WARREN_TEST_HELM", "helm"))
    # Whoever runs the tests may have a real cluster, which they must not touch.
    environment = os.environ | {"KUBECONFIG": os.devnull}
    done = subprocess.run([program, *arguments], env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done.stdout if succeeds else done.stderr


def notes(*options):
    """What an install prints at its end. Only Helm 4 does that without a cluster."""
    output = helm("install", "warren", CHART, "--namespace=shop", "--dry-run=client", *options, program="helm")
    return output.partition("NOTES:")[2]


def refusal(*options):
    """Why the chart cannot be installed with these options."""
    return helm("template", "warren", CHART, "--namespace=shop", *options, succeeds=False).partition("Error:")[2]


@functools.cache
def parse(text):
    """Has helm read the YAML documents, since its parser is Kubernetes' own."""
    with tempfile.TemporaryDirectory() as directory:
        chart = Path(directory)
        (chart / "Chart.yaml").write_text("{apiVersion: v2, name: parser, version: 1.0.0}")
        (chart / "input").write_text(text)
        (chart / "templates").mkdir()
        (chart / "templates/output.yaml").write_text(TO_JSON)
        lines = helm("template", chart, program="helm").split("\n")
        return [json.loads(line)["it"] for line in lines if line.startswith("{")]


class Manifests(dict):
    """The objects of a release, by `Kind/name`."""

    @property
    def pod(self):
        return self["StatefulSet/warren"]["spec"]["template"]

    @property
    def container(self):
        [container] = self.pod["spec"]["containers"]
        return container

    @property
    def env(self):
        return env_of(self.pod["spec"])

    @property
    def all_pods(self):
        """The brokers' pod, the hooks' and the test's."""
        hooks = [self[f"Job/warren-{hook}"]["spec"]["template"] for hook in ("guard", "shrink")]
        return [self.pod, *hooks, self["Pod/warren-test"]]


def env_of(pod_spec):
    return {each["name"]: each.get("value", each.get("valueFrom")) for each in pod_spec["containers"][0]["env"]}


def render(*options, release="warren", chart=CHART):
    return _render(os.environ.get("WARREN_TEST_HELM"), release, chart, options)


@functools.cache
def _render(_program, release, chart, options):
    objects = parse(helm("template", release, chart, "--namespace=shop", *options))
    return Manifests({f"{each['kind']}/{each['metadata']['name']}": each for each in objects})


def values(**given):
    """An option that sets these values."""
    return "--set-json=" + ",".join(f"{name}={json.dumps(value)}" for name, value in given.items())
