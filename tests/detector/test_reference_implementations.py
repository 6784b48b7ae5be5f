"""The calibration and flow kernels, compared with plain reference implementations."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

from keenwatch import Detector
from keenwatch.detector.calibration import TailCalibrator
from keenwatch.detector.config import CalibrationConfig
from keenwatch.event_types.flow.clusters import ClusterMember
from keenwatch.event_types.flow.context import CONTEXT_COLUMNS, IS_PERIODICITY
from keenwatch.event_types.flow.features import FlowFeatures
from keenwatch.event_types.flow.mahalanobis import MahalanobisMember
from keenwatch.event_types.flow.scaling import Scaler
from keenwatch.learners import kmeans
from keenwatch.learners.gaussian import Gaussian
from keenwatch.protocols import TrainingData


def make_rows(size, scale, rng):
    numbers = {
        "constant": np.full(size, scale),
        "few": rng.integers(4 * scale, size=size),
        "many": rng.normal(0, 10 * scale, size),
    } | {name: rng.exponential(scale, size) for name in CONTEXT_COLUMNS}
    names = rng.integers(3 * scale, size=size).astype(str)
    return pl.DataFrame(numbers).cast(pl.Float32).with_columns(name=names, src=pl.lit("host"))


def test_the_scaler_interpolates_between_knots_and_extrapolates_beyond_them():
    rng = np.random.default_rng(0)
    normal_rows = make_rows(500, 1, rng)
    scaler, features = (
        FlowFeatures(normal_rows).fit_scaler(Scaler()),
        FlowFeatures(pl.concat([normal_rows, make_rows(200, 3, rng)])),
    )
    points, surprisal = features.apply_scaler(scaler)
    for column, values in enumerate(features.numbers.T):
        knots = scaler.knots[column][np.isfinite(scaler.knots[column])]
        gap = values - values.clip(knots[0], knots[-1])
        overhang = np.log1p(4 * abs(gap) / max(np.ptp(knots), 0.5))
        interpolated = np.interp(values, knots, scaler.positions[column, : len(knots)])
        bins = np.searchsorted(knots, values) + np.searchsorted(knots, values, "right")
        assert points[:, column] == pytest.approx(interpolated + np.sign(gap) * overhang, abs=1e-6)
        assert surprisal[:, column] == pytest.approx(scaler.surprisal[column, bins] + overhang)
    is_seen = np.isin(features.categories[:, 0], scaler.encoders[0].values)
    assert points[:, 3:].sum(axis=1) == pytest.approx(scaler.one_hot_value)
    assert ((points[:, -1] == 0) == is_seen).all()


def test_context_scores_are_the_norm_of_the_excess_over_the_cluster_limits():
    rng = np.random.default_rng(0)
    normal_rows, features = make_rows(300, 1, rng), FlowFeatures(make_rows(100, 2, rng))
    member = ClusterMember().partial_fit(TrainingData(None, normal_rows, normal_rows, 1.0), rng)
    cluster, _ = kmeans.find_nearest(features.apply_scaler(member.scaler)[0], member.centroids)
    scores = member.score_samples(features)
    for name, limits, columns in [
        ("cluster_counts", member.cluster_limits, ~IS_PERIODICITY),
        ("neighbourhood_counts", member.neighbourhood_limits, ~IS_PERIODICITY),
        ("periodicity", member.neighbourhood_limits, IS_PERIODICITY),
    ]:
        excess = (features.context - limits[cluster]).clip(0)[:, columns]
        assert scores[name] == pytest.approx(np.linalg.norm(excess, axis=1), rel=1e-5)
    with pytest.raises(ValueError):
        replace(member, cluster_limits=member.cluster_limits[1:]).score_samples(features)


def test_the_gaussian_gives_mahalanobis_distance():
    rng = np.random.default_rng(0)
    points = (rng.normal(size=(200, 9)) @ rng.random((9, 9)) + 5).astype(np.float32)
    centred = points - points.mean(axis=0, dtype=float)
    ridge = MahalanobisMember().ridge
    inverse = np.linalg.inv(np.cov(points.T, bias=True) + ridge * np.eye(9))
    gaussian = Gaussian.fit(points, ridge)
    expected = np.sqrt((centred @ inverse * centred).sum(axis=1))
    assert gaussian.compute_distances(points) == pytest.approx(expected, rel=1e-5)
    assert gaussian.compute_distances(points[70:71]) == gaussian.compute_distances(points)[70]
    with pytest.raises(ValueError):
        gaussian.compute_distances(points[:, 1:])


@pytest.mark.parametrize("size", [1, 2, 3, 50, 5000])
def test_the_calibrator_interpolates_and_gives_ties_their_lowest_value(size):
    rng = np.random.default_rng(0)
    config = CalibrationConfig()
    calibrator = TailCalibrator.fit(rng.normal(size=size).round(1), np.ones(size), config)
    damping = config.tail_damping
    scores = np.append(calibrator.knots, rng.normal(0, 3, 300))
    for score, neg_log_p in zip(scores, calibrator.transform(scores, config), strict=True):
        excess = (score - score.clip(calibrator.knots[0], calibrator.knots[-1])) / calibrator.scale
        if excess > 0:
            assert neg_log_p == pytest.approx(
                calibrator.neg_log_p[-1] + damping * np.log1p(excess / damping)
            )
        elif excess < 0:
            assert neg_log_p == pytest.approx(calibrator.neg_log_p[0] / (1 - excess))
        elif score in calibrator.knots:
            assert neg_log_p == calibrator.neg_log_p[calibrator.knots == score].min()
        else:
            assert neg_log_p == pytest.approx(
                np.interp(score, calibrator.knots, calibrator.neg_log_p)
            )


def test_training_is_independent_of_the_thread_count():
    rng = np.random.default_rng(0)
    block = pl.concat([make_rows(300, 1, rng), make_rows(100, 3, rng)]).select(
        "few", "many", "name"
    )
    block = block.with_columns(label=np.repeat(["normal", "attack"], [300, 100]))
    scores = []
    for thread_count in (1, 5):
        with ThreadPoolExecutor(thread_count) as executor:
            detector = Detector(executor=executor)
            assert detector.learn(block).learned == {"attack": 100, "normal": 300}
            scores.append(detector.score(block))
    assert scores[0].equals(scores[1])
