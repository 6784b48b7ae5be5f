"""The stored form of checkpoints: a versioned record as one line of JSON, then any payload."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from keenwatch.errors import UnsupportedFormatError
from keenwatch.readers.errors import CorruptCheckpointError
from keenwatch.records import Record

CHECKPOINT_VERSION = 2

R = TypeVar("R", bound=Record)


def encode_record(record: Record) -> bytes:
    """Unlike msgspec's encoders, `json` accepts the surrogates of a path that is not UTF-8."""
    fields = {"version": CHECKPOINT_VERSION} | msgspec.to_builtins(record)
    return json.dumps(fields).encode() + b"\n"


def decode_record(line: bytes, record_type: type[R], upgrade: Callable[[Any], object]) -> R:
    """Decode a record. `upgrade` converts the JSON value of version 1, which has no version key."""
    try:
        fields = json.loads(line)
        version = fields.pop("version", 1) if isinstance(fields, dict) else 1
        if version > CHECKPOINT_VERSION:
            raise UnsupportedFormatError(found=version, supported=CHECKPOINT_VERSION)
        return msgspec.convert(upgrade(fields) if version == 1 else fields, record_type)
    except (ValueError, TypeError, AttributeError) as error:
        raise CorruptCheckpointError from error
