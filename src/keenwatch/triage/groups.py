"""Review groups: pending items that behave alike, ranked and described for an analyst."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from keenwatch.detector.columns import Scored
from keenwatch.detector.state import DetectorState
from keenwatch.items import NORMAL, UNKNOWN
from keenwatch.protocols import EventType
from keenwatch.store.directory import ModelDirectory
from keenwatch.store.labels import StoredGroup
from keenwatch.store.samples import compute_digest
from keenwatch.text import format_count
from keenwatch.triage.clustering import ClusterSpace
from keenwatch.triage.pending import Pending, load_presumed_items, score_presumed_items

MAX_GROUPS = 50
MAX_HELD_OUT_GROUPS = 10
MAX_PRESUMED_GROUPS = 3
MAX_PRESUMED_SHARE = 0.05  # A larger share of the presumed-normal items is not an outlier.
MAX_PRESUMED_ACTORS = 2
EXAMPLE_COUNT = 5
NAMED_GROUP_WEIGHT = 0.5  # The value of a label on a named group, relative to an unknown one.

_ORIGINS = {NORMAL: ", learned as normal", UNKNOWN: ", held out of training"}  # Without findings.


@dataclass(frozen=True)
class Group:
    """A review group. Its fields are the keys of `keenwatch review --json`."""

    id: str
    verdict: str  # "normal" for items that were learned without a label.
    count: int  # The alerts that its stored items represent.
    findings: int
    description: str
    reasons: list[str]  # Of its most typical item.
    closest: str | None
    examples: list[dict[str, Any]]


@dataclass(frozen=True)
class GroupSnapshot:
    """A group and its items at the time of review, the most typical first."""

    group: Group
    rows: pl.DataFrame
    detector: str  # Its key in the site.

    @property
    def stored(self) -> StoredGroup:
        return StoredGroup(self.detector, self.group.description, self.rows)


def build_groups(
    directory: ModelDirectory, detector: str, state: DetectorState, pending: pl.DataFrame | None
) -> list[GroupSnapshot]:
    """Return the groups of held-out items, of `pending` ones, and of outliers in the baseline."""
    clusters = _cluster_held_out(directory, state)
    if pending is not None and len(pending):
        clusters += _rank_clusters(state, pending, pending[Pending.finding])
    outliers = _find_top_outliers(state, load_presumed_items(state, held_out=False))
    clusters += filter(
        len, (score_presumed_items(directory, state.model, rows, NORMAL) for rows in outliers)
    )
    if not clusters:
        return []
    event_type = state.model.event_type
    typical = pl.concat(rows[:1].select(*event_type.schema) for rows in clusters)
    reasons = event_type.create_explainer(state.baseline).explain_rows(typical)
    return [
        GroupSnapshot(_build_group(rows, group_reasons, event_type), rows, detector)
        for rows, group_reasons in zip(clusters, reasons, strict=True)
    ]


def compute_group_id(verdict: str, rows: pl.DataFrame) -> str:
    return compute_digest(" ".join([verdict, *rows[Pending.key].sort()]), size_bytes=4)


def _cluster_held_out(directory: ModelDirectory, state: DetectorState) -> list[pl.DataFrame]:
    """Return the clusters of held-out items that are still unusual, omitting scattered items."""
    model, rows = state.model, load_presumed_items(state, held_out=True)
    if len(rows):
        rows = score_presumed_items(directory, model, rows, UNKNOWN)
        rows = rows.filter(Scored.score.col >= -np.log10(model.config.filters.deferral_p_value))
    if rows.is_empty():
        return []
    clusters = _rank_clusters(state, rows, rows[model.event_type.keys.affinity or Pending.finding])
    return [cluster for cluster in clusters if len(cluster) >= EXAMPLE_COUNT][:MAX_HELD_OUT_GROUPS]


def _rank_clusters(
    state: DetectorState, rows: pl.DataFrame, affinity: pl.Series
) -> list[pl.DataFrame]:
    """Put first the clusters that are large, unknown, and unlike the labelled items."""
    space, weights = ClusterSpace(state, rows, affinity), rows[Pending.weight].to_numpy()
    ranked = []
    for verdict in rows[Scored.verdict].unique().sort():
        for indices in space.cluster_rows(np.flatnonzero(rows[Scored.verdict] == verdict)):
            value = np.sqrt(weights[indices].sum()) * space.measure_novelty(indices)
            ranked.append((value * (1 if verdict == UNKNOWN else NAMED_GROUP_WEIGHT), indices))
    ranked.sort(key=lambda pair: -pair[0])
    return [rows[indices] for _, indices in ranked[:MAX_GROUPS]]


def _find_top_outliers(state: DetectorState, rows: pl.DataFrame) -> list[pl.DataFrame]:
    """Return the isolated clusters that come from few actors.

    Scores cannot find them, because the model has learned these rows. A rare service is isolated
    too, but has many actors.
    """
    if len(rows) * MAX_PRESUMED_SHARE < EXAMPLE_COUNT:
        return []
    keys = state.model.event_type.keys
    space = ClusterSpace(state, rows, rows[keys.affinity or Pending.finding])
    ranked = [
        (space.measure_isolation(indices), indices)
        for indices in space.cluster_rows(np.arange(len(rows)))
        if rows[keys.actor][indices].n_unique() <= MAX_PRESUMED_ACTORS
        and EXAMPLE_COUNT <= len(indices) <= MAX_PRESUMED_SHARE * len(rows)
    ]
    ranked.sort(key=lambda pair: -pair[0] * len(pair[1]))
    return [rows[indices] for isolation, indices in ranked if isolation > 1][:MAX_PRESUMED_GROUPS]


def _build_group(rows: pl.DataFrame, reasons: list[str], event_type: EventType) -> Group:
    verdict, count = rows[Scored.verdict][0], round(rows[Pending.weight].sum())
    names = "source", "item", "line", "time", *event_type.keys.entity_names
    origins, example_count = (
        event_type.add_entity_columns(rows).select(names),
        min(EXAMPLE_COUNT, len(rows)),
    )
    description = _describe_entities(origins, event_type, count) + event_type.describe_group(rows)
    return Group(
        id=compute_group_id(verdict, rows),
        verdict=verdict,
        count=count,
        findings=rows[Pending.finding].drop_nulls().n_unique(),
        description=description + ("" if rows[Pending.finding].count() else _ORIGINS[verdict]),
        reasons=reasons,
        closest=rows[Scored.closest].mode().sort()[0],
        examples=origins[np.arange(example_count) * len(rows) // example_count].to_dicts(),
    )


def _describe_entities(origins: pl.DataFrame, event_type: EventType, count: int) -> str:
    """Return a phrase such as "290 flows from 10.0.1.48 to 10.0.0.5 on port 22"."""
    phrases, keys = [format_count(count, event_type.item_noun)], event_type.keys
    is_sample = count > len(origins)
    for column in sorted(keys.entity, key=lambda column: column.name != keys.actor):
        values = origins[column.name].drop_nulls().unique()
        if len(values) == 1 or (len(values) == 2 and not is_sample):
            phrases += [column.preposition, " or ".join(map(str, values.sort()))]
        elif len(values):
            number = f"{len(values):,}{' or more' * is_sample}"
            phrases += [column.preposition.split()[0], number, column.plural]
    return " ".join(phrases)
