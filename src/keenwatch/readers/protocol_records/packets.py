"""The packets of a pcap or pcapng file.

dpkt's own readers apply the first interface's link type and clock to all packets of a pcapng
file, and allocate whatever length a damaged record states.
"""

import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

PCAPNG_MAGIC = b"\n\r\r\n"

_MAX_RECORD_BYTES = 16 << 20
_NANOSECOND_MAGIC = 0xA1B23C4D
_INTERFACE_BLOCK, _PACKET_BLOCK = 1, 6
_RESOLUTION_OPTION, _OFFSET_OPTION = 9, 14


class Packet(NamedTuple):
    time: float
    link_type: int
    data: bytes


class _Interface(NamedTuple):
    link_type: int
    ticks_per_second: int
    offset_seconds: int


class DamagedCaptureError(Exception):
    """The remaining packets cannot be located."""


def read_packets(file: BinaryIO) -> Iterator[Packet]:
    """Yield the packets up to the file's end, or raise `DamagedCaptureError`."""
    is_pcapng = file.read(len(PCAPNG_MAGIC)) == PCAPNG_MAGIC
    file.seek(0)
    try:
        yield from _read_pcapng(file) if is_pcapng else _read_pcap(file)
    except (struct.error, IndexError) as error:
        raise DamagedCaptureError from error


def _read_exactly(file: BinaryIO, size: int) -> bytes:
    if not 0 <= size <= _MAX_RECORD_BYTES or len(data := file.read(size)) < size:
        raise DamagedCaptureError
    return data


def _read_pcap(file: BinaryIO) -> Iterator[Packet]:
    header = _read_exactly(file, 24)
    order = ">" if header[0] == 0xA1 else "<"
    magic, link_type = struct.unpack(f"{order}I16xI", header)
    link_type &= 0xFFFF  # The upper bits describe a frame check sequence.
    ticks_per_second = 1e9 if magic == _NANOSECOND_MAGIC else 1e6
    record = struct.Struct(f"{order}III4x")
    while header := file.read(record.size):
        seconds, ticks, size = record.unpack(header)
        yield Packet(seconds + ticks / ticks_per_second, link_type, _read_exactly(file, size))


def _read_pcapng(file: BinaryIO) -> Iterator[Packet]:
    order, interfaces = "<", list[_Interface]()
    while header := file.read(12):  # The type, the length, and the first word of the body.
        if header.startswith(PCAPNG_MAGIC):
            order, interfaces = ">" if header[8] == 0x1A else "<", []
        block_type, size = struct.unpack_from(f"{order}II", header)
        body = header[8:] + _read_exactly(file, size - len(header))
        if block_type == _INTERFACE_BLOCK:
            interfaces.append(_parse_interface(body[:-4], order))
        elif block_type == _PACKET_BLOCK:
            index, high, low, size = struct.unpack_from(f"{order}4I", body)
            link_type, ticks_per_second, offset_seconds = interfaces[index]
            time = offset_seconds + (high << 32 | low) / ticks_per_second
            yield Packet(time, link_type, body[20 : 20 + size])


def _parse_interface(body: bytes, order: str) -> _Interface:
    options, offset = {}, 8
    while offset < len(body):
        code, size = struct.unpack_from(f"{order}HH", body, offset)
        options[code] = body[offset + 4 : offset + 4 + size]
        offset += 4 + size + -size % 4
    resolution = options.get(_RESOLUTION_OPTION, b"\6")[0]
    return _Interface(
        struct.unpack_from(f"{order}H", body)[0],
        (2 if resolution & 0x80 else 10) ** (resolution & 0x7F),
        struct.unpack(f"{order}q", options.get(_OFFSET_OPTION, bytes(8)))[0],
    )
