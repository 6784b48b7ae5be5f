"""`Tailer` yields each row once, across partial writes, rotations and restarts."""

import gzip
import os
import random
import shutil
import subprocess
import time
from pathlib import Path
from unittest.mock import Mock

import pytest

from keenwatch.errors import LimitExceededError
from keenwatch.readers import read
from keenwatch.readers.errors import FileAccessError, UnsupportedLogError
from keenwatch.readers.tail import checkpoints, tailed_file, tailer
from keenwatch.readers.tail.tailer import Tailer


class RestartableTailer:
    """A tailer with a store, so that it can be restarted."""

    def __init__(self, *paths):
        self.paths, self.saved, self.rows, self.errors = list(map(str, paths)), {}, [], []
        self.tailer = Tailer(self.paths, {})

    def restart(self):
        list(self.tailer.close())
        self.tailer = Tailer(self.paths, self.saved)

    def poll(self, killed=False):
        for result in self.tailer.poll():
            if killed:  # What was read is never committed.
                return self.restart()
            self.rows += result.batch.rows.to_dicts() if result.batch else []
            self.errors += [result.error] if result.error else []
        saved = self.saved | self.tailer.drain_checkpoints()
        self.saved = {key: value for key, value in saved.items() if value is not None}
        return [row["item"] for row in self.rows]


@pytest.fixture(autouse=True)
def empty_log_directory(monkeypatch, tmp_path):
    monkeypatch.setattr(tailer, "FAST_LISTING_SECONDS", float("inf"))
    monkeypatch.chdir(tmp_path)
    Path("logs").mkdir()


LOG = Path("logs/conn.log")


def get_uids(rows):
    return [row.split(b"\t")[1].decode() for row in rows]


def append_bytes(path, *parts):
    with Path(path).open("ab") as file:
        file.write(b"".join(parts))


def test_waits_for_the_file_and_for_each_newline(zeek):
    header, rows = zeek
    reader = RestartableTailer(LOG)
    assert reader.poll() == []
    append_bytes(LOG, header, rows[0][:-1])
    assert reader.poll() == []
    append_bytes(LOG, b"\n", rows[1][:20])
    assert reader.poll() == get_uids(rows[:1])
    append_bytes(LOG, rows[1][20:])
    assert reader.poll() == get_uids(rows[:2])
    assert [row["line"] for row in reader.rows] == [8, 9]


@pytest.mark.parametrize("remove", [lambda: LOG.rename("elsewhere"), LOG.unlink])
def test_an_unlinked_or_moved_file_is_read_to_its_end(zeek, remove):
    header, rows = zeek
    reader = RestartableTailer("logs")
    with LOG.open("ab", buffering=0) as old:
        old.write(header + rows[0])
        reader.poll()
        remove()
        reader.poll()
        old.write(rows[1])
        append_bytes(LOG, header, rows[2])
        assert reader.poll() == get_uids(rows[:3])


def test_rotations_before_the_first_run_are_ignored(zeek):
    header, rows = zeek
    append_bytes("logs/conn.log.1", header, rows[0])
    append_bytes("logs/conn-summary.log", header, rows[1])
    append_bytes(LOG, header, rows[2])
    assert RestartableTailer(LOG).poll() == get_uids(rows[2:3])


def test_a_sparse_file_after_truncation_is_read(zeek):
    header, rows = zeek
    reader = RestartableTailer(LOG)
    with LOG.open("wb", buffering=0) as file:
        file.write(header + b"".join(rows[:900]))
        reader.poll()
        os.truncate(LOG, 0)
        file.write(rows[900])
        assert reader.poll() == get_uids(rows[:901])
    assert reader.errors == []


