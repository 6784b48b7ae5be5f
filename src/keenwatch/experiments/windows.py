"""The data of the Boolean-combination paper: blocks of normal windows, and two labelled sets."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.optimize import brentq
from scipy.special import entr, softmax

from keenwatch.arrays import BoolArray, FloatArray, IndexArray
from keenwatch.experiments.errors import DatasetNotFoundError
from keenwatch.readers import read

Windows = IndexArray

WINDOW_LENGTH = 4
_NORMAL_PER_ANOMALY = 4
_NORMAL_WINDOW_COUNT = 1_000_000
_MISSING = (
    "UNM's sendmail traces are not in this directory; put the .int files of "
    "https://www.cs.unm.edu/~immsec/data/synth-sm.html in its normal/ and intrusion/, or "
    "leave out --data to run the synthetic half alone"
)


class Labelled(NamedTuple):
    windows: Windows
    anomalous: BoolArray


@dataclass(frozen=True)
class Problem:
    """One replication's data, with symbols numbered from 0."""

    blocks: list[Windows]
    validation: Labelled
    test: Labelled
    n_symbols: int


def generate_transitions(n_symbols: int, cre: float, rng: np.random.Generator) -> FloatArray:
    """Random transitions, sharpened until their conditional relative entropy is `cre`."""
    logits = rng.normal(size=(n_symbols, n_symbols))

    def compute_entropy_error(inverse_temperature: float) -> float:
        transitions = softmax(inverse_temperature * logits, axis=1)
        entropy = _compute_steady_state(transitions) @ entr(transitions).sum(axis=1)
        return float(entropy / np.log(n_symbols)) - cre

    return np.asarray(softmax(brentq(compute_entropy_error, 0, 20) * logits, axis=1))


def generate_problem(n_blocks: int, rng: np.random.Generator) -> Problem:
    """50 symbols with CRE 0.4. An anomaly is a normal window with one symbol redrawn."""
    transitions = generate_transitions(50, 0.4, rng)
    normal = np.empty((_NORMAL_WINDOW_COUNT, WINDOW_LENGTH), np.int64)
    normal[:, 0] = rng.choice(50, _NORMAL_WINDOW_COUNT, p=_compute_steady_state(transitions))
    for t in range(1, WINDOW_LENGTH):
        for symbol, row in enumerate(transitions):
            rows = np.flatnonzero(normal[:, t - 1] == symbol)
            normal[rows, t] = rng.choice(50, len(rows), p=row)
    altered = normal[-10_000:].copy()
    indices = np.arange(len(altered)), rng.integers(WINDOW_LENGTH, size=len(altered))
    altered[indices] = rng.integers(50, size=len(altered))
    anomalies = _find_unseen_windows(altered, normal)
    return _draw_problem(normal, anomalies, [500] * n_blocks, 2000, 5000, rng)


def load_sendmail(data: Path) -> tuple[Windows, Windows]:
    """Return UNM sendmail's normal windows, and the intrusion windows that are not among them."""
    directory = data / "unm" / "sendmail"
    if not ((directory / "normal").is_dir() and (directory / "intrusion").is_dir()):
        raise DatasetNotFoundError(_MISSING, str(directory))
    symbol_ids: dict[str, int] = {}

    def read_windows(part: str) -> Windows:
        batches = (batch.rows["calls"].to_list() for batch in read(directory / part))
        traces = ([symbol_ids.setdefault(c, len(symbol_ids)) for c in t] for t in chain(*batches))
        long_traces = (trace for trace in traces if len(trace) >= WINDOW_LENGTH)
        return np.vstack([sliding_window_view(trace, WINDOW_LENGTH) for trace in long_traces])

    normal = read_windows("normal")
    return normal, _find_unseen_windows(read_windows("intrusion"), normal)


def sample_problem(
    normal: Windows, anomalies: Windows, n_blocks: int, rng: np.random.Generator
) -> Problem:
    """A replication on real traces, at the paper's sizes for sendmail."""
    return _draw_problem(normal, anomalies, [100] * n_blocks, 450, 450, rng)


def _draw_problem(
    normal: Windows,
    anomalies: Windows,
    block_sizes: list[int],
    n_validation: int,
    n_test: int,
    rng: np.random.Generator,
) -> Problem:
    """Normal windows recur as often as they do in the traces. No anomaly is in both sets."""

    def draw_labelled_set(size: int, set_anomalies: Windows) -> Labelled:
        anomaly_count = size // (1 + _NORMAL_PER_ANOMALY)
        repeated = np.resize(set_anomalies, (anomaly_count, WINDOW_LENGTH))
        windows = np.vstack([repeated, rng.choice(normal, size - anomaly_count)])
        order = rng.permutation(size)
        return Labelled(windows[order], order < anomaly_count)

    validation_anomalies, test_anomalies = np.array_split(rng.permutation(anomalies), 2)
    return Problem(
        validation=draw_labelled_set(n_validation, validation_anomalies),
        test=draw_labelled_set(n_test, test_anomalies),
        blocks=[rng.choice(normal, size) for size in block_sizes],
        n_symbols=int(max(normal.max(), anomalies.max())) + 1,
    )


def _find_unseen_windows(windows: Windows, normal: Windows) -> Windows:
    """Return the distinct rows of `windows` that do not occur in `normal`."""
    shape = (int(max(windows.max(), normal.max())) + 1,) * WINDOW_LENGTH
    codes = [np.ravel_multi_index(tuple(rows.T), shape) for rows in (windows, normal)]
    return np.column_stack(np.unravel_index(np.setdiff1d(*codes), shape))


def _compute_steady_state(transitions: FloatArray) -> FloatArray:
    return np.asarray(np.linalg.matrix_power(transitions, 1024).mean(axis=0))
