import gzip
import io
import json
import struct
import sys
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from readers.flow_samples import (
    KDD_ROW,
    ZEEK_RECORDS,
    eve_event,
    get_content,
    get_first_row,
    json_lines,
    load,
    save,
    zeek_tsv,
)

from keenwatch.errors import (
    DependencyError,
    EmptyInputError,
)
from keenwatch.items import ORIGIN_SCHEMAS
from keenwatch.readers import from_frame, read
from keenwatch.readers.errors import (
    CorruptFileError,
    InvalidColumnError,
    UnsupportedLogError,
)
from keenwatch.readers.flows.sensors.kdd import NAMES

CAPTURE = Path(__file__).with_name("loopback.pcap")
COUNTS = ("duration", "src_bytes", "dst_bytes", "src_packets", "dst_packets")


def test_zeek_maps_to_the_flow_schema(tmp_path):
    batch, notes = load(save(tmp_path, zeek_tsv()))
    rows = batch.rows
    assert (batch.kind, batch.sensor, notes) == ("flows", "zeek", [])
    assert list(rows.schema.items())[:9] == list(ORIGIN_SCHEMAS["flows"].items())
    assert rows.row(0)[1:9] == ("Ca", 5, 1700000000.25, None, "10.0.0.1", 40001, "10.0.0.9", False)
    assert get_first_row(batch, "dst_port", "service", "state", "history") == (
        443,
        "ssl",
        "SF",
        "ShADadFf",
    )
    assert get_first_row(batch, *COUNTS) == (1.5, 300, 4000, 7, 6)
    assert rows["src_bytes", "service", "failed"].row(1) == (None, None, True)
    assert rows["src_port", "dst_port", "icmp_type", "icmp_code"].row(2) == (None, None, 3, 1)


def update_records(change):
    return [record | change(record) for record in ZEEK_RECORDS]


def to_parquet(records):
    pl.DataFrame(records).write_parquet(file := io.BytesIO())
    return file.getvalue()


ZEEK_FORMS = {
    "other directives": zeek_tsv(separator="|", unset="~"),
    "other columns": zeek_tsv([{"vlan": 7} | dict(reversed(r.items())) for r in ZEEK_RECORDS]),
    "json": json_lines(ZEEK_RECORDS),
    "milliseconds": json_lines(update_records(lambda r: {"ts": int(r["ts"] * 1000)})),
    "iso": json_lines(
        update_records(lambda r: {"ts": f"{pd.Timestamp(r['ts'], unit='s'):%FT%T.%fZ}"})
    ),
    "underscores": json_lines(ZEEK_RECORDS).replace('"id.', '"id_'),
    "numbers as text": json_lines(update_records(lambda r: {"orig_pkts": str(r["orig_pkts"])})),
    "mixed stream": json_lines(
        [{"ts": 1, "query": "a"}, *ZEEK_RECORDS, ZEEK_RECORDS[0] | {"_path": "open_conn"}]
    ),
    "csv": pl.DataFrame(ZEEK_RECORDS).write_csv(),
    "pandas csv": pd.DataFrame(ZEEK_RECORDS).to_csv(),
    "parquet": to_parquet(ZEEK_RECORDS),
    "gzipped parquet": gzip.compress(to_parquet(ZEEK_RECORDS)),
}


@pytest.mark.parametrize("form", ZEEK_FORMS)
def test_zeek_is_the_same_in_every_file_format(tmp_path, form):
    batch, notes = load(save(tmp_path, ZEEK_FORMS[form]))
    assert get_content(batch) == get_content(load(save(tmp_path, zeek_tsv()))[0])
    assert (batch.rows["item"].to_list(), notes) == (["Ca", "Cb", "Cc"], [])


def test_zeek_is_the_same_in_frames(tmp_path):
    expected = get_content(load(save(tmp_path, zeek_tsv()))[0])
    frame = pd.DataFrame(ZEEK_RECORDS).astype({"proto": "category", "orig_bytes": "UInt64"})
    frame["duration"] = pd.to_timedelta(frame["duration"], unit="s")
    frame.index = pd.to_datetime(frame.pop("ts"), unit="s", utc=True)
    assert get_content(from_frame(frame)) == expected
    assert get_content(from_frame(pl.DataFrame(ZEEK_RECORDS))) == expected


