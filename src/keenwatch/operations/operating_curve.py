"""The held-out ROC curve, and the expected result of each operating point on it."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from msgspec.structs import replace
from scipy.special import bdtrc

from keenwatch.arrays import FloatArray
from keenwatch.detector.budget import validate_rate
from keenwatch.detector.columns import FUSION, REVIEW, Replay, Scored
from keenwatch.detector.model import Model
from keenwatch.detector.state import DetectorState
from keenwatch.detector.training import forget_block
from keenwatch.items import NORMAL
from keenwatch.operations.notes import list_caveats
from keenwatch.parallel.workers import WorkerPool

ROUND_RATES = [float(f"{digit}e{power}") for power in range(-6, -1) for digit in (1, 2, 5)] + [0.1]
CURVE_POINTS = 120
MIN_REVIEW_ITEMS = 10  # Of an attack from review, to hold out half of them.
SIGNIFICANCE_LEVEL = 0.01  # At which the held-out normal items contradict a budget.


@dataclass(frozen=True)
class OperatingPoint:
    rate: float  # The budget.
    expected_rate: float  # Higher than `rate` if the calibration is too coarse.
    alerts_per_day: float | None  # False ones, if the logs have times.
    findings_per_day: float | None
    alert_counts: dict[str, int]  # Of the held-out items, by label.
    detected_count: int  # Of the held-out attacks.
    detection_rate: float | None


class OperatingCurve:
    """A score is a p-value among the calibration items, so the held-out attacks give the curve.

    The held-out normal items set no threshold, and so validate it. A review label trains on all
    its items, so those attacks are measured only with `retrain`, on a copy of the model.
    """

    def __init__(self, state: DetectorState, retrain: bool = False) -> None:
        self._model, self.budget, self.rate = (
            state.model,
            state.model.budget,
            state.model.resolve_rate(),
        )
        buffer, role = state.replay_buffer, Replay.role.col
        held_out = buffer.filter(Replay.due.col <= state.block_count, role == FUSION).collect()
        self._scores = _score_by_label(state.model, held_out)
        review_counts = buffer.filter(role == REVIEW).group_by("label").len().collect()
        measurable = set(review_counts.filter(pl.col("len") >= MIN_REVIEW_ITEMS)["label"])
        self.review_attacks = sorted(measurable - {NORMAL, *self._scores})
        self.is_retrained = retrain and bool(self.review_attacks)
        if self.is_retrained:
            self._scores |= _score_by_label(*_hold_out_later_half(state, self.review_attacks))
        self.held_out_counts = {label: len(self._scores[label]) for label in sorted(self._scores)}
        self.attack_count = sum(self.held_out_counts.values()) - self.held_out_counts.get(NORMAL, 0)
        self.unmeasured_attacks = sorted(state.label_counts.keys() - {NORMAL, *self._scores})
        self.has_rules = state.model.fusion.rules is not None  # Fitted to the held-out items.

    def compute_point(self, rate: float) -> OperatingPoint:
        threshold, volume = (
            self._model.compute_threshold(validate_rate(rate)),
            self.budget.items_per_day,
        )
        expected_rate = 10**-threshold
        counts = {label: int((scores > threshold).sum()) for label, scores in self._scores.items()}
        detected_count = sum(counts.values()) - counts.get(NORMAL, 0)
        return OperatingPoint(
            rate,
            expected_rate,
            volume and volume * expected_rate,
            self.budget.estimate_daily_findings(expected_rate),
            counts,
            detected_count,
            detected_count / self.attack_count if self.attack_count else None,
        )

    def list_choices(self, *extra_rates: float) -> list[OperatingPoint]:
        """Return the round budgets that the model can keep, the current one, and `extra_rates`."""
        finest_rate = self.compute_point(ROUND_RATES[0]).expected_rate
        rates = {rate for rate in ROUND_RATES if rate >= 0.99 * finest_rate}
        return [self.compute_point(rate) for rate in sorted({*rates, self.rate, *extra_rates})]

    def sample_points(self) -> list[OperatingPoint]:
        finest_rate = self.compute_point(min(ROUND_RATES[0], self.rate)).expected_rate
        rates = np.geomspace(min(finest_rate, 0.1), 0.999, CURVE_POINTS)
        return [self.compute_point(rate) for rate in rates.tolist()]

    def list_caveats(self, point: OperatingPoint) -> list[str]:
        notes = list_caveats(self._model, point.rate)
        alerts, items = point.alert_counts.get(NORMAL, 0), self.held_out_counts.get(NORMAL, 0)
        if alerts and bdtrc(alerts - 1, items, point.expected_rate) < SIGNIFICANCE_LEVEL:
            notes.append(
                "Far more held-out normal items alert than this budget allows, so there may be "
                "more false alerts than are expected here. Learn more normal logs."
            )
        return notes


def _score_by_label(model: Model, rows: pl.DataFrame) -> dict[str, FloatArray]:
    parts = model.score_rows(rows, model.resolve_rate()).partition_by("label") if len(rows) else []
    return {part["label"][0]: part[Scored.score].to_numpy() for part in parts}


def _hold_out_later_half(state: DetectorState, attacks: list[str]) -> tuple[Model, pl.DataFrame]:
    """Return a model retrained without the later half of these attacks, and that half.

    Neighbours in a log are near duplicates, so a random half would overstate detection.
    """
    buffer = state.replay_buffer.collect()
    items = buffer.select("label", Replay.role, "time", "source", "line").with_row_index()
    items = items.filter(pl.col("label").is_in(attacks), Replay.role.col == REVIEW)
    is_later = (2 * pl.int_range(pl.len()) >= pl.len()).over("label")
    indices = items.sort("time", "source", "line", "index").filter(is_later)["index"]
    block = state.block_count + 1  # They are removed as a block of their own.
    blocks = (
        pl.when(pl.row_index().is_in(indices.to_list())).then(block).otherwise(Replay.block.col)
    )
    marked = replace(state, replay_buffer=buffer.with_columns(Replay.block.assign(blocks)).lazy())
    with WorkerPool() as workers:
        rng = np.random.default_rng(state.seed)
        return forget_block(marked, block, rng, workers).model, buffer[indices]
