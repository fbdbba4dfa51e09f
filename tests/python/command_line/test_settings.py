"""Settings as people type them, `warren config check`, and what a node says once it is ready."""

import json
import os
import re
import shlex
import subprocess
import tomllib

import pytest

from harness.cluster import REPOSITORY, TIMEOUT_S, warren_binary

SECRETS = {"cluster": {"secret": "hush-1", "other_secret": "hush-2"}, "auth": {"default_password": "hush-3"}}


@pytest.fixture
def check(tmp_path):
    """Runs `warren config check` on a text, in a home of its own. A keyword sets a variable."""

    def run(text, *options, status=0, **variables):
        (tmp_path / "warren.toml").write_bytes(text.encode())
        env = {"HOME": str(tmp_path / "home")} | {f"WARREN__{name}": value for name, value in variables.items()}
        command = [warren_binary(), "config", "check", "--config", "warren.toml", *options]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=TIMEOUT_S)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return run


@pytest.mark.parametrize(
    ("key", "typed", "read"),
    [
        ("cluster.peers", '["1=a:1", " 3 = b:2 "]', ["1=a:1", "3=b:2"]),
        ("cluster.peers", '["a:1", "b:2"]', ["1=a:1", "2=b:2"]),
        ("cluster.peers", '"1=a:1, 2=[::1]:2,"', ["1=a:1", "2=[::1]:2"]),
        ("amqp.listen", '"localhost:5673"', "127.0.0.1:5673"),
        ("amqp.listen", '"[::]:5673"', "[::]:5673"),
        ("log.format", '"JSON"', "json"),
        ("log.level", '"Warn"', "Warn"),
        ("auth.password_hashing", '"Argon2"', "argon2"),
        ("metrics.tls", '"Yes"', True),
        ("node.id", '"1"', 1),
        ("limits.memory", '"62.5 %"', "62.5%"),
        ("limits.memory", '"1gib"', "1.0 GiB"),
        ("limits.free_disk", "1500001", 1500001),
        ("limits.idle_timeout", '"90 seconds"', "1m 30s"),
    ],
)
def test_a_value_is_read_as_it_was_meant(key, typed, read, check):
    section, name = key.split(".")
    settings = json.loads(check(f"[{section}]\n{name} = {typed}\n", "--json", CLUSTER__SECRET="s"))
    assert settings[section][name] == read


def test_a_tilde_is_the_home_directory_unless_data_lies_under_that_very_name(check, tmp_path):
    def data_dir(typed):
        return json.loads(check("", "--json", NODE__DATA_DIR=typed))["node"]["data_dir"]

    assert data_dir("~/warren") == str(tmp_path / "home/warren")
    assert data_dir("~warren") == "~warren"
    (tmp_path / "~/warren").mkdir(parents=True)
    assert data_dir("~/warren") == "~/warren"


@pytest.mark.parametrize("start", ["# Mine\n", "\ufeff# Mine\r\n"], ids=["plain", "from-windows"])
@pytest.mark.parametrize(
    ("section", "line", "said"),
    [
        ("amqp", "listen = 5672", "amqp.listen is '5672', but must be a host and a port, such as"),
        ("amqp", 'plain = "maybe"', "amqp.plain is 'maybe', but must be true or false"),
        ("node", "threads = 0", "node.threads is '0', but must be a whole number from 1 to 255"),
        ("node", 'Data_Dir = "x"', "node.Data_Dir is no setting: did you mean node.data_dir?"),
        ("grpc", "port = 1", "grpc.port is no setting: [grpc] has listen, tls"),
        ("log", 'format = "xml"', "log.format is 'xml', but must be text or json"),
        ("limits", 'memory = "120%"', "limits.memory is '120%', but must be a size such as"),
        ("limits", "memory = 0.6", 'or a percentage up to 100 such as "60%"'),
        ("limits", "idle_timeout = 30", "limits.idle_timeout is '30', but must be a time with its unit"),
        ("limits", 'idle_timeout = "1ms"', "limits.idle_timeout must be at least 1s"),
        ("cluster", 'peers = ["1=a:1", "b:2"]', "cluster.peers has 'b:2', which is not of the form NUMBER=HOST:PORT"),
        ("cluster", 'peers = ["a:1", "a:1"]', "a:1 is listed twice"),
        ("cluster", 'secret = ["hush"]', "cluster.secret is a list, but must be a text in quotes"),
        ("cluster", "secret = hush", "this is not TOML"),
        ("auth.oauth", 'scope_aliases = "ops"', "auth.oauth.scope_aliases must be a table of lists"),
    ],
)
def test_a_mistake_says_what_was_expected_and_on_which_line(start, section, line, said, check):
    cause = check(f"{start}[{section}]\n{line}\n", status=1)
    assert said in cause and cause.endswith("(warren.toml, line 3)\n") and "hush" not in cause


