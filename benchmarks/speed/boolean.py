"""Boolean combination of two classifiers, compared with Algorithm 1 in plain NumPy."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import ConvexHull

import keenwatch
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.timing import Comparison, measure_call, require_agreement

ITEM_COUNT = 2000


def generate_scores(item_count: int, column_count: int = 2) -> tuple[np.ndarray, np.ndarray]:
    """Return correlated scores and labels. All scores are distinct, so each is a threshold."""
    rng = np.random.default_rng(0)
    y = rng.random(item_count) < 0.3
    return rng.normal(size=(item_count, column_count)) + rng.normal(y, 0.5)[:, None], y


def compare_combination(_: Inputs) -> Iterator[Comparison]:
    scores, y = generate_scores(ITEM_COUNT)
    keenwatch_cost, combiner = measure_call(keenwatch.BooleanCombiner().fit, scores, y, repeats=20)
    peer_cost, auch = measure_call(run_algorithm_1, scores, y)
    workload = f"two classifiers, every threshold, {ITEM_COUNT:,} items"
    require_agreement(workload, abs(combiner.auch_ - auch) < 1e-12)
    yield Comparison(workload, "Algorithm 1 in NumPy", keenwatch_cost, peer_cost, 1000)


def run_algorithm_1(scores: np.ndarray, y: np.ndarray) -> float:
    """Return the AUCH of ten Boolean functions over all threshold pairs."""
    first, second = (s[:, None] >= np.append(np.unique(s), np.inf) for s in scores.T)
    attack_count, normal_count = y.sum(), (~y).sum()
    best = np.zeros(
        normal_count + 1, np.uint16
    )  # The most detections at each count of false alarms.
    classes = [(first[part], second[part], ~second[part]) for part in (~y, y)]
    for threshold in range(first.shape[1]):
        fp, tp = (_count_alarms(a[:, [threshold]], b, not_b) for a, b, not_b in classes)
        np.maximum.at(best, fp, tp)
    points = np.c_[np.arange(normal_count + 1) / normal_count, best / attack_count]
    return ConvexHull(np.vstack([points, [0, 0], [1, 0]])).volume


def _count_alarms(a: np.ndarray, b: np.ndarray, not_b: np.ndarray) -> np.ndarray:
    """Five of the functions are the negations of the others, so they are not built."""
    pairs = [(np.bitwise_and, x, z) for x in (a, ~a) for z in (b, not_b)] + [(np.bitwise_xor, a, b)]
    counts = [f(x.view(np.uint8), z.view(np.uint8)).sum(0, np.uint16) for f, x, z in pairs]
    return np.concatenate([*counts, *(len(a) - count for count in counts)])
