"""Parsing of JSON lines into columns."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from keenwatch.readers.flows.frame import flatten_structs
from keenwatch.readers.flows.lines import Lines
from keenwatch.readers.flows.sensor import LINE_COLUMN
from keenwatch.readers.format import HEAD_BYTES

JsonSchema = dict[str, Any]  # The values are Polars types.

_MAX_WRAPPER_DEPTH = 5
_PREFIX = r'^[^{"]{0,200}'  # A syslog header, or Suricata's `prefix` option.
_AFTER_PREFIX = "+"  # Starts the path of a record whose line has a prefix.


def find_record_path(head: str, keys: Collection[str]) -> str | None:
    """Return the JSONPath of the first object with all `keys`, which a collector may wrap."""
    for line in head.split("\n", 20)[:20] if all(key in head for key in keys) else []:
        record = re.sub(_PREFIX, "", line)
        if path := _search_json(record, keys, "$", _MAX_WRAPPER_DEPTH):
            return path if record == line.lstrip() else _AFTER_PREFIX + path
    return None


def _search_json(value: Any, keys: Collection[str], path: str, depth: int) -> str | None:
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return None
    if not (depth and isinstance(value, dict)):
        return None
    if all(key in value for key in keys):
        return path
    names = (k for k in value if k.strip("@").replace("-", "_").replace(".", "_").isidentifier())
    paths = (_search_json(value[name], keys, f"{path}['{name}']", depth - 1) for name in names)
    return next(filter(None, paths), None)


def find_excluded_columns(
    lines: Lines, rows: pl.DataFrame, conditions: Mapping[str, pl.Expr]
) -> list[str]:
    """Return the columns that the log does not record, judged by the first `HEAD_BYTES` of `rows`.

    JSON omits unset keys, so a column is excluded only if no row has it although its condition,
    under which the sensor always sets it, holds for some row.
    """
    first_line = rows[LINE_COLUMN][0]
    ends = lines.ends[lines.numbers >= first_line]
    head = rows.filter(pl.col(LINE_COLUMN) < first_line + int((ends < ends[0] + HEAD_BYTES).sum()))
    return [
        name
        for name, is_expected in conditions.items()
        if not head[name].count() and head.select(is_expected.any()).item()
    ]


def read_json_columns(
    lines: Lines, schema: JsonSchema, path: str = "$"
) -> tuple[pl.DataFrame, list[int]]:
    """Return the flattened object at `path` in each line, and the lines that have no such object.

    If any line is invalid or any number needs normalising, all numbers stay strings.
    """
    if path == "$" and (rows := _read_ndjson(lines, schema, ignore_errors=False)) is not None:
        return rows, []
    # One invalid line fails Polars' reader, so each line is first re-serialised on its own.
    texts = lines.to_series()
    if path.startswith(_AFTER_PREFIX):
        texts, path = texts.str.replace(_PREFIX, ""), path.removeprefix(_AFTER_PREFIX)
    objects = texts.str.json_path_match(path)
    if path != "$":  # An event that was wrapped as a string has not been validated yet.
        objects = objects.str.json_path_match("$")
    is_valid = objects.str.starts_with("{").fill_null(False) & texts.str.contains(r"^\s*\{")
    valid = Lines.from_bytes(objects.filter(is_valid).str.join("\n").item().encode(), 0)
    valid = replace(valid, numbers=lines.numbers[is_valid.to_numpy()])
    if (rows := _read_ndjson(valid, _convert_to_strings(schema), ignore_errors=True)) is None:
        no_rows = pl.LazyFrame(schema=schema | {LINE_COLUMN: pl.Int64()})
        return flatten_structs(no_rows).collect(), lines.find_nonblank()
    return rows, lines.filter(~is_valid.to_numpy()).find_nonblank()


def _read_ndjson(lines: Lines, schema: JsonSchema, ignore_errors: bool) -> pl.DataFrame | None:
    if not lines.data.startswith(b"{"):
        return None
    try:
        table = pl.scan_ndjson(lines.data, schema=schema, ignore_errors=ignore_errors)
        rows = flatten_structs(table).collect()
    except (pl.exceptions.ComputeError, pl.exceptions.SchemaError):
        return None
    if rows.height != len(lines.numbers):  # Polars skipped blank lines.
        return None
    return rows.with_columns(pl.Series(LINE_COLUMN, lines.numbers))


def _convert_to_strings(schema: JsonSchema) -> JsonSchema:
    return {key: _convert_type(dtype) for key, dtype in schema.items()}


def _convert_type(dtype: Any) -> Any:
    if isinstance(dtype, pl.Struct):
        return pl.Struct(_convert_to_strings(dict(dtype.to_schema())))
    return pl.List(_convert_type(dtype.inner)) if isinstance(dtype, pl.List) else pl.String
