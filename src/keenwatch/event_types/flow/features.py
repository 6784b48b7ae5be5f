"""Flows as arrays."""

from functools import cached_property

import numpy as np
import polars as pl

from keenwatch.arrays import Float32Array, HashArray
from keenwatch.event_types.flow.context import CONTEXT_COLUMNS, SOURCE_COLUMN_COUNT
from keenwatch.event_types.flow.private_columns import DIGEST
from keenwatch.event_types.flow.scaling import Scaler
from keenwatch.items import ORIGIN_SCHEMAS
from keenwatch.kernels import compile_kernel
from keenwatch.kernels.hashing import NULL_HASH, combine_hashes, hash_string, hash_strings

MISSING_VALUE = -1.0  # Distinct from zero on the log scale.

_CATEGORY_TYPES = (pl.String(), DIGEST)


class FlowFeatures:
    """A batch of flows.

    Attributes
    ----------
    numbers : ndarray of shape (flow_count, numeric_column_count)
        On a signed log scale.
    context : ndarray of shape (flow_count, 12) or (flow_count, 0)
        The `CONTEXT_COLUMNS` on the same scale, if the sensor logs addresses and times.
    categories : ndarray of shape (flow_count, category_count)
        The hashes of the text and digest columns, and then of a numeric `dst_port`.
    """

    def __init__(self, rows: pl.DataFrame) -> None:
        excluded = {*ORIGIN_SCHEMAS["flows"], *CONTEXT_COLUMNS}
        columns = [c for c in rows if c.name not in excluded and not c.name.startswith("_")]
        context = [rows[name] for name in CONTEXT_COLUMNS if name in rows.columns]
        self.numbers = _apply_log_scale(
            [c for c in columns if c.dtype.is_numeric() and c.dtype != DIGEST], len(rows)
        )
        self.context = _apply_log_scale(context, len(rows))
        hashes = [_hash_categories(column) for column in columns if column.dtype in _CATEGORY_TYPES]
        if rows.schema.get("dst_port") == pl.Float32:  # A port is a category as well as a number.
            ports = rows["dst_port"].fill_null(MISSING_VALUE).to_numpy().view(np.uint32)
            hashes.append(combine_hashes(ports.astype(np.uint64), hash_string("port")))
        self.categories: HashArray = np.array(hashes, np.uint64).reshape(-1, len(rows)).T
        self._scaled: dict[bytes, tuple[Float32Array, Float32Array]] = {}

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def embedding(self) -> Float32Array:
        """A category becomes the four quarters of its hash, which a few tree splits can isolate.

        The destination's context is omitted: it changes when an attack is cut out of its log.
        """
        quarters = np.ascontiguousarray(self.categories, "<u8").view("<u2") / np.float32(2**15)
        return np.hstack([self.numbers, self.context[:, :SOURCE_COLUMN_COUNT], quarters])

    def fit_scaler(self, scaler: Scaler) -> Scaler:
        return scaler.fit(self.numbers, self.categories)

    def apply_scaler(self, scaler: Scaler) -> tuple[Float32Array, Float32Array]:
        """Return `Scaler.transform`. Members with equal scalers share the result: do not modify."""
        if scaler.digest not in self._scaled:
            self._scaled[scaler.digest] = scaler.transform(self.numbers, self.categories)
        return self._scaled[scaler.digest]


def _hash_categories(column: pl.Series) -> HashArray:
    if column.dtype == DIGEST:
        return column.fill_null(int(NULL_HASH)).to_numpy()
    return hash_strings(column)


def _apply_log_scale(columns: list[pl.Series], row_count: int) -> Float32Array:
    scaled = np.empty((len(columns), row_count), np.float32)
    for output, column in zip(scaled, columns, strict=True):
        values = column.to_numpy().astype(np.float32, copy=False)
        np.copysign(np.log1p(np.abs(values)), values, out=output)
    return _transpose_finite(scaled)


@compile_kernel
def _transpose_finite(columns: Float32Array) -> Float32Array:
    rows = np.empty(columns.shape[::-1], np.float32)
    for row in range(len(rows)):
        for column in range(len(columns)):
            value = columns[column, row]
            rows[row, column] = value if np.isfinite(value) else MISSING_VALUE
    return rows
