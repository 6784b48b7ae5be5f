"""Stored checkpoints. Release c5978c6 wrote the fixture, and the rows that it resumed to."""

import base64
import json
import lzma
import os
from pathlib import Path

import polars as pl
import pytest
from readers.flow_samples import zeek_tsv

from keenwatch.errors import UnsupportedFormatError
from keenwatch.readers.errors import CorruptCheckpointError
from keenwatch.readers.process_keys import hash_hosts
from keenwatch.readers.tail.tailer import Tailer

FIXTURE = json.loads(
    lzma.decompress(Path(__file__).with_name("checkpoints-1.json.xz").read_bytes())
)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def poll_rows(tailer):
    return [
        list(row) for result in tailer.poll() if result.batch for row in result.batch.rows.rows()
    ]


def resume_case(name):
    case = FIXTURE["cases"][name]
    Path("log").write_text(case["log"])
    os.utime("log", (1, 1))  # An idle log closes its open items.
    tailer = Tailer(["log"], {key: base64.b64decode(value) for key, value in case["saved"].items()})
    return poll_rows(tailer), case["rows"]


@pytest.mark.parametrize("name", FIXTURE["cases"])
def test_version_1_resumes_to_the_same_rows(name):
    if name == "auditd, idle host" and FIXTURE["polars"] != pl.__version__:
        pytest.skip("version 1 has only the Polars hash of a host without open items")
    rows, expected = resume_case(name)
    assert rows == expected


@pytest.mark.parametrize("name", ["auditd", "strace", "sysdig"])
def test_version_1_resumes_after_polars_changes_its_hash(name, monkeypatch):
    for owner in (pl.Expr, pl.Series):
        monkeypatch.setattr(owner, "hash", lambda self, *_, original=owner.hash: original(self, 7))
    rows, expected = resume_case(name)
    assert rows == expected


def test_audit_lineage_survives_the_upgrade():
    rows, _ = resume_case("auditd")
    assert [row[-3] for row in rows if row[-4] == "/bin/sh"] == ["/bin/web", "/bin/cron"]


def test_host_keys_are_stable():
    hosts = pl.DataFrame({"host": ["web", None], "boot": [7, None]})
    assert hash_hosts(hosts).to_list() == [8056168949176570866, 6238072747940578789]


def save_checkpoints(name="conn.log"):
    Path(name).write_text(zeek_tsv())
    tailer = Tailer([name], {})
    assert len(poll_rows(tailer)) == 3
    return tailer.drain_checkpoints()


def test_a_path_need_not_be_utf8():
    name = os.fsdecode(b"conn\xff.log")
    assert poll_rows(Tailer([name], save_checkpoints(name))) == []


@pytest.mark.parametrize("key", ["file 1", "log 'conn.log'", "since"])
def test_a_newer_or_corrupt_checkpoint_is_rejected(key):
    saved = save_checkpoints()
    with pytest.raises(UnsupportedFormatError) as error:
        Tailer([], saved | {key: saved[key].replace(b'"version": 2', b'"version": 3')})
    assert error.value.details == {"found": 3, "supported": 2}
    with pytest.raises(CorruptCheckpointError):
        Tailer([], saved | {key: b'{"version": 2}'})
