"""Flows from typed columns: data frames, Parquet files and the flows of a capture."""

from collections.abc import Iterator

import polars as pl

from keenwatch.readers.errors import locate_errors
from keenwatch.readers.flows.cells import TOTAL_PATTERN
from keenwatch.readers.flows.mapping import map_flows
from keenwatch.readers.flows.sensor import IS_TOTAL_COLUMN, LINE_COLUMN
from keenwatch.readers.flows.table_schema import infer_schema, parse_header
from keenwatch.readers.format import ParseResult

_SAMPLE_ROWS = 2000
# The physical values of the year 5138, or of midnight.
_MAX_TICKS = {"ms": 1e14, "us": 1e17, "ns": 1e20, "Date": 1e11 / 86_400, "Time": 86_400e9 - 1}
_PANDAS_INDEX = "index_level_0"  # pandas saves its index as the last column.


def flatten_structs(table: pl.LazyFrame) -> pl.LazyFrame:
    """Unnest structs recursively, so that `flow: {start}` becomes `flow_start`."""
    while nested := [name for name, dtype in table.collect_schema().items() if dtype == pl.Struct]:
        table = table.unnest(nested, separator="_")
    return table


def read_flow_frame(
    source: str, table: pl.LazyFrame, batch_cells: int | None = None
) -> Iterator[ParseResult]:
    """Map a table at once, or about `batch_cells` cells at a time. Rows count as lines, from 1."""
    table = flatten_structs(table)
    table = table.drop(pl.selectors.nested() | pl.selectors.binary() | pl.selectors.object())
    dtypes = table.collect_schema()
    with locate_errors(source):
        schema = parse_header(dtypes.names())
        columns = zip(schema.names, dtypes.items(), strict=True)
        table = table.select(
            _convert_column(*column).alias(name) for name, column in columns if name
        )
        dtypes = table.collect_schema()
        table = table.with_columns(_is_total_row(dtypes).alias(IS_TOTAL_COLUMN))
        sample = table.head(_SAMPLE_ROWS).remove(IS_TOTAL_COLUMN).drop(IS_TOTAL_COLUMN)
        schema = infer_schema(schema, sample.cast(pl.String).collect())
    casts = pl.Schema({name: t for name, t in schema.dtypes.items() if dtypes[name] != pl.String})
    table = table.select(*schema.dtypes, IS_TOTAL_COLUMN).cast(casts).with_row_index(LINE_COLUMN, 1)
    batch_rows = batch_cells and max(1, batch_cells // len(schema.dtypes))
    for rows in table.collect_batches(chunk_size=batch_rows) if batch_rows else [table.collect()]:
        totals = rows[LINE_COLUMN].filter(rows[IS_TOTAL_COLUMN]).to_list()
        yield map_flows(source, schema, rows.remove(IS_TOTAL_COLUMN).drop(IS_TOTAL_COLUMN), totals)


def _is_total_row(dtypes: pl.Schema) -> pl.Expr:
    """Return whether a row's first non-null cell is a string such as `Total`."""
    names = sorted(dtypes, key=lambda name: name != _PANDAS_INDEX)
    first_string = next((name for name in names if dtypes[name] == pl.String), None)
    if first_string is None:
        return pl.lit(False)
    is_total = pl.col(first_string).str.contains(rf"^\s*{TOTAL_PATTERN}\s*$")
    nulls = [pl.col(name).is_null() for name in names[: names.index(first_string)]]
    return pl.all_horizontal(is_total, *nulls).fill_null(False)


def _convert_column(name: str, dtype: pl.DataType) -> pl.Expr:
    """Convert a column to numbers or strings."""
    column = pl.selectors.by_name(name).as_expr()
    if dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    if dtype.is_temporal():  # Polars panics when it formats a time that is out of range.
        max_ticks = _MAX_TICKS[getattr(dtype, "time_unit", str(dtype))]
        time = pl.when(column.to_physical().is_between(0, max_ticks)).then(column)
        return time.dt.to_string("iso:strict")
    return column if dtype.is_numeric() else column.cast(pl.String)
