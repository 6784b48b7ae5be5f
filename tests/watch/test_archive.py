"""`watch` finds what Zeek archived during downtime, and reports what it cannot find."""

import gzip
import json
import os
import time
from pathlib import Path

import pytest

from keenwatch.operations.watch.watcher import watch_logs
from keenwatch.readers.tail import checkpoints, tailer
from keenwatch.store.checkpoints import save_checkpoints
from keenwatch.store.directory import ModelDirectory

LIVE_LOG = Path("logs/current/conn.log")


class Site:
    """ZeekControl's layout, with a model that is watched in short runs."""

    def __init__(self, cli, zeek):
        self.cli, (self.header, self.rows), self.row_count = cli, zeek, 0
        Path("spool/zeek").mkdir(parents=True), Path("logs").mkdir()
        LIVE_LOG.parent.symlink_to("../spool/zeek")
        self.append_rows(300)
        cli("learn", "model", self.archive_log("2026-01-04", 22)).ok()
        self.row_count = 0

    def append_rows(self, count):
        self.rows, rows = self.rows[count:], self.rows[:count]
        self.row_count += count
        with LIVE_LOG.open("ab") as file:
            file.write(self.header * (not file.tell()) + b"".join(rows))

    def archive_log(self, day, hour, suffix=".gz"):
        path = Path(f"logs/{day}/conn.{hour:02}:00:00-{(hour + 1) % 24:02}:00:00.log{suffix}")
        path.parent.mkdir(exist_ok=True)
        path.write_bytes((gzip.compress if suffix else bytes)(LIVE_LOG.read_bytes()))
        LIVE_LOG.unlink()
        return path

    def run_watch(self, path):
        """Return the number of items that were never scored, and the open health findings."""
        polls, poll = [], tailer.Tailer.poll
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(tailer.Tailer, "poll", lambda self: polls.append(1) or poll(self))
            watch_logs(Path("model"), [path], lambda _: None, should_stop=lambda: len(polls) > 3)
        status = json.loads(self.cli("status", "model", "--json").ok().out)
        faults = [fault for fault in status["watch"]["faults"] if fault.startswith("input")]
        return self.row_count - status["items_scored"], faults


@pytest.fixture
def site(cli, zeek, tmp_path, monkeypatch):
    monkeypatch.setattr(tailer, "FAST_LISTING_SECONDS", float("inf"))
    monkeypatch.chdir(tmp_path)
    return Site(cli, zeek)


@pytest.mark.parametrize("path", [str(LIVE_LOG), "logs/current", "spool/zeek/conn.log", "logs"])
def test_logs_that_were_archived_during_downtime_are_read_once(site, path):
    site.row_count += 300 * (path == "logs")  # A directory includes its old logs.
    site.append_rows(100)
    assert site.run_watch(path) == (0, [])
    for day, hour, suffix in [(4, 23, ""), (5, 0, ".gz"), (6, 9, ".gz"), (7, 9, ".gz")]:
        site.append_rows(100)
        site.archive_log(f"2026-01-0{day}", hour, suffix)
    site.append_rows(100)
    assert site.run_watch(path) == (0, [])

    for file in Path("logs").glob("20*/*"):
        content = file.read_bytes() if file.suffix == ".gz" else gzip.compress(file.read_bytes())
        file.unlink(), Path(str(file).removesuffix(".gz") + ".gz").write_bytes(content)
    site.append_rows(100)
    site.archive_log("2026-01-07", 10)
    if path.startswith("logs"):
        LIVE_LOG.parent.unlink()  # The link need not outlast Zeek.
    assert site.run_watch(path) == (0, [])


def test_archives_are_read_in_the_order_of_their_names(site):
    reader, expected = tailer.Tailer([str(LIVE_LOG)], {}), site.rows[:50]
    for age, (day, hour) in enumerate([(4, 23), (5, 2), (5, 10), (6, 0)]):
        site.append_rows(10)
        os.utime(site.archive_log(f"2026-01-0{day}", hour), (1000 - age,) * 2)
    site.append_rows(10)
    items = [item for result in reader.poll() if result.batch for item in result.batch.rows["item"]]
    assert items == [row.split(b"\t")[1].decode() for row in expected]
    list(reader.close())


def test_a_checkpoint_without_an_archive_cutoff_resumes_from_its_last_input(site):
    site.append_rows(100), site.run_watch(str(LIVE_LOG))
    with ModelDirectory("model").open_transaction(write=True) as db:
        save_checkpoints(db, {checkpoints.CUTOFFS_KEY: None, checkpoints.LIVE_KEY: None})
    time.sleep(0.02)
    for day in (5, 6):
        site.append_rows(100), site.archive_log(f"2026-01-0{day}", 0)
    assert site.run_watch(str(LIVE_LOG)) == (0, [])


@pytest.mark.parametrize("kept_bytes", [0, 5000])
def test_a_lost_log_is_a_health_finding(site, kept_bytes):
    site.append_rows(100), site.run_watch(str(LIVE_LOG))
    site.append_rows(400)
    archive = site.archive_log("2026-01-05", 0)
    os.truncate(archive, kept_bytes)
    site.append_rows(100)
    missed_count, (fault,) = site.run_watch(str(LIVE_LOG))
    assert missed_count and fault.startswith(f"input lost: {LIVE_LOG}")
    assert f"from {508 - missed_count} on" in fault
    assert site.run_watch(str(LIVE_LOG)) == (missed_count, [])


def test_deleting_a_finished_archive_is_no_loss(site):
    site.append_rows(100), site.run_watch(str(LIVE_LOG))
    archive = site.archive_log("2026-01-05", 0)
    site.run_watch(str(LIVE_LOG)), archive.unlink()
    assert site.run_watch(str(LIVE_LOG)) == (0, [])
