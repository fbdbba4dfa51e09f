"""The cluster secret, passwords, and keeping both out of logs."""

import base64
import signal

import pytest
from pika.exceptions import ProbableAuthenticationError

from harness.amqp_channels import amqp_channel, round_trip
from harness.cluster import NodeOptions, wait_until
from harness.grpc_client import Code, api_of, bodies, fails, peer_answer
from harness.http_client import basic

SECRET = "kept-from-every-log"
FILE_FORMS = {"bare": "{}", "lf": "{}\n", "crlf": "{}\r\n", "byte_order_mark": "\ufeff{}\r\n"}


def accepts(node, secret):
    answer = peer_answer(node, secret)
    assert answer != Code.UNIMPLEMENTED
    return answer != Code.UNAUTHENTICATED


def backup_of(api):
    return b"".join(part.data for part in api.Backup())


def test_the_peer_port_refuses_a_caller_without_the_secret(make_cluster):
    [node] = make_cluster(1, {"WARREN__CLUSTER__SECRET": SECRET, "WARREN__CLUSTER__OTHER_SECRET": "the next"}).nodes
    for wrong in None, "", "wrong", SECRET[:-1], SECRET + "x":
        assert peer_answer(node, wrong) == Code.UNAUTHENTICATED
    assert accepts(node, SECRET)
    assert accepts(node, "the next")


def test_the_cluster_secret_is_rotated_while_clients_stay_connected(make_cluster, tmp_path, stack):
    paths = [tmp_path / str(number) for number in range(3)]
    for path in paths:
        path.write_text("old\n")
    options = [NodeOptions(env={"WARREN__CLUSTER__SECRET_FILE": str(path)}) for path in paths]
    cluster = make_cluster(options, {"WARREN__CLUSTER__SECRET": ""})
    channels = {node: stack.enter_context(amqp_channel(node)) for node in cluster.nodes}
    api = stack.enter_context(api_of(cluster.nodes[0]))
    api.DeclareQueue(name="jobs")
    consumer = api.consume("jobs")

    def replace(node, path, lines):
        readings = node.log().count("read changed files")
        path.with_suffix(".new").write_text(lines)
        path.with_suffix(".new").replace(path)
        wait_until(lambda: accepts(node, "new") and node.log().count("read changed files") > readings, "a reading")

    for lines in "old\nnew\n", "new\nold\n", "new\n":
        for node, path in zip(cluster.nodes, paths, strict=True):
            replace(node, path, lines)
            assert all(map(round_trip, channels.values()))
    assert not any(accepts(node, "old") for node in cluster.nodes)

    # A node that starts makes every call anew, and is called anew.
    restarted = cluster.nodes[-1]
    restarted.kill(signal.SIGTERM)
    cluster.start()
    with api_of(restarted) as publisher:
        publisher.publish("jobs", b"after")
    assert bodies(consumer.take(1)) == [b"after"]


def test_argon2_is_used_for_new_passwords_and_older_ones_still_work(make_cluster):
    cluster = make_cluster(1)
    [node] = cluster.nodes
    with api_of(node) as api:
        assert b"$argon2" not in backup_of(api)
    cluster.kill(signal.SIGTERM)
    node.env["WARREN__AUTH__PASSWORD_HASHING"] = "argon2"
    cluster.start()

    with api_of(node) as api, api_of(node, "ada", SECRET) as ada:
        api.PutUser(user={"name": "ada"}, password=SECRET)
        api.grant("ada")
        backup = backup_of(api)
        assert b"$argon2id$" in backup
        assert SECRET.encode() not in backup
        with amqp_channel(node, "ada", SECRET) as channel:
            assert round_trip(channel)
        assert ada.DeclareQueue(name="jobs").name == "jobs"

        api.PutUser(user={"name": "ada"}, password="replaced")
        with fails(Code.UNAUTHENTICATED):
            ada.ListQueues()


