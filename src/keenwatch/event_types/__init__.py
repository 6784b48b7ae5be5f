"""The registry of event types. Each type is one package."""

from keenwatch.errors import SchemaMismatchError
from keenwatch.event_types.dns_domain.event_type import DnsDomainEventType
from keenwatch.event_types.entity.event_type import EntityEventType
from keenwatch.event_types.flow.event_type import FlowEventType
from keenwatch.event_types.host_pair.event_type import HostPairEventType
from keenwatch.event_types.process.event_type import ProcessEventType
from keenwatch.event_types.trace.event_type import TraceEventType
from keenwatch.items import Batch
from keenwatch.protocols import EventType, PoolMember

#: A new model takes the first type that accepts its first batch, so specific types come first.
EVENT_TYPES: list[type[EventType]] = [TraceEventType, FlowEventType, ProcessEventType]
#: These need no baseline, and each takes every batch that it accepts.
ENTITY_TYPES: list[type[EntityEventType]] = [HostPairEventType, DnsDomainEventType]


def infer_event_type(batch: Batch) -> EventType:
    """Return the event type of a new model whose first batch is `batch`."""
    for event_class in EVENT_TYPES:
        if event_type := event_class.from_batch(batch):
            return event_type
    raise SchemaMismatchError(f"no event type reads {batch.kind}", batch.rows["source"][0])


def find_prior_type(batch: Batch) -> EventType | None:
    """Return the event type with a prior, if any, that makes an item of each record of `batch`."""
    return next(filter(None, (c.from_batch(batch) for c in EVENT_TYPES if c.has_prior)), None)


def makes_items(batch: Batch) -> bool:
    """Return whether some event type makes an item of each record of this kind."""
    return any(batch.kind in event_class.record_kinds for event_class in EVENT_TYPES)


def get_event_classes() -> dict[str, type[EventType]]:
    """Return the registered event types by key."""
    return {event_class.get_key(): event_class for event_class in [*EVENT_TYPES, *ENTITY_TYPES]}


def get_member_classes() -> dict[str, type[PoolMember]]:
    """Return the pool members of all registered event types by key."""
    classes = get_event_classes().values()
    members = (member for each in classes for member in (*each.members, *each.block_members))
    return {member.get_key(): type(member) for member in members}
