"""The common part of JSON logs that have one process event in each line."""

import re
from collections.abc import Callable

import polars as pl

from keenwatch.readers.errors import UnsupportedLogError
from keenwatch.readers.format import Chunk, Format, ParseResult, State, split_lines
from keenwatch.readers.process_keys import hash_hosts
from keenwatch.readers.processes.resolution import resolve_events

RECORD = pl.col("record")  # The JSON text of a line.


def get_field(*paths: str, within: pl.Expr = RECORD) -> pl.Expr:
    """Return the first of the JSONPaths, given without `$`, that has a non-empty value."""
    values = (within.str.json_path_match(f"${path}") for path in paths)
    return pl.coalesce(value.replace(["", "<NA>"], None) for value in values)


def get_integer(*paths: str, within: pl.Expr = RECORD) -> pl.Expr:
    return get_field(*paths, within=within).cast(pl.Int64, strict=False)


def parse_time(text: pl.Expr) -> pl.Expr:
    """Convert RFC 3339 to Unix seconds."""
    time = text.str.to_datetime("%+", time_unit="us", time_zone="UTC", strict=False)
    return time.dt.epoch("us") / 1e6


def define_format(
    name: str, signature: str, map_records: Callable[[pl.LazyFrame], pl.LazyFrame]
) -> Format:
    """Return the format whose `--format` name and sensor are `name`.

    Parameters
    ----------
    signature : str
        A regular expression that matches within a record of this format only.
    map_records : callable
        Adds `host`, `pid`, `parent_pid`, `operation` and other columns of `RAW_SCHEMA` to a frame
        with `RECORD`. A record with an operation and no `pid` is unreadable.
    """
    pattern = re.compile(signature)

    def detect_log(head: str) -> bool:
        lines = head.split("\n") if pattern.search(head) else []
        return any(line.lstrip().startswith("{") and pattern.search(line) for line in lines)

    def parse_chunk(chunk: Chunk, state: State) -> ParseResult:
        if not chunk.protocol_records:
            raise UnsupportedLogError(f"a {name} log has only process events, not flows or calls")
        lines = split_lines(chunk.data).str.strip_chars().to_frame("record")
        lines = lines.with_row_index("line", chunk.first_line).filter(RECORD != "")
        is_valid = RECORD.str.starts_with("{") & RECORD.str.json_path_match("$").is_not_null()
        events = map_records(lines.lazy().filter(is_valid)).collect()
        events = events.filter(pl.col("pid").is_not_null() | pl.col("operation").is_null())
        unreadable = lines["line"].filter(~lines["line"].is_in(events["line"].implode()))
        events = events.drop_nulls("pid").with_columns(boot=0)
        host_keys = hash_hosts(events)
        events = events.with_columns(
            process=host_keys ^ events["pid"], parent_process=host_keys ^ events["parent_pid"]
        )
        batches, state = resolve_events(name, chunk.source, events, state)
        first_line = unreadable[0] if len(unreadable) else None
        return ParseResult(None, state, len(unreadable), first_line, protocol_batches=batches)

    return Format(name, detect_log, parse_chunk, has_fixed_schema=True)
