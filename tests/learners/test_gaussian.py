import numpy as np
import pytest

from keenwatch.learners.gaussian import Gaussian


def test_distances_match_reference_in_any_batch():
    rng = np.random.default_rng(0)
    points = (rng.normal(size=(200, 9)) @ rng.random((9, 9)) + 5).astype(np.float32)
    centred = points - points.mean(axis=0, dtype=float)
    precision = np.linalg.inv(np.cov(points.T, bias=True) + 0.5 * np.eye(9))
    gaussian = Gaussian.fit(points, ridge=0.5)
    distances = gaussian.compute_distances(points)
    assert distances == pytest.approx((centred @ precision * centred).sum(axis=1) ** 0.5, rel=1e-5)
    assert gaussian.compute_distances(points[70:71]) == distances[70]
    with pytest.raises(ValueError, match="features"):
        gaussian.compute_distances(points[:, 1:])
