"""Clustering of items by behaviour. A label applies to a whole cluster, so purity comes first."""

import numpy as np
import polars as pl

from keenwatch.arrays import Float32Array, FloatArray, IndexArray
from keenwatch.detector.batching import embed_rows
from keenwatch.detector.columns import IS_NORMAL, REVIEW, Replay
from keenwatch.detector.state import DetectorState
from keenwatch.learners import kmeans

MAX_REFERENCE_ITEMS = 2_000  # Of the normal replay items, and of the labelled ones.
SEED_COUNT = 256
MERGE_VARIANCE_SHARE = 0.5  # The squared merge distance, as a share of the normal variance.
AFFINITY_FACTOR = 3.0  # Additional merge distances between clusters of full affinity.
NEIGHBOUR_SHARE = 0.02
MAX_COLUMN_SPAN = 6.0  # In units, however rarely the column varies.
MIN_COLUMN_UNIT = 0.1  # On the embedding's log scale.


class ClusterSpace:
    """The embedding of `rows`, scaled so that a distance means the same at any site.

    Rows with the same non-null `affinity`, such as those of one finding, merge more readily.
    """

    def __init__(self, state: DetectorState, rows: pl.DataFrame, affinity: pl.Series) -> None:
        event_type, buffer = state.model.event_type, state.replay_buffer.collect()
        points = embed_rows(event_type, rows)

        def embed_sample(condition: pl.Expr) -> Float32Array:
            """Sample each label equally."""
            step = (pl.len().over("label") * pl.col("label").n_unique()) // MAX_REFERENCE_ITEMS + 1
            sample = buffer.filter(condition).filter(
                pl.int_range(pl.len()).over("label") % step == 0
            )
            return embed_rows(event_type, sample) if len(sample) else points[:0]

        normal = embed_sample(IS_NORMAL)
        reference = normal if len(normal) > 1 else points
        units: Float32Array = np.ones(points.shape[1], np.float32)
        if not event_type.has_uniform_embedding:
            spans = np.ptp(np.vstack([reference, points]), axis=0)
            units = np.maximum(reference.std(axis=0), spans / MAX_COLUMN_SPAN).clip(MIN_COLUMN_UNIT)
        self._points: Float32Array = np.divide(points, units)
        self._affinity = affinity.rank("dense").fill_null(0).to_numpy()
        self._labelled = embed_sample(~IS_NORMAL | (Replay.role.col == REVIEW)) / units
        variance = float((reference / units).var(axis=0).sum())
        self._merge_distance = MERGE_VARIANCE_SHARE * variance + 1e-6

    def cluster_rows(self, indices: IndexArray) -> list[IndexArray]:
        """Split rows into clusters, each with its most typical rows first.

        k-means++ gives outliers seeds of their own. Seeds then merge while their centres are near.
        """
        points = self._points[indices]
        seeds = kmeans.seed_centroids(points[:0], points, SEED_COUNT, np.random.default_rng(0))
        nearest, _ = kmeans.find_nearest(points, seeds)
        _, cells, sizes = np.unique(nearest, return_inverse=True, return_counts=True)
        centres = np.array([points[cells == cell].mean(axis=0) for cell in range(len(sizes))])
        counts = np.zeros((len(sizes), self._affinity.max() + 1), np.float32)
        np.add.at(counts, (cells, self._affinity[indices]), 1)
        counts[:, 0] = 0
        clusters = _link_centroids(centres, sizes, counts @ counts.T, self._merge_distance)[cells]
        return [self._sort_by_centrality(indices[clusters == each]) for each in np.unique(clusters)]

    def measure_novelty(self, indices: IndexArray) -> float:
        """Return from 0, for rows that repeat labelled items, to 1 for rows unlike any."""
        if not len(self._labelled):
            return 1.0
        distances = kmeans.find_nearest(self._points[indices], self._labelled)[1]
        return float(np.mean(distances / (distances + self._merge_distance)))

    def measure_isolation(self, indices: IndexArray) -> float:
        """Return the distance from these rows to the nearest other rows, in merge distances."""
        others = np.delete(np.arange(len(self._points)), indices)
        sample = self._points[others[:: len(others) // MAX_REFERENCE_ITEMS + 1]]
        distances = _compute_distances(sample, self._points[indices].mean(axis=0))
        return float(np.quantile(distances, NEIGHBOUR_SHARE)) / self._merge_distance

    def _sort_by_centrality(self, indices: IndexArray) -> IndexArray:
        points = self._points[indices]
        return indices[np.argsort(_compute_distances(points, points.mean(axis=0)), kind="stable")]


def _link_centroids(
    centres: Float32Array, sizes: IndexArray, related_pairs: Float32Array, max_distance: float
) -> IndexArray:
    """Centroid linkage: return each centre's cluster once no two are within `max_distance`.

    `related_pairs` counts, for any two centres, the pairs of their rows with equal affinity.
    """
    clusters, is_active = np.arange(len(centres)), np.ones(len(centres), bool)

    def measure_linkage(index: int) -> FloatArray:
        norms = np.sqrt(related_pairs[index, index] * related_pairs.diagonal()).clip(1)
        affinity = related_pairs[index] / norms
        distances = _compute_distances(centres, centres[index]) / (1 + AFFINITY_FACTOR * affinity)
        return np.where(is_active & (np.arange(len(centres)) != index), distances, np.inf)

    linkage = np.array([measure_linkage(index) for index in range(len(centres))])
    while linkage.min() <= max_distance:
        kept, merged = divmod(int(linkage.argmin()), len(linkage))
        clusters[clusters == merged], is_active[merged] = kept, False
        centres[kept] = np.average(centres[[kept, merged]], axis=0, weights=sizes[[kept, merged]])
        sizes[kept] += sizes[merged]
        related_pairs[kept] += related_pairs[merged]
        related_pairs[:, kept] += related_pairs[:, merged]
        linkage[merged] = linkage[:, merged] = np.inf
        linkage[kept] = linkage[:, kept] = measure_linkage(kept)
    return clusters


def _compute_distances(points: Float32Array, centre: Float32Array) -> FloatArray:
    return np.asarray(np.square(points - centre).sum(axis=1, dtype=np.float64))
