"""The findings that report a fault of `watch` or of its input."""

import sqlite3

from keenwatch.store import findings
from keenwatch.store.findings import HEALTH, RESOLVED, Finding
from keenwatch.store.samples import compute_digest


def save_health(
    db: sqlite3.Connection, condition: str, subject: str, message: str | None, now: float
) -> list[str]:
    """Open, update or resolve a health finding. Return its id if it changed."""
    matches = (f for f in findings.list_open_health(db) if f.verdict == condition)
    finding = next((f for f in matches if f.entity == {"subject": subject}), None)
    if finding is None:
        if message is None:
            return []
        id = compute_digest(ascii((condition, subject, now)))
        finding = Finding(id, HEALTH, condition, {"subject": subject}, count=1, first_time=now)
    if message is None:
        finding.state = RESOLVED
    elif finding.reasons == [message]:
        return []
    else:
        finding.reasons = [message]
    finding.last_time = finding.updated = now
    findings.save_findings(db, [finding])
    return [finding.id]
