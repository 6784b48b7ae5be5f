"""Each entity's totals, timeline and latest records, reported as items while they grow.

There is no global clock. A record triggers a report on its own entity, so a wrong timestamp
affects no other entity, and an item never depends on later records.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from keenwatch.arrays import AnyArray, BoolArray, FloatArray, HashArray, IndexArray
from keenwatch.event_types.entity.key_table import NO_SLOT, KeyTable
from keenwatch.items import Column, copy_strings
from keenwatch.kernels import compile_kernel

RING_SIZE = 64  # The latest records, whose times and sizes are kept.
BIN_COUNT = 40  # Of the timeline. The bins double in width whenever the activity outgrows them.
MIN_BIN_SECONDS = 3_600 / 2**10  # So that wide bins are whole hours.
SUM_COUNT = 8
DECAY_SECONDS = 86_400.0  # The time constant of the recent totals.
TICK_SECONDS = 0.1  # The resolution of the ring's times.
REPORT_GROWTH = 1.5  # A total is reported when it has grown by its minimum and by this factor,
REPORT_INTERVAL_SECONDS = 3_600.0  # or by its minimum after this time.
COUNT, OPEN_SECONDS = 0, 1  # The indices of the totals that every table has.

#: Field names are stored keys.
ACTIVITY = np.dtype(
    [
        *((name, "f8") for name in ("origin", "first_time", "last_time", "end_time")),
        *((name, "f8") for name in ("longest_seconds", "report_time", "bin_seconds")),
        ("sums", "f8", SUM_COUNT),
        ("reported_sums", "f8", SUM_COUNT),
        ("recent_sums", "f4", SUM_COUNT),  # Decayed, so that weeks of history dilute no change.
        ("bins", "u4", BIN_COUNT),  # At the number of the bin since 1970, modulo `BIN_COUNT`.
        ("ticks", "i4", RING_SIZE),  # Since `origin`.
        ("sizes", "u1", (RING_SIZE, 2)),
    ]
)

RECORD_INDEX = Column("_record_index", pl.UInt32)  # Of the record that triggered an item.
_KEY = Column("_key", pl.UInt64)
_MIN_COMPACTED_ROWS = 20_000
_MAX_FRAGMENTS = 200
_MAX_BATCH_REPORTS = 20_000


class Reports(NamedTuple):
    rows: pl.DataFrame  # Each entity's latest record, with its `RECORD_INDEX`.
    activity: AnyArray  # Its `ACTIVITY` at that record.


class ActivityTable(KeyTable):
    """Accumulates records by key.

    Parameters
    ----------
    capacity : int
        The number of entities.
    minimums : mapping of str to float
        The columns to add up, each with the growth that triggers a report. The first two are
        `count`, which is 0 or 1 in a record, and `open_seconds`, which the table computes.
    """

    def __init__(self, capacity: int, minimums: Mapping[str, float]) -> None:
        super().__init__(capacity, ACTIVITY)
        self.names, self._minimums = list(minimums), np.array([*minimums.values()], np.float64)
        self._latest: list[pl.DataFrame] = []  # The latest records of reportable entities.
        self._compacted_count = 0

    def add_records(
        self, keys: HashArray, rows: pl.DataFrame, sizes: AnyArray | None = None
    ) -> tuple[Reports, BoolArray]:
        """Return the reports that `rows` trigger, and whether each row starts an entity.

        `rows` have `time`, `duration`, `RECORD_INDEX` and the summed columns. `sizes` has two
        bytes for each row, which the ring keeps.
        """
        starts, durations = (rows[n].to_numpy(writable=True) for n in ("time", "duration"))
        summed = [name for name in self.names if name != "open_seconds"]
        values = np.zeros((len(rows), len(self.names)))
        for name in summed:
            values[:, self.names.index(name)] = rows[name].to_numpy()
        sizes = np.zeros((len(rows), 2), np.uint8) if sizes is None else sizes
        slots, is_new = self.assign_slots(keys, starts, starts + durations)
        snapshots = np.empty(len(rows), ACTIVITY)  # Only the written part takes memory.
        arguments = starts, durations, values, sizes, self._minimums, snapshots
        is_reported, is_reportable = _add_records(self.values, slots, is_new, *arguments)
        rows = rows.drop(*summed, "duration")
        latest = rows.with_columns(_KEY.assign(keys)).filter(is_reportable)
        self._keep_latest(latest.filter(_KEY.col.is_last_distinct()))
        return Reports(rows.filter(is_reported), snapshots[: is_reported.sum()].copy()), is_new

    def list_latest(self, *, only_changed: bool) -> Iterator[Reports]:
        """Yield the reportable entities in batches, or those changed since their last report."""
        for rows in self.get_latest().iter_slices(_MAX_BATCH_REPORTS):
            activity = self.values[self.find_slots(rows[_KEY].to_numpy(writable=True))]
            # A key may have started again since its latest reportable record.
            sums = activity["sums"][:, : len(self.names)]
            is_listed = np.asarray((sums >= self._minimums).any(axis=1))
            if only_changed:
                is_listed &= (activity["sums"] != activity["reported_sums"]).any(axis=1)
            if is_listed.any():
                yield Reports(rows.drop(_KEY).filter(is_listed), activity[is_listed])

    def get_latest(self) -> pl.DataFrame:
        """Return the latest record of each reportable entity that is still in the table."""
        if not self._latest:
            return pl.DataFrame()
        rows = pl.concat(self._latest).filter(_KEY.col.is_last_distinct())
        rows = rows.filter(self.find_slots(rows[_KEY].to_numpy(writable=True)) != NO_SLOT)
        self._latest, self._compacted_count = [copy_strings(rows)], len(rows)
        return self._latest[0]

    def restore_latest(self, rows: pl.DataFrame) -> None:
        self._latest = [rows] if len(rows) else []

    def get_sums(self, activity: AnyArray) -> dict[str, FloatArray]:
        """Return each total under its name, and with the prefix `recent_` as decayed."""
        return {
            prefix + name: activity[f"{prefix}sums"][:, index]
            for prefix in ("", "recent_")
            for index, name in enumerate(self.names)
        }

    def _keep_latest(self, rows: pl.DataFrame) -> None:
        if len(rows):
            self._latest.append(copy_strings(rows))
        max_rows = 2 * self._compacted_count + _MIN_COMPACTED_ROWS
        if len(self._latest) > _MAX_FRAGMENTS or sum(map(len, self._latest)) > max_rows:
            self.get_latest()


@compile_kernel
def _add_records(
    table: AnyArray,
    slots: IndexArray,
    is_new: BoolArray,
    starts: FloatArray,
    durations: FloatArray,
    values: FloatArray,
    sizes: AnyArray,
    minimums: FloatArray,
    snapshots: AnyArray,
) -> tuple[BoolArray, BoolArray]:
    is_reported, is_reportable = np.zeros(len(slots), np.bool_), np.zeros(len(slots), np.bool_)
    empty, scratch, report_count = np.zeros(1, ACTIVITY), np.empty(BIN_COUNT, np.uint32), 0
    for row in range(len(slots)):
        if slots[row] == NO_SLOT:
            continue
        start, end = starts[row], starts[row] + durations[row]
        if is_new[row]:
            table[slots[row]] = empty[0]
        entity = table[slots[row]]
        if is_new[row]:
            entity.origin = entity.first_time = entity.last_time = entity.end_time = start
            entity.bin_seconds = MIN_BIN_SECONDS
        if values[row, COUNT]:
            tick = int(min(max((start - entity.origin) / TICK_SECONDS, -2e9), 2e9))
            position = _find_ring_index(entity.ticks, int(entity.sums[COUNT]), tick)
            if position >= 0:
                entity.ticks[position] = tick
                entity.sizes[position, 0], entity.sizes[position, 1] = sizes[row, 0], sizes[row, 1]
            first_time, last_time = min(entity.first_time, start), max(entity.last_time, start)
            while (
                int(last_time / entity.bin_seconds) - int(first_time / entity.bin_seconds)
                >= BIN_COUNT
            ):
                _merge_bins(entity.bins, int(entity.first_time / entity.bin_seconds), scratch)
                entity.bin_seconds *= 2
            entity.bins[int(start / entity.bin_seconds) % BIN_COUNT] += 1
            entity.first_time, entity.last_time = first_time, last_time
        entity.longest_seconds = max(entity.longest_seconds, durations[row])
        added_seconds = end - max(start, entity.end_time)  # Overlapping time counts once.
        shortfall = entity.longest_seconds - entity.sums[OPEN_SECONDS]
        values[row, OPEN_SECONDS] = max(added_seconds, shortfall, 0.0)
        decay = np.exp(min(entity.end_time - end, 0.0) / DECAY_SECONDS)
        entity.end_time = max(entity.end_time, end)

        is_due = entity.end_time - entity.report_time >= REPORT_INTERVAL_SECONDS
        for index in range(len(minimums)):
            entity.sums[index] += values[row, index]
            entity.recent_sums[index] = decay * entity.recent_sums[index] + values[row, index]
            total, reported = entity.sums[index], entity.reported_sums[index]
            is_reportable[row] |= total >= minimums[index]
            if total - reported >= minimums[index]:
                is_reported[row] |= is_due or total >= REPORT_GROWTH * reported
        if is_reported[row]:
            for index in range(SUM_COUNT):
                entity.reported_sums[index] = entity.sums[index]
            entity.report_time = entity.end_time
            snapshots[report_count] = entity
            report_count += 1
    return is_reported, is_reportable


@compile_kernel
def _find_ring_index(ticks: AnyArray, count: int, tick: int) -> int:
    """Return a free index, or else that of the earliest record if it precedes `tick`, or -1."""
    if 0 <= count < RING_SIZE:
        return count
    earliest = -1
    for index in range(RING_SIZE):
        if ticks[index] < tick:
            earliest, tick = index, ticks[index]
    return earliest


@compile_kernel
def _merge_bins(bins: AnyArray, first_number: int, scratch: AnyArray) -> None:
    for index in range(BIN_COUNT):
        scratch[index], bins[index] = bins[index], 0
    for number in range(first_number, first_number + BIN_COUNT):
        bins[number // 2 % BIN_COUNT] += scratch[number % BIN_COUNT]
