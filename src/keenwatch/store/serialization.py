"""Records as safetensors files: JSON from msgspec, with arrays and Parquet tables beside it.

The caller's type and the registries decide what is built, so opening a file runs none of its code.
"""

import io
import json
import sqlite3
from collections.abc import Iterable
from typing import Any, TypeVar, get_args

import msgspec
import numpy as np
import polars as pl
import safetensors.numpy
from safetensors import SafetensorError

from keenwatch.arrays import AnyArray
from keenwatch.protocols import EventType, PoolMember
from keenwatch.readers.decoding import zstd

T = TypeVar("T")

#: What the libraries raise for bytes that they cannot decode.
DECODING_ERRORS = (
    json.JSONDecodeError,
    msgspec.DecodeError,
    UnicodeDecodeError,
    SafetensorError,
    zstd.ZstdError,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
)
#: Those, and what results from using decoded data of the wrong shape.
VALIDATION_ERRORS = (
    *DECODING_ERRORS,
    *(ArithmeticError, AttributeError, LookupError, OSError, RecursionError, TypeError, ValueError),
)


def serialize_record(record: object, format_version: int) -> bytes:
    arrays: dict[str, AnyArray] = {}

    def store_array(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, pl.LazyFrame):
            value = np.frombuffer(encode_parquet(value.collect()), np.uint8)
        arrays[name := str(len(arrays))] = np.ascontiguousarray(value)
        return name

    return pack_record(
        msgspec.Raw(msgspec.json.encode(record, enc_hook=store_array)), arrays, format_version
    )


def pack_record(record: Any, arrays: dict[str, AnyArray], format_version: int) -> bytes:
    """The inverse of `unpack_record`."""
    structure = msgspec.json.encode({"format": format_version, "record": record})
    return safetensors.numpy.save(arrays | {"structure": np.frombuffer(structure, np.uint8)})


def unpack_record(content: bytes) -> tuple[Any, dict[str, AnyArray], int]:
    """Return the JSON record, the arrays that it refers to by name, and the format."""
    arrays = safetensors.numpy.load(content)
    structure = json.loads(arrays["structure"].tobytes())
    return structure.get("record", structure), arrays, structure.get("format", 1)


def build_record(record_type: type[T], record: Any, arrays: dict[str, AnyArray]) -> T:
    """Build a `record_type` from the results of `unpack_record`, or raise a validation error."""
    from keenwatch.event_types import get_event_classes, get_member_classes  # They load Numba.

    def load_value(expected_type: Any, stored: Any) -> Any:
        if expected_type in (EventType, PoolMember):
            classes = get_event_classes() if expected_type is EventType else get_member_classes()
            if stored["type"] not in classes:
                raise ValueError(f"unknown {expected_type.__name__} {stored['type']!r}")
            return build_record(classes[stored["type"]], stored, arrays)
        array = arrays[stored]
        if expected_type is pl.LazyFrame:
            return pl.scan_parquet(array.tobytes())
        (scalar_type,) = get_args(get_args(expected_type)[1])
        is_compatible = scalar_type is Any or np.can_cast(array.dtype, scalar_type, "same_kind")
        if array.dtype == np.float16 or not is_compatible:  # No kernel accepts float16.
            raise TypeError(f"expected an array of {scalar_type.__name__}, got {array.dtype}")
        return array

    return msgspec.convert(record, record_type, dec_hook=load_value)


def encode_parquet(rows: pl.DataFrame) -> bytes:
    stream = io.BytesIO()
    rows.write_parquet(stream, statistics=False)
    return stream.getvalue()


def decode_rows(
    row_type: type[T], cursor: sqlite3.Cursor, json_columns: Iterable[str] = ()
) -> list[T]:
    """Return a query's rows as `row_type`, matched by column name and validated."""
    names = [name for name, *_ in cursor.description]
    rows = [dict(zip(names, row, strict=True)) for row in cursor]
    for name in json_columns:
        for row in rows:
            row[name] = json.loads(row[name])
    return msgspec.convert(rows, list[row_type])  # type: ignore[valid-type]
