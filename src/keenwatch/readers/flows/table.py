"""Any table with a header, separated by commas, tabs, semicolons or vertical bars."""

import csv
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import msgspec
import numpy as np
import polars as pl

from keenwatch.arrays import BoolArray
from keenwatch.readers.errors import InvalidColumnError, UnknownFormatError
from keenwatch.readers.flows.cells import TOTAL_PATTERN, normalize_name
from keenwatch.readers.flows.delimited import partition_lines, read_columns, read_csv
from keenwatch.readers.flows.lines import Lines
from keenwatch.readers.flows.mapping import map_flows
from keenwatch.readers.flows.multiline_fields import join_multiline_rows, redact_row
from keenwatch.readers.flows.sensor import LINE_COLUMN
from keenwatch.readers.flows.sensors import nfdump
from keenwatch.readers.flows.table_schema import (
    TableSchema,
    check_column_count,
    detect_sensor,
    infer_schema,
    parse_header,
)
from keenwatch.readers.format import Chunk, Format, ParseResult, State, decode_head
from keenwatch.records import Record

SEPARATORS = ",\t;|"
MAX_HEADER_LINE = 20  # Title lines may precede the header.

Header = tuple[int, str, list[str]]  # Its line number (0 if it is implicit), separator and cells.

_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_SHORT_NAME = re.compile(r"\w[\w./-]*( [\w./()-]+){0,3}")
_LOG_SYNTAX = re.compile(r"\d:\d\d:\d\d|\) += |audit\(|\.\.\.>")  # Never part of a column name.
_RULE = re.compile(r"[-=+|:\s]*(---|===)[-=+|:\s]*")  # Next to the header of a printed report.
_TOTAL_ROW = rf'^[\s,;|"]*{TOTAL_PATTERN}[ "]*[,;|\t]'
_BLANK_ROW = r'[\s,;|"]*|#.*'


class _TableState(Record):
    header_line: int = msgspec.field(name="header_line")
    separator: str = msgspec.field(name="separator")
    header: list[str] = msgspec.field(name="header")
    schema: TableSchema = msgspec.field(name="schema")
    # The start of an unfinished multi-line row, decoded as Latin-1.
    partial_row: str = msgspec.field(name="partial_row", default="")


def create_format(name: str, find_header: Callable[[str], Header | None], message: str) -> Format:
    """Return a delimited format. `message` is the error if `find_header` returns None."""

    def parse_chunk(chunk: Chunk, state: State) -> ParseResult:
        if state.facts:
            return _parse_rows(chunk, msgspec.convert(state.facts, _TableState))
        head = decode_head(chunk.data)
        if (header := find_header(head)) is None:
            raise UnknownFormatError(message)
        return _parse_rows(chunk, _infer_state(head, *header))

    return Format(name, lambda head: find_header(head) is not None, parse_chunk)


def split_cells(line: str, separator: str) -> list[str]:
    """Return a line's cells, or no cells if it is not valid CSV."""
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator))]
    except csv.Error:
        return []


def is_header_only(head: str) -> bool:
    """Return whether `head` is one line of column names, whose rows may be written later."""
    line = head.strip()
    separators = [] if "\n" in line else [sep for sep in SEPARATORS if sep in line]
    rows = (sep.join("0" * len(split_cells(line, sep))) for sep in separators)
    return any(find_header(f"{line}\n{row}\n") for row in rows)


@lru_cache(maxsize=1)  # Detection and the first chunk pass the same head.
def find_header(head: str) -> Header | None:
    """Return the first line with the most names that is above the rows of a table."""
    line_count = 3 * MAX_HEADER_LINE
    sample = Lines.from_bytes("\n".join(head.split("\n", line_count)[:line_count]).encode(), 1)
    candidates = []
    for separator in (separator for separator in SEPARATORS if separator.encode() in sample.data):
        joined, _ = join_multiline_rows(sample, sample, separator)
        lines = joined.data.decode().split("\n")
        rows = [split_cells(line, separator) if separator in line else [] for line in lines]
        if not head.startswith(("{", "[")):  # The rows of a very wide table start past `head`.
            check_column_count(len(rows[0]) or lines[0].count(separator))
        widths = Counter(len(row) for row in rows if any(row))
        for index, row in enumerate(rows[:MAX_HEADER_LINE]):
            names = [cell for cell in row if cell]
            if len(names) < 2 or any(map(_NUMBER.fullmatch, names)):
                continue
            if lines[index].startswith(("{", "[")) or _LOG_SYNTAX.search(lines[index]):
                continue
            below = (
                cell for other in rows[index + 1 :] if len(other) == len(row) for cell in other
            )
            is_common_width = 2 * widths[len(row)] >= max(widths.values())
            is_report = any(map(_RULE.fullmatch, lines[max(index - 1, 0) : index + 2]))
            is_table = (is_common_width and not is_report) and (
                any(map(_NUMBER.fullmatch, below)) or _is_text_table(lines, rows, index, separator)
            )
            if is_table or detect_sensor(row):
                candidates.append((len(names), -int(joined.numbers[index]), separator, row))
    if not candidates:
        return None
    _, negated_line, separator, row = max(candidates)
    return -negated_line, separator, row


