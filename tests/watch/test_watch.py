"""`watch`, in a process where signals matter and otherwise in a thread."""

import json
import logging
import os
import random
import shutil
import signal
import subprocess
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from gzip import decompress
from pathlib import Path
from unittest import mock

import pytest

from keenwatch.errors import InvalidArgumentError, InvalidRateError, ModelBusyError, OutputError
from keenwatch.operations.watch import health, watcher
from keenwatch.operations.watch.status import get_watch_status
from keenwatch.samples import flows, traces
from keenwatch.store import totals
from keenwatch.store.directory import ModelDirectory

LOG, OUTPUT = Path("logs/conn.log"), Path("logs/findings.json")
TIMEOUT_SECONDS = 120


@pytest.fixture(scope="module")
def trained_model(tmp_path_factory, cli):
    directory = tmp_path_factory.mktemp("trained_model")
    flows.write_log(flows.simulate(5000), directory / "conn.log")
    cli("learn", directory / "model", directory / "conn.log", "--false-alarm-rate", 0.005).ok()
    return directory


@pytest.fixture(autouse=True)
def site(trained_model, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, watcher.logger.name)
    monkeypatch.chdir(tmp_path)
    for name in ("POLL_SECONDS", "REFRESH_SECONDS", "URGENT_COMMIT_SECONDS", "IDLE_COMMIT_SECONDS"):
        monkeypatch.setattr(watcher, name, 0.02)
    shutil.copytree(trained_model / "model", "model")
    LOG.parent.mkdir()


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timeout after {TIMEOUT_SECONDS} seconds"
        time.sleep(0.02)
    return result


def append_bytes(path, *parts):
    with path.open("ab") as file:
        file.write(b"".join(parts))


def get_counter(name="items_scored", model="model"):
    with ModelDirectory(model).open_transaction() as db:
        return totals.get_counters(db).get(name, 0)


def parse_latest_events(text):
    """Return the last complete OCSF event of each finding."""
    events = [json.loads(line) for line in text.split("\n")[:-1] if line.endswith("}")]
    return {event["finding_info"]["uid"]: event for event in events}


def summarize_findings(text):
    """Return the fields that do not depend on when a finding was sent."""
    return {
        id: (e["count"], e["severity"], e["finding_info"]["title"], e["message"], e["evidences"])
        for id, e in parse_latest_events(text).items()
        if e.get("evidences")
    }


def list_statuses(condition):
    events = parse_latest_events(OUTPUT.read_text() if OUTPUT.exists() else "").values()
    return [e["status"] for e in events if condition in e["finding_info"]["title"].lower()]


@contextmanager
def watch_in_thread(*paths, model="model", **options):
    """Run `watch` in a thread, and yield the growing list of its log messages."""
    stop, messages, handler = threading.Event(), [], logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    options |= {"should_stop": stop.is_set}
    with mock.patch.object(watcher.logger, "handlers", [handler]), ThreadPoolExecutor(1) as pool:
        job = pool.submit(watcher.watch_logs, Path(model), list(map(str, paths)), OUTPUT, **options)
        try:
            wait_until(lambda: job.done() or any("Watching" in message for message in messages))
            yield messages
        finally:
            stop.set()
        job.result()


@pytest.fixture
def start_watch_process(command):
    processes = []

    def start_watch_process(*arguments, **options):
        processes.append(subprocess.Popen([command, "watch", "model", *arguments], **options))
        return processes[-1]

    yield start_watch_process
    for process in processes:
        process.kill()
        process.wait()


