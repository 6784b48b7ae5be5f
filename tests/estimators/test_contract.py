"""The contract that all estimators satisfy."""

import numpy as np
import pytest
from joblib import hash as fingerprint
from sklearn.base import clone
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.estimator_checks import parametrize_with_checks

from keenwatch.estimators.combiner import BooleanCombiner
from keenwatch.estimators.hmm import HMM
from keenwatch.estimators.hmm_pool import HMMPool
from keenwatch.estimators.kmeans import OnlineKMeans
from keenwatch.estimators.learnpp import LearnPP
from keenwatch.estimators.mlp import WeakMLP

BOUNDED = [
    HMM(3, max_iter=5, random_state=0),
    HMM(3, max_iter=5, update="online", random_state=0),
    OnlineKMeans(3, random_state=0),
    OnlineKMeans(3, learning_rate=0.05, random_state=0),
]
ESTIMATORS = [
    *BOUNDED,
    HMMPool((2, 3), restarts=2, random_state=0),
    BooleanCombiner(),
    BooleanCombiner(tol=0.001),
    LearnPP(n_estimators=2, random_state=0),
    LearnPP.as_published(
        n_estimators=2, random_state=0, estimator__error_goal=0.12, estimator__max_iter=16
    ),
]


def make_block(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 3, (200, 4)).cumsum(axis=1) % 6
    return X, X.sum(axis=1) + rng.normal(size=200) > 10


def compute_scores(estimator, X):
    names = ["score_samples", "decision_function", "transform", "predict_proba"]
    return next(getattr(estimator, name)(X) for name in names if hasattr(estimator, name))


def get_expected_failures(estimator):
    if isinstance(getattr(estimator, "estimator", None), WeakMLP):
        return {"check_dtype_object": "on four random labels, no weak MLP gets half right"}
    return {}


@parametrize_with_checks(
    [*ESTIMATORS, WeakMLP(max_iter=8, random_state=0)], expected_failed_checks=get_expected_failures
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_scoring_changes_nothing_and_ignores_the_batch(estimator):
    fitted, X = clone(estimator).fit(*make_block(0)), make_block(1)[0]
    before = fingerprint(fitted)
    one_by_one = np.concatenate([compute_scores(fitted, row[None]) for row in X])
    np.testing.assert_array_equal(compute_scores(fitted, X), one_by_one)
    assert fingerprint(fitted) == before


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_fit_is_deterministic_and_resets_state(estimator):
    fitted_once = clone(estimator).fit(*make_block(0))
    refitted = clone(estimator).fit(*make_block(2)).fit(*make_block(0))
    np.testing.assert_array_equal(
        compute_scores(fitted_once, make_block(1)[0]), compute_scores(refitted, make_block(1)[0])
    )


@pytest.mark.parametrize(
    "estimator",
    [*BOUNDED, LearnPP(GaussianNB(), 2, keep=20, members_a_class=2, random_state=0)],
    ids=repr,
)
def test_memory_does_not_grow_with_blocks(estimator):
    def count_elements(value):
        if hasattr(value, "__dict__"):
            value = list(vars(value).values())
        return (
            sum(map(count_elements, value)) if isinstance(value, list | tuple) else np.size(value)
        )

    learner = clone(estimator)
    assert len({count_elements(learner.partial_fit(*make_block(seed))) for seed in range(6)}) == 1
