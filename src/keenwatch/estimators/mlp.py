"""The hybrid paper's weak learner."""

import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.neural_network import MLPClassifier
from sklearn.utils import check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from keenwatch.arrays import FloatArray, IndexArray


class WeakMLP(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A perceptron with one hidden layer, weakened by early stopping. It needs scaled features.

    Parameters
    ----------
    n_hidden : int
        The number of hidden tanh units.
    error_goal : float
        Training stops after the first epoch whose mean squared error is at most this.
    max_iter : int
        The maximum number of epochs.
    random_state : int, optional
        The seed.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    network_ : MLPClassifier
        The fitted network.
    error_, n_iter_ : float, int
        The final mean squared error over items and outputs, and the number of epochs.

    References
    ----------
    Rasoulifard, Ghaemi Bafghi and Kahani, "Incremental Hybrid Intrusion Detection Using Ensemble
    of Weak Classifiers", which gives the defaults of `n_hidden` and `error_goal`.

    Examples
    --------
    >>> mlp = WeakMLP(random_state=0).fit([[-1.0], [1.0]], ["low", "high"])
    >>> mlp.error_ <= 0.02, mlp.predict([[0.8]]).tolist()
    (True, ['high'])
    """

    def __init__(
        self,
        n_hidden: int = 41,
        error_goal: float = 0.02,
        *,
        max_iter: int = 50,
        random_state: int | None = None,
    ) -> None:
        self.n_hidden = n_hidden
        self.error_goal = error_goal
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train a new network on `X` and `y`."""
        check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        points, labels = validate_data(self, X, y)
        check_classification_targets(labels)
        self.classes_: NDArray[Any] = np.unique(labels)
        if len(self.classes_) == 1:
            raise ValueError("an MLP cannot learn from one class")
        targets = labels[:, None] == self.classes_
        self.network_ = MLPClassifier(
            (self.n_hidden,), "tanh", learning_rate_init=0.01, random_state=self.random_state
        )
        self.n_iter_, self.error_ = 0, np.inf
        while self.error_ > self.error_goal and self.n_iter_ < self.max_iter:
            self._run_epoch(points, targets.argmax(axis=1))
            self.error_ = float(np.mean((self.network_.predict_proba(points) - targets) ** 2))
            self.n_iter_ += 1
        return self

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Return the outputs, of shape (n_samples, n_classes)."""
        check_is_fitted(self)
        return np.asarray(self.network_.predict_proba(validate_data(self, X, reset=False)))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The class with the highest output."""
        winners = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[winners])

    def _run_epoch(self, points: FloatArray, class_indices: IndexArray) -> None:
        """scikit-learn turns Ctrl-C into a warning, and the next pass would begin regardless."""
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Training interrupted")
            try:
                self.network_.partial_fit(
                    points, class_indices, classes=np.arange(len(self.classes_))
                )
            except UserWarning as warning:
                raise warning.__context__ or warning from None
