"""The effect of a `normal` label, learned on a copy of the model that is then discarded."""

from collections.abc import Collection
from dataclasses import dataclass

import polars as pl

from keenwatch.detector.budget import STRONG_SCORE_MARGIN
from keenwatch.detector.columns import IS_NORMAL, Scored
from keenwatch.detector.model import Model
from keenwatch.detector.replay_metrics import thin_labels
from keenwatch.detector.state import DetectorState
from keenwatch.items import NORMAL, UNKNOWN, Column
from keenwatch.operations.review import load_detector, select_training_rows
from keenwatch.protocols import GroupingKeys
from keenwatch.store import labels
from keenwatch.store.directory import ModelDirectory
from keenwatch.triage.groups import GroupSnapshot
from keenwatch.triage.pending import Pending, rescore_items

MAX_ITEMS_PER_ATTACK = 500

_IS_CLEARED = Scored.verdict.col == NORMAL
_OLD_SCORE = Column("_old_score", pl.Float64)
_IS_SIMILAR = Column("_is_similar", pl.Boolean)  # Cleared by the label itself, not by retraining.


@dataclass(frozen=True)
class LabelPreview:
    snapshot: GroupSnapshot
    excluded_keys: Collection[str]
    version: int  # On which it was computed.
    trained_count: int
    still_alerting_count: int  # Of the trained items.
    compared_count: int  # Pending items outside the group that were rescored.
    cleared_actors: list[tuple[str, int]]  # With the number of their items that would be cleared.
    borderline_count: int  # Other items that retraining would move just below the threshold.
    attacks: list[tuple[str, int, int]]  # Each label, its items cleared, and its items alerting.
    cleared_excluded_count: int
    common_entity: dict[str, str]  # The values that all items share, for a suppression.


def preview_normal_label(
    directory: ModelDirectory,
    snapshot: GroupSnapshot,
    excluded_keys: Collection[str],
    pending: pl.DataFrame | None,
) -> LabelPreview:
    """Training is seeded, so on the same version the label itself gives this same model."""
    rows = select_training_rows(directory, snapshot.group.id, snapshot.rows, excluded_keys)
    detector = load_detector(directory, snapshot.detector)
    before = detector.state
    detector.learn_group(rows, NORMAL)
    after, event_type = detector.model, before.model.event_type

    others = rows.clear() if pending is None else pending
    others = others.filter(~Pending.key.col.is_in(rows[Pending.key].to_list()))
    with directory.open_transaction() as db:  # The queue may be older than the latest label.
        covered = labels.find_covered_items(db, others[Pending.key])
    others = others.filter(~Pending.key.col.is_in(list(covered)))
    cleared, is_excluded = _find_cleared(others, after), Pending.key.col.is_in(list(excluded_keys))
    entities = event_type.add_entity_columns(rows).select(event_type.keys.entity_names)
    return LabelPreview(
        snapshot=snapshot,
        excluded_keys=excluded_keys,
        version=detector.version,
        trained_count=len(rows),
        still_alerting_count=len(after.score_rows(rows, after.resolve_rate()).filter(~_IS_CLEARED)),
        compared_count=len(others.filter(~is_excluded)),
        cleared_actors=_count_by_actor(cleared.filter(~is_excluded, _IS_SIMILAR), event_type.keys),
        borderline_count=len(cleared.filter(~is_excluded, ~_IS_SIMILAR.col)),
        attacks=_count_cleared_attacks(before, after, [rows, others]),
        cleared_excluded_count=len(cleared.filter(is_excluded)),
        common_entity={
            c.name: (c[0] or "") if c.n_unique() == 1 else "" for c in entities.cast(pl.String)
        },
    )


def _find_cleared(rows: pl.DataFrame, after: Model) -> pl.DataFrame:
    rows = rows.with_columns(_OLD_SCORE.assign(Scored.score.col))
    if len(rows):
        rows = rescore_items(after, rows).filter(_IS_CLEARED)
    has_dropped = _OLD_SCORE.col - Scored.score.col >= STRONG_SCORE_MARGIN
    rows = rows.with_columns(_IS_SIMILAR.assign(has_dropped | pl.lit(after.match_allowlist(rows))))
    return rows.filter(_IS_SIMILAR.col | ~Pending.is_retained.col)


def _count_by_actor(rows: pl.DataFrame, keys: GroupingKeys) -> list[tuple[str, int]]:
    names = list(dict.fromkeys([keys.actor, keys.source]))
    actor = pl.concat_str(names, separator=" on ", ignore_nulls=True).replace("", "unnamed")
    return rows.group_by(actor=actor).len().sort("len", "actor", descending=[True, False]).rows()


def _count_cleared_attacks(
    before: DetectorState, after: Model, pending: list[pl.DataFrame]
) -> list[tuple[str, int, int]]:
    """Replay items were trained on, so pending items with an attack's name are included too."""
    schema = pl.Schema(after.event_type.schema)
    named = (rows.filter(~Scored.verdict.col.is_in([NORMAL, UNKNOWN])) for rows in pending)
    parts = [before.replay_buffer.filter(~IS_NORMAL).collect()]
    parts += [rows.with_columns(label=Scored.verdict.col) for rows in named]
    rows = thin_labels(
        pl.concat(p.select(*schema).cast(schema) for p in parts), MAX_ITEMS_PER_ATTACK
    )
    if len(rows):
        rows = before.model.score_rows(rows, before.model.resolve_rate()).filter(~_IS_CLEARED)
    if rows.is_empty():
        return []
    by_label = after.score_rows(rows, after.resolve_rate()).group_by("label")
    counts = by_label.agg(cleared=_IS_CLEARED.sum(), alerting=pl.len())
    return counts.sort("cleared", "label", descending=[True, False]).rows()
