"""The `warren` commands that talk to a cluster."""

import base64
import json
import os
import pty
import signal
import stat
import subprocess
import termios
import time

import pytest

from harness.cluster import LOOPBACK, TIMEOUT_S, free_port, wait_until, warren_binary
from harness.grpc_client import bodies, pb, table
from harness.programs import CommandLine, output_of

BINARY = bytes(range(256)) + b"\r\n"
COMMANDS = ["publish", "consume", "queue", "exchange", "binding", "user", "vhost", "policy", "cluster", "backup"]
COMMANDS += ["operator-policy", "audit", "stream"]


@pytest.fixture
def warren(cluster, vhost):
    return CommandLine(cluster.nodes[-1], vhost=vhost)


def test_a_body_comes_from_its_argument_and_is_printed_on_a_line(warren, api, jobs):
    assert warren("publish", jobs, "héllo") == b""
    assert warren("consume", jobs, "--count", 1) == "héllo\n".encode()
    assert api.counts(jobs) == (0, 0)


@pytest.mark.parametrize("body", [BINARY, b"", "\ufeffmarked\n".encode()], ids=["binary", "empty", "byte_order_mark"])
def test_a_body_goes_from_standard_input_to_standard_output_byte_for_byte(warren, jobs, body):
    warren("publish", jobs, stdin=body)
    assert warren("consume", jobs, "-n", 1, "--raw") == body


def test_lines_lose_their_ends_and_the_byte_order_mark(warren, api, jobs):
    counts = warren.json("publish", jobs, "--lines", stdin=b"\xef\xbb\xbfcrlf\r\nlf\n\r\n\xff\rin\nno end")
    assert counts == {"routed": 5, "unroutable": 0, "refused": 0}
    assert bodies(api.pull(jobs, 5)) == [b"crlf", b"lf", b"", b"\xff\rin", b"no end"]


def test_many_lines_keep_their_order(warren, jobs):
    lines = b"".join(b"%d\n" % number for number in range(1200))
    warren("publish", jobs, "--lines", stdin=lines)
    assert warren("consume", jobs, "--wait", 0) == lines


def test_options_set_properties_and_json_shows_them(warren, jobs):
    warren("binding", "add", "amq.direct", jobs, "key")
    options = ["--content-type", "text/plain", "--message-id", "7", "--priority", 3, "--ttl", 600_000, "--transient"]
    headers = ["-H", "text=a=b", "-H", "number=1", "-H", 'quoted="1"', "-H", 'deep={"list":[1.5,true,null]}']
    warren("publish", "--exchange", "amq.direct", "key", "body", *options, *headers)
    assert warren.json("consume", jobs, "-n", 1) == {
        "exchange": "amq.direct",
        "routing_key": "key",
        "redelivered": False,
        "body": "body",
        "properties": {
            "content_type": "text/plain",
            "message_id": "7",
            "priority": 3,
            "expiration": "600000",
            "delivery_mode": 1,
            "headers": {"text": "a=b", "number": 1, "quoted": "1", "deep": {"list": [1.5, True, None]}},
        },
    }


def test_json_gives_each_message_a_line_and_shows_bytes_in_base64(warren, api, jobs):
    api.publish(jobs, b"two\nlines", BINARY, headers={"h": pb.Value(bytes_value=b"\xff")})
    text, binary = map(json.loads, warren("consume", jobs, "--wait", 0, "--json").splitlines())
    assert text["body"] == "two\nlines"
    assert base64.b64decode(binary["body_base64"]) == BINARY
    assert binary["properties"]["headers"] == {"h": {"base64": "/w=="}}


def test_consume_takes_no_more_than_its_count(warren, api, jobs):
    api.publish(jobs, b"1", b"2", b"3")
    assert warren("consume", jobs, "-n", 2) == b"1\n2\n"
    assert [(each.message.body, each.redelivered) for each in api.pull(jobs)] == [(b"3", False)]


def test_consume_waits_for_messages_until_it_is_interrupted(warren, api, jobs, stack):
    process = stack.enter_context(warren.start("consume", jobs, stdout=subprocess.PIPE))
    stack.callback(process.kill)
    api.wait_queue(jobs, consumers=1)
    api.publish(jobs, b"late")
    assert process.stdout.readline() == b"late\n"
    process.send_signal(signal.SIGINT)
    assert process.wait(TIMEOUT_S) == 0
    assert api.counts(jobs) == (0, 0)


