"""The base class of trackers, which turn records into the items of an entity type."""

from collections.abc import Iterable, Mapping
from typing import ClassVar

import numpy as np
import polars as pl
from msgspec import field

from keenwatch.arrays import AnyArray, HashArray, IndexArray
from keenwatch.errors import UnsupportedFormatError
from keenwatch.event_types.entity.activity import (
    RECORD_INDEX,
    TICK_SECONDS,
    ActivityTable,
    Reports,
)
from keenwatch.event_types.entity.key_table import KeyTable
from keenwatch.items import Column
from keenwatch.kernels.hashing import combine_hashes, hash_distinct_strings
from keenwatch.records import Record


class Chart:
    """Columns of a new item from which its finding's charts are drawn. They are not learned."""

    bins = Column("_bins", None)
    bin_seconds = Column("_bin_seconds", pl.Float64)
    offsets = Column("_offsets", None)  # The ring's times, in seconds since `origin`.


class TrackerState(Record):
    version: int = field(name="version")
    tables: dict[str, dict[str, AnyArray]] = field(name="tables")
    frames: dict[str, pl.LazyFrame] = field(name="frames")


class Tracker:
    """Holds bounded tables of entities, and updates them in place.

    A `StreamTransform` returns a new state for each batch, which costs too much at this size. A
    subclass implements `add_records` and `build_items`.
    """

    state_version: ClassVar[int] = 1

    def __init__(self, tables: Mapping[str, KeyTable]) -> None:
        self._tables = tables
        self._activities = {k: t for k, t in tables.items() if isinstance(t, ActivityTable)}

    def __len__(self) -> int:
        return sum(map(len, self._tables.values()))

    @property
    def dropped_count(self) -> int:
        """The entities that were evicted from a full table, or that found no room in it."""
        return sum(table.dropped_count for table in self._activities.values())

    def add_records(self, records: pl.DataFrame) -> pl.DataFrame | None:
        """Apply a result of `conform_batch`, and return the items that it triggers, if any."""
        raise NotImplementedError

    def build_items(self, table: ActivityTable, reports: Reports) -> pl.DataFrame:
        """Return an item for each report, with the columns of `reports.rows` and of `Chart`."""
        raise NotImplementedError

    def count_hosts(self, rows: pl.DataFrame) -> IndexArray:
        """Return the current `host_count` of each record's peer, or 0."""
        raise NotImplementedError

    def list_unreported(self, *, only_changed: bool = True) -> Iterable[pl.DataFrame]:
        """Yield the items that complete a stream, or else every entity's. No state changes."""
        for table in self._activities.values():
            for rows, activity in table.list_latest(only_changed=only_changed):
                counts = np.maximum(self.count_hosts(rows), rows["host_count"].to_numpy())
                reports = Reports(rows.with_columns(host_count=counts), activity)
                yield self.build_items(table, reports).drop(RECORD_INDEX)

    def export_state(self) -> TrackerState:
        tables = {key: table.export_arrays() for key, table in self._tables.items()}
        frames = {key: table.get_latest().lazy() for key, table in self._activities.items()}
        return TrackerState(self.state_version, tables, frames)

    def restore_state(self, state: TrackerState) -> None:
        """Continue from `export_state`, before the first records."""
        if state.version != self.state_version:
            raise UnsupportedFormatError(
                file=type(self).__name__, found=state.version, supported=self.state_version
            )
        for key, table in self._tables.items():
            table.restore_arrays(state.tables[key])
        for key, activities in self._activities.items():
            activities.restore_latest(state.frames[key].collect())

    def merge_reports(self, *parts: tuple[ActivityTable, Reports]) -> pl.DataFrame | None:
        """Return the items of several tables, in the order of the records that triggered them."""
        items = [self.build_items(table, reports) for table, reports in parts if len(reports.rows)]
        if not items:
            return None
        return pl.concat(items).sort(RECORD_INDEX, maintain_order=True).drop(RECORD_INDEX)


def describe_activity(table: ActivityTable, reports: Reports) -> pl.DataFrame:
    """Return the reports' rows with their totals, their time span and the columns of `Chart`."""
    activity = reports.activity
    columns = table.get_sums(activity) | {
        "origin": activity["origin"],
        "first_time": activity["first_time"],
        "time": activity["end_time"],
        "longest_seconds": activity["longest_seconds"],
        Chart.bins: activity["bins"],
        Chart.bin_seconds: activity["bin_seconds"],
        Chart.offsets: activity["ticks"] * TICK_SECONDS,
    }
    return reports.rows.with_columns(
        pl.Series(name, np.ascontiguousarray(values)) for name, values in columns.items()
    )


def hash_columns(rows: pl.DataFrame, *names: str) -> list[HashArray]:
    return [hash_distinct_strings(rows[name]) for name in names]


def derive_keys(purpose: int, *hashes: HashArray) -> HashArray:
    """Combine `hashes`. Keys of different purposes can share a table."""
    keys = combine_hashes(hashes[0], np.uint64(purpose))
    for other in hashes[1:]:
        keys = combine_hashes(keys, other)
    return keys
