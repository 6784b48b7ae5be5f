"""The order and the checkpoints of protocol records in growing logs."""

from pathlib import Path

import pytest
from readers.flow_samples import json_lines
from readers.protocol_samples import EVE_EVENTS, ZEEK_LOGS, format_tsv

from keenwatch.errors import SchemaMismatchError
from keenwatch.items import DNS_QUERIES, SESSIONS
from keenwatch.readers.tail import tailed_file, tailer
from keenwatch.readers.tail.tailer import Tailer


@pytest.fixture(autouse=True)
def empty_log_directory(monkeypatch, tmp_path):
    monkeypatch.setattr(tailer, "FAST_LISTING_SECONDS", float("inf"))
    monkeypatch.setattr(tailed_file, "CTIME_RESOLUTION_SECONDS", -1)
    monkeypatch.chdir(tmp_path)


def append_record(name, uid):
    log = name.partition(".")[0]
    lines = format_tsv(log, [ZEEK_LOGS[log][0] | {"uid": uid}]).splitlines(keepends=True)[:-1]
    with Path(name).open("a") as file:
        file.writelines(lines[-1:] if file.tell() else lines)


def list_items(results):
    """Return `s` for a session or `f` for a flow, followed by the uid."""
    batches = (b for result in results for b in (*result.protocol_batches, result.batch) if b)
    return [batch.kind[0] + item for batch in batches for item in batch.rows["item"]]


def test_a_backlog_is_read_by_period():
    for log in ("conn", "ssl"):
        for uid, suffix in enumerate(["15:00:00-16:00:00.log", "16:00:00-17:00:00.log", "log"]):
            append_record(f"{log}.{suffix}", uid)
    results = Tailer(["."], {}, protocol_records=True).poll()
    assert list_items(results) == ["s0", "f0", "s1", "f1", "s2", "f2"]
    assert list_items(Tailer(["."], {}).poll()) == ["f0", "f1", "f2"]


def test_a_flow_that_is_written_during_a_poll_waits_for_its_session():
    append_record("conn.log", 0)
    append_record("ssl.log", 0)
    reader = Tailer(["conn.log", "ssl.log", "http.log"], {}, protocol_records=True)
    results = reader.poll()
    assert list_items([next(results)]) == ["s0"]
    for uid, name in enumerate(["ssl.log", "http.log"], 1):
        append_record(name, uid)
        append_record("conn.log", uid)
    assert list_items(results) == ["f0"]
    assert list_items(reader.poll()) == ["s1", "s2", "f1", "f2"]


def test_sessions_come_first_if_only_the_flow_log_is_rotated():
    reader = Tailer(["."], {}, protocol_records=True)
    for uid in range(2):
        append_record("ssl.log", uid)
        append_record("conn.log", uid)
        if not uid:
            assert list_items(reader.poll()) == ["s0", "f0"]
    Path("conn.log").rename("conn.2027-01-01-15-00-00.log")
    append_record("conn.log", 2)
    assert list_items(reader.poll()) == ["s1", "f1", "f2"]


def test_a_restart_after_any_result_neither_repeats_nor_loses_records(monkeypatch):
    Path("eve.json").write_text(json_lines(EVE_EVENTS))
    append_record("dns.log", 0)
    expected = list_items(Tailer(["."], {}, protocol_records=True).poll())
    monkeypatch.setattr(tailed_file, "CHUNK_BYTES", 2000)
    saved, items = {}, []
    while True:
        reader = Tailer(["."], saved, protocol_records=True)
        result = next((each for each in reader.poll() if each.line_count), None)
        saved = saved | reader.drain_checkpoints()
        list(reader.close())
        if not result:
            break
        items += list_items([result])
    assert sorted(items) == sorted(expected) and len(items) == 19


def test_a_rejected_kind_leaves_the_others():
    def reject_flows(batch):
        if batch.kind == "flows":
            raise SchemaMismatchError("has other columns", "eve.json")

    Path("eve.json").write_text(json_lines(EVE_EVENTS))
    result = next(Tailer(["."], {}, accept=reject_flows, protocol_records=True).poll())
    assert [batch.kind for batch in result.protocol_batches] == [DNS_QUERIES, SESSIONS]
    assert (result.batch, result.skipped_count) == (None, 2)
    assert isinstance(result.error, SchemaMismatchError)
