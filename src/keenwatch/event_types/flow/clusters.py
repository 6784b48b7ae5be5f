"""The pool member that clusters normal flows, and scores distance and context by cluster."""

from typing import Self

import numpy as np
from msgspec import field
from msgspec.structs import replace

from keenwatch.arrays import AnyArray, BoolArray, Float32Array, IndexArray
from keenwatch.event_types.flow.context import IS_PERIODICITY
from keenwatch.event_types.flow.features import FlowFeatures
from keenwatch.event_types.flow.outlier_clusters import OutlierClusterFinder
from keenwatch.event_types.flow.scaling import Scaler
from keenwatch.kernels import compile_kernel
from keenwatch.kernels.hashing import hash_strings
from keenwatch.learners import kmeans
from keenwatch.protocols import TrainingData
from keenwatch.records import Record

_EMPTY = np.empty((0, 0), np.float32)


class ClusterMember(Record, tag="flow.clusters"):
    """Online k-means on the replay buffer.

    A cluster absorbs any attack in the baseline. So `isolation`, `neighbourhood_counts` and
    `periodicity` compare a flow with more neighbours than a small group can supply.
    """

    max_clusters: int = 128
    flows_per_cluster: int = 10
    neighbourhood_sample_flows: int = 4_000
    isolation_share: float = 0.025  # A smaller group may be an attack in the baseline.
    neighbourhood_share: float = 0.1
    cluster_quantile: float = 0.95  # Of the context within a cluster, and within its neighbourhood.
    neighbourhood_quantile: float = 0.85
    outlier_finder: OutlierClusterFinder = OutlierClusterFinder()

    scaler: Scaler = field(name="scaler", default=Scaler())
    centroids: Float32Array = field(name="centroids", default=_EMPTY)  # A row each, as below.
    isolation: Float32Array = field(name="isolation", default=_EMPTY)  # A squared distance.
    is_outlier: BoolArray = field(name="is_outlier", default=np.empty(0, bool))
    cluster_limits: Float32Array = field(name="cluster_limits", default=_EMPTY)
    neighbourhood_limits: Float32Array = field(name="neighbourhood_limits", default=_EMPTY)

    def __post_init__(self) -> None:
        arrays = self.centroids, self.isolation, self.is_outlier, self.cluster_limits
        self.require(
            len(set(map(len, arrays))) == 1,
            self.cluster_limits.shape == self.neighbourhood_limits.shape,
        )

    def partial_fit(self, data: TrainingData, rng: np.random.Generator) -> Self:
        rows = data.replay_rows[rng.permutation(len(data.replay_rows))]
        features = FlowFeatures(rows)
        scaler, context = features.fit_scaler(self.scaler), features.context
        points, _ = features.apply_scaler(scaler)
        count = min(self.max_clusters, -(-len(points) // self.flows_per_cluster))
        centroids = kmeans.fit_online(points, count, rng, passes=2)
        clusters, distances = kmeans.find_nearest(points, centroids)
        sources = hash_strings(rows["src"])
        is_outlier = self.outlier_finder.find_clusters(centroids, clusters, distances, sources)

        sample = slice(self.neighbourhood_sample_flows)
        to_sample = kmeans.compute_distances(points[sample], centroids)
        shares = [self.isolation_share, self.neighbourhood_share]
        isolation, radii = np.quantile(np.sort(to_sample), shares, axis=1)
        limits = np.zeros((2, len(centroids), context.shape[1]), np.float32)
        for index in range(len(centroids) if context.size else 0):
            neighbours = context[sample][to_sample[index] <= radii[index]]
            members = context[clusters == index]
            members = members if len(members) else neighbours
            limits[0, index] = np.quantile(members, self.cluster_quantile, axis=0)
            limits[1, index] = np.quantile(neighbours, self.neighbourhood_quantile, axis=0)
        return replace(
            self,
            scaler=scaler,
            centroids=centroids.astype(np.float32),
            isolation=isolation.astype(np.float32),
            is_outlier=is_outlier,
            cluster_limits=limits[0],
            neighbourhood_limits=limits[1],
        )

    def score_samples(self, features: FlowFeatures) -> dict[str, AnyArray]:
        clusters, distances = kmeans.find_nearest(
            features.apply_scaler(self.scaler)[0], self.centroids
        )
        scores: dict[str, AnyArray] = {
            "distance": np.sqrt(distances, dtype=np.float32),
            "isolation": np.sqrt(distances + self.isolation[clusters], dtype=np.float32),
            "is_outlier": self.is_outlier[clusters],
        }
        if features.context.size:
            self.require(self.cluster_limits.shape[1:] == IS_PERIODICITY.shape)
            for name, limits, columns in (
                ("cluster_counts", self.cluster_limits, ~IS_PERIODICITY),
                ("neighbourhood_counts", self.neighbourhood_limits, ~IS_PERIODICITY),
                ("periodicity", self.neighbourhood_limits, IS_PERIODICITY),
            ):
                indices = np.flatnonzero(columns)
                scores[name] = _measure_excess(features.context, limits, clusters, indices)
        return scores


@compile_kernel
def _measure_excess(
    context: Float32Array, limits: Float32Array, clusters: IndexArray, columns: IndexArray
) -> Float32Array:
    """Only values above the limit count, because every series and every log starts at zero."""
    squares = np.zeros(len(context), np.float32)
    for column in columns.astype(np.uint32):
        for row in range(len(context)):
            excess = context[row, column] - limits[np.uint32(clusters[row]), column]
            squares[row] += (np.float32(0.5) * (excess + abs(excess))) ** 2
    return np.sqrt(squares)
