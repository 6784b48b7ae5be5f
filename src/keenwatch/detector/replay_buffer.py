"""The replay buffer: a bounded, weighted sample of raw items for each label and role."""

import numpy as np
import polars as pl

from keenwatch.arrays import FloatArray
from keenwatch.detector.batching import embed_rows
from keenwatch.detector.columns import CALIBRATION, FIT, FUSION, IS_NORMAL, REVIEW, Replay
from keenwatch.detector.model import Model
from keenwatch.detector.open_set import compute_sensitivity
from keenwatch.detector.state import DetectorState
from keenwatch.items import NORMAL


def load_buffer(state: DetectorState) -> pl.DataFrame:
    """Return the buffer with all columns of `Replay`. Format 1 has no novelty."""
    buffer = state.replay_buffer.collect()
    return buffer if Replay.novelty in buffer else buffer.with_columns(Replay.novelty.assign(None))


def filter_by_role(buffer: pl.DataFrame, role: str, *conditions: pl.Expr) -> pl.DataFrame:
    return buffer.filter(Replay.role.col == role, *conditions)


def select_normal_rows(buffer: pl.DataFrame, *roles: str) -> pl.DataFrame:
    """Return the normal items of the first of `roles` that has any."""
    candidates = (filter_by_role(buffer, role, IS_NORMAL) for role in roles)
    return next(filter(len, candidates), buffer.clear())


def merge_block(buffer: pl.DataFrame, rows: pl.DataFrame, derived: list[str]) -> pl.DataFrame:
    """Add a block's rows. A repeated item keeps its role, unless it is given another label,
    or was deferred and is now given one.

    The `derived` columns depend on an item's neighbours, so they do not identify it.
    """
    file_name = pl.when(pl.col("time").is_null()).then(pl.col("source").str.replace("^.*/", ""))
    identity = pl.struct(file_name, pl.exclude("label", "source", "^_.*$", *derived)).hash()
    merged = pl.concat([buffer, rows])
    is_new, ids = pl.col("is_new"), pl.col("id")
    keys = merged.select(
        "label",
        Replay.role,
        Replay.presumed,
        Replay.due,
        id=identity,
        is_new=pl.row_index() >= len(buffer),
    ).with_columns(old_label=pl.col("label").first().over(ids))
    was_deferred = (Replay.due.col.max() > Replay.due.col.last()).over(ids)
    is_relabelled = (
        (pl.col("label") != pl.col("old_label"))
        | (Replay.role.col == REVIEW)
        | pl.col("was_deferred")
    )
    keys = keys.with_columns(was_deferred=was_deferred)
    is_replaced = (is_new & ~Replay.presumed.col & is_relabelled).any().over(ids)
    return merged.filter(keys.select(is_new.all().over(ids) | (is_new == is_replaced)).to_series())


def apply_decay(model: Model, buffer: pl.DataFrame, decay: float, last_block: int) -> pl.DataFrame:
    """Decay the normal items up to `last_block`. Items labelled in review do not age."""
    is_ageing = IS_NORMAL & (Replay.role.col != REVIEW) & (Replay.block.col <= last_block)
    buffer = buffer.with_columns(Replay.weight.col * pl.when(is_ageing).then(decay).otherwise(1.0))
    return buffer.filter(Replay.weight.col >= model.config.replay.min_weight)


