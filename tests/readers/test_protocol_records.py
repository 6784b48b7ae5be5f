"""DNS queries, sessions and open flows from Zeek's and Suricata's logs."""

import json
import subprocess
import sys

import polars as pl
import pytest
from fuzz.planted import SECRET
from readers.flow_samples import eve_event, json_lines, save, zeek_tsv
from readers.protocol_samples import (
    CLIENT,
    DNS_VERSIONS,
    EVE_EVENTS,
    RESOLVER,
    SERVER,
    SESSION_EVENTS,
    START_TIME,
    ZEEK_LOGS,
    format_json,
    format_tsv,
    make_dns_events,
)

from keenwatch.errors import InputError, SchemaMismatchError
from keenwatch.items import DNS_QUERIES, DNS_QUERY_SCHEMA, OPEN_FLOWS, SESSION_SCHEMA, SESSIONS
from keenwatch.readers import Position, advance, read
from keenwatch.readers.errors import InvalidColumnError
from keenwatch.readers.partitions import ReadReport, partition_logs

DNS_COLUMNS = ("query", "query_type", "response_code", "addresses")
SESSION_COLUMNS = ("protocol", "server_name", "client", "is_proxied", "status")
ALL_KINDS = [DNS_QUERIES, SESSIONS, OPEN_FLOWS, "flows"]
MIXED_LOGS = {
    "zeek": "".join(map(format_tsv, ZEEK_LOGS)),
    "zeek-json": "".join(map(format_json, ZEEK_LOGS)),
    "suricata": json_lines(EVE_EVENTS),
}


def export_records(path):
    """As a collector does: with underscores in keys, ISO times, and a `host` of its own."""
    return [
        {key.replace(".", "_"): value for key, value in record.items() if value is not None}
        | {"ts": "2023-11-14T22:13:20.250000Z"}
        | ({} if path == "http" else {"host": {"name": "sensor"}})
        for record in ZEEK_LOGS[path]
    ]


ZEEK_ENCODINGS = {
    "tsv": format_tsv,
    "tsv, options": lambda path: format_tsv(path, set_separator=";", separator="|", unset="NULL"),
    "json": lambda path: json_lines(ZEEK_LOGS[path]),
    "json, _path": format_json,
    "json, exported": lambda path: json_lines(export_records(path)),
    "json, wrapped": lambda path: json_lines(
        {"message": json.dumps(record)} for record in export_records(path)
    ),
}


def read_by_kind(*paths):
    batches = {}
    for batch in read(*paths, protocol_records=True):
        batches.setdefault(batch.kind, []).append(batch.rows)
    return {kind: pl.concat(frames) for kind, frames in batches.items()}


def reject_kinds(*kinds):
    def validate_batch(batch):
        if batch.kind in kinds:
            raise SchemaMismatchError("has other columns", batch.rows["source"][0])
        return batch

    return validate_batch


@pytest.mark.parametrize("encode", ZEEK_ENCODINGS.values(), ids=ZEEK_ENCODINGS)
def test_zeek_logs_give_the_declared_schemas(tmp_path, encode):
    for path in ZEEK_LOGS:
        save(tmp_path, encode(path), f"{path}.log")
    rows = read_by_kind(tmp_path)
    assert list(rows) == ALL_KINDS
    assert rows[DNS_QUERIES].schema == DNS_QUERY_SCHEMA
    assert rows[DNS_QUERIES].select("item", "time", "src", "dst", "dst_port").unique().rows() == [
        ("Ca", START_TIME + 0.25, CLIENT, RESOLVER, 53)
    ]
    assert rows[DNS_QUERIES].select(DNS_COLUMNS).rows() == [
        ("www.example.org", "A", "NOERROR", [SERVER, "2001:db8::9"]),
        ("aÉé.example.org", "TXT", "NOERROR", []),
        ("absent.example.org", "ANY", "NXDOMAIN", []),
        ("example.org", "65399", None, []),
    ]
    assert rows[SESSIONS].schema == SESSION_SCHEMA
    assert rows[SESSIONS].select(SESSION_COLUMNS).rows() == [
        ("http", "example.org", "curl/8", False, 200),
        ("http", "tunnel.example.org", None, True, 407),
        ("http", "example.net", None, True, None),
        ("http", None, None, False, 404),
        ("http", None, None, False, 404),
        ("tls", "example.org", "t13d_4", False, None),
        ("tls", None, "3" * 32, False, None),
    ]
    open_flows, flows = (rows[kind].drop("source", "line") for kind in (OPEN_FLOWS, "flows"))
    assert open_flows.schema == flows.schema
    assert open_flows.rows() == [flows.row(0)] * 2


