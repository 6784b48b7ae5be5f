"""Every write is made to fail in turn, and the store must open as before or as after."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter

import pytest

from keenwatch.errors import ModelAccessError
from keenwatch.store import versions
from keenwatch.store.directory import ModelDirectory
from keenwatch.store.serialization import unpack_record

KILL_AT_SYNC = 20  # strace kills each writer as it enters its twentieth fsync or fdatasync.

# Each writer first makes dummy syncs, so that it is killed at sync `sync_number` of its commit.
WRITER_SCRIPT = f"""
import os, sys
from pathlib import Path
from keenwatch.store import versions
from keenwatch.store.directory import ModelDirectory

for path in map(Path, sys.argv[1:]):
    if os.fork() == 0:
        call, sync_number = path.name.split("-")
        descriptor = os.open(path.parent, os.O_RDONLY)
        for _ in range({KILL_AT_SYNC} - int(sync_number)):
            getattr(os, call)(descriptor)
        directory = ModelDirectory(path)
        with directory.lock_for_writing():
            versions.commit_version(directory, {{"value": "after"}}, "")
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def commit_value(directory, value):
    with directory.lock_for_writing():
        return versions.commit_version(directory, {"value": value}, "")


def load_value(directory):
    if not directory.has_model():
        return None
    assert not versions.find_corrupt_versions(directory)
    with directory.open_transaction() as db:
        return unpack_record(directory.read_version(versions.get_current_version(db)))[0]["value"]


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize("before", [None, "before"])
def test_a_kill_at_any_sync_leaves_the_old_or_the_new_version(tmp_path, before):
    calls, sync_numbers = ("fsync", "fdatasync"), range(1, 13)
    paths = [tmp_path / f"{call}-{sync_number}" for call in calls for sync_number in sync_numbers]
    directories = list(map(ModelDirectory, paths))
    if before:
        for directory in directories:
            commit_value(directory, before)
    strace = [
        "strace",
        "-f",
        "-o",
        os.devnull,
        "-e",
        f"inject=fsync,fdatasync:signal=KILL:when={KILL_AT_SYNC}",
    ]
    output = subprocess.check_output([*strace, sys.executable, "-c", WRITER_SCRIPT, *paths])

    outcomes = Counter(zip(map(int, output.split()), map(load_value, directories), strict=True))
    killed = -signal.SIGKILL
    assert outcomes[killed, before] >= 5 and outcomes[0, "after"] >= 2
    assert set(outcomes) <= {(killed, before), (killed, "after"), (0, "after")}
    for directory in directories:
        commit_value(directory, "next")
        assert load_value(directory) == "next"


@pytest.mark.parametrize("before", [None, "before"])
def test_a_full_disk_changes_no_file(tmp_path, monkeypatch, before):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def read_files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    directory = ModelDirectory(tmp_path / "model")
    if before:
        commit_value(directory, before)
    expected = read_files()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(ModelAccessError) as error:
        commit_value(directory, "after")
    assert (error.value.file, error.value.__cause__.errno) == (directory.name, errno.ENOSPC)
    assert read_files() == expected
