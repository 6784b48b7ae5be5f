from functools import partial

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier

from keenwatch.learners.forest import Forest
from keenwatch.learners.tree_builder import build_tree

fit_forest = partial(Forest.fit, tree_count=12, max_leaves=2048, max_split_trials=48)


def predict_reference(forest, point):
    votes = []
    for link in forest.roots:
        while link >= 0:
            link = forest.links[link, int(point[forest.features[link]] > forest.thresholds[link])]
        votes.append(forest.leaves[~link])
    return np.mean(votes, axis=0)


def compute_entropy(labels, repeats):
    weights = np.bincount(labels, repeats)
    return sum(weight * np.log(weights.sum() / weight) for weight in weights if weight)


def test_predict_proba_matches_reference_in_any_batch():
    rng = np.random.default_rng(0)
    points = rng.integers(-2, 2, (900, 4)).astype(np.float32)
    forest = fit_forest(points[:600], rng.choice([0, 2, 5], 600), rng.integers(1, 4, 600), 7)
    votes = forest.predict_proba(points)
    assert forest.classes.tolist() == [0, 2, 5]
    assert votes == pytest.approx(
        np.array([predict_reference(forest, point) for point in points]), abs=1e-6
    )
    for size in (0, 1, 64, 65):
        indices = rng.permutation(900)[:size]
        np.testing.assert_array_equal(forest.predict_proba(points[indices]), votes[indices])


def test_only_identical_points_share_a_leaf():
    points = np.array([[1], [1], [np.nextafter(np.float32(1), 2)], [-3e38], [3e38]], np.float32)
    forest = fit_forest(points, np.array([0, 1, 0, 1, 1]), np.array([3, 1, 1, 1, 1]), 0)
    assert forest.predict_proba(points)[:, 1].tolist() == [0.25, 0.25, 0, 1, 1]
    degenerate = fit_forest(points[:2], np.array([0, 1]), np.array([3, 1]), 0)
    assert degenerate.predict_proba(points).tolist() == [[0.75, 0.25]] * 5


def test_build_tree_matches_best_first_reference():
    rng = np.random.default_rng(0)
    labels, repeats = np.sort(rng.integers(3, size=300)), rng.integers(1, 4, 300, np.int32)
    columns = (rng.random((6, 300)) < 0.2 + rng.random((6, 1)) * labels / 3).astype(np.float32)
    features, _, children, weights = build_tree(columns, np.bincount(labels), repeats, 6, 5, 0)

    def find_best_split(items):
        sides = [(items & (column == 0), items & (column == 1)) for column in columns]
        child_entropies = [
            sum(compute_entropy(labels[side], repeats[side]) for side in pair) for pair in sides
        ]
        return compute_entropy(labels[items], repeats[items]) - min(child_entropies), int(
            np.argmin(child_entropies)
        )

    leaves = {0: np.ones(300, bool)}
    for child in (1, 3, 5, 7):
        node = max(leaves, key=lambda leaf: find_best_split(leaves[leaf]))
        items = leaves.pop(node)
        assert (features[node], children[node]) == (find_best_split(items)[1], child)
        leaves |= {child + side: items & (columns[features[node]] == side) for side in (0, 1)}
    assert np.flatnonzero(children == 0).tolist() == sorted(leaves)
    for node, items in leaves.items():
        assert weights[node].tolist() == np.bincount(labels[items], repeats[items], 3).tolist()


def test_accuracy_and_size_match_scikit_learn():
    points = np.random.default_rng(0).normal(size=(6000, 10)).astype(np.float32)
    labels = (points[:, 0] + points[:, 1] > 0) + 2 * (points[:, 2] > 1)
    reference = ExtraTreesClassifier(12, criterion="entropy", max_features=5, random_state=0)
    reference.fit(points[:3000], labels[:3000])
    forest = fit_forest(points[:3000], labels[:3000], np.ones(3000, np.int64), 0)
    is_correct = forest.predict_proba(points[3000:]).argmax(axis=1) == labels[3000:]
    assert is_correct.mean() >= reference.score(points[3000:], labels[3000:]) - 0.02
    splits = sum(tree.get_n_leaves() - 1 for tree in reference.estimators_)
    assert len(forest.features) == pytest.approx(splits, rel=0.2)
