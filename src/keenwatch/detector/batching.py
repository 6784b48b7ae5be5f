"""Rows in batches of bounded cost."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from keenwatch.arrays import Float32Array
from keenwatch.protocols import EventType

BATCH_COST = 800_000  # In the unit of `EventType.measure_cost`.
_OVERSIZE_SHARE = 0.1  # A batch may exceed BATCH_COST by this share before it is split.


def rebatch_rows(event_type: EventType, frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield the same rows in order, with large frames split evenly and small ones joined."""
    pending: list[pl.DataFrame] = []
    pending_cost = 0
    for frame in frames:
        pending.append(frame)
        pending_cost += int(event_type.measure_cost(frame).sum())
        if pending_cost >= BATCH_COST:
            rows = pl.concat(pending)
            batch_count = math.ceil(pending_cost / BATCH_COST - _OVERSIZE_SHARE)
            boundaries = np.arange(1, batch_count + 1) * pending_cost // batch_count
            ends = np.searchsorted(np.cumsum(event_type.measure_cost(rows)), boundaries) + 1
            for start, end in zip([0, *ends[:-1]], ends, strict=True):
                if end > start:
                    yield rows[start:end].rechunk()
            pending, pending_cost = [], 0
    if pending_cost:
        yield pl.concat(pending, rechunk=True)


def embed_rows(event_type: EventType, rows: pl.DataFrame) -> Float32Array:
    """Return the embedding of any positive number of rows."""
    batches = rebatch_rows(event_type, [rows])
    return np.vstack([event_type.extract_features(batch).embedding for batch in batches])
