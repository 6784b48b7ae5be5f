"""A hidden Markov model of windows."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

from keenwatch.estimators.threads import open_thread_pool
from keenwatch.learners.hmm import ExpectedCounts, deduplicate_windows, run_em
from keenwatch.learners.hmm_online import update_online

MAX_SYMBOLS = 100_000


class WindowEstimator(BaseEstimator):  # type: ignore[misc]
    """The base of estimators whose rows are windows of symbols, numbered from 0."""

    def _validate_windows(self, X: ArrayLike, *, reset: bool = False) -> NDArray[np.int64]:
        values = validate_data(self, X, reset=reset)
        check_non_negative(values, type(self).__name__)
        if values.dtype.kind == "f" and (values != values.round()).any():
            raise ValueError("symbols must be whole numbers")
        return np.ascontiguousarray(values, np.int64)

    def _validate_block(self, X: ArrayLike, *, reset: bool) -> tuple[NDArray[np.int64], int]:
        """Return the training windows and the size of their alphabet."""
        windows = self._validate_windows(X, reset=reset)
        if windows.max() >= MAX_SYMBOLS:
            raise ValueError(f"symbols must be under {MAX_SYMBOLS}: number them from 0")
        return windows, int(windows.max()) + 1

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.positive_only = True
        return tags


class HMM(DensityMixin, WindowEstimator):  # type: ignore[misc]
    """An ergodic hidden Markov model of equal-length windows of symbols.

    `X` has shape (n_windows, window_length), with symbols from 0. `fit` is batch Baum-Welch.

    Parameters
    ----------
    n_states : int
        The number of hidden states.
    max_iter : int
        The maximum number of iterations on a block.
    tol : float
        Training stops when the mean log-likelihood improves by less. 0 runs all iterations.
    update : {"incremental", "online"}
        Whether `partial_fit` iterates over the block [1], or updates after each window [2].
    learning_rate : float, optional
        The block's weight (default: its fraction of all windows), or each window's (default: 0.01).
    n_jobs : int
        Threads for large batches; -1 uses all cores. Results do not depend on it.
    random_state : int, optional
        The seed.

    Attributes
    ----------
    model_ : MarkovModel
        `start` (n_states,), `transitions` (n_states, n_states), `emissions` (n_states, n_symbols).
    counts_ : ExpectedCounts
        The sufficient statistics, with the same shapes.
    n_iter_, n_windows_ : int
        The iterations on the last block, and the windows in all blocks.

    References
    ----------
    [1] Khreich, Granger, Miri and Sabourin, "A comparison of techniques for on-line incremental
    learning of HMM parameters in anomaly detection" (2009).
    [2] Mizuno et al., "On-line estimation of hidden Markov model parameters" (2000).

    Examples
    --------
    >>> hmm = HMM(n_states=4, random_state=0).fit([[0, 1, 2], [1, 2, 0], [2, 0, 1]])
    >>> usual, unusual = hmm.score_samples([[0, 1, 2], [2, 1, 0]])
    >>> bool(usual > unusual + 5)
    True
    """

    def __init__(
        self,
        n_states: int = 10,
        max_iter: int = 100,
        tol: float = 1e-3,
        *,
        update: Literal["incremental", "online"] = "incremental",
        learning_rate: float | None = None,
        n_jobs: int = -1,
        random_state: int | None = None,
    ) -> None:
        self.n_states = n_states
        self.max_iter = max_iter
        self.tol = tol
        self.update = update
        self.learning_rate = learning_rate
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: None = None, *, held_out: ArrayLike | None = None) -> Self:
        """Fit from a random start. `held_out` windows, if given, are used for early stopping."""
        return self._run_em(self._prepare_block(X, reset=True), 1, held_out)

    def partial_fit(
        self, X: ArrayLike, y: None = None, *, held_out: ArrayLike | None = None
    ) -> Self:
        """Update the model with one block, which may contain new symbols."""
        first = not hasattr(self, "model_")
        windows = self._prepare_block(X, reset=first)
        if self.update == "incremental":
            rate = self.learning_rate or len(windows) / self.n_windows_
            return self._run_em(windows, 1 if first else rate, held_out)
        if held_out is not None:
            raise ValueError("the on-line update makes one pass, so held_out cannot stop it")
        return self._set_counts(update_online(self.counts_, windows, self.learning_rate or 0.01), 1)

    def score_samples(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return each window's log-likelihood."""
        check_is_fitted(self)
        with open_thread_pool(self.n_jobs) as mapper:
            return self.model_.compute_log_likelihood(self._validate_windows(X), mapper)

    def score(self, X: ArrayLike, y: None = None) -> float:
        """The mean log-likelihood, by which scikit-learn's searches compare models."""
        return float(self.score_samples(X).mean())

    def _prepare_block(self, X: ArrayLike, *, reset: bool) -> NDArray[np.int64]:
        """Validate the parameters and the block, and extend the counts to its alphabet."""
        check_scalar(self.n_states, "n_states", Integral, min_val=1)
        check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        check_scalar(self.tol, "tol", Real, min_val=0)
        if self.update not in ("incremental", "online"):
            raise ValueError(f'update must be "incremental" or "online", not {self.update!r}')
        if self.learning_rate is not None and not 0 < self.learning_rate <= 1:
            raise ValueError("learning_rate must be above 0 and at most 1")
        windows, n_symbols = self._validate_block(X, reset=reset)
        if reset:
            rng = np.random.default_rng(self.random_state)
            self.counts_ = ExpectedCounts.draw_random(self.n_states, n_symbols, rng)
            self.n_windows_ = 0
        new_symbol_count = max(n_symbols - self.counts_.emissions.shape[1], 0)
        emissions = np.pad(self.counts_.emissions, [(0, 0), (0, new_symbol_count)])
        self.counts_ = replace(self.counts_, emissions=emissions)
        self.n_windows_ += len(windows)
        return windows

    def _run_em(self, windows: NDArray[np.int64], rate: float, held_out: ArrayLike | None) -> Self:
        with open_thread_pool(self.n_jobs) as mapper:
            counts, n_iter = run_em(
                self.counts_,
                *deduplicate_windows(windows),
                max_iter=self.max_iter,
                tol=self.tol,
                rate=rate,
                held_out=None if held_out is None else self._validate_windows(held_out),
                mapper=mapper,
            )
        return self._set_counts(counts, n_iter)

    def _set_counts(self, counts: ExpectedCounts, n_iter: int) -> Self:
        self.counts_, self.model_, self.n_iter_ = counts, counts.to_model(), n_iter
        return self
