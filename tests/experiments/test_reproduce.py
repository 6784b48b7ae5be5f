"""The command, in its quick setting."""

import os
import signal
import subprocess
import sysconfig
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

from keenwatch.cli import main
from keenwatch.experiments import boolean

COMMAND = [Path(sysconfig.get_path("scripts"), "keenwatch"), "reproduce"]


@pytest.fixture
def run_failing(tmp_path, monkeypatch, capsys):
    """Return the stderr lines of a failing run. It runs in this process, to save import time."""

    def run(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", ["keenwatch", "reproduce", *arguments])
        with pytest.raises(SystemExit, match="1"):
            main()
        return capsys.readouterr().err.splitlines()

    return run


def test_hybrid_shows_the_default_detector_and_false_alarms_everywhere(
    cli, data, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    result = cli("reproduce", "hybrid", "--data", data).ok()
    assert "anomaly first" in result.out
    assert "results/hybrid" in result.out
    output = tmp_path / "results" / "hybrid"
    plots = list(output.glob("*.png"))
    assert len(plots) == 6
    for plot in plots:
        table = pl.read_csv(plot.with_suffix(".csv"))
        assert table["system"].n_unique() == 4
        assert "default detector" in table["system"]
        assert table["false alarms"].max() < 0.15
    summary = pl.read_csv(output / "summary.csv").filter(system="as published")
    detection = dict(summary.select("arrangement", "detection").rows())
    assert detection["misuse first"] > max(detection["misuse alone"], 0.6)


def test_boolean_needs_no_data(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(boolean, "QUICK", replace(boolean.QUICK, n_states=(20,), restarts=2))
    assert "incrBC" in cli("reproduce", "boolean", "--output", tmp_path / "out").ok().out
    assert pl.read_csv(tmp_path / "out" / "area.csv")["4"].min() > 0.7


@pytest.mark.parametrize(
    ("arguments", "expected_path", "source"),
    [
        (["hybrid"], "kdd99/corrected.gz", "kdd.ics.uci.edu"),
        (["hybrid", "--data", "."], "kddcup.data_10_percent.gz: is missing", "kdd.ics.uci.edu"),
        (["boolean", "--data", "."], "unm/sendmail", "cs.unm.edu"),
    ],
)
def test_missing_data_is_one_line_that_says_where_to_get_it(
    run_failing, tmp_path, arguments, expected_path, source
):
    (line,) = run_failing(*arguments)
    assert expected_path in line
    assert source in line
    assert not list(tmp_path.iterdir())


def test_file_as_output_directory_is_reported(run_failing, tmp_path):
    (tmp_path / "taken").touch()
    assert run_failing("boolean", "--output", "taken")[-1] == "keenwatch: taken: File exists"


def test_ctrl_c_ends_the_workers_without_a_traceback(tmp_path):
    with subprocess.Popen(
        [*COMMAND, "boolean"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if line.startswith("1 of"))
        os.killpg(process.pid, signal.SIGINT)
        rest = process.stderr.readlines()  # Until EOF, which a surviving worker would block.
    assert process.returncode == 130
    assert [line for line in rest if "replication" not in line] == []
