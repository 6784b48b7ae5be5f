"""ROC curves, their convex hulls, and selection criteria.

A higher score is more suspicious, and `y` is true for attacks. A curve is two ascending arrays,
the false positive rates and the true positive rates, from (0, 0) to (1, 1).
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from keenwatch.arrays import BoolArray, FloatArray, IndexArray
from keenwatch.kernels import compile_kernel

Criterion = Callable[[FloatArray, FloatArray], float]


def compute_curve(scores: NDArray[np.number], y: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Return the ROC curve, with a point for each distinct score."""
    fp, tp = _count_positives(scores, y)
    return fp / fp[-1], tp / tp[-1]


def compute_hull(scores: NDArray[np.number], y: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Return the convex hull of the ROC curve."""
    fp, tp = _count_positives(scores, y)
    vertices = find_hull_vertices(fp, tp)
    return fp[vertices] / fp[-1], tp[vertices] / tp[-1]


def find_hull_vertices(fp: IndexArray, tp: IndexArray) -> IndexArray:
    """Return the indices of the upper hull's vertices, left to right; the first of any duplicates.

    The points are integer counts, so the collinearity test is exact.
    """
    return _build_upper_hull(fp, tp, np.lexsort((tp, fp)))


def compute_area(fpr: FloatArray, tpr: FloatArray) -> float:
    """Return the area under a curve. For a hull, that is the AUCH."""
    return float(np.trapezoid(tpr, fpr))


def make_partial_area_criterion(false_alarm_rate: float) -> Criterion:
    """Return the criterion: mean true positive rate from 0 to `false_alarm_rate`."""

    def compute_partial_area(fpr: FloatArray, tpr: FloatArray) -> float:
        within = fpr <= false_alarm_rate
        last_tpr = np.interp(false_alarm_rate, fpr, tpr)
        truncated = np.append(fpr[within], false_alarm_rate), np.append(tpr[within], last_tpr)
        return compute_area(*truncated) / false_alarm_rate

    return compute_partial_area


def make_detection_criterion(false_alarm_rate: float) -> Criterion:
    """Return the criterion: interpolated true positive rate at `false_alarm_rate`."""
    return lambda fpr, tpr: float(np.interp(false_alarm_rate, fpr, tpr))


def _count_positives(scores: NDArray[np.number], y: BoolArray) -> tuple[IndexArray, IndexArray]:
    values, inverse = np.unique(scores, return_inverse=True)
    ranks = len(values) - inverse
    fp, tp = (np.bincount(ranks[y == c], minlength=len(values) + 1).cumsum() for c in (0, 1))
    return fp, tp


@compile_kernel
def _build_upper_hull(x: IndexArray, y: IndexArray, order: IndexArray) -> IndexArray:
    """Andrew's monotone chain."""
    stack = np.empty_like(order)
    size = 0
    for c in order:
        if size and x[c] == x[stack[size - 1]] and y[c] == y[stack[size - 1]]:
            continue
        while size > 1:
            a, b = stack[size - 2], stack[size - 1]
            if (x[b] - x[a]) * (y[c] - y[a]) < (y[b] - y[a]) * (x[c] - x[a]):
                break
            size -= 1
        stack[size] = c
        size += 1
    return stack[:size]
