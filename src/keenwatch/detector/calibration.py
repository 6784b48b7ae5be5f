"""Calibration of raw scores to -log p, where p is the share of normal items that score as high."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from msgspec import field

from keenwatch.arrays import FloatArray
from keenwatch.detector.config import CalibrationConfig
from keenwatch.kernels import compile_kernel
from keenwatch.records import Record

#: The keys of the fused scores: the pool's, the classifier's, and that of the Boolean rules.
#: Without rules, the last is `BASE_ODDS`, so that weak votes use the budget reserved for attacks.
NOVELTY, LOG_ODDS, RULES = "novelty", "classifier", "rules"
BASE_ODDS = "base_classifier"
TIE_BREAK_WEIGHT = 1e-3  # Of novelty, among items with the same votes or rules.
_TIE_TOLERANCE = 1e-13  # Another processor's rounding must not lift a score out of a tie.
SUMMED_NOVELTY_SHARE = 0.25  # Of the budget in format 1, once an attack was known.


class TailCalibrator(Record):
    """A strictly increasing map from a score to -log p, extrapolated beyond the normal items.

    Tied scores all get the lowest value of the tie, so ties never exceed a budget.
    """

    knots: FloatArray = field(name="knots")
    neg_log_p: FloatArray = field(name="neg_log_p")
    scale: float = field(name="scale")  # The increase in score that adds 1 in the tail.

    def __post_init__(self) -> None:
        self.require(self.knots.shape == self.neg_log_p.shape == (self.knots.size,) != (0,))

    @classmethod
    def fit(cls, scores: FloatArray, weights: FloatArray, config: CalibrationConfig) -> Self:
        """Fit to weighted normal scores. A new item counts as one more in the tail."""
        order = np.argsort(scores, kind="stable")
        scores, weights = scores[order], weights[order]
        weight_above = np.cumsum(weights[::-1])[::-1] - weights
        new_weight = weights[-20:].mean()
        neg_log_p = np.log((weights.sum() + new_weight) / (weight_above + new_weight))

        # Knots are evenly spaced in -log p, so dense in the tail, and mark both ends of a tie.
        grid = np.linspace(neg_log_p[0], neg_log_p[-1], config.knot_count)
        knots = scores[np.searchsorted(neg_log_p, grid)]
        ends = np.union1d(
            np.searchsorted(scores, knots), np.searchsorted(scores, knots, "right") - 1
        )

        tail_start = scores[np.searchsorted(neg_log_p, neg_log_p[-1] / 2)]
        excess = scores[scores > tail_start] - tail_start
        scale = np.median(excess) / np.log(2) if len(excess) else np.std(scores)
        scale = max(scale, np.std(scores) / 4, config.min_tail_scale)
        return cls(scores[ends], neg_log_p[ends], float(scale))

    def transform(self, scores: FloatArray, config: CalibrationConfig) -> FloatArray:
        scores = np.ascontiguousarray(scores, np.float64)
        return _interpolate(scores, self.knots, self.neg_log_p, self.scale, config.tail_damping)

    def limit_scores(self, neg_log_p: FloatArray, config: CalibrationConfig) -> FloatArray:
        """Lower claimed values of -log p as far as the normal items contradict them."""
        clipped = np.minimum(neg_log_p, self.knots[-1])
        return np.asarray(neg_log_p - np.maximum(clipped - self.transform(clipped, config), 0))


class Calibration(Record):
    """Maps the fused scores to -log of the smallest budget at which an item alerts.

    The strongest stage decides. Novelty has a fixed share of any budget and the classifier's odds
    a fixed scale, so a label moves only the scores of items that resemble it. If the normal items
    show that the stages together exceed the budget, `overall` scales them back.
    """

    stages: dict[str, TailCalibrator] = field(name="stages")  # By the key of the fused score.
    overall: TailCalibrator = field(name="overall")
    finest_neg_log_p: float = field(name="finest_neg_log_p")  # Of exceeding every normal item.
    #: Format 1 summed the stages' 1/p. Such a calibration is used until the model next learns.
    is_summed: bool = field(name="is_summed", default=False)

    @classmethod
    def fit(
        cls, fused: Mapping[str, FloatArray], weights: FloatArray, config: CalibrationConfig
    ) -> tuple[Self, FloatArray]:
        """Return the calibration, and the -log p of these normal items."""
        stages = {
            key: TailCalibrator.fit(
                _map_odds(fused, config) if key == LOG_ODDS else fused[key], weights, config
            )
            for key in fused
        }
        overall = TailCalibrator.fit(_select_stage(stages, fused, config), weights, config)
        finest = _apply_share(stages[NOVELTY].neg_log_p[-1:], config.novelty_share)
        calibration = cls(stages, overall, float(finest[0]))
        return calibration, calibration.transform(fused, config)

    def transform(self, fused: Mapping[str, FloatArray], config: CalibrationConfig) -> FloatArray:
        if self.is_summed:
            total = self.stages[NOVELTY].transform(fused[NOVELTY], config)
            if LOG_ODDS in fused:
                known = self.stages[RULES].transform(fused[RULES], config)
                total = np.logaddexp(
                    total + np.log(SUMMED_NOVELTY_SHARE), known + np.log(1 - SUMMED_NOVELTY_SHARE)
                )
            return self.overall.transform(total, config)
        strongest = _select_stage(self.stages, fused, config)
        return self.overall.limit_scores(strongest, config) if LOG_ODDS in fused else strongest

    @property
    def finest_rate(self) -> float:
        """The smallest false-alarm rate that the calibration items resolve."""
        return float(np.exp(-self.finest_neg_log_p))

    def compute_threshold(self, rate: float, config: CalibrationConfig) -> float:
        """Return the -log p to exceed. Below `finest_rate`, that is the highest normal item's."""
        stage_count = len(self.stages) if self.is_summed else 1
        can_extrapolate = stage_count / self.finest_rate > config.min_extrapolation_items
        margin = np.log(config.extrapolation_factor) if can_extrapolate else 0.0
        return float(min(-np.log(rate), self.finest_neg_log_p + margin))


