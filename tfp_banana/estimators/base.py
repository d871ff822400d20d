"""What the two estimators share: reading tables, and building and fitting the model."""

import copy
import dataclasses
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
from tfp_banana.data import alignment, columns, frames, groups, tables
from tfp_banana.data.columns import Column
from tfp_banana.data.groups import Grouping, Groups
from tfp_banana.data.tables import Table
from tfp_banana.estimators import networks, pooling
from tfp_banana.fitting.plan import Plan
from tfp_banana.knowledge import Parity
from tfp_banana.model import BayesianModel
from tfp_banana.preprocessing import Tabular
from tfp_banana.support import checks

_KNOWLEDGE_ROWS, _FEW_COPIES = 256, 4  # With more copies of each row, half as many rows hold the knowledge as well.
_LANES = 32


def as_column(y: Any) -> pd.Series | np.ndarray:
    """One label for each row. pandas keeps its index, by which the model matches them, and its name, for errors."""
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        return y.iloc[:, 0]
    return y if isinstance(y, pd.Series) else column_or_1d(frames.to_pandas(y), warn=True)


def matched(X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any]:
    """The labels and weights in the order of the rows of `X`, as `fit` would take them."""
    index = alignment.index_of(X)
    return alignment.by_index(y, index, "`y`"), alignment.by_index(sample_weight, index, "`sample_weight`")


def _read(X: Any, name: str) -> Table:
    """The columns of an array get the labels 0, 1, ..., as pandas gives them."""
    if not isinstance(frame := frames.to_pandas(X), pd.DataFrame):
        mixed = isinstance(X, list) and np.asarray(X).dtype.kind == "U"  # NumPy would make its numbers text too.
        checked = check_array(X, dtype=object if mixed else None, ensure_all_finite=False, input_name=name)
        frame = pd.DataFrame(checked).infer_objects()
    return dataclasses.replace(tables.read(frame, name), index=alignment.index_of(X))


