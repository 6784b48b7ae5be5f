"""A small, valid input for each parser."""

import gzip
import io
import json
from functools import cache
from pathlib import Path

import polars as pl
from fuzz.planted import AUDITD, EVENTS, LID_DS, PAYLOADS, STRACE, SYSDIG
from readers.flow_samples import TABLE, ZEEK_RECORDS, json_lines, zeek_tsv
from readers.protocol_samples import (
    EVE_EVENTS,
    ZEEK_LOGS,
    encode_pcapng,
    format_json,
    format_tsv,
    make_lookup,
)
from readers.test_tool_options import AUDIT_FORMS, NFDUMP

from keenwatch.samples import traces

STRACE_LINE_COUNT = 120
#: Each has generated lines in `logs`. Their order decides which sample a case number selects.
LOG_FORMATS = (
    *("zeek", "zeek-json", "suricata", "argus", "nfdump", "nfstream", "cicflowmeter", "kdd"),
    *("table", "unm", "trace", "strace", "auditd", "sysdig"),
)
LABEL_MAP, PARQUET, CAPTURE = "label map", "parquet", "capture"
DNS_CAPTURE = "capture, DNS"
BINARY_SAMPLES = (PARQUET, CAPTURE, DNS_CAPTURE)
#: These are read with `protocol_records`.
PROTOCOL_SAMPLES = ("zeek, protocols", "zeek-json, protocols", "suricata, protocols", DNS_CAPTURE)


@cache
def load_samples() -> dict[str, bytes]:
    recorded = gzip.decompress(traces.FIRST.misbehaving.read_bytes()).decode()
    logs = Path(__file__).with_name("logs")
    texts = {name: (logs / f"{name}.sample").read_text() for name in LOG_FORMATS} | {
        "zeek, joined": zeek_tsv() + zeek_tsv(separator="|"),
        "zeek-json, sparse": json_lines(ZEEK_RECORDS),
        "suricata, mixed": json_lines(EVENTS * 3),
        "suricata, wrapped": json_lines({"event": json.dumps(event)} for event in EVENTS * 3),
        "table, quoted": TABLE,
        "table, European": "Flows\ndate;time;dport;size\n" + "25.03.2024;10:00;443;1.234,5\n" * 3,
        "table, payloads": PAYLOADS,
        "trace, names": "open read mmap2 close\n" * 5,
        "strace, recorded": "".join(recorded.splitlines(keepends=True)[:STRACE_LINE_COUNT]),
        "strace, stderr": STRACE * 2,
        "auditd, mixed": AUDITD * 3,
        "sysdig, mixed": SYSDIG * 2,
        "sysdig, LID-DS 2019": LID_DS[0] * 2,
        "sysdig, LID-DS 2021": LID_DS[1] * 2,
        "calls": "time,host,pid,ppid,exe,syscall\n" + "1700000000.5,a,7,1,/bin/sh,read\n" * 5,
        "auditd, exported": "".join(f"{text}\n" for text, _ in AUDIT_FORMS.values()),
        "nfdump, derived": NFDUMP,
        "zeek, protocols": "".join(format_tsv(path) for path in ZEEK_LOGS),
        "zeek-json, protocols": "".join(format_json(path) for path in ZEEK_LOGS),
        "suricata, protocols": json_lines(EVE_EVENTS),
        LABEL_MAP: '# Names\nback. dos\nDoS Hulk, dos\n1;scan\n"a, b"\tc\n',
    }
    table = pl.read_csv(texts["table"].encode(), try_parse_dates=True)
    capture = Path(__file__).parents[1] / "readers" / "loopback.pcap"
    binary = {PARQUET: encode_parquet(table), CAPTURE: capture.read_bytes()}
    binary[DNS_CAPTURE] = encode_pcapng([(101, packet) for packet in make_lookup() * 3])
    return {name: text.encode() for name, text in texts.items()} | binary


def encode_parquet(table: pl.DataFrame) -> bytes:
    table.write_parquet(file := io.BytesIO(), compression="uncompressed")
    return file.getvalue()
