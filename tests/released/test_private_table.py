"""Format 1 stored every table column. Its conversion removes the private values and no more."""

import json
import re
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from support.private_table import SECRET, dump_directory, read_stored_tables

from keenwatch import Detector
from keenwatch.detector.site import PRIMARY_KEY
from keenwatch.store import checkpoints, findings
from keenwatch.store.directory import ModelDirectory
from keenwatch.store.migrations import FORMAT
from keenwatch.triage import pending


@pytest.fixture(autouse=True)
def released_model(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("private-table-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def assert_same_scores(cli):
    rows, expected = cli("score", "model", "3.csv").rows(), pl.read_csv("scores.csv")
    assert rows["verdict"].to_list() == expected["verdict"].to_list()
    assert rows["score"].to_list() == pytest.approx(expected["score"].to_list(), abs=1e-4)


def assert_no_secrets():
    assert SECRET.encode() not in dump_directory("model")
    assert not list(Path("model").rglob("*.staged"))


def test_reading_shows_no_values_and_changes_nothing(cli):
    before = dump_directory("model")
    assert SECRET.encode() in before
    assert_same_scores(cli)
    with ModelDirectory("model").open_transaction() as db:
        shown = [findings.select_findings(db), checkpoints.load_health(db)]
    shown += [cli(*command).ok() for command in (["status", "model"], ["history", "model"])]
    assert not re.search(rf"{SECRET}|(credit_card|ssn) is \d", str(shown))
    assert dump_directory("model") == before


def test_the_first_write_removes_the_values_from_every_version(cli):
    old_tables = read_stored_tables("model")
    cli("suppress", "model", "dst=192.0.2.1").ok()
    assert_no_secrets()
    old_cards, new_cards = (
        {card for rows in tables for card in rows["credit_card"]}
        for tables in (old_tables, read_stored_tables("model"))
    )
    assert len(old_cards & new_cards) < len(old_cards) / 4  # Some are their own rounded value.
    assert_same_scores(cli)
    assert "damaged" not in cli("history", "model").ok().out
    for version in (1, 2):
        cli("rollback", "model", version).ok()
        cli("score", "model", "3.csv").ok()
    cli("learn", "model", "3.csv", "--label", "more").ok()
    assert_no_secrets()


def test_findings_labels_and_stored_groups_remain_usable(cli):
    with closing(sqlite3.connect("model/keenwatch.db")) as db:
        finding_ids = db.execute("SELECT id FROM findings").fetchall()
        (labelled_id,) = db.execute("SELECT id FROM labels").fetchone()
    groups = json.loads(cli("review", "model", "--json").ok().out)
    old_groups = json.loads(Path("groups.json").read_text())
    assert SECRET not in str(groups)
    assert sum(group["count"] for group in groups) == sum(count for *_, count in old_groups)
    with ModelDirectory("model").open_transaction() as db:
        assert db.execute("SELECT id FROM findings").fetchall() == finding_ids
        covered = pl.DataFrame(
            db.execute("SELECT finding, item FROM covered").fetchall(), orient="row"
        )
    cli("label", "model", old_groups[0][0], "later").ok()
    cli("unlabel", "model", labelled_id).ok()
    directory, model = ModelDirectory("model"), Detector.load("model").model
    queue = pending.load_queue(directory, PRIMARY_KEY)
    items = pending.load_finding_items(directory, model, queue, ())
    assert set(covered[:, 1]) <= set(items[pending.Pending.key])


def test_a_rescan_adds_no_finding(cli):
    with closing(sqlite3.connect("model/keenwatch.db")) as db:
        finding_ids = {id for (id,) in db.execute("SELECT id FROM findings")}
    events = list(map(json.loads, cli("scan", "model", "3.csv").ok().out.splitlines()))
    assert events and {event["finding_info"]["uid"] for event in events} <= finding_ids


def test_a_damaged_or_uncommitted_version_file_is_emptied(cli):
    first = Path("model/versions/000001.safetensors")
    Path("model/versions/000009.safetensors").write_bytes(first.read_bytes())
    first.write_bytes(first.read_bytes() + SECRET.encode())
    cli("suppress", "model", "dst=192.0.2.1").ok()
    assert_no_secrets()
    assert_same_scores(cli)


@pytest.mark.parametrize(
    ("owner", "method", "expected_format"),
    [(ModelDirectory, "stage_version", 1), (Path, "replace", FORMAT)],
)
def test_an_interrupted_conversion_is_finished_by_the_next_write(
    cli, monkeypatch, owner, method, expected_format
):
    original = getattr(owner, method)

    def call_then_interrupt(*arguments):
        original(*arguments)
        raise InterruptedError

    with monkeypatch.context() as patch:
        patch.setattr(owner, method, call_then_interrupt)
        cli("suppress", "model", "dst=192.0.2.1").assert_error_line()
    assert list(Path("model").rglob("*.staged"))
    assert ModelDirectory("model").read_format() == expected_format
    assert_same_scores(cli)
    cli("backup", "model", "copy").ok()
    for name in ("model", "copy"):
        assert "damaged" not in cli("history", name).ok().out
    cli("suppress", "model", "dst=192.0.2.1").ok()
    assert_no_secrets()
    assert_same_scores(cli)
