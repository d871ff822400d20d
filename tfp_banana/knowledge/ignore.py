"""Knowledge that some inputs are irrelevant."""

from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_banana.data import tables
from tfp_banana.knowledge import changes
from tfp_banana.knowledge.base import Knowledge, Staged, average, share
from tfp_banana.knowledge.examples import FromExamples
from tfp_banana.knowledge.function import Function
from tfp_banana.knowledge.rows import ByRow, Rows, as_columns
from tfp_banana.knowledge.selection import Selection
from tfp_banana.support import checks

_KEPT, _MOST_LEFT = 0.995, 0.85  # Of the unmasked values; and of the base prior's violation. See `_unavoidable_share`.
_FEW_ROWS = 256


class Ignore(Staged):
    """The output does not depend on these inputs.

    The measure is the share of the output's sensitivity that falls on them, which shrinking the output
    cannot lower. The default tolerance is a hundredth of the base prior's share. With gradients and a mask that
    varies by row, it is at least the share that is left while the inputs that matter elsewhere are kept.

    Args:
        where: A boolean mask in the shape of one row (broadcast over channels), or column names or
            indices. A mask that varies by row is an aligned array, a function of the batch, or the name of
            a key that is no input. With several inputs, a dict of masks.
        method: "gradient" uses input gradients. "swap" exchanges those inputs between rows, and measures
            the share of the output's variance that this moves. None takes "swap" with `preprocess`, a
            frozen backbone, convolutions or integer inputs, and otherwise "gradient".
        relative: False gives the paper's absolute φ, the squared norm of the masked gradient.
        **kwargs: `tolerance`, `name` and `output`; see `Knowledge`.
    """

    moves_mean = False
    unit = "share of sensitivity"
    argument_names = ("where", "method", "relative")
    can_be_exact = True
    _unavoidable, _aligned = 0.0, True  # Until it has met its rows.

    def __init__(self, where: Any, method: str | None = None, relative: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.method = checks.one_of("method", method, (None, "gradient", "swap"))
        self.relative = bool(relative)
        if isinstance(where, pd.Series) and pd.api.types.is_bool_dtype(where):
            where = as_columns("where", where)
        listed = isinstance(where, list | tuple) and all(type(item) in (str, int) for item in where)
        # A list such as [0, 1, 0, 1] is a mask: as indices it would repeat itself.
        if isinstance(where, str | int) or (listed and len(set(where)) == len(where)):
            self.where: Any = as_columns("where", where)
        elif callable(where) or isinstance(where, dict):
            self.where = where
        else:
            self.where = tables.to_array(where)
            if tables.is_text(self.where):
                self.where = as_columns("where", self.where)
        if not relative:
            self.unit = "squared sensitivity"

    @staticmethod
    def from_examples(with_it: Any, without_it: Any, paired: bool = False, **kwargs: Any) -> Knowledge:
        """Ignores whatever sets two sets of rows apart: a pattern in the inputs, or in a frozen backbone's features.

        The measure and the default tolerance are those of `Invariant`. A prior keeps the pattern, and not the rows.

        Args:
            with_it: Rows that have the artefact. Unless they are paired, give about 30, and 1,000 at most.
            without_it: Rows that lack it. Anything else that sets them apart, such as their classes, is ignored too.
            paired: Whether these are the same rows with and without it, in the same order. A few pairs are enough.
            **kwargs: `tolerance`, `name` and `output`; see `Knowledge`.
        """
        return FromExamples(with_it, without_it, paired, **kwargs)

    @property
    def holds_at_any_scale(self) -> bool:  # type: ignore[override]
        return self.relative

    def default_name(self) -> str:
        return f"Ignore({', '.join(map(str, self.where))})" if isinstance(self.where, list) else "Ignore(mask)"

    def default_tolerance(self, baseline: float, enforcing: bool, selection: Selection) -> float:
        return max(baseline / 100, min(self._unavoidable, _MOST_LEFT * baseline))

    def audit_baseline(self, rows: Rows, spread: float) -> float | None:
        """The share of the inputs that it masks."""
        few = rows.take(slice(_FEW_ROWS))
        masks = self._masks(few, few.raw()).values()
        return sum(mask.sum() for mask in masks) / sum(mask.size for mask in masks) if self.relative else None

    def may_have_floor(self, rows: Rows) -> bool:
        return bool(rows.encoder.backbone)  # Any other network can give these inputs no weight.

    def is_plain_data(self) -> bool:
        return type(self.where) is list or (isinstance(self.where, np.ndarray) and not self._aligned)

    def _masks(self, rows: Rows, raw: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        masks = {name: np.zeros(values.shape, bool) for name, values in raw.items()}
        where = self.where
        if isinstance(where, list):
            side = where[0] if len(where) == 1 and where[0] not in raw else None
            if side not in rows.whole.columns or rows.whole.columns[side].ndim == 1:
                for name, place in map(rows.locate, where):
                    masks[name][(..., place) if place is not None else ...] = True
                return masks
            where = side
        if rows.encoder.schema.layout == "matrix" or all(values.ndim == 1 for values in raw.values()):
            if not isinstance(where, dict):
                places = rows.encoder.schema.places
                by_name = dict(zip(places, self._fit(where, rows, (len(rows), len(places))).T, strict=True))
                return {name: by_name[name] for name in raw}
        elif not isinstance(where, dict):
            if len(raw) > 1:
                raise ValueError(f"{self} needs a dict that says which of the inputs {list(raw)} is masked.")
            where = dict.fromkeys(raw, where)
        for name, mask in where.items():
            if name not in raw:
                raise ValueError(f"{self} masks {name!r}, which is no input. " + checks.available(str(name), raw))
            masks[name] = self._fit(mask, rows, raw[name].shape)
        return masks

    def _fit(self, spec: ByRow, rows: Rows, shape: tuple[int, ...]) -> np.ndarray:
        """A mask broadcast to `shape`, whose first axis is the rows."""
        row = shape[1:]
        forms = [row, *([row[:-1], (*row[:-1], 1)] if len(row) > 1 else [])]
        self._aligned = callable(spec) or isinstance(spec, str) or np.shape(spec) not in forms
        if not self._aligned:
            mask = np.asarray(spec)[None]
        elif callable(spec) or isinstance(spec, str) or np.shape(spec)[1:] in forms:
            mask = rows.by_row(spec, "where")
        else:
            mask = np.asarray(spec)[None]
        if mask.shape[1:] not in forms:
            raise ValueError(
                f"{self} has a mask of shape {mask.shape[1:]}, and an input row has shape {row}. Give the mask "
                "that shape, with or without the channel axis, or one such mask per row."
            )
        if mask.dtype != bool and not np.isin(mask, (0, 1)).all():
            raise ValueError(f"{self} needs a boolean mask, which is True where the input is to be ignored.")
        return np.broadcast_to(mask.astype(bool).reshape(mask.shape + (1,) * (len(shape) - mask.ndim)), shape)

    def prepare_rows(self, rows: Rows) -> dict[str, Any]:
        raw = rows.raw()
        masks = self._masks(rows, raw)
        if not any(mask.any() for mask in masks.values()) or all(mask.all() for mask in masks.values()):
            raise ValueError(f"{self} selects no input, or every input. It must be True just where to ignore.")
        smooth = rows.encoder.preprocess is None and all(v.dtype.kind == "f" for v in raw.values())
        if self.method == "gradient" and not smooth:
            raise ValueError(
                f'{self} has method="gradient", but no gradient reaches inputs that are integers or pass through '
                '`preprocess`. Use method="swap".'
            )
        needed = self.method == "swap" or (self.method is None and (rows.encoder.discrete or not smooth))
        # Through convolutions a second derivative is slow, and a flat response to a patch hides from gradients.
        if needed or (self.method is None and (rows.encoder.backbone or rows.encoder.convolves)):
            features, changed = rows.features(), _swapped(rows, raw, masks)
            pairs = zip(tf.nest.flatten(features), tf.nest.flatten(changed), strict=True)
            if not all(np.array_equal(*pair) for pair in pairs):
                return changes.prepare(rows, features, changed)
            if needed:
                remedy = "Add rows that differ" + ", or name the token in IgnoreTokens" * rows.encoder.discrete
                raise ValueError(f"{self} cannot swap inputs that are the same in every row. {remedy}.")
        features = rows.features(cached=False)
        units = _units(features)
        self._unavoidable = _unavoidable_share(masks) if self.relative else 0.0
        width = sum(int(np.prod(head.shape)) for head in rows.selection.heads.values())
        return {
            "features": features,
            "mask": tf.nest.map_structure(np.asarray, rows.encoder.schema.assemble(masks)),
            "shared": {"units": units if self.relative else tf.nest.map_structure(np.ones_like, units)},
            # A random projection of the outputs estimates the Jacobian's norm with one backward pass.
            "probe": rows.rng.choice([-1.0, 1.0], (len(rows), width)),
        }

    def observe(self, f: Function, data: dict[str, Any]) -> dict[str, tf.Tensor]:
        if "changed" in data:
            return changes.observe(f, data)
        inputs = tf.nest.flatten(data["features"])
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            score = f.scores(data["features"])
            probe = tf.gather(data["probe"], np.arange(score.shape[1]) % data["probe"].shape[1], axis=1)
            projected = score * probe
        masked = total = tf.zeros_like(data["weight"])
        parts = (tf.nest.flatten(part) for part in (data["mask"], data["shared"]["units"]))
        for gradient, mask, unit in zip(tape.gradient(projected, inputs), *parts, strict=True):
            if gradient is None:
                raise ValueError(f'{self} finds no gradient from the output to an input. Use method="swap".')
            squares = tf.reshape(tf.square(gradient * unit), (tf.shape(gradient)[0], -1))
            total += tf.reduce_sum(squares, 1)
            masked += tf.reduce_sum(squares * tf.reshape(tf.cast(mask, squares.dtype), tf.shape(squares)), 1)
        return {"masked": masked[:, None], "total": total[:, None]}

    def penalty_from(self, seen: dict[str, tf.Tensor]) -> tf.Tensor:
        return changes.penalty(seen) if self.relative and "changed" in seen else self.measure_from(seen)

    def measure_from(self, seen: dict[str, tf.Tensor]) -> tf.Tensor:
        if not self.relative:  # By row, so that the paper's objective can square each.
            squares = seen["masked"] if "masked" in seen else tf.square(seen["features"] - seen["changed"])
            return tf.reduce_sum(squares, 1)
        if "changed" in seen:
            return changes.measure(seen)
        return share(average(seen["masked"], seen["weight"]), average(seen["total"], seen["weight"]))[0]


def _donors(rows: Rows) -> np.ndarray:
    if rows.whole.weights is None or not np.ptp(weights := rows.everyone().weights):
        return rows.rng.integers(len(rows.population), size=len(rows))
    return rows.rng.choice(len(weights), len(rows), p=weights / weights.sum())


def _swapped(rows: Rows, raw: dict[str, np.ndarray], masks: dict[str, np.ndarray]) -> Any:
    """The features of each row with its masked inputs taken from another."""
    if all((mask == mask[:1]).all() for mask in masks.values()):
        donors = rows.everyone().take(_donors(rows)).raw()
        return rows.features({name: np.where(masks[name], donors[name], raw[name]) for name in raw})
    # A masked token takes the place of another. An ordinary word must not.
    if rows.encoder.discrete and (len(raw) == 1 or all(raw[n].dtype.kind != "f" or not masks[n].any() for n in raw)):
        mixed = {name: values.copy() for name, values in raw.items()}
        for name, mask in masks.items():
            mixed[name][mask] = rows.rng.permutation(raw[name][mask])
        return rows.features(mixed)
    # Only what is masked in both rows moves, or a donor's subject would come along with its background.
    order = rows.rng.permutation(len(rows))
    moved = {name: masks[name] & masks[name][order] for name in raw}
    if sum(mask.sum() for mask in moved.values()) < sum(mask.sum() for mask in masks.values()) / 2:
        moved = masks  # The masks seldom overlap, as those of a small patch that wanders.
    return rows.features({name: np.where(moved[name], raw[name][order], raw[name]) for name in raw})


def _unavoidable_share(masks: dict[str, np.ndarray]) -> float:
    """How often the least masked inputs are masked, taking enough of them to hold nearly all the unmasked values.

    A weight serves every row, so a pixel that is background in one image and subject in the next cannot be ignored in
    just the first. Asking for less than this share makes the network ignore the subject too.
    """
    rates = np.sort(np.concatenate([mask.mean(0).ravel() for mask in masks.values()]))
    held = np.cumsum(1 - rates)
    return float(rates[: np.searchsorted(held, _KEPT * held[-1]) + 1].mean())


def _units(features: Any) -> Any:
    """The size of a typical change of each input, so that columns in different units compare fairly.

    Pixels, and columns that plainly share a scale, get one unit: a pixel that seldom varies in these rows
    must count as much as any other.
    """

    def unit(values: np.ndarray) -> np.ndarray:
        spans = np.ptp(values, axis=0)
        shared = values.ndim > 2 or np.median(spans) >= np.ptp(values) / 4
        spread = np.asarray(values.std() if shared else values.std(0))
        varying = spread[spread > 0]
        return np.where(spread > 0, spread, np.median(varying) if varying.size else 1.0)

    return tf.nest.map_structure(unit, features)
