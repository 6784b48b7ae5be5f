"""Convert the client's side of a DNS tunnel's packet capture into Zeek logs."""

import gzip
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

import dpkt

from benchmarks.hunt import zeek
from benchmarks.hunt.records import Endpoints, LogBuilder

CLIENT, RESOLVER = "192.168.0.30", "192.168.0.10"
ORIGINAL_DOMAIN = "example.attack"
DOMAIN = "cdn-relay7.net"  # Of equal length, so that names stay within 253 bytes.
TIME_FACTOR = 60  # A capture of a minute becomes an hour.
DNS_FLOW_TIMEOUT = 10
HEADER_BYTES = 12


@dataclass
class Transaction:
    time: float
    port: int
    query: bytes
    response: bytes = b""
    round_trip_time: float | None = None


def convert_capture(path: Path) -> zeek.Logs:
    """Return the conn and dns logs of `path`, with `DOMAIN` and `TIME_FACTOR` applied."""
    builder = LogBuilder(Random(path.name))
    for flow in _group_flows(_read_transactions(path)):
        duration = flow[-1].time - flow[0].time + (flow[-1].round_trip_time or 0)
        sizes = sum(len(t.query) for t in flow), sum(len(t.response) for t in flow)
        endpoints = Endpoints(CLIENT, RESOLVER, 53, "udp")
        key = builder.add_flow(flow[0].time, endpoints, duration, sizes, "dns", len(flow))
        for transaction in flow:
            name, query_type = _parse_question(transaction.query)
            builder.add_query(
                key | {"ts": transaction.time},
                name.replace(ORIGINAL_DOMAIN, DOMAIN),
                query_type,
                transaction.round_trip_time,
                transaction.response[3] & 0xF if transaction.response else None,
                *_parse_answer(transaction.response, query_type),
            )
    return builder.build_logs()


def _read_transactions(path: Path) -> list[Transaction]:
    with gzip.open(path) as file:
        packets = [(time, dpkt.sll.SLL(frame).data) for time, frame in dpkt.pcap.Reader(file)]
    start = packets[0][0]
    transactions, pending = [], {}
    for time, packet in packets:
        datagram = packet.data
        transaction_id = datagram.data[:2]
        if socket.inet_ntoa(packet.src) == CLIENT:
            scaled_time = start + (time - start) * TIME_FACTOR
            transactions.append(Transaction(scaled_time, datagram.sport, datagram.data))
            pending[datagram.sport, transaction_id] = time, transactions[-1]
        elif socket.inet_ntoa(packet.dst) == CLIENT and (datagram.dport, transaction_id) in pending:
            query_time, transaction = pending.pop((datagram.dport, transaction_id))
            transaction.response, transaction.round_trip_time = datagram.data, time - query_time
    return transactions


def _group_flows(transactions: list[Transaction]) -> Iterator[list[Transaction]]:
    flow = transactions[:1]
    for transaction in transactions[1:]:
        if transaction.port != flow[-1].port or transaction.time - flow[-1].time > DNS_FLOW_TIMEOUT:
            yield flow
            flow = []
        flow.append(transaction)
    yield flow


def _parse_question(message: bytes) -> tuple[str, int]:
    """Return the name and type. dpkt rejects iodine's names, which are not UTF-8."""
    labels, offset = [], HEADER_BYTES
    while length := message[offset]:
        labels.append(message[offset + 1 : offset + 1 + length])
        offset += 1 + length
    return _escape_bytes(b".".join(labels).lower()), int.from_bytes(message[offset + 1 :][:2])


def _parse_answer(message: bytes, query_type: int) -> tuple[str | None, float]:
    """Return the text and TTL of the first answer."""
    if not any(message[6:8]):  # ANCOUNT
        return None, 0
    if query_type == dpkt.dns.DNS_NULL:
        return f"<unknown type={query_type}>", 0
    record = dpkt.dns.DNS(message).an[0]
    if record.type == dpkt.dns.DNS_TXT:
        return " ".join(f"TXT {len(text)} {text}" for text in record.text), record.ttl
    name = record.mxname if record.type == dpkt.dns.DNS_MX else record.cname
    return name.replace(ORIGINAL_DOMAIN, DOMAIN), record.ttl


def _escape_bytes(text: bytes) -> str:
    return "".join(chr(byte) if 32 <= byte < 127 else f"\\x{byte:02x}" for byte in text)