def test_what_cannot_be_printed_stays_in_the_queue(warren, api, jobs):
    api.publish(jobs, b"1", b"2")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed, warren.start("consume", jobs, "--wait", 0, stdout=closed) as process:
        assert process.wait(TIMEOUT_S) == 1
    assert api.counts(jobs) == (2, 0)


def test_queues_are_declared_shown_purged_and_deleted(warren, api):
    declared = warren.json("queue", "declare", "jobs", "-a", "x-max-length=9")
    assert (declared["durable"], declared["arguments"]) == (True, {"x-max-length": 9})
    brief = warren.json("queue", "declare", "brief", "--transient", "--auto-delete")
    assert (brief["durable"], brief["auto_delete"]) == (False, True)
    api.publish("jobs", b"1", b"2")
    assert warren.json("queue", "list") == [brief, declared | {"ready": 2}]
    assert warren.table("queue", "show", "jobs") == [
        [
            "NAME",
            "READY",
            "UNACKED",
            "DELAYED",
            "CONSUMERS",
            "DURABLE",
            "AUTO_DELETE",
            "EXCLUSIVE",
            "POLICY",
            "ARGUMENTS",
        ],
        ["jobs", "2", "0", "0", "0", "yes", "no", "no", "-", "x-max-length=9"],
    ]
    assert "not empty" in warren.error(6, "queue", "delete", "jobs", "--if-empty")
    assert warren.json("queue", "purge", "jobs") == {"removed": 2}
    assert warren.json("queue", "delete", "jobs", "--if-empty", "--if-unused") == {"removed": 0}
    assert warren.json("queue", "list") == [brief]


def test_a_table_is_aligned_and_a_name_cannot_steer_the_terminal(warren, api):
    api.DeclareQueue(name="a\x1b[2J\tb")
    api.DeclareQueue(name="z")
    head, odd, plain = warren("queue", "list").decode().splitlines()
    assert odd.isprintable()
    assert head.index("DURABLE") == odd.index("yes") == plain.index("yes")


def test_a_list_goes_on_past_its_first_page(warren, api, jobs):
    keys = [str(number) for number in range(1001)]
    bindings = [{"vhost": api.vhost, "source": "amq.direct", "queue": jobs, "routing_key": key} for key in keys]
    for start in range(0, len(keys), 200):
        for made in [api.begin("CreateBinding", binding=binding) for binding in bindings[start : start + 200]]:
            made.result()
    assert sorted(row["key"] for row in warren.json("binding", "list")) == sorted(keys)


def test_exchanges_and_bindings_are_made_listed_and_deleted(warren, jobs):
    inner = warren.json("exchange", "declare", "inner", "--type", "headers", "--internal")
    assert (inner["type"], inner["internal"]) == ("headers", True)
    assert inner in warren.json("exchange", "list")
    warren("binding", "add", "amq.topic", "inner", "a.*", "--to-exchange")
    warren("binding", "add", "inner", jobs, "-a", "size=3")
    assert warren.table("binding", "list") == [
        ["SOURCE", "DESTINATION", "DESTINATION_TYPE", "KEY", "ARGUMENTS"],
        ["amq.topic", "inner", "exchange", "a.*", "-"],
        ["inner", jobs, "queue", "-", "size=3"],
    ]
    assert warren.json("publish", "-e", "amq.topic", "a.b", "body", "-H", "size=3")["routed"] == 1

    assert "in use" in warren.error(6, "exchange", "delete", "inner", "--if-unused")
    warren("binding", "delete", "inner", jobs, "-a", "size=3")
    warren("exchange", "delete", "inner", "--if-unused")
    assert warren.json("binding", "list") == []
    assert inner not in warren.json("exchange", "list")


def test_users_are_set_granted_revoked_and_deleted(warren, vhost, jobs):
    ada = {"user": "ada", "password": "two words"}
    warren("user", "set", "ada", stdin="\ufefftwo words\r\n".encode())
    granted = warren.json("user", "grant", "ada", "--write", ".*", "--read", "^jobs$")
    assert granted == {"user": "ada", "vhost": vhost, "configure": "", "write": ".*", "read": "^jobs$"}
    assert granted in warren.json("user", "permissions")
    warren("user", "set", "ada", "--tag", "policymaker", "--tag", "impersonator", "--keep-password")
    assert ["ada", "policymaker,impersonator"] in warren.table("user", "list")

    warren("publish", jobs, "allowed", **ada)
    assert "configure access" in warren.error(4, "queue", "delete", jobs, **ada)
    warren("user", "revoke", "ada")
    assert "refused" in warren.error(4, "publish", jobs, "revoked", **ada)
    warren("user", "delete", "ada")
    assert "ada" not in [user["name"] for user in warren.json("user", "list")]
    assert "empty" in warren.error(1, "user", "set", "ada", stdin=b"\n")


