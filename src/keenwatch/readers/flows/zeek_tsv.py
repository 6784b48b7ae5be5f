"""Zeek's TSV format. Directives describe the rows below them, and recur in concatenated files."""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl
from msgspec.structs import replace

from keenwatch.errors import InputError
from keenwatch.readers.errors import InvalidColumnError, UnsupportedLogError
from keenwatch.readers.files import STDIN
from keenwatch.readers.flows.cells import normalize_name
from keenwatch.readers.flows.delimited import partition_lines, read_columns, read_csv
from keenwatch.readers.flows.lines import Lines
from keenwatch.readers.flows.mapping import map_flows, map_open_flows
from keenwatch.readers.flows.sensors import zeek
from keenwatch.readers.flows.table_schema import check_column_count, parse_header
from keenwatch.readers.format import Chunk, Format, ParseResult, State, merge_results
from keenwatch.readers.protocol_records import zeek as protocol_logs

Header = dict[str, str]  # The values of the directives in `_DEFAULT_HEADER`, and others.

_FIRST_DIRECTIVE = re.compile(r"\s*#(separator |fields\t)")
_DIRECTIVES = re.compile(rb"(?:#.*\n?)+")
_COMMA_TIMESTAMP = re.compile(rb"\s*[0-9][^\t,]{9,20},[0-9]+\t")  # A spreadsheet saved the log.
_DEFAULT_HEADER = {"separator": "\t", "unset_field": "-", "path": "conn", "fields": ""}
_SET_SEPARATOR = ","  # The default, which a header omits.
_IOT23_SEPARATOR = "   "  # Between IoT-23's label columns.


def _parse_chunk(chunk: Chunk, state: State) -> ParseResult:
    header, line = _DEFAULT_HEADER | state.facts, chunk.first_line
    runs: list[tuple[Header, int, list[bytes]]] = []  # A header, its first line and its rows.
    for rows, directives in _split_sections(chunk.data):
        if rows and not rows.isspace() and not (runs and runs[-1][0] == header):
            runs.append((header, line, []))
        if runs:  # Directives become blank lines, which preserves the line numbers.
            runs[-1][2].extend([rows, b"\n" * directives.count(b"\n")])
        if directives:  # The lines of the last section need no counting.
            line += rows.count(b"\n") + directives.count(b"\n")
        for directive in directives.decode(errors="replace").split("\n"):
            header = _apply_directive(directive.rstrip("\r"), header)
    # Raising avoids reading a directory's other logs. Standard input may contain all of them.
    is_strict = chunk.source != STDIN
    if chunk.protocol_records:  # So may a file, if its first chunk has a usable one.
        is_strict &= chunk.first_line == 1 and all(_find_header_error(chunk, *r[:2]) for r in runs)
    return merge_results([_parse_rows(chunk, is_strict, *run) for run in runs], State(header))


