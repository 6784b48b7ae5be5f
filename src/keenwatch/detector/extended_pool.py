"""The extended pool, in which behaviours that are rare but known to be normal are common.

Those are the items labelled normal, and periodic jobs that later blocks have diluted. It clears
fresh items that vary as these do, without retraining the pool itself on a biased sample.
"""

import numpy as np
import polars as pl
from msgspec.structs import replace

from keenwatch.detector.batching import embed_rows
from keenwatch.detector.columns import FIT, IS_NORMAL, REVIEW, Replay
from keenwatch.detector.model import Model
from keenwatch.detector.open_set import Allowlist, Region
from keenwatch.detector.pool import Pool, fit_standing_members
from keenwatch.detector.replay_buffer import filter_by_role


def fit_extended_pool(
    model: Model, buffer: pl.DataFrame, last_pool_block: int, rng: np.random.Generator
) -> Model:
    """Return the model with its extended pool, and an allowlist for the labelled normal items."""
    config, is_due = model.config.open_set, Replay.due.col <= last_pool_block
    is_pending = (Replay.role.col == FIT) & ~is_due & ~Replay.presumed.col
    rows = buffer.filter(IS_NORMAL, (Replay.role.col == REVIEW) | is_pending)
    labelled = rows.sort(Replay.block, maintain_order=True).partition_by(Replay.block)
    labelled = labelled[-config.allowlist_size // 4 :]
    fitted = filter_by_role(buffer, FIT, IS_NORMAL, is_due)
    behaviours = labelled + _find_diluted_behaviours(model, fitted)
    if not behaviours:
        return replace(model, allowlist=None, extended_pool=Pool(), residual_novelty=0.0)
    fitted = fitted[rng.permutation(len(fitted))[: config.allowlist_normal_items]]
    allowlist = _fit_allowlist(model, labelled, fitted, rng) if labelled else None
    return replace(
        model,
        allowlist=allowlist,
        extended_pool=_fit_pool(model, fitted, behaviours, rng),
        extended_scope=np.unique(model.hash_entities(pl.concat(behaviours))),
        residual_novelty=_measure_residual_novelty(model, fitted, labelled, rng),
    )


def _fit_pool(
    model: Model, fitted: pl.DataFrame, behaviours: list[pl.DataFrame], rng: np.random.Generator
) -> Pool:
    config = model.config.open_set
    size = int(len(fitted) * min(config.label_share, config.max_labelled_share / len(behaviours)))
    repeated = [each[np.arange(max(size, len(each))) % len(each)] for each in behaviours]
    return fit_standing_members(model.event_type, pl.concat([fitted, *repeated]), rng)


def _measure_residual_novelty(
    model: Model, fitted: pl.DataFrame, labelled: list[pl.DataFrame], rng: np.random.Generator
) -> float:
    """Return the novelty that fresh items keep because a label's few items miss some variation.

    Half of each label's items stand in for fresh ones.
    """
    if not (labelled := [each for each in labelled if len(each) > 1]):
        return 0.0
    pool = _fit_pool(model, fitted, [each[::2] for each in labelled], rng)
    fresh = pl.concat(each[1::2] for each in labelled)
    scores = Model(model.event_type, model.config, pool).score_members(fresh)
    novelty = float(np.median(model.fusion.compute_novelty(scores, model.config)))
    return max(novelty - model.config.open_set.min_rescored_novelty, 0.0)


def _fit_allowlist(
    model: Model, labelled: list[pl.DataFrame], fitted: pl.DataFrame, rng: np.random.Generator
) -> Allowlist:
    config, event_type = model.config.open_set, model.event_type
    normal = Region.fit(embed_rows(event_type, fitted), config, rng)
    points = [(embed_rows(event_type, each), each[Replay.role][0] == REVIEW) for each in labelled]
    attacks = model.classifier.attack_regions.values() if model.classifier else ()
    return Allowlist.fit(points, normal, attacks, config, rng)


def _find_diluted_behaviours(model: Model, fitted: pl.DataFrame) -> list[pl.DataFrame]:
    """Return the most novel items of each timed block that has far more than its share of them.

    Items that were deferred were unusual on arrival, so dilution is not what makes them novel.
    """
    config, weight = model.config.open_set, Replay.weight.col
    rows = fitted.filter(Replay.due.col == Replay.block.col).drop_nulls("time")
    if rows[Replay.block].n_unique() < 2:
        return []
    novelty = model.fusion.compute_novelty(model.score_members(rows), model.config)
    rows = rows[np.argsort(-novelty, kind="stable")]
    block_weights = dict(rows.group_by(Replay.block).agg(weight.sum()).rows())
    tail = rows.filter(weight.cum_sum() <= config.diluted_tail_share * weight.sum())
    min_share = config.diluted_excess * config.diluted_tail_share
    return [
        items
        for (block,), items in tail.group_by(Replay.block, maintain_order=True)
        if len(items) >= model.config.filters.min_cluster_items
        and float(items[Replay.weight].sum()) >= min_share * block_weights[block]
    ]
