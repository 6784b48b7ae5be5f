"""DNS queries from packet captures."""

import gzip
import struct
from pathlib import Path

import pytest
from readers.flow_samples import save
from readers.protocol_samples import (
    CLIENT,
    RESOLVER,
    SERVER,
    START_TIME,
    encode_dns,
    encode_ip,
    encode_pcap,
    encode_pcapng,
    make_lookup,
)

from keenwatch.errors import DependencyError
from keenwatch.items import DNS_QUERIES, DNS_QUERY_SCHEMA
from keenwatch.readers import read
from keenwatch.readers.flows import binary

COLUMNS = ("line", "src", "dst", "dst_port", "query", "query_type", "response_code", "addresses")
LOOKUP = (1, CLIENT, RESOLVER, 53, "www.example.org", "A", "NOERROR", [SERVER])
#: A link type, and the bytes before and after the EtherType.
LINK_HEADERS = {
    "Ethernet": (1, bytes(12), b""),
    "VLAN": (1, bytes(12) + b"\x81\0\0\5", b""),
    "two VLAN tags": (1, bytes(12) + b"\x88\xa8\0\5\x81\0\0\6", b""),
    "Linux cooked": (113, bytes(14), b""),
    "Linux cooked v2": (276, b"", bytes(18)),
}


@pytest.fixture
def read_capture(tmp_path, monkeypatch):
    """Read without NFStream."""
    monkeypatch.setattr(binary, "find_spec", lambda _: None)

    def read_rows(data):
        logs = read(path := save(tmp_path, data), protocol_records=True)
        (batch,) = logs
        assert (batch.sensor, batch.rows.schema) == ("nfstream", DNS_QUERY_SCHEMA)
        return batch.rows, logs.warnings[str(path)]

    return read_rows


@pytest.mark.parametrize("is_tcp", [False, True])
@pytest.mark.parametrize("hosts", [(CLIENT, RESOLVER), ("2001:db8::1", "2001:db8::53")])
def test_link_types_and_transports(read_capture, hosts, is_tcp):
    packets = make_lookup(hosts=hosts, is_tcp=is_tcp)
    ether_type = b"\x86\xdd" if ":" in hosts[0] else b"\x08\0"
    captures = [encode_pcap(packets)] + [
        encode_pcap([prefix + ether_type + suffix + packet for packet in packets], link_type)
        for link_type, prefix, suffix in LINK_HEADERS.values()
    ]
    for capture in captures:
        rows, warning = read_capture(capture)
        assert rows.select(COLUMNS).rows() == [(1, *hosts, *LOOKUP[3:])]
        assert warning.startswith("skipped its flows: a packet capture needs NFStream")


@pytest.mark.parametrize("order", "<>")
def test_file_formats(read_capture, order):
    request, response = make_lookup()
    interfaces = [(1, bytes(60)), (101, request), (113, bytes(14) + b"\x08\0" + response)]
    for data, seconds in [
        (gzip.compress(encode_pcap([request, response], order=order)), 0.25),
        (encode_pcap([request, response], order=order, magic=0xA1B23C4D), 0.00025),
        (encode_pcapng(interfaces, order), 1),
    ]:
        rows, _ = read_capture(data)
        assert rows.select("time", *COLUMNS[1:]).rows() == [(START_TIME + seconds, *LOOKUP[1:])]


def test_binary_names_stay_distinct_and_printable(read_capture):
    labels = [bytes([byte]) * 20 for byte in [*range(32), *range(127, 256)]]
    packets = [encode_ip(encode_dns(label + b".example.org", 65399)) for label in labels]
    rows, _ = read_capture(encode_pcap(packets))
    assert rows["query"].n_unique() == len(labels)
    assert all(name.isprintable() and len(name) == 32 for name in rows["query"])
    assert set(rows["query_type"]) == {"65399"}


def test_requests_are_joined_to_responses_within_the_timeout(read_capture):
    request, response = make_lookup()
    orphan = encode_ip(encode_dns(response_code=3, id=8), True)
    for interval, expected in [
        (1, [(1, None), (2, "NOERROR"), (3, "NXDOMAIN")]),
        (60, [(1, None), (2, None), (3, "NXDOMAIN"), (4, "NOERROR")]),
    ]:
        rows, _ = read_capture(encode_pcap([request, request, orphan, response], interval=interval))
        assert rows.select("line", "response_code").rows() == expected


def test_damage_is_reported(read_capture):
    request, response = make_lookup()
    icmp_header = request[:2] + struct.pack("!H4x2B2x", 28 + len(request), 64, 1) + request[12:20]
    unreachable = icmp_header + b"\3\3" + bytes(6) + request
    packets = [request, response[:-2], encode_ip(b"not DNS"), unreachable, request]
    rows, warning = read_capture(encode_pcap(packets)[:-5])
    assert rows.select(COLUMNS).rows() == [(*LOOKUP[:-1], [])]
    assert "cut off" in warning and "1 unreadable record, first on line 3" in warning


def test_a_capture_without_dns_needs_nfstream(read_capture):
    with pytest.raises(DependencyError):
        read_capture(Path(__file__).with_name("loopback.pcap").read_bytes())


def test_queries_precede_the_flows(tmp_path):
    pytest.importorskip("nfstream")
    path = save(tmp_path, encode_pcap([bytes(12) + b"\x08\0" + p for p in make_lookup()], 1))
    queries, flows = read(path, protocol_records=True)
    assert (queries.kind, flows.kind, queries.sensor) == (DNS_QUERIES, "flows", flows.sensor)
