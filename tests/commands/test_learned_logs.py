"""What `learn` and `evaluate` do with logs that were learned or rolled back, and with labels."""

import gzip
import hashlib
import json
from pathlib import Path

import polars as pl
import pytest

import keenwatch
from keenwatch.errors import EmptyInputError, InvalidLabelError, UnmatchedLabelMapError
from keenwatch.samples import flows
from keenwatch.store.directory import ModelDirectory


def write_day(day, row_count=400, label=None, name=None):
    """A smaller `row_count` gives a prefix of the same log."""
    rows = flows.simulate(400, start=flows.START + day * 86_400, seed=day).head(row_count)
    path = Path(name or f"logs/day{day}.log")
    flows.write_log(rows.with_columns(label=pl.lit(label or "normal")), path, labelled=bool(label))
    path.write_bytes(path.read_bytes().partition(b"#close")[0])
    return path


@pytest.fixture(autouse=True)
def learn(tmp_path, monkeypatch, cli):
    """Learn day 0, and return a function that returns the number of items that `learn` read."""

    def run(*arguments):
        out = cli("learn", "model", *arguments).ok().out
        return int(out.split()[1]) if out.startswith("Learned") else 0

    monkeypatch.chdir(tmp_path)
    Path("logs").mkdir()
    assert run(write_day(0)) == 400
    return run


def test_a_rolled_back_day_is_skipped_by_every_later_run(cli, learn):
    log = write_day(1)
    learn("logs"), cli("rollback", "model").ok()
    result = cli("learn", "model", "logs").ok()
    assert "Nothing new" in result.out and "rolled back: 1 file" in result.err
    Path(f"{log}.gz").write_bytes(gzip.compress(log.read_bytes())), log.unlink()
    write_day(2)
    assert learn("logs") == pytest.approx(400, abs=20)
    assert learn("logs") == 0
    assert learn(f"{log}.gz") == pytest.approx(400, abs=20)
    assert learn("logs") == 0


def test_a_label_relearns_a_rolled_back_day(cli, learn):
    Path("logs/day0.log").unlink(), write_day(1)
    learn("logs"), cli("rollback", "model").ok()
    assert learn("logs", "--label", "normal") == 400


def test_a_rolled_back_log_that_grows_keeps_its_two_parts_apart(cli, learn):
    write_day(1, 100, "normal")
    learn("logs"), cli("rollback", "model").ok()
    log = write_day(1, 400, "normal")
    assert [learn("logs"), learn("logs")] == [300, 0]
    assert json.loads(cli("evaluate", "model", log, "--json").ok().out)["normal"] == 100
    assert [learn(log), learn(log)] == [100, 0]


@pytest.mark.parametrize("damage", ["changed", "missing", "invalid"])
def test_the_logs_of_a_damaged_version_are_relearned(cli, learn, damage):
    write_day(1, label="normal"), learn("logs")
    directory = ModelDirectory("model")
    directory.get_version_path(2).write_bytes(b"damaged")
    if damage == "missing":
        directory.get_version_path(2).unlink()
    elif damage == "invalid":
        with directory.open_transaction(write=True) as db:
            digest = hashlib.sha256(b"damaged").hexdigest()
            db.execute("UPDATE versions SET sha256 = ? WHERE number = 2", [digest])
    cli("rollback", "model").ok()
    assert learn("logs") == 400


def test_evaluate_excludes_and_counts_learned_items(cli, learn):
    learn(write_day(1, 150, "flood"))
    write_day(1, 400, "flood").rename("logs/renamed.log")
    metrics = json.loads(cli("evaluate", "model", "logs", "--json").ok().out)
    assert (metrics["normal"], metrics["attacks"], metrics["excluded"]) == (0, 250, 550)
    error = cli("evaluate", "model", "logs/day0.log").assert_error(EmptyInputError)
    assert (error.file, error.details) == ("logs/day0.log", {"excluded_count": 400})


@pytest.mark.parametrize("label", ["a\x1b[2j", "a\nb", "a\u202e", "a\udcff", "a" * 201])
def test_every_command_refuses_the_same_labels(cli, label):
    log = write_day(1)
    cli("learn", "model", log, "--label", label).assert_error(InvalidLabelError)
    cli("evaluate", "model", log, "--label", label).assert_error(InvalidLabelError)
    cli("label", "model", "0123", label).assert_error(InvalidLabelError)
    for arguments in ({"label": label}, {"label_map": {"flood": label}}):
        with pytest.raises(InvalidLabelError):
            keenwatch.Detector().learn(log, **arguments)


def test_an_unprintable_label_in_a_log_is_refused_unless_it_is_mapped(cli, learn):
    log = write_day(1, label="a\x1bb")
    error = cli("learn", "model", log).assert_error(InvalidLabelError)
    assert (error.file, error.line) == (str(log), 8)
    Path("map").write_text("a\x1bb,flood\n")
    assert learn(log, "--label-map", "map") == 400


@pytest.mark.parametrize("command", ["learn", "evaluate"])
@pytest.mark.parametrize("entries", ["dos smurf\nnormal normal\n", "smurff dos\n"])
def test_a_map_that_matches_nothing_is_refused(cli, command, entries):
    Path("map").write_text(entries)
    logs = write_day(1, label="normal"), write_day(2, label="smurf")
    error = cli(command, "model", *logs, "--label-map", "map").assert_error(UnmatchedLabelMapError)
    assert (error.file, error.line, error.details) == (str(logs[1]), 8, {"label": "smurf"})
    assert keenwatch.Detector.load("model").version == 1


def test_a_general_map_serves_every_night(learn):
    Path("map").write_text("smurf dos\nneptune dos\n")
    blocks = [[None], ["normal"], ["smurf", "worm"], ["worm"]]
    for index, labels in enumerate(blocks):
        logs = [write_day(2 * index + n, label=label) for n, label in enumerate(labels, 1)]
        assert learn(*logs, "--label-map", "map")
    assert set(keenwatch.Detector.load("model").state.label_counts) == {"normal", "dos", "worm"}