def test_kills_lose_and_repeat_nothing_and_findings_equal_those_of_scan(
    zeek, start_watch_process, cli
):
    header, rows = zeek
    shutil.copytree("model", "reference")
    rng, written = random.Random(0), 0
    append_bytes(LOG, header)
    for _ in range(4):
        process, before = start_watch_process("logs", "--output", OUTPUT), written
        while written < before + 600:
            append_bytes(LOG, *rows[written : written + 100])
            written += 100
            if written == before + 300:
                wait_until(lambda before=before: get_counter() > before)
            time.sleep(rng.uniform(0, 0.15))  # Only to vary the time of the kill.
        process.kill()
        process.wait()
        append_bytes(OUTPUT, b'{"truncated":')
    append_bytes(LOG, *rows[written:])
    process = start_watch_process("logs", "--output", OUTPUT)
    wait_until(lambda: get_counter() >= len(rows))

    assert cli("watch", "model", "logs").assert_error(ModelBusyError).file == "model"
    assert json.loads(cli("status", "model", "--json").out)["watch"]["running"]
    process.terminate()
    assert process.wait(TIMEOUT_SECONDS) == 0
    assert get_counter() == len(rows)
    assert "not running" in cli("status", "model").out
    expected = summarize_findings(cli("scan", "reference", LOG).ok().out)
    assert len(expected) > 2
    assert summarize_findings(OUTPUT.read_text()) == expected


def test_standard_input_is_streamed_to_its_end(zeek, start_watch_process):
    header, rows = zeek
    with OUTPUT.open("wb") as out:
        process = start_watch_process("-", stdin=subprocess.PIPE, stdout=out)
    process.stdin.write(header + b"".join(rows[:1000]))
    process.stdin.flush()
    wait_until(lambda: get_counter() == 1000)
    process.communicate(b"".join(rows[1000:]).rstrip(), timeout=TIMEOUT_SECONDS)
    assert (process.returncode, get_counter()) == (0, len(rows))
    assert len(summarize_findings(OUTPUT.read_text())) == get_counter("findings") > 0


