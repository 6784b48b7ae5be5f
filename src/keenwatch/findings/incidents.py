"""Incidents: the findings of one host that are close in time."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from keenwatch.event_types import get_event_classes
from keenwatch.findings.formatting import compute_severity, measure_strength
from keenwatch.store.findings import HEALTH, Finding

MAX_GAP_SECONDS = 6 * 3_600.0  # Between a finding and the rest of its incident.
COMPANION_BONUS = 0.2  # For each other finding of the incident that is above its threshold,
MAX_BONUS = 0.5  # up to this, so that many weak findings do not outrank a strong one.
_TIE_BONUS = 1e-3  # For any other finding.


def rank_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Return the findings, the most suspicious first, each with its `incident`."""
    findings, bonuses = list(findings), {}
    for incident in assign_incidents(findings):
        alert_count = sum(finding.score >= finding.threshold for finding in incident)
        for finding in incident:
            other_count = alert_count - (finding.score >= finding.threshold)
            bonuses[finding.id] = min(COMPANION_BONUS * other_count, MAX_BONUS) + _TIE_BONUS
    return sorted(
        findings,
        key=lambda f: (-compute_severity(f), -measure_strength(f) - bonuses.get(f.id, 0), f.id),
    )


def assign_incidents(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Set `incident` to the id of its earliest finding, in each incident of several findings."""
    incidents = [incident for incident in _group_findings(findings) if len(incident) > 1]
    for incident in incidents:
        for finding in incident:
            finding.incident = incident[0].id
    return incidents


def find_host(finding: Finding) -> str | None:
    """Return the site's own machine that a finding is about, if it has exactly one."""
    if finding.kind == HEALTH:
        return None
    return get_event_classes()[finding.kind].get_local_host(finding.entity, finding.examples)


def _group_findings(findings: Iterable[Finding]) -> Iterator[list[Finding]]:
    by_host: defaultdict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        if finding.first_time is not None and (host := find_host(finding)):
            by_host[host].append(finding)
    for host_findings in by_host.values():
        incident: list[Finding] = []
        end_time = -math.inf
        for finding in sorted(host_findings, key=lambda f: (f.first_time, f.id)):
            if (finding.first_time or 0) > end_time + MAX_GAP_SECONDS:
                yield incident
                incident = []
            incident.append(finding)
            end_time = max(end_time, finding.last_time or 0)
        yield incident
