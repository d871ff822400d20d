"""The estimator of numbers, counts, amounts and times."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin

from tfp_banana import likelihoods, measures
from tfp_banana.data.columns import Column
from tfp_banana.data.groups import Groups
from tfp_banana.estimators.base import Estimator, as_column, matched
from tfp_banana.model import BayesianModel


class BayesianRegressor(RegressorMixin, Estimator):
    """A Bayesian neural network for a table whose labels are numbers.

    Args:
        knowledge: A piece of `tfp_banana.knowledge`, or a list. It is enforced.
        likelihood: One of `tfp_banana.likelihoods`, or a loss that `compile` takes. By default Gaussian noise.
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
        target: As in `BayesianModel`: "log" suits positive labels whose effects multiply.
        callbacks: More of `tfp_banana.callbacks`, such as another inference method. Each fit takes copies.
        verbose: As in `fit`.

    Attributes:
        model_: The fitted `BayesianModel`.

    Examples:
        >>> regressor = BayesianRegressor(Monotone(increasing="area"), Gamma()).fit(houses, prices)
        >>> lower, upper = regressor.predict_interval(new_houses)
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
        target: str | tuple[float, float] | None = "standardize",
        groups: Groups = None,
        treatment: Column | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        verbose: int = 0,
    ) -> None:
        self.knowledge, self.likelihood, self.guarantee = knowledge, likelihood, guarantee
        self.random_state, self.hidden, self.inputs, self.categorical = random_state, hidden, inputs, categorical
        self.target, self.callbacks, self.verbose = target, callbacks, verbose
        self.groups, self.treatment = groups, treatment

    def _learn_labels(self, y: Any) -> Any:
        labels = self._labels(y)
        if self.likelihood is None and pd.api.types.infer_dtype(labels) == "string":
            raise ValueError("`y` holds text. For classes use BayesianClassifier, and otherwise pandas.to_numeric.")
        return labels

    def _labels(self, y: Any) -> Any:
        if not isinstance(self.likelihood, likelihoods.Survival):
            return as_column(y)
        if (fields := getattr(getattr(y, "dtype", None), "fields", None)) is None:
            return y
        # A record array, as scikit-survival has it, whose flag is the boolean field.
        return np.stack([y[name] for name in sorted(fields, key=lambda name: y.dtype[name].kind == "b")], 1)

    def _output(self) -> tuple[int, Any, Any]:
        loss = "mse" if self.likelihood is None else self.likelihood
        return getattr(loss, "outputs", None) or 1, loss, self.target

    def predict(self, X: Any) -> np.ndarray:
        """The mean label of each row. Under `Survival` it is the median time, and under `target="log"` typical."""
        graded = isinstance(self.likelihood, likelihoods.Ordinal)
        return self._predicted(X, BayesianModel.predict_mean if graded else BayesianModel.predict)[:, 0]

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """`(lower, upper)`: for each row, the central interval that holds a new label with probability `level`."""
        lower, upper = self._predicted(X, BayesianModel.predict_interval, level)
        return lower[:, 0], upper[:, 0]

    def predict_quantile(self, X: Any, q: float | Sequence[float]) -> np.ndarray:
        """The value that a new label stays at or below with probability `q`. A list adds a first axis."""
        return self._predicted(X, BayesianModel.predict_quantile, q)[..., 0]

    def predict_samples(self, X: Any, count: int = 1000, *, seed: int | None = None) -> np.ndarray:
        """`(count, rows)`: sets of new labels, each from one draw, so that their totals have the right spread."""
        return self._samples(X, count, seed)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², or under `Survival` the concordance, which takes no weights."""
        y, sample_weight = matched(X, y, sample_weight)
        if not isinstance(self.likelihood, likelihoods.Survival):
            return float(super().score(X, y, sample_weight))
        if sample_weight is not None:
            raise ValueError("The concordance takes no `sample_weight`. Use model_.evaluate for a weighted loss.")
        return measures.concordance(self._labels(y), self.predict(X))
