"""Bounded hash tables of entities, in event time.

A table is set-associative. In a full set, a new key replaces the least recently used key that is
not established, so a flood of new keys cannot evict a beacon. If most of the set is established, a
key that has stopped is replaced too, so a large site cannot fill the table for good. Records are
applied one by one, so results are independent of batch boundaries.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keenwatch.arrays import AnyArray, BoolArray, FloatArray, HashArray, IndexArray
from keenwatch.kernels import compile_kernel

WAY_COUNT = 16  # Entries in a set.
ESTABLISHED_RECORDS = 8
IDLE_TIMEOUT_SECONDS = 2 * 86_400.0  # After this pause, a key starts again.
MAX_JUMP_SECONDS = 30 * 86_400.0  # A record further from its key is skipped, unless the last was.
STOPPED_INTERVALS = 8  # A key has stopped after this many of its mean intervals without a record,
MIN_STOPPED_SECONDS = 3_600.0  # and this time.
MAX_DISTINCT_VALUES = 16
NO_SLOT = -1

# Field names are stored keys. An entry is free while its count is 0.
_TIMES = [("first_time", "f8"), ("time", "f8")]
_ENTRY = np.dtype(
    [("key", "u8"), *_TIMES, ("count", "i4"), ("has_skipped", "?"), ("slot", "i4")], align=True
)
_TOTALS = np.dtype([("slot_count", "i8"), ("evicted_count", "i8"), ("refused_count", "i8")])


class KeyTable:
    """Maps keys to slots of `values`, a record array. Unused slots take no memory.

    Parameters
    ----------
    capacity : int
        A multiple of `WAY_COUNT`.
    dtype : numpy.dtype
        The structured type of `values`.
    is_cache : bool
        Whether a new key always replaces the least recently used one.
    """

    def __init__(self, capacity: int, dtype: np.dtype[Any], *, is_cache: bool = False) -> None:
        self._max_count = 1 if is_cache else 2**31 - 2
        self.values: AnyArray = np.zeros(capacity, dtype)
        self._entries = np.zeros(capacity, _ENTRY)
        self._entry_indices = np.zeros(capacity, np.int32)  # By slot.
        self._totals = np.zeros(1, _TOTALS)

    def __len__(self) -> int:
        return int(self._totals["slot_count"][0])

    @property
    def dropped_count(self) -> int:
        """The keys evicted before their timeout, and the records refused by a full set."""
        return int(self._totals["evicted_count"][0] + self._totals["refused_count"][0])

    def assign_slots(
        self, keys: HashArray, times: FloatArray, end_times: FloatArray | None = None
    ) -> tuple[IndexArray, BoolArray]:
        """Return each record's slot or `NO_SLOT`, and whether the caller must reset that slot."""
        arrays, times = (
            (self._entries, self._entry_indices, self._totals),
            np.require(times, None, ["C", "W"]),
        )
        ends = times if end_times is None else end_times
        return _assign_slots(*arrays, keys, times, ends, self._max_count)

    def find_slots(self, keys: HashArray) -> IndexArray:
        return _find_slots(self._entries, keys)

    def export_arrays(self) -> dict[str, AnyArray]:
        indices = self._entry_indices[: len(self)]
        parts = self._entries[indices], self._totals, self.values[: len(self)]
        return {"indices": indices} | {
            f"{prefix}.{name}": records[name]
            for prefix, records in zip(("entries", "totals", "values"), parts, strict=True)
            for name in records.dtype.names or ()
        }

    def restore_arrays(self, arrays: Mapping[str, AnyArray]) -> None:
        """Continue from `export_arrays`. The table must be empty."""
        indices = arrays["indices"]
        slots = np.arange(len(indices))
        for prefix, records, selection in (
            ("entries", self._entries, indices),
            ("totals", self._totals, slice(None)),
            ("values", self.values, slice(len(indices))),
        ):
            for name in records.dtype.names or ():
                records[name][selection] = arrays.get(f"{prefix}.{name}", 0)  # A field may be new.
        self._entry_indices[slots], self._entries["slot"][indices] = indices, slots
        # Kernels do not check bounds, so each slot must belong to exactly one used entry.
        if not len(self) == len(indices) == np.count_nonzero(self._entries["count"]):
            raise ValueError("the slots of a key table do not match its entries")


class RecentKeys(KeyTable):
    """A set of the most recently used keys."""

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity, np.dtype([]), is_cache=True)

    def add_keys(self, keys: HashArray, times: FloatArray) -> BoolArray:
        """Return whether each key was absent."""
        return self.assign_slots(keys, times)[1]


