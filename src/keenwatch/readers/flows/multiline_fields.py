"""Quoted cells that contain newlines, as spreadsheets save them."""

import re

import numpy as np

from keenwatch.known_columns import is_known_measurement
from keenwatch.readers.flows.lines import Lines
from keenwatch.readers.flows.table_schema import TableSchema

MAX_ROW_BYTES = 1 << 16  # For a row that spans lines.

_LONG_NUMBER = re.compile(rb'[\s"]*\d{8,}[\s"]*')  # It may be an identifier.


def join_multiline_rows(lines: Lines, invalid: Lines, separator: str) -> tuple[Lines, int | None]:
    """Make each multi-line row one line. Also return the first line of an unfinished last row.

    Only the lines in `invalid` are joined, so that an unmatched quote never consumes a valid row.
    """
    if b'"' not in invalid.data:
        return lines, None
    delimiter = re.escape(separator.encode())
    cell = rb'(?:"(?:[^"]|"")*+"|[^"\n%s]*+)' % delimiter
    row = re.compile(rb"%s(?:%s%s)*+\r?\n" % (cell, delimiter, cell))
    data, ends_row = bytearray(lines.data), np.ones(len(lines.ends), np.bool_)
    bounds = [0, *lines.ends.tolist()]
    first, previous = None, -1  # Indices of the open row's first line and the last line seen.
    for index in np.searchsorted(lines.numbers, invalid.numbers).tolist():
        end = bounds[index + 1]
        if first is not None and (index != previous + 1 or end - bounds[first] > MAX_ROW_BYTES):
            first = None
        previous = index
        if data.count(b'"', bounds[index], end) % 2 == 0:
            continue
        if first is not None and row.fullmatch(lines.data, bounds[first], end):
            span = slice(bounds[first], end - 1)
            data[span] = data[span].replace(b"\r\n", b"  ").replace(b"\n", b" ")
            ends_row[first:index], first = False, None
        else:
            first = index
    joined = Lines(bytes(data), lines.ends[ends_row], lines.numbers[np.roll(ends_row, 1)])
    is_unfinished = first is not None and previous == len(ends_row) - 1
    return joined, int(lines.numbers[first]) if is_unfinished else None


def redact_row(partial_row: bytes, separator: str, schema: TableSchema) -> bytes:
    """Overwrite the values that must not be stored, keeping the row's structure."""
    delimiter = re.escape(separator.encode())
    parts = re.split(rb'((?:"[^"]*"?|[^"%s])++)' % delimiter, partial_row)
    unknown_numbers = {name for name in schema.numeric_columns if not is_known_measurement(name)}
    column = 0
    for index in range(1, len(parts), 2):  # Runs of separators alternate with cells.
        column += len(parts[index - 1])
        if column >= len(schema.names) or not schema.is_storable[column]:
            parts[index] = re.sub(rb'[^"\s#%s]' % delimiter, b"x", parts[index])
        elif schema.names[column] in unknown_numbers and _LONG_NUMBER.fullmatch(parts[index]):
            parts[index] = b"0"
    return b"".join(parts)
