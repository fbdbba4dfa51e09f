"""Runs the cases in tests/java with RabbitMQ's Java client, each in a JVM of its own."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness.programs import JARS

SOURCES = sorted((Path(__file__).resolve().parents[2] / "java").glob("*.java"))
# Each JVM lives for about a second, so starting is most of its work.
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
TIMEOUT_S = 90


def find_cases():
    """Reads the sources, so that collecting tests needs no JDK."""
    cases = []
    for source in SOURCES:
        text = source.read_text()
        names = re.findall(r"@Case\s+static void (\w+)\(", text)
        assert len(names) == text.count("@Case"), f"{source.name}: `static void name(` must follow each @Case"
        cases += [f"{source.stem}.{name}" for name in names]
    assert cases, "found no Java cases"
    return cases


def check_succeeds(what, command):
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=TIMEOUT_S)
    if result.returncode != 0:
        pytest.fail(f"{what} exited with status {result.returncode}:\n{result.stdout}", pytrace=False)


@pytest.fixture(scope="module")
def check_java_case(tmp_path_factory):
    """Compiles the cases. The function that it gives fails the test, with the stack trace, if a case fails."""
    missing = [tool for tool in ("javac", "java") if not shutil.which(tool)]
    missing += [str(jar) for jar in JARS if not jar.exists()]
    if missing:
        pytest.fail(
            f"{', '.join(missing)} not found: install JDK 17 or later, librabbitmq-client-java and libslf4j-java",
            pytrace=False,
        )
    classes = tmp_path_factory.mktemp("java-classes")
    classpath = os.pathsep.join(map(str, [classes, *JARS]))
    javac = ["javac", *(f"-J{flag}" for flag in QUICK_START), "-Xlint:all,-path,-options", "-Werror"]
    check_succeeds("javac", [*javac, "-cp", classpath, "-d", classes, *SOURCES])
    return lambda case, urls: check_succeeds(case, ["java", *QUICK_START, "-cp", classpath, "Runner", case, *urls])


@pytest.mark.parametrize("case", find_cases())
def test_java_client(check_java_case, amqp_urls, case):
    check_java_case(case, amqp_urls)


@pytest.mark.parametrize("nodes", [1, 3], ids=["one_node", "three_nodes"])
@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGKILL], ids=lambda signum: signum.name)
def test_only_persistent_messages_in_durable_queues_survive_a_whole_broker_restart(
    check_java_case, make_cluster, signum, nodes
):
    cluster = make_cluster(nodes)
    check_java_case("RestartCases.before", cluster.amqp_urls)

    cluster.kill(signum)
    cluster.start()

    check_java_case("RestartCases.after", cluster.amqp_urls)
