"""On-line Baum-Welch (Mizuno et al., 2000): one pass, with re-estimation after each window."""

import numpy as np

from keenwatch.arrays import FloatArray
from keenwatch.kernels import compile_kernel
from keenwatch.learners.forward_backward import MIN_PROBABILITY, Windows
from keenwatch.learners.hmm import ExpectedCounts

_MIN_COUNT = 1e-30  # Counts decay no further, which avoids slow denormal numbers.


def update_online(counts: ExpectedCounts, windows: Windows, rate: float) -> ExpectedCounts:
    """Move `counts` toward the expected counts of each window in turn, by `rate`."""
    if windows.min() < 0 or windows.max() >= counts.emissions.shape[1]:
        raise ValueError(f"symbols must be between 0 and {counts.emissions.shape[1] - 1}")
    start_counts, transition_counts = counts.start + _MIN_COUNT, counts.transitions + _MIN_COUNT
    emission_counts = np.ascontiguousarray(counts.emissions.T) + _MIN_COUNT
    _update_counts(start_counts, transition_counts, emission_counts, windows, float(rate))
    return ExpectedCounts(start_counts, transition_counts, emission_counts.T.copy())


@compile_kernel
def _update_counts(
    start_counts: FloatArray,
    transition_counts: FloatArray,
    emission_counts: FloatArray,
    windows: Windows,
    rate: float,
) -> None:
    """Each window updates the model for the next, so windows cannot share a matrix product."""
    length, n_states = windows.shape[1], len(start_counts)
    alpha, message = np.empty((length, n_states)), np.empty((length, n_states))
    transitions, ones = np.empty((n_states, n_states)), np.ones(n_states)
    for window in windows:
        transition_totals = transition_counts @ ones
        emission_totals = np.ones(len(emission_counts)) @ emission_counts
        for i in range(n_states):
            inverse_total = 1 / transition_totals[i]
            for j in range(n_states):
                transitions[i, j] = max(transition_counts[i, j] * inverse_total, MIN_PROBABILITY)

        start = np.maximum(start_counts / start_counts.sum(), MIN_PROBABILITY)
        for t, symbol in enumerate(window):
            predicted = alpha[t - 1] @ transitions if t else start
            emission = np.maximum(emission_counts[symbol] / emission_totals, MIN_PROBABILITY)
            scale = 1 / (predicted @ emission)
            for i in range(n_states):
                message[t, i] = emission[i] * scale
                alpha[t, i] = predicted[i] * message[t, i]

        for counts in (start_counts, transition_counts.ravel(), emission_counts.ravel()):
            for i in range(len(counts)):
                counts[i] = (1 - rate) * counts[i] + _MIN_COUNT
        for t in range(length - 1, -1, -1):
            beta = transitions @ message[t + 1] if t < length - 1 else ones
            for i in range(n_states):
                message[t, i] *= beta[i]
                emission_counts[window[t], i] += rate * alpha[t, i] * beta[i]
        start_counts += rate * alpha[0] * beta
        pair_sums = alpha[:-1].T @ message[1:]
        for i in range(n_states):
            for j in range(n_states):
                transition_counts[i, j] += rate * pair_sums[i, j] * transitions[i, j]
