"""Findings formatted for a terminal."""

from collections.abc import Iterable, Iterator, Sequence

from keenwatch.cli.terminal import print_lines, print_table
from keenwatch.findings import formatting
from keenwatch.findings.incidents import rank_findings
from keenwatch.store.findings import OPEN, Finding
from keenwatch.text import format_timestamp

MAX_REASONS = 3


def select_most_severe(findings: Iterable[Finding], limit: int) -> list[Finding]:
    return rank_findings(findings)[:limit]


def print_findings_table(findings: list[Finding]) -> None:
    rows = []
    for finding in findings:
        summary = _format_severity(finding), f"{finding.count:,}", _format_title(finding)
        rows += [("", "", ""), summary, *(("", "", line) for line in _format_details(finding))]
    print_table(["severity", "count", "finding"], rows[1:], numeric=[1])


def print_finding(finding: Finding) -> None:
    print_lines(format_headline(finding), *(f"  {line}" for line in _format_details(finding)))


def format_headline(finding: Finding) -> str:
    alerts = f", {finding.count:,} alerts" * (
        finding.count > 1 and not formatting.is_entity(finding)
    )
    return f"[{_format_severity(finding)}] {_format_title(finding)}{alerts}"


def format_reasons(reasons: Sequence[str]) -> list[str]:
    return [f"- {reason}" for reason in reasons[:MAX_REASONS]]


def _format_severity(finding: Finding) -> str:
    return formatting.SEVERITY_NAMES[formatting.compute_severity(finding)]


def _format_title(finding: Finding) -> str:
    return formatting.format_title(finding) + f" ({finding.state})" * (finding.state != OPEN)


def _format_details(finding: Finding) -> Iterator[str]:
    yield from format_reasons(finding.reasons)
    if finding.examples:
        prefix = "latest at " if formatting.is_entity(finding) else "worst at "
        yield prefix * (finding.count > 1) + formatting.describe_top_alert(finding)
    if times := [
        format_timestamp(t) for t in (finding.first_time, finding.last_time) if t is not None
    ]:
        yield " to ".join(dict.fromkeys(times))
    references = [f"id {finding.id}", finding.incident and f"incident {finding.incident}"]
    if technique := formatting.find_technique(finding):
        references.append(f"ATT&CK {(technique.sub_technique or technique).id}")
    yield ", ".join(filter(None, references))
