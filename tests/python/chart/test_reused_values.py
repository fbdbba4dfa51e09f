"""`helm upgrade --reuse-values`, which renders the new templates with the old chart's values.yaml."""

import shutil
from pathlib import Path

import pytest

from harness.helm_chart import CHART, EVERY_OPTION, render

SECRET = "--set=auth.existingSecret=mine"


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    chart = shutil.copytree(CHART, tmp_path_factory.mktemp("chart") / "warren")
    shutil.copy(Path(__file__).with_name("first-release-values.yaml"), chart / "values.yaml")
    return chart


@pytest.mark.parametrize(
    "options",
    [
        (),
        ("--set=backup.enabled=true",),
        ("--set=backup.enabled=true,backup.s3.url=s3://a/b,backup.keep=0",),
        ("--set=hooks.waitSeconds=1",),
        ("--set=tls.existingSecret=a,tls.clientCa.existingSecret=b",),
        EVERY_OPTION,
    ],
    ids=lambda options: "every option" if len(options) > 1 else "".join(options),
)
def test_the_first_releases_values_give_what_a_new_install_gets(upgraded, options):
    assert render(SECRET, *options, chart=upgraded) == render(SECRET, *options)


def test_what_kubernetes_cannot_change_is_as_in_the_first_release(upgraded):
    spec = render(SECRET, *EVERY_OPTION, chart=upgraded)["StatefulSet/warren"]["spec"]
    selector = {"name": "warren", "instance": "warren", "component": "broker"}
    assert spec["selector"] == {"matchLabels": {f"app.kubernetes.io/{key}": it for key, it in selector.items()}}
    assert (spec["serviceName"], spec["podManagementPolicy"]) == ("warren-nodes", "Parallel")
    assert spec["volumeClaimTemplates"] == [
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": "data"},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}},
        }
    ]


def test_what_was_switched_off_or_taken_out_does_not_come_back(upgraded):
    off = "--set=networkPolicy.enabled=false,minReadySeconds=0,podSecurityContext.runAsUser=null,resources.limits=null"
    release = render(off, chart=upgraded)
    assert "NetworkPolicy/warren" not in release
    assert release["StatefulSet/warren"]["spec"]["minReadySeconds"] == 0
    assert "runAsUser" not in release.pod["spec"]["securityContext"]
    assert "limits" not in release.container["resources"]


def test_every_template_starts_by_filling_in_this_charts_defaults():
    assert (CHART / "files/defaults.yaml").samefile(CHART / "values.yaml")
    templates = [path for path in (CHART / "templates").rglob("*.*") if not path.name.startswith("_")]
    assert {path.read_text().partition("\n")[0] for path in templates} == {'{{- include "warren.defaults" . -}}'}
