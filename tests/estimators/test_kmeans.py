import numpy as np
import pytest

from keenwatch.estimators.kmeans import OnlineKMeans


def test_a_decaying_rate_keeps_the_mean_and_a_fixed_one_follows_drift():
    old, new = np.zeros((300, 1)), np.ones((100, 1))
    decaying = OnlineKMeans(1).fit(old).partial_fit(new)
    fixed = OnlineKMeans(1, learning_rate=0.05).fit(old).partial_fit(new)
    assert decaying.cluster_centers_.item() == pytest.approx(0.25)
    assert fixed.cluster_centers_.item() == pytest.approx(1 - 0.95**100)


def test_points_may_come_one_at_a_time():
    kmeans = OnlineKMeans(3, random_state=0)
    for point in [0, 0, 10, 20, 22]:
        kmeans.partial_fit([[point]])
    assert kmeans.cluster_centers_.ravel().tolist() == [0, 10, 21]
