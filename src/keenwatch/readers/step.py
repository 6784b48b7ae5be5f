"""Incremental parsing, shared by files and live logs: bytes and a position in, items out."""

import codecs
import re
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from keenwatch.errors import EmptyInputError, LimitExceededError
from keenwatch.items import Batch
from keenwatch.readers import call_table, flows, traces
from keenwatch.readers.errors import (
    EncodingError,
    UnknownFormatError,
    UnsupportedLogError,
    locate_errors,
)
from keenwatch.readers.flows.table import is_header_only
from keenwatch.readers.format import HEAD_BYTES, Chunk, Format, decode_head, merge_results
from keenwatch.readers.position import Position
from keenwatch.readers.processes import auditbeat, falco, laurel, sysdig_json, tetragon, tracee
from keenwatch.readers.traces.text import remove_colours

MAX_LINE_BYTES = 16 << 20
MAX_CHUNK_LINES = 600_000  # Parsing takes a few hundred bytes for each line, however short.

_TABLES = (call_table.FORMAT, replace(flows.TABLE, parse=call_table.parse_any_table))
_PROCESS_LOGS = [
    module.FORMAT for module in (falco, tetragon, tracee, laurel, auditbeat, sysdig_json)
]
# The signatures of formats that have no reader.
_UNSUPPORTED_LOGS = {"Sysmon for Linux XML": r'<Provider Name="Linux-Sysmon"'}
# In detection order. A table is last because it has the least specific syntax.
FORMATS = {
    format.name: format for format in (*flows.FORMATS, *_PROCESS_LOGS, *traces.FORMATS, *_TABLES)
}


@dataclass(frozen=True)
class Step:
    """The result of `advance`. `batch` is None if no item was completed."""

    batch: Batch | None
    position: Position
    unreadable_count: int = 0
    first_unreadable_line: int | None = None
    protocol_batches: tuple[Batch, ...] = ()

    @property
    def batches(self) -> list[Batch]:
        """`protocol_batches`, then any `batch`."""
        return [*self.protocol_batches, *filter(None, [self.batch])]


def advance(
    source: str,
    data: bytes,
    position: Position,
    *,
    last: bool = False,
    idle: bool = False,
    protocol_records: bool = False,
) -> Step:
    r"""Parse the complete lines of `data`.

    Parameters
    ----------
    source : str
        The name of the log, for the `source` column and for errors.
    data : bytes
        The log's bytes from `position.offset` on. Those past the returned position were not
        consumed, and must be passed again.
    position : Position
        The position that the previous call returned, or `Position()` at the start.
    last : bool
        Whether the log ends with `data`.
    idle : bool
        Whether a live log has no more data for now. Unless `last` or `idle` is true, nothing is
        parsed until `HEAD_BYTES` are available for format detection.
    protocol_records : bool
        Whether to parse DNS queries, sessions and open flows too, into `Step.protocol_batches`.

    Examples
    --------
    >>> step = advance("log", b"proto,bytes\ntcp,60\nudp,", Position(), idle=True)
    >>> len(step.batch), step.position.offset
    (1, 19)
    """
    _check_line_lengths(source, data, position.line)
    start, end = 0, len(data) if last else data.rfind(b"\n") + 1
    if position.offset == 0:
        start = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
        if not last and (end - start < HEAD_BYTES and not (idle and data[start:end].strip())):
            return Step(None, position)
        _check_encoding(source, data[start : min(end, HEAD_BYTES)])
    elif not (end or last):
        return Step(None, position)

    lines, state, results = data[start:end], position.state, []
    is_newline = np.frombuffer(lines, np.uint8) == ord("\n")
    line_count, splits = int(np.count_nonzero(is_newline)), []
    if line_count > MAX_CHUNK_LINES:
        splits = (
            np.flatnonzero(is_newline)[MAX_CHUNK_LINES - 1 : -1 : MAX_CHUNK_LINES] + 1
        ).tolist()
    with locate_errors(source):
        name = position.format or detect_format(decode_head(lines), protocol_records).name
        format = FORMATS[name]
        for index, (begin, stop) in enumerate(pairwise([0, *splits, None])):
            line = position.line + index * MAX_CHUNK_LINES
            chunk = Chunk(source, lines[begin:stop], line, last and stop is None, protocol_records)
            results.append(format.parse(chunk, state))
            state = results[-1].state
    result = merge_results(results, state)
    position = Position(position.offset + end, position.line + line_count, format.name, state)
    return Step(
        result.batch,
        position,
        result.unreadable_count,
        result.first_unreadable_line,
        result.protocol_batches,
    )


def detect_format(head: str, protocol_records: bool = False) -> Format:
    plain_head = remove_colours(head.encode()).decode()
    for name, signature in _UNSUPPORTED_LOGS.items():
        if re.search(signature, plain_head.lstrip().partition("\n")[0]):
            raise UnsupportedLogError(f"{name} is not supported")
    for format in FORMATS.values():
        detect = format.detect_protocol_log if protocol_records else None
        if (detect or format.detect)(plain_head):
            return format
    if is_header_only(head):
        raise EmptyInputError("the table has a header but no rows")
    # The message quotes none of the text, because an unknown log may contain secrets.
    content = "other JSON" if head.lstrip().startswith(("{", "[")) else "other text"
    message = f"not a log of flows or system calls; it contains {content}"
    raise UnknownFormatError(message, content=content)


def _check_encoding(source: str, head: bytes) -> None:
    if not head.strip():
        raise EmptyInputError("the file is empty", source)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise EncodingError("the text is UTF-16; save it as UTF-8", source)
    if b"\0" in head[:1024]:
        raise UnknownFormatError(
            "the file is binary, but not a compressed log, Parquet or a capture", source
        )
    if b"\n" not in head and b"\r" in head.rstrip():
        raise EncodingError("lines end in a carriage return alone; save it with newlines", source)


def _check_line_lengths(source: str, data: bytes, first_line: int) -> None:
    start = 0
    while len(data) - start > MAX_LINE_BYTES:
        newline = data.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)
        if newline < 0:
            raise make_line_length_error(source, first_line + data.count(b"\n", 0, start))
        start = newline + 1


def make_line_length_error(source: str, line: int) -> LimitExceededError:
    message = f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
    return LimitExceededError(message, source, line, quantity="bytes", limit=MAX_LINE_BYTES)
