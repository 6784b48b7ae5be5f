"""Learns one block of a site's mixed logs, in one pass over them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain

import polars as pl

from keenwatch.detector.site import format_key
from keenwatch.detector.state import DetectorState
from keenwatch.event_types import infer_event_type, makes_items
from keenwatch.items import Batch
from keenwatch.operations.detector import Detector, TrainingReport
from keenwatch.operations.notes import describe_suspects, describe_unused_columns
from keenwatch.operations.routing import Route, Router
from keenwatch.operations.spool import FrameSpool
from keenwatch.operations.tracking import TrackerSet
from keenwatch.protocols import EventType, TrainingFilter
from keenwatch.readers import Logs
from keenwatch.readers.source_selection import BatchValidator, is_generic, select_source


def create_validator(logs: Logs, event_types: Sequence[EventType]) -> BatchValidator:
    """Accept the logs of any known sensor. A generic table is a log only if nothing else is."""
    router, select_table = Router(event_types), None
    if not event_types:
        tables = []
        for batch in logs.read_first_batches():
            if not is_generic(batch):
                router.add_event_type(infer_event_type(batch))
                break
            tables.append(batch.with_rows(batch.rows.head(1)))
        else:
            select_table = select_source(tables)

    def validate_batch(batch: Batch) -> None:
        if select_table and is_generic(batch):
            select_table(batch)
        elif is_generic(batch) or (event_types and router.find_item_type(batch)):
            router.require_item_type(batch).conform_batch(batch)

    return validate_batch


def learn_site(
    detector: Detector,
    batches: Iterable[Batch],
    label: str | None,
    label_map: Mapping[str, str] | None,
    false_alarm_rate: float | None,
    create_filters: Callable[[DetectorState], Sequence[TrainingFilter]],
    has_prior: bool | None = None,
) -> dict[str, TrainingReport]:
    """Train each detector that has records, and return the reports by the detectors' keys.

    The first detector of flows or traces learns as the logs are read. The others' records are
    spooled meanwhile. `detector` holds the resulting site. `has_prior` selects among event types.
    """
    router, trackers = Router(detector.site.event_types), TrackerSet(detector.site.local_networks)
    reports: dict[str, TrainingReport] = {}
    first_batches: dict[str, Batch] = {}

    def route_batches() -> Iterator[Route]:
        for batch in filter(len, batches):
            if makes_items(batch):
                if is_generic(batch) and router.item_types:
                    router.require_item_type(batch)
                if not router.find_item_type(batch):
                    router.add_event_type(infer_event_type(batch))
                first_batches.setdefault(format_key(router.require_item_type(batch)), batch)
            routes = [
                r for r in router.route_batch(batch) if has_prior in (None, r.event_type.has_prior)
            ]
            yield from (route for route in routes if not route.event_type.is_entity)
            yield from trackers.add_routes(r for r in routes if r.event_type.is_entity)
        yield from trackers.list_unreported()

    def learn_frames(event_type: EventType, frames: Iterable[pl.DataFrame]) -> None:
        state = detector.select_event_type(event_type)
        filters = create_filters(state) if state.block_count and not event_type.is_entity else ()
        report = detector.learn_frames(frames, label, label_map, false_alarm_rate, filters=filters)
        if event_type.is_entity:
            report.notes.extend(describe_suspects(detector.model, frames) if label is None else ())
        else:
            report.notes.extend(
                describe_unused_columns(event_type, first_batches[format_key(event_type)])
            )
        reports[detector.key] = report

    with ExitStack() as stack:
        spools: dict[str, tuple[EventType, FrameSpool]] = {}

        def spool_route(route: Route) -> None:
            event_type, rows = route
            if (key := format_key(event_type)) not in spools:
                spools[key] = event_type, stack.enter_context(FrameSpool())
            spools[key][1].add_frame(
                rows.select(*event_type.schema) if event_type.is_entity else rows
            )

        def select_frames(routes: Iterable[Route], event_type: EventType) -> Iterator[pl.DataFrame]:
            for route in routes:
                if route.event_type is event_type:
                    yield route.rows
                else:
                    spool_route(route)

        routes = route_batches()
        for route in routes:
            if route.event_type.has_prior:
                spool_route(route)
            else:
                learn_frames(
                    route.event_type, select_frames(chain([route], routes), route.event_type)
                )
        for event_type, spool in sorted(spools.values(), key=lambda pair: pair[0].has_prior):
            learn_frames(event_type, spool)
    return reports
