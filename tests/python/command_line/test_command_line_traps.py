"""The command line points out likely mistakes, and takes times as people write them."""

import os
import pty

import pytest

from harness.cluster import TIMEOUT_S
from harness.grpc_client import table
from harness.programs import CommandLine


@pytest.fixture
def warren(cluster, vhost):
    return CommandLine(cluster.nodes[-1], vhost=vhost)


def test_a_time_may_have_a_unit_and_a_bare_number_keeps_its_own(warren, api, jobs):
    for ttl in "10m", 600_000:
        warren("publish", jobs, "body", "--ttl", ttl, "--timeout", "2500ms")
    assert [message["properties"]["expiration"] for message in warren.json("queue", "browse", jobs)] == ["600000"] * 2
    assert warren("consume", jobs, "--wait", "50ms") == b"body\nbody\n"
    warren("publish", jobs, "later", "--delay", "1h")
    assert api.GetQueue(name=jobs).delayed == 1
    assert "such as 500ms" in warren.error(2, "consume", jobs, "--wait", "soon")


def test_an_argument_in_milliseconds_takes_a_duration(warren):
    assert warren.json("queue", "declare", "q", "-a", "x-message-ttl=1m")["arguments"] == {"x-message-ttl": 60_000}
    assert warren.json("policy", "set", "p", "^none$", "expires=2h")["definition"] == {"expires": 7_200_000}
    assert warren.json("stream", "declare", "s", "--max-age", "2d")["arguments"]["x-max-age"] == "172800s"


@pytest.mark.parametrize(
    ("status", "meant", "arguments"),
    [
        (0, "x-max-length", ["queue", "declare", "other", "-a", "x-max-lenght=5"]),
        (0, "x-message-ttl", ["queue", "update", "jobs", "-a", "message_ttl=5"]),
        (0, "x-max-age", ["stream", "declare", "log", "-a", "x-maxage=7D"]),
        (0, "alternate-exchange", ["exchange", "declare", "e", "-a", "x-alternate-exchange=spare"]),
        (2, "max-length", ["policy", "set", "p", ".*", "x-max-length=5"]),
        (2, "delivery-limit", ["operator-policy", "set", "p", ".*", "delivery-limt=5"]),
    ],
)
def test_a_misspelt_name_gets_a_warning_with_the_nearest_known_one(warren, jobs, status, meant, arguments):
    assert f"Did you mean '{meant}'?" in warren.error(status, *arguments)


def test_only_an_unknown_argument_gets_a_warning(warren):
    assert warren.error(0, "queue", "declare", "known", "-a", "x-max-length=5", "-a", "x-key-header=k") == ""
    result = warren.run("--json", "queue", "declare", "odd", "-a", "team\x1b=a")
    assert result.stderr == b"warren: warning: 'team\\u{1b}' is not a known queue argument, and has no effect.\n"
    assert result.stdout.startswith(b'{"name":"odd"')
    assert "Did you mean 'x-max-length'?" in warren.error(0, "queue", "update", "known", "--remove", "max-length")


def test_deleting_what_does_not_exist_warns_and_still_succeeds(warren, api, jobs):
    warren("exchange", "declare", "e")
    warren("binding", "add", "e", jobs, "key")
    warren("stream", "declare", "log")
    warren("stream", "store-position", "log", "reader", 0)
    deletes = [
        ["binding", "delete", "e", jobs, "key"],
        ["exchange", "delete", "e"],
        ["queue", "delete", jobs],
        ["stream", "delete-position", "log", "reader"],
    ]
    for delete in deletes:
        assert warren.error(0, *delete) == ""
        assert "warning: nothing was deleted" in warren.error(0, *delete)
    assert warren.json("queue", "delete", jobs) == {"removed": 0}
    assert "warning" not in warren.error(3, "queue", "delete", jobs, vhost="nowhere")


def test_a_list_says_when_it_was_cut_short(warren, api):
    api.DeclareQueue(name="keyed", arguments=table({"x-key-header": "k"}))
    for key in "ab":
        warren("publish", "keyed", "body", "-H", f"k={key}")
    for command in ["queue", "browse", "keyed"], ["queue", "keys", "keyed"], ["queue", "export", "keyed"]:
        assert "cut short" in warren.error(0, *command, "--count", 1)
        assert warren.error(0, *command, "--count", 2) == ""
    assert "cut short" in warren.error(0, "audit", "--limit", 1)


