"""On-line k-means, and the distance to the nearest centroid."""

import numpy as np
from numpy.typing import NDArray

from keenwatch.arrays import FloatArray, IndexArray
from keenwatch.kernels import compile_kernel
from keenwatch.kernels.simd import compare_greater, multiply_add, select, store, subtract
from keenwatch.kernels.tiling import TILE_WIDTH, broadcast, load, transpose_tile

Points = NDArray[np.floating]

_SEEDING_POINTS_PER_CENTROID = 16


def fit_online(
    points: Points, k: int, rng: np.random.Generator, *, passes: int = 3, rate: float | None = None
) -> Points:
    """Seed at most `k` centroids, then make `passes` on-line passes in random order."""
    centroids = seed_centroids(points[:0], points, k, rng)
    counts = np.zeros(len(centroids), np.int64)
    for _ in range(passes):
        centroids, counts = update_centroids(centroids, counts, rng.permutation(points), rate)
    return centroids


def seed_centroids(centroids: Points, points: Points, k: int, rng: np.random.Generator) -> Points:
    """Extend `centroids` by k-means++ on a sample, to `k` or to the number of distinct points."""
    sample_size = min(len(points), max(_SEEDING_POINTS_PER_CENTROID * k, 1024))
    sample = points[rng.choice(len(points), sample_size, replace=False)]
    chosen = centroids if len(centroids) else sample[:1]
    min_distances = find_nearest(sample, chosen)[1].astype(np.float64)
    draws = rng.random(max(k - len(chosen), 0))
    seed_indices = _sample_seeds(np.ascontiguousarray(sample.T), min_distances, draws)
    return np.vstack([chosen, sample[seed_indices]])


def update_centroids(
    centroids: Points, counts: IndexArray, points: Points, rate: float | None = None
) -> tuple[Points, IndexArray]:
    """Move the nearest centroid toward each point in turn. Return new centroids and counts.

    `counts` is the number of points assigned to each centroid. Without a fixed `rate`, a
    centroid's learning rate is 1 / count, which keeps it at the mean of its points.
    """
    columns, counts = centroids.T.copy(), counts.copy()
    _update_centroids(
        columns, counts, np.ascontiguousarray(points, centroids.dtype), float(rate or 0)
    )
    return columns.T.copy(), counts


def find_nearest(points: Points, centroids: Points) -> tuple[IndexArray, Points]:
    """Return each point's nearest centroid and squared distance, bit-identical in any batch."""
    if not len(centroids) or points.shape[1:] != centroids.shape[1:]:  # Kernels check no bounds.
        raise ValueError(f"centroids of shape {centroids.shape} do not match points {points.shape}")
    return _find_nearest(
        np.ascontiguousarray(points, centroids.dtype), np.ascontiguousarray(centroids)
    )


def compute_distances(points: Points, centroids: Points) -> Points:
    """Return the squared distances, of shape (n_centroids, n_points)."""
    columns = np.ascontiguousarray(points.T, centroids.dtype)
    distances = np.empty((len(centroids), len(points)), centroids.dtype)
    for centroid, row in zip(np.ascontiguousarray(centroids), distances, strict=True):
        _fill_distances(columns, centroid, row)
    return distances


@compile_kernel
def _find_nearest(points: Points, centroids: Points) -> tuple[IndexArray, Points]:
    """Centroids are processed in pairs, as two independent sums hide the instruction latency."""
    scalar_type, last = points.dtype.type, len(centroids) - 1
    tile_count = -(-len(points) // TILE_WIDTH)
    indices = np.empty((tile_count, TILE_WIDTH), np.int32)
    distances = np.empty((tile_count, TILE_WIDTH), points.dtype)
    tile = np.zeros((points.shape[1], TILE_WIDTH), points.dtype)
    for tile_index in range(tile_count):
        transpose_tile(points[tile_index * TILE_WIDTH :], tile)
        best, best_distance = broadcast(np.int32(0)), broadcast(scalar_type(np.inf))
        for first in range(0, len(centroids), 2):
            second = min(first + 1, last)
            first_distance = second_distance = broadcast(scalar_type(0))
            for feature in range(len(tile)):
                difference = subtract(load(tile, feature, 0), broadcast(centroids[first, feature]))
                first_distance = multiply_add(first_distance, difference, difference)
                difference = subtract(load(tile, feature, 0), broadcast(centroids[second, feature]))
                second_distance = multiply_add(second_distance, difference, difference)
            for centroid, distance in ((first, first_distance), (second, second_distance)):
                is_nearer = compare_greater(best_distance, distance)
                best = select(is_nearer, broadcast(np.int32(centroid)), best)
                best_distance = select(is_nearer, distance, best_distance)
        store(indices, tile_index, 0, best)
        store(distances, tile_index, 0, best_distance)
    return indices.ravel()[: len(points)].astype(np.intp), distances.ravel()[: len(points)]


@compile_kernel
def _update_centroids(columns: Points, counts: IndexArray, points: Points, rate: float) -> None:
    distances = np.empty(columns.shape[1], columns.dtype)
    for point in points:
        _fill_distances(columns, point, distances)
        winner = distances.argmin()
        counts[winner] += 1
        step = rate if rate else 1 / counts[winner]
        for feature in range(len(columns)):
            columns[feature, winner] += step * (point[feature] - columns[feature, winner])


@compile_kernel
def _sample_seeds(columns: Points, min_distances: FloatArray, draws: FloatArray) -> IndexArray:
    """Sample a column for each draw, weighted by its squared distance to the nearest seed."""
    seed_indices = np.empty(len(draws), np.int64)
    distances = np.empty(len(min_distances), columns.dtype)
    for seed_count, draw in enumerate(draws):
        remaining, seed_index = draw * min_distances.sum(), -1
        for index, weight in enumerate(min_distances):
            if weight > 0 and not remaining < 0:
                remaining, seed_index = remaining - weight, index
        if seed_index < 0:
            return seed_indices[:seed_count]
        seed_indices[seed_count] = seed_index
        _fill_distances(columns, columns[:, seed_index].copy(), distances)
        for index in range(len(min_distances)):
            min_distances[index] = min(min_distances[index], distances[index])
    return seed_indices


@compile_kernel
def _fill_distances(columns: Points, point: Points, distances: Points) -> None:
    """Write the squared distance from `point` to each column. The inner loop is contiguous."""
    distances[:] = 0
    for feature, value in enumerate(point):
        for column in range(len(distances)):
            difference = columns[feature, column] - value
            distances[column] += difference * difference
