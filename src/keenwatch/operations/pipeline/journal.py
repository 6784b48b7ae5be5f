"""The checkpoints of trackers: a snapshot of each, and a journal of the records since.

A large site's snapshot is too large to write at each commit. So a commit appends the new records,
and writes a snapshot only once the journal has outgrown it.
"""

import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import groupby

import numpy as np
import polars as pl
from msgspec import field
from msgspec.structs import replace

from keenwatch.arrays import AnyArray
from keenwatch.detector.site import format_key
from keenwatch.event_types.entity.tracker import TrackerState
from keenwatch.operations.routing import Route
from keenwatch.operations.tracking import TrackerSet
from keenwatch.protocols import EventType
from keenwatch.readers.decoding import zstd
from keenwatch.records import Record
from keenwatch.store.migrations import FORMAT
from keenwatch.store.serialization import build_record, serialize_record, unpack_record

MAX_SEGMENTS = 500  # Of one journal. A restart replays each.
RECORDS_PER_ENTITY = 4  # This many journal records take about the space of one entity.

_PREFIX = "tracker/"


class _Segment(Record):
    """Segment 0 of a tracker has its `snapshot`. Each later one has `records`.

    The snapshot's arrays are compressed one by one, because serialization copies them three times.
    """

    event_type: EventType = field(name="event_type")
    snapshot: TrackerState | None = field(name="snapshot", default=None)
    records: list[pl.LazyFrame] = field(name="records", default=[])


class TrackerJournal:
    def __init__(self, trackers: TrackerSet) -> None:
        self._trackers = trackers
        self._pending: defaultdict[str, list[pl.DataFrame]] = defaultdict(list)
        self._sizes: dict[str, tuple[int, int]] = {}  # The stored segments and records, by key.

    def add_routes(self, routes: Iterable[Route]) -> None:
        for event_type, records in routes:
            if len(records):
                self._pending[format_key(event_type)].append(records)

    def drain_checkpoints(self) -> dict[str, bytes | None]:
        """Return the values that changed since the last call. None means delete the key."""
        changes: dict[str, bytes | None] = {}
        for key, frames in self._pending.items():
            event_type, tracker = self._trackers.trackers[key]
            segment_count, record_count = self._sizes.get(key, (0, 0))
            record_count += sum(map(len, frames))
            if 0 < segment_count < MAX_SEGMENTS and record_count < RECORDS_PER_ENTITY * len(
                tracker
            ):
                runs = groupby(frames, lambda rows: rows.columns)
                segment = _Segment(event_type, records=[pl.concat(run).lazy() for _, run in runs])
            else:
                changes |= {f"{_PREFIX}{key}/{number}": None for number in range(segment_count)}
                segment = _Segment(event_type, _map_arrays(_compress_array, tracker.export_state()))
                segment_count = record_count = 0
            content = serialize_record(segment, FORMAT)
            changes[f"{_PREFIX}{key}/{segment_count}"] = zstd.compress(content, level=1)
            self._sizes[key] = segment_count + 1, record_count
        self._pending.clear()
        return changes

    def restore_checkpoints(self, stored: Mapping[str, bytes]) -> None:
        """Rebuild the trackers. The replayed records' items were reported before."""
        names = [name for name in stored if name.startswith(_PREFIX)]
        for name in sorted(names, key=lambda name: int(name.rpartition("/")[2])):
            segment = build_record(_Segment, *unpack_record(zstd.decompress(stored[name]))[:2])
            tracker, key = (
                self._trackers.get_tracker(segment.event_type),
                format_key(segment.event_type),
            )
            segment_count, record_count = self._sizes.get(key, (0, 0))
            if segment.snapshot:
                tracker.restore_state(_map_arrays(_decompress_array, segment.snapshot))
            for records in pl.collect_all(segment.records):
                tracker.add_records(records)
                record_count += len(records)
            self._sizes[key] = segment_count + 1, record_count


def _map_arrays(convert: Callable[[AnyArray], AnyArray], state: TrackerState) -> TrackerState:
    tables = {
        key: {name: convert(array) for name, array in arrays.items()}
        for key, arrays in state.tables.items()
    }
    return replace(state, tables=tables)


def _compress_array(array: AnyArray) -> AnyArray:
    stream = io.BytesIO()
    np.save(stream, array, allow_pickle=False)
    return np.frombuffer(zstd.compress(stream.getbuffer(), level=1), np.uint8)


def _decompress_array(content: AnyArray) -> AnyArray:
    array: AnyArray = np.load(io.BytesIO(zstd.decompress(content.tobytes())), allow_pickle=False)
    return array