def test_joined_zeek_logs_follow_their_own_directives(tmp_path):
    older = [{k: v for k, v in r.items() if k != "history"} for r in ZEEK_RECORDS]
    text = zeek_tsv().replace("\t4320\n", "\n") + zeek_tsv(older, separator=",")
    batch, notes = load(save(tmp_path, text))
    assert batch.rows["line"].to_list() == [6, 7, 13, 14, 15]
    assert "history" not in batch.evidence
    assert notes == ["1 unreadable record, first on line 5"]


@pytest.mark.parametrize(
    ("name", "text", "error_class"),
    [
        ("log", zeek_tsv(path="open_conn"), UnsupportedLogError),
        ("open_conn.log", json_lines(ZEEK_RECORDS), UnsupportedLogError),
        ("log", zeek_tsv().replace("conn_state", "state"), InvalidColumnError),
    ],
    ids=["tsv", "json", "fields"],
)
def test_only_connection_logs_are_zeek_flows(tmp_path, name, text, error_class):
    with pytest.raises(error_class):
        load(save(tmp_path, text, name))


def test_iot23_separates_its_labels_with_spaces_and_the_detailed_one_names_the_attack(tmp_path):
    labels = iter(["-   Benign   From_benign", "-   Malicious   C&C", "(empty)   Malicious   -"])
    records = update_records(lambda _: {"tunnel_parents   label   detailed-label": next(labels)})
    batch, _ = load(save(tmp_path, zeek_tsv(records)))
    assert batch.rows["label"].to_list() == ["normal", "c&c", "malicious"]


def test_bad_json_lines_are_counted(tmp_path):
    a, b, c = json_lines(ZEEK_RECORDS).splitlines()
    lines = [a, "", b[:40] + c, "[1]", c.replace("84", '"many"'), "[" * 100_000, b]
    batch, notes = load(save(tmp_path, "\n".join(lines)))
    assert batch.rows["line"].to_list() == [1, 7]
    assert notes == ["4 unreadable records, first on line 3"]


