"""DNS transactions from a packet capture, with each request joined to its response."""

import socket
import struct
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from keenwatch.readers.format import ParseResult, State
from keenwatch.readers.protocol_records.columns import DNS_PORT, build_dns_queries
from keenwatch.readers.protocol_records.dns_message import DnsMessage, parse_message
from keenwatch.readers.protocol_records.packets import DamagedCaptureError, Packet, read_packets

DAMAGE_WARNING = "the capture is cut off or damaged"
RESPONSE_TIMEOUT_SECONDS = 30.0
MAX_PENDING_TRANSACTIONS = 100_000  # Above this, the oldest one counts as unanswered.
BATCH_ROWS = 50_000

_PORT_BYTES = DNS_PORT.to_bytes(2)
_MAX_HEADER_BYTES = 256  # The ports of a packet lie within this prefix.
_RAW_LINK_TYPES = (12, 14, 101, 228, 229)
_ROW_SCHEMA = pl.Schema(
    {"line": pl.Int64(), "time": pl.Float64()}
    | dict.fromkeys(["src", "dst", "query"], pl.String())
    | dict.fromkeys(["query_type", "response_code"], pl.Int32())
    | {"addresses": pl.String()}  # Separated by spaces, which is faster to convert than lists.
)

_Endpoint = tuple[bytes, int]  # A packed address and a port.
_Key = tuple[_Endpoint, _Endpoint, int, str]  # The client, the server, the id and the name.


@dataclass(slots=True)
class _Transaction:
    key: _Key
    packet_number: int
    time: float
    message: DnsMessage  # The response, once there is one.


class _TransactionQueue:
    """Releases transactions in the order of their first packets."""

    def __init__(self) -> None:
        self.released: list[_Transaction] = []
        self._pending: deque[_Transaction] = deque()
        self._unanswered: dict[_Key, _Transaction] = {}

    def add_message(
        self, number: int, time: float, src: _Endpoint, dst: _Endpoint, message: DnsMessage
    ) -> None:
        """A response completes the latest matching request, or else is a transaction itself."""
        is_request = message.response_code is None
        key = (*((src, dst) if is_request else (dst, src)), message.id, message.query)
        if not is_request and (request := self._unanswered.pop(key, None)):
            request.message = message
        else:
            self._pending.append(_Transaction(key, number, time, message))
            if is_request:
                self._unanswered[key] = self._pending[-1]
        while self._pending and self._is_finished(self._pending[0], time):
            self._release_oldest()

    def release_all(self) -> None:
        while self._pending:
            self._release_oldest()

    def _is_finished(self, transaction: _Transaction, time: float) -> bool:
        return (
            self._unanswered.get(transaction.key) is not transaction
            or time - transaction.time > RESPONSE_TIMEOUT_SECONDS
            or len(self._pending) > MAX_PENDING_TRANSACTIONS
        )

    def _release_oldest(self) -> None:
        self.released.append(transaction := self._pending.popleft())
        if self._unanswered.get(transaction.key) is transaction:
            del self._unanswered[transaction.key]


def read_dns_queries(source: str, sensor: str, path: Path) -> Iterator[ParseResult]:
    """Yield the DNS traffic on port 53. Packets count as lines, from 1."""
    queue, unreadable_count, first_unreadable, warning = _TransactionQueue(), 0, None, None
    with path.open("rb") as file:
        try:
            for number, packet in enumerate(read_packets(file), 1):
                if packet.data.find(_PORT_BYTES, 0, _MAX_HEADER_BYTES) < 0:
                    continue
                try:
                    for src, dst, message in _parse_packet(packet):
                        queue.add_message(number, packet.time, src, dst, message)
                except ValueError:
                    unreadable_count += 1
                    first_unreadable = first_unreadable or number
                if len(queue.released) >= BATCH_ROWS:
                    yield _build_result(source, sensor, queue.released)
                    queue.released = []
        except DamagedCaptureError:
            warning = DAMAGE_WARNING
    queue.release_all()
    yield _build_result(source, sensor, queue.released)
    yield ParseResult(None, State(), unreadable_count, first_unreadable, warning)


@cache
def _load_link_decoders() -> dict[int, Any]:
    """Return dpkt's class for each link type that has a header."""
    import dpkt

    loopback = dict.fromkeys([0, 108], dpkt.loopback.Loopback)
    return loopback | {1: dpkt.ethernet.Ethernet, 113: dpkt.sll.SLL, 276: dpkt.sll2.SLL2}


def _parse_packet(packet: Packet) -> Iterator[tuple[_Endpoint, _Endpoint, DnsMessage]]:
    """Yield the source, the destination and each message. Raise ValueError for a malformed one."""
    import dpkt

    decode = _load_link_decoders().get(packet.link_type)
    if packet.link_type in _RAW_LINK_TYPES:
        decode = dpkt.ip6.IP6 if packet.data[0] >> 4 == 6 else dpkt.ip.IP
    if decode is None:
        return
    try:
        network = layer = decode(packet.data)
    # dpkt raises each of these for some malformed headers.
    except (dpkt.Error, struct.error, LookupError, AttributeError, RecursionError):
        return
    while isinstance(layer, dpkt.Packet) and not isinstance(layer, dpkt.udp.UDP | dpkt.tcp.TCP):
        if isinstance(layer, dpkt.icmp.ICMP | dpkt.icmp6.ICMP6):
            return  # An error quotes the packet that caused it.
        network, layer = layer, layer.data
    is_ip = isinstance(network, dpkt.ip.IP | dpkt.ip6.IP6) and isinstance(layer, dpkt.Packet)
    if not (is_ip and DNS_PORT in (layer.sport, layer.dport)):
        return
    src, dst = (network.src, layer.sport), (network.dst, layer.dport)
    if isinstance(layer, dpkt.udp.UDP):
        messages = [parse_message(layer.data)]
    else:
        messages = _parse_segment(layer.data)
    yield from ((src, dst, message) for message in messages if message)


def _parse_segment(data: bytes) -> list[DnsMessage | None]:
    """Streams are not reassembled, so a segment that continues a message is no error."""
    messages, offset = [], 0
    while (end := offset + 2 + int.from_bytes(data[offset : offset + 2])) <= len(data):
        try:
            messages.append(parse_message(data[offset + 2 : end]))
        except ValueError:
            break
        offset = end
    return messages


def _format_address(packed: bytes) -> str:
    return socket.inet_ntop(socket.AF_INET if len(packed) == 4 else socket.AF_INET6, packed)


def _build_result(source: str, sensor: str, transactions: list[_Transaction]) -> ParseResult:
    values = [
        (
            *(each.packet_number, each.time),
            *(_format_address(each.key[0][0]), _format_address(each.key[1][0])),
            *(each.message.query, each.message.query_type, each.message.response_code),
            " ".join(each.message.addresses),
        )
        for each in transactions
    ]
    rows = pl.DataFrame(values, _ROW_SCHEMA, orient="row").with_columns(
        pl.col("query_type", "response_code").cast(pl.String),
        pl.col("addresses").str.split(" "),
        item=pl.lit(None, pl.String),
        dst_port=pl.Series([str(each.key[1][1]) for each in transactions], dtype=pl.String),
    )
    return build_dns_queries(source, sensor, rows)
