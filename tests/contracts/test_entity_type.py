"""The contract of every class in `ENTITY_TYPES`."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support.site_log import HOST, HOUR, START_TIME, SiteLog, make_labels, make_times

import keenwatch
from keenwatch.errors import UnsupportedFormatError
from keenwatch.event_types import ENTITY_TYPES
from keenwatch.event_types.entity.key_table import KeyTable
from keenwatch.event_types.entity.tracker import TrackerState
from keenwatch.items import PRIOR
from keenwatch.store.migrations import FORMAT
from keenwatch.store.serialization import build_record, serialize_record, unpack_record

SMALL_CAPACITY = 64

pytestmark = pytest.mark.parametrize("entity_class", ENTITY_TYPES, ids=lambda cls: cls.get_key())


def read_batches(log, directory):
    return list(keenwatch.read(log.write_zeek(directory), protocol_records=True))


@pytest.fixture(scope="module")
def batches(tmp_path_factory):
    """Every kind of record and of behaviour."""
    times = make_times(100, 600, 0.2)
    log = SiteLog().add_browsing(200).add_tunnel(100)
    log.add_connections(times, name="cdn.implant.example")
    log.add_queries(times, [f"{label}.com" for label in make_labels(100, 12)], code="NXDOMAIN")
    for index, time in enumerate(times):
        log.add_failures([time], HOST, f"10.0.2.{index}", 445)
    log.add_connections([START_TIME], port=22, duration=9 * HOUR, orig_bytes=10**9)
    _, flow = log.records["conn"][-1]
    log.records["open_conn"] = [(n, flow | {"duration": n * HOUR}) for n in range(1, 9)]
    return read_batches(log, tmp_path_factory.mktemp("entities"))


@pytest.fixture
def event_type(entity_class, batches):
    return next(filter(None, map(entity_class.from_batch, batches)))


def conform_batches(event_type, batches, size=10**6):
    return [
        event_type.conform_batch(batch.with_rows(rows))
        for batch in batches
        if event_type.accepts_batch(batch)
        for rows in batch.rows.iter_slices(size)
    ]


def add_records(tracker, frames):
    return [items for items in map(tracker.add_records, frames) if items is not None]


def track_items(event_type, frames):
    tracker = event_type.create_tracker([])
    return pl.concat([*add_records(tracker, frames), *tracker.list_unreported()])


def encode_state(tracker):
    return serialize_record(tracker.export_state(), FORMAT)


def test_items_have_the_schema_and_can_be_explained(event_type, batches):
    items = track_items(event_type, conform_batches(event_type, batches)).select(*event_type.schema)
    assert items.schema == pl.Schema(event_type.schema)
    assert items["behaviour"].n_unique() >= 2 and items[PRIOR].is_between(0, 10).all()
    assert len(event_type.extract_features(items)) == len(items)
    for item in items.iter_rows(named=True):
        assert all(event_type.explain_item(item))
        assert item["src"] in event_type.describe_entity(item, [item], 1)


def test_items_are_independent_of_batch_boundaries(event_type, batches):
    expected = track_items(event_type, conform_batches(event_type, batches))
    items = track_items(event_type, conform_batches(event_type, batches, 23))
    assert_frame_equal(items, expected, rel_tol=1e-12, abs_tol=0)


def test_items_are_independent_of_later_records(event_type, batches):
    frames = conform_batches(event_type, batches)
    index = max(range(len(frames)), key=lambda i: ("src" in frames[i].columns, len(frames[i])))
    prefix = [*frames[:index], frames[index][: len(frames[index]) // 3]]
    early, items = (
        pl.concat(add_records(event_type.create_tracker([]), f)) for f in (prefix, frames)
    )
    assert len(early) < len(items)
    assert_frame_equal(early, items[: len(early)], check_exact=True)


def test_a_restored_tracker_continues_exactly(event_type, batches):
    frames = conform_batches(event_type, batches, 150)
    tracker, parts = event_type.create_tracker([]), []
    for frame in frames:
        parts += add_records(tracker, [frame])
        content, tracker = encode_state(tracker), event_type.create_tracker([])
        tracker.restore_state(build_record(TrackerState, *unpack_record(content)[:2]))
    items = pl.concat([*parts, *tracker.list_unreported()])
    assert_frame_equal(items, track_items(event_type, frames), check_exact=True)


def test_listing_unreported_items_changes_no_state(event_type, batches):
    tracker = event_type.create_tracker([])
    add_records(tracker, conform_batches(event_type, batches))
    content = encode_state(tracker)
    assert sum(map(len, tracker.list_unreported())) > 0
    assert encode_state(tracker) == content


def test_a_newer_state_is_refused(event_type):
    tracker = event_type.create_tracker([])
    with pytest.raises(UnsupportedFormatError):
        tracker.restore_state(TrackerState(tracker.state_version + 1, {}, {}))


def test_a_flood_is_bounded_and_evicts_no_established_entity(event_type, tmp_path, monkeypatch):
    initialize = KeyTable.__init__
    monkeypatch.setattr(
        KeyTable, "__init__", lambda self, _, *a, **kw: initialize(self, SMALL_CAPACITY, *a, **kw)
    )
    log = SiteLog().add_tunnel(40).add_connections(make_times(40, 20))
    for index, time in enumerate(make_times(3_000, 0.1, start=START_TIME + 300)):
        log.add_connections([time], f"10.9.{index // 250}.{index % 250}", "192.0.2.1")
        log.add_queries([time], [f"www.flood{index}.example"], "10.0.0.9")
    tracker = event_type.create_tracker([])
    parts = add_records(tracker, conform_batches(event_type, read_batches(log, tmp_path)))
    items = pl.concat([*parts, *tracker.list_unreported()]).filter(src=HOST)
    assert items["count"].max() == 40
    assert len(tracker) <= SMALL_CAPACITY * len(tracker.export_state().tables)
    assert tracker.dropped_count >= 3_000 - SMALL_CAPACITY
