"""What the two estimators share: reading tables, and building and fitting the model."""

import copy
import numbers
from collections.abc import Callable, Sequence
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d

from tfp_banana.callbacks import Enforce
from tfp_banana.estimators import guarantee, networks
from tfp_banana.knowledge import Parity
from tfp_banana.model import BayesianModel
from tfp_banana.preprocessing import Tabular

_KNOWLEDGE_ROWS, _LANES = 256, 32


def _has_names(table: object) -> bool:
    return isinstance(table, pd.DataFrame) and any(isinstance(name, str) for name in table.columns)


def as_column(y: Any) -> pd.Series | np.ndarray:
    """One label for each row. pandas keeps its index, by which the model matches them, and its name, for errors."""
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        return y.iloc[:, 0]
    return y if isinstance(y, pd.Series) else column_or_1d(y, warn=True)


class Estimator(BaseEstimator):
    """A subclass has the arguments as attributes, and says what its labels are."""

    knowledge: Any
    likelihood: Any
    guarantee: bool
    random_state: int | np.random.RandomState | None
    hidden: int | None
    inputs: Sequence[str] | None
    categorical: Sequence[str]
    callbacks: Sequence[keras.callbacks.Callback] | None
    verbose: int
    model_: BayesianModel

    def fit(self, X: Any, y: Any, sample_weight: Any = None, x_unlabeled: Any = None) -> Self:
        """Builds a new model, and samples its posterior.

        Args:
            X: A DataFrame with numbers, text, dates and gaps, or an array, whose columns get the names x0, x1, ...
            y: One label for each row.
            sample_weight: How many rows each row counts as.
            x_unlabeled: More rows with the same columns. The knowledge is enforced on them, and by default on `X`.
        """
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        fitting = copy.copy(self)  # A fit that fails leaves this estimator as it was.
        table = fitting._learn_columns(X)
        unlabeled = None if x_unlabeled is None else fitting._table(x_unlabeled, "x_unlabeled")
        labels = fitting._learn_labels(y)
        weights = None if sample_weight is None else _weights(sample_weight, len(table))
        counted = table if weights is None or not np.any(weights) else table[np.asarray(weights) != 0]
        inputs = fitting._inputs(counted, unlabeled)
        _refuse_leak(table[list(inputs)], y)
        model = fitting._build(inputs, counted)
        callbacks = [*fitting._enforcement(unlabeled), *copy.deepcopy(list(self.callbacks or ()))]
        model.fit(table, labels, sample_weight=weights, callbacks=callbacks, verbose=self.verbose)
        self.__dict__ = {**vars(fitting), "model_": model}
        return self

    def _learn_labels(self, y: Any) -> Any:
        """Returns them as the model takes them."""
        raise NotImplementedError

    def _output(self) -> tuple[int, Any, Any]:
        """How many outputs the network has, the model's loss, and its `target`."""
        raise NotImplementedError

    def _pieces(self) -> list[Any]:
        if self.knowledge is None:
            return []
        return list(self.knowledge) if isinstance(self.knowledge, list | tuple) else [self.knowledge]

    def _learn_columns(self, X: Any) -> pd.DataFrame:
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.pop("n_features_in_", None)
        table = self._table(X)
        self.n_features_in_ = table.shape[1]
        if _has_names(X):
            self.feature_names_in_ = table.columns.to_numpy(object)
        return table

    def _table(self, X: Any, name: str = "X") -> pd.DataFrame:
        """Columns go by name if both these and the fitted ones have names, and otherwise by position."""
        width, names = getattr(self, "n_features_in_", None), getattr(self, "feature_names_in_", None)
        if _has_names(X) and (width is None or names is not None):
            return X.rename(columns=str)
        if not isinstance(X, pd.DataFrame):
            mixed = isinstance(X, list) and np.asarray(X).dtype.kind == "U"  # NumPy would make its numbers text too.
            checked = check_array(X, dtype=object if mixed else None, ensure_all_finite=False, input_name=name)
            X = pd.DataFrame(checked).infer_objects()
        if width not in (None, X.shape[1]):
            raise ValueError(
                f"{name} has {X.shape[1]} features, but {type(self).__name__} is expecting {width} features as input."
            )
        return X.set_axis([f"x{place}" for place in range(X.shape[1])] if names is None else names, axis=1)

    def _inputs(self, table: pd.DataFrame, unlabeled: pd.DataFrame | None) -> pd.DataFrame:
        """The columns that the network sees, with all their rows."""
        if table.columns.has_duplicates:
            repeated = sorted(set(table.columns[table.columns.duplicated()]))
            raise ValueError(f"`X` has more than one column named {repeated}. Rename or drop the extras.")
        self._codes = _names(self.categorical, table, "categorical")
        free = [name for name in table if name not in getattr(self.likelihood, "columns", ())]
        names = free if self.inputs is None else _names(self.inputs, table, "inputs")
        if unlabeled is not None:
            if absent := [name for name in names if name not in unlabeled]:
                raise ValueError(f"`x_unlabeled` lacks the columns {absent}. Give it those of `X`.")
            table = pd.concat([table[names], unlabeled[names]], ignore_index=True)
        # A fold of a cross-validation may have no value in a sparse column, and then has nothing to learn from it.
        # But knowledge counts the columns of an array, so there they must keep their places.
        numbered = self.knowledge is not None and not hasattr(self, "feature_names_in_")
        if not (names := [name for name in names if numbered or table[name].notna().any()]):
            raise ValueError(f"`X` has no value to learn from. Its shape is {table.shape}.")
        return table[names]

    def _build(self, inputs: pd.DataFrame, labelled: pd.DataFrame) -> BayesianModel:
        hidden, seed = networks.units_for(len(labelled)) if self.hidden is None else self.hidden, self.random_state
        if not isinstance(hidden, numbers.Integral) or hidden < 1:
            raise ValueError(f"`hidden` must be a positive number of units, or None. Received: hidden={hidden!r}")
        seed = seed if isinstance(seed, int) else int(check_random_state(seed).randint(2**31 - 1))
        outputs, loss, target = self._output()
        tabular = Tabular([name for name in self._codes if name in inputs], pad=True).adapt(inputs, labelled)
        self._built_in: list[Any] = (
            self._pieces() if self.guarantee else guarantee.unasked(self._pieces(), tabular, outputs, loss)
        )
        if self.guarantee or self._built_in:
            net = guarantee.network(self._built_in, tabular, inputs, int(hidden), outputs, loss)
        else:
            net = networks.with_linear_path(tabular.width, int(hidden), outputs)
        model = BayesianModel(net, seed=seed, preprocess=tabular, target=target)
        model.compile(loss=loss)
        return model

    def _enforcement(self, unlabeled: pd.DataFrame | None) -> list[Enforce]:
        if not (pieces := [own for own in self._pieces() if own not in self._built_in]):
            return []
        needs_many = any(isinstance(piece, Parity) for piece in pieces)
        return [Enforce(pieces, unlabeled, rows=None if needs_many else _KNOWLEDGE_ROWS)]

    def _predicted(self, X: Any, method: Callable[..., Any], *arguments: Any) -> np.ndarray:
        """What a method of the model gives, with the rows on the last axis but one.

        A CPU rounds the last few values of an array differently, so copies of a row fill those places. A row's result
        then does not depend on where it stands.
        """
        check_is_fitted(self, "model_")
        if not (count := len(table := self._table(X))):
            raise ValueError("`X` has no rows.")
        padded = table.iloc[np.minimum(np.arange(count + -count % _LANES), count - 1)]
        return np.asarray(method(self.model_, padded, *arguments))[..., :count, :]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def _names(columns: Sequence[str | int], table: pd.DataFrame, argument: str) -> list[str]:
    """Of columns that are given by name or by place."""
    known = {**dict(enumerate(table.columns)), **{name: name for name in table}}
    listed = [columns] if isinstance(columns, str | int) else list(columns)
    if unknown := [own for own in listed if own not in known]:
        raise ValueError(f"`{argument}` names {unknown}, which `X` lacks. Its columns are {list(table)[:50]}.")
    return [known[own] for own in listed]


def _refuse_leak(inputs: pd.DataFrame, y: Any) -> None:
    for name, labels in pd.DataFrame(y).items() if isinstance(y, pd.Series | pd.DataFrame) else ():
        if name in inputs and inputs[name].equals(labels):
            raise ValueError(f"The column {name!r} of `X` is the label. Drop it, or name the others with inputs=[...].")


def _weights(given: Any, rows: int) -> Any:
    weights = given if isinstance(given, pd.Series) else np.asarray(given)
    if weights.shape != (rows,):
        raise ValueError(f"`sample_weight` must hold one number for each of the {rows} rows, not {weights.shape}.")
    return weights
