"""The console's summary of `watch`, from queries that are fast however full the store is."""

import time
from dataclasses import dataclass
from typing import Any

from keenwatch.operations.watch.health import MIN_SILENCE_SECONDS, STOPPED
from keenwatch.operations.watch.status import get_watch_status
from keenwatch.store import findings, totals
from keenwatch.store.directory import ModelDirectory
from keenwatch.store.findings import HEALTH, Finding
from keenwatch.store.totals import HourlyTotal

HOUR_COUNT = 72
NEWEST_FINDING_COUNT = 6


@dataclass(frozen=True)
class Overview:
    hours: list[HourlyTotal]
    finding_counts: dict[str, int]  # By state.
    newest_findings: list[Finding]
    conditions: set[str]  # Of the open health findings.
    watch: dict[str, Any]

    @property
    def input_status(self) -> str:
        if not self.watch["running"]:
            return "not watched"
        if STOPPED in self.conditions:
            return "stopped"
        if self.watch["last_input"] is None:
            return "waiting"
        return (
            "arriving" if time.time() - self.watch["last_input"] < MIN_SILENCE_SECONDS else "quiet"
        )

    @property
    def alert_rate(self) -> float | None:
        items = sum(hour.items for hour in self.hours)
        return sum(hour.alerts for hour in self.hours) / items if items else None


def get_overview(directory: ModelDirectory) -> Overview:
    with directory.open_transaction() as db:
        hours, finding_counts = totals.list_hours(db, HOUR_COUNT), findings.count_by_state(db)
        newest_findings = [
            each
            for each in findings.list_newest(db, limit=NEWEST_FINDING_COUNT)
            if each.kind != HEALTH
        ]
        conditions = {fault.verdict for fault in findings.list_open_health(db)}
    return Overview(hours, finding_counts, newest_findings, conditions, get_watch_status(directory))
