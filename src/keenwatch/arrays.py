"""Array types that all packages share."""

from typing import Any

import numpy as np

AnyArray = np.ndarray[Any, np.dtype[Any]]
BoolArray = np.ndarray[Any, np.dtype[np.bool_]]
FloatArray = np.ndarray[Any, np.dtype[np.float64]]
Float32Array = np.ndarray[Any, np.dtype[np.float32]]
IndexArray = np.ndarray[Any, np.dtype[np.int64]]
Int32Array = np.ndarray[Any, np.dtype[np.int32]]
ByteArray = np.ndarray[Any, np.dtype[np.uint8]]
HashArray = np.ndarray[Any, np.dtype[np.uint64]]


def sum_by_group(groups: IndexArray, values: FloatArray, group_count: int) -> FloatArray:
    """Return the sum of `values` for each group id below `group_count`, added in input order."""
    return np.bincount(groups, values, group_count).astype(np.float64, copy=False)


def is_in_range(indices: AnyArray, start: int, stop: int) -> bool:
    """Return whether `indices` is one-dimensional, with all values in `range(start, stop)`."""
    return indices.ndim == 1 and bool(np.all((start <= indices) & (indices < stop)))