@pytest.mark.parametrize(
    ("options", "patterns"),
    [([], [".*", ".*", ".*"]), (["--read", "^jobs$"], ["", "", "^jobs$"]), (["--configure", ""], ["", "", ""])],
    ids=["no_pattern", "one_pattern", "one_empty_pattern"],
)
def test_a_grant_allows_everything_only_if_it_has_no_pattern(warren, new_user, options, patterns):
    granted = warren.json("user", "grant", new_user()[0], *options)
    assert [granted[right] for right in ("configure", "write", "read")] == patterns


def test_virtual_hosts_are_set_listed_and_deleted(warren):
    options = ["--description", "For tests", "--tag", "a", "--default-queue-type", "quorum", "--max-queues", 5]
    shown = warren.json("vhost", "set", "staging", *options, "--max-connections", 9)
    assert shown == {
        "name": "staging",
        "description": "For tests",
        "tags": ["a"],
        "default_queue_type": "quorum",
        "max_queues": 5,
        "max_connections": 9,
        "replicas": None,
        "group": 0,
        "max_bytes": None,
        "max_publish_rate": None,
        "protected": False,
    }
    assert shown in warren.json("vhost", "list")
    warren("queue", "declare", "staged", "--vhost", "staging")
    assert warren.json("queue", "list") == []
    warren("vhost", "delete", "staging")
    assert shown not in warren.json("vhost", "list")


def test_policies_are_set_listed_and_deleted(warren, jobs):
    warren("policy", "set", "short", "^jo", "max-length=5", "--apply-to", "queues", "--priority", -1)
    assert warren.json("policy", "list") == [
        {"name": "short", "pattern": "^jo", "apply_to": "queues", "priority": -1, "definition": {"max-length": 5}}
    ]
    assert warren.json("queue", "show", jobs)["policy"] == "short"
    warren("policy", "delete", "short")
    assert warren.json("policy", "list") == []


def test_the_cluster_is_shown_and_its_leader_and_members_changed(make_cluster):
    cluster = make_cluster()
    leader = cluster.leader()
    heir, spare = cluster.others(leader)
    warren = CommandLine(heir)

    def roles():
        return {member["node"]: member["role"] for member in warren.json("cluster", "status")["members"]}

    wait_until(lambda: roles() == {leader.id: "leader", heir.id: "voter", spare.id: "voter"}, "three voters")
    headline, head, *rows = warren.table("cluster", "status")
    assert (headline[:2], head[:2], len(rows)) == (["Cluster", "warren,"], ["NODE", "ROLE"], 3)
    warren("cluster", "transfer-leader", heir.id)
    wait_until(heir.is_leader, "the new leader")
    spare.kill()
    warren("cluster", "remove", spare.id)
    wait_until(lambda: roles() == {leader.id: "voter", heir.id: "leader"}, "two members")


def test_a_backup_is_private_and_restores_its_messages(warren, api, jobs, make_cluster, tmp_path):
    api.publish(jobs, b"saved")
    warren("backup", tmp_path / "backup")
    assert stat.S_IMODE((tmp_path / "backup").stat().st_mode) == 0o600
    restored = make_cluster(1, start=False)
    assert restored.nodes[0].run("restore", tmp_path / "backup").returncode == 0
    restored.start()
    assert CommandLine(restored.nodes[0], vhost=api.vhost)("consume", jobs, "--wait", 0) == b"saved\n"