@pytest.mark.parametrize("form", FILE_FORMS.values(), ids=FILE_FORMS)
def test_the_first_password_may_come_from_a_file(make_cluster, tmp_path, form):
    (tmp_path / "password").write_bytes(form.format(SECRET).encode())
    env = {"WARREN__AUTH__DEFAULT_USER": "root", "WARREN__AUTH__DEFAULT_PASSWORD_FILE": str(tmp_path / "password")}
    with api_of(make_cluster(1, env).nodes[0], "root", SECRET) as api:
        assert [user.name for user in api.ListUsers().users] == ["root"]


@pytest.mark.parametrize("setting", ["AUTH__DEFAULT_PASSWORD_FILE", "CLUSTER__SECRET_FILE"])
@pytest.mark.parametrize("content", [None, "\n"], ids=["missing", "empty"])
def test_a_file_without_a_secret_stops_the_start(make_cluster, tmp_path, setting, content):
    if content:
        (tmp_path / "secret").write_text(content)
    result = make_cluster(1, {f"WARREN__{setting}": str(tmp_path / "secret")}, start=False).nodes[0].run("serve")
    assert result.returncode == 1
    assert setting.lower().replace("__", ".") in result.stderr


def test_settings_read_the_same_with_crlf_and_a_byte_order_mark(make_cluster, tmp_path):
    (tmp_path / "warren.toml").write_bytes(f'\ufeff[auth]\r\ndefault_password = "{SECRET}"\r\n'.encode())
    [node] = make_cluster(1, start=False).nodes
    node.start("--config", tmp_path / "warren.toml")
    node.wait_ready()
    with api_of(node, "guest", SECRET) as api:
        assert api.GetStatus().ready


@pytest.mark.parametrize(
    "line",
    [
        'secret = "{}',
        "secret = {}",
        'secret "{}"',
        'secret = "{}" trailing',
        'secret = "{}\\q"',
        'secret = ["{}"]',
        'secrets = "{}"',
        'secret = "{0}"\nsecret = "{0}"',
    ],
)
def test_a_mistake_on_the_line_of_a_secret_does_not_show_the_secret(make_cluster, tmp_path, line):
    (tmp_path / "warren.toml").write_text(f"[cluster]\n{line.format(SECRET)}\n")
    result = make_cluster(1, start=False).nodes[0].run("serve", "--config", tmp_path / "warren.toml")
    assert result.returncode == 1
    assert "bad setting" in result.stderr
    assert SECRET not in result.stdout + result.stderr


def test_no_secret_reaches_a_log_even_at_level_trace(make_cluster):
    secrets = {use: f"{use}-{SECRET}" for use in ["cluster", "first", "later", "wrong", "misplaced"]}
    env = {"WARREN__CLUSTER__SECRET": secrets["cluster"], "WARREN__AUTH__DEFAULT_PASSWORD": secrets["first"]}
    cluster = make_cluster(2, env | {"WARREN__LOG__LEVEL": "trace"})
    node = cluster.follower()
    right = [("guest", secrets["first"]), ("ada", secrets["later"])]
    wrong = [("ada", secrets["wrong"]), (secrets["misplaced"], "ada")]
    with api_of(node, *right[0]) as api:
        api.PutUser(user={"name": "ada"}, password=secrets["later"])
        api.grant("ada")
    for login in right:
        with amqp_channel(node, *login) as channel, api_of(node, *login) as api:
            assert round_trip(channel)
            api.ListQueues()
    for login in wrong:
        with pytest.raises(ProbableAuthenticationError), amqp_channel(node, *login):
            pass
        with api_of(node, *login) as api, fails(Code.UNAUTHENTICATED):
            api.ListQueues()
    assert not accepts(node, secrets["wrong"])
    cluster.kill(signal.SIGTERM)

    logs = "".join(node.log() for node in cluster.nodes)
    assert "login refused" in logs
    forms = [SECRET, SECRET.encode().hex(), str(list(SECRET.encode()))[1:-1]]
    forms += [basic(*login).removeprefix("Basic ").rstrip("=") for login in right + wrong]
    forms += [base64.b64encode(secret.encode()).decode().rstrip("=") for secret in secrets.values()]
    assert [line for line in logs.splitlines() if any(form in line for form in forms)] == []
