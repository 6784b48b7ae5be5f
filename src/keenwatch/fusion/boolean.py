"""Incremental Boolean combination: Algorithm 1 of Khreich, Granger, Miri and Sabourin."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from keenwatch.arrays import BoolArray, ByteArray, FloatArray, IndexArray
from keenwatch.fusion.combination import AND, FUNCTIONS, KEEP, OR, Combination
from keenwatch.fusion.errors import NonFiniteScoreError, SingleClassError
from keenwatch.fusion.roc import find_hull_vertices
from keenwatch.fusion.sweep import sweep_thresholds

#: The combination of no classifiers: the diagonal of ROC space.
EMPTY_COMBINATION = Combination(
    fpr=np.array([0.0, 1.0]),
    tpr=np.array([0.0, 1.0]),
    columns=np.empty(0, np.int64),
    thresholds=np.empty((2, 0)),
    functions=np.empty((2, 0), np.uint8),
)


@dataclass(frozen=True)
class _Rules:
    """Rules to combine with a new classifier, and their responses as `sweep_thresholds` input."""

    thresholds: FloatArray
    functions: ByteArray
    flips: IndexArray
    flip_ends: IndexArray


@dataclass(frozen=True)
class _Hull:
    """A partial combination, with counts in place of rates."""

    fp: IndexArray
    tp: IndexArray
    thresholds: FloatArray
    functions: ByteArray

    @classmethod
    def from_points(
        cls, fp: IndexArray, tp: IndexArray, thresholds: FloatArray, functions: ByteArray
    ) -> Self:
        vertices = find_hull_vertices(fp, tp)
        functions = functions[vertices]
        functions[[0, -1]] = KEEP  # The end vertices are the constant rules.
        return cls(fp[vertices], tp[vertices], thresholds[vertices], functions)

    def compute_max_tp(self) -> IndexArray:
        """Return the most true positives on or under the hull, for each false positive count."""
        run, rise = np.diff(self.fp), np.diff(self.tp)
        edge = np.repeat(np.arange(len(run)), run)
        offset = np.arange(len(edge)) - self.fp[edge]
        return np.append(self.tp[edge] + rise[edge] * offset // run[edge], self.tp[-1])


class ValidationSet:
    """Labelled scores of shape (n_items, n_classifiers), on which combinations are fitted.

    Without `negations` the only functions are AND and OR, so each rule is monotone in the scores.
    """

    def __init__(
        self, scores: NDArray[np.floating], y: BoolArray, *, negations: bool = True
    ) -> None:
        self.scores, self.y = np.asfortranarray(scores, np.float64), np.array(y, np.bool_)
        if self.y.all() or not self.y.any():
            raise SingleClassError(subset="validation")
        if not np.isfinite(self.scores).all():
            raise NonFiniteScoreError
        self._functions = np.array(list(FUNCTIONS) if negations else [OR, AND], np.uint8)
        self._rankings = [_rank_scores(column) for column in self.scores.T]

    def combine(self, columns: Iterable[int], base: Combination = EMPTY_COMBINATION) -> Combination:
        """Run Algorithm 1: add `columns` to `base` in order."""
        for column in columns:
            (base,) = self.iter_extensions(base, [column])
        return base

    def iter_extensions(self, base: Combination, columns: Iterable[int]) -> Iterator[Combination]:
        """Yield the combination of `base` with each one of `columns`.

        The thresholds of the second classifier are paired with all thresholds of the first. Those
        of later classifiers are paired with the vertices of the hull.
        """
        fired = base.compute_responses(self.scores).T
        tp = np.count_nonzero(fired & self.y, axis=1)
        fp = np.count_nonzero(fired, axis=1) - tp
        base_hull = _Hull.from_points(
            fp, tp, _append_step(base.thresholds, 0), _append_step(base.functions, KEEP)
        )
        rule_sets = [_make_vertex_rules(base, fired)]
        if len(base.columns) == 1:  # Vertices go first, as a higher hull prunes more thresholds.
            rule_sets.append(self._make_threshold_rules(base))
        for column in columns:
            hull = base_hull
            for rules in rule_sets:
                hull = self._extend_hull(hull, rules, column)
            yield Combination(
                hull.fp / fp[-1],
                hull.tp / tp[-1],
                np.append(base.columns, column),
                hull.thresholds,
                hull.functions,
            )

    def _extend_hull(self, hull: _Hull, rules: _Rules, column: int) -> _Hull:
        ranks, thresholds = self._rankings[column]
        candidates = sweep_thresholds(
            ranks, self.y, rules.flips, rules.flip_ends, self._functions, hull.compute_max_tp()
        )
        fp, tp, rule, function, rank = candidates.T
        return _Hull.from_points(
            np.append(hull.fp, fp),
            np.append(hull.tp, tp),
            np.vstack([hull.thresholds, _append_step(rules.thresholds[rule], thresholds[rank])]),
            np.vstack([hull.functions, _append_step(rules.functions[rule], function)]),
        )

    def _make_threshold_rules(self, base: Combination) -> _Rules:
        ranks, thresholds = self._rankings[base.columns[0]]
        functions = np.array([KEEP] + [OR] * len(thresholds), np.uint8)
        flip_ends = np.append(0, np.bincount(ranks).cumsum())
        return _Rules(
            np.append(0, thresholds)[:, None], functions[:, None], np.argsort(ranks), flip_ends
        )


def _make_vertex_rules(base: Combination, fired: BoolArray) -> _Rules:
    """The last vertex is omitted, because it yields the same candidates as the first."""
    rule, flips = np.divmod(np.flatnonzero(fired[1:-1] != fired[:-2]), fired.shape[1])
    flip_ends = np.searchsorted(rule, np.arange(len(fired) - 1))
    return _Rules(base.thresholds, base.functions, flips, flip_ends)


def _rank_scores(scores: FloatArray) -> tuple[IndexArray, FloatArray]:
    """Return each item's dense rank, highest score first, and a threshold below each rank."""
    negated, ranks = np.unique(-scores, return_inverse=True)
    upper, lower = -negated[:-1], -negated[1:]
    middle = upper / 2 + lower / 2
    return ranks, np.append(np.where(middle < upper, middle, lower), -np.inf)


def _append_step(rules: NDArray[Any], last: NDArray[Any] | int) -> NDArray[Any]:
    """Return `rules` with `last` as one more column."""
    extended = np.empty((len(rules), rules.shape[1] + 1), rules.dtype)
    extended[:, :-1], extended[:, -1] = rules, last
    return extended
