"""Boolean combination of classifiers' scores."""

import math
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from keenwatch.fusion import roc
from keenwatch.fusion.boolean import EMPTY_COMBINATION, ValidationSet
from keenwatch.fusion.combination import Combination
from keenwatch.fusion.pruning import update_idle_counts
from keenwatch.fusion.search import search_combination

HeldOut = tuple[ArrayLike, ArrayLike] | None


class BooleanCombiner(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Fusion of classifiers in ROC space, by Boolean functions of their thresholded scores.

    `X` has one column of crisp or soft scores for each classifier. The greater label is the attack.

    Parameters
    ----------
    tol : float, optional
        The minimum gain for BC_search to select a column. None combines all, by Algorithm 1.
    criterion : {"auch", "partial_auch", "detection"}
        What BC_search maximises: the AUCH, the AUCH up to `max_fpr`, or detection at `max_fpr`.
    max_fpr : float
        The false positive rate for `criterion`.
    lifetime : float
        A column unselected in this many consecutive calls of `fit` and `add` is never read again.
    negations : bool
        Whether to use all ten Boolean functions, or only AND and OR.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The normal label and the attack label.
    combination_ : Combination
        The ROC convex hull, with a rule at each vertex.
    vertex_ : int
        The index of the operating point in `combination_`.
    auch_ : float
        The area under the hull, on the fitted items.
    members_ : ndarray of shape (n_members,)
        The columns that some rule reads.
    pool_, idle_ : ndarray of shape (n_unpruned,)
        The unpruned columns, and the consecutive calls in which each was unselected.

    References
    ----------
    Khreich, Granger, Miri and Sabourin, "Incremental Boolean Combination of Classifiers".

    Examples
    --------
    >>> scores = [[0.1, 0], [0.3, 0], [0.2, 1], [0.9, 0], [0.8, 1]]
    >>> combiner = BooleanCombiner().fit(scores, [0, 0, 1, 1, 1])
    >>> combiner.auch_
    1.0
    >>> combiner.operate_within(false_alarm_rate=0.01).rule()
    '(x0 > 0.55) or (x1 > 0.5)'
    """

    def __init__(
        self,
        tol: float | None = None,
        *,
        criterion: Literal["auch", "partial_auch", "detection"] = "auch",
        max_fpr: float = 0.1,
        lifetime: float = math.inf,
        negations: bool = True,
    ) -> None:
        self.tol = tol
        self.criterion = criterion
        self.max_fpr = max_fpr
        self.lifetime = lifetime
        self.negations = negations

    def fit(self, X: ArrayLike, y: ArrayLike, *, held_out: HeldOut = None) -> Self:
        """Fit the hull, and operate at minimum error. `held_out` is `(X, y)` for early stopping."""
        scores, labels = self._validate_labelled_data(X, y)
        self.pool_: NDArray[np.int64] = np.arange(0)
        self.idle_: NDArray[np.integer] = np.arange(0)
        return self._fuse(EMPTY_COMBINATION, 0, scores, labels, held_out)

    def add(self, X: ArrayLike, y: ArrayLike, *, held_out: HeldOut = None) -> Self:
        """Take in new classifiers, whose columns follow all the earlier ones in `X`.

        Algorithm 1 combines them with the stored hull, and BC_search selects again from the pool.
        The items need not be those of earlier calls. The operating point is reset, as by `fit`.
        """
        check_is_fitted(self)
        old_count = self.n_features_in_
        if np.ndim(X) != 2 or np.shape(X)[1] < old_count:
            raise ValueError(f"X must begin with the {old_count} earlier columns")
        return self._fuse(
            self.combination_, old_count, *self._validate_labelled_data(X, y), held_out
        )

    def operate_within(self, false_alarm_rate: float) -> Self:
        """Select the vertex of highest detection rate that does not exceed `false_alarm_rate`."""
        check_is_fitted(self)
        check_scalar(false_alarm_rate, "false_alarm_rate", Real, min_val=0, max_val=1)
        self.vertex_ = self.combination_.find_vertex_within(false_alarm_rate)
        return self

    def operate_at_costs(self, false_alarm: float, miss: float, prior: float) -> Self:
        """Select the vertex of least expected cost. `prior` is the probability of an attack."""
        check_is_fitted(self)
        check_scalar(min(false_alarm, miss), "a cost", Real, min_val=0)
        check_scalar(prior, "prior", Real, min_val=0, max_val=1)
        self.vertex_ = self.combination_.find_min_cost_vertex(false_alarm, miss, prior)
        return self

    def rule(self) -> str:
        """Return the operating point's rule as a Boolean expression over the column names."""
        check_is_fitted(self)
        default_names = [f"x{column}" for column in range(self.n_features_in_)]
        return self.combination_.format_rule(
            self.vertex_, getattr(self, "feature_names_in_", default_names)
        )

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return each item's label under the operating point's rule."""
        fired = self.decision_function(X) > 0
        return np.where(fired, self.classes_[1:], self.classes_[:1])

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return a score that is positive where the rule fires, and higher for earlier vertices."""
        check_is_fitted(self)
        responses = self.combination_.compute_responses(validate_data(self, X, reset=False))
        relative_rank: NDArray[np.float64] = responses.argmax(axis=1) / responses.shape[1]
        return responses[:, self.vertex_] - relative_rank

    def _validate_labelled_data(
        self, X: ArrayLike, y: ArrayLike
    ) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        scores, labels = validate_data(self, X, y)
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        if (class_count := len(self.classes_)) != 2:
            raise ValueError(
                f"Only binary classification is supported; y has {class_count} class(es)"
            )
        return scores, labels == self.classes_[1]

    def _fuse(
        self,
        stored: Combination,
        old_count: int,
        scores: NDArray[np.float64],
        y: NDArray[np.bool_],
        held_out: HeldOut,
    ) -> Self:
        check_scalar(self.lifetime, "lifetime", Real, min_val=1)
        new_columns = np.arange(old_count, scores.shape[1])
        pool = np.append(self.pool_, new_columns)
        idle = np.append(self.idle_, np.zeros_like(new_columns))
        if self.tol is not None:
            combination = self._search(pool, scores, y, held_out)
        elif held_out is not None or self.criterion != "auch":
            raise ValueError("held_out and criterion apply to BC_search, which needs a tol")
        elif not len(new_columns):
            raise ValueError("X has no new column to combine")
        else:
            combination = ValidationSet(scores, y, negations=self.negations).combine(
                new_columns, stored
            )
        self.combination_, self.members_ = combination, combination.used_columns
        self.auch_ = combination.auch
        idle_counts, keep = update_idle_counts(idle, np.isin(pool, self.members_), self.lifetime)
        self.pool_, self.idle_ = pool[keep], idle_counts[keep]
        return self.operate_at_costs(1, 1, float(y.mean()))

    def _search(
        self,
        pool: NDArray[np.int64],
        scores: NDArray[np.float64],
        y: NDArray[np.bool_],
        held_out: HeldOut,
    ) -> Combination:
        tol = check_scalar(self.tol, "tol", Real, min_val=0)
        check_scalar(
            self.max_fpr, "max_fpr", Real, min_val=0, max_val=1, include_boundaries="right"
        )
        criteria = {
            "auch": roc.compute_area,
            "partial_auch": roc.make_partial_area_criterion(self.max_fpr),
            "detection": roc.make_detection_criterion(self.max_fpr),
        }
        if self.criterion not in criteria:
            raise ValueError(f"criterion must be one of {', '.join(criteria)}")
        pool_held_out = None
        if held_out is not None:
            held_out_scores, labels = validate_data(self, *held_out, reset=False)
            pool_held_out = held_out_scores[:, pool], labels == self.classes_[1]
        combination = search_combination(
            scores[:, pool],
            y,
            tol=tol,
            criterion=criteria[self.criterion],
            held_out=pool_held_out,
            negations=self.negations,
        )
        return replace(combination, columns=pool[combination.columns])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
