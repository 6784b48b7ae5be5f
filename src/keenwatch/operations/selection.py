"""`score` and `evaluate`: the choice of one of a site's detectors, and the rows of entity types."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import polars as pl

from keenwatch.detector.columns import Scored
from keenwatch.detector.site import Site
from keenwatch.errors import EmptyInputError, InvalidArgumentError
from keenwatch.event_types import get_event_classes
from keenwatch.items import Batch
from keenwatch.operations.detector import Detector
from keenwatch.operations.routing import Route, Router
from keenwatch.operations.tracking import TrackerSet
from keenwatch.protocols import EventType
from keenwatch.readers import Logs
from keenwatch.readers.files import STDIN


def resolve_event_class(name: str) -> type[EventType]:
    """Accept a key in any letter case, and in the singular or the plural."""
    classes = get_event_classes()
    for key, event_class in classes.items():
        if key.removesuffix("s") == name.lower().replace("-", "_").removesuffix("s"):
            return event_class
    raise InvalidArgumentError(f"unknown event type {name!r}; choose from {', '.join(classes)}")


def select_detector(
    detector: Detector, logs: Logs, event_class: type[EventType] | None = None
) -> Iterable[Batch]:
    """Select the detector of the first sensor in `logs` that has one, and return their batches."""
    event_types = [each for each in detector.site.event_types if not each.is_entity]
    event_types = [each for each in event_types if event_class in (None, type(each))]
    event_types = [each for each in event_types if not each.has_prior] or event_types
    if not event_types:
        kind = event_class.get_key() if event_class else "flows or traces"
        raise InvalidArgumentError(f"the model has learned no {kind}")
    if event_types[0].has_prior:  # Its records are read only on request, beside other kinds.
        logs.protocol_records = True
        logs.only(lambda _: None)
        batches: Iterator[Batch] = (
            batch for batch in logs if batch.kind in event_types[0].record_kinds
        )
        if (first := next(batches, None)) is None:
            raise EmptyInputError(f"there are no {event_types[0].item_noun}s", logs.files[0])
        detector.select_event_type(Router(event_types).require_item_type(first))
        return chain([first], batches)
    if len(event_types) == 1:
        detector.select_event_type(event_types[0])
        return logs
    logs.only(lambda batch: Router(event_types, is_hunting=False).validate_batch(batch))
    batches = iter(logs)
    first = next(batches)
    event_types[:] = [Router(event_types).require_item_type(first)]
    detector.select_event_type(event_types[0])
    logs.only(event_types[0].conform_batch)
    can_read_again = all(file != STDIN and Path(file).is_file() for file in logs.files)
    return logs if can_read_again else chain([first], batches)


def score_entities(site: Site, logs: Logs, event_class: type[EventType]) -> Iterator[pl.DataFrame]:
    """Yield the items of an entity type with their results, and then their entities."""
    router, trackers = Router(site.event_types), TrackerSet(site.local_networks)

    logs.only(router.validate_batch)
    routes = (
        Route(event_type, event_type.conform_batch(batch))
        for batch in logs
        for event_type in router.find_entity_types(batch)
        if type(event_type) is event_class
    )
    for event_type, items in chain(trackers.add_routes(routes), trackers.list_unreported()):
        model = site.get_entity_state(event_type).model
        yield model.score_rows(items, model.resolve_rate()).select(
            "source",
            "item",
            *(c.col.alias(c[1:]) for c in (Scored.score, Scored.verdict, Scored.closest)),
            *event_type.keys.entity_names,
            "behaviour",
            pl.col("count").cast(pl.Int64),
        )
