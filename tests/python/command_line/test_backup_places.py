"""Backups in a folder and in S3: their names, their retention and `warren backup verify`."""

import json
import re
import shutil

import pytest

from harness.file_damage import flip_a_bit, truncate
from harness.groups import add_tenant, backlog_of
from harness.node_commands import refused, succeeds
from harness.queue_contents import assert_holds, fill, messages
from harness.s3 import BUCKET, SECRET_KEY, WRITE_ONLY_KEY, s3_server

BACKLOG = messages("backlog", 300, 10_000)
TENANTS = messages("tenant", 20)
OLD = [f"warren-2020010{day}T000000Z.backup" for day in (1, 2, 3)]
FUTURE = "warren-29990101T000000Z.backup"
NEARLY_A_NAME = "warren-2019011T000000Z.backup"
WRONG_USE, NOT_FOUND, UNMET = 2, 3, 7


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def node(make_cluster):
    """A lone node, with messages in the catalog and in a data group."""
    (node,) = make_cluster(1).nodes
    fill(node, "backlog", BACKLOG)
    add_tenant(node, "shop", 1, TENANTS)
    return node


def saved_name(output):
    return re.search(r"Saved .*/(warren-\d{8}T\d{6}Z\.backup)\.", output)[1]


def test_a_series_in_s3_is_pruned_and_its_newest_restores_into_a_new_cluster(s3, node, make_cluster):
    # More than one part of an upload.
    large = messages("large", 40, 1 << 20)
    fill(node, "large", large)
    for name in [*OLD, "notes.txt"]:
        s3.put(f"nightly/{name}", b"older")
    node.env |= s3.variables
    name = saved_name(succeeds(node, "backup", f"s3://{BUCKET}/nightly/", "--keep", "2"))
    assert s3.names("nightly") == ["notes.txt", OLD[2], name]
    assert f"{name} is whole" in succeeds(node, "backup", "verify", f"s3://{BUCKET}/nightly/", "--max-age", "1h")

    restored = make_cluster(3, start=False)
    first = restored.nodes[0]
    first.env |= s3.variables
    assert name in succeeds(first, "restore", f"s3://{BUCKET}/nightly/")
    restored.start()
    assert_holds(restored.nodes, "backlog", BACKLOG)
    assert_holds([first], "large", large)
    assert backlog_of(first, "shop") == TENANTS


def test_what_the_store_refuses_is_named_and_no_old_backup_is_deleted(s3, node):
    s3.put(f"kept/{OLD[0]}", b"older")
    node.env |= s3.variables
    assert "cannot read" in refused(node, "backup", "verify", f"s3://{BUCKET}/kept/absent")
    assert "has no bucket" in refused(node, "backup", "s3://", status=WRONG_USE)
    node.env["AWS_SECRET_ACCESS_KEY"] = f"not-{SECRET_KEY}"
    cause = refused(node, "backup", f"s3://{BUCKET}/kept/", "--keep", "1")
    assert "cannot write" in cause and "SignatureDoesNotMatch" in cause and SECRET_KEY not in cause
    assert s3.names("kept") == [OLD[0]]
    node.env["AWS_ENDPOINT_URL"] = s3.endpoint.replace("//", "//me:hush@")
    assert "hush" not in refused(node, "backup", f"s3://{BUCKET}/kept/", status=WRONG_USE)


def test_a_backup_that_does_not_read_back_is_deleted_and_costs_no_old_one(s3, node):
    s3.put(f"unread/{OLD[0]}", b"older")
    node.env |= s3.variables | {"AWS_ACCESS_KEY_ID": WRITE_ONLY_KEY}
    assert "did not read back whole, and was deleted" in refused(
        node, "backup", f"s3://{BUCKET}/unread/", "--keep", "1"
    )
    assert s3.names("unread") == [OLD[0]]


def test_a_folder_keeps_its_newest_backups_and_all_other_files(node, tmp_path):
    folder = tmp_path / "new/folder"
    first = saved_name(succeeds(node, "backup", f"{folder}/"))
    (folder / first).rename(folder / OLD[2])
    for name in [*OLD[:2], FUTURE, NEARLY_A_NAME]:
        (folder / name).write_text("other")
    name = saved_name(succeeds(node, "backup", folder, "--keep", "2"))
    assert {file.name for file in folder.iterdir()} == {OLD[2], name, FUTURE, NEARLY_A_NAME}
    assert f"{FUTURE} is dated in the future" in refused(node, "backup", "verify", folder, "--max-age", "1h")


def test_a_failed_backup_deletes_nothing(node, tmp_path):
    folder = tmp_path / "backups"
    folder.mkdir()
    for name in OLD:
        (folder / name).write_text("older")
    node.kill()
    assert node.run("backup", folder, "--keep", "1", "--timeout", "100ms").returncode != 0
    assert sorted(file.name for file in folder.iterdir()) == OLD


def test_verify_needs_no_cluster_and_finds_damage_in_any_group(node, tmp_path):
    backup = tmp_path / "backup"
    succeeds(node, "backup", backup)
    node.kill()
    report, size = json.loads(succeeds(node, "backup", "verify", backup, "--json")), backup.stat().st_size
    assert (report["bytes"], report["data_groups"]) == (size, 1)
    first_piece = backup.read_bytes().index(b"\n") + 1
    for damage in (flip_a_bit, truncate):
        for offset in [0, first_piece - 2, *range(first_piece, first_piece + 36), size // 2, size - 100, size - 1]:
            damaged = shutil.copy(backup, tmp_path / "damaged")
            damage(damaged, offset)
            assert f"cannot verify {damaged}" in refused(node, "backup", "verify", damaged)


def test_verify_fails_for_a_folder_whose_newest_backup_is_old_or_missing(node, tmp_path):
    folder = tmp_path / "backups"
    folder.mkdir()
    assert "has no backup" in refused(node, "backup", "verify", folder, status=NOT_FOUND)
    succeeds(node, "backup", folder / OLD[0])
    assert "is whole" in succeeds(node, "backup", "verify", folder)
    assert OLD[0] in refused(node, "backup", "verify", folder, "--max-age", "26h", status=UNMET)


def test_the_options_of_a_folder_are_refused_for_a_file(node, tmp_path):
    backup = tmp_path / "backup"
    assert "--keep needs a folder" in refused(node, "backup", backup, "--keep", "1", status=WRONG_USE)
    succeeds(node, "backup", backup)
    assert "--max-age needs a folder" in refused(node, "backup", "verify", backup, "--max-age", "1h", status=WRONG_USE)
