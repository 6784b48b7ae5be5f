"""Output of the tools' other options, versions and collectors."""

import json
import re

import polars as pl
import pytest
from readers.flow_samples import (
    ZEEK_RECORDS,
    eve_event,
    get_content,
    json_lines,
    load,
    save,
    zeek_tsv,
)

ARGUS = pl.read_csv(b"""\
StartTime,LastTime,Dur,Proto,SrcAddr,Sport,DstAddr,Dport,State,SrcPkts,DstPkts,TotPkts,\
SrcBytes,DstBytes,TotBytes
1700000000.5,1700000002.0,1.5,tcp,10.0.0.1,4001,10.0.0.9,80,RST,6,5,11,500,900,1400
1700000001.0,1700000001.0,0.0,tcp,10.0.0.1,4002,10.0.0.9,23,RST,1,1,2,74,60,134
1700000002.0,1700000003.0,1.0,esp,10.0.0.1,,10.0.0.9,0x0a0b0c0d,CON,2,2,4,200,200,400
""")
NFDUMP = """\
firstSeen,lastSeen,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes
2024-03-01 10:00:00.000,2024-03-01 10:00:01.500,6,10.0.0.1,4001,10.0.0.9,443,8,900
2024-03-01 10:00:01.000,2024-03-01 10:00:01.000,6,10.0.0.1,4002,10.0.0.9,23,1,60
2024-03-01 10:00:02.000,2024-03-01 10:00:02.000,1,10.0.0.1,0,10.0.0.9,3.10,1,56
2024-03-01 10:00:03.000,2024-03-01 10:00:03.000,1,10.0.0.1,0,10.0.0.9,8.200,1,84
2024-03-01 10:00:04.000,2024-03-01 10:00:04.000,1,10.0.0.1,0,10.0.0.9,771,1,84
"""
CALL = (
    "arch=c000003e syscall={} success=yes exit=0 a0=1 items=0 ppid=1 pid=70 auid=0 uid=0 gid=0 "
    'euid=0 suid=0 tty=(none) ses=1 comm="ls" exe="/bin/ls" key=(null)'
)
EXECVE = CALL.format(59)


def load_text(directory, text):
    batch, notes = load(save(directory, text))
    assert notes == []
    return batch


def test_zeek_names_other_protocols_and_sorts_services(tmp_path):
    other = {"proto": "unknown_transport", "id.orig_p": 0, "id.resp_p": 0, "service": None}
    changes = [other | {"ip_proto": number} for number in (47, 89, 253)]
    changes += [{"ip_proto": 6, "service": service} for service in ("ssl,http", "http,ssl")]
    records = [ZEEK_RECORDS[0] | change for change in changes]
    for text in (zeek_tsv(records), json_lines(records)):
        assert load_text(tmp_path, text).rows["protocol", "dst_port", "service"].rows() == [
            *[(protocol, None, None) for protocol in ("gre", "ospf", "253")],
            *[("tcp", 443, "http,ssl")] * 2,
        ]


ZEEK_FORMS = {
    "escaped separator": zeek_tsv().replace("\\x09", "\\t"),
    "trailing tabs": zeek_tsv().replace("0\n", "0\t\n"),
    "trailing tabs in the header too": zeek_tsv().replace("\n", "\t\r\n"),
    "decimal commas": re.sub(r"(?<![.\d])(\d+)\.(\d+)\t", r"\1,\2\t", zeek_tsv()),
    "nested": json_lines({"host": "a", "event": record} for record in ZEEK_RECORDS),
    "as a string": json_lines({"message": json.dumps(record)} for record in ZEEK_RECORDS),
    "syslog": json_lines(ZEEK_RECORDS).replace("{", "Mar  1 10:00:00 a zeek[7]: {"),
}


@pytest.mark.parametrize("form", ZEEK_FORMS)
def test_zeek_forms_are_equal(tmp_path, form):
    expected = get_content(load_text(tmp_path, zeek_tsv()))
    assert get_content(load_text(tmp_path, ZEEK_FORMS[form])) == expected


def test_a_zeek_row_with_a_grouped_port_is_unreadable(tmp_path):
    batch, notes = load(save(tmp_path, zeek_tsv().replace("40001", "40.001")))
    assert (len(batch), notes) == (2, ["1 unreadable record, first on line 5"])


def test_argus_has_no_port_for_an_spi_and_a_refused_connection_fails(tmp_path):
    rows = load_text(tmp_path, ARGUS.write_csv()).rows
    assert rows["dst_port", "failed"].rows() == [(80, False), (23, True), (None, False)]


@pytest.mark.parametrize("columns", ["^Tot.*$", "^Src(Pkts|Bytes)$", "^Dst(Pkts|Bytes)$", "Dur"])
def test_argus_derives_missing_columns(tmp_path, columns):
    expected = get_content(load_text(tmp_path, ARGUS.write_csv()))
    assert get_content(load_text(tmp_path, ARGUS.drop(pl.col(columns)).write_csv())) == expected


def test_argus_times_without_dates_are_null(tmp_path):
    batch = load_text(tmp_path, ARGUS.with_columns(StartTime=pl.lit("10:00:00.25")).write_csv())
    assert (batch.sensor, batch.rows["time"].to_list()) == ("argus", [None] * 3)


