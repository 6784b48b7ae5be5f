"""Discrete hidden Markov models of equal-length windows, and Baum-Welch training."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from msgspec import field
from numpy.typing import NDArray

from keenwatch.arrays import FloatArray, IndexArray
from keenwatch.learners.forward_backward import ForwardBackward, Windows
from keenwatch.records import Record

Mapper = Callable[..., Iterator[Any]]  # `map`, or the `map` of an executor.

_MAX_STALLED_ITERATIONS = 3  # The held-out likelihood can fall before it rises again.
_MIN_PARALLEL_CELLS = 1 << 20  # Symbols times states. Smaller batches use one thread.
_MAX_PARTITIONS = 8
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Odd, with well-mixed bits.


class MarkovModel(Record):
    """An ergodic HMM. `start`, and each row of `transitions` and `emissions`, sums to one."""

    start: FloatArray = field(name="start")
    transitions: FloatArray = field(name="transitions")
    emissions: FloatArray = field(name="emissions")

    def __post_init__(self) -> None:
        state_count, _ = self.emissions.shape
        self.require(self.start.shape * 2 == self.transitions.shape == (state_count, state_count))

    def compute_log_likelihood(self, windows: Windows, mapper: Mapper = map) -> FloatArray:
        """Score each row. A symbol outside the alphabet has a small, nonzero probability."""
        score = ForwardBackward(self.start, self.transitions, self.emissions).compute_log_likelihood
        return np.concatenate(self._map_partitions(mapper, score, windows))

    def compute_expected_counts(
        self, windows: Windows, weights: NDArray[np.number], mapper: Mapper = map
    ) -> tuple["ExpectedCounts", float]:
        """The E-step. Return counts and log-likelihood, both as weighted means over windows."""
        e_step = ForwardBackward(self.start, self.transitions, self.emissions).sum_expected_counts
        total_weight = float(weights.sum())
        results = self._map_partitions(mapper, e_step, windows, weights.astype(np.float64))
        *counts, likelihood = (np.sum(s, 0) / total_weight for s in zip(*results, strict=True))
        return ExpectedCounts(*counts), float(likelihood)

    def _map_partitions(
        self, mapper: Mapper, function: Callable[..., Any], *arrays: NDArray[Any]
    ) -> list[Any]:
        """Partitions depend only on the input size, so sums are equal on any number of threads."""
        workload = arrays[0].size * len(self.start) // _MIN_PARALLEL_CELLS
        if not workload:
            return [function(*arrays)]
        partition_count = min(2 ** workload.bit_length(), _MAX_PARTITIONS)
        return list(mapper(function, *(np.array_split(a, partition_count) for a in arrays)))


@dataclass(frozen=True)
class ExpectedCounts:
    """An HMM's sufficient statistics: the expected uses of each parameter in one window."""

    start: FloatArray
    transitions: FloatArray
    emissions: FloatArray

    @classmethod
    def draw_random(cls, n_states: int, n_symbols: int, rng: np.random.Generator) -> Self:
        """Return initial counts. Emissions are skewed, because similar states diverge slowly."""
        return cls(
            _normalize_rows(rng.uniform(0.5, 1, n_states)),
            _normalize_rows(rng.uniform(0.5, 1, (n_states, n_states))) / n_states,
            _normalize_rows(rng.exponential(size=(n_states, n_symbols)) ** 3) / n_states,
        )

    def to_model(self) -> MarkovModel:
        """The M-step."""
        return MarkovModel(*map(_normalize_rows, (self.start, self.transitions, self.emissions)))

    def interpolate(self, other: Self, rate: float) -> Self:
        """Return the weighted mean of both counts, where `other` has the weight `rate`."""
        return type(self)(
            (1 - rate) * self.start + rate * other.start,
            (1 - rate) * self.transitions + rate * other.transitions,
            (1 - rate) * self.emissions + rate * other.emissions,
        )


def deduplicate_windows(windows: Windows) -> tuple[Windows, IndexArray]:
    """Return the distinct rows and their counts, which serve as training weights.

    Sorting by a hash is many times faster than sorting whole rows. Adjacent rows are then compared
    in full, so a collision can only list a row twice, with its count divided between the entries.
    """
    powers = np.full(windows.shape[1], _HASH_MULTIPLIER).cumprod()
    rows = windows[np.argsort(windows.astype(np.uint64) @ powers)]
    is_first = np.ones(len(rows), np.bool_)
    is_first[1:] = (rows[1:] != rows[:-1]).any(axis=1)
    return rows[is_first], np.diff(np.flatnonzero(is_first), append=len(rows))


def fit_baum_welch(
    windows: Windows,
    weights: NDArray[np.number],
    n_states: int,
    n_symbols: int,
    *,
    max_iter: int,
    tol: float,
    rng: np.random.Generator,
) -> MarkovModel:
    """Train from a random start until the mean log-likelihood improves by less than `tol`.

    `tol=0` runs all `max_iter` iterations.
    """
    counts = ExpectedCounts.draw_random(n_states, n_symbols, rng)
    return run_em(counts, windows, weights, max_iter=max_iter, tol=tol)[0].to_model()


def run_em(
    initial_counts: ExpectedCounts,
    windows: Windows,
    weights: NDArray[np.number],
    *,
    max_iter: int,
    tol: float,
    rate: float = 1,
    held_out: Windows | None = None,
    mapper: Mapper = map,
) -> tuple[ExpectedCounts, int]:
    """Run expectation-maximisation. Return the new counts and the number of iterations.

    With `rate` below 1 this is incremental Baum-Welch: each iteration interpolates between
    `initial_counts`, which represent all earlier blocks, and this block's counts. With `held_out`
    windows, `tol` applies to their likelihood, and the best iteration on them is returned.
    """
    best_counts, model = initial_counts, initial_counts.to_model()
    best_likelihood, stalls, n_iter = -np.inf, 0, 0
    while n_iter < max_iter and stalls < (1 if held_out is None else _MAX_STALLED_ITERATIONS):
        counts, likelihood = model.compute_expected_counts(windows, weights, mapper)
        if rate < 1:
            counts = initial_counts.interpolate(counts, rate)
        model = counts.to_model()
        if held_out is not None:
            likelihood = model.compute_log_likelihood(held_out, mapper).mean()
        if held_out is None or likelihood > best_likelihood:
            best_counts = counts
        stalls = stalls + 1 if tol and likelihood < best_likelihood + tol else 0
        best_likelihood, n_iter = max(best_likelihood, likelihood), n_iter + 1
    return best_counts, n_iter


def _normalize_rows(counts: FloatArray) -> FloatArray:
    counts = counts + 1e-30  # A row of zeros becomes uniform.
    counts /= counts.sum(axis=-1, keepdims=True)
    return counts
