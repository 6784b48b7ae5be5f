"""Learn++ (Polikar et al., 2001), as published and in a variant that supports new classes."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from keenwatch.arrays import FloatArray, IndexArray

MIN_ERROR = 1e-3  # Keeps the weight of a voter without errors finite.
MAX_ATTEMPTS_PER_VOTER = 5  # A voter with a weighted error of 0.5 or more is discarded.

Matrix = NDArray[Any]


class Voter(Protocol):
    @property
    def classes(self) -> IndexArray: ...

    def predict_proba(self, points: Matrix, /) -> FloatArray: ...


V = TypeVar("V", bound=Voter)

#: One voter's output: its classes, its weight, and its probabilities for those classes.
Ballot = tuple[IndexArray, float, FloatArray]
Vote = Callable[[Sequence[Ballot], int], FloatArray]


def collect_ballots(
    voters: Sequence[Voter], weights: Sequence[float], points: Matrix
) -> list[Ballot]:
    return [(v.classes, w, v.predict_proba(points)) for v, w in zip(voters, weights, strict=True)]


def combine_by_majority(ballots: Sequence[Ballot], n_classes: int) -> FloatArray:
    """The published vote: each voter gives its whole weight to its most probable class."""
    support = np.zeros((len(ballots[0][2]), n_classes))
    for classes, weight, probabilities in ballots:
        support[np.arange(len(support)), classes[probabilities.argmax(axis=1)]] += weight
    return support / sum(weight for _, weight, _ in ballots)


def combine_by_consultation(ballots: Sequence[Ballot], n_classes: int) -> FloatArray:
    """A vote in which old voters cannot outvote a class that they were not trained on.

    A class's support is the weighted mean probability over the voters that know it. Each voter is
    then discounted by the support of the classes that it does not know.
    """
    votes_by_classes: dict[tuple[int, ...], FloatArray] = {}  # Class-major, which sums faster.
    class_weights = np.zeros((n_classes, 1))
    for classes, weight, probabilities in ballots:
        key = tuple(classes)
        votes_by_classes[key] = votes_by_classes.get(key, 0.0) + weight * probabilities.T
        class_weights[classes] += weight

    def compute_support(prior_support: FloatArray | None) -> FloatArray:
        support = np.zeros((n_classes, len(ballots[0][2])))
        for classes, votes in votes_by_classes.items():
            if prior_support is not None:
                unknown_support = sum(np.delete(prior_support, classes, axis=0))
                votes = votes * np.maximum(1 - unknown_support, MIN_ERROR)
            for label, row in zip(classes, votes, strict=True):
                support[label] += row
        return support / np.maximum(class_weights, MIN_ERROR)

    support = compute_support(compute_support(None) if len(votes_by_classes) > 1 else None)
    support /= sum(support)  # np.sum would use another addition order for a single item.
    return support.T


def fit_voters(
    points: Matrix,
    labels: IndexArray,
    emphasis: FloatArray,
    train: Callable[[Matrix, IndexArray, IndexArray, int], V],
    *,
    vote: Vote,
    rounds: int,
    draws: int,
    rng: np.random.Generator,
) -> tuple[list[V], list[float]]:
    """Boost on one block. Return up to `rounds` new voters, and their weights.

    `emphasis` holds the initial sample weights. Each round makes `draws` weighted draws, and calls
    `train` with the distinct points drawn, their labels, their draw counts and a seed.
    """
    voters: list[V] = []
    ballots: list[Ballot] = []
    for _ in range(rounds * MAX_ATTEMPTS_PER_VOTER):
        emphasis = emphasis / emphasis.sum()
        repeats = rng.multinomial(draws, emphasis)
        drawn = np.flatnonzero(repeats)
        voter = train(points[drawn], labels[drawn], repeats[drawn], int(rng.integers(2**31)))
        probabilities = voter.predict_proba(points)
        error = emphasis[voter.classes[probabilities.argmax(axis=1)] != labels].sum()
        if error >= 0.5:
            continue
        ballot = (voter.classes, float(-np.log(_compute_odds(error))), probabilities)
        is_correct = vote([*ballots, ballot], int(labels.max()) + 1).argmax(axis=1) == labels
        composite_error = emphasis[~is_correct].sum()
        if composite_error > 0.5 + 1e-9:  # An unchanged composite has an error of exactly 0.5.
            continue
        voters.append(voter)
        ballots.append(ballot)
        if len(voters) == rounds:
            break
        emphasis = np.where(is_correct, emphasis * _compute_odds(composite_error), emphasis)
    return voters, [weight for _, weight, _ in ballots]


def select_newest_voters(voters: Sequence[Voter], cap: int) -> list[int]:
    """Return the indices of the voters that are among the newest `cap` for any of their classes."""
    indices_by_class: dict[int, list[int]] = {}
    for index, voter in enumerate(voters):
        for label in voter.classes:
            indices_by_class.setdefault(int(label), []).append(index)
    return sorted({index for indices in indices_by_class.values() for index in indices[-cap:]})


def _compute_odds(error: float) -> float:
    return max(error, MIN_ERROR) / (1 - max(error, MIN_ERROR))
