"""Holds the findings budget online: a finding is reported if it ranks within it among a day's.

The threshold is thus the evidence of the last finding that the budget affords, and follows drifting
traffic. A finding that is held back stays open, so `review` lists it and `learn` withholds it.
"""

import math
import sqlite3
from collections.abc import Collection
from functools import cache

from keenwatch.findings.formatting import HIGH_SEVERITY, compute_severity, measure_evidence
from keenwatch.store import ranks
from keenwatch.store.findings import Finding
from keenwatch.store.totals import HOUR_SECONDS, floor_to_hour

WINDOW_HOURS = 24
RESERVED_SHARE = 0.25  # Of the budget. Findings that rank within it pass even if it is spent.


def admit_findings(
    db: sqlite3.Connection, changed: Collection[Finding], findings_per_day: float | None
) -> set[str]:
    """Rank new and grown findings, and return the ids of those that are held back.

    A finding of high severity neither waits nor uses the budget, so an attack cannot exhaust it.
    """
    hours = {
        finding.id: floor_to_hour(finding.first_time) // HOUR_SECONDS
        for finding in changed
        if findings_per_day
        and finding.first_time is not None
        and compute_severity(finding) < HIGH_SEVERITY
    }
    ranks.delete_ranks(db, (finding.id for finding in changed if finding.id not in hours))
    if not findings_per_day:
        return set()
    competing = sorted((f for f in changed if f.id in hours), key=measure_evidence, reverse=True)
    ranks.save_ranks(db, ((f.id, hours[f.id], measure_evidence(f)) for f in competing))
    window_hours = round(WINDOW_HOURS / min(max(findings_per_day, 1e-3), 1.0))
    limit = math.ceil(min(findings_per_day, 1e9))

    @cache
    def rank_window(hour: int) -> tuple[int, int, dict[str, int]]:
        """The window is centred on `hour`, but ends no later than the newest finding."""
        last_hour = ranks.get_last_hour(db, hour + window_hours // 2)
        first_hour = last_hour - window_hours + 1
        ids = ranks.list_strongest(db, first_hour, last_hour, limit)
        return first_hour, last_hour, {id: rank for rank, id in enumerate(ids)}

    held = ranks.find_held(db, hours)
    for id in (finding.id for finding in competing if finding.id in held):
        first_hour, last_hour, rank_by_id = rank_window(hours[id])
        if id in rank_by_id and (
            rank_by_id[id] < RESERVED_SHARE * limit
            or ranks.count_released(db, first_hour, last_hour) < limit
        ):
            ranks.release_finding(db, id)
            held.remove(id)
    return held
