"""Regions of the embedding space: where a label's items lie, and what an analyst has allowed."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from msgspec import field

from keenwatch.arrays import BoolArray, Float32Array, FloatArray
from keenwatch.detector.config import OpenSetConfig
from keenwatch.learners import kmeans
from keenwatch.records import Record


class Region(Record):
    """The support of one label. A classifier names any input, whereas a region can reject it."""

    prototypes: Float32Array = field(name="prototypes")
    radius: float = field(name="radius")  # A squared distance.

    def __post_init__(self) -> None:
        self.require(len(self.prototypes))

    @classmethod
    def fit(cls, points: Float32Array, config: OpenSetConfig, rng: np.random.Generator) -> Self:
        count = config.prototype_count
        points = points[rng.permutation(len(points))[: config.items_per_prototype * count]]
        training, held_out = points[len(points) // 4 :], points[: len(points) // 4]
        centroids = kmeans.fit_online(training, count, rng, passes=1).astype(np.float32)
        if not len(held_out):
            return cls(centroids, 0.0)
        distances = kmeans.find_nearest(held_out, centroids)[1]
        outliers = held_out[np.argsort(distances)[-count // 4 :]]
        radius = config.radius_factor * float(np.quantile(distances, config.radius_quantile))
        return cls(np.vstack([centroids, outliers]), radius)

    def compute_distances(self, points: Float32Array) -> FloatArray:
        return kmeans.find_nearest(points, self.prototypes)[1].astype(np.float64)


class Allowlist(Record):
    """Small balls around items that are labelled normal but that the pool has not learned.

    They stop a false alarm at once. Retraining the pool on such a biased sample would distort it.
    """

    centres: Float32Array = field(name="centres")
    radii: FloatArray = field(name="radii")  # Squared.

    def __post_init__(self) -> None:
        self.require(self.radii.shape == (len(self.centres),))

    @classmethod
    def fit(
        cls,
        blocks: Sequence[tuple[Float32Array, bool]],
        normal: Region,
        attacks: Iterable[Region],
        config: OpenSetConfig,
        rng: np.random.Generator,
    ) -> Self:
        """Give each block an equal number of balls.

        `blocks` holds each block's embedding, and whether it is one review group. Only then do the
        balls cover its whole spread: any other block may be a mixture.
        """
        ball_count = min(config.allowlist_size // len(blocks), config.prototype_count)
        block_centres, block_radii = [], []
        for points, is_review_group in blocks:
            centres = kmeans.seed_centroids(points[:0], points, ball_count, rng)
            to_normal, spread = normal.compute_distances(centres), 0.0
            if is_review_group:
                farthest = kmeans.find_nearest(points, centres)[1].max()
                spread = max(Region.fit(points, config, rng).radius, farthest)
            block_centres.append(centres)
            block_radii.append(np.clip(spread, config.min_normal_ratio * to_normal, to_normal))
        centres, radii = np.vstack(block_centres).astype(np.float32), np.concatenate(block_radii)
        for attack in attacks:
            radii = np.minimum(radii, config.max_attack_ratio * attack.compute_distances(centres))
        return cls(centres, radii)

    def match_points(self, points: Float32Array) -> BoolArray:
        nearest, distances = kmeans.find_nearest(points, self.centres)
        return np.asarray(distances <= self.radii[nearest])


def compute_sensitivity(
    points: Float32Array, config: OpenSetConfig, rng: np.random.Generator
) -> FloatArray:
    """Return each point's sensitivity for a k-means coreset."""
    clusters, distances = kmeans.find_nearest(points, Region.fit(points, config, rng).prototypes)
    sizes = np.bincount(clusters)
    return np.asarray(sizes.mean() / sizes[clusters] + distances / (distances.mean() + 1e-12))
