"""Regularised Mahalanobis distance."""

from typing import Self

import numpy as np
from msgspec import field

from keenwatch.arrays import Float32Array, FloatArray
from keenwatch.kernels import compile_kernel
from keenwatch.kernels.simd import multiply_add, store, subtract
from keenwatch.kernels.tiling import TILE_WIDTH, broadcast, load, transpose_tile
from keenwatch.records import Record


class Gaussian(Record):
    mean: FloatArray = field(name="mean")
    whitening: FloatArray = field(name="whitening")

    @classmethod
    def fit(cls, points: Float32Array, ridge: float) -> Self:
        """Estimate the mean and the covariance, with `ridge` added to its diagonal."""
        from threadpoolctl import threadpool_limits

        mean = points.mean(axis=0, dtype=np.float64)
        centred = points - mean
        with threadpool_limits(1, "blas"):  # BLAS threads busy-wait long after this small job.
            covariance = centred.T @ centred / len(points)
            cholesky_factor = np.linalg.cholesky(covariance + ridge * np.eye(len(mean)))
            return cls(mean, np.linalg.inv(cholesky_factor).T)

    def compute_distances(self, points: Float32Array) -> Float32Array:
        """Return the Mahalanobis distance of each row of `points`."""
        width = points.shape[1]  # The kernel checks no bounds.
        if (self.mean.shape, self.whitening.shape) != ((width,), (width, width)):
            raise ValueError(f"points have {width} features; the Gaussian has {self.mean.size}")
        arrays = points, self.mean, self.whitening.T
        return _compute_distances(*(np.ascontiguousarray(array, np.float32) for array in arrays))


@compile_kernel
def _compute_distances(
    points: Float32Array, mean: Float32Array, axes: Float32Array
) -> Float32Array:
    """Return the norm of `axes @ (point - mean)` for each point. `axes` is lower triangular."""
    squared_distances = np.empty((-(-len(points) // TILE_WIDTH), TILE_WIDTH), np.float32)
    tile = np.zeros((len(axes), TILE_WIDTH), np.float32)
    for tile_index in range(len(squared_distances)):
        transpose_tile(points[tile_index * TILE_WIDTH :], tile)
        for feature in range(len(tile)):
            store(tile, feature, 0, subtract(load(tile, feature, 0), broadcast(mean[feature])))
        squared_distance = broadcast(np.float32(0))
        for axis in range(len(axes)):
            projection = broadcast(np.float32(0))
            for feature in range(axis + 1):
                coefficient = broadcast(axes[axis, feature])
                projection = multiply_add(projection, load(tile, feature, 0), coefficient)
            squared_distance = multiply_add(squared_distance, projection, projection)
        store(squared_distances, tile_index, 0, squared_distance)
    return np.sqrt(squared_distances.ravel()[: len(points)])
