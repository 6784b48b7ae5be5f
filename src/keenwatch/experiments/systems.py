"""The hybrid paper's detector in each arrangement, and keenwatch behind the same interface."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from keenwatch.arrays import BoolArray, Float32Array, FloatArray
from keenwatch.estimators.kmeans import OnlineKMeans
from keenwatch.estimators.learnpp import LearnPP
from keenwatch.event_types.flow.features import FlowFeatures
from keenwatch.event_types.flow.scaling import Scaler
from keenwatch.experiments.kdd import CATEGORIES, Split, select_features
from keenwatch.items import NORMAL, UNKNOWN
from keenwatch.learners import learnpp
from keenwatch.operations.detector import Detector

BUDGET = 0.01
CLUSTERS = 200
PREFILTER_RATE = 0.05  # The fraction of normal items that anomaly first passes to the ensemble.
TIE_BREAK = 1e-3

MISUSE, ANOMALY = "misuse alone", "k-means alone"
MISUSE_FIRST, ANOMALY_FIRST, PARALLEL = "misuse first", "anomaly first", "parallel"
BUILT_IN = "its own"

#: For each arrangement, one row for each item, with `verdict` and `closest`, both by category.
Verdicts = Mapping[str, pl.DataFrame]


class Hybrid:
    """Learn++ and on-line k-means, both on keenwatch's feature scaling.

    The paper gives no reject rule. Here the ensemble predicts the attack with the most votes, with
    ties broken by the members' mean output. It is rejected if too many validation normals get that
    category with as much support: each category may use a quarter of the stage's budget.
    """

    def __init__(self, ensemble: LearnPP, split: Split, *, learns_normal: bool) -> None:
        self._ensemble, self._split, self._learns_normal = ensemble, split, learns_normal
        self._kmeans = OnlineKMeans(CLUSTERS, random_state=split.seed)
        self._scaler = FlowFeatures(split.blocks[0].filter(label=NORMAL)).fit_scaler(Scaler())

    def learn(self, rows: pl.DataFrame, *, representative: bool = True) -> None:
        """Learn a block. Only a representative one adds to the profile of normal items."""
        points, labels = self._to_points(rows), rows["label"].to_numpy().astype(str)
        normal = labels == NORMAL
        if representative and normal.any():
            self._kmeans.partial_fit(points[normal])
        is_training = ~normal | self._learns_normal
        if is_training.any():
            self._ensemble.partial_fit(points[is_training], labels[is_training])

    def predict(self, rows: pl.DataFrame) -> Verdicts:
        """Every arrangement's verdicts, with thresholds that keep the validation set in budget."""
        points = np.vstack([self._to_points(self._split.validation), self._to_points(rows)])
        validation = np.arange(len(points)) < len(self._split.validation)
        closest, support = self._predict_attacks(points)
        misuse = np.ones(len(points))
        for category in CATEGORIES:
            in_category = (closest == category).to_numpy()
            p_values = _compute_p_values(np.where(in_category, support, -1), validation)
            misuse[in_category] = len(CATEGORIES) * p_values[in_category]
        distance = -self._kmeans.score_samples(points).astype(np.float64)
        anomaly = _compute_p_values(distance, validation)

        def flag_within_budget(scores: FloatArray) -> BoolArray:
            return _compute_p_values(scores, validation) <= BUDGET

        accepted, accepted_first = misuse <= BUDGET, misuse <= BUDGET / 2
        misuse_first = flag_within_budget(np.where(accepted_first, np.inf, distance))
        prefiltered = anomaly <= PREFILTER_RATE
        anomaly_first = anomaly <= BUDGET
        if self._learns_normal:
            anomaly_first = flag_within_budget(np.where(prefiltered, support, -1))
        alerts_and_names = {
            MISUSE: (accepted, accepted),
            ANOMALY: (anomaly <= BUDGET, np.zeros_like(accepted)),
            MISUSE_FIRST: (misuse_first, accepted_first),
            ANOMALY_FIRST: (anomaly_first, accepted),
            PARALLEL: (flag_within_budget(-np.minimum(misuse, 1) * anomaly), accepted),
        }
        verdict = pl.when("named").then("closest").otherwise(pl.lit(UNKNOWN))
        verdict = pl.when("alerts").then(verdict).otherwise(pl.lit(NORMAL))
        return {
            arrangement: pl.DataFrame({"alerts": alerts, "named": named, "closest": closest})
            .slice(len(self._split.validation))
            .select("closest", verdict=verdict)
            for arrangement, (alerts, named) in alerts_and_names.items()
        }

    def _predict_attacks(self, points: Float32Array) -> tuple[pl.Series, FloatArray]:
        """Return the category of the most probable attack, and its support."""
        ensemble = self._ensemble
        names = pl.Series(ensemble.classes_).replace(self._split.categories)
        ballots = learnpp.collect_ballots(ensemble.members_, ensemble.weights_, points)
        votes = learnpp.combine_by_consultation(ballots, len(names))
        if ensemble.voting == "majority":
            votes = learnpp.combine_by_majority(ballots, len(names)) + TIE_BREAK * votes
        votes[:, (names == NORMAL).to_numpy()] = -1
        return names.gather(votes.argmax(axis=1)), votes.max(axis=1)

    def _to_points(self, rows: pl.DataFrame) -> Float32Array:
        return FlowFeatures(rows).apply_scaler(self._scaler)[0]


class DefaultDetector:
    """keenwatch with its defaults. It sets its own thresholds, without the validation set."""

    def __init__(self, split: Split) -> None:
        self._detector, self._categories = Detector(seed=split.seed), split.categories

    def learn(self, rows: pl.DataFrame, *, representative: bool = True) -> None:
        labelled = select_features(rows).with_columns(rows["label"])
        self._detector.learn(labelled, representative=representative)

    def predict(self, rows: pl.DataFrame) -> Verdicts:
        scored = self._detector.score(select_features(rows), BUDGET)
        return {BUILT_IN: scored.select(pl.col("verdict", "closest").replace(self._categories))}


def _compute_p_values(scores: FloatArray, validation: BoolArray) -> FloatArray:
    """Return the conformal p-value of each score against those of the validation items."""
    reference = np.sort(scores[validation])
    return (len(reference) - np.searchsorted(reference, scores) + 1) / (len(reference) + 1)
