"""The severity, title and location of a finding."""

import math

from keenwatch.event_types import get_event_classes
from keenwatch.items import UNKNOWN
from keenwatch.protocols import NEW_ACTION, NEW_ACTOR, Technique
from keenwatch.store.findings import HEALTH, Finding

SEVERITY_NAMES = {2: "low", 3: "medium", 4: "high"}  # By OCSF's `severity_id`.
HIGH_SEVERITY = 4
MEDIUM_EVIDENCE, HIGH_EVIDENCE = 1.0, 2.5  # In the unit of scores, a power of ten.
MAX_SCORE_EVIDENCE = 2.0  # Large scores are extrapolated, so one alone is never high.

_NOVELTY_EVIDENCE = {NEW_ACTION: 1.0, NEW_ACTOR: 2.5}


def compute_severity(finding: Finding) -> int:
    """A known attack is high. An unknown one rises with its evidence."""
    if finding.kind == HEALTH or finding.verdict != UNKNOWN:
        return HIGH_SEVERITY
    evidence = measure_strength(finding)
    return 2 + (evidence >= MEDIUM_EVIDENCE) + (evidence >= HIGH_EVIDENCE)


def measure_strength(finding: Finding) -> float:
    """Return the evidence that sets severity. On a fixed scale, the score alone does."""
    if finding.kind != HEALTH and get_event_classes()[finding.kind].has_prior:
        return finding.score - finding.threshold
    return measure_evidence(finding, MAX_SCORE_EVIDENCE)


def is_entity(finding: Finding) -> bool:
    """Return whether a finding summarises an entity's records, rather than alerts."""
    return finding.kind != HEALTH and get_event_classes()[finding.kind].is_entity


def measure_evidence(finding: Finding, max_score_evidence: float = math.inf) -> float:
    """Add its score, its alerts and its novelty, which a score from few items cannot express."""
    evidence = min(max(finding.score - finding.threshold, 0), max_score_evidence)
    evidence += math.log10(max(finding.count, 1))
    return evidence + _NOVELTY_EVIDENCE.get(finding.novelty, 0)


def describe_subject(finding: Finding) -> str:
    if finding.kind == HEALTH:
        return str(finding.entity.get("subject"))
    if finding.behaviour:
        return f"unusual {finding.behaviour}"
    if not finding.entity:
        return "many unrelated alerts"
    event_class = get_event_classes()[finding.kind]
    entity = finding.entity_values | finding.entity
    return event_class.describe_entity(entity, finding.examples, finding.count)


def format_title(finding: Finding) -> str:
    return f"{finding.verdict}: {describe_subject(finding)}"


def find_technique(finding: Finding) -> Technique | None:
    """Return that of the strongest example that has one."""
    techniques = (get_event_classes()[finding.kind].find_technique(e) for e in finding.examples)
    return next(filter(None, techniques), None)


def describe_top_alert(finding: Finding) -> str:
    """Return the location of the alert that the reasons describe, and its subject if needed."""
    example = finding.examples[0]
    subject = get_event_classes()[finding.kind].describe_example(example, finding.entity)
    return f"{example['source']}, line {example['line']}" + f": {subject}" * bool(subject)
