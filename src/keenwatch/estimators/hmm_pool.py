"""A growing pool of hidden Markov models."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import TransformerMixin
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted, check_X_y

from keenwatch.estimators.hmm import WindowEstimator
from keenwatch.estimators.threads import open_thread_pool
from keenwatch.fusion.roc import compute_area, compute_hull
from keenwatch.learners.hmm import ExpectedCounts, MarkovModel
from keenwatch.learners.hmm_restarts import fit_restarts

Labelled = tuple[ArrayLike, ArrayLike]
Metric = Callable[[MarkovModel], float]


class HMMPool(TransformerMixin, WindowEstimator):  # type: ignore[misc]
    """A pool that adds an HMM of each size for every block, as input for `BooleanCombiner`.

    It selects the restart with the highest AUCH on `validation`, a pair of windows and 0/1 labels.
    Without `validation`, it selects the restart with the highest likelihood on the block.

    Parameters
    ----------
    n_states : sequence of int
        The number of states of each HMM that a block adds.
    restarts : int
        Random starts for each HMM, at least 2. Each stops early on a different fold.
    n_jobs : int
        Threads for large batches; -1 uses all cores. Results do not depend on it.
    random_state : int, optional
        The seed.

    Attributes
    ----------
    members_ : list of MarkovModel, of length n_blocks * len(n_states)
        The HMMs, oldest first.

    References
    ----------
    Khreich, Granger, Miri and Sabourin, "Incremental Boolean Combination of Classifiers".

    Examples
    --------
    >>> block = [[0, 1, 2], [1, 2, 0], [2, 0, 1]] * 10
    >>> pool = HMMPool(n_states=(3, 6), random_state=0).fit(block).partial_fit(block)
    >>> usual, unusual = pool.transform([[0, 1, 2], [2, 1, 0]])
    >>> (usual < unusual).tolist()
    [True, True, True, True]
    """

    def __init__(
        self,
        n_states: Sequence[int] = (5, 10, 20),
        *,
        restarts: int = 10,
        n_jobs: int = -1,
        random_state: int | None = None,
    ) -> None:
        self.n_states = n_states
        self.restarts = restarts
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: None = None, *, validation: Labelled | None = None) -> Self:
        """Start a pool from one block."""
        return self._add_members([], X, validation)

    def partial_fit(
        self, X: ArrayLike, y: None = None, *, validation: Labelled | None = None
    ) -> Self:
        """Add the members of one more block."""
        return self._add_members(getattr(self, "members_", []), X, validation)

    def transform(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return negative log-likelihoods of shape (n_windows, n_members). Higher is suspicious."""
        check_is_fitted(self)
        windows = self._validate_windows(X)
        with open_thread_pool(self.n_jobs) as mapper:
            return -np.column_stack(
                [hmm.compute_log_likelihood(windows, mapper) for hmm in self.members_]
            )

    def _add_members(
        self, members: list[MarkovModel], X: ArrayLike, validation: Labelled | None
    ) -> Self:
        check_scalar(self.restarts, "restarts", Integral, min_val=2)
        check_scalar(min(self.n_states), "n_states", Integral, min_val=1)
        windows, n_symbols = self._validate_block(X, reset=not members)
        if len(windows) < self.restarts:
            raise ValueError(f"{len(windows)} samples cannot fill {self.restarts} folds")
        if validation is None:
            metric = _make_likelihood_metric(windows)
        else:
            validation_windows, labels = check_X_y(
                self._validate_windows(validation[0]), validation[1]
            )
            if set(labels) != {0, 1}:
                raise ValueError("validation needs both labels: 0 for normal and 1 for anomalous")
            metric = make_auch_metric(validation_windows, labels.astype(bool))
        if not members:
            self._rng = np.random.default_rng(self.random_state)
        new_members = list(members)
        for n_states in self.n_states:
            starts = [
                (ExpectedCounts.draw_random(n_states, n_symbols, self._rng), 1)
                for _ in range(self.restarts)
            ]
            with open_thread_pool(self.n_jobs) as mapper:
                fits = fit_restarts(starts, windows, self._rng, mapper)
                new_members.append(max((counts.to_model() for counts in fits), key=metric))
        self.members_ = new_members
        return self


def make_auch_metric(windows: NDArray[np.int64], y: NDArray[np.bool_]) -> Metric:
    """Return the paper's selection metric: an HMM's AUCH on labelled windows."""
    return lambda model: compute_area(*compute_hull(-model.compute_log_likelihood(windows), y))


def _make_likelihood_metric(windows: NDArray[np.int64]) -> Metric:
    return lambda model: float(model.compute_log_likelihood(windows).mean())
