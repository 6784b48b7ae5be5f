"""A site: all the detectors of one model version."""

from typing import Self

from msgspec import field
from msgspec.structs import replace

from keenwatch.detector.model import Model
from keenwatch.detector.state import DetectorState, create_state
from keenwatch.items import NORMAL
from keenwatch.protocols import EventType
from keenwatch.records import Record

#: The key of the first detector of flows or traces, which is also that of formats 1 and 2.
PRIMARY_KEY = ""


class Site(Record):
    """One detector for each event type and sensor. Findings and labels refer to them by key."""

    detectors: dict[str, DetectorState] = field(name="detectors", default={})
    local_networks: tuple[str, ...] = field(name="local_networks", default=())
    #: The logs that formats 1 and 2 learned did not reach the event types with a prior.
    needs_backfill: bool = field(name="needs_backfill", default=False)

    @property
    def primary_key(self) -> str:
        return PRIMARY_KEY if PRIMARY_KEY in self.detectors else next(iter(self.detectors))

    @property
    def primary(self) -> DetectorState:
        """The detector whose budget and seed are the site's."""
        return self.detectors[self.primary_key]

    @property
    def event_types(self) -> list[EventType]:
        return [state.model.event_type for state in self.detectors.values()]

    def find_key(self, event_type: EventType) -> str:
        """Return the key that the detector of `event_type` has, or would get."""
        name = format_key(event_type)
        if primary := self.detectors.get(PRIMARY_KEY):
            return PRIMARY_KEY if name == format_key(primary.model.event_type) else name
        return name if event_type.has_prior else PRIMARY_KEY

    def get_entity_state(self, event_type: EventType) -> DetectorState:
        """Return the detector of an event type with a prior, which need not have learned."""
        return self.detectors.get(format_key(event_type)) or create_state(
            Model(event_type, self.primary.model.config), self.primary.seed
        )

    def list_attacks(self) -> list[str]:
        """Return the labels other than normal that any detector has learned."""
        labels = {label for state in self.detectors.values() for label in state.count_labels()}
        return sorted(labels - {NORMAL})

    def with_detector(self, state: DetectorState) -> Self:
        key = self.find_key(state.model.event_type)
        return replace(self, detectors=self.detectors | {key: state})

    def validate(self) -> None:
        self.require(self.detectors)
        for key, state in self.detectors.items():
            self.require(key == self.find_key(state.model.event_type))
            state.validate()


def format_key(event_type: EventType) -> str:
    return f"{event_type.get_key()}/{event_type.sensor}"