@pytest.mark.parametrize("encode", [format_tsv, format_json])
def test_only_requested_and_known_logs_are_read(tmp_path, encode, monkeypatch):
    origin = dict(list(ZEEK_LOGS["dns"][0].items())[:6])
    sip = {"trans_depth": 0, "method": "INVITE", "uri": "sip:a", "request_body_len": 0}
    for path, record in {"sip": sip, "quic": {"server_name": "a.b"}}.items():
        monkeypatch.setitem(ZEEK_LOGS, path, [origin | record])
    for path in ZEEK_LOGS:
        save(tmp_path, encode(path), f"{path}.log")
    assert [(batch.kind, len(batch)) for batch in read(tmp_path)] == [("flows", 3)]
    assert [len(rows) for rows in read_by_kind(tmp_path).values()] == [4, 7, 2, 3]
    with pytest.raises(InputError):
        list(read(tmp_path / "dns.log"))
    with pytest.raises(InputError):
        read_by_kind(tmp_path / "sip.log")


@pytest.mark.parametrize(
    ("path", "original", "kind"),
    [
        ("conn_long", "open_conn", OPEN_FLOWS),
        ("open_ssl", "ssl", SESSIONS),
        ("open_http", "http", SESSIONS),
        ("dns_eth0", "dns", DNS_QUERIES),
    ],
)
def test_other_paths_of_the_same_logs(tmp_path, path, original, kind):
    records = ZEEK_LOGS[original]
    for text in format_tsv(path, records), json_lines({"_path": path} | r for r in records):
        assert list(read_by_kind(save(tmp_path, text))) == [kind]


def test_standard_input_may_contain_all_logs():
    script = "import keenwatch.readers as r; print([*map(len, r.read('-', protocol_records=True))])"
    text = zeek_tsv([{"ts": 1, "name": "bad_checksum"}], "weird") + MIXED_LOGS["zeek"]
    output = subprocess.check_output([sys.executable, "-c", script], input=text, text=True)
    assert output == "[4, 7, 2, 3]\n"


def test_control_characters_in_a_name_become_printable(tmp_path):
    records = [ZEEK_LOGS["dns"][0] | {"query": name} for name in ("a\x1b.org", "a\\x1b.org")]
    rows = read_by_kind(save(tmp_path, json_lines(records)))[DNS_QUERIES]
    assert rows["query"].to_list() == ["a\u011b.org"] * 2


def test_a_dns_log_without_names_is_an_error(tmp_path):
    path = save(tmp_path, format_tsv("dns").replace("\tquery\t", "\tname\t"))
    with pytest.raises(InvalidColumnError, match="query"):
        read_by_kind(path)


@pytest.mark.parametrize(("encode", "line"), [(format_tsv, 6), (format_json, 1)])
def test_unreadable_lines_are_counted(tmp_path, encode, line):
    text = encode("dns").replace(f"{START_TIME}.25", '"noon"', 1) + "cut off\n"
    logs = read(path := save(tmp_path, text), protocol_records=True)
    assert [len(batch) for batch in logs] == [3]
    assert logs.notes() == [f"{path}: 2 unreadable records, first on line {line}"]


@pytest.mark.parametrize("client_port", [40001, 53])
@pytest.mark.parametrize("version", DNS_VERSIONS)
def test_suricata_gives_a_row_for_a_request_and_one_for_its_response(
    tmp_path, version, client_port
):
    path = save(tmp_path, json_lines(make_dns_events(version, client_port)))
    rows = read_by_kind(path)[DNS_QUERIES]
    assert rows.schema == DNS_QUERY_SCHEMA
    assert rows.select("src", "dst", "dst_port", *DNS_COLUMNS).rows() == [
        (CLIENT, RESOLVER, 53, "www.example.org", "A", None, []),
        (CLIENT, RESOLVER, 53, "www.example.org", "A", "NOERROR", [SERVER]),
    ]


@pytest.mark.parametrize("wrap", [dict, lambda event: {"event": event}])
def test_suricata_sessions_precede_their_flows_and_share_their_item(tmp_path, wrap):
    path = save(tmp_path, json_lines(map(wrap, [eve_event(), *SESSION_EVENTS])))
    sessions, flows = read(path, protocol_records=True)
    assert (sessions.sensor, sessions.rows.schema) == ("suricata", SESSION_SCHEMA)
    assert {*sessions.rows["item"]} == {*flows.rows["item"]} == {str(2**53 + 1)}
    assert sessions.rows.select("dst_port", *SESSION_COLUMNS).rows() == [
        (80, "http", "example.org", "curl/8", False, 200),
        (443, "tls", "example.net", "3" * 32, False, None),
        (3128, "http", "example.com", None, True, None),
        (443, "tls", None, "t13d_4", False, None),
    ]
    assert [batch.rows.rows() for batch in read(path)] == [flows.rows.rows()]


