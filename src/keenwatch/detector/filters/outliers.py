"""Defers outliers, to tell a change in normal behaviour from gradual poisoning.

Both add outliers to a block. A change is large, or arrives and then stays level. An attack occurs
once or keeps growing, and learning a little of it in each block would make all of it normal.
"""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import polars as pl

from keenwatch.arrays import BoolArray, FloatArray, IndexArray, sum_by_group
from keenwatch.detector.batching import embed_rows, rebatch_rows
from keenwatch.detector.columns import FIT, NEVER_DUE, Replay, Scored
from keenwatch.detector.state import DetectorState
from keenwatch.learners import kmeans
from keenwatch.protocols import FilterDecision, FilterStage, Workers

SUSPECT_CLUSTER, UNUSUAL_ITEM, DISTRIBUTION_SHIFT = "suspect_cluster", "unusual_item", "shift"


class OutlierFilter:
    """Defers the block's unusual items, and a suspect cluster's items from all blocks.

    Fitting even the first few items of such a cluster would mask the rest.
    """

    key: ClassVar[str] = "outliers"
    stage: ClassVar[FilterStage] = "buffer"

    def __init__(self, state: DetectorState) -> None:
        self._model, self._block = state.model, state.block_count + 1
        self._config = state.model.config.filters

    def select_rows(
        self, rows: pl.DataFrame, rng: np.random.Generator, workers: Workers
    ) -> Iterator[FilterDecision]:
        config, calibration = self._config, self._model.calibration
        indices = np.flatnonzero(rows[Replay.presumed])
        rows = rows[indices]
        is_new = (rows[Replay.block] == self._block).to_numpy()
        finest_rate = calibration.finest_rate if calibration else 1.0
        if finest_rate >= 1 / config.min_calibration_items or not is_new.any():
            return
        p_values = np.ones(len(rows))
        scores = self._model.score_rows(rows.filter(is_new), 1e-9, workers)[Scored.score]
        p_values[is_new] = 10 ** -scores.to_numpy()
        is_unusual = p_values <= config.deferral_p_value
        is_outlier = p_values <= max(config.outlier_p_value, 2 * finest_rate)
        is_held = (rows[Replay.due] == NEVER_DUE).to_numpy()
        is_deferred = (rows[Replay.due] > self._block).to_numpy() & ~is_held
        is_shifted = np.zeros(len(rows), bool)
        if is_outlier.sum() >= max(config.shift_share * is_new.sum(), config.min_cluster_items):
            # An attack and a change in normal behaviour look alike, so the operator decides.
            clusters = self._cluster_rows(rows, is_outlier, rng)
            is_shifted = is_outlier | ((is_unusual | is_deferred) & (clusters >= 0))
            yield FilterDecision(indices[is_shifted], "hold", DISTRIBUTION_SHIFT)
        is_unusual, is_outlier, is_deferred = (
            mask & ~is_shifted for mask in (is_unusual, is_outlier, is_deferred)
        )
        # Held items count toward a cluster's growth, but only a label releases them.
        is_suspect = self._find_suspects(rows, is_unusual, is_outlier, is_deferred, rng)
        yield FilterDecision(indices[is_suspect & ~is_held & ~is_shifted], "defer", SUSPECT_CLUSTER)
        is_unusual &= ~is_suspect
        if is_unusual.sum() <= 2 * config.deferral_p_value * is_new.sum():
            is_fitted = (rows[Replay.role] == FIT).to_numpy()
            yield FilterDecision(indices[is_unusual & is_fitted], "defer", UNUSUAL_ITEM)

    def _find_suspects(
        self,
        rows: pl.DataFrame,
        is_unusual: BoolArray,
        is_outlier: BoolArray,
        is_deferred: BoolArray,
        rng: np.random.Generator,
    ) -> BoolArray:
        """Mark the items of clusters whose share grows, and of bursts that have not recurred."""
        config, is_suspect = self._config, np.zeros(len(rows), bool)
        numbers, blocks = np.unique(rows[Replay.block].to_numpy(), return_inverse=True)
        is_seed = is_unusual | is_deferred
        if is_seed.sum() < config.min_cluster_items:
            return is_suspect
        clusters = self._cluster_rows(rows, is_seed, rng)
        weights = rows[Replay.weight].to_numpy()
        block_weights = sum_by_group(blocks, weights, len(numbers))
        # Only suspicion defers held-out items.
        was_suspect = is_deferred & (rows[Replay.role] != FIT).to_numpy()
        is_burst = is_outlier.sum() >= config.burst_share * (blocks == len(numbers) - 1).sum()

        for cluster in np.unique(clusters[clusters >= 0]):
            is_member = clusters == cluster
            is_known = (is_member & was_suspect).sum() >= config.min_suspect_items
            shares = sum_by_group(blocks[is_member], weights[is_member], len(numbers))
            if self._is_growing(shares / block_weights, is_known):
                is_suspect |= is_member
            elif is_known or (
                is_burst and (is_member & is_outlier).sum() >= config.min_cluster_items
            ):
                _, sizes = np.unique(blocks[is_member & is_seed], return_counts=True)
                if (sizes >= sizes.max() / 5).sum() < config.min_recurrences:
                    is_suspect |= is_member & is_seed
        return is_suspect

    def _cluster_rows(
        self, rows: pl.DataFrame, is_seed: BoolArray, rng: np.random.Generator
    ) -> IndexArray:
        """Cluster the seeds, and return the cluster that contains each row, or -1."""
        config, event_type = self._config, self._model.event_type
        sample = rng.permutation(np.flatnonzero(is_seed))[: config.cluster_sample_items]
        points = embed_rows(event_type, rows[sample])
        cluster_count = int(
            np.clip(len(points) // (2 * config.min_cluster_items), 1, config.max_clusters)
        )
        centroids = kmeans.fit_online(points, cluster_count, rng)
        clusters, distances = kmeans.find_nearest(points, centroids)
        radii = np.full(len(centroids), -1.0)
        for cluster in np.flatnonzero(np.bincount(clusters) >= config.min_cluster_items):
            radius = np.quantile(distances[clusters == cluster], 0.9)
            radii[cluster] = config.cluster_radius_factor * radius
        assignments = [
            kmeans.find_nearest(event_type.extract_features(batch).embedding, centroids)
            for batch in rebatch_rows(event_type, [rows])
        ]
        clusters, distances = map(np.concatenate, zip(*assignments, strict=True))
        # One behaviour can span several centroids, and a part of it can be level while it grows.
        # A centroid on the fringe of normal behaviour, whose members are mostly not seeds, is not
        # linked, or it would be deferred with an attack beside it.
        is_member = distances <= radii[clusters]
        seed_surplus = sum_by_group(clusters, is_member * (is_seed - 0.5), len(centroids))
        reach = np.where(seed_surplus > 0, radii, -1.0)
        is_linked = kmeans.compute_distances(centroids, centroids) <= np.minimum.outer(reach, reach)
        components = np.arange(len(centroids))
        for left, right in np.argwhere(is_linked):
            components[components == components[right]] = components[left]
        return np.where(is_member, components[clusters], -1)

    def _is_growing(self, shares: FloatArray, is_suspect: bool) -> bool:
        """Return whether a cluster's share of each block rises as a ramp and not in one step."""
        config, active = self._config, shares[np.argmax(shares > 0) :]
        if len(active) < 3:
            return False
        early, late = active[: len(active) // 3].mean(), active[-(len(active) // 3) :].mean()
        ramps = np.maximum(np.arange(len(shares)) - np.arange(len(shares) - 1)[:, None], 0)
        ramp_error = _compute_fit_error(shares, ramps[:-1] * 1.0)
        step_error = _compute_fit_error(shares, (ramps > 0) * 1.0)
        if is_suspect:
            has_plateaued = ramp_error >= config.plateau_ratio * step_error
            return bool(late >= config.continued_growth * early and not has_plateaued)
        return bool(late >= config.suspect_growth * early and ramp_error < step_error)


def _compute_fit_error(shares: FloatArray, shapes: FloatArray) -> float:
    """Return the squared error of the best non-negative fit of one row of `shapes`."""
    shares, shapes = shares - shares.mean(), shapes - shapes.mean(axis=1, keepdims=True)
    projection = max((shapes @ shares / np.linalg.norm(shapes, axis=1)).max(), 0)
    return float(shares @ shares - projection**2)
