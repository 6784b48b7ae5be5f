"""A fast path for directories such as ADFA-LD's, where one batch for each file is the main cost.

It accepts only files that `single_trace` reads as one valid item, and gives the same rows.
"""

import polars as pl

from keenwatch.items import MAX_SEGMENT_CALLS, TRACE_SCHEMA, Batch
from keenwatch.readers.files import decode_path
from keenwatch.readers.traces.names import CALL_NUMBERS

_MAX_FILE_BYTES = 1 << 15
# Maps a digit to `0`, a space to itself, and any other byte to NUL.
_BYTE_CLASSES = bytes(ord("0") if b in b"0123456789" else b if b == 32 else 0 for b in range(256))


def read_small_trace(file: str) -> str | None:
    """Return a file's one line of call numbers with single spaces, or None for other content."""
    try:
        with open(file, "rb", buffering=0) as stream:  # noqa: PTH123
            data = stream.read(_MAX_FILE_BYTES)
    except OSError:  # The general path reports the cause.
        return None
    line = data.rstrip()
    classes = line.translate(_BYTE_CLASSES)
    is_invalid = b"\0" in classes or b"  " in classes or b"0000000" in classes or line[:1] == b" "
    is_one_item = len(data) < _MAX_FILE_BYTES and 2 <= classes.count(b" ") < MAX_SEGMENT_CALLS
    return line.decode() if is_one_item and not is_invalid else None


def build_batch(traces: list[tuple[str, str]]) -> Batch:
    """Return one item for each pair of a file and its text."""
    rows = pl.DataFrame(schema=TRACE_SCHEMA).clear(len(traces))
    rows = rows.with_columns(
        source=pl.Series([decode_path(file) for file, _ in traces]),
        item=pl.lit("1"),
        line=pl.lit(1, pl.Int64),
        calls=pl.Series([text for _, text in traces]).str.split(" "),
    )
    return Batch("traces", CALL_NUMBERS, rows)