WRAPPERS = {
    "plain": lambda event: event,
    "nested": lambda event: {"host": "a", "suricata": {"eve": event}},
    "as a string": lambda event: {"result": {"_raw": json.dumps(event)}},
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_suricata_gives_flow_events_only(tmp_path, wrapper):
    events = [
        *(eve_event(event_type=other) for other in ("alert", "netflow")),
        eve_event(),
        eve_event(proto="IPv6-ICMP", icmp_type=128, icmp_code=0, app_proto="failed"),
        eve_event(tcp={"tcp_flags_ts": "02", "tcp_flags_tc": "14"}),
    ]
    batch, notes = load(save(tmp_path, json_lines(map(WRAPPERS[wrapper], events))))
    assert (batch.sensor, notes) == ("suricata", [])
    assert get_first_row(batch, "item", "line", "time") == ("9007199254740993", 3, 1709287200.25)
    assert get_first_row(batch, *COUNTS) == (2.5, 400, 900, 4, 3)
    assert batch.rows["protocol", "dst_port", "icmp_type", "service", "failed"].rows() == [
        ("tcp", 80, None, "http", False),
        ("icmp", None, 128, None, False),
        ("tcp", 80, None, "http", True),
    ]
    assert not any("alerted" in name for name in batch.evidence)


def test_suricata_is_the_same_as_a_table(tmp_path):
    expected = get_content(load(save(tmp_path, json_lines([eve_event()])))[0])
    assert get_content(load(save(tmp_path, to_parquet([eve_event()])))[0]) == expected
    assert get_content(from_frame(pd.json_normalize([eve_event()]))) == expected


ARGUS = """\
StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,TotPkts,TotBytes,SrcBytes,SrcPkts,Label
2024/03/01 10:00:00.000000,0.5,man,0,0,,0,0,STA,0,0,0,0,
2024/03/01 10:00:00.500000,  2.0,  tcp,10.0.0.1,40001,   ->,10.0.0.9,80,FSPA_FSPA,9,900,400,5,flow=From-Normal-V1
2024/03/01 10:00:01.000000,0.0,tcp,10.0.0.1,40002,   ->,10.0.0.9,0x0017,S_RA,2,134,70,1,flow=From-Botnet-V1
2024/03/01 10:00:02.000000,0.0,icmp,10.0.0.1,0x0008,  <->,10.0.0.9,0x0a01,ECO,2,196,98,1,flow=Background-ICMP
"""  # noqa: E501


@pytest.mark.parametrize("separator", ",\t")
def test_argus(tmp_path, separator):
    batch, notes = load(save(tmp_path, ARGUS.replace(",", separator)))
    assert (batch.sensor, notes) == ("argus", [])
    assert get_first_row(batch, "time", "direction", *COUNTS) == (
        1709287200.5,
        "->",
        2,
        400,
        500,
        5,
        4,
    )
    assert batch.rows["protocol", "dst_port", "failed", "label"].rows() == [
        ("tcp", 80, False, "normal"),
        ("tcp", 23, True, "from-botnet-v1"),
        ("icmp", None, False, None),
    ]


def test_nfdump_old_and_new(tmp_path):
    old = (
        "ts,te,td,sa,da,sp,dp,pr,flg,ipkt,ibyt,opkt,obyt\n"
        "2024-03-01 10:00:00,2024-03-01 10:00:01,1.000,10.0.0.1,10.0.0.9,40001,22,TCP,......S.,"
        "2,120,0,0\nSummary\nflows,bytes,packets,avg_bps,avg_pps,avg_bpp\n1,120,2,960,2,60\n"
    )
    new = (
        "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,flags,packets,bytes,flows\n"
        "2024-03-01 10:00:00.000,1.000,6,10.0.0.1,40001,10.0.0.9,22,......S.,2,120,1\n"
    )
    batch, notes = load(save(tmp_path, old))
    assert (batch.sensor, len(batch), notes) == ("nfdump", 1, [])
    assert get_first_row(batch, "state", "failed", *COUNTS) == ("S", True, 1, 120, 0, 2, 0)
    assert get_content(load(save(tmp_path, new))[0]) == get_content(batch)


def test_nfstream(tmp_path):
    text = (
        "id,src_ip,src_mac,src_port,dst_ip,dst_port,protocol,bidirectional_first_seen_ms,"
        "bidirectional_duration_ms,src2dst_packets,src2dst_bytes,dst2src_packets,dst2src_bytes,"
        'application_name,user_agent\n7,"10.0.0.1","02:00:00:00:00:01",40001,"10.0.0.9",53,17,'
        '1709287200250,1500,2,150,0,0,"DNS","a, b"\n'
    )
    batch, _ = load(save(tmp_path, text))
    assert (batch.sensor, *get_first_row(batch, "item", "time")) == ("nfstream", "7", 1709287200.25)
    assert get_first_row(batch, "protocol", "service", "failed") == ("udp", "dns", True)
    assert get_first_row(batch, *COUNTS) == (1.5, 150, 0, 2, 0)


CIC_HEADERS = [
    " Source IP, Destination Port, Timestamp, Flow Duration, Total Fwd Packets, Total Backward "
    "Packets,Total Length of Fwd Packets, Total Length of Bwd Packets,Flow Bytes/s, Flow IAT Mean,"
    " Fwd Header Length, Fwd Header Length,Init_Win_bytes_forward,Fwd Avg Bytes/Bulk, Label",
    "Src IP,Dst Port,Timestamp,Flow Duration,Tot Fwd Pkts,Tot Bwd Pkts,TotLen Fwd Pkts,"
    "TotLen Bwd Pkts,Flow Byts/s,Flow IAT Mean,Fwd Header Len,Flow ID,Init Fwd Win Byts,"
    "Fwd Byts/b Avg,Label",
    "Src IP,Dst Port,Timestamp,Flow Duration,Total Fwd Packet,Total Bwd packets,Total Length of "
    "Fwd Packet,Total Length of Bwd Packet,Flow Bytes/s,Flow IAT Mean,Fwd Header Length,id,"
    "FWD Init Win Bytes,Fwd Bytes/Bulk Avg,Label",
]


@pytest.mark.parametrize("header", CIC_HEADERS, ids=["2017", "2018", "v4"])
def test_cicflowmeter_releases(tmp_path, header):
    row = "\n10.0.0.1,80,1/3/2024 10:00,500000,2,0,10,0,{},3.5,40,40,1024,8,BENIGN"
    rates = ["20.0", "Infinity", "NaN", ""]
    batch, notes = load(save(tmp_path, header + "".join(map(row.format, rates))))
    assert (batch.sensor, len(batch.evidence), notes) == ("cicflowmeter", 11, [])
    assert get_first_row(batch, "src", "time", "label", "failed") == (
        "10.0.0.1",
        1709287200,
        "normal",
        True,
    )
    assert get_first_row(batch, "dst_port", *COUNTS) == (80, 0.5, 10, 0, 2, 0)
    assert get_first_row(
        batch, "fwd_header_length", "fwd_init_win_bytes", "fwd_bulk_bytes_mean"
    ) == (
        40,
        1024,
        8,
    )
    assert batch.rows["flow_bytes_s"].to_list() == [20, None, None, None]


def test_kdd_nsl_kdd_and_a_table_with_their_names_agree(tmp_path):
    batch, _ = load(save(tmp_path, f"{KDD_ROW},smurf.\n"))
    assert (batch.sensor, batch.evidence) == ("table", sorted(NAMES))
    assert get_first_row(batch, "item", "label", "flag", "dst_bytes") == ("1", "smurf", "sf", 5450)
    header, row = [*NAMES, "class", "level"], [*KDD_ROW.split(","), "Smurf", "21"]
    for lines in ([row], [map(str, range(43)), row], [header, row], [header[::-1], row[::-1]]):
        text = "".join(",".join(line) + "\n" for line in lines)
        assert get_content(load(save(tmp_path, text))[0]) == get_content(batch)
    assert load(save(tmp_path, KDD_ROW))[0].rows["label"].to_list() == [None]


def test_a_capture_is_read_through_nfstream(tmp_path):
    """The capture has an HTTP request, a rejected connection and an unanswered datagram."""
    pytest.importorskip("nfstream")
    batch, notes = load(save(tmp_path, gzip.compress(CAPTURE.read_bytes())))
    assert notes == []
    assert (batch.sensor, get_first_row(batch, "service")) == ("nfstream", ("http",))
    assert batch.rows["dst_port", "protocol", "src_packets", "dst_packets", "failed"].rows() == [
        (47811, "tcp", 6, 4, False),
        (47812, "tcp", 1, 1, True),
        (47813, "udp", 1, 0, True),
    ]
    for size, error_class in ((10, CorruptFileError), (24, EmptyInputError)):
        with pytest.raises(error_class):
            load(save(tmp_path, CAPTURE.read_bytes()[:size]))


def test_a_truncated_capture_gives_a_note(tmp_path):
    pytest.importorskip("nfstream")
    batch, notes = load(save(tmp_path, CAPTURE.read_bytes()[:-5]))
    assert (len(batch), notes) == (2, ["the capture is cut off or damaged"])


def test_a_whole_pcapng_gives_no_note(tmp_path):
    pytest.importorskip("nfstream")

    def pack_block(kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack(f"<II{len(body)}sI", kind, len(body) + 12, body, len(body) + 12)

    pcap = CAPTURE.read_bytes()
    size, link = pcap[32:36], pcap[20:24]
    packet = pcap[40 : 40 + int.from_bytes(size, "little")]
    data = pack_block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1)) + pack_block(
        1, link + bytes(4)
    )
    data += pack_block(6, struct.pack("<III", 0, 400_000, 0) + size * 2 + packet) * 2
    assert load(save(tmp_path, data))[1] == []
    assert load(save(tmp_path, data[:-5]))[1] == ["the capture is cut off or damaged"]


def test_a_capture_without_the_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "nfstream", None)
    with pytest.raises(DependencyError):
        list(read(CAPTURE))
