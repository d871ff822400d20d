"""The estimator of classes and grades."""

import copy
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from tfp_banana.data import tables, text
from tfp_banana.data.columns import Column
from tfp_banana.data.groups import Groups
from tfp_banana.estimators.base import Estimator, as_column, matched
from tfp_banana.knowledge import Knowledge
from tfp_banana.likelihoods import Ordinal
from tfp_banana.model import BayesianModel


class BayesianClassifier(ClassifierMixin, Estimator):
    """A Bayesian neural network for a table whose labels are classes, as numbers or text.

    Args:
        knowledge: A piece of `tfp_banana.knowledge`, or a list. It is enforced. With two classes it speaks of the
            probability of `pos_label`, and with more it needs `output=`, the place of a class in `classes_`.
        likelihood: `likelihoods.Ordinal(levels)` for classes that have an order, or a Keras cross-entropy of logits.
        guarantee: Builds `Monotone` and `Order` into the network, so that they hold for every input.
        random_state: Fixes every random choice.
        hidden: The number of hidden units: by default 32, or 64 beyond 2,000 rows.
        inputs: The columns that the network sees, by name, by place in `X` or as a mask. By default all but those that
            the likelihood reads. It never sees a column of `groups`.
        categorical: Further columns whose values are categories, given in the same way.
        groups: A column, or a list of them, that says which group each row is in. Each group gets an effect, from a
            Gaussian whose spread is inferred. `{"subject": ["days"]}` also gives each a slope. A category with over 30
            levels is treated so without being named.
        treatment: A column whose main effect is not shrunk towards zero, as `contrast` needs it.
        pos_label: Which of two classes the knowledge and `model_` speak of. By default the last in sorted order.
        callbacks: More of `tfp_banana.callbacks`, such as another inference method. Each fit takes copies.
        verbose: As in `fit`.

    Attributes:
        model_: The fitted `BayesianModel`.
        classes_: The labels, in the order of the columns of `predict_proba`: sorted, as scikit-learn expects.

    Examples:
        >>> classifier = BayesianClassifier(Monotone(increasing="debt"), pos_label="default").fit(loans, status)
        >>> classifier.predict_proba(applications)
    """

    def __init__(
        self,
        knowledge: Any = None,
        likelihood: Any = None,
        guarantee: bool = False,
        random_state: int | np.random.RandomState | None = None,
        *,
        hidden: int | None = None,
        inputs: Sequence[Column] | None = None,
        categorical: Sequence[Column] = (),
        pos_label: Any = None,
        groups: Groups = None,
        treatment: Column | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        verbose: int = 0,
    ) -> None:
        self.knowledge, self.likelihood, self.guarantee = knowledge, likelihood, guarantee
        self.random_state, self.hidden, self.inputs, self.categorical = random_state, hidden, inputs, categorical
        self.pos_label, self.callbacks, self.verbose = pos_label, callbacks, verbose
        self.groups, self.treatment = groups, treatment

    def _learn_labels(self, y: Any) -> Any:
        y = as_column(y)
        if (missing := tables.is_missing(tables.to_array(y))).any():
            raise ValueError(
                f"`y` has NaN (a missing label) at row {missing.argmax()}. Drop those rows, or pass them as "
                "x_unlabeled."
            )
        values = np.asarray(y.astype(object).infer_objects() if isinstance(y, pd.Series) else y)
        if isinstance(self.likelihood, Ordinal):
            if isinstance(self.likelihood.levels[0], str) and values.dtype.kind in "biuf":
                raise ValueError(
                    f"`y` holds numbers, and the levels are {self.likelihood.levels}. cross_val_predict numbers labels "
                    "alphabetically, so number them yourself, from 0 in their order, and give Ordinal their count."
                )
            if self.pos_label is not None:
                raise ValueError("Under Ordinal, knowledge speaks of the order of the levels. Leave `pos_label` out.")
            # scikit-learn's scorers take the columns for sorted, whatever `classes_` says.
            self._order = np.argsort(self.likelihood.levels)
            self.classes_ = np.array(self.likelihood.levels)[self._order]
            return y
        check_classification_targets(values)
        self.classes_ = np.unique(values)
        if tables.is_text(written := tables.to_array(self.classes_)):
            text.refuse_spellings("`y`", written)
        if len(self.classes_) < 2:
            raise ValueError(f"`y` has only one class, {self.classes_.tolist()}. Add rows of another.")
        self._order = np.arange(len(self.classes_))
        if self.pos_label is not None:
            if len(self.classes_) > 2 or self.pos_label not in self.classes_.tolist():
                raise ValueError(
                    f"pos_label={self.pos_label!r} must be one of two classes, and `y` has {self.classes_.tolist()}."
                )
            self._order = self._order[:: -1 if self.pos_label == self.classes_[0] else 1]
        return y

    def _classes(self) -> list[Any] | None:
        return None if isinstance(self.likelihood, Ordinal) else tables.to_array(self.classes_[self._order]).tolist()

    @property
    def _is_binary(self) -> bool:
        return len(self.classes_) == 2 and not isinstance(self.likelihood, Ordinal)

    def _output(self) -> tuple[int, Any, Any]:
        kind = keras.losses.BinaryCrossentropy if self._is_binary else keras.losses.SparseCategoricalCrossentropy
        if not isinstance(self.likelihood, kind | Ordinal | None):
            raise ValueError(
                f"A classifier's `likelihood` is None, Ordinal(levels) or, for these labels, a {kind.__name__}. For "
                f"numbers use BayesianRegressor. Received: {self.likelihood!r:.60}"
            )
        outputs = 1 if self._is_binary or isinstance(self.likelihood, Ordinal) else len(self.classes_)
        return outputs, self.likelihood or kind(from_logits=True), "standardize"

    def _pieces(self) -> list[Any]:
        """Their names say which class they speak of, since the other one is the usual cause of a conflict."""
        pieces = list(map(copy.copy, super()._pieces()))
        for piece in pieces:
            if self._is_binary and isinstance(piece, Knowledge) and piece.name is None:
                piece.name = f"{piece} for pos_label={self.classes_.tolist()[self._order[1]]!r}"
        return pieces

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`, as `(rows, classes)`."""
        proba = self._predicted(X, BayesianModel.predict_proba)
        return (np.hstack([1 - proba, proba]) if proba.shape[1] == 1 else proba)[:, self._order]

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each row."""
        places = self.predict_proba(X).argmax(1)
        return self.classes_[places]

    def predict_samples(self, X: Any, count: int = 1000, *, seed: int | None = None) -> np.ndarray:
        """`(count, rows)`: sets of new labels, each from one draw, so that their counts have the right spread."""
        samples = self._samples(X, count, seed)
        if isinstance(self.likelihood, Ordinal):
            return np.array(self.likelihood.levels)[self.likelihood._places(samples)]
        return self.classes_[self._order][samples]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the labels that `predict` gets right."""
        return float(super().score(X, *matched(X, y, sample_weight)))
