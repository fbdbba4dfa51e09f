"""What earlier builds stored opens whole. scripts/make_fixture.py says what is in each fixture."""

import json
import tarfile

import pika
import pytest

from harness.cluster import FIXTURES

# A new format adds its own here. None is ever taken out.
FORMATS = [1, 2]


def drain(channel, queue):
    found = []
    while (got := channel.basic_get(queue, auto_ack=True))[0]:
        found.append(got)
    return found


def bodies(messages):
    return [body.decode() for _, _, body in messages]


@pytest.mark.parametrize("stored_as", ["data", "backup"])
@pytest.mark.parametrize("version", FORMATS)
def test_everything_that_an_earlier_build_stored_is_there(make_cluster, tmp_path, version, stored_as):
    with tarfile.open(FIXTURES / f"format-{version}.tar.gz") as tar:
        tar.extractall(tmp_path, filter="data")
    cluster = make_cluster(nodes=1, start=False)
    node = cluster.nodes[0]
    if stored_as == "data":
        node.env["WARREN__NODE__DATA_DIR"] = str(tmp_path / "data")
    else:
        node.run("restore", tmp_path / "backup").check_returncode()
    cluster.start()

    def listed(*command):
        return json.loads(node.run(*command, "--json").stdout)

    assert listed("vhost", "list")[1]["max_queues"] == 7
    assert listed("user", "permissions", "--vhost", "other")[0]["read"] == "^only$"
    assert listed("queue", "show", "audit")["policy"] == "limit"
    with pika.BlockingConnection(pika.URLParameters(node.amqp_url)) as connection:
        channel = connection.channel()
        channel.basic_publish("events", "job.again", b"new")
        in_order = [f"{label} {body}" for label in ("state", "log") for body in ("shared", "large" * 1000)]
        assert bodies(drain(channel, "jobs")) == ["state urgent", "log urgent", *in_order, "new"]
        assert bodies(drain(channel, "audit")) == ["state shared", "log shared", "new"]
        dead = drain(channel, "dead")
        assert bodies(dead) == ["state rejected", "log rejected"]
        assert [properties.headers["x-death"][0]["queue"] for _, properties, _ in dead] == ["doomed"] * 2
        for label in ("state", "log"):
            [(method, properties, body)] = drain(channel, f"held-{label}")
            assert (method.redelivered, properties.headers, body.decode()) == (
                True,
                {"from": label},
                f"{label} unacked",
            )

        assert drain(channel, "later") == []
        assert [row["body"] for row in listed("queue", "browse", "later", "--delayed")] == ["state", "log"]
        for message_id in ("state", "log", "new"):
            channel.basic_publish("", "once", message_id.encode(), pika.BasicProperties(message_id=message_id))
        assert bodies(drain(channel, "once")) == ["new"]
        for label in ("state", "log"):
            channel.queue_declare(f"changed-{label}", durable=False, arguments={"x-max-length": 1})
            changed = listed("queue", "show", f"changed-{label}")
            assert (changed["durable"], changed["arguments"]) == (True, {"x-max-length": 2})
            assert bodies(drain(channel, f"changed-{label}")) == [label]
    if version >= 2:
        assert node.run("consume", "history", "--from", "first", "--count", "2").stdout.split() == ["state", "log"]
        assert node.run("consume", "jobs", "--vhost", "spread", "--count", "2").stdout.split() == ["state", "log"]


def test_the_format_that_this_build_writes_has_a_fixture(make_cluster):
    node = make_cluster(nodes=1).nodes[0]
    assert json.loads((node.data_dir / "warren.json").read_text())["format"] in FORMATS
