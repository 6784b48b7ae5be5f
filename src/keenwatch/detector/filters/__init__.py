"""Training filters: the registry, and the chain that applies their decisions to one block."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from keenwatch.detector.columns import NEVER_DUE, Replay, Sampling
from keenwatch.detector.filters.known_attacks import KnownAttackFilter
from keenwatch.detector.filters.outliers import OutlierFilter
from keenwatch.detector.state import DetectorState
from keenwatch.protocols import FilterStage, TrainingFilter, Workers

#: Each is created for one block, from the state before that block.
TRAINING_FILTERS: list[Callable[[DetectorState], TrainingFilter]] = [
    KnownAttackFilter,
    OutlierFilter,
]


@dataclass
class FilterCount:
    """The items of a block that one filter selected for one reason."""

    filter_key: str
    reason: str
    item_count: int
    first_source: str
    first_line: int


class FilterChain:
    def __init__(
        self,
        state: DetectorState,
        extra_filters: Sequence[TrainingFilter],
        rng: np.random.Generator,
        workers: Workers,
    ) -> None:
        # The registered filters need a classifier or a calibration.
        registered = [] if state.model.event_type.has_prior else TRAINING_FILTERS
        self._filters = [*extra_filters, *(create(state) for create in registered)]
        self._has_extra_filters = bool(extra_filters)
        self._block, self._config = state.block_count + 1, state.model.config.filters
        self._rng, self._workers = rng, workers
        self._counts: dict[tuple[str, str], FilterCount] = {}

    @property
    def counts(self) -> list[FilterCount]:
        return list(self._counts.values())

    def filter_batches(self, batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        if self._has_extra_filters:
            batches = (b.with_columns(Sampling.calibration_only.assign(False)) for b in batches)
        results = self._workers.map_ordered(lambda rows: self._apply_stage("batch", rows), batches)
        return (self._add_counts(*result) for result in results)

    def filter_rows(self, stage: FilterStage, rows: pl.DataFrame) -> pl.DataFrame:
        return self._add_counts(*self._apply_stage(stage, rows))

    def _add_counts(self, rows: pl.DataFrame, counts: list[FilterCount]) -> pl.DataFrame:
        for count in counts:
            total = self._counts.setdefault((count.filter_key, count.reason), count)
            if total is not count:
                total.item_count += count.item_count
        return rows

    def _apply_stage(
        self, stage: FilterStage, rows: pl.DataFrame
    ) -> tuple[pl.DataFrame, list[FilterCount]]:
        counts: list[FilterCount] = []
        for training_filter in (each for each in self._filters if each.stage == stage):
            if not rows[Replay.presumed].any():
                break
            is_kept = np.ones(len(rows), bool)
            for decision in list(training_filter.select_rows(rows, self._rng, self._workers)):
                is_selected = np.zeros(len(rows), bool)
                is_selected[decision.indices] = True
                counts += self._count_rows(training_filter, decision.reason, rows, is_selected)
                if decision.action == "drop":
                    is_kept &= ~is_selected
                elif decision.action == "calibrate":
                    rows = rows.with_columns(Sampling.calibration_only.col | pl.lit(is_selected))
                else:
                    deferred_due = self._block + self._config.deferral_blocks
                    due = NEVER_DUE if decision.action == "hold" else deferred_due
                    due_blocks = np.where(is_selected, due, rows[Replay.due])
                    rows = rows.with_columns(Replay.due.assign(due_blocks))
            rows = rows if is_kept.all() else rows.filter(is_kept)
        return rows, counts

    def _count_rows(
        self, owner: TrainingFilter, reason: str, rows: pl.DataFrame, is_selected: np.ndarray
    ) -> Iterator[FilterCount]:
        is_new, weights = rows[Replay.presumed].to_numpy(), np.ones(len(rows))
        if owner.stage != "batch":
            is_new = is_new & (rows[Replay.block] == self._block).to_numpy()
            weights = rows[Replay.weight].to_numpy()
        if len(indices := np.flatnonzero(is_new & is_selected)):
            location = rows.select("source", "line").row(int(indices[0]))
            item_count = round(weights[indices].sum())
            yield FilterCount(owner.key, reason, item_count, *location)