def test_sigint_interrupts_a_pipe_read(start_watch_process):
    process = start_watch_process("-", stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    assert b"Watching" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    assert process.wait(TIMEOUT_SECONDS) == 130
    assert process.communicate()[1] == b""


def test_replayed_traces_give_the_findings_of_scan(cli):
    cli("learn", "spool", traces.NORMAL, "--false-alarm-rate", 0.01).ok()
    shutil.copytree("spool", "reference")
    logs = (traces.FIRST.work, traces.FIRST.misbehaving)
    data, log = b"".join(decompress(log.read_bytes()) for log in logs), Path("logs/spool.strace")
    Path("whole").write_bytes(data)
    total = len(cli("score", "reference", "whole").rows())
    third = len(data) // 3 + 1
    for part in range(3):
        before = get_counter(model="spool")
        append_bytes(log, data[part * third : (part + 1) * third])
        if part == 2:
            os.utime(log, (time.time() - 100,) * 2)  # Idle since.
        with watch_in_thread("logs", model="spool"):
            wait_until(lambda before=before: get_counter(model="spool") > before)
    assert get_counter(model="spool") == total
    expected = summarize_findings(cli("scan", "reference", log).ok().out)
    assert expected and summarize_findings(OUTPUT.read_text()) == expected


def test_a_new_version_is_loaded_and_a_corrupt_one_is_a_finding(zeek, cli):
    header, rows = zeek
    flows.write_log(flows.simulate(300, seed=5), Path("more.log"))
    with watch_in_thread(LOG) as messages:
        cli("learn", "model", "more.log").ok()
        wait_until(lambda: "Now watching with version 2." in messages)
        Path("model/versions/000001.safetensors").write_bytes(b"damaged")
        with ModelDirectory("model").open_transaction(write=True) as db:
            db.execute("UPDATE state SET current = 1")
        wait_until(lambda: list_statuses(health.MODEL_UNUSABLE) == ["New"])
        append_bytes(LOG, header, *rows[:10])
        wait_until(lambda: get_counter() == 10)
        cli("rollback", "model", 2).ok()
    with watch_in_thread(LOG):
        pass
    assert list_statuses(health.MODEL_UNUSABLE) == ["Resolved"]


def test_input_that_stops_is_a_finding_until_it_resumes(zeek, monkeypatch):
    header, rows = zeek
    monkeypatch.setattr(health.InputHealth, "timeout_seconds", 0.1)
    append_bytes(LOG, header, rows[0])
    with watch_in_thread(LOG):
        wait_until(lambda: list_statuses(health.STOPPED) == ["New"])
    monkeypatch.setattr(health.InputHealth, "timeout_seconds", 1000)
    append_bytes(LOG, rows[1])
    with watch_in_thread(LOG):
        wait_until(lambda: get_counter() == 2)
    assert list_statuses(health.STOPPED) == ["Resolved"]


def test_unreadable_or_mismatched_input_is_a_finding(zeek, cli):
    header, rows = zeek
    append_bytes(LOG, header, *rows[:50])
    with watch_in_thread("logs"):
        wait_until(lambda: get_counter() == 50)
        append_bytes(LOG, b"nonsense\n" * 30)
        wait_until(lambda: list_statuses(health.UNREADABLE) == ["New"])
        assert "input unreadable: logs: logs/conn.log, line" in cli("status", "model").out
        LOG.rename(f"{LOG}.1")
        append_bytes(LOG, b"colour,size\n", b"red,1\n" * 40)
        wait_until(lambda: list_statuses(health.MISMATCH) == ["New"])
        LOG.unlink()
        append_bytes(LOG, header, *rows[50:600])
        wait_until(lambda: get_counter() == 600)
    assert get_counter("records_skipped") == 30
    assert list_statuses(health.UNREADABLE) == list_statuses(health.MISMATCH) == ["Resolved"]


def test_shifted_traffic_overruns_the_budget_and_shows_as_drift(cli):
    normal = flows.simulate(1000, seed=3, start=flows.START + 86_400)
    flows.write_log(normal, LOG)
    with watch_in_thread("logs"):
        wait_until(lambda: get_counter() == 1000)
        assert get_watch_status(ModelDirectory("model"))["drift"]["drifted"] is False
        assert list_statuses(health.OVERRUN) == []
        shifted = flows.simulate(2000, seed=4, start=flows.START + 90_000)
        shifted = shifted.with_columns(orig_bytes=10**9, orig_pkts=10**6, duration=9e3)
        flows.write_log(shifted, Path("logs/later.log"))
        wait_until(lambda: list_statuses(health.OVERRUN) == ["New"])
    assert "has drifted" in cli("status", "model").out


def test_metrics_are_served_on_loopback(zeek):
    header, rows = zeek
    append_bytes(LOG, header, *rows[:40], b"nonsense\n")
    Path("logs/notes.txt").write_text("not a log\n")
    with watch_in_thread("logs", metrics_address="0") as messages:
        url = messages[0].split()[-1]
        assert url.startswith("http://127.0.0.1:")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        expected = {
            "keenwatch_items_scored_total 40.0",
            "keenwatch_records_skipped_total 1.0",
            "keenwatch_files_passed_over 1.0",
            "keenwatch_budget_ratio 0.005",
            "keenwatch_lag_bytes 0.0",
        }
        wait_until(lambda: expected <= set(direct.open(url).read().decode().split("\n")))
        wait_until(lambda: any(message.startswith("Skipping") for message in messages))
    assert (
        sum(message.startswith("Skipping logs/notes.txt: not a log") for message in messages) == 1
    )


def test_the_output_cannot_be_a_log_in_a_watched_directory(zeek, cli):
    append_bytes(LOG, zeek[0], *zeek[1][:5])
    assert cli("watch", "model", "logs", "--output", LOG).assert_error(OutputError).file == str(LOG)
    assert LOG.read_bytes() == b"".join([zeek[0], *zeek[1][:5]])


@pytest.mark.parametrize(
    ("arguments", "error_class", "file"),
    [
        (["logs", "--metrics", "lots"], InvalidArgumentError, None),
        (["logs", "--format", "parquet"], InvalidArgumentError, None),
        (["logs", "--output", "missing/out"], OutputError, "missing/out"),
        (["logs", "--output", "model/keenwatch.db"], OutputError, "model/keenwatch.db"),
        (["logs", "--false-alarm-rate", "2"], InvalidRateError, None),
        ([LOG, "--output", LOG], OutputError, str(LOG)),
    ],
)
def test_invalid_arguments(cli, arguments, error_class, file):
    assert cli("watch", "model", *arguments).assert_error(error_class).file == file
