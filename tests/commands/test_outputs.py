"""Outputs are atomic, and replace only what keenwatch can regenerate."""

import json
import resource
import shutil
import threading
from pathlib import Path

import pytest

from keenwatch.errors import CorruptVersionError, OutputError
from keenwatch.experiments.publishing import stage_results
from keenwatch.samples import flows
from keenwatch.store import totals
from keenwatch.store.directory import ModelDirectory


@pytest.fixture(scope="module")
def original_site(tmp_path_factory, cli):
    directory = tmp_path_factory.mktemp("outputs")
    for day in range(2):
        flows.write_log(flows.simulate(500, seed=day), directory / f"day{day}.log")
    cli("learn", directory / "model", directory / "day0.log").ok()
    return directory


@pytest.fixture(autouse=True)
def enter_site(original_site, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original_site, tmp_path / "site"))


def read_tree(directory="."):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))


@pytest.mark.parametrize("target", ["day0.log", "link"])
def test_a_report_does_not_replace_a_log(cli, target):
    Path("link").symlink_to("day0.log")
    before = read_tree()
    error = cli("evaluate", "model", "day1.log", "--report", target).assert_error(OutputError)
    assert (error.file, read_tree()) == (target, before)


def test_a_failed_write_keeps_the_previous_report(cli, installed):
    cli("evaluate", "model", "day1.log").ok()
    before = read_tree()
    assert installed("evaluate", "model", "day1.log", preexec_fn=limit_file_size).status == 1
    assert read_tree() == before


def test_a_replaced_report_keeps_its_link_and_mode(cli):
    Path("report.html").touch(0o600)
    Path("link").symlink_to("report.html")
    cli("evaluate", "model", "day1.log", "--report", "link").ok()
    status = Path("report.html").stat()
    assert Path("link").is_symlink() and status.st_size and status.st_mode & 0o777 == 0o600


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_recording_is_not_replaced(cli):
    cli("record", "-o", "run.strace", "--", "true").ok()
    before = read_tree()
    error = cli("record", "-o", "run.strace", "--", "touch", "ran").assert_error(OutputError)
    assert (error.file, read_tree()) == ("run.strace", before)


def test_results_replace_only_unedited_results():
    def write_results(text, error=None):
        with stage_results(Path("out")) as staging:
            (staging / "area.csv").write_text(text)
            if error:
                raise error

    result = Path("out/area.csv")
    write_results("first"), write_results("second")
    with pytest.raises(KeyboardInterrupt):
        write_results("third", KeyboardInterrupt)
    assert [path.read_text() for path in Path("out").rglob("*.csv")] == ["second"]
    result.write_text("edited")
    with pytest.raises(OutputError) as error:
        write_results("fourth")
    assert (error.value.file, result.read_text()) == (str(result), "edited")
    assert [path.read_text() for path in Path("out").glob("*/area.csv")] == ["fourth"]


def test_a_backup_is_a_private_model_with_every_version(cli):
    cli("learn", "model", "day1.log").ok()
    cli("backup", "model", "copy").ok()
    for command in (["history"], ["status", "--json"], ["score", "day1.log"], ["rollback"]):
        copied, original = (cli(command[0], m, *command[1:]).ok().out for m in ("copy", "model"))
        assert copied == original
    assert not any(path.stat().st_mode & 0o077 for path in [Path("copy"), *Path("copy").rglob("*")])


def test_a_backup_is_consistent_while_a_watcher_commits(cli):
    directory, stop = ModelDirectory("model"), threading.Event()

    def commit_counts():
        while not stop.wait(0.002):
            with directory.open_transaction(write=True) as db:
                totals.add_counts(db, {"alerts": 1, "findings": 1})

    writer = threading.Thread(target=commit_counts)
    with directory.lock_for_watching():
        writer.start()
        try:
            for index in range(5):
                cli("backup", "model", f"copy{index}").ok()
                status = json.loads(cli("status", f"copy{index}", "--json").ok().out)
                assert status["totals"].get("alerts") == status["totals"].get("findings")
                assert not status["watch"]["running"]
        finally:
            stop.set(), writer.join()


@pytest.mark.parametrize("destination", ["day0.log", ".", "model", "model/copy", "absent/copy"])
def test_a_backup_replaces_nothing(cli, destination):
    before = read_tree()
    assert cli("backup", "model", destination).assert_error(OutputError).file == destination
    assert read_tree() == before


def test_a_failed_backup_leaves_nothing(cli, installed):
    before = set(Path().iterdir())
    assert installed("backup", "model", "copy", preexec_fn=limit_file_size).status == 1
    ModelDirectory("model").get_version_path(1).write_bytes(b"damaged")
    cli("backup", "model", "copy").assert_error(CorruptVersionError)
    assert set(Path().iterdir()) == before
