"""`status`, `history` and `rollback`, and the model directory as commands leave it."""

import json
import os
import sqlite3
import stat
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from support.synthetic import make_flows, make_uploads, train_detector

from keenwatch import Detector
from keenwatch.errors import (
    CorruptDatabaseError,
    CorruptVersionError,
    StaleVersionError,
    UnsupportedFormatError,
    VersionNotFoundError,
)
from keenwatch.store.directory import ModelDirectory
from keenwatch.store.migrations import FORMAT
from keenwatch.store.versions import MAX_KEPT_VERSIONS


@pytest.fixture
def get_status(cli, model):
    return lambda path=model: json.loads(cli("status", path, "--json").ok().out)


def test_status(cli, model, get_status):
    status = get_status()
    assert (status["version"], status["items_scored"], status["kind"]) == (1, 0, "flows")
    assert status["labels"]["normal"]["learned"] == 1000
    assert "1,000" in cli("status", model).ok().out


def test_a_rollback_restores_the_scores_and_can_be_undone(cli, model, log):
    first = cli("score", model, log).ok().out
    cli("learn", model, log).ok()
    second = cli("score", model, log).ok().out
    assert second != first
    assert cli("rollback", model).ok().out == "The model is now at version 1.\n"
    assert cli("score", model, log).out == first
    assert cli("rollback", model).assert_error(VersionNotFoundError).details == {"version": None}
    for missing in (0, 3, 10**30):
        error = cli("rollback", model, missing).assert_error(VersionNotFoundError)
        assert (error.file, error.details) == (str(model), {"version": missing})
    cli("rollback", model, 2).ok()
    assert cli("score", model, log).out == second


def test_learning_after_a_rollback_starts_a_branch(cli, model, log, write_zeek_log, get_status):
    cli(
        "learn",
        model,
        write_zeek_log(Path("wrong.log"), day=2, flow_count=50),
        "--label",
        "mistake",
    ).ok()
    cli("rollback", model).ok()
    cli("learn", model, log).ok()
    assert list(get_status()["labels"]) == ["normal"]
    *_, mistake, branch = (line.split() for line in cli("history", model).ok().out.splitlines())
    assert mistake[:1] + mistake[2:] == ["2", "1", "50", "mistake"]
    assert branch[:2] + branch[3:] == ["3", "current", "1", "300", "normal"]
    assert "version 1" in cli("rollback", model).ok().out


def test_old_versions_are_pruned(cli, model, first_day):
    for step in range(1, MAX_KEPT_VERSIONS + 1):
        cli("learn", model, first_day / "conn.log", "--false-alarm-rate", step / 100).ok()
    assert len(list((model / "versions").iterdir())) == MAX_KEPT_VERSIONS
    assert cli("history", model).out.count("deleted") == 1
    assert cli("rollback", model, 1).assert_error(VersionNotFoundError).details == {"version": 1}
    cli("rollback", model, 2).ok()
    cli("learn", model, first_day / "conn.log", "--false-alarm-rate", 0.5).ok()
    assert "version 2" in cli("rollback", model).ok().out


@pytest.mark.parametrize("umask", [0, 0o022, 0o177])
@pytest.mark.parametrize("existing", [False, True])
def test_only_the_owner_can_read_a_model(cli, log, umask, existing):
    new_model = Path("new-model")
    if existing:
        new_model.mkdir(0o755)
    before = os.umask(umask)
    try:
        cli("learn", new_model, log).ok()
    finally:
        os.umask(before)
    for path in (new_model, *new_model.rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda file: file.write_bytes(file.read_bytes()[:-1] + b"?"),
        lambda file: os.truncate(file, 100),
        Path.unlink,
    ],
    ids=["changed", "truncated", "deleted"],
)
def test_a_corrupt_version_is_rejected_and_rollback_recovers(cli, model, log, snapshot, corrupt):
    scores = cli("score", model, log).ok()
    cli("learn", model, log).ok()
    corrupt(model / "versions" / "000002.safetensors")
    before = snapshot(model)
    for arguments in (["score", model, log], ["learn", model, log], ["status", model]):
        error = cli(*arguments).assert_error(CorruptVersionError)
        assert (error.file, error.details) == (str(model), {"version": 2})
    assert snapshot(model) == before
    cli("rollback", model).ok()
    assert cli("score", model, log) == scores
    has_file = (model / "versions" / "000002.safetensors").exists()
    error_class = CorruptVersionError if has_file else VersionNotFoundError
    assert cli("rollback", model, 2).assert_error(error_class).details == {"version": 2}


def set_newer_format(database):
    with closing(sqlite3.connect(database)) as db:
        db.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("change", "error_class"),
    [
        (set_newer_format, UnsupportedFormatError),
        (lambda database: database.write_bytes(b"noise" * 999), CorruptDatabaseError),
        (lambda database: database.write_bytes(b""), CorruptDatabaseError),
    ],
    ids=["newer", "overwritten", "emptied"],
)
def test_an_unusable_database_is_left_unchanged(cli, model, log, snapshot, change, error_class):
    change(model / "keenwatch.db")
    before = snapshot(model)
    for verb, *rest in (["score", log], ["learn", log], ["status"], ["history"], ["rollback"]):
        error = cli(verb, model, *rest).assert_error(error_class)
        assert error.file == str(model)
        if error_class is UnsupportedFormatError:
            assert error.details == {"found": 99, "supported": FORMAT}
    assert snapshot(model) == before


def test_concurrent_first_blocks_are_both_learned(command, write_zeek_log, get_status):
    logs = [write_zeek_log(Path(f"{day}.log"), day=day) for day in (1, 2)]
    processes = [subprocess.Popen([command, "learn", "new-model", log]) for log in logs]
    assert [process.wait(300) for process in processes] == [0, 0]
    status = get_status("new-model")
    assert (status["version"], status["labels"]["normal"]["learned"]) == (2, 600)


def test_saving_a_stale_detector_is_rejected(tmp_path):
    train_detector(make_flows(200, 1)).save(tmp_path)
    one, other = Detector.load(tmp_path), Detector.load(tmp_path)
    other.learn(make_uploads(20, 2), "upload")
    assert [other.save(tmp_path), other.save(tmp_path)] == [2, 3]
    with pytest.raises(StaleVersionError) as raised:
        one.save(tmp_path)
    assert raised.value.details == {"expected": 1, "current": 3}
    assert "upload" in Detector.load(tmp_path).state.label_counts


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_files_created_by_root_belong_to_the_model_owner(tmp_path):
    os.chown(tmp_path, 12345, 12345)
    train_detector(make_flows(200, 1).lazy()).save(tmp_path)
    with ModelDirectory(tmp_path).lock_for_watching():
        assert [file.stat().st_uid for file in tmp_path.rglob("*")] == [12345] * 4
