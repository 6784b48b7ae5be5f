"""The question and the addresses of a DNS message (RFC 1035).

dpkt's parser rejects the binary labels and the private record types that tunnels use.
"""

import socket
import struct
from typing import NamedTuple

from keenwatch.readers.protocol_records.columns import BYTE_CHARACTERS

_HEADER = struct.Struct("!4H4x")  # The id, the flags, and the numbers of questions and answers.
_QUESTION = struct.Struct("!H2x")  # The type.
_RECORD = struct.Struct("!H6xH")  # The type, and the length of the data.
_ADDRESS_FAMILIES = {(1, 4): socket.AF_INET, (28, 16): socket.AF_INET6}  # By type and length.
_POINTER = 0xC0
_MAX_LABEL_BYTES, _MAX_NAME_BYTES = 63, 255


class DnsMessage(NamedTuple):
    id: int
    query: str
    query_type: int
    response_code: int | None  # None in a request.
    addresses: list[str]


def parse_message(data: bytes) -> DnsMessage | None:
    """Return None if the message has no question. Raise ValueError if it is malformed.

    A response that was cut off after its question gives the addresses that are complete.
    """
    try:
        id, flags, question_count, answer_count = _HEADER.unpack_from(data)
        if not question_count:
            return None
        if question_count > 1:  # See RFC 9619. Other protocols on port 53 fail here.
            raise ValueError(f"the DNS message has {question_count} questions, not one")
        name, offset = _read_question_name(data)
        (query_type,) = _QUESTION.unpack_from(data, offset)
    except (IndexError, struct.error) as error:
        raise ValueError("the DNS message ends inside its question") from error
    query = name.lower().decode("latin-1").translate(BYTE_CHARACTERS)
    if not flags & 0x8000:
        return DnsMessage(id, query, query_type, None, [])
    addresses = _read_addresses(data, offset + _QUESTION.size, answer_count)
    return DnsMessage(id, query, query_type, flags & 0xF, addresses)


def _read_question_name(data: bytes) -> tuple[bytes, int]:
    """Return the first name and the offset after it. No name precedes it, so it has no pointer."""
    labels, offset = [], _HEADER.size
    while length := data[offset]:
        if length > _MAX_LABEL_BYTES or offset + length > _HEADER.size + _MAX_NAME_BYTES:
            raise ValueError(f"the DNS label at offset {offset} has the invalid length {length}")
        labels.append(data[offset + 1 : offset + 1 + length])
        offset += 1 + length
    return b".".join(labels), offset + 1


def _skip_name(data: bytes, offset: int) -> int:
    while 0 < (length := data[offset]) < _POINTER:
        offset += 1 + length
    return offset + (2 if length else 1)


def _read_addresses(data: bytes, offset: int, answer_count: int) -> list[str]:
    addresses: list[str] = []
    try:
        for _ in range(answer_count):
            offset = _skip_name(data, offset)
            record_type, length = _RECORD.unpack_from(data, offset)
            offset += _RECORD.size + length
            if (family := _ADDRESS_FAMILIES.get((record_type, length))) and offset <= len(data):
                addresses.append(socket.inet_ntop(family, data[offset - length : offset]))
    except (IndexError, struct.error):
        pass  # The snapshot length or IP fragmentation cut the message off.
    return addresses
