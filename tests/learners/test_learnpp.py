import math
from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from keenwatch.learners import learnpp


@dataclass
class Tree:
    fitted: DecisionTreeClassifier

    @classmethod
    def train(cls, points, labels, repeats, seed):
        tree = DecisionTreeClassifier(max_depth=2, random_state=seed)
        return cls(tree.fit(points, labels, sample_weight=repeats))

    @property
    def classes(self):
        return self.fitted.classes_

    def predict_proba(self, points):
        return self.fitted.predict_proba(points)


def make_block(rng):
    points = rng.normal(size=(150, 3))
    return points, np.digitize(points.sum(axis=1), [-0.8, 0.8])


def predict_reference(hypotheses, points):
    votes = np.zeros((len(points), 3))
    for tree, beta in hypotheses:
        for item, answer in enumerate(tree.fitted.predict(points)):
            votes[item, answer] += math.log(1 / beta)
    return votes.argmax(axis=1)


def fit_reference(points, labels, rounds, rng):
    """One block of Learn++, step by step. Also counts the hypotheses that it discards."""
    w, hypotheses, discarded = np.ones(len(labels)), [], 0
    while len(hypotheses) < rounds:
        d = w / w.sum()
        repeats = rng.multinomial(15, d)
        drawn = repeats > 0
        tree = Tree.train(points[drawn], labels[drawn], repeats[drawn], int(rng.integers(2**31)))
        e = d[tree.fitted.predict(points) != labels].sum()
        trial = [*hypotheses, (tree, e / (1 - e))]
        is_correct = predict_reference(trial, points) == labels
        composite = d[~is_correct].sum()
        if e >= 0.5 or round(composite, 9) > 0.5:
            discarded += 1
            continue
        hypotheses = trial
        w[is_correct] *= composite / (1 - composite)
    return hypotheses, discarded


@pytest.mark.parametrize("seed", range(5))
def test_boosting_is_the_published_algorithm(seed):
    data, rng, reference_rng = (np.random.default_rng(s) for s in (seed + 100, seed, seed))
    voters, weights, hypotheses, discarded = [], [], [], 0
    for points, labels in (make_block(data), make_block(data), make_block(data)):
        settings = {"vote": learnpp.combine_by_majority, "rounds": 5, "draws": 15, "rng": rng}
        new = learnpp.fit_voters(points, labels, np.ones(len(labels)), Tree.train, **settings)
        voters, weights = voters + new[0], weights + new[1]
        more, dropped = fit_reference(points, labels, 5, reference_rng)
        hypotheses, discarded = hypotheses + more, discarded + dropped
    assert discarded
    assert weights == pytest.approx([math.log(1 / beta) for _, beta in hypotheses])
    test_points = make_block(data)[0]
    support = learnpp.combine_by_majority(learnpp.collect_ballots(voters, weights, test_points), 3)
    np.testing.assert_array_equal(
        support.argmax(axis=1), predict_reference(hypotheses, test_points)
    )


def test_only_the_majority_lets_old_members_outvote_a_new_class():
    old = (np.array([0, 1]), 1.0, np.array([[0.9, 0.1]]))
    new = (np.array([0, 1, 2]), 1.0, np.array([[0.1, 0.0, 0.9]]))
    assert learnpp.combine_by_majority([old] * 50 + [new], 3).argmax() == 0
    assert learnpp.combine_by_consultation([old] * 50 + [new], 3).argmax() == 2


def test_select_newest_voters_keeps_a_voter_for_each_class():
    known = [[0, 1], [0, 2], [0], [0, 2], [0]]
    voters = [
        Tree(DecisionTreeClassifier().fit([[c] for c in classes], classes)) for classes in known
    ]
    assert learnpp.select_newest_voters(voters, 1) == [0, 3, 4]
