"""The scaled forward-backward algorithm, over batches of equal-length windows.

Arrays are float32 of shape (n_windows, n_states), padded with unreachable states. A time step is
one matrix product and one row of emissions for each window. The product does not use BLAS, whose
rounding depends on a window's index in the batch and whose overhead is high for small matrices.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from keenwatch.arrays import Float32Array, FloatArray
from keenwatch.kernels import compile_kernel
from keenwatch.kernels.simd import (
    REGISTER_LANES,
    accumulate,
    make_constructors,
    multiply,
    multiply_add,
    store,
    sum_lanes,
)

Symbols = NDArray[np.uint32]
Windows = NDArray[np.integer]

#: The lower bound of every parameter, which gives unseen symbols a finite score. The kernels
#: multiply at most four such factors, so products stay above float32's slow denormal range.
MIN_PROBABILITY = 1e-8

_MAX_BATCH_SIZE = 128  # Windows in a batch, so that one step fits in the CPU cache.
_MAX_BATCH_CELLS = 1 << 20  # Limits the batch size further for long windows and many states.
_BLOCK_ROWS = 8  # Rows that `_multiply_matrices` processes together.

LANES = REGISTER_LANES  # So that `_BLOCK_ROWS` accumulators fit in registers.
load, broadcast = make_constructors(LANES)


class ForwardBackward:
    """An HMM's parameters in the layout that the kernels read."""

    def __init__(self, start: FloatArray, transitions: FloatArray, emissions: FloatArray) -> None:
        self.n_states = n = len(emissions)
        if start.shape != (n,) or transitions.shape != (n, n):  # The kernels check no bounds.
            raise ValueError(f"start and transitions must have {n} states, as emissions has")
        self.start = _pad_states(start[None])
        self.transitions = _pad_states(transitions)
        self.transposed = _pad_states(transitions.T)
        # The last row is for all symbols outside the alphabet.
        self.emissions = _pad_states(np.vstack([emissions.T, np.zeros(n)]))

    def compute_log_likelihood(self, windows: Windows) -> FloatArray:
        """Score each window. The result is bit-identical in any batch."""
        batch_size = self._choose_batch_size(windows)
        return _score_windows(windows, batch_size, self.start, self.transitions, self.emissions)

    def sum_expected_counts(
        self, windows: Windows, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray, float]:
        """Return weighted sums of start, transition and emission counts, and of log-likelihoods."""
        n = self.n_states
        parameters = self.start, self.transitions, self.transposed, self.emissions
        start_counts, transition_counts, emission_counts, scores = _sum_expected_counts(
            windows, weights, self._choose_batch_size(windows), *parameters
        )
        return (
            start_counts[:n] * self.start[0, :n],
            transition_counts[:n, :n] * self.transitions[:, :n],
            np.ascontiguousarray(emission_counts[:-1, :n].T),
            float((scores * weights).sum()),
        )

    def _choose_batch_size(self, windows: Windows) -> int:
        window_count, length = windows.shape
        memory_limit = _MAX_BATCH_CELLS // (length * self.start.size)
        batch_size = max(min(_MAX_BATCH_SIZE, window_count, memory_limit), 1)
        return int(batch_size + -batch_size % _BLOCK_ROWS)


def _pad_states(probabilities: FloatArray) -> Float32Array:
    rows, n = probabilities.shape
    padded: Float32Array = _allocate_aligned(1, rows, n + -n % LANES, np.dtype(np.float32))[0]
    np.maximum(probabilities, MIN_PROBABILITY, out=padded[:, :n], dtype=np.float32)
    return padded


