"""A rotated trace log gives the results of the whole log, and unrelated files stay separate."""

import gzip
import json
from concurrent.futures import Executor, Future
from itertools import pairwise
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import keenwatch
from keenwatch.operations.scan import scan_logs
from keenwatch.readers import logs as logs_module
from keenwatch.readers import partitions, rotation
from keenwatch.readers.tail.tailer import Tailer
from keenwatch.samples import traces

NUMBERED = ["calls.log.10.gz", "calls.log.2", "calls.log.1", "calls.log"]
DATED = ["calls.log-20260105.gz", "calls.log-20260106", "calls.log-20260107", "calls.log"]


class InlineCluster(Executor):
    def submit(self, function, *arguments):
        (future := Future()).set_result(function(*arguments))
        return future


@pytest.fixture(autouse=True)
def enter_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_file(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    content = content.encode() if isinstance(content, str) else content
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return name


def write_rotations(names, recording=traces.FIRST.work):
    """Write `recording` whole, and split into `logs`. Return each part's first line."""
    lines = gzip.decompress(recording.read_bytes()).splitlines(keepends=True)
    write_file("whole", b"".join(lines))
    bounds = [len(lines) * index // len(names) for index in range(len(names) + 1)]
    for name, (start, end) in zip(names, pairwise(bounds), strict=True):
        write_file(f"logs/{name}", b"".join(lines[start:end]))
    return {f"logs/{name}": start + 1 for name, start in zip(names, bounds, strict=False)}


def read_rows(*paths):
    return pl.concat(batch.rows for batch in keenwatch.read(*paths))


def format_execve(pid, parent, program, prefix=""):
    return (
        f"{prefix}type=SYSCALL msg=audit({1767600000 + pid}.000:{pid}): arch=c000003e syscall=59 "
        f"success=yes exit=0 a0=1 items=2 ppid={parent} pid={pid} auid=0 uid=33 gid=33 euid=33 "
        f'suid=33 tty=(none) comm="x" exe="{program}"\n'
    )


@pytest.mark.parametrize("names", [NUMBERED, DATED])
@pytest.mark.parametrize("is_streamed", [False, True])
def test_rotations_give_the_items_of_the_whole_log(names, is_streamed, monkeypatch):
    first_lines = write_rotations(names)
    if is_streamed:
        monkeypatch.setattr(logs_module, "CHUNK_BYTES", 1000)
        monkeypatch.setattr(
            rotation, "MAX_ITEM_LINES", len(Path("whole").read_bytes().splitlines()) // 2
        )
    expected = read_rows("whole").drop("source").sort("line")
    for paths in (["logs"], sorted(first_lines)):
        rows = read_rows(*paths)
        assert rows["source"].rle().struct["value"].to_list() == list(first_lines)
        rows = rows.with_columns(pl.col("line") + pl.col("source").replace_strict(first_lines) - 1)
        assert_frame_equal(rows.drop("source").sort("line"), expected)


def test_scores_do_not_depend_on_rotation_or_on_a_cluster(monkeypatch):
    write_rotations(NUMBERED)
    (detector := keenwatch.Detector()).learn(traces.NORMAL), detector.save("model")
    rows = detector.score("logs")
    assert_frame_equal(rows.drop("source"), detector.score("whole").drop("source"))
    monkeypatch.setattr(partitions, "PARTITION_BYTES", 1)
    assert_frame_equal(keenwatch.Detector.load("model", InlineCluster()).score("logs"), rows)


def test_nightly_runs_take_each_item_once_across_rotations(cli):
    write_rotations(["3", "2", "1", "0"], traces.NORMAL)
    for count in range(1, 5):
        for age in range(count):
            part = Path(f"logs/{4 - count + age}").read_bytes()
            write_file("live/calls.log" + f".{age}" * bool(age), part)
        cli("learn", "model", "live", "--label", "normal").ok(), cli("scan", "model", "live").ok()
    status = json.loads(cli("status", "model", "--json").ok().out)
    assert (
        status["labels"]["normal"]["learned"] == status["items_scored"] == len(read_rows("whole"))
    )


def test_a_parent_outlasts_rotation_and_losses_keep_their_lines():
    write_file("logs/audit.log.2", format_execve(1, 0, "/usr/sbin/nginx").rstrip())
    write_file("logs/audit.log.1", "")
    write_file("logs/audit.log", format_execve(2, 1, "/bin/sh") + "junk\n")
    logs = keenwatch.read("logs")
    rows = pl.concat(batch.rows for batch in logs).select("source", "line", "parent", "host")
    assert rows.rows() == [
        ("logs/audit.log.2", 1, None, None),
        ("logs/audit.log", 1, "/usr/sbin/nginx", None),
    ]
    assert list(logs.warnings) == ["logs/audit.log"] and "line 2" in logs.warnings["logs/audit.log"]


@pytest.mark.parametrize(
    ("names", "content"),
    [
        (["calls.log.1", "calls.log"], "open read close\n"),
        (["calls.log.102", "calls.log.101"], "read(3) = 1\nwrite(1) = 1\n"),
        (["run1.strace", "run2.strace"], "7 read(3) = 1\n7 write(1) = 1\n"),
        (["a/calls.log.1", "b/calls.log"], "7 read(3) = 1\n7 write(1) = 1\n"),
        (["192.168.10.11.log", "192.168.10.12.log"], "7 read(3) = 1\n7 write(1) = 1\n"),
        (["ip-10-20-30-41.log", "ip-10-20-30-42.log"], "7 read(3) = 1\n7 write(1) = 1\n"),
    ],
)
def test_unrelated_files_are_not_joined(names, content):
    paths = [write_file(f"logs/{name}", content) for name in names]
    assert_frame_equal(read_rows("logs"), pl.concat(map(read_rows, paths)))


@pytest.mark.parametrize("layout", ["{}", "{}/var/log/audit", "2026-01-05/{}"])
def test_a_directory_for_each_host_names_it(layout, cli, monkeypatch):
    normal = "".join(format_execve(pid, 1, "/bin/ls") for pid in range(2, 300))
    cli("learn", "model", write_file("normal.log", normal), "--false-alarm-rate", 0.05).ok()
    for host, prefix in [("db", ""), ("mail", "node=mx "), ("web", "")]:
        write_file(
            f"hosts/{layout.format(host)}/audit.log",
            format_execve(400 + len(host), 1, "/tmp/x", prefix),
        )
    monkeypatch.setattr(partitions, "PARTITION_BYTES", 1)
    for cluster in (None, InlineCluster()):
        findings = scan_logs(
            Path("model"), keenwatch.read("hosts"), cluster=cluster
        ).load_findings()
        assert [finding.entity["host"] for finding in findings] == ["db", "mx", "web"]
    monkeypatch.setattr("time.time", lambda: 1e10)  # Past the idle timeout.
    tailer = Tailer(["hosts"], {})
    assert [read.batch.rows["host"][0] for read in tailer.poll() if read.batch] == [
        "db",
        "mx",
        "web",
    ]
    list(tailer.close())


def test_a_directory_for_each_day_names_no_host():
    for day in ("2026-01-05", "2026/01/06"):
        write_file(f"logs/{day}/audit.log", format_execve(2, 1, "/bin/sh"))
    assert read_rows("logs")["host"].to_list() == [None, None]


@pytest.mark.parametrize(
    ("header", "row"),
    [("time,host,pid,program,syscall\n", "1767600000,web,7,/bin/cat,read\n"), ("", "7 3\n")],
)
def test_a_process_spans_rotations_in_other_formats(header, row):
    for name in ("calls.log.1", "calls.log"):
        write_file(f"logs/{name}", header + row * 3)
    logs = keenwatch.read("logs")
    assert [len(calls) for batch in logs for calls in batch.rows["calls"]] == [6]
    assert logs.notes() == []
