"""Learn++, over any scikit-learn classifier."""

from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.utils import check_scalar
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from keenwatch.arrays import FloatArray, IndexArray
from keenwatch.estimators.mlp import WeakMLP
from keenwatch.learners import learnpp
from keenwatch.learners.learnpp import Matrix

_VOTES = {"majority": learnpp.combine_by_majority, "consultation": learnpp.combine_by_consultation}


@dataclass(frozen=True)
class Member:
    estimator: Any
    classes: IndexArray  # Indices into the ensemble's `classes_`.

    def predict_proba(self, points: Matrix, /) -> FloatArray:
        """Return the normalised votes, of shape (n_samples, n_classes)."""
        if hasattr(self.estimator, "predict_proba"):
            return np.asarray(self.estimator.predict_proba(points), np.float64)
        chosen = self.estimator.predict(points)[:, None] == self.estimator.classes_
        return np.asarray(chosen, np.float64)


class LearnPP(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A boosted ensemble that adds members for each block, and accepts new classes at any time.

    Parameters
    ----------
    estimator : classifier, optional
        The weak learner, cloned for each member. By default ten extremely randomised trees.
    n_estimators : int
        The maximum number of members that a block adds.
    voting : {"consultation", "majority"}
        With "consultation", members cannot outvote a class that they were not trained on.
    keep : int
        The items of each class that are replayed with every later block.
    members_a_class : int or None
        A member is kept while it is among this many newest for one of its classes. None keeps all.
    max_samples : int
        The maximum number of weighted draws on which a member is fitted.
    random_state : int, optional
        The seed.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels of all blocks, sorted.
    members_, weights_ : list of length n_members
        The members, oldest first, and their voting weights.

    References
    ----------
    Polikar, Udpa, Udpa and Honavar, "Learn++: An incremental learning algorithm for supervised
    neural networks" (2001).

    Examples
    --------
    >>> ensemble = LearnPP(random_state=0).partial_fit([[0], [1], [2]], ["normal"] * 3)
    >>> ensemble.partial_fit([[8], [9]], ["scan"] * 2).predict([[1], [9]]).tolist()
    ['normal', 'scan']
    """

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 5,
        *,
        voting: Literal["consultation", "majority"] = "consultation",
        keep: int = 300,
        members_a_class: int | None = 100,
        max_samples: int = 20_000,
        random_state: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.voting = voting
        self.keep = keep
        self.members_a_class = members_a_class
        self.max_samples = max_samples
        self.random_state = random_state

    @classmethod
    def as_published(cls, **settings: Any) -> Self:
        """Return a weighted majority of `WeakMLP`s, without replay or pruning of members."""
        published = cls(WeakMLP(), voting="majority", keep=0, members_a_class=None)
        published.set_params(**settings)
        return published

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Start from one block."""
        return self._fit_block(X, y, first=True)

    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Learn one more block, of any classes. `classes` only reserves columns for later ones."""
        return self._fit_block(X, y, first=not self.__sklearn_is_fitted__(), reserved=classes)

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Return the normalised votes, of shape (n_samples, n_classes)."""
        check_is_fitted(self)
        points = validate_data(self, X, reset=False)
        ballots = learnpp.collect_ballots(self.members_, self.weights_, points)
        return _VOTES[self.voting](ballots, len(self.classes_))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The class that wins the vote."""
        winners = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[winners])

    def _fit_block(
        self, X: ArrayLike, y: ArrayLike, *, first: bool, reserved: ArrayLike | None = None
    ) -> Self:
        self._check_parameters()
        points, names = validate_data(self, X, y, reset=first)
        check_classification_targets(names)
        classes = unique_labels(names) if reserved is None else unique_labels(names, reserved)
        members: list[Member] = []
        weights: list[float] = []
        if first:
            self._rng = np.random.default_rng(self.random_state)
        else:
            classes = unique_labels(classes, self.classes_)
            new_indices = np.searchsorted(classes, self.classes_)
            members = [replace(m, classes=new_indices[m.classes]) for m in self.members_]
            weights = self.weights_
        labels, priorities = np.searchsorted(classes, names), self._rng.random(len(names))
        if not first:
            points = np.vstack([self._replay[0], points])
            labels = np.append(new_indices[self._replay[1]], labels)
            priorities = np.append(self._replay[2], priorities)

        class_sizes = np.bincount(labels)[labels]
        new_members, new_weights = learnpp.fit_voters(
            points,
            labels,
            np.ones(len(labels)) if self.voting == "majority" else class_sizes**-0.5,
            partial(self._fit_member, classes),
            vote=_VOTES[self.voting],
            rounds=self.n_estimators,
            draws=min(len(labels), self.max_samples),
            rng=self._rng,
        )
        if not new_members:
            raise ValueError("the estimator is too weak: its weighted error is always 0.5 or more")
        members, weights = members + new_members, weights + new_weights
        retained = learnpp.select_newest_voters(members, self.members_a_class or len(members))
        self.members_: list[Member] = [members[index] for index in retained]
        self.weights_: list[float] = [weights[index] for index in retained]
        self.classes_: NDArray[Any] = classes
        kept = _sample_reservoir(labels, priorities, self.keep)
        self._replay: tuple[Matrix, IndexArray, FloatArray] = (
            points[kept],
            labels[kept],
            priorities[kept],
        )
        return self

    def _fit_member(
        self,
        classes: NDArray[Any],
        points: Matrix,
        labels: IndexArray,
        repeats: IndexArray,
        seed: int,
    ) -> Member:
        member_classes = np.unique(labels)
        if len(member_classes) == 1:  # Many classifiers refuse a single class.
            estimator = DummyClassifier()
        else:
            estimator = (
                ExtraTreesClassifier(10) if self.estimator is None else clone(self.estimator)
            )
        seeds = [name for name in estimator.get_params() if name.split("__")[-1] == "random_state"]
        estimator.set_params(**dict.fromkeys(seeds, seed))
        drawn = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(labels)), repeats))
        return Member(estimator.fit(points[drawn], classes[labels[drawn]]), member_classes)

    def _check_parameters(self) -> None:
        check_scalar(self.n_estimators, "n_estimators", Integral, min_val=1)
        check_scalar(self.keep, "keep", Integral, min_val=0)
        check_scalar(self.max_samples, "max_samples", Integral, min_val=1)
        if self.members_a_class is not None:
            check_scalar(self.members_a_class, "members_a_class", Integral, min_val=1)
        if self.voting not in _VOTES:
            raise ValueError(f'voting must be "consultation" or "majority", not {self.voting!r}')

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "members_")


def _sample_reservoir(labels: IndexArray, priorities: FloatArray, capacity: int) -> IndexArray:
    """Priorities are drawn once, so a class's lowest are a uniform sample of all its blocks."""
    order = np.lexsort((priorities, labels))
    ranks = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return order[ranks < capacity]
