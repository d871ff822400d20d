"""The rows that a piece of knowledge is about, and what the user said of each."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfp_banana.data import alignment, columns, tables, text
from tfp_banana.data.columns import Column
from tfp_banana.data.inputs import Encoder
from tfp_banana.data.tables import Table
from tfp_banana.data.tabular import Tabular
from tfp_banana.knowledge import comparing
from tfp_banana.knowledge.conditions import Condition
from tfp_banana.knowledge.selection import Selection
from tfp_banana.support import checks

ByRow = str | Callable[[Any], Any] | Any
"""What varies by row: a column's name, a function of the batch, or an array aligned with the rows."""


@dataclasses.dataclass(frozen=True)
class Rows:
    """The rows `index` of the table `whole`. `owner` names the knowledge in errors.

    `population` has all the rows that count, of which these may be a sample.
    `returned` collects what the user's functions have returned for them, by which a request is recognised.
    """

    whole: Table
    index: np.ndarray
    population: np.ndarray
    encoder: Encoder
    selection: Selection
    owner: str
    rng: np.random.Generator
    returned: list[np.ndarray] = dataclasses.field(default_factory=list)

    def __len__(self) -> int:
        return len(self.index)

    @property
    def table(self) -> Table:
        return self.whole.take(self.index)

    @property
    def weights(self) -> np.ndarray:
        return self.whole.row_weights[self.index]

    def take(self, rows: np.ndarray | slice) -> "Rows":
        return dataclasses.replace(self, index=self.index[rows])

    def some(self, count: int, rng: np.random.Generator) -> "Rows":
        return self.take(rng.permutation(len(self))[:count])

    def everyone(self) -> "Rows":
        return dataclasses.replace(self, index=self.population)

    def batch(self) -> Any:
        return tables.as_given(self.whole.kind, self.table.columns)

    def raw(self) -> dict[str, np.ndarray]:
        return self.encoder.raw(self.table, "x_unlabeled")

    def sample_raw(self) -> dict[str, np.ndarray]:
        return self.take(slice(None, None, max(1, len(self) // 2000))).raw()

    def features(self, changed: dict[str, np.ndarray] | None = None, cached: bool = True) -> Any:
        return self.encoder.features(self.table.replace(changed or {}), "x_unlabeled", cached)

    def column(self, name: str) -> np.ndarray:
        values = self.whole.column(name, self.owner)[self.index]
        reviewed = name in self.encoder.schema.names or self.whole.levels.get(name)  # By `Tabular`, or by the user.
        if tables.is_text(values) and not reviewed:
            text.refuse_spellings(f"The column {name!r}", sorted(set(values.flat)))
        return values

    def by_row(self, spec: ByRow, what: str) -> np.ndarray:
        if isinstance(spec, str):
            return self.column(spec)
        if callable(spec):
            values = tables.to_array(spec(tables.as_given(self.whole.kind, self.whole.columns)))
            self.returned.append(values)
        elif self.whole.streamed:
            raise ValueError(
                f"{self.owner} has `{what}` as an array aligned with the rows, but a tf.data.Dataset may shuffle "
                "them. Put it in the data set under a key and name that, or pass a function of the batch."
            )
        else:
            values = tables.to_array(alignment.by_index(spec, self.whole.index, f"`{what}` in {self.owner}"))
        if values.shape[:1] != (len(self.whole),):
            raise ValueError(
                f"{self.owner} needs one entry of `{what}` for each of the {len(self.whole)} rows. "
                f"Received shape {values.shape}."
            )
        return values[self.index]

    def vector(self, spec: ByRow, what: str) -> np.ndarray:
        return self._vector(self.by_row(spec, what), f"`{what}`")

    def declared_levels(self, spec: ByRow) -> list[Any]:
        """The categories of a pandas categorical, including those that no row has."""
        return self.whole.levels.get(spec, []) if isinstance(spec, str) else tables.levels_of(spec)

    def _learned(self, name: str) -> Mapping[str, Any]:
        layer = self.encoder.preprocess
        return layer.encodings.get(name, {}) if isinstance(layer, Tabular) else {}

    def order(self, name: str) -> list[Any]:
        """The categories of an ordered column from low to high, as these rows or the model's `Tabular` have them."""
        return self.whole.levels[name] if name in self.whole.ordered else self._learned(name).get("order", [])

    def categories(self, name: str) -> list[Any]:
        """Those that a column is known to have, whether or not a row has them."""
        return list(dict.fromkeys([*self.declared_levels(name), *self._learned(name).get("levels", [])]))

    def _comparable(self, name: str) -> comparing.Value:
        values, order = self._vector(self.column(name), f"the column {name!r}"), self.order(name)
        return comparing.read(values, order or self.categories(name), bool(order))

    def matching(self, when: ByRow | None) -> np.ndarray:
        """Which rows `when` holds for."""
        if when is None:
            return np.ones(len(self), bool)
        if isinstance(when, str):
            condition = Condition(f"`{when}`" if when in self.whole.columns else when)
            holds = condition(self._comparable)
            return np.broadcast_to(holds, len(self))
        holds = self.vector(when, "when")
        if tables.is_text(holds) or not np.isin(np.nan_to_num(holds), (0, 1)).all():
            raise ValueError(f"{self.owner} needs `when` to be true or false in each row.")
        return np.asarray(holds == 1)

    def _vector(self, values: np.ndarray, what: str) -> np.ndarray:
        if values.size != len(values):
            raise ValueError(f"{self.owner} needs {what} to hold one value per row, not {values.shape[1:]}.")
        return values.reshape(-1)

    def locate(self, column: Column) -> tuple[str, int | None]:
        """The input that a name or an index means, and the place in it if it is a vector."""
        schema = self.encoder.schema
        if isinstance(column, str):
            self.whole.column(column, self.owner)
        elif len(schema.places) == 1 and len(schema.fields[0].shape) == 1:
            if not -(width := self.whole.columns[schema.names[0]][0].size) <= column < width:
                raise ValueError(f"{self.owner} names column {column}, and the inputs have only {width} columns.")
            return schema.names[0], column % width
        elif any(field.shape not in ((), (1,)) for field in schema.fields):
            raise ValueError(f"{self.owner} numbers its columns, which needs inputs of shape (rows, columns).")
        else:
            column = columns.name_of(column, schema.places, self.owner)
        self.refuse_group(column)
        if column not in schema.names:
            raise ValueError(
                f"{self.owner} names the column {column!r}, which the network never sees. "
                + checks.available(column, schema.names)
            )
        return column, None

    def refuse_group(self, name: str) -> None:
        if name not in self.encoder.schema.names and any(name == grouping.name for grouping in self.encoder.groupings):
            raise ValueError(
                f"{self.owner} is about the column {name!r}, whose levels are groups and pass the network by. "
                "`group_effects` shows what they add."
            )


def one_column(column: Any) -> Column:
    if len(listed := as_columns("column", column)) != 1:
        raise ValueError(f"`column` must be one name or index. Give each column a piece of its own. Received: {listed}")
    return listed[0]


def as_columns(name: str, given: Any) -> list[Column]:
    """One column or several, as a list of names and indices."""
    listed = columns.listed(given)
    if any(isinstance(column, bool) or not isinstance(column, str | int) for column in listed):
        raise ValueError(
            f"`{name}` must hold column names or indices. For a mask, give X.columns[mask]. Received: {given!r}"
        )
    return listed
