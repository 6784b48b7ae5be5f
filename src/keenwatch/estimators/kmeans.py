"""On-line k-means."""

from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from keenwatch.learners.kmeans import (
    Points,
    find_nearest,
    fit_online,
    seed_centroids,
    update_centroids,
)


class OnlineKMeans(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """K-means that moves the nearest centroid toward one point at a time.

    Parameters
    ----------
    n_clusters : int
        The maximum number of centroids. There are never more than distinct points.
    learning_rate : float, optional
        A fixed step size. By default it is 1 / the number of points assigned to the centroid.
    max_iter : int
        The passes of `fit`, in random order. `partial_fit` makes one pass, in input order.
    random_state : int, optional
        The seed.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_centroids, n_features)
        The centroids.
    counts_ : ndarray of shape (n_centroids,)
        The number of points assigned to each centroid.
    labels_ : ndarray of shape (n_samples,)
        The nearest centroid of each point of the last block.
    n_iter_ : int
        The passes over the last block.

    References
    ----------
    Rasoulifard, Ghaemi Bafghi and Kahani, "Incremental Hybrid Intrusion Detection Using Ensemble
    of Weak Classifiers", Figure 6.

    Examples
    --------
    >>> kmeans = OnlineKMeans(n_clusters=2, random_state=0).partial_fit([[0.0], [10.0]])
    >>> kmeans.partial_fit([[2.0], [12.0]]).score_samples([[3.0], [20.0]]).tolist()
    [-2.0, -9.0]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        learning_rate: float | None = None,
        max_iter: int = 3,
        random_state: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Seed new centroids and fit them to `X`."""
        points = self._prepare_block(X, reset=True)
        self.cluster_centers_ = fit_online(
            points, self.n_clusters, self._rng, passes=self.max_iter, rate=self.learning_rate
        )
        self.labels_, self.n_iter_ = find_nearest(points, self.cluster_centers_)[0], self.max_iter
        self.counts_ = np.bincount(self.labels_, minlength=len(self.cluster_centers_))
        return self

    def partial_fit(self, X: ArrayLike, y: None = None) -> Self:
        """Learn one more block, which also seeds any centroids that are still missing."""
        first = not hasattr(self, "cluster_centers_")
        points = self._prepare_block(X, reset=first)
        if first:
            self.cluster_centers_, self.counts_ = points[:0], np.zeros(0, np.int64)
        centroids = self.cluster_centers_
        if len(centroids) < self.n_clusters:
            centroids = seed_centroids(centroids, points, self.n_clusters, self._rng)
        counts = np.pad(self.counts_, (0, len(centroids) - len(self.counts_)))
        self.cluster_centers_, self.counts_ = update_centroids(
            centroids, counts, points, self.learning_rate
        )
        self.labels_, self.n_iter_ = find_nearest(points, self.cluster_centers_)[0], 1
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.intp]:
        """Return the index of each point's nearest centroid."""
        check_is_fitted(self)
        return find_nearest(self._validate_points(X), self.cluster_centers_)[0]

    def score_samples(self, X: ArrayLike) -> Points:
        """Return the negative distance to the nearest centroid. Lower is more anomalous."""
        check_is_fitted(self)
        return -np.sqrt(find_nearest(self._validate_points(X), self.cluster_centers_)[1])

    def _validate_points(self, X: ArrayLike, *, reset: bool = False) -> Points:
        points: Points = validate_data(self, X, reset=reset, dtype=[np.float64, np.float32])
        return points

    def _prepare_block(self, X: ArrayLike, *, reset: bool) -> Points:
        check_scalar(self.n_clusters, "n_clusters", Integral, min_val=1)
        check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        if self.learning_rate is not None and not 0 < self.learning_rate <= 1:
            raise ValueError("learning_rate must be above 0 and at most 1")
        if reset:
            self._rng = np.random.default_rng(self.random_state)
        return self._validate_points(X, reset=reset)
