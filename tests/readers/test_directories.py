"""Directories that mix usable logs with other files."""

import re
from pathlib import Path

import polars as pl
import pytest
from readers.flow_samples import KDD_ROW, TABLE, ZEEK_RECORDS, eve_event, json_lines, save, zeek_tsv

from keenwatch import Detector
from keenwatch.detector.site import PRIMARY_KEY
from keenwatch.errors import (
    SchemaMismatchError,
)
from keenwatch.operations.learn import learn_logs
from keenwatch.readers import read
from keenwatch.readers.errors import (
    MixedLogsError,
    UnknownFormatError,
    UnsupportedLogError,
)

AUDIT = (
    "type=SYSCALL msg=audit(1700000000.100:7): arch=c000003e syscall=59 success=yes exit=0 a0=1 "
    "items=0 ppid=1 pid=42 auid=0 uid=0 gid=0 euid=0 suid=0 tty=(none) ses=1 "
    'comm="sh" exe="/bin/sh" key="x"\n'
)
STRAY = "name,price\nbolt,3\nnut,2\n"
DNS = [{"ts": 1.5, "uid": "Ca", "proto": "udp", "query": "example.org", "rtt": 0.25}]
OTHER_LOGS = {
    "README.md": "# Logs\n\n| log | days |\n| --- | --- |\n| audit | 30 |\n| syslog | 7 |\n",
    "syslog": "Mar  1 10:00:01 web app[7]: ready, waiting\nMar  1 10:00:02 web app[7]: got 1, 2\n",
    "stats.log": (
        f"{'-' * 40}\nDate: 3/1/2024 -- 10:00:08\n{'-' * 40}\nCounter | TM Name | Value\n"
        f"{'-' * 40}\ndecoder.pkts | Total | 120\ndecoder.bytes | Total | 9000\n"
    ),
    "fast.log": "03/01/2024-10:00:00.1  [**] [1:2:3] A, b [**] {TCP} 10.0.0.1:4 -> 10.0.0.9:80\n",
    "conn-summary.log": (
        ">== Total === 2024-03-01-10-00-00 - 2024-03-01-11-00-00\n"
        "     Ports        | Sources        | Destinations   | Protocols |\n"
        "     80     50.0% | 10.0.0.1 90.0% | 10.0.0.9 70.0% | 6  100.0% |\n"
    ),
    "dns.log": zeek_tsv(DNS, path="dns"),
    "dns.json": json_lines(DNS),
    "open_conn.log": zeek_tsv(path="open_conn"),
    "open_conn.json": json_lines(ZEEK_RECORDS),
}


def write_directory(path, files):
    for name, text in files.items():
        save(path, text, name)
    return path


def get_names(sources):
    return list(dict.fromkeys(Path(source).name for source in sources))


@pytest.mark.parametrize("name", OTHER_LOGS)
def test_other_logs_are_never_read_as_items(tmp_path, name):
    with pytest.raises((UnknownFormatError, UnsupportedLogError)):
        list(read(save(tmp_path, OTHER_LOGS[name], name)))


@pytest.mark.parametrize(
    "order",
    [
        "audit.log.10.gz audit.log.2.gz audit.log.1 audit.log",
        "messages.2 messages.1 messages",
        "eve.json-20240229.gz eve.json-20240301 eve.json",
        "conn.09:00:00-10:00:00.log.gz conn.10:00:00-11:00:00.log conn.log",
        "part.1 part.2 part.10",
    ],
)
def test_rotated_files_come_oldest_first(tmp_path, order):
    assert (
        get_names(read(write_directory(tmp_path, dict.fromkeys(order.split(), ""))).files)
        == order.split()
    )


@pytest.mark.parametrize("log", [zeek_tsv(), json_lines([eve_event()]), AUDIT, KDD_ROW], ids=len)
def test_a_known_sensor_takes_precedence_over_generic_tables(tmp_path, log):
    logs = read(
        write_directory(tmp_path, OTHER_LOGS | {"a.csv": STRAY, "expected": log, "z.csv": TABLE})
    )
    logs.only(None)
    assert get_names(source for batch in logs for source in batch.rows["source"]) == ["expected"]
    assert sum(int(note.split()[1]) for note in logs.notes()) == len(OTHER_LOGS) + 2


@pytest.mark.parametrize(
    ("logs", "pattern"),
    [
        ((zeek_tsv(), AUDIT), r"flows \(zeek\) in .*a and traces \(auditd\) in .*b;"),
        ((STRAY, TABLE), r"a table \(name, price\) in .*a and a table \(dst_port, .*b;"),
    ],
    ids=["sensors", "tables"],
)
def test_incompatible_logs_raise_for_a_new_model(tmp_path, logs, pattern):
    with pytest.raises(MixedLogsError) as error:
        Detector().learn(write_directory(tmp_path, dict(zip("ab", logs, strict=True))))
    assert re.fullmatch(pattern, "{first} and {second};".format(**error.value.details))


def test_a_mismatch_is_skipped_in_a_directory_but_raises_if_named(tmp_path):
    model, day = (
        tmp_path / "model",
        write_directory(tmp_path / "day", {"a.csv": STRAY, "conn": zeek_tsv()}),
    )
    assert learn_logs(model, read(day)).reports[PRIMARY_KEY].learned == {"normal": 3}
    audit = save(day, AUDIT, "audit/audit.log")

    detector, logs = Detector.load(model), read(day)
    assert get_names(detector.score(logs)["source"]) == ["conn"]
    assert "holds traces (auditd), but the model serves flows (zeek)" in logs.notes()[1]
    for mismatch in (audit, audit.parent):
        with pytest.raises(SchemaMismatchError):
            detector.score(mismatch)
    assert list(learn_logs(model, read(day)).reports) == ["traces/auditd"]


def test_small_traces_read_together_as_they_do_one_by_one(tmp_path):
    texts = ["1 2 3", "4 5 6 \n", "7 8\r\n", " 1 2 3", "1  2 3", "1 2\n3 4 5", "1 2 x 3 4", ""]
    texts += ["1234567 1 2", "007 1 2\r\n\n", "1 " * 5000, "1 " * 5001, "123456 " * 4900, "9 9 9"]
    for index, text in enumerate(texts):
        (tmp_path / f"{index}.txt").write_text(text)
    together, separate = read(tmp_path), read(tmp_path)
    expected = [batch.rows for file in separate.files for batch in separate.read_file(file)]
    assert pl.concat(batch.rows for batch in together).equals(pl.concat(expected))
    assert together.notes() == separate.notes()
