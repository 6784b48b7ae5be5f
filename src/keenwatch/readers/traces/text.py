"""Text parsing that the trace formats share."""

import re
from collections.abc import Callable

import polars as pl

from keenwatch.readers.format import Chunk, split_lines
from keenwatch.readers.traces.clock import MIN_EPOCH_SECONDS

_COLOUR_CODE = re.compile(rb"\x1b\[[0-9;]*m")


def read_lines(chunk: Chunk) -> pl.DataFrame:
    """Return the columns `text` and `line`, without ANSI colour codes."""
    rows = split_lines(remove_colours(chunk.data)).to_frame()
    return rows.with_columns(line=pl.int_range(pl.len()) + chunk.first_line)


def remove_colours(data: bytes) -> bytes:
    return _COLOUR_CODE.sub(b"", data) if b"\x1b" in data else data


def extract_groups(texts: pl.Series, *patterns: str) -> pl.DataFrame:
    """Return the named groups of the first pattern that each text matches.

    A pattern that never backtracks is several times faster, so one for the common case goes before
    the general one. A group that a pattern lacks is null.
    """
    groups = texts.str.extract_groups(patterns[0]).struct.unnest()
    if len(patterns) == 1:
        return groups
    misses = groups.select(pl.all_horizontal(pl.all().is_null())).to_series().arg_true()
    rest = extract_groups(texts.gather(misses), *patterns[1:])
    columns = (groups.get_column(c.name, default=c.clear(len(texts))) for c in rest)
    filled = [c.scatter(misses, rest[c.name]) if len(misses) else c for c in columns]
    return pl.DataFrame([*filled, *groups.drop(rest.columns, strict=False)])


def parse_seconds(stamps: pl.Series) -> pl.Series:
    """Parse Unix seconds or a time of day. A time relative to the previous event gives null."""
    numbers = stamps.cast(pl.Float64, strict=False)
    time = pl.when(numbers >= MIN_EPOCH_SECONDS).then(numbers)
    if numbers.null_count() == stamps.null_count():
        return pl.select(time).to_series()
    fields = (stamps.str.slice(start, length) for start, length in ((0, 2), (3, 2), (6, None)))
    hour, minute, second = (field.cast(pl.Float64, strict=False) for field in fields)
    time_of_day = hour * 3600 + minute * 60 + second
    return pl.select(time.when(numbers.is_null()).then(time_of_day)).to_series()


def map_distinct(texts: pl.Series, convert: Callable[[str], str]) -> pl.Series:
    """Map a low-cardinality column, calling `convert` once for each distinct value."""
    distinct = texts.drop_nulls().unique()
    return texts.replace(distinct, pl.Series(list(map(convert, distinct)), dtype=pl.String))
