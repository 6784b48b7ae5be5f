import numpy as np
import pytest

from keenwatch.learners.kmeans import (
    compute_distances,
    find_nearest,
    fit_online,
    seed_centroids,
    update_centroids,
)


@pytest.mark.parametrize("rate", [None, 0.05])
def test_update_equals_the_published_loop(rate):
    rng = np.random.default_rng(0)
    points, start = rng.normal(size=(300, 3)), rng.normal(size=(5, 3))
    expected, expected_counts = start.copy(), np.zeros(5, np.int64)
    for point in points:
        winner = ((point - expected) ** 2).sum(axis=1).argmin()
        expected_counts[winner] += 1
        expected[winner] += (rate or 1 / expected_counts[winner]) * (point - expected[winner])
    half = update_centroids(start, np.zeros(5, np.int64), points[:100], rate)
    centroids, counts = update_centroids(*half, points[100:], rate)
    np.testing.assert_allclose(centroids, expected)
    np.testing.assert_array_equal(counts, expected_counts)


def test_fitting_finds_clusters_and_no_more_centroids_than_different_points():
    rng = np.random.default_rng(0)
    corners = np.repeat(np.eye(4, dtype=np.float32) * 20, 200, axis=0)
    centroids = fit_online(corners + rng.standard_normal(corners.shape, np.float32), 4, rng)
    assert find_nearest(corners, centroids)[1].max() < 0.1
    assert fit_online(corners, 50, rng).shape == (4, 4)


def test_nearest_is_exact_and_the_same_in_any_batch_even_among_near_ties():
    rng = np.random.default_rng(0)
    offsets = rng.choice([-1000, 1000], (1500, 1))
    points = (offsets + rng.normal(size=(1500, 30)) / 10).astype(np.float32)
    centroids = np.vstack([points[:40], points[:40]])
    index, distance = find_nearest(points, centroids)
    expected = ((points[:, None].astype(float) - centroids) ** 2).sum(axis=2)
    np.testing.assert_array_equal(index, expected.argmin(axis=1))
    np.testing.assert_allclose(distance, expected.min(axis=1), rtol=1e-6)
    for size in (0, 1, 37, 700):
        indices = rng.permutation(1500)[:size]
        again = find_nearest(np.asfortranarray(points[indices]), centroids)
        np.testing.assert_array_equal(again, (index[indices], distance[indices]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distances_are_sums_of_squares(dtype):
    points, centroids = np.split(np.random.default_rng(0).normal(size=(75, 3)).astype(dtype), [70])
    expected, rtol = ((centroids[:, None] - points) ** 2).sum(axis=2), 4 * np.finfo(dtype).eps
    np.testing.assert_allclose(compute_distances(points, centroids), expected, rtol=rtol)
    np.testing.assert_allclose(find_nearest(points, centroids)[1], expected.min(axis=0), rtol=rtol)
    with pytest.raises(ValueError, match="centroids"):
        find_nearest(points, centroids[:, 1:])


def test_seeding_is_k_means_plus_plus():
    points, rng = np.random.default_rng(0).normal(size=(200, 3)), np.random.default_rng(1)
    sample = points[rng.choice(200, 200, replace=False)]
    expected = sample[:1]
    while len(expected) < 20:
        min_distances = ((sample[:, None] - expected) ** 2).sum(axis=2).min(axis=1)
        expected = np.vstack([expected, rng.choice(sample, p=min_distances / min_distances.sum())])
    np.testing.assert_array_equal(
        seed_centroids(points[:0], points, 20, np.random.default_rng(1)), expected
    )