def _select_stage(
    stages: Mapping[str, TailCalibrator], fused: Mapping[str, FloatArray], config: CalibrationConfig
) -> FloatArray:
    shares = {NOVELTY: config.novelty_share, RULES: 1 - config.novelty_share}
    terms = [
        _apply_share(stages[key].transform(fused[key], config), shares[key])
        for key in shares
        if key in stages
    ]
    if (
        LOG_ODDS in fused
    ):  # Limited by itself first, so that a noisy label cannot silence the others.
        claimed = _map_odds(fused, config)
        limited = stages[LOG_ODDS].limit_scores(claimed, config)
        terms.append(np.minimum(claimed, limited + np.log(config.max_odds_excess)))
    return np.asarray(np.max(terms, axis=0))


def _map_odds(fused: Mapping[str, FloatArray], config: CalibrationConfig) -> FloatArray:
    log_odds = fused[LOG_ODDS] + TIE_BREAK_WEIGHT * np.log1p(fused[NOVELTY])
    return np.asarray(config.odds_exponent * log_odds - np.log(config.even_odds_p_value))


def _apply_share(neg_log_p: FloatArray, share: float) -> FloatArray:
    """Divide small p-values by `share`, and keep p = 1 at 1."""
    return np.asarray(neg_log_p + np.log(share + (1 - share) * np.exp(-neg_log_p)))


@compile_kernel
def _interpolate(
    scores: FloatArray, knots: FloatArray, values: FloatArray, scale: float, damping: float
) -> FloatArray:
    """All scores take each step of the binary search together, which avoids pipeline stalls."""
    lowers, remaining = np.zeros(len(scores), np.uint32), len(knots) - 1
    while remaining > 1:
        half = np.uint32(remaining // 2)
        for index in range(len(scores)):
            lowers[index] += half * np.uint32(knots[lowers[index] + half] < scores[index])
        remaining -= remaining // 2
    result = np.empty(len(scores))
    for index, score in enumerate(scores):
        below = len(knots) - 1 if score > knots[-1] else np.int64(lowers[index])
        is_knot = score == knots[min(below + 1, len(knots) - 1)]
        if not is_knot and 0 < score - knots[below] <= _TIE_TOLERANCE * max(abs(score), 1):
            result[index] = values[np.searchsorted(knots, knots[below])]
        elif knots[0] < score <= knots[-1]:
            lower, upper = lowers[index], lowers[index] + np.uint32(1)
            fraction = (knots[upper] - score) / (knots[upper] - knots[lower])
            result[index] = values[upper] - fraction * (values[upper] - values[lower])
        elif score > knots[-1]:
            result[index] = values[-1] + damping * np.log1p((score - knots[-1]) / scale / damping)
        else:
            result[index] = values[0] / (1 + (knots[0] - score) / scale)
    return result
