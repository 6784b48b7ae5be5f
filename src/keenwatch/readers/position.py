"""The read position of a source, and its stored form."""

import io
from dataclasses import dataclass, field
from typing import Any

import msgspec
import polars as pl

from keenwatch.readers import migrations
from keenwatch.readers.errors import CorruptCheckpointError
from keenwatch.readers.format import State
from keenwatch.readers.serialization import decode_record, encode_record
from keenwatch.records import Record


class _PositionRecord(Record):
    offset: int = msgspec.field(name="offset")
    line: int = msgspec.field(name="line")
    format: str | None = msgspec.field(name="format")
    facts: dict[str, Any] = msgspec.field(name="facts")
    table_sizes: dict[str, int] = msgspec.field(name="table_sizes")  # In bytes, in payload order.


@dataclass(frozen=True)
class Position:
    """Everything that `advance` needs to resume a source.

    Parameters
    ----------
    offset : int
        The offset of the next byte, after decompression.
    line : int
        The number of the line that starts at `offset`, from 1.
    format : str, optional
        The name of the format. By default it is detected.
    state : State
        The parser's state.

    Examples
    --------
    >>> Position.from_bytes(Position(format="zeek").to_bytes()).format
    'zeek'
    """

    offset: int = 0
    line: int = 1
    format: str | None = None
    state: State = field(default_factory=State)

    def to_bytes(self) -> bytes:
        """Return a versioned JSON line, followed by the state's tables in Arrow IPC format."""
        tables = {name: rows.write_ipc(None).getvalue() for name, rows in self.state.tables.items()}
        sizes = {name: len(table) for name, table in tables.items()}
        facts = self.state.facts | self.state.redacted_facts
        record = _PositionRecord(self.offset, self.line, self.format, facts, sizes)
        return b"".join([encode_record(record), *tables.values()])

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Position":
        """Decode the result of `to_bytes`. A newer version raises `UnsupportedFormatError`."""
        stream = io.BytesIO(stored)
        record = decode_record(stream.readline(), _PositionRecord, migrations.upgrade_position)
        try:
            tables = {name: pl.read_ipc(stream.read(n)) for name, n in record.table_sizes.items()}
            state = State(record.facts, tables)
            if migrations.is_version_1_position(stored):
                state = migrations.upgrade_state(state, record.format, record.line)
        except (ValueError, KeyError, OSError, pl.exceptions.PolarsError) as error:
            raise CorruptCheckpointError from error
        return cls(record.offset, record.line, record.format, state)