def test_nfdump_derives_duration_failure_and_icmp_fields(tmp_path):
    batch = load_text(tmp_path, NFDUMP)
    assert "state" not in batch.evidence
    assert batch.rows["duration", "dst_port", "failed", "icmp_type", "icmp_code"].rows() == [
        (1.5, 443, False, None, None),
        (0, 23, True, None, None),
        (0, None, None, 3, 10),
        (0, None, None, 8, 200),
        (0, None, None, 3, 3),
    ]


def test_an_icmp_code_does_not_set_a_tables_decimal_separator(tmp_path):
    rows = load_text(tmp_path, "proto,dport,seconds\ntcp,80,1.25\nicmp,8.123,0.5\n").rows
    assert rows["seconds"].to_list() == [1.25, 0.5]


def test_netflow_events_count_only_without_flow_events(tmp_path):
    times = {"start": "2024-03-01T12:00:00.0+0000", "end": "2024-03-01T12:00:02.5+0000"}
    event = eve_event(event_type="netflow", flow=None, tcp={"tcp_flags": "02"})
    event["netflow"] = {"pkts": 2, "bytes": 120} | times
    batch = load_text(tmp_path, json_lines([{"event": event}]))
    assert batch.sensor == "suricata-netflow"
    assert batch.rows["duration", "src_bytes", "failed"].rows() == [(2.5, 120, True)]
    batch = load_text(tmp_path, json_lines([event, eve_event(), event]))
    assert (batch.sensor, len(batch)) == ("suricata", 1)


def test_eve_after_a_prefix(tmp_path):
    text = json_lines([eve_event()])
    expected = get_content(load_text(tmp_path, text))
    assert get_content(load_text(tmp_path, f"Mar  1 10:00:00 a suricata: @cee: {text}")) == expected


@pytest.mark.parametrize(
    "line",
    [
        '7 execve(pathname="/bin/ls", argv=["ls"], envp=0x7f /* 4 vars */) = 0',
        '7 execveat(dirfd=AT_FDCWD, pathname="/bin/ls", argv=["ls"], envp=NULL, flags=0) = 0',
        '7 \x1b[33mexecve\x1b[0m(\x1b[35m"/bin/ls"\x1b[0m, ["ls"], NULL) = \x1b[1;32m0\x1b[0m',
        '     0 execve("/bin/ls", ["ls"], NULL) = 0',
        '7          0 execve("/bin/ls", ["ls"], NULL) = 0',
        '7 [unconfined_t] execve("/bin/ls" [bin_t], ["ls"], NULL) = 0',
    ],
)
def test_strace_options(tmp_path, line):
    rows = load_text(tmp_path, f"{line}\n").rows
    assert rows["program"].to_list() == ["/bin/ls"]


INTERPRETED = (
    "----\nnode=a type=SYSCALL msg=audit({} 22:13:20.000:5) : arch=x86_64 syscall=execve "
    "success=yes exit=0 a0=0x1 items=0 ppid=1 pid=70 auid=unset uid=root gid=root euid=root "
    "suid=root tty=(none) ses=1 comm=ls exe=/bin/ls key=(null) "
)
STAMP = "msg=audit(1700000000.000:5):"
AUDIT_FORMS = {
    "x32": (f"node=a type=SYSCALL {STAMP} {CALL.format(2**30 + 520)}", 1.7e9),
    "joined": (f"node=a type=AVC {STAMP} avc: denied type=SYSCALL {STAMP} {EXECVE}", 1.7e9),
    "journal": (f"-- Boot 1f --\nNov 14 22:13:20 a audit[70]: SYSCALL {EXECVE}", None),
    "short-iso": (f"2023-11-14T23:13:20+01:00 a audit[70]: SYSCALL {EXECVE}", 1.7e9),
    "short-full": (f"Tue 2023-11-14 22:13:20 UTC a audit[70]: SYSCALL {EXECVE}", 1.7e9),
    "short-unix": (f"1700000000.000000 a audit: SYSCALL {EXECVE}", 1.7e9),
    "interpreted": (INTERPRETED.format("11/14/23"), 1.7e9),
    "day first": (INTERPRETED.format("14.11.2023"), 1.7e9),
    "ambiguous date": (INTERPRETED.format("01/02/2024"), None),
}


@pytest.mark.parametrize("form", AUDIT_FORMS)
def test_audit_forms_are_equal(tmp_path, form):
    text, time = AUDIT_FORMS[form]
    rows = load_text(tmp_path, f"{text}\n").rows
    assert rows["time", "host", "pid", "program", "user", "outcome", "calls"].rows() == [
        (time, "a", 70, "/bin/ls", "0", "success", ["execve"])
    ]


def test_a_call_in_the_text_of_another_event_is_ignored(tmp_path):
    quoted = f"type=USER msg=audit(1700000001.000:6): text=a type=SYSCALL {STAMP} {EXECVE}"
    rows = load_text(tmp_path, f"type=SYSCALL {STAMP} {CALL.format(0)}\n{quoted}\n").rows
    assert rows["calls"].to_list() == [["read"]]
