"""Findings as OCSF Detection Findings."""

import json
from functools import cache
from importlib.metadata import version
from typing import Any

from keenwatch.event_types import get_event_classes
from keenwatch.findings.formatting import (
    SEVERITY_NAMES,
    compute_severity,
    find_technique,
    format_title,
)
from keenwatch.protocols import Technique
from keenwatch.store.findings import LABELLED, OPEN, RESOLVED, SUPPRESSED, Finding
from keenwatch.text import MAX_TIMESTAMP_SECONDS

SCHEMA_VERSION = "1.6.0"
CLASS_UID = 2004

_CREATE, _UPDATE, _CLOSE = (1, "Create"), (2, "Update"), (3, "Close")
_STATUSES = {
    OPEN: (1, "New"),
    SUPPRESSED: (3, "Suppressed"),
    LABELLED: (4, "Resolved"),
    RESOLVED: (4, "Resolved"),
}


def format_line(finding: Finding) -> str:
    """Return one line of ASCII JSON. A later line with the same id replaces it."""
    return json.dumps(build_event(finding), separators=(",", ":")) + "\n"


def build_event(finding: Finding) -> dict[str, Any]:
    activity = _CLOSE if finding.state != OPEN else _UPDATE if finding.times_sent else _CREATE
    severity, title = compute_severity(finding), format_title(finding)
    first_time, last_time = map(_convert_time, (finding.first_time, finding.last_time))
    description, event_class = "; ".join(finding.reasons), get_event_classes().get(finding.kind)
    evidences = event_class and [
        _drop_nulls(event_class.build_ocsf_evidence(e)) for e in finding.examples
    ]
    event = {
        "category_uid": 2,
        "category_name": "Findings",
        "class_uid": CLASS_UID,
        "class_name": "Detection Finding",
        "activity_id": activity[0],
        "activity_name": activity[1],
        "type_uid": CLASS_UID * 100 + activity[0],
        "time": _convert_time(finding.updated) if last_time is None else last_time,
        "start_time": first_time,
        "end_time": last_time,
        "count": finding.count,
        "severity_id": severity,
        "severity": SEVERITY_NAMES[severity].title(),
        "status_id": _STATUSES[finding.state][0],
        "status": _STATUSES[finding.state][1],
        "is_alert": finding.state == OPEN,
        "message": f"{title}: {description}",
        "metadata": {
            "version": SCHEMA_VERSION,
            "product": _get_product(),
            "correlation_uid": finding.incident,
        },
        "finding_info": {
            "uid": finding.id,
            "title": title,
            "desc": description,
            "types": [finding.verdict],
            "attacks": _build_attacks(find_technique(finding)),
            "first_seen_time": first_time,
            "last_seen_time": last_time,
            "data_sources": finding.source and [finding.source],
        },
        "evidences": evidences or None,
        "unmapped": {
            "kind": finding.kind,
            "verdict": finding.verdict,
            "score": round(finding.score, 4),
            "who": finding.entity,
            "reasons": finding.reasons,
            "source": finding.source,
            "line": finding.line,
        },
    }
    return _drop_nulls(event)


def _build_attacks(technique: Technique | None) -> list[dict[str, Any]] | None:
    if technique is None:
        return None
    parts = {"technique": technique, "sub_technique": technique.sub_technique}
    return [{key: {"uid": part.id, "name": part.name} for key, part in parts.items() if part}]


def _convert_time(seconds: float | None) -> int | None:
    """Return milliseconds, clamped because a log's clock can have any value."""
    return None if seconds is None else round(1000 * min(max(seconds, 0), MAX_TIMESTAMP_SECONDS))


def _drop_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _drop_nulls(value) if isinstance(value, dict) else value
        for name, value in fields.items()
        if value is not None
    }


@cache
def _get_product() -> dict[str, str]:
    return {"name": "keenwatch", "vendor_name": "keenwatch", "version": version("keenwatch")}