def test_half_written_gzip_is_read_as_it_grows(zeek):
    header, rows = zeek
    compressed = gzip.compress(header + b"".join(rows))
    reader = RestartableTailer("logs")
    append_bytes("logs/conn.log.1.gz", compressed[: len(compressed) // 2])
    assert 0 < len(reader.poll()) < len(rows)
    append_bytes("logs/conn.log.1.gz", compressed[len(compressed) // 2 :])
    assert reader.poll() == get_uids(rows)
    assert reader.errors == []


def test_other_logs_are_skipped_but_a_named_one_is_an_error(zeek):
    header, rows = zeek
    append_bytes(
        "logs/dns.log", b"#separator \\x09\n#path\tdns\n#fields\tts\tquery\n1.0\ta.example\n"
    )
    append_bytes(LOG, header, rows[0])
    reader = RestartableTailer("logs")
    assert reader.poll() == get_uids(rows[:1])
    assert [error.file for error in reader.tailer.skipped_files] == ["logs/dns.log"]
    assert reader.errors == []
    named = RestartableTailer("logs/dns.log")
    named.poll(), named.poll()
    assert [(type(e), e.details) for e in named.errors] == [(UnsupportedLogError, {"log": "dns"})]


def test_an_overlong_line_is_skipped(zeek):
    header, rows = zeek
    reader = RestartableTailer(LOG)
    append_bytes(LOG, header, rows[0])
    reader.poll()
    append_bytes(LOG, b"x" * (17 << 20), b"\n", rows[1])
    assert reader.poll() == get_uids(rows[:2])
    assert type(reader.errors[0]) is LimitExceededError
    assert reader.errors[0].details["limit"] == 16 << 20


def test_checkpoints_of_absent_files_are_evicted(zeek, monkeypatch):
    monkeypatch.setattr(checkpoints, "MAX_ABSENT_FILES", 2)
    monkeypatch.setattr(tailer, "UNLISTED_TIMEOUT_SECONDS", 0)
    header, rows = zeek
    reader = RestartableTailer("logs")
    for n in range(8):
        append_bytes(f"logs/part{n}", header, rows[n])
        reader.poll()
        Path(f"logs/part{n}").unlink()
    assert reader.poll() == get_uids(rows[:8])
    assert len(reader.saved) == 5  # Two files, their two logs, and the list of live files.


def test_an_item_spans_rotation_and_restart_until_the_idle_timeout():
    lines = [
        '7 1700000000.1 execve("/bin/cat", [], 0x1) = 0\n',
        *(f"7 1700000000.{n} read(3) = 1\n" for n in range(2, 6)),
        *(f"7 1700000000.{n} write(1) = 1\n" for n in range(6, 10)),
    ]
    Path("whole").write_text("".join(lines))
    log, reader = Path("logs/trace.log"), RestartableTailer("logs")
    log.write_text("".join(lines[:5]))
    assert reader.poll() == []
    log.rename("logs/trace.log.1")
    log.write_text("".join(lines[5:]))
    reader.restart()
    assert reader.poll() == []
    append_bytes(log, b"7 1700000001.0 close(1) = 0\n")
    os.utime(log, (time.time() - 100,) * 2)
    assert reader.poll() == ["7"]
    (whole,) = read("whole")
    assert reader.rows[0]["calls"] == [*whole.rows["calls"][0], "close"]
    assert reader.rows[0]["program"] == "/bin/cat"


@pytest.mark.skipif(not shutil.which("logrotate"), reason="needs logrotate")
@pytest.mark.parametrize("watched", ["logs", LOG])
@pytest.mark.parametrize(
    "directives",
    ["create", "nocreate\ncompress", "compress\ndelaycompress", "copytruncate\ncompress"],
)
def test_logrotate(zeek, watched, directives):
    header, rows = zeek
    Path("logs").chmod(0o755)
    Path("rules").write_text(f"{LOG.absolute()} {{\nrotate 9\n{directives}\n}}\n")
    Path("rules").chmod(0o644)
    reader = RestartableTailer(watched)
    for rotation in range(6):
        is_new = not LOG.exists() or (LOG.stat().st_size == 0 and "copytruncate" not in directives)
        append_bytes(LOG, header * is_new, *rows[100 * rotation : 100 * rotation + 50])
        if rotation not in (2, 3):  # Not running during these two rotations.
            reader.poll()
        append_bytes(LOG, *rows[100 * rotation + 50 : 100 * rotation + 100])
        subprocess.run(["logrotate", "--force", "--state", "state", "rules"], check=True)
        if rotation == 3:
            reader.restart()
    assert reader.poll() == get_uids(rows[:600])
    assert reader.errors == []


@pytest.mark.parametrize("seed", range(20))
def test_random_writes_rotations_and_restarts_give_each_row_once(zeek, seed, monkeypatch):
    monkeypatch.setattr(tailed_file, "CHUNK_BYTES", 3000)
    header, rows = zeek
    rng = random.Random(seed)
    reader = RestartableTailer(rng.choice(["logs", LOG]))
    reader.poll()
    written, partial, old = 0, b"", []  # `old` has the rotated files, the newest first.

    def complete_line():
        nonlocal partial
        if partial:
            append_bytes(LOG, partial)
        partial = b""

    def rotate_files():
        complete_line()
        for n in reversed(range(len(old))):
            old[n] = old[n].rename(f"{LOG}.{n + 2}{'.gz' * (old[n].suffix == '.gz')}")
        old.insert(0, Path(f"{LOG}.1"))

    for _ in range(50):
        action = rng.choice(
            ["write"] * 4 + ["poll"] * 2 + ["rename", "copy", "gzip", "late", "restart"]
        )
        if action == "write":
            count = rng.choice([0, 1, 2, 40])
            data = partial + header * (not LOG.exists()) + b"".join(rows[written : written + count])
            offset = rng.choice([len(data), rng.randint(0, len(data))])
            append_bytes(LOG, data[:offset])
            written, partial = written + count, data[offset:]
        elif action == "rename" and LOG.exists():
            rotate_files()
            LOG.rename(old[0])
        elif action == "copy" and LOG.exists():
            rotate_files()
            shutil.copy(LOG, old[0])
            LOG.write_bytes(header)
        elif action == "late" and old and old[0].suffix != ".gz":
            append_bytes(old[0], rows[written])
            written += 1
        elif action == "gzip" and old and old[n := rng.randrange(len(old))].suffix != ".gz":
            plain, old[n] = old[n], Path(f"{old[n]}.gz")
            old[n].write_bytes(gzip.compress(plain.read_bytes()))
            if rng.random() < 0.5:
                reader.poll()
            plain.unlink()
        elif action == "poll":
            reader.poll(killed=rng.random() < 0.3)
        elif action == "restart":
            if old and rng.random() < 0.5:  # Deletion, which frees an inode for the next file.
                reader.poll()
                old.pop().unlink()
            reader.restart()
    complete_line()
    assert sorted(reader.poll()) == sorted(get_uids(rows[:written]))
    assert reader.errors == []


def test_logs_with_a_long_common_prefix_are_distinguished(zeek):
    header, rows = zeek
    reader = RestartableTailer("logs")
    append_bytes("logs/a", header, *rows[:40], rows[100])
    reader.poll()
    append_bytes("logs/b", header, *rows[:40], *rows[200:300])
    reader.poll()
    append_bytes("logs/a", rows[101])
    assert reader.poll() == get_uids([*rows[:40], rows[100], *rows[:40], *rows[200:300], rows[101]])


def test_a_table_header_may_arrive_before_its_rows():
    reader = RestartableTailer("logs/flows.csv")
    append_bytes("logs/flows.csv", b"colour,size\n")
    assert reader.poll() == []
    append_bytes("logs/flows.csv", b"red,1\n")
    assert (reader.poll(), reader.errors) == (["2"], [])


def test_a_directory_that_cannot_be_listed_is_an_error(monkeypatch):
    reader = RestartableTailer("logs")
    with monkeypatch.context() as patch:  # Root ignores permissions.
        for name in ("scandir", "open"):
            patch.setattr(os, name, Mock(side_effect=PermissionError(13, "Permission denied")))
        reader.poll()
    assert [(type(e), e.file) for e in reader.errors] == [(FileAccessError, "logs")]


def test_an_audited_process_is_an_item_within_seconds():
    def format_execve(pid, second):
        return (
            f"type=SYSCALL msg=audit({1767600000 + second}.000:{pid}): arch=c000003e syscall=59 "
            f"success=yes exit=0 a0=1 items=2 ppid=1 pid={pid} auid=0 uid=33 gid=33 euid=33 "
            'suid=33 tty=(none) comm="sh" exe="/usr/bin/dash"\n'
        ).encode()

    log, reader = Path("logs/audit.log"), RestartableTailer("logs")
    append_bytes(log, *(format_execve(100 + second, second) for second in range(8)))
    os.utime(log, (time.time() + 100,) * 2)  # Still being written.
    assert reader.poll() == ["100", "101"]
    append_bytes(log, format_execve(108, 8))
    os.utime(log, (time.time() - 6,) * 2)  # Idle since.
    assert reader.poll() == [str(pid) for pid in range(100, 109)]