@pytest.mark.parametrize(
    ("status", "phrase", "arguments"),
    [
        (1, "no-such-file", ["queue", "list", "--password-file", "no-such-file"]),
        (2, "KEY=VALUE", ["publish", "jobs", "body", "-H", "bare"]),
        (2, "--password", ["queue", "list", "--password", "guest"]),
        (2, "name", ["queue", "declare", "amq.mine"]),
        (3, "'missing'", ["queue", "show", "missing"]),
        (3, "'missing'", ["consume", "missing"]),
        (3, "'missing'", ["publish", "--exchange", "missing", "key", "body"]),
        (6, "durable", ["queue", "declare", "jobs", "--transient"]),
        (7, "1 reached no queue", ["publish", "missing", "body"]),
        (7, "1 were refused", ["publish", "full", "body"]),
        (7, "only 0 of 1", ["consume", "jobs", "--count", 1, "--wait", 0]),
    ],
)
def test_the_exit_status_says_what_went_wrong(warren, api, jobs, status, phrase, arguments):
    api.DeclareQueue(name="full", arguments=table({"x-max-length": 0, "x-overflow": "reject-publish"}))
    result = warren.run(*arguments, status=status)
    assert phrase in result.stderr.decode()
    assert result.stdout == b""


def test_a_body_over_the_limit_exits_with_2(warren, jobs):
    assert str(16 << 20) in warren.error(2, "publish", jobs, stdin=bytes((16 << 20) + 1))


@pytest.mark.parametrize("command", [["queue", "list"], ["publish", "jobs", "body"], ["consume", "jobs"]], ids=" ".join)
def test_a_wrong_login_exits_with_4_and_no_node_with_5(warren, new_user, command):
    assert "password is wrong" in warren.error(4, *command, user=new_user()[0], password="wrong")
    address = f"{LOOPBACK}:{free_port()}"
    assert address in warren.error(5, *command, "--address", address, "--patience", 0)


def test_a_timeout_of_0_gives_up_at_once_as_a_patience_of_0_does(warren):
    address = f"{LOOPBACK}:{free_port()}"
    for flag in "--patience", "--timeout":
        started = time.monotonic()
        assert address in warren.error(5, "queue", "list", "--address", address, flag, 0)
        assert time.monotonic() - started < 2, f"{flag} 0 did not replace the default of 3 s"


def test_a_password_comes_from_a_file_before_the_environment(warren, member, tmp_path):
    user, password = member()
    path = tmp_path / "password"
    path.write_bytes(f"\ufeff{password}\r\nsecond line\r\n".encode())
    assert warren.json("queue", "list", "--user", user, password=password) == []
    assert warren.json("queue", "list", "--password-file", path, user=user, password="wrong") == []
    assert warren.json("queue", "list", user=user, password_file=path) == []
    assert "WARREN_PASSWORD" in warren.error(1, "queue", "list", user=user)


def test_a_password_with_spaces_at_its_ends_is_the_same_to_set_and_to_use(warren, tmp_path):
    (tmp_path / "password").write_bytes(b" padded \n")
    warren("user", "set", "padded", stdin=b" padded \n")
    warren("user", "grant", "padded")
    assert warren.json("queue", "list", user="padded", password_file=tmp_path / "password") == []


def test_a_password_is_asked_for_on_a_terminal_and_not_shown(warren, member, stack):
    user, password = member()
    keyboard, terminal = pty.openpty()
    for descriptor in keyboard, terminal:
        stack.callback(os.close, descriptor)
    # The first terminal that a new session opens becomes its own.
    command = ["sh", "-c", 'exec "$@" <"$0" 2>"$0"', os.ttyname(terminal), warren_binary(), "--json", "queue", "list"]
    options = {"env": warren.environment(user=user), "stdout": subprocess.PIPE, "start_new_session": True}
    process = stack.enter_context(subprocess.Popen(command, **options))
    stack.callback(process.kill)

    wait_until(lambda: not termios.tcgetattr(terminal)[3] & termios.ECHO, "the echo to be turned off")
    os.write(keyboard, f"{password}\n".encode())
    assert process.communicate(timeout=TIMEOUT_S)[0] == b"[]\n"
    assert os.read(keyboard, 4096).decode().strip() == f"Password of {user}:"


def test_help_does_not_show_the_password(warren):
    shown = warren("--help", password="not for the screen").decode()
    assert all(command in shown for command in COMMANDS)
    assert "not for the screen" not in shown


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish", "elvish", "powershell"])
def test_completions_know_every_command(shell):
    script = output_of(warren_binary(), "completions", shell)
    assert all(word in script for word in [*COMMANDS, "transfer-leader", "password-file"])


def test_bash_completes_a_subcommand():
    script = 'source <("$0" completions bash); COMP_WORDS=(warren queue pur) COMP_CWORD=2; _warren warren pur queue'
    assert output_of("bash", "-c", script + '; echo "${COMPREPLY[@]}"', warren_binary()) == "purge\n"