class Estimator(BaseEstimator):
    """A subclass has the arguments as attributes, and says what its labels are."""

    knowledge: Any
    likelihood: Any
    guarantee: bool
    random_state: int | np.random.RandomState | None
    hidden: int | None
    inputs: Sequence[Column] | None
    categorical: Sequence[Column]
    groups: Groups
    treatment: Column | None
    callbacks: Sequence[keras.callbacks.Callback] | None
    verbose: int
    model_: BayesianModel

    def fit(self, X: Any, y: Any, sample_weight: Any = None, x_unlabeled: Any = None) -> Self:
        """Builds a new model, and samples its posterior.

        Args:
            X: A data frame of pandas, polars or pyarrow, with numbers, text, dates and gaps; or an array, whose columns
                get the names x0, x1, ...
            y: One label for each row.
            sample_weight: How many rows each row counts as.
            x_unlabeled: More rows with the same columns. The knowledge is enforced on them, and by default on `X`.
        """
        fitting, table, labels, callbacks = self._prepared(X, y, sample_weight, x_unlabeled)
        fitting.model_.fit(table, labels, callbacks=callbacks, verbose=self.verbose)
        self.__dict__ = dict(vars(fitting))
        return self

    def _prepared(self, X: Any, y: Any, sample_weight: Any, x_unlabeled: Any) -> tuple[Self, Table, Any, list[Any]]:
        """A copy with a new model, so that a fit that fails changes nothing; and what the `fit` of that takes."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        fitting = copy.copy(self)
        table = fitting._learn_columns(X)
        unlabeled = None if x_unlabeled is None else fitting._table(x_unlabeled, "x_unlabeled")
        labels = fitting._learn_labels(y)
        table = table.weighted(None if sample_weight is None else _weights(sample_weight, len(table)))
        counted, callbacks = table.counted(), copy.deepcopy(list(self.callbacks or ()))
        groupings = groups.parse(self.groups, list(table.columns))
        inputs = fitting._inputs(counted, unlabeled, groupings)
        _refuse_leak(table, [*inputs.columns, *(grouping.name for grouping in groupings)], y)
        groupings += fitting._pooled(inputs, list(table.columns), Plan.of(callbacks))
        fitting.model_, enforced = fitting._build(inputs, counted, groupings)
        return fitting, table, labels, [*_enforcement(enforced, unlabeled), *callbacks]

    def group_effects(self, level: float = 0.9) -> pd.DataFrame:
        """A table of each group's effect, its interval and its rows, as `BayesianModel.group_effects` gives it."""
        check_is_fitted(self, "model_")
        return self.model_.group_effects(level)

    def _samples(self, X: Any, count: int, seed: int | None) -> np.ndarray:
        check_is_fitted(self, "model_")
        return self.model_.predict_samples(self._table(X), count, seed=seed).reshape(count, -1)

    def _learn_labels(self, y: Any) -> Any:
        """Returns them as the model takes them."""
        raise NotImplementedError

    def _output(self) -> tuple[int, Any, Any]:
        """How many outputs the network has, the model's loss, and its `target`."""
        raise NotImplementedError

    def _classes(self) -> list[Any] | None:
        """The labels, in the order of the network's classes."""
        return None

    def _pieces(self) -> list[Any]:
        if self.knowledge is None:
            return []
        return list(self.knowledge) if isinstance(self.knowledge, list | tuple) else [self.knowledge]

    def _learn_columns(self, X: Any) -> Table:
        names = list((table := _read(X, "X")).columns)
        self.__dict__.pop("feature_names_in_", None)
        self.n_features_in_ = len(names)
        if names != list(map(str, range(len(names)))):
            self.feature_names_in_ = np.array(names, object)
            return table
        return table.renamed(dict(zip(names, columns.positional_names(len(names)), strict=True)))

    def _table(self, X: Any, name: str = "X") -> Table:
        """Columns go by name if both these and the fitted ones have names, and otherwise by position."""
        labels, names = list((table := _read(X, name)).columns), list(getattr(self, "feature_names_in_", ()))
        numbered, kind = columns.is_numbered(labels), type(self).__name__
        is_frame = isinstance(frames.to_pandas(X), pd.DataFrame)
        if names and (not numbered or (is_frame and set(names) <= set(labels))):
            return table
        if len(labels) != (width := self.n_features_in_):
            raise ValueError(f"{name} has {len(labels)} features, but {kind} is expecting {width} features as input.")
        if names:  # Both messages are scikit-learn's own, by which its users filter them.
            checks.warn(f"{name} does not have valid feature names, but {kind} was fitted with feature names")
        elif set(labels) == set(columns.positional_names(width)):
            return table
        elif not numbered:
            checks.warn(f"{name} has feature names, but {kind} was fitted without feature names")
        labels = sorted(labels, key=int) if numbered else labels
        return table.renamed(dict(zip(labels, names or columns.positional_names(width), strict=True)))

    def _inputs(self, table: Table, unlabeled: Table | None, groupings: list[Grouping]) -> Table:
        """The columns that the network may see, with all their rows."""
        names = [name for name in table.columns if name not in getattr(self.likelihood, "columns", ())]
        if self.inputs is not None:
            names = columns.names_of(self.inputs, list(table.columns), "`inputs`")
        names = [name for name in names if all(name != grouping.name for grouping in groupings)]
        inputs = table.renamed({name: name for name in names})
        if unlabeled is None:
            return inputs
        if absent := [name for name in names if name not in unlabeled.columns]:
            raise ValueError(f"`x_unlabeled` lacks the columns {absent}. Give it those of `X`.")
        return tables.joined(inputs, unlabeled)

    def _treated(self, names: list[str]) -> list[str]:
        return [] if self.treatment is None else columns.names_of(self.treatment, names, "`treatment`")

    def _pooled(self, inputs: Table, names: list[str], plan: Plan) -> list[Grouping]:
        listed = columns.names_of(self.categorical, names, "`categorical`")
        pooled = pooling.categories(inputs, listed, self._pieces(), plan, names)
        return [grouping for grouping in pooled if grouping.name not in self._treated(names)]

    def _tabular(self, inputs: Table, labelled: Table, groupings: list[Grouping]) -> Tabular:
        pooled = [grouping.name for grouping in groupings if grouping.is_category]
        inputs = inputs.renamed({name: name for name in inputs.columns if name not in pooled})
        if groupings and not inputs.columns:
            return Tabular(pad=True)._adapt_to_nothing(labelled, groupings[0].name)
        return Tabular(self.categorical, pad=True)._adapt(inputs, labelled, list(labelled.columns))

    def _built_in(self, pieces: list[Any], tabular: Tabular, outputs: int, loss: Any, free: list[str]) -> list[Any]:
        """The knowledge that the network will hold. It cannot bind a column that has a `free` path beside it."""
        pieces = pieces if self.guarantee else networks.unasked(pieces, tabular, outputs, loss)
        clashes = [(piece, name) for piece in pieces for name in networks.columns_of(piece, tabular) if name in free]
        if clashes and self.guarantee:
            raise ValueError(
                f"guarantee=True cannot hold {clashes[0][0]}, since the column {clashes[0][1]!r} is the `treatment` or "
                "has a slope for each group. Leave guarantee=True out, and the knowledge is enforced instead."
            )
        return [piece for piece in pieces if all(piece is not other for other, _ in clashes)]

    def _build(self, inputs: Table, labelled: Table, groupings: list[Grouping]) -> tuple[BayesianModel, list[Any]]:
        """The model, and the knowledge that is not built into it."""
        hidden, seed = networks.units_for(len(labelled)) if self.hidden is None else self.hidden, self.random_state
        if not isinstance(hidden, numbers.Integral) or hidden < 1:
            raise ValueError(f"`hidden` must be a positive number of units, or None. Received: hidden={hidden!r}")
        seed = int(seed if isinstance(seed, numbers.Integral) else check_random_state(seed).randint(2**31 - 1))
        outputs, loss, target = self._output()
        tabular, treated = self._tabular(inputs, labelled, groupings), self._treated(list(labelled.columns))
        networks.check_size(tabular.width, int(hidden), outputs)
        for name in treated:
            if name not in tabular.encodings or len(pd.unique(labelled.columns[name])) < 2:
                raise ValueError(f"The `treatment` {name!r} must be one of the network's inputs, and vary in `X`.")
        places, pieces = [place for name in treated for place in tabular.places(name)], self._pieces()
        free = [*treated, *(slope for grouping in groupings for slope in grouping.slopes)]
        built_in = self._built_in(pieces, tabular, outputs, loss, free)
        if self.guarantee or built_in:
            net = networks.guaranteed(built_in, tabular, int(hidden), outputs, loss, places)
        else:
            net = networks.with_linear_path(tabular.width, int(hidden), outputs, places)
        model = BayesianModel(net, seed=seed, preprocess=tabular, target=target)
        model._state.respecify(classes=self._classes(), groupings=groupings)
        model.compile(loss=loss)
        return model, [piece for piece in pieces if piece not in built_in]

    def _predicted(self, X: Any, method: Callable[..., Any], *arguments: Any) -> np.ndarray:
        """What a method of the model gives, with the rows on the last axis but one.

        A CPU rounds the last few values of an array differently, so copies of a row fill those places. A row's result
        then does not depend on where it stands.
        """
        check_is_fitted(self, "model_")
        count = len(table := self._table(X))
        self.model_._state.built.columns(table, "X")
        self.model_._state.built.encoder.raw(table, "X")  # So that an error counts the rows that were given.
        padded = table.take(np.minimum(np.arange(count + -count % _LANES), count - 1))
        return np.asarray(method(self.model_, padded, *arguments))[..., :count, :]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def _enforcement(pieces: list[Any], unlabeled: Table | None) -> list[Enforce]:
    if not pieces:
        return []
    copies = max(getattr(piece, "copies_per_row", 1) for piece in pieces)
    rows = _KNOWLEDGE_ROWS if copies <= _FEW_COPIES else _KNOWLEDGE_ROWS // 2
    return [Enforce(pieces, unlabeled, rows=None if any(isinstance(piece, Parity) for piece in pieces) else rows)]


def _refuse_leak(table: Table, inputs: list[str], y: Any) -> None:
    y = frames.to_pandas(alignment.by_index(y, table.index, "`y`"))
    for name, labels in pd.DataFrame(y).items() if isinstance(y, pd.Series | pd.DataFrame) else ():
        if name in inputs and np.array_equal(table.columns[name], tables.to_array(labels)):
            raise ValueError(f"The column {name!r} of `X` is the label. Drop it, or name the others with inputs=[...].")


def _weights(given: Any, rows: int) -> Any:
    weights = given if isinstance(given, pd.Series) else np.asarray(frames.to_pandas(given))
    if weights.shape != (rows,):
        raise ValueError(f"`sample_weight` must hold one number for each of the {rows} rows, not {weights.shape}.")
    return weights
