"""Runs a tracker for each entity type and sensor that a stream of records has."""

from collections.abc import Iterable, Iterator, Sequence
from typing import cast

from keenwatch.detector.site import format_key
from keenwatch.event_types.entity.event_type import EntityEventType
from keenwatch.event_types.entity.tracker import Tracker
from keenwatch.operations.routing import Route
from keenwatch.protocols import EventType


class TrackerSet:
    def __init__(self, local_networks: Sequence[str]) -> None:
        self._local_networks = list(local_networks)  # The trackers share this list.
        self.trackers: dict[str, tuple[EntityEventType, Tracker]] = {}  # By `format_key`.

    def set_local_networks(self, networks: Sequence[str]) -> None:
        self._local_networks[:] = networks

    def get_tracker(self, event_type: EventType) -> Tracker:
        if (key := format_key(event_type)) not in self.trackers:
            entity_type = cast(EntityEventType, event_type)
            self.trackers[key] = entity_type, entity_type.create_tracker(self._local_networks)
        return self.trackers[key][1]

    def add_routes(self, routes: Iterable[Route]) -> Iterator[Route]:
        """Apply the records of entity types, and yield the items that they trigger."""
        for event_type, records in routes:
            if (items := self.get_tracker(event_type).add_records(records)) is not None:
                yield Route(event_type, items)

    def list_unreported(self, *, only_changed: bool = True) -> Iterator[Route]:
        """Yield the items that complete the stream, or else every entity's."""
        for event_type, tracker in self.trackers.values():
            yield from (
                Route(event_type, items)
                for items in tracker.list_unreported(only_changed=only_changed)
            )

    def list_notes(self) -> list[str]:
        return [
            f"The table of {key} was full, and dropped {tracker.dropped_count:,} new or stopped "
            "entities. Established ones were kept."
            for key, (_, tracker) in self.trackers.items()
            if tracker.dropped_count
        ]
