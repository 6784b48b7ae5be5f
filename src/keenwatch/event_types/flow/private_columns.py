"""Columns that may hold secrets, and the digests that replace their values."""

import struct
from collections.abc import Iterable
from hashlib import blake2b

import numpy as np
import polars as pl

from keenwatch.kernels.hashing import factorize
from keenwatch.known_columns import is_known_category, is_known_measurement

DIGEST = pl.UInt64()  # No other column has this type. A digest is its value's feature hash.

MAX_EXACT_INTEGER = 2**24  # Of a Float32. Every larger one is a whole number.
_MIN_IDENTIFIER_SHARE = 0.9  # Of a column's values, other than null and zero.
_KEY_ROWS = 64


def is_private(column: pl.Series) -> bool:
    """Return whether a String or Float32 column holds unrecognised text or identifiers."""
    if column.dtype == pl.String:
        return not is_known_category(column.name)
    if is_known_measurement(column.name):
        return False
    values = column.filter(column != 0)
    return 0 < _MIN_IDENTIFIER_SHARE * len(values) <= (values.abs() >= MAX_EXACT_INTEGER).sum()


def derive_key(columns: Iterable[pl.Series]) -> bytes:
    """Return a key that only the first rows reproduce, so that training is deterministic."""
    values = [(column.name, column.head(_KEY_ROWS).to_list()) for column in columns]
    return blake2b(ascii(values).encode(), digest_size=32).digest()


def compute_digests(column: pl.Series, key: bytes) -> pl.Series:
    """Return the keyed BLAKE2b of each value. With an empty `key`, that is `hash_string`."""
    ids, first_indices = factorize(column.hash().to_numpy())
    encode = str.encode if column.dtype == pl.String else struct.Struct("<f").pack
    keyed_hash, digests = blake2b(digest_size=8, key=key), list[int | None]()
    for value in column.gather(first_indices):
        if value is not None:
            (value_hash := keyed_hash.copy()).update(encode(value))
        digests.append(None if value is None else int.from_bytes(value_hash.digest(), "little"))
    return pl.Series(column.name, digests, DIGEST).gather(ids)


def round_to_log_scale(column: pl.Series) -> pl.Series:
    """Drop the digits of each identifier that its Float32 logarithm, the feature, lacks."""
    values = column.to_numpy()
    with np.errstate(over="ignore"):
        rounded = np.expm1(np.log1p(np.abs(values)).astype(np.float64)).astype(np.float32)
    rounded = np.where(np.abs(values) >= MAX_EXACT_INTEGER, np.copysign(rounded, values), values)
    return pl.Series(column.name, rounded, nan_to_null=True)
