"""The commands that find a queue's messages, and act on chosen ones."""

import json
import stat

import pytest

from harness.grpc_client import table
from harness.programs import CommandLine


@pytest.fixture
def warren(cluster, vhost):
    return CommandLine(cluster.nodes[-1], vhost=vhost)


@pytest.fixture
def dying(api):
    """A queue whose dead letters go to the queue `dead`."""
    api.DeclareQueue(name="dead")
    arguments = table({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
    return api.DeclareQueue(name="dying", arguments=arguments).name


def browse(warren, field, queue, *options):
    return [message[field] for message in warren.json("queue", "browse", queue, *options)]


def test_a_paused_queue_delivers_nothing_until_it_is_resumed(warren, api, jobs):
    api.publish(jobs, b"waits")
    assert warren.json("queue", "pause", jobs)["paused"]
    assert warren.table("queue", "list")[0][-1] == "PAUSED"
    assert warren("consume", jobs, "--wait", 0) == b""
    assert "paused" not in warren.json("queue", "resume", jobs)
    assert warren("consume", jobs, "--wait", 0) == b"waits\n"


def test_a_search_goes_by_text_and_header_to_the_end_of_the_queue(warren, api, jobs):
    api.publish(jobs, *[b"hay"] * 2500)
    warren("publish", jobs, "a needle", "-H", "try=1")
    warren("publish", jobs, "the needle", "-H", "try=2")
    assert browse(warren, "body", jobs, "--contains", "needle") == ["a needle", "the needle"]
    assert browse(warren, "body", jobs, "--contains", "needle", "-H", "try=2") == ["the needle"]
    assert browse(warren, "body", jobs, "--contains", "Needle") == []


def test_an_unacked_message_is_shown_with_its_holder_and_can_be_taken_back(warren, api, amqp, jobs):
    api.publish(jobs, b"held")
    amqp.basic_nack(amqp.basic_get(jobs)[0].delivery_tag)
    amqp.basic_get(jobs)
    (held,) = warren.json("queue", "browse", jobs, "--unacked")
    assert (held["body"], held["deliveries"], held["holder"]["user"]) == ("held", 2, "guest")
    assert held["holder"]["age_ms"] >= 0
    head, row = warren.table("queue", "browse", jobs, "--unacked")
    assert head[:5] == ["ID", "CLIENT", "HELD_BY", "AGE", "DELIVERIES"]
    assert row[0] == held["id"]

    assert warren.json("queue", "take-back", jobs, held["id"]) == {"done": [held["id"]], "missing": [], "left": []}
    api.wait_queue(jobs, ready=1, unacked=0)
    assert "1 stayed" in warren.error(7, "queue", "take-back", jobs, held["id"])


def test_a_message_is_shown_whole_with_its_json_laid_out_and_no_control_characters(warren, api, jobs):
    api.publish(jobs, b'{"order":42}', b"a\x1b[2Jb")
    laid_out, hostile = browse(warren, "id", jobs)
    assert warren("queue", "show-message", jobs, laid_out).endswith(b'{\n  "order": 42\n}\n')
    assert warren("queue", "show-message", jobs, hostile).endswith(b"a\\u{1b}[2Jb\n")
    assert warren.json("queue", "show-message", jobs, hostile)["body"] == "a\x1b[2Jb"


def test_chosen_messages_are_deleted_or_moved_and_a_missing_one_is_named(warren, api, jobs):
    api.DeclareQueue(name="parked")
    api.publish(jobs, b"deleted", b"moved", b"stays")
    deleted, moved, _ = browse(warren, "id", jobs)
    assert warren.table("queue", "delete-message", jobs, deleted) == [["DONE", "MISSING", "LEFT"], ["1", "0", "0"]]
    assert f"no message {deleted}" in warren.error(3, "queue", "delete-message", jobs, deleted)
    warren("queue", "move", jobs, moved, "--to", "parked")
    assert [browse(warren, "body", queue) for queue in (jobs, "parked")] == [["stays"], ["moved"]]


def test_dead_letters_are_counted_by_reason_and_origin(warren, api, dying):
    api.publish(dying, b"1", b"2")
    warren("queue", "take-back", dying, *browse(warren, "id", dying), "--dead-letter")
    warren("publish", dying, "3", "--ttl", 0)
    api.wait_queue("dead", ready=3)
    groups = [(g["messages"], g["reason"], g["origin"]) for g in warren.json("queue", "dead-letters", "dead")]
    assert groups == [(2, "rejected", dying), (1, "expired", dying)]
    assert browse(warren, "body", "dead", "--reason", "expired", "--origin", dying) == ["3"]


def test_an_export_of_several_pages_loads_again_in_order(warren, api, jobs, tmp_path):
    api.DeclareQueue(name="copy")
    lines = b"".join(b"%01000d\n" % number for number in range(1200))
    warren("publish", jobs, "--lines", stdin=lines)
    assert warren.json("queue", "export", jobs, tmp_path / "file") == {"exported": 1200}
    assert stat.S_IMODE((tmp_path / "file").stat().st_mode) == 0o600
    assert warren("queue", "export", jobs) == (tmp_path / "file").read_bytes()
    assert warren.json("queue", "load", "copy", tmp_path / "file")["loaded"] == 1200
    assert warren("consume", "copy", "--wait", 0) == lines


def test_a_load_names_a_bad_line_and_says_what_it_has_loaded(warren, api, jobs):
    long, short = (json.dumps({"version": 1, "body": body}).encode() + b"\r\n" for body in ("x" * (1 << 20), "x"))
    result = warren.run("--json", "queue", "load", jobs, "-", stdin=b"\xef\xbb\xbf" + long + short + b"{\n", status=2)
    assert b"line 3" in result.stderr
    assert json.loads(result.stdout)["loaded"] == 1
    api.wait_queue(jobs, ready=1)

    api.DeclareQueue(name="small", arguments=table({"x-max-length": 1, "x-overflow": "reject-publish"}))
    assert warren.json("queue", "load", "small", "-", stdin=short * 2, status=7)["refused_lines"] == [2]
