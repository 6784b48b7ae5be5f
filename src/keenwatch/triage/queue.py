"""One review queue for all of a site's detectors."""

from typing import NamedTuple

import polars as pl

from keenwatch.detector.site import Site
from keenwatch.detector.state import DetectorState
from keenwatch.event_types import ENTITY_TYPES
from keenwatch.store import labels
from keenwatch.store.directory import ModelDirectory
from keenwatch.triage.entity_groups import build_entity_groups
from keenwatch.triage.groups import GroupSnapshot, build_groups
from keenwatch.triage.pending import load_pending_items


class SiteQueue(NamedTuple):
    snapshots: list[GroupSnapshot]
    pending: dict[str, pl.DataFrame | None]  # All the items that were grouped, by detector.


def find_detector(site: Site, key: str) -> DetectorState | None:
    """Return a detector by key. That of an entity type exists before it has learned."""
    kind, _, sensor = key.partition("/")
    for event_class in ENTITY_TYPES:
        if event_class.get_key() == kind:
            return site.get_entity_state(event_class(sensor))
    return site.detectors.get(key)


def build_queue(directory: ModelDirectory, site: Site) -> SiteQueue:
    """Entities above low severity come first, then the groups of items, then other entities."""
    with directory.open_transaction() as db:
        keys = dict.fromkeys([*site.detectors, *labels.list_open_detectors(db)])
    queue, entities = SiteQueue([], {}), []
    for key in keys:
        if state := find_detector(site, key):
            queue.pending[key] = pending = load_pending_items(directory, key, state.model)
            if not state.model.event_type.has_prior:
                queue.snapshots.extend(build_groups(directory, key, state, pending))
            elif pending is not None:
                entities += build_entity_groups(directory, key, state.model.event_type, pending)
    entities.sort(key=lambda entity: (not entity.is_urgent, -entity.score))
    queue.snapshots[:0] = [entity.snapshot for entity in entities if entity.is_urgent]
    queue.snapshots.extend(entity.snapshot for entity in entities if not entity.is_urgent)
    return queue