@compile_kernel
def _allocate_aligned(steps: int, rows: int, columns: int, dtype: Any) -> NDArray[Any]:
    """Return zeros aligned to a cache line, so that no vector load crosses two lines."""
    buffer = np.zeros(steps * rows * columns + LANES, dtype)
    padding = -np.int64(buffer.ctypes.data // buffer.itemsize) % LANES
    return buffer[padding : padding + len(buffer) - LANES].reshape(steps, rows, columns)


@compile_kernel
def _score_windows(
    windows: Windows,
    batch_size: int,
    start: Float32Array,
    transitions: Float32Array,
    emissions: Float32Array,
) -> FloatArray:
    symbols = np.empty((windows.shape[1], batch_size), np.uint32)
    alpha = _allocate_aligned(2, batch_size, start.size, start.dtype)
    scales = np.empty((2, batch_size), np.float32)
    scores = np.zeros(len(windows))
    for offset in range(0, len(windows), batch_size):
        batch = slice(offset, offset + batch_size)
        _load_symbols(windows[batch], len(emissions) - 1, symbols)
        _run_forward_pass(symbols, start, transitions, emissions, alpha, scales, scores[batch])
    return scores


@compile_kernel
def _sum_expected_counts(
    windows: Windows,
    weights: FloatArray,
    batch_size: int,
    start: Float32Array,
    transitions: Float32Array,
    transposed: Float32Array,
    emissions: Float32Array,
) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
    length, n, width = windows.shape[1], len(transitions), start.size
    symbols = np.empty((length, batch_size), np.uint32)
    scales = np.empty((length, batch_size), np.float32)
    alpha = _allocate_aligned(length, batch_size, width, start.dtype)
    betas = _allocate_aligned(2, batch_size, width, start.dtype)
    beta, message = betas[0], betas[1]
    pair_sums = _allocate_aligned(1, n + -n % _BLOCK_ROWS, width, start.dtype)[0]
    sums = _allocate_aligned(1, batch_size + n + len(emissions), width, weights.dtype)[0]
    start_counts, transition_counts = sums[:batch_size], sums[batch_size : batch_size + n]
    emission_counts = sums[batch_size + n :]
    scores = np.zeros(len(windows))
    for offset in range(0, len(windows), batch_size):
        batch = slice(offset, offset + batch_size)
        _load_symbols(windows[batch], len(emissions) - 1, symbols)
        _run_forward_pass(symbols, start, transitions, emissions, alpha, scales, scores[batch])
        for state in range(0, width, LANES):
            for window in range(batch_size):
                weight = weights[offset + window] if offset + window < len(windows) else 0.0
                store(beta, window, state, broadcast(np.float32(weight)))
        for t in range(length - 1, -1, -1):
            _run_backward_step(
                beta, alpha[t], emissions, symbols[t], scales[t], emission_counts, message
            )
            if t:
                _multiply_matrices(message, transposed, beta)
                _multiply_matrices(alpha[t - 1].T, message, pair_sums)
                _add_rows(pair_sums[:n], transition_counts)
        _add_rows(message, start_counts)
    return start_counts.sum(axis=0), transition_counts, emission_counts, scores


@compile_kernel
def _add_rows(rows: Float32Array, sums: FloatArray) -> None:
    for i in range(len(rows)):
        for state in range(0, rows.shape[1], LANES):
            accumulate(sums, i, state, load(rows, i, state))


@compile_kernel
def _load_symbols(windows: Windows, unseen_symbol: int, symbols: Symbols) -> None:
    """Transpose `windows` into `symbols`. The last window also fills any remaining columns."""
    for window in range(symbols.shape[1]):
        for t in range(len(symbols)):
            symbol = windows[min(window, len(windows) - 1), t]
            symbols[t, window] = symbol if 0 <= symbol < unseen_symbol else unseen_symbol


@compile_kernel
def _run_forward_pass(
    symbols: Symbols,
    start: Float32Array,
    transitions: Float32Array,
    emissions: Float32Array,
    alpha: Float32Array,
    scales: Float32Array,
    scores: FloatArray,
) -> None:
    """Add the log-likelihoods to `scores`. `alpha` and `scales` are ring buffers of time steps."""
    length, batch_size = symbols.shape
    scale_products = np.ones(batch_size)
    for t in range(length):
        slot = t % len(alpha)
        if t:
            _multiply_matrices(alpha[slot - 1], transitions, alpha[slot])
        else:
            for state in range(0, start.size, LANES):
                for window in range(batch_size):
                    store(alpha[0], window, state, load(start, 0, state))
        _apply_emissions(alpha[slot], emissions, symbols[t], scales[slot])
        for window in range(batch_size):
            scale_products[window] *= scales[slot, window]
        if t % 32 == 31 or t == length - 1:  # MIN_PROBABILITY ** -32 fits in a float64.
            for window in range(len(scores)):
                scores[window] -= np.log(scale_products[window])
                scale_products[window] = 1


@compile_kernel
def _apply_emissions(
    alpha: Float32Array, emissions: Float32Array, symbols: Symbols, scales: Float32Array
) -> None:
    """Condition `alpha` on each window's symbol, and write 1 / its probability to `scales`."""
    for window in range(len(alpha)):
        probability = multiply(load(alpha, window, 0), load(emissions, symbols[window], 0))
        for state in range(LANES, alpha.shape[1], LANES):
            emission = load(emissions, symbols[window], state)
            probability = multiply_add(probability, load(alpha, window, state), emission)
        scales[window] = sum_lanes(probability)
    for window in range(len(alpha)):
        scales[window] = np.float32(1) / scales[window]
    for state in range(0, alpha.shape[1], LANES):
        for window in range(len(alpha)):
            evidence = multiply(load(emissions, symbols[window], state), broadcast(scales[window]))
            store(alpha, window, state, multiply(load(alpha, window, state), evidence))


@compile_kernel
def _run_backward_step(
    beta: Float32Array,
    alpha: Float32Array,
    emissions: Float32Array,
    symbols: Symbols,
    scales: Float32Array,
    emission_counts: FloatArray,
    message: Float32Array,
) -> None:
    """Add one step's emission counts, and set `message` to `beta` times the scaled emissions."""
    for state in range(0, alpha.shape[1], LANES):
        for window in range(len(alpha)):
            backward = load(beta, window, state)
            accumulate(
                emission_counts,
                symbols[window],
                state,
                multiply(load(alpha, window, state), backward),
            )
            evidence = multiply(load(emissions, symbols[window], state), broadcast(scales[window]))
            store(message, window, state, multiply(backward, evidence))


@compile_kernel
def _multiply_matrices(left: Float32Array, right: Float32Array, out: Float32Array) -> None:
    """Set `out` to `left[:, : len(right)] @ right`. Eight accumulators hide the FMA latency."""
    for j in range(0, out.shape[1], LANES):
        for i in range(0, len(out), _BLOCK_ROWS):
            a = b = c = d = e = f = g = h = broadcast(np.float32(0))
            block = left[i : i + _BLOCK_ROWS]
            for k in range(len(right)):
                row = load(right, k, j)
                a = multiply_add(a, broadcast(block[0, k]), row)
                b = multiply_add(b, broadcast(block[1, k]), row)
                c = multiply_add(c, broadcast(block[2, k]), row)
                d = multiply_add(d, broadcast(block[3, k]), row)
                e = multiply_add(e, broadcast(block[4, k]), row)
                f = multiply_add(f, broadcast(block[5, k]), row)
                g = multiply_add(g, broadcast(block[6, k]), row)
                h = multiply_add(h, broadcast(block[7, k]), row)
            for row_offset, sums in enumerate((a, b, c, d, e, f, g, h)):
                store(out, i + row_offset, j, sums)