@pytest.mark.parametrize("format", MIXED_LOGS)
def test_results_are_independent_of_chunks_and_hold_no_secrets(format):
    data = (MIXED_LOGS[format] + "cut off\n").encode()
    whole = advance("log", data, Position(), last=True, protocol_records=True)
    position, rows, unreadable_count = Position(), {}, 0
    for end in [*range(len(data) // 6, len(data), len(data) // 6), None]:
        step = advance(
            "log", data[position.offset : end], position, idle=True, protocol_records=True
        )
        assert SECRET.encode() not in step.position.to_bytes()
        position = Position.from_bytes(step.position.to_bytes())
        unreadable_count += step.unreadable_count
        for batch in step.batches:
            rows.setdefault(batch.kind, []).extend(batch.rows.rows())
    assert rows == {batch.kind: batch.rows.rows() for batch in whole.batches}
    assert unreadable_count == whole.unreadable_count == 1
    assert SECRET.lower() not in str(rows).lower()


@pytest.mark.parametrize(
    "names",
    [
        "dns.log open_conn.log ssl.log conn.log",
        "dns.log.10.gz conn.log.10.gz dns.log.2.gz conn.log.2.gz dns.log conn.log",
        "dns.log-20270101 conn.log-20270101 dns.log-20270102 conn.log-20270102",
        "dns.22:00:00-23:00:00.log.gz conn.22:00:00-23:00:00.log.gz "
        "conn_long.23:00:00-00:00:00.log.gz ssl.23:30:00-00:00:00.log.gz "
        "conn.23:00:00-00:00:00.log.gz",
        "ssl_20270101_15:00:00-16:00:00-0500.log conn_20270101_15:00:00-16:00:00-0500.log "
        "ssl_20270102_09:00:00-10:00:00-0500.log conn_20270102_09:00:00-10:00:00-0500.log",
        # Zeek was restarted, and opened each log at its first record.
        "conn.14_00_00-14_30_00.log dns.15_03_12-16_00_00.log ssl.15_10_00-16_00_00.log "
        "conn.15_03_20-16_00_00.log dns.16_00_00-17_00_00.log",
        "ssl.2027-01-01-15-10-00.log conn.2027-01-01-15-00-00.log ssl.log conn.log",
        "1/ssl.log 1/conn.log 2/ssl.log 3/ssl.log 3/conn.log",
        "eve-tls.json eve.json",
    ],
)
def test_protocol_logs_precede_the_flow_log_of_their_period(tmp_path, names):
    paths = [str(save(tmp_path, "", name)) for name in names.split()]
    assert read(tmp_path, protocol_records=True).files == paths


def test_explicit_flow_logs_keep_their_order():
    names = ["conn.log", "other.csv", "conn.log.1", "conn-summary.log", "ssl.log", "ssl.log.1"]
    assert read(*names).files == names
    assert read(*names, protocol_records=True).files == [names[i] for i in (4, 0, 1, 5, 2, 3)]


def test_a_file_is_skipped_only_if_each_kind_is_rejected(tmp_path):
    save(tmp_path, MIXED_LOGS["suricata"], "eve.json")
    save(tmp_path, format_tsv("dns"), "dns.log")
    logs = read(tmp_path, protocol_records=True)
    logs.only(reject_kinds(DNS_QUERIES, "flows"))
    assert [batch.kind for batch in logs] == [SESSIONS]
    warning, skipped = logs.notes()
    assert "eve.json: skipped its dns queries" in warning and "skipped its flows" in warning
    assert skipped.startswith(f"skipped 1 file, first {tmp_path}/dns.log")
    logs.only(reject_kinds(*ALL_KINDS))
    with pytest.raises(SchemaMismatchError):
        list(logs)


def test_source_selection_keeps_protocol_logs(tmp_path):
    for path in ZEEK_LOGS:
        save(tmp_path, format_tsv(path), f"{path}.log")
    logs = read(tmp_path, protocol_records=True)
    logs.only(None)
    assert {batch.kind for batch in logs} == set(ALL_KINDS)


def test_partitions_give_each_kind(tmp_path):
    save(tmp_path, MIXED_LOGS["zeek-json"])
    (partition,) = partition_logs(logs := read(tmp_path, protocol_records=True))
    batches = partition.read(reject_kinds(), report := ReadReport())
    assert [batch.kind for batch in batches] == ALL_KINDS
    assert report.merge_into(logs)
    logs.only(reject_kinds("flows"))
    list(partition.read(reject_kinds("flows"), report := ReadReport()))
    assert not report.merge_into(logs)
    assert [batch.kind for batch in partition.read_locally(logs)] == ALL_KINDS[:-1]
