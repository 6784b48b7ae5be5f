"""The University of New Mexico's traces: a PID and a call number on each line."""

import re

import numpy as np
import polars as pl

from keenwatch.arrays import ByteArray, IndexArray
from keenwatch.kernels import compile_kernel
from keenwatch.readers.format import Chunk, Format, ParseResult, State
from keenwatch.readers.traces.clock import IDLE_TIMEOUT_SECONDS
from keenwatch.readers.traces.names import CALL_NUMBERS
from keenwatch.readers.traces.segments import segment_events

_ROW = re.compile(r"\s*[0-9]{1,9}[ \t]+[0-9]{1,6}\s*")
_FIRST_ROW = re.compile(r"[0-9\s]+$|\s*(?i:#|pid)")  # Any other header indicates a table.
_MAX_PID, _MAX_CALL = 10**9, 10**6
_NEWLINE, _SPACE, _ZERO, _NINE = b"\n 09"


def _detect_format(head: str) -> bool:
    rows = [row for row in head[:2000].split("\n") if row.strip()]
    match_count = sum(bool(_ROW.fullmatch(row)) for row in rows)
    return match_count >= max(len(rows) / 2, 2) and bool(_FIRST_ROW.match(rows[0]))


def _parse_chunk(chunk: Chunk, state: State) -> ParseResult:
    data, line_count = np.frombuffer(chunk.data + b"\n", np.uint8), chunk.data.count(b"\n") + 1
    line, pid, call, unreadable_lines = _scan_rows(data, line_count, chunk.first_line)
    names = pl.int_range(call.max(initial=0) + 1, eager=True).cast(pl.String)
    events = pl.DataFrame({"line": line, "process": pid, "pid": pid, "call": names.gather(call)})
    return segment_events(CALL_NUMBERS, events, chunk, state, pl.Series(unreadable_lines))


@compile_kernel
def _scan_rows(data: ByteArray, line_count: int, line: int) -> tuple[IndexArray, ...]:
    """Return each row's line, PID and call, and the lines that are neither rows nor blank.

    A CSV reader cannot parse mixed tabs and runs of spaces, and a regex is five times slower.
    """
    lines, pids, calls, bad_lines = np.empty((4, line_count), np.int64)
    row_count = bad_count = field_count = previous = value = 0
    in_field, is_valid = False, True
    for byte in data:
        if _ZERO <= byte <= _NINE:
            if not in_field:
                previous, value, field_count, in_field = value, 0, field_count + 1, True
            value = min(value * 10 + (byte - _ZERO), _MAX_PID)
            continue
        in_field, is_valid = False, is_valid and byte <= _SPACE
        if byte == _NEWLINE:
            if is_valid and field_count == 2 and previous < _MAX_PID and value < _MAX_CALL:
                lines[row_count], pids[row_count], calls[row_count] = line, previous, value
                row_count += 1
            elif field_count or not is_valid:
                bad_lines[bad_count] = line
                bad_count += 1
            line, field_count, is_valid = line + 1, 0, True
    return lines[:row_count], pids[:row_count], calls[:row_count], bad_lines[:bad_count]


FORMAT = Format("unm", _detect_format, _parse_chunk, IDLE_TIMEOUT_SECONDS, has_fixed_schema=True)
