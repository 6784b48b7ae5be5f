from itertools import product

import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM
from msgspec.structs import replace

from keenwatch.learners.hmm import ExpectedCounts, deduplicate_windows, fit_baum_welch


def get_parameters(model):
    return model.start, model.transitions, model.emissions


def make_windows(n, length, symbols=7, seed=0):
    return np.random.default_rng(seed).integers(0, 3, (n, length)).cumsum(axis=1) % symbols


def fit_model(windows, weights, n_states, max_iter, tol=0, n_symbols=7):
    rng = np.random.default_rng(0)
    return fit_baum_welch(
        windows, weights, n_states, n_symbols, max_iter=max_iter, tol=tol, rng=rng
    )


def test_scores_and_counts_equal_sums_over_every_path():
    model = ExpectedCounts.draw_random(3, 7, np.random.default_rng(1)).to_model()
    windows, weights = make_windows(9, 4), np.arange(1, 10)
    expected = [np.zeros_like(part) for part in get_parameters(model)]
    likelihoods = []
    for window, weight in zip(windows, weights / weights.sum(), strict=True):
        paths = np.array(list(product(range(3), repeat=4)))
        probabilities = model.start[paths[:, 0]] * model.emissions[paths, window].prod(axis=1)
        probabilities *= model.transitions[paths[:, :-1], paths[:, 1:]].prod(axis=1)
        likelihoods.append(np.log(probabilities.sum()))
        for path, probability in zip(
            paths, weight * probabilities / probabilities.sum(), strict=True
        ):
            expected[0][path[0]] += probability
            np.add.at(expected[1], (path[:-1], path[1:]), probability)
            np.add.at(expected[2], (path, window), probability)
    counts, log_likelihood = model.compute_expected_counts(windows, weights)
    np.testing.assert_allclose(model.compute_log_likelihood(windows), likelihoods, rtol=1e-6)
    assert log_likelihood == pytest.approx(np.average(likelihoods, weights=weights))
    for actual, reference in zip(get_parameters(counts), expected, strict=True):
        np.testing.assert_allclose(actual, reference, atol=1e-6)


@pytest.mark.parametrize(("n_states", "length"), [(1, 3), (5, 6), (16, 6), (33, 6), (6, 150)])
def test_training_on_distinct_windows_agrees_with_hmmlearn_on_all(n_states, length):
    windows = make_windows(9000 // length, length)
    peer = CategoricalHMM(n_states, n_iter=5, tol=-np.inf, init_params="", implementation="scaling")
    peer.startprob_, peer.transmat_, peer.emissionprob_ = get_parameters(
        fit_model(windows, None, n_states, 0)
    )
    peer.fit(windows.reshape(-1, 1), [length] * len(windows))
    model = fit_model(*deduplicate_windows(windows), n_states, 5)
    fitted = peer.startprob_, peer.transmat_, peer.emissionprob_
    for actual, reference in zip(get_parameters(model), fitted, strict=True):
        np.testing.assert_allclose(actual, reference, atol=1e-4)
    scores = [peer.score(window[:, None]) for window in windows[:5]]
    np.testing.assert_allclose(model.compute_log_likelihood(windows[:5]), scores, rtol=1e-4)


@pytest.mark.parametrize("n_states", [3, 20, 50])
def test_scores_are_bit_identical_in_any_batch(n_states):
    windows = make_windows(1500, 6)
    model = fit_model(*deduplicate_windows(windows), n_states, 2)
    scores = model.compute_log_likelihood(windows)
    for size in (0, 1, 37, 1100):
        indices = np.random.default_rng(size).permutation(1500)[:size]
        np.testing.assert_array_equal(
            model.compute_log_likelihood(windows[indices]), scores[indices]
        )


def test_unseen_symbols_are_unlikely_but_finite_in_windows_of_any_length():
    windows = make_windows(200, 100)
    model = fit_model(*deduplicate_windows(windows), 4, 20, n_symbols=9)
    unseen = model.compute_log_likelihood(np.repeat([[8], [9], [10**12], [-1]], 100, axis=1))
    np.testing.assert_allclose(unseen, 100 * np.log(1e-8), rtol=1e-6)
    assert model.compute_log_likelihood(windows).min() > unseen.max()


def test_partitioned_counts_equal_the_mean_of_both_halves():
    model, windows = (
        ExpectedCounts.draw_random(40, 7, np.random.default_rng(1)).to_model(),
        make_windows(26, 1500),
    )
    whole, first, second = (
        model.compute_expected_counts(part, np.ones(len(part)))[0]
        for part in (windows, *np.split(windows, 2))
    )
    for actual, reference in zip(
        get_parameters(whole), get_parameters(first.interpolate(second, 0.5)), strict=True
    ):
        np.testing.assert_allclose(actual, reference, rtol=1e-5)


@pytest.mark.parametrize("n", [0, 1, 3000])
def test_deduplicate_windows_matches_numpy(n):
    windows = make_windows(n, 6)
    actual, reference = deduplicate_windows(windows), np.unique(windows, axis=0, return_counts=True)
    assert sorted(np.column_stack(actual).tolist()) == np.column_stack(reference).tolist()


def test_mismatched_parameter_shapes_are_rejected():
    model = ExpectedCounts.draw_random(3, 7, np.random.default_rng(1)).to_model()
    with pytest.raises(ValueError):
        replace(model, transitions=np.eye(40)).compute_log_likelihood(make_windows(9, 4))


def test_training_stops_at_the_tolerance():
    data = deduplicate_windows(make_windows(300, 5))
    np.testing.assert_array_equal(
        fit_model(*data, 4, 50, 100).emissions, fit_model(*data, 4, 2).emissions
    )