def _is_text_table(lines: list[str], rows: list[list[str]], index: int, separator: str) -> bool:
    """Distinguish a table without numbers, whose header is at `index`, from prose and code."""
    header = rows[index]
    body = [row for row in rows[index + 1 :] if len(row) == len(header) and row != header]
    return (
        all(_SHORT_NAME.fullmatch(name) for name in header if name)
        and f"{separator} " not in lines[index]
        and not any(len(row) == len(header) and all(row) for row in rows[:index])
        and len(body) >= max(0.8 * sum(bool(line.strip()) for line in lines[index + 1 :]), 2)
        and not any(name and row[i] == name for row in body for i, name in enumerate(header))
    )


def _infer_state(head: str, header_line: int, separator: str, header: list[str]) -> _TableState:
    state = _TableState(header_line, separator, header, parse_header(header))
    lines, _, _ = _split_rows(Lines.from_bytes(head.encode(), 1), state, is_last=True)
    names = state.schema.names
    dtypes = {name: pl.String() for name in names if name}
    sample = read_csv(lines, separator, names, dtypes, quoted=True).drop(LINE_COLUMN)
    is_header = [pl.col(n).str.strip_chars() == h for n, h in zip(names, header, strict=True) if n]
    schema = infer_schema(state.schema, sample.remove(*is_header), separator)
    return msgspec.structs.replace(state, schema=schema)


def _parse_rows(chunk: Chunk, state: _TableState) -> ParseResult:
    schema, partial_row = state.schema, state.partial_row.encode("latin-1")
    lines = Lines.from_bytes(partial_row + chunk.data, chunk.first_line - partial_row.count(b"\n"))
    valid, rejected, partial_row = _split_rows(lines, state, chunk.is_last)
    rows = read_columns(valid, state.separator, schema, quoted=True)
    # A repeated header cannot be present if a numeric column was parsed.
    if rows.drop(LINE_COLUMN).schema != schema.dtypes or pl.Float64 not in schema.dtypes.values():
        rows = rows.filter(~_find_repeated_headers(valid, state))
    blank = f"{_BLANK_ROW}|{nfdump.SUMMARY}" if schema.sensor_key == "nfdump" else _BLANK_ROW
    unreadable_lines = [line for lines in rejected for line in lines.find_nonblank(blank)]
    result = map_flows(chunk.source, schema, rows, unreadable_lines)
    redacted_row = partial_row and redact_row(partial_row, state.separator, schema)
    state = msgspec.structs.replace(state, partial_row=partial_row.decode("latin-1"))
    redacted = {"partial_row": redacted_row.decode("latin-1")}
    return replace(result, state=State(msgspec.to_builtins(state), redacted_facts=redacted))


def _split_rows(
    lines: Lines, state: _TableState, is_last: bool
) -> tuple[Lines, list[Lines], bytes]:
    """Return the valid rows, the other lines, and a partial row that the next chunk may finish."""
    separator, width, partial_row = state.separator, len(state.header), b""
    valid, invalid = partition_lines(lines, separator, width, quoted=True)
    joined, partial_line = join_multiline_rows(lines, invalid, separator)
    if partial_line and not is_last:
        partial_row = lines.filter(lines.numbers >= partial_line).data
        joined = joined.filter(joined.numbers < partial_line)
    if len(joined.ends) < len(lines.ends):
        valid, invalid = partition_lines(joined, separator, width, quoted=True)
    valid, invalid = (part.filter(part.numbers > state.header_line) for part in (valid, invalid))
    is_total = _find_total_rows(valid)
    return valid.filter(~is_total), [invalid, valid.filter(is_total)], partial_row


def _find_total_rows(lines: Lines) -> BoolArray:
    """In most logs every row starts with a digit, so no search is needed."""
    starts = lines.ends - np.diff(lines.ends, prepend=0)
    if np.frombuffer(lines.data, np.uint8)[starts].tobytes().isdigit():
        return np.zeros(len(starts), np.bool_)
    return lines.to_series().str.contains(_TOTAL_ROW).to_numpy()


def _find_repeated_headers(lines: Lines, state: _TableState) -> pl.Series:
    """Return a mask of the headers that concatenating files leaves among the rows."""
    names, texts = [normalize_name(name) for name in state.header], lines.to_series()
    pattern = "(?i)" + max(names, key=len)[:50].replace("_", r"[\W_]+")
    headers = []
    for text in texts.filter(texts.str.contains(pattern)).unique(maintain_order=True):
        row = [normalize_name(cell) for cell in split_cells(text.lstrip("\ufeff"), state.separator)]
        if row == names:
            headers.append(text)
        elif len({*row} & {*names}) > len(names) / 2:
            line = int(lines.numbers[texts.index_of(text)])
            raise InvalidColumnError("the columns change here; split the file", line=line)
    return texts.is_in(headers)


FORMAT = create_format("table", find_header, "found no header of column names above rows")
