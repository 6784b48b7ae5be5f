"""Cross-fitting: a novelty score for each normal item, from models that never saw that item."""

import numpy as np
import polars as pl

from keenwatch.arrays import BoolArray, FloatArray, IndexArray
from keenwatch.detector.block import compute_sampling_key
from keenwatch.detector.columns import CALIBRATION, FIT, IS_NORMAL, NEVER_DUE, REVIEW, Replay
from keenwatch.detector.config import CalibrationConfig
from keenwatch.detector.model import Model
from keenwatch.detector.pool import Pool, fit_standing_members
from keenwatch.detector.score_fusion import Fusion, MemberScores
from keenwatch.protocols import Workers


def cross_fit_novelty(
    model: Model,
    buffer: pl.DataFrame,
    deferred: pl.DataFrame,
    rng: np.random.Generator,
    workers: Workers,
) -> tuple[Fusion, pl.DataFrame]:
    """Return the members' calibrators, and the buffer with `Replay.novelty`.

    The pool scores the held-out items. Each fold of the fitted items is scored by members that are
    refitted without it, unless the calibration role alone is full. A block's fitted items are no
    fair sample while its unusual ones are `deferred`, so they get no novelty until then.
    """
    config = model.config
    indices = np.flatnonzero(buffer.select(IS_NORMAL & (Replay.role.col != REVIEW)).to_series())
    rows = buffer[indices]
    folds, is_fitted = _assign_folds(model, rows), (rows[Replay.role] == FIT).to_numpy()
    held_out = np.flatnonzero(~is_fitted)
    trimmed_blocks = deferred.filter(Replay.role.col == FIT, Replay.due.col != NEVER_DUE)
    is_trimmed = np.isin(rows[Replay.block], trimmed_blocks[Replay.block].unique())
    needs_more = (rows[Replay.role] == CALIBRATION).sum() < config.replay.normal_calibration_items

    def score_rows(selected: IndexArray, pool: Pool) -> tuple[IndexArray, MemberScores]:
        return selected, Model(model.event_type, config, pool).score_members(rows[selected])

    def score_fold(fold: int, fold_rng: np.random.Generator) -> tuple[IndexArray, MemberScores]:
        is_left_out = is_fitted & (folds == fold)
        # As many items as the pool itself has: held-out ones stand in for the fold.
        # They do not depend on the seed, because one of them can move a small baseline's threshold.
        count = min(len(held_out), is_left_out.sum())
        substitutes = held_out[np.arange(count) * len(held_out) // max(count, 1)]
        training = rows[np.append(np.flatnonzero(is_fitted & ~is_left_out), substitutes)]
        pool = fit_standing_members(model.event_type, training, fold_rng)
        return score_rows(np.flatnonzero(is_left_out & ~is_trimmed), pool)

    fitted_folds = np.unique(folds[is_fitted & ~is_trimmed & (folds >= 0) & needs_more])
    tasks = zip(fitted_folds, rng.spawn(len(fitted_folds)), strict=True)
    futures = [workers.submit(score_fold, *task) for task in tasks]
    parts = [score_rows(held_out, model.pool)] if len(held_out) else []
    parts += [future.result() for future in futures]
    parts = parts or [score_rows(np.arange(len(rows)), model.pool)]
    selected = np.concatenate([part[0] for part in parts])
    scores = MemberScores.concatenate([part[1] for part in parts])

    is_repeated = _restore_ties(model, rows[selected], scores)
    folds, weights = folds[selected], balance_weights(rows[selected])
    time_slices = _assign_time_slices(rows[selected], config.calibration)
    is_burst = {
        key: _mark_tail_bursts(values, weights, time_slices, config.calibration)
        for key, values in scores.standing.items()
    }

    def fit_fusion(is_included: BoolArray) -> Fusion:
        masks = {key: is_included & ~mask for key, mask in is_burst.items()}
        masks = {key: mask if mask.any() else is_included for key, mask in masks.items()}
        return Fusion.fit(scores, weights, config, masks)

    novelty = np.full(len(buffer), np.nan)
    for fold in np.unique(folds):
        fusion = fit_fusion((folds != fold) | (folds == fold).all())
        values = fusion.compute_novelty(scores.select_rows(folds == fold), config)
        novelty[indices[selected[folds == fold]]] = values
    fusion = fit_fusion(np.ones(len(selected), bool))
    novelty[indices[selected[is_repeated]]] = fusion.compute_novelty(scores, config)[is_repeated]
    return fusion, buffer.with_columns(Replay.novelty.assign(pl.Series(novelty, nan_to_null=True)))


def balance_weights(rows: pl.DataFrame) -> FloatArray:
    """Scale the weights of each role, so that a thinned role does not coarsen the tail estimate.

    Each role is a sample of the same traffic, so the mixture stays unbiased.
    """
    weight = Replay.weight.col
    reference = weight.filter(Replay.role.col == CALIBRATION).mean().fill_null(weight.mean())
    scale = (reference / weight.mean().over(Replay.role)).clip(upper_bound=1)
    return rows.select(weight * scale).to_series().to_numpy()


def _assign_time_slices(rows: pl.DataFrame, config: CalibrationConfig) -> IndexArray:
    """Split the timed items into slices of equal size. The untimed ones share one more slice."""
    time, count = pl.col("time"), config.time_slice_count
    index = (time.rank("min") - 1).cast(pl.Int64) * count // time.count()
    return rows.select(index.fill_null(count)).to_series().to_numpy()


def _mark_tail_bursts(
    scores: FloatArray, weights: FloatArray, time_slices: IndexArray, config: CalibrationConfig
) -> BoolArray:
    """Mark the items whose time slice has far more than its share of the scores at least as high.

    One attack in the baseline would otherwise set the scale of the only member that detects it.
    The marked items still calibrate the fused score, so the budget accounts for benign bursts.
    """
    order, weight = np.argsort(-scores, kind="stable"), pl.col("weight")
    items = pl.DataFrame({"weight": weights[order], "slice": time_slices[order]})
    expected = weight.cum_sum() * weight.sum().over("slice") / weight.sum()
    limit = config.max_slice_excess * (expected + weight.mean())
    is_burst = np.empty(len(scores), bool)
    is_burst[order] = items.select(weight.cum_sum().over("slice") > limit).to_series().to_numpy()
    return is_burst


def _restore_ties(model: Model, rows: pl.DataFrame, scores: MemberScores) -> BoolArray:
    """Give the copies of a repeated item the pool's own scores, in place, and mark them.

    Each fold scores them a little differently. That would put a threshold inside a tie, whose new
    copies would then all alert.
    """
    is_fitted = (rows[Replay.role] == FIT).to_numpy()
    counts = pl.DataFrame(scores.standing).filter(~is_fitted).hash_rows().value_counts(name="size")
    repeated = counts.filter(pl.col("size") >= model.config.calibration.min_tie_items).to_series()
    if repeated.is_empty():
        return np.zeros(len(rows), bool)
    pool_model = Model(model.event_type, model.config, model.pool)
    own = pool_model.score_members(rows) if is_fitted.any() else scores
    is_repeated = pl.DataFrame(own.standing).hash_rows().is_in(repeated.implode()).to_numpy()
    for key, values in scores.standing.items():
        values[is_repeated] = own.standing[key][is_repeated]
    scores.is_flagged[is_repeated] = own.is_flagged[is_repeated]
    return is_repeated


def _assign_folds(model: Model, rows: pl.DataFrame) -> IndexArray:
    """Timed items are split in runs of time, because neighbours in a log are near duplicates.

    Each large file is split by itself, as for roles, or a fold would leave out a whole capture.
    The first fitted item of each stratum has fold -1 and is never left out, as in the pool.
    """
    config, strata = model.config.calibration, model.event_type.keys.strata
    is_large_file = pl.len().over("source") >= model.config.sampling.min_cycle_items
    file = pl.when(pl.col("time").is_not_null() & is_large_file).then("source")
    keys = rows.select("time", file, Replay.role, Replay.block, *strata)
    group = ["source", Replay.role, Replay.block, *strata]
    rank = (
        pl.coalesce("time", compute_sampling_key(pl.int_range(pl.len())))
        .rank("ordinal")
        .over(group)
        - 1
    )
    chunk_count = config.fold_count * config.chunks_per_fold
    chunk = rank * pl.len().clip(upper_bound=chunk_count).over(group) // pl.len().over(group)
    is_first = (Replay.role.col == FIT) & pl.struct(Replay.role, *strata).is_first_distinct()
    fold = pl.when(is_first).then(-1).otherwise(chunk.cast(pl.Int64) % config.fold_count)
    return keys.select(fold).to_series().to_numpy()
