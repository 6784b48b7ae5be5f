"""A model's results on the replay buffer, for the report on a block."""

from dataclasses import dataclass

import polars as pl

from keenwatch.detector.columns import FUSION, Replay, Scored
from keenwatch.detector.model import Model
from keenwatch.items import NORMAL
from keenwatch.protocols import Workers

_MAX_ITEMS_PER_LABEL = 2_000


@dataclass(frozen=True)
class LabelMetrics:
    """The shares of one label's replay items that alert, and that get that label as verdict."""

    alert_rate: float
    recall: float


def evaluate_on_replay(
    model: Model, buffer: pl.DataFrame, rate: float, workers: Workers
) -> dict[str, LabelMetrics]:
    """Score each label's fusion items, which train no member, or all its items if it has none."""
    is_fusion, verdict = Replay.role.col == FUSION, Scored.verdict.col
    rows = buffer.filter(Replay.due.col <= Replay.block.col.max())
    rows = thin_labels(
        rows.filter(is_fusion | ~is_fusion.any().over("label")), _MAX_ITEMS_PER_LABEL
    )
    by_label = model.score_rows(rows, rate, workers).group_by("label")
    metrics = by_label.agg(
        alert_rate=(verdict != NORMAL).mean(), recall=(verdict == pl.col("label")).mean()
    )
    return {label: LabelMetrics(*values) for label, *values in metrics.sort("label").rows()}


def thin_labels(rows: pl.DataFrame, limit: int) -> pl.DataFrame:
    """Keep at most `limit` evenly spaced rows of each label."""
    index, size = pl.int_range(pl.len()).over("label"), pl.len().over("label")
    return rows.filter(index % (size // limit + 1) == 0)
