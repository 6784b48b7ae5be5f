"""BC_search: Algorithm 2 of Khreich, Granger, Miri and Sabourin."""

import numpy as np
from numpy.typing import NDArray

from keenwatch.arrays import BoolArray, FloatArray
from keenwatch.fusion.boolean import ValidationSet
from keenwatch.fusion.combination import Combination
from keenwatch.fusion.errors import SingleClassError
from keenwatch.fusion.roc import Criterion, compute_area, compute_curve, compute_hull


def search_combination(
    scores: NDArray[np.floating],
    y: BoolArray,
    *,
    tol: float,
    criterion: Criterion = compute_area,
    held_out: tuple[NDArray[np.floating], BoolArray] | None = None,
    negations: bool = True,
    first: int | None = None,
) -> Combination:
    """Select columns greedily while `criterion` improves by more than `tol`.

    The search starts from column `first`, by default the best one. Any column improves the hull on
    the items that set its thresholds. So with `held_out` scores and labels, it must also improve
    by `tol` on those, ranked by `Combination.find_first_vertex`.
    """
    validation = ValidationSet(scores, y, negations=negations)
    if held_out is not None and len(np.unique(held_out[1])) != 2:
        raise SingleClassError(subset="held-out")

    def compute_fitted_criterion(combination: Combination) -> float:
        return criterion(combination.fpr, combination.tpr)

    def compute_criteria(combination: Combination) -> FloatArray:
        if held_out is None:
            return np.array([compute_fitted_criterion(combination)])
        curve = compute_curve(-combination.find_first_vertex(held_out[0]), held_out[1])
        return np.array([compute_fitted_criterion(combination), criterion(*curve)])

    column_criteria = [
        criterion(*compute_hull(column, validation.y)) for column in validation.scores.T
    ]
    candidates = sorted(range(len(column_criteria)), key=lambda column: -column_criteria[column])
    best = validation.combine([candidates[0] if first is None else first])
    while candidates := [column for column in candidates if column != best.columns[-1]]:
        extended = max(validation.iter_extensions(best, candidates), key=compute_fitted_criterion)
        if (compute_criteria(extended) <= compute_criteria(best) + tol).any():
            break
        best = extended
    return best