def split_deferred(
    model: Model, buffer: pl.DataFrame, block: int, rng: np.random.Generator
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the items that `block` may use, and a bounded sample of the deferred ones."""
    is_due, limit = Replay.due.col <= block, model.config.replay.deferred_items
    return buffer.filter(is_due), _sample_by_priority(model, buffer.filter(~is_due), limit, rng)


def limit_size(model: Model, buffer: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Sample each role of each label down to its limit, except for the calibration role."""
    config = model.config.replay
    limits = {  # For normal items, and for each attack.
        FIT: (config.normal_fit_items, config.attack_fit_items),
        FUSION: (config.normal_fusion_items, config.attack_fusion_items),
        REVIEW: (config.normal_review_items, config.attack_review_items),
    }
    parts: list[pl.DataFrame] = []
    keys = ["label", Replay.role]
    groups = buffer.select(keys).with_row_index().group_by(keys).all().sort(keys)
    for label, role, indices in zip(*groups, strict=True):
        rows = buffer[indices]  # One group at a time, so that a large block is not copied whole.
        if role == CALIBRATION or _is_within_limit(
            model, rows, limit := limits[role][label != NORMAL]
        ):
            parts.append(rows)
        elif role == FUSION:
            parts.append(_sample_by_priority(model, rows, limit, rng))
        elif role == FIT and label == NORMAL:
            parts.append(
                _sample_by_priority(
                    model, rows, limit, rng, _compute_rarity_priorities(model, rows, rng)
                )
            )
        else:  # A coreset keeps a label's rare variants beside its floods, and its small blocks.
            points = embed_rows(model.event_type, rows)
            block_sizes = rows.select(pl.len().over(Replay.block)).to_numpy()[:, 0]
            importance = compute_sensitivity(points, model.config.open_set, rng) / block_sizes**0.5
            rows = rows.with_columns(Replay.weight.assign(1.0))
            parts.append(_sample_by_priority(model, rows, limit, rng, importance))
    return pl.concat(parts)


def limit_calibration_size(
    model: Model, buffer: pl.DataFrame, neg_log_p: FloatArray, rng: np.random.Generator
) -> pl.DataFrame:
    """Sample the calibration items, given their `neg_log_p`, so that their upper tail is kept."""
    config, rows = model.config.replay, filter_by_role(buffer, CALIBRATION)
    importance = np.maximum(1.0, config.tail_share * np.exp(neg_log_p))
    rows = _sample_by_priority(model, rows, config.normal_calibration_items, rng, importance)
    return pl.concat([buffer.filter(Replay.role.col != CALIBRATION), rows], rechunk=True)


def _compute_rarity_priorities(
    model: Model, rows: pl.DataFrame, rng: np.random.Generator
) -> FloatArray:
    """Return the importance of normal items, so that a monthly job outlasts a month of traffic."""
    importance, blocks = np.ones(len(rows)), rows[Replay.block].to_numpy()
    old = np.flatnonzero((blocks < blocks.max()) & rows["time"].is_not_null().to_numpy())
    if len(old):
        points = embed_rows(model.event_type, rows[old])
        sensitivity = compute_sensitivity(points, model.config.open_set, rng)
        importance[old] = np.maximum(sensitivity / model.config.replay.rare_sensitivity, 1) ** 2
    return importance


def _is_within_limit(model: Model, rows: pl.DataFrame, limit: int) -> bool:
    max_cost = limit * model.config.replay.max_mean_cost
    return len(rows) <= limit and model.event_type.measure_cost(rows).sum() <= max_cost


def _sample_by_priority(
    model: Model,
    rows: pl.DataFrame,
    limit: int,
    rng: np.random.Generator,
    importance: FloatArray | float = 1.0,
) -> pl.DataFrame:
    """Priority sampling: at most `limit` rows, whose weights estimate all rows without bias."""
    if _is_within_limit(model, rows, limit):
        return rows
    weights = rows[Replay.weight].to_numpy()
    priority = weights * importance / (1 - rng.random(len(rows)))
    order = np.argsort(-priority, kind="stable")
    costs = np.cumsum(model.event_type.measure_cost(rows)[order])
    affordable = int(np.searchsorted(costs, limit * model.config.replay.max_mean_cost, "right"))
    size = max(1, min(limit, affordable, len(rows) - 1))
    weights = np.maximum(weights, priority[order[min(size, len(rows) - 1)]] / importance)
    return rows.with_columns(Replay.weight.assign(weights))[np.sort(order[:size])]
