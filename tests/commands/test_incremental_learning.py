"""Repeated runs of `learn` on one directory learn each item once."""

import gzip
import json
from pathlib import Path

import pytest

from keenwatch.samples import traces


@pytest.fixture
def logs(model):
    Path("logs").mkdir()
    Path("logs/notes.txt").write_text("Not a log at all.\n")
    return Path("logs")


@pytest.fixture
def learn_directory(cli, model, logs):
    """Learn the directory, and return the added item count by label. `result` has the output."""

    def get_counts():
        labels = json.loads(cli("status", model, "--json").ok().out)["labels"]
        return {label: count["learned"] for label, count in labels.items()}

    def run(*options):
        before = get_counts()
        run.result = cli("learn", model, logs, *options).ok()
        added = {label: n - before.get(label, 0) for label, n in get_counts().items()}
        return {label: n for label, n in added.items() if n}

    return run


def test_a_second_run_changes_nothing(learn_directory, model, logs, write_zeek_log, snapshot):
    write_zeek_log(logs / "conn.log", day=1)
    assert learn_directory("--false-alarm-rate", 0.01) == {"normal": 300}
    before = snapshot(model)
    assert learn_directory("--false-alarm-rate", 0.01) == {}
    assert learn_directory.result.out == "Nothing new to learn. The model is unchanged.\n"
    assert "Skipped as already learned: 1 file." in learn_directory.result.err
    assert snapshot(model) == before
    assert learn_directory("--false-alarm-rate", 0.02) == {}
    assert "Version 3 saves a budget of 2%" in learn_directory.result.out


def test_rotated_logs_are_not_learned_again(learn_directory, logs, write_zeek_log):
    write_zeek_log(logs / "conn.log", day=1)
    learn_directory()
    rotated = (logs / "conn.log").rename(logs / "conn.1.log")
    write_zeek_log(logs / "conn.log", day=2, flow_count=200)
    assert learn_directory() == {"normal": 200}
    closed = rotated.read_bytes() + b"#close\t2026-01-07-00-00-00\n"
    (logs / "conn.1.log.gz").write_bytes(gzip.compress(closed))
    rotated.unlink()
    assert learn_directory() == {}


def test_a_copy_in_the_same_block_counts_once(learn_directory, logs, write_zeek_log):
    write_zeek_log(logs / "a.log", day=1)
    write_zeek_log(logs / "b.log", day=1)
    assert learn_directory() == {"normal": 300}


def test_a_file_with_a_common_prefix_in_the_same_block_is_learned_whole(learn_directory, logs, log):
    lines = log.read_bytes().splitlines(keepends=True)
    (logs / "a.log").write_bytes(b"".join(lines[: 7 + 100]))
    (logs / "b.log").write_bytes(b"".join(lines))
    assert learn_directory() == {"normal": 400}
    assert "Skipped" not in learn_directory.result.err
    assert learn_directory() == {}


@pytest.mark.parametrize("rows", [5, 200])
@pytest.mark.parametrize("partial", [0, 30, -1], ids=["whole", "partial line", "no newline"])
def test_each_row_of_a_growing_log_is_learned_once(learn_directory, logs, log, rows, partial):
    lines = log.read_bytes().splitlines(keepends=True)
    (logs / "conn.log").write_bytes(b"".join(lines[: 7 + rows]) + lines[7 + rows][:partial])
    first = learn_directory()["normal"]
    assert first == rows + (partial == -1)
    (logs / "conn.log").write_bytes(b"".join(lines))
    assert learn_directory() == {"normal": 300 - first}
    assert "the start of 1 file" in learn_directory.result.err


def test_a_growing_trace_is_learned_once(cli, model):
    lines = gzip.decompress(traces.FIRST.work.read_bytes()).splitlines(keepends=True)
    for end in (len(lines) // 2, len(lines)):
        Path("trace").write_bytes(b"".join(lines[:end]))
        cli("learn", "traces", "trace").ok()
    learned = json.loads(cli("status", "traces", "--json").out)["labels"]["normal"]["learned"]
    assert learned == len(cli("score", "traces", "trace").rows())


def test_identical_traces_in_separate_files_all_count(cli, logs):
    for run in range(3):
        (logs / f"run{run}").write_text("open read close\n")
    assert "Learned 3 traces" in cli("learn", "traces", logs).ok().out
    (logs / "run0.gz").write_bytes(gzip.compress((logs / "run0").read_bytes()))
    assert "Nothing new" in cli("learn", "traces", logs).ok().out


def test_no_rollback_causes_relearning(cli, learn_directory, model, logs, write_zeek_log):
    write_zeek_log(logs / "conn.log", day=1)
    learn_directory()
    cli("rollback", model).ok()
    assert learn_directory() == {}
    cli("rollback", model, 2).ok()
    assert learn_directory() == {}


def test_a_new_label_for_a_learned_log_is_applied(
    cli, learn_directory, model, logs, write_zeek_log
):
    flood = write_zeek_log(logs / "conn.log", day=1, flow_count=1, attacks={"flood": 99})
    assert learn_directory()["normal"] < 20  # The flood is held out.
    for label in ("flood", "test", "flood"):
        assert learn_directory("--label", label) == {label: 100}
    assert learn_directory("--label", "Flood.") == learn_directory() == {}
    assert (cli("score", model, flood).rows()["verdict"] == "flood").mean() > 0.8


def test_items_that_match_a_known_attack_are_held_out(
    cli, learn_directory, model, logs, write_zeek_log
):
    labelled = write_zeek_log(Path("labelled.log"), day=1, labelled=True, attacks={"flood": 200})
    cli("learn", model, labelled).ok()
    write_zeek_log(logs / "conn.log", day=2, attacks={"flood": 200})
    learned = learn_directory()["normal"]
    assert 300 <= learned <= 340
    assert (
        f"Set aside {500 - learned} unlabelled items matching flood" in learn_directory.result.err
    )
    assert "logs/conn.log, line" in learn_directory.result.err


def test_the_time_span_is_reported(cli, learn_directory, model, logs, write_zeek_log):
    write_zeek_log(logs / "conn.log", day=3)
    learn_directory()
    first, last = json.loads(cli("status", model, "--json").out)["time_span"]
    assert (first[:15], last[:15]) == ("2026-01-05T08:0", "2026-01-08T08:0")
    assert f"The model has seen {first} to {last}." in learn_directory.result.out
