from itertools import product

import numpy as np
import pytest
from scipy.spatial import ConvexHull

from keenwatch.fusion.boolean import ValidationSet
from keenwatch.fusion.errors import NonFiniteScoreError, SingleClassError

MONOTONE = [lambda a, b: a & b, lambda a, b: a | b]
ALL_FUNCTIONS = [
    *MONOTONE,
    lambda a, b: ~a & b,
    lambda a, b: a & ~b,
    lambda a, b: ~(a & b),
    lambda a, b: ~a | b,
    lambda a, b: a | ~b,
    lambda a, b: ~(a | b),
    lambda a, b: a ^ b,
    lambda a, b: a == b,
]


def apply_thresholds(scores):
    return [scores >= threshold for threshold in [np.inf, *np.unique(scores)]]


def run_reference_round(responses, scores, y, functions):
    """One round of Algorithm 1 as printed, with Qhull for the hull."""
    points = {(0, 0), ((~y).sum(), 0), ((~y).sum(), y.sum())}
    for function, a, b in product(functions, responses, apply_thresholds(scores)):
        fused = function(a, b)
        points.add(((fused & ~y).sum(), (fused & y).sum()))
    points = np.array(sorted(points))
    vertices = sorted(map(tuple, points[ConvexHull(points).vertices]))
    return np.array([v for v in vertices if v != ((~y).sum(), 0)]) / [(~y).sum(), y.sum()]


def make_scores(seed, n=40, columns=4):
    """Soft, tied, crisp, constant and reversed classifiers, in any order."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(n) < rng.integers(1, n)
    scores = rng.normal(size=(n, columns)) + y[:, None] * rng.normal(0.5, 1, columns)
    shapes = [lambda s: s, lambda s: s, np.round, lambda s: s > 0, np.zeros_like]
    return np.column_stack([shapes[rng.integers(5)](s) for s in scores.T]).astype(float), y


@pytest.mark.parametrize("negations", [True, False])
@pytest.mark.parametrize("seed", range(25))
def test_every_round_equals_algorithm_1(seed, negations):
    scores, y = make_scores(seed)
    validation = ValidationSet(scores, y, negations=negations)
    combination, responses = validation.combine([0]), apply_thresholds(scores[:, 0])
    for column in range(1, 4):
        expected = run_reference_round(
            responses, scores[:, column], y, ALL_FUNCTIONS if negations else MONOTONE
        )
        combination = validation.combine([column], combination)
        responses = combination.compute_responses(scores).T
        np.testing.assert_array_equal(np.c_[combination.fpr, combination.tpr], expected)
        np.testing.assert_array_equal(responses[:, ~y].mean(axis=1), combination.fpr)
        np.testing.assert_array_equal(responses[:, y].mean(axis=1), combination.tpr)


def test_first_vertex_is_the_first_rule_that_fires_and_reads_only_members():
    scores, y = make_scores(3, n=300, columns=6)
    scores[:, 2] = 7
    combination = ValidationSet(scores, y).combine(range(6))
    test_scores = np.random.default_rng(0).normal(size=(5000, 6)).astype(np.float32)
    expected = combination.compute_responses(test_scores).argmax(axis=1)
    assert 2 not in combination.used_columns
    test_scores[:, np.setdiff1d(range(6), combination.used_columns)] = np.nan
    np.testing.assert_array_equal(combination.find_first_vertex(test_scores), expected)
    assert combination.find_first_vertex(test_scores[:0]).shape == (0,)


@pytest.mark.parametrize("seed", range(10))
def test_formatted_rule_matches_its_responses(seed):
    scores, y = make_scores(seed, n=80)
    combination = ValidationSet(scores, y).combine(range(4))
    for vertex, fired in enumerate(combination.compute_responses(scores).T):
        text = combination.format_rule(vertex, "pqrs").replace("xor", "!=")
        constants = {"always": True, "never": False}
        evaluated = [eval(text, constants | dict(zip("pqrs", row, strict=True))) for row in scores]
        assert evaluated == fired.tolist()


@pytest.mark.parametrize("seed", range(10))
def test_a_stored_hull_is_measured_again_on_new_items(seed):
    stored = ValidationSet(*make_scores(seed)).combine(range(3))
    scores, y = make_scores(seed + 100)
    extended = ValidationSet(scores, y).combine([3], stored)
    responses = extended.compute_responses(scores)
    np.testing.assert_array_equal(responses[~y].mean(axis=0), extended.fpr)
    np.testing.assert_array_equal(responses[y].mean(axis=0), extended.tpr)
    expected = run_reference_round(
        stored.compute_responses(scores).T, scores[:, 3], y, ALL_FUNCTIONS
    )
    np.testing.assert_array_equal(np.c_[extended.fpr, extended.tpr], expected)


def test_threshold_separates_adjacent_floats():
    low = np.nextafter(1.0, 2)
    scores, y = np.array([[low], [np.nextafter(low, 2)]]), np.array([False, True])
    assert ValidationSet(scores, y).combine([0]).find_first_vertex(scores).tolist() == [2, 1]


def test_invalid_validation_sets_are_rejected():
    with pytest.raises(SingleClassError):
        ValidationSet(np.ones((2, 1)), np.array([True, True]))
    with pytest.raises(NonFiniteScoreError):
        ValidationSet(np.array([[0], [np.nan]]), np.array([True, False]))