def _split_sections(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each run of rows with the run of directives that follows it."""
    start = offset = 0
    while (offset := data.find(b"#", offset)) >= 0:
        is_line_start = offset == 0 or data[offset - 1] == ord("\n")
        if is_line_start and (directives := _DIRECTIVES.match(data, offset)):
            yield data[start:offset], directives[0]
            start = offset = directives.end()
        else:
            offset += 1
    yield data[start:], b""


def _apply_directive(directive: str, header: Header) -> Header:
    directive = directive.replace("#separator \\t", "#separator \\x09")
    if match := re.match(r"#separator (?:\\x([0-7][0-9a-fA-F])|([!-~]))", directive):
        return _DEFAULT_HEADER | {"separator": match[2] or chr(int(match[1], 16))}
    key, _, value = directive[1:].partition(header["separator"])
    if key in ("unset_field", "path", "fields", "set_separator"):
        value = value.rstrip(header["separator"])
    if key == "set_separator" and value not in ("", _SET_SEPARATOR):
        return header | {key: value}
    return header | {key: value} if key in _DEFAULT_HEADER and key != "separator" else header


def _split_fields(header: Header) -> list[str]:
    return header["fields"].replace(_IOT23_SEPARATOR, "\t").split(header["separator"])


def _find_protocol_log(chunk: Chunk, header: Header) -> protocol_logs.ProtocolLog | None:
    fields = _split_fields(header)
    if not chunk.protocol_records or "conn_state" in fields:
        return None
    return protocol_logs.find_log(header["path"], fields)


def _find_header_error(chunk: Chunk, header: Header, line: int) -> InputError | None:
    path, fields = header["path"], _split_fields(header)
    if log := _find_protocol_log(chunk, header):
        check_column_count(len(fields))
        required = {*protocol_logs.REQUIRED_FIELDS, *["query"] * (log is protocol_logs.DNS)}
        missing = ", ".join(sorted(required - set(map(normalize_name, fields))))
    else:
        missing = ", ".join(sorted(zeek.SENSOR.required - set(fields)))
        is_open = path in zeek.OPEN_CONNECTION_LOGS
        if (is_open and not chunk.protocol_records) or (missing and path != "conn"):
            message = f"not Zeek's connection log; this is its {path[:40]!r} log"
            return UnsupportedLogError(message, line=line, log=path[:40])
    message = f"Zeek's #fields line lacks {missing}"
    return InvalidColumnError(message, line=line, column=missing) if missing else None


def _strip_trailing_separators(lines: Lines, invalid: Lines, separator: str) -> Lines:
    """Remove a separator from the end of each line that is in `invalid`."""
    texts, is_invalid = lines.to_series(), pl.Series(np.isin(lines.numbers, invalid.numbers))
    texts = texts.str.strip_suffix(separator).zip_with(is_invalid, texts)
    return Lines.from_bytes((texts + "\n").str.join("").item().encode(), int(lines.numbers[0]))


def _parse_rows(
    chunk: Chunk, is_strict: bool, header: Header, first_line: int, parts: list[bytes]
) -> ParseResult:
    while not parts[-1] or parts[-1].isspace():  # A single part is joined without a copy.
        parts.pop()
    data, separator = b"".join(parts), header["separator"]
    if _IOT23_SEPARATOR in header["fields"]:
        data = data.replace(_IOT23_SEPARATOR.encode(), b"\t")
    lines = Lines.from_bytes(data, first_line)
    if error := _find_header_error(chunk, header, first_line):
        if header["fields"] and is_strict:
            raise error
        skipped = lines.find_nonblank()
        return ParseResult(None, State(), len(skipped), min(skipped, default=None))
    fields = _split_fields(header)
    valid, invalid = partition_lines(lines, separator, len(fields), quoted=False)
    if invalid.data.strip():
        lines = _strip_trailing_separators(lines, invalid, separator)
        valid, invalid = partition_lines(lines, separator, len(fields), quoted=False)
    unreadable_lines = invalid.find_nonblank()
    if log := _find_protocol_log(chunk, header):
        result = protocol_logs.map_records(chunk.source, log, _read_records(valid, header, log))
        losses = ParseResult(None, State(), len(unreadable_lines), min(unreadable_lines, default=0))
        return merge_results([result, losses], State())
    has_decimal_comma = separator == "\t" and bool(_COMMA_TIMESTAMP.match(data))
    schema = replace(parse_header(fields), decimal_comma=has_decimal_comma)
    rows = read_columns(valid, separator, schema, quoted=False, null=header["unset_field"])
    is_open = header["path"] in zeek.OPEN_CONNECTION_LOGS
    return (map_open_flows if is_open else map_flows)(chunk.source, schema, rows, unreadable_lines)


def _read_records(lines: Lines, header: Header, log: protocol_logs.ProtocolLog) -> pl.DataFrame:
    names = [normalize_name(field) for field in _split_fields(header)]
    names = [name if name not in names[:index] else "" for index, name in enumerate(names)]
    dtypes = {name: pl.String() for name in names if name in log.fields}
    rows = read_csv(lines, header["separator"], names, dtypes, False, header["unset_field"])
    set_separator = header.get("set_separator", _SET_SEPARATOR)
    return rows.with_columns(pl.col("^answers$").str.split(set_separator))


def _detect_format(head: str) -> bool:
    return bool(_FIRST_DIRECTIVE.match(head))


FORMAT = Format("zeek", _detect_format, _parse_chunk, detect_protocol_log=_detect_format)
