"""Incremental training: a state and a block in, a new state out."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from msgspec.structs import replace

from keenwatch.detector import replay_buffer
from keenwatch.detector.block import Block, sample_block
from keenwatch.detector.budget import DAY_SECONDS, Budget
from keenwatch.detector.classifier import Classifier
from keenwatch.detector.columns import CALIBRATION, FIT, IS_NORMAL, NEVER_DUE, REVIEW, Replay
from keenwatch.detector.filters import FilterChain, FilterCount
from keenwatch.detector.replay_buffer import filter_by_role
from keenwatch.detector.state import DetectorState
from keenwatch.detector.thresholds import fit_thresholds
from keenwatch.errors import BlockNotFoundError
from keenwatch.items import NORMAL
from keenwatch.protocols import TrainingData, TrainingFilter, Workers


@dataclass(frozen=True)
class TrainingResult:
    state: DetectorState | None  # None if the filters left nothing to learn.
    label_counts: dict[str, int]  # Of the block.
    filter_counts: list[FilterCount]


def learn_block(
    state: DetectorState,
    batches: Iterable[pl.DataFrame],
    workers: Workers,
    *,
    representative: bool = True,
    extra_filters: Sequence[TrainingFilter] = (),
) -> TrainingResult:
    """Learn `batches` of items that have passed the stream transforms and `apply_labels`."""
    rng = np.random.default_rng([state.seed, state.block_count])
    filters = FilterChain(state, extra_filters, rng, workers)
    block = sample_block(state, filters.filter_batches(batches), representative, rng)
    if block is None:
        return TrainingResult(None, {}, filters.counts)
    buffer = block.rows
    if state.block_count:
        transforms = state.model.event_type.transforms
        derived = [name for transform in transforms for name in transform.output_schema]
        buffer = replay_buffer.merge_block(replay_buffer.load_buffer(state), buffer, derived)
    buffer = filters.filter_rows("buffer", buffer)
    is_held = (Replay.due.col == NEVER_DUE) & (Replay.block.col == state.block_count + 1)
    if held_count := round(buffer.filter(is_held)[Replay.weight].sum()):
        block.label_counts[NORMAL] = max(block.label_counts[NORMAL] - held_count, 0)
    state = _update_state(state, block, buffer, rng, workers)
    return TrainingResult(state, block.label_counts, filters.counts)


def forget_block(
    state: DetectorState, block: int, rng: np.random.Generator, workers: Workers
) -> DetectorState:
    """Remove a block from review. Only the classifier has fitted it, and is retrained."""
    model, buffer = state.model, replay_buffer.load_buffer(state)
    buffer, deferred = replay_buffer.split_deferred(model, buffer, state.block_count, rng)
    is_removed = (Replay.role.col == REVIEW) & (Replay.block.col == block)
    removed_counts = Counter(buffer.filter(is_removed)["label"])
    if not removed_counts:
        raise BlockNotFoundError(block=block)
    buffer = buffer.filter(~is_removed)
    classifier = Classifier().partial_fit(buffer, model.event_type, model.config, rng, workers)
    model = replace(model, classifier=classifier)
    model, buffer = fit_thresholds(
        model, buffer, deferred, state.last_pool_block, rng, workers, is_pool_new=False
    )
    return replace(
        state,
        model=model,
        replay_buffer=pl.concat([buffer, deferred]).lazy(),
        label_counts=_count_labels(Counter(state.label_counts) - removed_counts, buffer),
    )


def _update_state(
    state: DetectorState,
    block: Block,
    buffer: pl.DataFrame,
    rng: np.random.Generator,
    workers: Workers,
) -> DetectorState:
    number, model, config = state.block_count + 1, state.model, state.model.config
    is_fitted = Replay.due.col <= state.last_pool_block
    fitted = filter_by_role(buffer, FIT, IS_NORMAL, is_fitted)
    new = filter_by_role(buffer, FIT, IS_NORMAL, ~is_fitted, Replay.due.col <= number)
    min_new_items = min(config.pool.min_new_items, len(fitted) / config.pool.min_new_ratio)
    trains_pool = len(new) >= max(1, min_new_items)
    decay = _compute_decay(state, block, new, fitted) if trains_pool else 1.0
    buffer = replay_buffer.apply_decay(model, buffer, decay, state.last_pool_block)
    buffer, deferred = replay_buffer.split_deferred(model, buffer, number, rng)

    fit_classifier = (model.classifier or Classifier()).partial_fit
    classifier = workers.submit(
        fit_classifier, buffer, model.event_type, config, rng.spawn(1)[0], workers
    )
    buffer = replay_buffer.limit_size(model, buffer, rng)
    if trains_pool:
        data = TrainingData(model.event_type, new, filter_by_role(buffer, FIT, IS_NORMAL), decay)
        model = replace(model, pool=model.pool.partial_fit(data, number, config.pool, rng, workers))
    budget = _update_volume(model.budget, block, decay)
    model = replace(model, classifier=classifier.result(), budget=budget)

    last_pool_block = number if trains_pool else state.last_pool_block
    model, buffer = fit_thresholds(
        model, buffer, deferred, last_pool_block, rng, workers, is_pool_new=trains_pool
    )
    label_counts = Counter(state.label_counts) + Counter(block.label_counts)
    return DetectorState(
        model=model,
        seed=state.seed,
        replay_buffer=pl.concat([buffer, deferred]).lazy(),
        block_count=number,
        last_pool_block=last_pool_block,
        label_counts=_count_labels(label_counts, buffer),
        time_span=block.extend_time_span(state.time_span),
    )


def _count_labels(counts: Counter[str], buffer: pl.DataFrame) -> dict[str, int]:
    """Return the counts of the labels that the buffer still holds."""
    return {label: max(counts[label], 1) for label in sorted(buffer["label"].unique())}


def _compute_decay(
    state: DetectorState, block: Block, new: pl.DataFrame, fitted: pl.DataFrame
) -> float:
    """Age by the time that the block adds to the logs or, without times, by one step.

    Either is scaled by the block's size, so that many small blocks do not erase a large one.
    """
    config = state.model.config.replay
    full_weight = config.full_block_share * float(fitted[Replay.weight].sum())
    fullness = min(1.0, float(new[Replay.weight].sum()) / full_weight) if full_weight else 0.0
    span = block.extend_time_span(None)
    if not (span and state.time_span):
        return float(config.decay**fullness)
    # More than a day before the block is missing data, and is no reason to forget.
    days = (span[1] - max(state.time_span[1], span[0] - DAY_SECONDS)) / DAY_SECONDS
    return float(
        0.5
        ** (max(days, 0.0) * min(1.0, fullness / config.full_block_share) / config.half_life_days)
    )


def _update_volume(budget: Budget, block: Block, decay: float) -> Budget:
    normal = block.rows.filter(IS_NORMAL)
    timed = normal.drop_nulls("time")
    if not (timed[Replay.role] == CALIBRATION).any():  # Too few or too biased to give a volume.
        return budget
    item_count = block.label_counts[NORMAL] * len(timed) / len(normal)
    return budget.update_volume(timed["time"].to_numpy(), item_count, decay)
