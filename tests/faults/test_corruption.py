"""Model directories that are corrupt or crafted."""

import os
import random
import shutil
import sqlite3
import stat
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from faults.injection import run_command

from keenwatch.errors import (
    CorruptDatabaseError,
    CorruptVersionError,
    ModelAccessError,
    ModelError,
    UnsafeDirectoryError,
    UnsupportedFormatError,
)
from keenwatch.store.migrations import FORMAT

JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")


def execute_sql(model, script):
    with closing(sqlite3.connect(model / "keenwatch.db")) as db:
        db.executescript(script)


def execute_without_constraints(model, script):
    """Store values that STRICT and NOT NULL reject, and then restore the schema."""

    def write_schema(rows):
        with closing(sqlite3.connect(model / "keenwatch.db")) as db, db:
            db.execute("PRAGMA writable_schema = ON")
            db.executemany("UPDATE sqlite_master SET sql = ? WHERE name = ?", rows)

    with closing(sqlite3.connect(model / "keenwatch.db")) as db:
        schema = db.execute("SELECT sql, name FROM sqlite_master WHERE type = 'table'").fetchall()
    write_schema(
        (text.replace("STRICT", "").replace("NOT NULL", ""), name) for text, name in schema
    )
    execute_sql(model, script)
    write_schema(schema)


def assert_rejected(result, model, error_class, **details):
    """The last line is the error. Progress messages may precede it."""
    assert result.status == 1 and isinstance(result.error, error_class), result
    assert result.error.file == str(model) and details.items() <= result.error.details.items()
    assert result.err.endswith(f"keenwatch: {result.error}\n")


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def overwrite_last_page(model):
    with (model / "keenwatch.db").open("r+b") as file:
        file.seek(-4096, os.SEEK_END)
        file.write(b"\xff" * 4096)


def replace_with_link(path):
    outside = Path(tempfile.mkdtemp(dir=path.parents[1]), path.name)
    path.rename(outside) if path.exists() else outside.touch()
    path.symlink_to(outside)


CORRUPTIONS = {
    "newer": (
        UnsupportedFormatError,
        lambda model: execute_sql(model, f"PRAGMA user_version = {FORMAT + 1}"),
    ),
    "missing": (CorruptDatabaseError, lambda model: (model / "keenwatch.db").unlink()),
    "truncated": (CorruptDatabaseError, lambda model: os.truncate(model / "keenwatch.db", 50_000)),
    "page": (CorruptDatabaseError, overwrite_last_page),
    "no versions": (CorruptDatabaseError, lambda model: execute_sql(model, "DELETE FROM versions")),
    "no table": (UnsafeDirectoryError, lambda model: execute_sql(model, "DROP TABLE outbox")),
    "trigger": (
        UnsafeDirectoryError,
        lambda model: execute_sql(
            model, "CREATE TRIGGER t AFTER INSERT ON state BEGIN DELETE FROM findings; END"
        ),
    ),
    "view": (
        UnsafeDirectoryError,
        lambda model: execute_sql(model, "DROP TABLE state; CREATE VIEW state AS SELECT 1"),
    ),
    "linked database": (
        UnsafeDirectoryError,
        lambda model: replace_with_link(model / "keenwatch.db"),
    ),
    "linked versions": (UnsafeDirectoryError, lambda model: replace_with_link(model / "versions")),
    "linked lock": (UnsafeDirectoryError, lambda model: replace_with_link(model / "watch.lock")),
    "pipe": (UnsafeDirectoryError, lambda model: os.mkfifo(model / "keenwatch.db-journal")),
}


