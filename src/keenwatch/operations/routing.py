"""Routes each batch of a site's logs to the event types that read it."""

from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from keenwatch.detector.site import format_key
from keenwatch.errors import SchemaMismatchError
from keenwatch.event_types import ENTITY_TYPES
from keenwatch.items import Batch
from keenwatch.protocols import EventType
from keenwatch.readers.format import PROTOCOL_KINDS
from keenwatch.readers.source_selection import is_generic

_CANNOT_HUNT = "but only DNS queries, and flows with addresses and times, can be hunted"


class Route(NamedTuple):
    event_type: EventType
    rows: pl.DataFrame  # The result of its `conform_batch`.


class Router:
    """Knows a site's learned event types. It is picklable, so that a cluster can route."""

    def __init__(self, event_types: Iterable[EventType] = (), *, is_hunting: bool = True) -> None:
        self._entity_classes = ENTITY_TYPES if is_hunting else []
        self._event_types = {format_key(each): each for each in event_types}

    @property
    def item_types(self) -> list[EventType]:
        """The learned event types that make an item of each record."""
        return [each for each in self._event_types.values() if not each.has_prior]

    def add_event_type(self, event_type: EventType) -> None:
        self._event_types[format_key(event_type)] = event_type

    def find_item_type(self, batch: Batch) -> EventType | None:
        if batch.kind in PROTOCOL_KINDS:
            return None
        return next((each for each in self.item_types if each.sensor == batch.sensor), None)

    def require_item_type(self, batch: Batch) -> EventType:
        """Like `find_item_type`, but raise `SchemaMismatchError` if there is none."""
        if item_type := self.find_item_type(batch):
            return item_type
        learned = ", ".join(f"{each.get_key()} ({each.sensor})" for each in self.item_types)
        reason = f"but the model serves {learned}" if learned else _CANNOT_HUNT
        # Without hunting, the router may know only some of the site's detectors.
        needs_baseline = bool(self._entity_classes and learned) and not is_generic(batch)
        advice = "; they have no baseline until `keenwatch learn`" * needs_baseline
        message = f"holds {batch.kind} ({batch.sensor}), {reason}{advice}"
        raise SchemaMismatchError(message, batch.rows["source"][0], sensor=batch.sensor)

    def find_entity_types(self, batch: Batch) -> list[EventType]:
        """Return the entity types that read `batch`, whether they have learned or not."""
        defaults = filter(None, (each.from_batch(batch) for each in self._entity_classes))
        return [self._event_types.get(format_key(each), each) for each in defaults]

    def validate_batch(self, batch: Batch) -> None:
        """Raise `SchemaMismatchError` unless `route_batch` would use `batch`."""
        if self.find_item_type(batch) or not self.find_entity_types(batch):
            self.require_item_type(batch).conform_batch(batch)

    def route_batch(self, batch: Batch) -> list[Route]:
        """Return the conformed records for each event type, those that make items first."""
        types = [*filter(None, [self.find_item_type(batch)]), *self.find_entity_types(batch)]
        return [
            Route(each, each.conform_batch(batch))
            for each in types or [self.require_item_type(batch)]
        ]
