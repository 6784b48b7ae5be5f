"""Mapping of a table's rows to a batch of flows."""

from collections.abc import Sequence
from dataclasses import replace
from math import isfinite

import polars as pl

from keenwatch.items import OPEN_FLOWS, ORIGIN_SCHEMAS, Batch
from keenwatch.readers.flows import cells
from keenwatch.readers.flows.sensor import IS_PARSED_COLUMN, LINE_COLUMN, TIME_COLUMN
from keenwatch.readers.flows.table_schema import TableSchema
from keenwatch.readers.flows.timestamps import parse_timestamps
from keenwatch.readers.format import ParseResult, State
from keenwatch.readers.labels import merge_labels, normalize_label

_ORIGIN = pl.Schema(ORIGIN_SCHEMAS["flows"])
_MEASUREMENTS = pl.selectors.float() - pl.selectors.by_name("time")


def map_flows(
    source: str, schema: TableSchema, rows: pl.DataFrame, unreadable_lines: Sequence[int]
) -> ParseResult:
    """Map `rows`, which have `LINE_COLUMN` and `schema.dtypes`, with numbers possibly as strings.

    `unreadable_lines` are the lines that gave no row.
    """
    rows, invalid_lines = _filter_flows(schema, _normalize_columns(schema, rows))
    lines = [*unreadable_lines, *invalid_lines]
    batch = _build_batch(source, schema, rows) if len(rows) else None
    return ParseResult(batch, State(), len(lines), min(lines, default=None))


def map_open_flows(
    source: str, schema: TableSchema, rows: pl.DataFrame, unreadable_lines: Sequence[int]
) -> ParseResult:
    """Like `map_flows`, for Zeek's connections that were still open. It gives a protocol batch."""
    rows = rows.with_columns(path=pl.lit(None, pl.String))  # The sensor skips them by their path.
    result = map_flows(source, schema, rows, unreadable_lines)
    batches = (replace(result.batch, kind=OPEN_FLOWS),) if result.batch else ()
    return replace(result, batch=None, protocol_batches=batches)


def _normalize_columns(schema: TableSchema, rows: pl.DataFrame) -> pl.DataFrame:
    """Give every column that the sensor uses its type and its canonical values."""
    sensor = schema.sensor
    normalizers = sensor.normalizers | dict.fromkeys(
        schema.label_columns, lambda label: normalize_label(sensor.extract_label(label))
    )
    columns: dict[str, pl.Series | pl.Expr] = {
        name: pl.lit(None, pl.Float64 if name in sensor.numeric else pl.String)
        for name in sensor.columns - set(schema.dtypes)
    }
    is_parsed = pl.repeat(True, len(rows), eager=True)
    for column in rows.select(pl.col(pl.String)):
        if column.name in sensor.numeric:
            strings = cells.clean_strings(column)
            columns[column.name] = numbers = cells.parse_numbers(strings, schema.decimal_comma)
            is_parsed &= numbers.is_not_null() | strings.is_null()
        elif column.name in sensor.identifiers:
            columns[column.name] = cells.clean_strings(column)
        elif column.name not in (*sensor.time_columns, *schema.time_columns):
            columns[column.name] = cells.clean_categories(column, normalizers.get(column.name))
    columns |= {TIME_COLUMN: pl.lit(None, pl.Float64), IS_PARSED_COLUMN: is_parsed}
    if schema.time_columns:
        times = schema.get_timestamps(rows)
        columns[TIME_COLUMN] = parse_timestamps(times, schema.day_first, schema.decimal_comma)
    rows = rows.with_columns(**columns)
    return rows.with_columns(**schema.derivations) if schema.derivations else rows


def _filter_flows(schema: TableSchema, rows: pl.DataFrame) -> tuple[pl.DataFrame, list[int]]:
    """Return the valid flows and the lines of invalid ones. Blanks and non-flows are neither."""
    is_flow, is_parsed = schema.sensor.is_flow, pl.col(IS_PARSED_COLUMN)
    names = [name for name in schema.dtypes if name not in schema.time_columns]
    if all(rows[name].has_nulls() for name in names):
        is_flow &= pl.any_horizontal(~is_parsed, pl.col(names).is_not_null())
    is_valid, dst = is_parsed & schema.sensor.is_complete, schema.sensor.mapping.get("dst")
    if schema.time_columns and dst is not None and dst.meta.output_name() in schema.dtypes:
        is_valid &= dst.is_not_null() | pl.col(TIME_COLUMN).is_not_null()  # Totals have neither.
    valid, invalid = rows.select(valid=is_flow & is_valid, invalid=is_flow & ~is_valid)
    return rows if valid.all() else rows.filter(valid), rows[LINE_COLUMN].filter(invalid).to_list()


def _build_batch(source: str, schema: TableSchema, rows: pl.DataFrame) -> Batch:
    columns = dict.fromkeys(_ORIGIN, pl.lit(None)) | schema.mapping
    columns |= {"source": pl.lit(source), "line": pl.col(LINE_COLUMN), "time": pl.col(TIME_COLUMN)}
    if labels := [pl.col(name) for name in schema.label_columns]:
        columns["label"] = merge_labels(*labels) if len(labels) > 1 else labels[0]
    flows = rows.select(**columns).cast(_ORIGIN, strict=False)
    if flows["item"].has_nulls():
        flows = flows.with_columns(pl.col("item").fill_null(pl.col("line").cast(pl.String)))
    flows = flows.with_columns(_MEASUREMENTS.cast(pl.Float32))
    # Few columns contain a NaN or an infinity, and a sum finds them quickly.
    sums = flows.select(_MEASUREMENTS.sum()).to_dicts()
    nonfinite = pl.col([name for row in sums for name, total in row.items() if not isfinite(total)])
    flows = flows.with_columns(pl.when(nonfinite.is_finite()).then(nonfinite).name.keep())
    return Batch("flows", schema.sensor.name, flows)
