"""Review groups of event types with a prior: one finding, or several that show the same change."""

from typing import NamedTuple

import polars as pl

from keenwatch.detector.columns import Scored
from keenwatch.protocols import EventType
from keenwatch.store import findings
from keenwatch.store.directory import ModelDirectory
from keenwatch.store.findings import Finding
from keenwatch.text import format_count
from keenwatch.triage.groups import (
    EXAMPLE_COUNT,
    MAX_GROUPS,
    Group,
    GroupSnapshot,
    compute_group_id,
)
from keenwatch.triage.pending import Pending

MIN_SHARED_SHARE = 0.5
URGENT_MARGIN = 1.0  # A score this far above the threshold is above low severity.


class EntityGroup(NamedTuple):
    snapshot: GroupSnapshot
    score: float
    is_urgent: bool


def build_entity_groups(
    directory: ModelDirectory, detector: str, event_type: EventType, pending: pl.DataFrame
) -> list[EntityGroup]:
    """Return the groups of the strongest findings with `pending` items."""
    order = ["count", "time"] if event_type.is_entity else [Scored.score]
    pending = pending.sort(order, descending=True, maintain_order=True)
    parts = {
        str(key[0]): rows
        for key, rows in pending.partition_by(Pending.finding, as_dict=True).items()
    }
    with directory.open_transaction() as db:
        stored = sorted(findings.get_findings(db, parts), key=lambda finding: -finding.score)
    groups = []
    for members in _link_findings(stored, parts, event_type)[:MAX_GROUPS]:
        first, rows = members[0], pl.concat(parts[finding.id] for finding in members)
        verdict, names = rows[Scored.verdict][0], event_type.keys.entity_names
        subject = event_type.describe_entity(first.entity, first.examples, first.count)
        others = f", and {format_count(len(members) - 1, 'similar finding')}"
        examples = rows.select("source", "item", "line", "time", *names)[:EXAMPLE_COUNT]
        group = Group(
            id=compute_group_id(verdict, rows),
            verdict=verdict,
            count=sum(finding.count for finding in members),
            findings=len(members),
            description=subject + others * (len(members) > 1),
            reasons=first.reasons,
            closest=rows[Scored.closest][0],
            examples=examples.to_dicts(),
        )
        is_urgent = first.score >= first.threshold + URGENT_MARGIN
        groups.append(EntityGroup(GroupSnapshot(group, rows, detector), first.score, is_urgent))
    return groups


def _link_findings(
    stored: list[Finding], parts: dict[str, pl.DataFrame], event_type: EventType
) -> list[list[Finding]]:
    """A finding joins the first group whose first finding has mostly the same signatures."""
    groups: list[tuple[set[str], list[Finding]]] = []
    for finding in stored:
        signatures = event_type.list_signatures(parts[finding.id])
        own = {finding.id} if signatures is None else set(signatures)
        similar = (
            members
            for shared, members in groups[:MAX_GROUPS]
            if len(own & shared) > MIN_SHARED_SHARE * len(own | shared)
            and members[0].verdict == finding.verdict
        )
        if members := next(similar, None):
            members.append(finding)
        else:
            groups.append((own, [finding]))
    return [members for _, members in groups]
