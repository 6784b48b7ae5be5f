"""Conversion of data frames to batches."""

from typing import Any

import polars as pl

from keenwatch.errors import EmptyInputError, InvalidArgumentError
from keenwatch.items import Batch
from keenwatch.readers.call_table import segment_call_rows
from keenwatch.readers.errors import MalformedRecordError
from keenwatch.readers.flows.frame import read_flow_frame
from keenwatch.readers.format import State, merge_results
from keenwatch.readers.traces.frames import read_trace_frame


def from_frame(frame: Any, source: str = "frame") -> Batch:
    """Convert a data frame to a batch.

    Parameters
    ----------
    frame : polars.DataFrame or pandas.DataFrame of shape (item_count, column_count)
        Traces if it has lists in a `calls` column or one call in each row, and flows otherwise.
    source : str
        The value of the `source` column, and the file name in errors.

    Examples
    --------
    >>> from_frame(pl.DataFrame({"Src IP": ["10.0.0.1"], "Bytes": [60]})).evidence
    ['bytes']
    """
    rows = frame if isinstance(frame, pl.DataFrame) else _convert_pandas(frame)
    if rows.is_empty():
        raise EmptyInputError("the frame has no rows", source)
    if "calls" in rows.columns and not rows["calls"].dtype.is_numeric():
        return read_trace_frame(rows, source)
    results = segment_call_rows(source, read_flow_frame(source, rows.lazy()))
    result = merge_results(list(results), State())
    if row := result.first_unreadable_line:  # Results must align with the frame's rows.
        raise MalformedRecordError(f"row {row} cannot be read as a flow", source, row=row)
    if not result.batch:
        raise EmptyInputError("the frame contains no flows", source)
    return result.batch


def _convert_pandas(frame: Any) -> pl.DataFrame:
    """Unlike `pl.from_pandas`, this needs no PyArrow, and accepts columns of mixed types."""
    if not hasattr(frame, "reset_index"):
        type_name = type(frame).__name__
        raise InvalidArgumentError(f"expected a Polars or pandas data frame, not {type_name}")
    if frame.index.dtype.kind == "M" and frame.index.name not in frame.columns:
        frame = frame.reset_index(names=frame.index.name or "time")
    columns: dict[str, pl.Series] = {}
    if frame.index.dtype.kind == "O":  # It is not a feature, but it may identify a row of totals.
        columns["__index_level_0__"] = pl.Series(list(map(str, frame.index)), dtype=pl.String)
    for name, column in frame.items():
        values = column.to_numpy()
        if values.dtype == object:
            values = column.astype(object).where(column.notna(), None).tolist()
        columns.setdefault(str(name), pl.Series(values, strict=False, nan_to_null=True))
    return pl.DataFrame(columns)
