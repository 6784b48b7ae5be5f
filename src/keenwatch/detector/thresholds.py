"""The stages that follow member training: allowlist, fusion and calibration, each on own items."""

import numpy as np
import polars as pl
from msgspec.structs import replace

from keenwatch.arrays import FloatArray
from keenwatch.detector.batching import embed_rows
from keenwatch.detector.bursts import BurstModel
from keenwatch.detector.calibration import NOVELTY, Calibration
from keenwatch.detector.columns import CALIBRATION, FIT, FUSION, IS_NORMAL, Replay
from keenwatch.detector.cross_fitting import balance_weights, cross_fit_novelty
from keenwatch.detector.extended_pool import fit_extended_pool
from keenwatch.detector.model import Model
from keenwatch.detector.pool import Pool
from keenwatch.detector.replay_buffer import (
    filter_by_role,
    limit_calibration_size,
    select_normal_rows,
)
from keenwatch.detector.score_fusion import Fusion
from keenwatch.items import NORMAL
from keenwatch.protocols import Workers


def fit_thresholds(
    model: Model,
    buffer: pl.DataFrame,
    deferred: pl.DataFrame,
    last_pool_block: int,
    rng: np.random.Generator,
    workers: Workers,
    *,
    is_pool_new: bool,
) -> tuple[Model, pl.DataFrame]:
    """Return the finished model and buffer.

    Unless `is_pool_new`, the members' calibrators and each item's novelty are kept, so that a label
    does not move the scores of unrelated items.
    """
    if not model.pool.members or filter_by_role(buffer, FIT, IS_NORMAL).is_empty():
        return replace(model, pool=Pool(), fusion=Fusion(), calibration=None, bursts=None), buffer
    config, fusion = model.config, Fusion(model.fusion.calibrators)
    if is_pool_new or buffer[Replay.novelty].count() == 0:
        fusion, buffer = cross_fit_novelty(model, buffer, deferred, rng, workers)
    model = fit_extended_pool(replace(model, fusion=fusion), buffer, last_pool_block, rng)

    attacks = filter_by_role(buffer, FUSION, ~IS_NORMAL)
    if len(attacks) >= config.fusion.min_rule_items:
        rows = pl.concat([select_normal_rows(buffer, FUSION, FIT), attacks])
        scores = model.score_members(rows, workers, all_members=True)
        fusion = fusion.fit_rules(scores, (rows["label"] != NORMAL).to_numpy(), config)
    pool = (
        model.pool.prune_members(fusion.selected_members, config.pool)
        if is_pool_new
        else model.pool
    )
    return _fit_calibration(replace(model, pool=pool, fusion=fusion), buffer, rng, workers)


def _fit_calibration(
    model: Model, buffer: pl.DataFrame, rng: np.random.Generator, workers: Workers
) -> tuple[Model, pl.DataFrame]:
    """Calibrate on every normal item that has a novelty from members not fitted to it."""
    config, is_held_out = model.config, Replay.role.col.is_in([FUSION, CALIBRATION])
    rows = buffer.filter(IS_NORMAL, is_held_out | Replay.novelty.col.is_not_null())
    rows = rows if len(rows) else filter_by_role(buffer, FIT, IS_NORMAL)
    weights = balance_weights(rows)
    calibration, neg_log_p = Calibration.fit(
        _fuse_unseen(model, rows, workers), weights, config.calibration
    )
    points = embed_rows(
        model.event_type, rows.gather_every(len(rows) // config.bursts.sample_items + 1)
    )
    baseline_size = buffer.filter(IS_NORMAL)[Replay.weight].sum()
    bursts = BurstModel.fit(points, float(baseline_size), config.bursts)

    is_calibration = (rows[Replay.role] == CALIBRATION).to_numpy()
    buffer = limit_calibration_size(model, buffer, neg_log_p[is_calibration], rng)
    rows = rows.with_columns(Replay.weight.assign(weights))
    budget = model.budget.fit_aggregation(rows, neg_log_p, model.event_type.keys, config.budget)
    return replace(model, calibration=calibration, bursts=bursts, budget=budget), buffer


def _fuse_unseen(model: Model, rows: pl.DataFrame, workers: Workers) -> dict[str, FloatArray]:
    """Return the fused scores that normal `rows` would have if they were new.

    The classifier has trained on the fitted items, so each of those takes the classifier's scores
    from the held-out item at the same quantile of novelty. Each of these then counts equally.
    """
    novelty, is_unseen = (
        rows[Replay.novelty].to_numpy().copy(),
        (rows[Replay.role] != FIT).to_numpy(),
    )
    if not (model.classifier or np.isnan(novelty).any()):
        return {NOVELTY: novelty}
    unseen = np.flatnonzero(is_unseen | (not is_unseen.any()))
    scores = model.score_members(rows[unseen], workers)
    live = model.fusion.compute_novelty(scores, model.config)
    novelty[unseen] = np.where(np.isnan(novelty[unseen]), live, novelty[unseen])
    fused = model.fusion.fuse_scores(scores, novelty[unseen], model.config)
    ranks = np.argsort(np.argsort(novelty, kind="stable"))
    nearest = np.argsort(ranks[unseen])[ranks * len(unseen) // len(ranks)]
    nearest[unseen] = np.arange(len(unseen))
    return {key: values[nearest] for key, values in fused.items()} | {NOVELTY: novelty}
