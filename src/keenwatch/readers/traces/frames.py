"""Traces that are already in a data frame, one in each row."""

import polars as pl

from keenwatch.items import TRACE_SCHEMA, Batch
from keenwatch.readers.errors import InvalidColumnError, MalformedRecordError
from keenwatch.readers.labels import normalize_label
from keenwatch.readers.traces.names import ALIASES, CALL_NAMES, CALL_NUMBERS


def read_trace_frame(frame: pl.DataFrame, source: str) -> Batch:
    """Make each row an item, without segmentation. `calls` holds lists of names or numbers.

    The other columns of `TRACE_SCHEMA`, such as `label`, `program` and `time`, are kept.
    """
    dtype = frame.schema.get("calls")
    if (
        not isinstance(dtype, pl.List | pl.Array)
        or dtype.inner.is_nested()
        or dtype.inner.is_float()
    ):
        message = "traces need a column 'calls' that holds lists of names or integers"
        raise InvalidColumnError(message, source, column="calls")
    calls = frame["calls"].cast(TRACE_SCHEMA["calls"]).list.drop_nulls()
    if len(empty_rows := (calls.list.len().fill_null(0) == 0).arg_true() + 1):
        raise MalformedRecordError(f"row {empty_rows[0]} has no calls", source, row=empty_rows[0])
    has_numbers = calls.explode().unique().str.contains(r"^\d+$").all()

    row = pl.int_range(1, pl.len() + 1)
    columns = {"source": pl.lit(source), "item": row, "line": row}
    columns |= {name: pl.col(name) for name in TRACE_SCHEMA if name in frame}
    if isinstance(frame.schema.get("time"), pl.Datetime | pl.Date):
        columns["time"] = pl.col("time").dt.epoch("us") / 1e6
    if "label" in frame:
        columns["label"] = normalize_label(pl.col("label").cast(pl.String))
    columns["calls"] = pl.lit(calls).list.eval(pl.element().replace(ALIASES))
    for name, dtype in TRACE_SCHEMA.items():
        try:
            frame = frame.with_columns(columns.get(name, pl.lit(None)).cast(dtype).alias(name))
        except pl.exceptions.InvalidOperationError:
            message = f"column '{name}' cannot be read as {dtype}"
            raise InvalidColumnError(message, source, column=name) from None
    return Batch("traces", CALL_NUMBERS if has_numbers else CALL_NAMES, frame.select(*TRACE_SCHEMA))
