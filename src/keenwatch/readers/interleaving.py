"""Reads a flow log together with its protocol logs, so that a join holds few records at a time."""

import math
from collections.abc import Iterable, Iterator
from typing import cast

import polars as pl

from keenwatch.items import Batch

MAX_OPEN_LOGS = 8  # Protocol logs that wait for a flow log.


class Interleaver:
    """Yields each protocol record before the flows that end at its time or later."""

    def __init__(self) -> None:
        self._waiting: dict[Iterator[Batch], float] = {}  # With the time that each has reached.

    def add_protocol_log(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        if len(self._waiting) == MAX_OPEN_LOGS:
            yield from self.advance_logs(math.inf)
        self._waiting[batches] = -math.inf

    def merge_log(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield `batches` and all the waiting logs."""
        for batch in batches:
            if self._waiting:
                yield from self.advance_logs(_find_end_time(batch.rows))
            yield batch
        yield from self.advance_logs(math.inf)

    def advance_logs(self, end_time: float) -> Iterator[Batch]:
        """A log's progress is the earliest time in its last batch, since rows are not sorted."""
        for log in list(self._waiting):
            while self._waiting[log] <= end_time:
                if (batch := next(log, None)) is None:
                    del self._waiting[log]
                    break
                self._waiting[log] = cast(float, batch.rows["time"].min() or -math.inf)
                yield batch


def _find_end_time(rows: pl.DataFrame) -> float:
    has_duration = "duration" in rows.columns and rows["duration"].dtype.is_numeric()
    ends = rows["time"] + (rows["duration"].fill_null(0) if has_duration else 0)
    return cast(float, ends.max() or math.inf)
