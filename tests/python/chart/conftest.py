"""Runs the chart's tests with Helm 4 and with Helm 3."""

import pytest


def pytest_generate_tests(metafunc):
    # The hooks' tests are of shell scripts, which both render alike, and take the longest.
    programs = ["helm"] if metafunc.module.__name__.endswith("test_hooks") else ["helm", "helm3"]
    metafunc.parametrize("helm_program", programs, indirect=True)


@pytest.fixture(autouse=True)
def helm_program(request, monkeypatch):
    monkeypatch.setenv("WARREN_TEST_HELM", request.param)
