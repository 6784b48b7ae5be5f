from dataclasses import astuple

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV

from keenwatch.estimators.hmm import HMM
from keenwatch.estimators.hmm_pool import HMMPool
from keenwatch.fusion.roc import compute_area, compute_hull


def make_windows(n, seed, length=4):
    """Steps of one or two around a ring of eight symbols."""
    rng = np.random.default_rng(seed)
    return (rng.integers(0, 8, (n, 1)) + rng.integers(1, 3, (n, length)).cumsum(axis=1)) % 8


def make_labelled_windows(seed):
    noise = np.random.default_rng(seed).integers(0, 8, (100, 4))
    return np.vstack([make_windows(300, seed), noise]), np.arange(400) >= 300


def test_no_tolerance_runs_every_iteration():
    assert HMM(2, 300, 0, random_state=0).fit(make_windows(50, 0)).n_iter_ == 300
    assert HMM(2, 300, 0.01, random_state=0).fit(make_windows(50, 0)).n_iter_ < 100


def test_results_do_not_depend_on_the_threads():
    windows = make_windows(6000, 0, length=16)
    one, three = (HMM(20, 2, n_jobs=n, random_state=0).fit(windows) for n in (1, 3))
    np.testing.assert_array_equal(one.score_samples(windows), three.score_samples(windows))
    one, three = (HMMPool([3], n_jobs=n, random_state=0).fit(windows[:99]) for n in (1, 3))
    np.testing.assert_array_equal(one.transform(windows), three.transform(windows))


def test_held_out_windows_stop_overfitting():
    few, test_windows = make_windows(25, 0), make_windows(500, 2)
    stopped = HMM(30, random_state=0).fit(few, held_out=make_windows(50, 1))
    assert stopped.score(test_windows) > HMM(30, random_state=0).fit(few).score(test_windows) + 1


@pytest.mark.parametrize("length", [1, 4])
def test_the_online_update_is_a_batch_step_on_each_window_in_turn(length):
    hmm = HMM(4, 2, update="online", learning_rate=0.05, random_state=0).fit(
        make_windows(99, 0, length)
    )
    counts, block = hmm.counts_, make_windows(60, 1, length)
    for window in block:
        counts = counts.interpolate(
            counts.to_model().compute_expected_counts(window[None], np.ones(1))[0], 0.05
        )
    for actual, expected in zip(
        astuple(hmm.partial_fit(block).counts_), astuple(counts), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_incremental_blocks_come_close_to_one_batch():
    blocks, test_windows = [make_windows(200, seed) for seed in range(5)], make_windows(1000, 9)
    hmm = HMM(16, random_state=0)
    scores = [hmm.partial_fit(block).score(test_windows) for block in blocks]
    assert scores[-1] > scores[0]
    batch = HMM(16, random_state=0).fit(np.vstack(blocks))
    assert scores[-1] == pytest.approx(batch.score(test_windows), abs=0.1)


@pytest.mark.parametrize("update", ["incremental", "online"])
def test_a_block_of_new_symbols_is_learned_and_the_old_are_remembered(update):
    old, new = make_windows(300, 0), make_windows(100, 1) + 8
    hmm = HMM(16, update=update, random_state=0).fit(old)
    assert hmm.score(new) < -70
    hmm.partial_fit(new)
    assert min(hmm.score(old), hmm.score(new)) > -15


def test_scikit_learn_cross_validates_sizes_and_restarts():
    grid = {"n_states": [1, 12], "random_state": [0, 1]}
    assert GridSearchCV(HMM(), grid, cv=3).fit(make_windows(300, 0)).best_params_["n_states"] == 12


def test_a_pool_takes_the_restarts_that_do_best_on_validation():
    (X, y), (test_windows, test_labels) = make_labelled_windows(1), make_labelled_windows(2)
    by_likelihood = HMMPool((3, 12), random_state=0).fit(make_windows(200, 0))
    by_auch = HMMPool((3, 12), random_state=0).fit(make_windows(200, 0), validation=(X, y))
    areas = np.array(
        [
            [compute_area(*compute_hull(s, y)) for s in p.transform(X).T]
            for p in (by_likelihood, by_auch)
        ]
    )
    assert (areas[1] >= areas[0]).all()
    assert (areas[1] > areas[0]).any()
    by_auch.partial_fit(make_windows(200, 3))
    assert [len(member.start) for member in by_auch.members_] == [3, 12] * 2
    assert roc_auc_score(test_labels, by_auch.transform(test_windows)[:, -1]) > 0.95


@pytest.mark.parametrize(
    ("estimator", "X", "message"),
    [
        (HMM(), [[0.5, 1]], "symbols"),
        (HMM(), [[10**9, 1]], "symbols"),
        (HMM(0), [[0, 1]], "n_states"),
        (HMM(update="batch"), [[0, 1]], "update"),
        (HMM(learning_rate=2), [[0, 1]], "learning_rate"),
        (HMMPool(), [[0, 1]] * 3, "folds"),
    ],
)
def test_invalid_arguments_are_rejected(estimator, X, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X)
