"""Each released format opens with all of its state. The archives are never rewritten."""

import json
import os
import sqlite3
import subprocess
import tarfile
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from support.scenarios import COMMAND, assert_same_observations, observe_model

from keenwatch.errors import UnsupportedFormatError
from keenwatch.store.migrations import FORMAT

#: The scenarios in the archive of each format.
SCENARIOS = {1: ("flows", "traces", "audit"), 2: ("flows", "traces", "audit"), 3: ("site",)}
ALL_MODELS = [(number, name) for number, names in SCENARIOS.items() for name in names]
ONE_MODEL_PER_FORMAT = [(number, names[0]) for number, names in SCENARIOS.items()]


@pytest.fixture
def released_models(format_version, tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name(f"scenarios-{format_version}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def test_every_format_has_a_fixture():
    assert list(SCENARIOS) == list(range(1, FORMAT + 1))


@pytest.mark.parametrize(("format_version", "name"), ALL_MODELS)
def test_scores_findings_labels_and_checkpoint_are_unchanged(released_models, cli, name):
    actual = observe_model(lambda *arguments: cli(*arguments).ok().out, name)
    assert_same_observations(actual, json.loads(Path(f"{name}-expected.json").read_text()))


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.parametrize(("format_version", "name"), [(1, "audit"), (2, "audit"), (3, "site")])
def test_reading_commands_leave_the_directory_untouched(released_models, cli, name):
    before = read_files(name)
    for arguments in (
        ["score", f"{name}-test.log"],
        ["status"],
        ["history"],
        ["suppress"],
        ["budget"],
    ):
        cli(arguments[0], name, *arguments[1:]).ok()
    assert read_files(name) == before


@pytest.mark.parametrize(("format_version", "name"), ONE_MODEL_PER_FORMAT)
def test_a_read_only_directory_can_be_scored(released_models, name):
    for path in [Path(name), *Path(name).rglob("*")]:
        path.chmod(0o500 if path.is_dir() else 0o400)
    # Root ignores permissions unless it drops this capability.
    prefix = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    assert subprocess.run([*prefix, "touch", f"{name}/x"], capture_output=True).returncode
    output = subprocess.check_output([*prefix, COMMAND, "score", name, f"{name}-test.log"])
    expected = json.loads(Path(f"{name}-expected.json").read_text())["verdicts"]
    assert pl.read_csv(output)["verdict"].to_list() == expected


@pytest.mark.parametrize(("format_version", "name"), ALL_MODELS)
def test_labels_and_old_versions_survive_the_migration(released_models, cli, name):
    def get_status():
        return json.loads(cli("status", name, "--json").ok().out)

    with closing(sqlite3.connect(f"{name}/keenwatch.db")) as db:
        labelled = [id for (id,) in db.execute("SELECT id FROM labels ORDER BY number")]
        listed = db.execute("SELECT id FROM offers ORDER BY number DESC").fetchone()[0]
    cli("label", name, listed, "later").ok()  # A group that the old release listed.
    assert get_status()["format"] == FORMAT
    cli("unlabel", name, labelled[0]).ok()
    labels = {label for detector in get_status()["detectors"] for label in detector["labels"]}
    assert labels & {"intrusion", "later"} == {"later"}
    assert "rule 2" in cli("suppress", name, "verdict=later").ok().out
    for version in range(1, get_status()["version"]):
        cli("rollback", name, version).ok()
        assert len(cli("score", name, f"{name}-test.log").rows())


@pytest.mark.parametrize("format_version", [2])
def test_a_newer_format_is_refused_by_name(released_models, cli):
    with closing(sqlite3.connect("flows/keenwatch.db")) as db:
        db.execute(f"PRAGMA user_version = {FORMAT + 1}")
    before = read_files("flows")
    error = cli("learn", "flows", "flows-test.log").assert_error(UnsupportedFormatError)
    assert (error.file, error.details) == ("flows", {"found": FORMAT + 1, "supported": FORMAT})
    assert read_files("flows") == before
