"""Each detector maps the path of a case to its ranked list."""

from pathlib import Path

import keenwatch
from benchmarks.hunt import rita, zeek
from benchmarks.hunt.cases import Entry

MAX_FINDINGS = 1000


def run_keenwatch(path: Path) -> list[Entry]:
    # Imported here, so that a run of the peer alone does not load the detector.
    from keenwatch.findings.formatting import compute_severity
    from keenwatch.operations import hunt

    result = hunt.hunt_logs(keenwatch.read(path, protocol_records=True), top=MAX_FINDINGS)
    return [
        Entry(
            finding.kind,
            finding.entity.get("src"),
            finding.entity.get("destination", finding.entity.get("domain")),
            finding.entity.get("dst_port"),
            compute_severity(finding),
            finding.score,
        )
        for finding in result.findings
    ]


def run_rita(path: Path) -> list[Entry]:
    return rita.rank_beacons(zeek.read_logs(path)) if path.is_dir() else []  # No packet captures.
