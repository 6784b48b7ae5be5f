"""Columns that a log lacks, columns of the user's own, and tables of calls or of text."""

import tarfile
from pathlib import Path

import polars as pl
import pytest
from readers.flow_samples import ZEEK_RECORDS, eve_event, json_lines, load, save, zeek_tsv

from keenwatch import Detector
from keenwatch.errors import LimitExceededError, SchemaMismatchError
from keenwatch.readers import Position, advance, from_frame, read
from keenwatch.readers.errors import UnknownFormatError

CALLS = pl.read_csv(b"""\
time,host,pid,program,syscall,label
1700000000.0,a,7,/bin/sh,read,normal
1700000000.1,b,7,/bin/ls,mmap2,dos
1700000000.2,a,7,/bin/sh,close,normal
1700000000.3,a,7,/bin/id,execve,normal
""")
EXPECTED_ITEMS = [
    ("a", "/bin/sh", ["read", "close"], "normal"),
    ("b", "/bin/ls", ["mmap"], "dos"),
    ("a", "/bin/id", ["execve"], "normal"),
]


def create_records(*missing, service="ssl"):
    records = (
        ZEEK_RECORDS[0] | {"ts": 1.7e9 + 7 * n, "orig_bytes": 300 + n % 50, "service": service}
        for n in range(300)
    )
    return [{key: record[key] for key in record if key not in missing} for record in records]


def list_items(rows):
    return rows.sort("line")["host", "program", "calls", "label"].rows()


@pytest.mark.parametrize("write", [zeek_tsv, json_lines, lambda r: pl.DataFrame(r).write_csv()])
def test_a_missing_column_is_refused_by_name_or_not_learned(tmp_path, write):
    full = save(tmp_path, write(create_records()), "full")
    partial = save(tmp_path, write(create_records("history", "orig_ip_bytes", "service")))
    detector = Detector()
    detector.learn(full)
    with pytest.raises(SchemaMismatchError) as error:
        detector.score(partial)
    assert error.value.details["columns"] == ["src_ip_bytes", "history", "service"]
    detector = Detector()
    detector.learn(partial)
    assert detector.score(full)["score"].equals(detector.score(partial)["score"])


def test_an_unset_json_key_is_not_a_missing_column(tmp_path):
    expected = load(save(tmp_path, zeek_tsv()))[0].evidence
    for record in ZEEK_RECORDS:
        assert load(save(tmp_path, json_lines([record])))[0].evidence == expected
    assert "src_flags" in load(save(tmp_path, json_lines([eve_event(proto="UDP")])))[0].evidence
    assert "src_flags" not in load(save(tmp_path, json_lines([eve_event()])))[0].evidence


def test_a_format_1_model_accepts_the_log_that_it_learned(tmp_path):
    """Release c5978c6 learned the fixture from `learned`."""
    learned = save(tmp_path, zeek_tsv(create_records("history", service="ssl,http")))
    with tarfile.open(Path(__file__).with_name("no-history-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    detector = Detector.load(tmp_path / "model")
    scores = detector.score(learned)
    assert (scores["verdict"] == "normal").mean() > 0.95
    full = save(tmp_path, zeek_tsv(create_records(service="http,ssl")), "full")
    assert detector.score(full)["score"].equals(scores["score"])


@pytest.mark.parametrize(
    "name", ["failed", "source", "item", "line", "calls", "_weight", "recent.pair.flows"]
)
def test_a_column_with_an_internal_name_is_evidence(name):
    frame = pl.DataFrame({"bytes": 60, name: [n % 3 for n in range(500)]})
    detector = Detector()
    detector.learn(frame)
    usual, unusual = detector.score(pl.DataFrame({"bytes": 60, name: [1, 5000]}))["score"]
    assert unusual > usual


def test_source_is_an_endpoint_if_it_has_a_destination():
    batch = from_frame(pl.DataFrame({"source": ["web"], "destination": "db", "bytes": 60}))
    assert (batch.evidence, batch.rows["src"][0]) == (["bytes"], "web")
    batch = from_frame(pl.DataFrame({"source": ["vpn"], "src": "web", "dst": "db", "bytes": 60}))
    assert (batch.evidence, batch.rows["src"][0]) == (["bytes", "source_"], "web")


@pytest.mark.parametrize("names", [{}, {"syscall": "System Call", "pid": "processId"}])
def test_a_table_of_calls_gives_traces(tmp_path, names):
    table = CALLS.rename(names)
    table.write_parquet(tmp_path / "parquet")
    batches = [from_frame(table), load(tmp_path / "parquet")[0]]
    batches += [load(save(tmp_path, table.write_csv(separator=mark)))[0] for mark in ",\t"]
    batches += read(tmp_path / "log", format="table")
    for batch in batches:
        assert (batch.sensor, list_items(batch.rows)) == ("call names", EXPECTED_ITEMS)


def test_a_table_of_calls_resumes_from_a_stored_position():
    data = CALLS.write_csv().encode()
    first = advance("log", data[:-20], Position(), idle=True)
    position = Position.from_bytes(first.position.to_bytes())
    last = advance("log", data[position.offset :], position, last=True)
    assert list_items(last.batch.rows) == EXPECTED_ITEMS


def test_a_table_of_call_numbers_counts_invalid_rows(tmp_path):
    batch, notes = load(save(tmp_path, "pid,syscall\n7,3\n7,\nx,4\n7,5\n"))
    assert (batch.sensor, batch.rows["calls"].to_list()) == ("call numbers", [["3", "5"]])
    assert notes == ["2 unreadable records, first on line 3"]


def test_a_table_of_text_is_read_unless_a_directory_has_other_tables(tmp_path):
    batch, _ = load(save(tmp_path, "proto,action\ntcp,allow\nudp,deny\n", "a.csv"))
    assert batch.rows["proto", "action"].rows() == [("tcp", "allow"), ("udp", "deny")]
    save(tmp_path, "proto,bytes\ntcp,60\n", "b.csv")
    logs = read(tmp_path)
    logs.only(None)
    assert [batch.evidence for batch in logs] == [["bytes", "proto"]]


@pytest.mark.parametrize(
    "text",
    [
        "Hello, reader\nThese logs, from March\nare normal, mostly\n",
        "# Logs\n\n|file|content|\n|---|---|\n|a|flows|\n|b|calls|\n",
        "import os;\nimport re;\nimport io;\n",
        "tcp,allow\nudp,allow\ntcp,deny\nudp,deny\n",
    ],
)
def test_prose_and_rows_without_a_header_are_not_tables(tmp_path, text):
    with pytest.raises(UnknownFormatError):
        load(save(tmp_path, text))


def test_a_header_longer_than_the_head_exceeds_the_column_limit(tmp_path):
    text = ",".join(f"c{n}" for n in range(200_000)) + "\n" + ",".join("1" * 200_000)
    with pytest.raises(LimitExceededError) as error:
        load(save(tmp_path, text))
    assert error.value.details["quantity"] == "columns"


def test_a_stored_position_has_no_arguments_from_a_table_of_calls():
    data = b'pid,syscall,arguments\n7,read,a\n7,write,"secret\n'
    assert b"secret" not in advance("log", data, Position(), idle=True).position.to_bytes()