def test_a_mistake_in_a_variable_names_that_and_not_the_line_that_it_overrides(check):
    assert check('[log]\nformat = "json"\n', status=1, LOG__FORMAT="xml").endswith("(WARREN__LOG__FORMAT)\n")
    assert check("[Log]\n", status=1, LOG__FORMAT="json").endswith("did you mean log? (warren.toml, line 1)\n")


def test_the_settings_in_force_are_a_file_that_reads_the_same(check):
    text = '[node]\nzone = "a \\"b\\""\n[auth.kubernetes]\naudience = ""\n[limits]\nmemory = "50%"\n'
    printed = check(text, AMQP__PRODUCT="RabbitMQ")
    assert 'memory = "50%"  # warren.toml, line 6' in printed
    assert 'product = "RabbitMQ"  # WARREN__AMQP__PRODUCT' in printed
    assert tomllib.loads(printed)["node"]["zone"] == 'a "b"'
    assert check(printed, "--json") == check(text, "--json", AMQP__PRODUCT="RabbitMQ")


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_no_secret_is_printed(options, check):
    variables = {f"{section}__{key}".upper(): it for section, keys in SECRETS.items() for key, it in keys.items()}
    printed = check("", *options, **variables)
    assert "hush" not in printed and len(re.findall(r"not shown|\(hidden\)", printed)) == 3


def test_the_check_reads_the_files_that_settings_name_and_makes_none(check, tmp_path):
    assert "absent.pem" in check('[tls]\ncertificate = "absent.pem"\nkey = "absent.key"\n', status=1)
    assert "cluster.secret_file" in check('[cluster]\nsecret_file = "absent"\n', status=1)
    check("")
    assert [file.name for file in tmp_path.iterdir()] == ["warren.toml"]


def test_the_manual_lists_every_setting(check):
    def keys(section, prefix):
        for name, value in section.items():
            yield from keys(value, f"{prefix}{name}.") if isinstance(value, dict) and value else [prefix + name]

    settings = json.loads(check("", "--json"))
    del settings["on_this_machine"]
    manual = (REPOSITORY / "docs/configuration.md").read_text()
    assert set(re.findall(r"^\| `([a-z_.]+)` \| (?:`WARREN__|Only)", manual, re.MULTILINE)) == set(keys(settings, ""))


def test_a_node_takes_a_percentage_of_what_the_machine_has(make_cluster):
    (node,) = make_cluster(1, start=False).nodes
    node.env |= {"WARREN__LIMITS__FREE_DISK": "0.5%", "WARREN__AMQP__LISTEN": f"localhost:{node.ports.amqp}"}
    node.start()
    node.wait_ready()
    disk = os.statvfs(node.data_dir)
    assert node.metric("rabbitmq_disk_space_available_limit_bytes") == pytest.approx(
        disk.f_blocks * disk.f_frsize / 200
    )


def test_a_ready_node_says_where_its_console_is_and_offers_commands_that_work(make_cluster):
    (node,) = make_cluster(1).nodes
    node.wait_log("Ctrl-C stops the node")
    assert f"Console  http://{node.host}:{node.ports.http}\n" in node.log()
    commands = re.findall(rf"welcome:   ({re.escape(str(warren_binary()))} .*)$", node.log(), re.MULTILINE)
    outputs = [subprocess.check_output(shlex.split(command), env={}, timeout=TIMEOUT_S) for command in commands]
    assert outputs[-1] == b"hello\n"
