"""Raises the scores of similar, mildly unusual items once their count is improbable.

An item's p-value says how many of the baseline's items were as unusual. If far more of as many
recent items are near-identical to it, they are a burst, although none of them alerts by itself. The
window is the baseline's size, so a burst that the baseline also had is not improbable.
"""

from typing import Self

import numpy as np
import polars as pl
from msgspec import field

from keenwatch.arrays import Float32Array, FloatArray, HashArray, IndexArray
from keenwatch.detector.columns import Scored
from keenwatch.detector.config import BurstConfig
from keenwatch.items import NORMAL, UNKNOWN
from keenwatch.kernels import compile_kernel
from keenwatch.kernels.hashing import combine_hashes
from keenwatch.records import Record

_SLOT_COUNT = 1 << 14


class BurstModel(Record):
    """A grid over random projections of the embedding. Items in one cell are near-identical."""

    projections: FloatArray = field(name="projections")  # Shape (width, count), in cell widths.
    baseline_size: float = field(name="baseline_size")

    @classmethod
    def fit(cls, points: Float32Array, baseline_size: float, config: BurstConfig) -> Self:
        # The directions are fixed, so that a cell keeps its meaning from one version to the next.
        directions = np.random.default_rng(0).normal(
            size=(points.shape[1], config.projection_count)
        )
        widths = config.cell_width * (points @ directions).std(axis=0) + 1e-6
        return cls(directions / widths, baseline_size)

    def find_cells(self, points: Float32Array) -> HashArray:
        cells = np.zeros(len(points), np.uint64)
        for coordinates in np.floor(points @ self.projections).astype(np.int64).T:
            cells = combine_hashes(cells, coordinates.astype(np.uint64))
        return cells


class BurstCounts(Record):
    """The decayed count of recent items in each cell: a fixed table, which scoring updates."""

    cells: HashArray = field(name="cells", default_factory=lambda: np.zeros(_SLOT_COUNT, np.uint64))
    counts: FloatArray = field(name="counts", default_factory=lambda: np.zeros(_SLOT_COUNT))
    #: Of each cell's last item. One more entry holds the number of items so far.
    positions: IndexArray = field(
        name="positions", default_factory=lambda: np.zeros(_SLOT_COUNT + 1, np.int64)
    )

    def __post_init__(self) -> None:
        self.require(
            self.cells.shape == self.counts.shape == self.positions[1:].shape == (_SLOT_COUNT,)
        )

    def raise_scores(
        self,
        rows: pl.DataFrame,
        indices: IndexArray,
        item_count: int,
        model: BurstModel,
        threshold: float,
        config: BurstConfig,
    ) -> pl.DataFrame:
        """Count `rows`, which are at `indices` among the next `item_count` items, and rescore them.

        Only a row with a `Scored.cell` is counted. It keeps that column if its score is raised.
        """
        counted = np.flatnonzero(rows[Scored.cell].is_not_null())
        cells, positions = (
            rows[Scored.cell].drop_nulls().to_numpy(),
            indices[counted] + self.positions[-1],
        )
        self.positions[-1] += item_count
        observed = _count_cells(
            cells, positions, self.cells, self.counts, self.positions, model.baseline_size
        )
        scores = rows[Scored.score].to_numpy(writable=True).copy()
        evidence = measure_burst(observed, scores[counted], model, config)
        is_raised = np.zeros(len(rows), bool)
        is_raised[counted] = evidence > scores[counted]
        scores[counted] = np.maximum(scores[counted], evidence)
        is_new_alert = (Scored.verdict.col == NORMAL) & pl.lit(is_raised & (scores > threshold))
        return rows.with_columns(
            Scored.score.assign(scores),
            Scored.verdict.assign(
                pl.when(is_new_alert).then(pl.lit(UNKNOWN)).otherwise(Scored.verdict.col)
            ),
            Scored.cell.assign(pl.when(is_new_alert).then(Scored.cell.col)),
        )


def measure_burst(
    observed: FloatArray, scores: FloatArray, model: BurstModel, config: BurstConfig
) -> FloatArray:
    """Return -log10 p of a G-test of each `observed` count against the baseline's."""
    expected = np.maximum(model.baseline_size * 10.0**-scores, 1.0)
    observed, mean = np.maximum(observed, expected), (np.maximum(observed, expected) + expected) / 2
    deviance = observed * np.log(observed / mean) + expected * np.log(expected / mean)
    neg_log_p = np.minimum(
        deviance / config.overdispersion, np.log(config.max_factor * model.baseline_size)
    )
    return np.asarray(neg_log_p / np.log(10))


@compile_kernel
def _count_cells(
    cells: HashArray,
    positions: IndexArray,
    slot_cells: HashArray,
    slot_counts: FloatArray,
    slot_positions: IndexArray,
    window: float,
) -> FloatArray:
    """Return each cell's count so far. Cells that share a slot decrement it, as in Misra-Gries."""
    counts = np.ones(len(cells))
    for index, cell in enumerate(cells):
        slot = cell % np.uint64(len(slot_cells))
        count = slot_counts[slot] * np.exp((slot_positions[slot] - positions[index]) / window)
        slot_positions[slot] = positions[index]
        if slot_cells[slot] == cell:
            counts[index] = slot_counts[slot] = count + 1
        elif count > 1:
            slot_counts[slot] = count - 1
        else:
            slot_cells[slot], slot_counts[slot] = cell, 1
    return counts
