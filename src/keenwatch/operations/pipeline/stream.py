"""What the streams of all detectors share."""

import sqlite3
from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from keenwatch.detector.columns import Scored
from keenwatch.detector.state import DetectorState
from keenwatch.store.findings import Finding
from keenwatch.store.suppressions import Suppression
from keenwatch.store.totals import HourlyTotal
from keenwatch.triage.suppression_rules import match_rules

Samples = dict[tuple[str, int], str]  # By finding id and slot.


@dataclass
class Totals:
    """Uncommitted additions to the totals of `status`."""

    counters: Counter[str] = field(default_factory=Counter)
    rule_counts: Counter[int] = field(default_factory=Counter)
    hours: list[HourlyTotal] = field(default_factory=list)

    def clear(self) -> None:
        for uncommitted in (self.counters, self.rule_counts, self.hours):
            uncommitted.clear()


class Stream:
    """One detector's records, and the changes to its findings since the last commit."""

    def __init__(self, key: str, state: DetectorState, totals: Totals) -> None:
        self.key, self._totals = key, totals
        self.rules: list[Suppression] = []
        self.set_state(state)

    def set_state(self, state: DetectorState) -> None:
        """Use another version of the detector from the next records on."""
        self.model, self.event_type = state.model, state.model.event_type
        self._explainer = self.event_type.create_explainer(state.baseline)

    @property
    def uncommitted_count(self) -> int:
        raise NotImplementedError

    def collect_changes(self, db: sqlite3.Connection) -> tuple[dict[str, Finding], Samples]:
        """Return the changed findings by id, and their changed samples."""
        raise NotImplementedError

    def merge_finding(self, finding: Finding, stored: Finding) -> Finding | None:
        """Return what replaces the `stored` finding, or None to keep it."""
        raise NotImplementedError

    def clear_changes(self) -> None:
        raise NotImplementedError

    def _find_rule_ids(self, alerts: pl.DataFrame) -> pl.Series:
        """Return the id of the first suppression that each alert matches, or null."""
        fields = self.event_type.add_entity_columns(alerts).with_columns(verdict=Scored.verdict.col)
        return match_rules(fields, self.rules, type(self.event_type))