class DistinctTable(KeyTable):
    """Counts each key's distinct values up to `MAX_DISTINCT_VALUES`, by 16-bit digests."""

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity, np.dtype([("digests", "u2", MAX_DISTINCT_VALUES)]))

    def count_values(self, keys: HashArray, values: HashArray, times: FloatArray) -> IndexArray:
        """Add the values other than 0, and return each record's count so far."""
        digests = ((values % np.uint64(0xFFFF) + np.uint64(1)) * (values != 0)).astype(np.uint16)
        return _count_digests(self.values, *self.assign_slots(keys, times), digests)

    def get_counts(self, keys: HashArray) -> IndexArray:
        slots = self.find_slots(keys)
        return np.where(
            slots == NO_SLOT, 0, np.count_nonzero(self.values["digests"][slots], axis=1)
        )


@compile_kernel
def _assign_slots(
    entries: AnyArray,
    entry_indices: AnyArray,
    totals: AnyArray,
    keys: HashArray,
    times: FloatArray,
    end_times: FloatArray,
    max_count: int,
) -> tuple[IndexArray, BoolArray]:
    slots, is_new = np.full(len(keys), NO_SLOT), np.zeros(len(keys), np.bool_)
    total, set_count = totals[0], len(entries) // WAY_COUNT
    for row in range(len(keys)):
        key, start_time, time = keys[row], times[row], end_times[row]
        start = int(np.int64(key >> np.uint64(32))) % set_count * WAY_COUNT
        target = start
        while target < start + WAY_COUNT and entries[target].count and entries[target].key != key:
            target += 1
        if target == start + WAY_COUNT:
            target = _select_victim(entries, start, time)
        if target < 0:
            total.refused_count += 1
            continue
        entry = entries[target]
        pause = max(start_time - entry.time, entry.first_time - time)
        is_idle, is_known = pause > IDLE_TIMEOUT_SECONDS, entry.count > 1 and entry.key == key
        entry.has_skipped = is_known and pause > MAX_JUMP_SECONDS and not entry.has_skipped
        if entry.has_skipped:  # One wrong timestamp must not restart a beacon.
            continue
        if not entry.count:
            entry.slot, entry_indices[total.slot_count] = total.slot_count, target
            total.slot_count += 1
        elif entry.key != key and not is_idle:
            total.evicted_count += 1
        if not entry.count or entry.key != key or is_idle:
            entry.key, entry.count, is_new[row] = key, 0, True
            entry.first_time, entry.time = start_time, time
        entry.first_time = min(entry.first_time, start_time)
        entry.time, entry.count = max(entry.time, time), min(entry.count + 1, max_count)
        slots[row] = entry.slot
    return slots, is_new


@compile_kernel
def _select_victim(entries: AnyArray, start: int, time: float) -> int:
    """Return the entry to replace in the full set at `start`, or -1."""
    established_count = 0
    for index in range(start, start + WAY_COUNT):
        established_count += entries[index].count >= ESTABLISHED_RECORDS
    victim, longest_pause = -1, -1.0
    for index in range(start, start + WAY_COUNT):
        entry = entries[index]
        pause = abs(time - entry.time)
        is_replaceable = entry.count < ESTABLISHED_RECORDS or pause > IDLE_TIMEOUT_SECONDS
        if not is_replaceable and 2 * established_count > WAY_COUNT:
            interval = (entry.time - entry.first_time) / entry.count
            is_replaceable = pause > max(STOPPED_INTERVALS * interval, MIN_STOPPED_SECONDS)
        if is_replaceable and pause > longest_pause:
            victim, longest_pause = index, pause
    return victim


@compile_kernel
def _find_slots(entries: AnyArray, keys: HashArray) -> IndexArray:
    slots, set_count = np.full(len(keys), NO_SLOT), len(entries) // WAY_COUNT
    for row in range(len(keys)):
        start = np.int64(keys[row] >> np.uint64(32)) % set_count * WAY_COUNT
        for index in range(start, start + WAY_COUNT):
            if not entries[index].count:
                break
            if entries[index].key == keys[row]:
                slots[row] = entries[index].slot
                break
    return slots


@compile_kernel
def _count_digests(
    values: AnyArray, slots: IndexArray, is_new: BoolArray, digests: AnyArray
) -> IndexArray:
    counts = np.ones(len(slots), np.int64)
    for row in range(len(slots)):
        if slots[row] == NO_SLOT:
            continue
        stored, count, is_known = values[slots[row]].digests, 0, False
        for index in range(MAX_DISTINCT_VALUES):
            stored[index] *= not is_new[row]
            count += stored[index] != 0
            is_known |= stored[index] == digests[row]
        if digests[row] and not is_known and count < MAX_DISTINCT_VALUES:
            stored[count] = digests[row]
            count += 1
        counts[row] = count
    return counts