@pytest.mark.parametrize(("error_class", "corrupt"), CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_every_command_rejects_a_corrupt_directory_unchanged(
    model, all_commands, error_class, corrupt
):
    corrupt(model)
    before = read_files(model)
    for command in all_commands:
        assert_rejected(run_command(*command), model, error_class)
    assert read_files(model) == before


def test_a_journal_cannot_delete_another_file(model, tmp_path):
    other = tmp_path / "other"
    other.write_text("unrelated")
    name, pages = bytes(other), (model / "keenwatch.db").stat().st_size // 4096
    header = JOURNAL_MAGIC + b"".join(number.to_bytes(4) for number in (0, 0, pages, 512, 4096))
    trailer = bytes(4) + name + len(name).to_bytes(4) + sum(name).to_bytes(4) + JOURNAL_MAGIC
    (model / "keenwatch.db-journal").write_bytes(header.ljust(512, b"\0") + trailer)
    result = run_command("history", model)
    assert other.exists()
    assert_rejected(result, model, UnsafeDirectoryError)


def test_a_linked_version_file_is_never_followed(site, model, tmp_path):
    other = tmp_path / "other"
    other.write_text("unrelated")
    (model / "versions/000004.safetensors").symlink_to(other)
    assert run_command(*site.commands["unlabel"]).status == 0
    assert other.read_text() == "unrelated"
    replace_with_link(model / "versions/000004.safetensors")
    assert_rejected(run_command("status", model), model, CorruptVersionError, version=4)


def test_history_marks_corrupt_versions_and_rollback_recovers(model, all_commands):
    (model / "versions/000003.safetensors").unlink()
    os.truncate(model / "versions/000002.safetensors", 1000)
    for command in all_commands:
        if command[0] not in ("history", "rollback"):
            assert_rejected(run_command(*command), model, CorruptVersionError, version=3)
    assert ["damaged" in line for line in run_command("history", model).out.splitlines()[2:]] == [
        0,
        1,
        1,
    ]
    assert_rejected(run_command("rollback", model), model, CorruptVersionError, version=2)
    assert run_command("rollback", model, 1).status == run_command("status", model).status == 0


@pytest.mark.parametrize("change", ["UPDATE state SET current = 9", "DELETE FROM state"])
def test_rollback_restores_a_missing_current_version(model, change):
    execute_sql(model, change)
    assert_rejected(run_command("status", model), model, CorruptDatabaseError)
    assert run_command("rollback", model, 2).status == run_command("status", model).status == 0


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ("UPDATE versions SET time = 'noon'", "history"),
        ("UPDATE counters SET total = x'00'", "status"),
        ("UPDATE watcher SET health = '[1]'", "status"),
        ("UPDATE watcher SET health = json_set(health, '$.unusual.hits', 'x')", "watch"),
        ("UPDATE positions SET value = CAST(replace(value, '3', '4') AS BLOB)", "watch"),
        ("UPDATE findings SET examples = '[{}]'", "watch"),
        ("UPDATE findings SET entity = '{'", "watch"),
        ("UPDATE findings SET count = NULL", "review"),
        ("UPDATE samples SET item = 'noise'", "review"),
        ("UPDATE labels SET removed_in = '7'", "review"),
        ("DELETE FROM labels; UPDATE offers SET rows = x'50415231'", "label"),
    ],
)
def test_an_invalid_row_is_rejected(site, model, change, name):
    execute_without_constraints(model, change)
    assert_rejected(
        run_command(*site.commands.get(name, [name, model])), model, CorruptDatabaseError
    )


@pytest.mark.parametrize(
    "change", ["UPDATE versions SET time = 'noon'", "UPDATE findings SET count = NULL"]
)
def test_an_invalid_format_1_row_is_rejected_without_migration(format_1_site, change):
    model = format_1_site.model
    format_1_site.reset_model("budget")
    execute_without_constraints(model, change)
    before = read_files(model)
    for name in format_1_site.commands:
        assert_rejected(format_1_site.run_command(name), model, CorruptDatabaseError)
    assert_rejected(run_command("status", model), model, CorruptDatabaseError)
    assert read_files(model) == before


@pytest.mark.parametrize("seed", range(4))
def test_bit_flips_in_the_database_cause_no_traceback(site, model, seed):
    rng, database = random.Random(seed), model / "keenwatch.db"
    content = bytearray(database.read_bytes())
    for index in rng.sample([index for index, byte in enumerate(content) if byte], 3):
        content[index] ^= 1 << rng.randrange(8)
    database.write_bytes(content)
    for name in ("status", "history", "review", "watch"):
        result = run_command(*site.commands.get(name, [name, model]))
        if result.status:
            assert_rejected(result, model, ModelError)


def test_a_read_only_model_can_be_scored(site, model):
    expected = run_command("score", model, site.test_log).out
    with tempfile.TemporaryDirectory() as name:
        copy = shutil.copytree(model, Path(name, "model"))
        log = shutil.copy(site.test_log, name)
        for path in (Path(name), *Path(name).rglob("*")):
            path.chmod(0o555)
        user = os.geteuid()
        os.seteuid(user or 65534)  # Root ignores permissions.
        try:
            scores, rollback = run_command("score", copy, log), run_command("rollback", copy)
            assert run_command("status", copy).status == run_command("history", copy).status == 0
        finally:
            os.seteuid(user)
    assert scores.out.replace(name, str(site.directory)) == expected
    assert_rejected(rollback, copy, ModelAccessError)


def test_a_write_restricts_widened_permissions(site, model):
    model.chmod(0o755)
    assert run_command("scan", model, site.test_log).status == 0
    assert stat.S_IMODE(model.stat().st_mode) == 0o700
