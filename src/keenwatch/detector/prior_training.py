"""Training of an event type with a prior, whose members score on a fixed scale.

Nothing is calibrated or sampled: a behaviour that occurred once in the baseline must be known.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl
from msgspec.structs import replace

from keenwatch.detector.budget import DAY_SECONDS
from keenwatch.detector.columns import IS_NORMAL, REVIEW, Replay, Scored
from keenwatch.detector.filters import FilterChain
from keenwatch.detector.model import Model
from keenwatch.detector.pool import Pool
from keenwatch.detector.state import DetectorState
from keenwatch.detector.training import TrainingResult
from keenwatch.items import NORMAL, copy_strings
from keenwatch.protocols import EventType, TrainingData, TrainingFilter, Workers

MAX_BLOCK_ROWS = 500_000  # Of a block's distinct items. The latest are kept.


class DistinctItems:
    """The first and the last item of each behaviour in a stream."""

    def __init__(self, event_type: EventType) -> None:
        self._behaviour = pl.struct(event_type.keys.behaviour_names)
        self._parts: list[pl.DataFrame] = []

    def add_rows(self, rows: pl.DataFrame) -> None:
        self._parts.append(self._reduce(rows))
        if sum(map(len, self._parts)) > 2 * MAX_BLOCK_ROWS:
            self._parts = [self.collect_rows()]

    def collect_rows(self) -> pl.DataFrame:
        return self._reduce(pl.concat(self._parts)) if self._parts else pl.DataFrame()

    def _reduce(self, rows: pl.DataFrame) -> pl.DataFrame:
        is_kept = self._behaviour.is_first_distinct() | self._behaviour.is_last_distinct()
        return copy_strings(rows.filter(is_kept).tail(MAX_BLOCK_ROWS))


def learn_with_prior(
    state: DetectorState,
    batches: Iterable[pl.DataFrame],
    workers: Workers,
    *,
    representative: bool,
    extra_filters: Sequence[TrainingFilter],
) -> TrainingResult:
    """Like `learn_block`. The normal items of a `representative` block become the baseline.

    A whole log's label reaches only the items that alert, since most of its others are ordinary.
    """
    model, rng = state.model, np.random.default_rng(state.seed)
    filters, counts = FilterChain(state, extra_filters, rng, workers), Counter[str]()
    baseline, labelled = DistinctItems(model.event_type), list[pl.DataFrame]()
    for rows in filters.filter_batches(filter(len, batches)):
        explicit = rows.filter(~Replay.presumed.col).select(*model.event_type.schema)
        if representative:
            baseline.add_rows(normal := rows.filter(IS_NORMAL))
            counts[NORMAL] += len(normal)
            if len(explicit):
                verdicts = model.score_rows(explicit, model.resolve_rate())[Scored.verdict]
                explicit = explicit.filter(verdicts != NORMAL)
        counts.update(
            explicit["label"].filter((explicit["label"] != NORMAL) | (not representative))
        )
        labelled.append(explicit)
    if not (counts := +counts):
        return TrainingResult(None, {}, filters.counts)
    if len(rows := baseline.collect_rows()):
        state = _learn_baseline(state, rows, counts[NORMAL])
    if len(rows := pl.concat(labelled)):
        labels = model.entity_labels.add_block(rows, model.event_type, model.config.prior)
        state = replace(state, model=replace(state.model, entity_labels=labels))
        if not (representative or model.event_type.is_entity):
            rows = rows.filter(IS_NORMAL).with_columns(
                Replay.role.assign(REVIEW), Replay.block.assign(labels.block_count)
            )
            buffer = pl.concat([state.replay_buffer.collect(), rows], how="diagonal")
            state = replace(state, replay_buffer=buffer.lazy())
    return TrainingResult(_extend_pool(state), dict(counts), filters.counts)


def forget_labels(state: DetectorState, block: int) -> DetectorState:
    model = replace(state.model, entity_labels=state.model.entity_labels.remove_block(block))
    buffer = state.replay_buffer.filter(Replay.block.col != block)
    return _extend_pool(replace(state, model=model, replay_buffer=buffer))


def _learn_baseline(state: DetectorState, rows: pl.DataFrame, item_count: int) -> DetectorState:
    times, span, decay = rows["time"].drop_nulls().to_numpy(), state.time_span, 1.0
    if len(times):
        start, end = map(float, np.quantile(times, [0.05, 0.95], method="nearest"))
        if span:  # More than a day before the block is missing data, and is no reason to forget.
            days = max(end - max(span[1], start - DAY_SECONDS), 0.0) / DAY_SECONDS
            decay = 0.5 ** (days / state.model.config.replay.half_life_days)
        span = min(start, (span or [start])[0]), max(end, (span or [end])[-1])
    return replace(
        state,
        model=replace(state.model, pool=_fit_pool(state.model, rows, decay)),
        block_count=state.block_count + 1,
        label_counts={NORMAL: state.label_counts.get(NORMAL, 0) + item_count},
        time_span=span,
    )


def _extend_pool(state: DetectorState) -> DetectorState:
    """Fit a copy of the pool to the items labelled normal in review, so that `unlabel` is exact."""
    model, rows = state.model, state.replay_buffer.collect()
    pool = _fit_pool(model, rows, 1.0) if len(rows) and model.pool.members else Pool()
    return replace(state, model=replace(model, extended_pool=pool))


def _fit_pool(model: Model, rows: pl.DataFrame, decay: float) -> Pool:
    data, rng = TrainingData(model.event_type, rows, rows, decay), np.random.default_rng(0)
    members = {member.get_key(): member for member in model.event_type.members} | model.pool.members
    return Pool({key: member.partial_fit(data, rng) for key, member in members.items()})