def test_a_publish_says_that_its_message_was_a_duplicate(warren, api):
    api.DeclareQueue(name="once", arguments=table({"x-deduplication-window": 600_000}))
    publish = ["publish", "once", "body", "--message-id", "7"]
    assert warren.error(0, *publish) == ""
    assert "was a duplicate" in warren.error(0, *publish)
    assert warren.json(*publish) == {"routed": 1, "unroutable": 0, "refused": 0, "duplicates": 1}


@pytest.mark.parametrize(("port", "protocol"), [("http", "HTTP"), ("metrics", "HTTP"), ("amqp", "AMQP")])
def test_the_port_of_another_protocol_is_named(warren, cluster, port, protocol):
    node = cluster.nodes[0]
    address = f"{node.host}:{getattr(node.ports, port)}"
    for command in ["queue", "list"], ["publish", "jobs", "body"], ["top"]:
        error = warren.error(2, *command, "--timeout", 0, address=address)
        assert f"{address} is an {protocol} port" in error
        assert "grpc.listen" in error


def test_a_url_is_refused_without_showing_its_password(warren, cluster):
    node = cluster.nodes[0]
    error = warren.error(2, "queue", "list", address=f"amqp://guest:secret@{node.host}:{node.ports.amqp}/")
    assert "is a URL" in error
    assert "secret" not in error


def test_a_backup_goes_through_standard_output_and_input(warren, api, jobs, make_cluster, tmp_path):
    api.publish(jobs, b"saved")
    backup = warren.run("backup", "-")
    assert backup.stderr.startswith(b"Saved ")
    restored = make_cluster(1, start=False)
    (tmp_path / "backup").write_bytes(backup.stdout)
    with (tmp_path / "backup").open("rb") as file:
        assert restored.nodes[0].run("restore", "-", stdin=file.fileno()).returncode == 0
    restored.start()
    assert CommandLine(restored.nodes[0], vhost=api.vhost)("consume", jobs, "--wait", 0) == b"saved\n"


def test_a_backup_is_not_written_to_a_terminal(warren, stack):
    screen, terminal = pty.openpty()
    for descriptor in screen, terminal:
        stack.callback(os.close, descriptor)
    process = stack.enter_context(warren.start("backup", "-", stdout=terminal, stderr=terminal))
    stack.callback(process.kill)
    assert process.wait(TIMEOUT_S) == 2
    assert os.read(screen, 4096).startswith(b"warren: a backup is not written to a terminal")


def test_an_update_of_a_user_keeps_what_it_does_not_name(warren, member):
    user, password = member("monitoring")
    assert warren.json("user", "update", user, "--add-tag", "policymaker")["tags"] == ["monitoring", "policymaker"]
    warren("queue", "list", user=user, password=password)
    assert warren.json("user", "update", user, "--new-password", stdin=b"new\n")["tags"] == [
        "monitoring",
        "policymaker",
    ]
    assert warren.json("user", "update", user, "--remove-tag", "monitoring")["tags"] == ["policymaker"]
    warren("queue", "list", user=user, password="new")
    assert "Did you mean 'policymaker'?" in warren.error(0, "user", "update", user, "--remove-tag", "policy-maker")
    assert "--add-tag" in warren.error(2, "user", "update", user)
    assert "'nobody'" in warren.error(3, "user", "update", "nobody", "--add-tag", "monitoring")


def test_an_update_of_a_virtual_host_keeps_what_it_does_not_name(warren, vhost):
    settings = ["--description", "shop", "--tag", "a", "--default-queue-type", "quorum", "--max-queues", 5]
    warren("vhost", "set", vhost, *settings, "--max-connections", 50)
    warren("vhost", "limit", vhost, "max-bytes", "1GiB")
    before = warren.json("vhost", "protect", vhost)
    assert warren.json("vhost", "update", vhost, "--description", "till") == before | {"description": "till"}
    after = warren.json("vhost", "update", vhost, "--add-tag", "b", "--max-queues", "none")
    assert after == before | {"description": "till", "tags": ["a", "b"], "max_queues": None}
    assert "'nowhere'" in warren.error(3, "vhost", "update", "nowhere", "--description", "x")
