"""Runs a predictor under many draws, on any number of rows, in bounded memory."""

import copy
import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_banana.data.streams import take
from tfp_banana.data.tables import Table
from tfp_banana.data.tabular import Counts
from tfp_banana.likelihoods import Ordinal, Survival
from tfp_banana.likelihoods.base import Given
from tfp_banana.likelihoods.classification import Classification
from tfp_banana.prediction.classes import Classes
from tfp_banana.prediction.corrections import Correction
from tfp_banana.prediction.durations import Durations
from tfp_banana.prediction.ensemble import Ensemble
from tfp_banana.prediction.footprint import Footprint
from tfp_banana.prediction.grades import Grades
from tfp_banana.prediction.heads import Head
from tfp_banana.prediction.layout import Draws, SharedDraws, Split, chunks
from tfp_banana.prediction.predictor import Examples, Predictor, signature
from tfp_banana.support import checks

_KINDS = {Classification: Classes, Ordinal: Grades, Survival: Durations}


def kind_of(head: Head) -> type[Ensemble]:
    return next((kind for family, kind in _KINDS.items() if isinstance(head.likelihood, family)), Ensemble)


def _stacked(function: Callable[[tf.Tensor], list[tf.Tensor]], count: int) -> list[tf.Tensor]:
    """`tf.map_fn` over a range, without the tensor lists that LiteRT cannot convert."""

    def step(i: tf.Tensor, stacked: list[tf.Tensor]) -> Any:
        pairs = zip(stacked, function(i), strict=True)
        return i + 1, [tf.tensor_scatter_nd_update(whole, [[i]], part[None]) for whole, part in pairs]

    first = [tf.tile(part[None], [count, *[1] * part.shape.rank]) for part in function(tf.constant(0))]
    return tf.while_loop(lambda i, _: i < count, step, (1, first))[1] if count > 1 else first


class Predictive:
    """Evaluates a predictor under many draws. A `portable` one is for the export, and is traced with its caller."""

    def __init__(self, predictor: Predictor, eager: bool = False, portable: bool = False) -> None:
        self.predictor, self._portable = predictor, portable
        self.corrections = [Correction()] * len(predictor.heads)
        self.category_counts: Counts = {}
        self.footprint: Footprint | None = None
        self._traces, self._graphs = not (eager or portable), dict[Hashable, Callable[..., list[tf.Tensor]]]()

    def _run(self, function: Callable[..., list[tf.Tensor]], draws: Any, features: Any, *rest: tf.Tensor) -> Any:
        """`function` of these arguments, traced once for any number of draws and of rows."""
        if not self._traces:
            return function(self, draws, features, *rest)
        shapes = [
            (None, *part.shape[1:]) if part.shape.rank > 1 else tuple(part.shape) for part in tf.nest.flatten(draws)
        ]
        if (key := (function, *shapes)) not in self._graphs:
            specs = tf.nest.pack_sequence_as(draws, [tf.TensorSpec(shape, self.predictor.dtype) for shape in shapes])
            matrix = tf.TensorSpec((None, None), self.predictor.dtype)
            others = [matrix] * 3 if rest else [signature(self.predictor.feature_spec)]
            with tf.init_scope():
                traced = tf.function(functools.partial(function, self), autograph=False)
                self._graphs[key] = traced.get_concrete_function(specs, *others)
        return self._graphs[key](draws, features, *rest)

    def corrected(
        self, corrections: Sequence[Correction], category_counts: Counts, footprint: Footprint | None
    ) -> "Predictive":
        """A copy with the same graph, a correction for each head, and what the labelled rows were like."""
        corrected = copy.copy(self)
        corrected.corrections, corrected.category_counts = list(corrections) or self.corrections, category_counts
        corrected.footprint = footprint
        return corrected

    def _values(self, draws: tf.Tensor, features: Any) -> list[tf.Tensor]:
        return self._over_draws(draws, lambda i: features)

    def _filled_values(
        self, draws: tf.Tensor, features: tf.Tensor, unknown: tf.Tensor, stand_ins: tf.Tensor
    ) -> list[tf.Tensor]:
        """Each draw takes its own row of `stand_ins` for the features that are `unknown`."""
        shape = signature(self.predictor.input_spec).shape
        return self._over_draws(
            draws, lambda i: tf.ensure_shape((1 - unknown) * features + unknown * tf.gather(stand_ins, i), shape)
        )

    def _logits(self, weights: tf.Tensor | list[tf.Tensor], features: Any) -> list[tf.Tensor]:
        pairs = zip(self.predictor.heads, self.predictor.outputs(weights, features), strict=True)
        return [head.logits(output) for head, output in pairs]

    def _member_values(self, runs: list[tf.Tensor], features: Any) -> list[tf.Tensor]:
        """Under the draws of one member of a `Split`. Vectorising leaves all that they share to run once."""
        if not (varying := {str(i): run for i, run in enumerate(runs) if run.shape.rank > 1}):
            return [output[None] for output in self._logits(runs, features)]

        def one(chosen: dict[str, tf.Tensor]) -> list[tf.Tensor]:
            return self._logits([chosen.get(str(i), run) for i, run in enumerate(runs)], features)

        return tf.vectorized_map(one, varying, warn=False)

    def _of_split(self, split: Split, features: Any) -> tuple[list[tf.Tensor], tf.Tensor]:
        members, coordinates = tf.nest.map_structure(tf.convert_to_tensor, split)
        by_member = [self._run(Predictive._member_values, runs, features) for runs in members]
        turns = max(run.shape[0] if run.shape.rank > 1 else 1 for run in members[0])
        turn, member = np.divmod(np.arange(coordinates.shape[0]), len(members))
        order = member * turns + turn % turns
        return [tf.gather(tf.concat(parts, 0), order) for parts in zip(*by_member, strict=True)], coordinates

    def _over_draws(self, draws: tf.Tensor, features_of: Callable[[tf.Tensor], Any]) -> list[tf.Tensor]:
        def one(i: tf.Tensor) -> list[tf.Tensor]:
            return self._logits(self.predictor.layout.of_network(tf.gather(draws, i)), features_of(i))

        if self._portable:
            return _stacked(one, draws.shape[0])
        types = [draws.dtype] * len(self.predictor.heads)
        return tf.map_fn(one, tf.range(tf.shape(draws)[0]), fn_output_signature=types)

    def __call__(
        self,
        draws: Draws | Split | list[tf.Tensor],
        features: Any,
        columns: Given | None,
        raw: Mapping[str, Any] | None = None,
    ) -> list[Ensemble]:
        """`draws` may be tensors: their `chunks` or their `Split`. `raw` inputs show which features are unknown."""
        predictor, encoder = self.predictor, self.predictor.encoder
        unknown = encoder.tabular._unknown(raw, self.category_counts) if encoder.tabular and raw else None
        stand_ins, cast = None, functools.partial(tf.cast, dtype=predictor.dtype)
        if unknown is None or (tf.executing_eagerly() and not np.any(unknown)):
            specs, features = signature(predictor.feature_spec), predictor.network.cache(features)
            leaves = zip(tf.nest.flatten(features), tf.nest.flatten(specs), strict=True)
            features = tf.nest.pack_sequence_as(specs, [tf.cast(tf.convert_to_tensor(a), s.dtype) for a, s in leaves])
            draws = predictor.layout.split_shared(draws) if isinstance(draws, SharedDraws) else draws
            if isinstance(draws, Split):
                return self._with_effects(*self._of_split(draws, features), columns)
        else:
            assert encoder.tabular and raw and not isinstance(draws, Split)
            count = sum(part.shape[0] for part in draws) if isinstance(draws, list) else len(draws)
            with tf.init_scope():
                stand_ins = cast(encoder.tabular._stand_ins(count, self.category_counts))
            features = cast(encoder(raw) if encoder.backbone else features)
        values, coordinates, start = [], [], 0
        for part in map(tf.convert_to_tensor, draws if isinstance(draws, list) else chunks(draws)):
            if stand_ins is None:
                values.append(self._run(Predictive._values, part, features))
            else:
                filled = features, cast(unknown), stand_ins[start:][: part.shape[0]]
                values.append(self._run(Predictive._filled_values, part, *filled))
            coordinates.append(tf.gather(part, tf.range(predictor.network.size, predictor.layout.size), axis=1))
            start += part.shape[0]
        by_head = [tf.concat(parts, 0) for parts in zip(*values, strict=True)]
        return self._with_effects(by_head, tf.concat(coordinates, 0), columns)

    def _with_effects(self, values: list[tf.Tensor], coordinates: tf.Tensor, columns: Given | None) -> list[Ensemble]:
        if (predictor := self.predictor).effects and columns:
            named = predictor.layout.named(coordinates, [u.name for e in predictor.effects for u in (e.root, e.scores)])
            offsets = (predictor.offsets(head, named, columns, of_draws=True) for head in predictor.heads)
            values = [raw if more is None else raw + more for raw, more in zip(values, offsets, strict=True)]
        return self.ensembles(values, coordinates, columns)

    def of_examples(self, draws: Draws, examples: Examples) -> list[Ensemble]:
        encoder = self.predictor.encoder
        return self(
            draws, examples.features, examples.columns, encoder.raw(examples.table) if encoder.tabular else None
        )

    def ensembles(self, values: list[tf.Tensor], coordinates: tf.Tensor, columns: Given | None) -> list[Ensemble]:
        """Each head, from its `values` under the draws that have these `coordinates`."""
        layout, by_head = self.predictor.layout, zip(self.predictor.heads, values, self.corrections, strict=True)
        return [kind_of(head)(head, raw, layout, coordinates, columns, fix) for head, raw, fix in by_head]

    def chunks(self, rows: int, draws: int, batch_size: int | None) -> Iterator[slice]:
        """Runs of rows for which the outputs of all draws, and one draw's activations, stay small."""
        specs = tf.nest.flatten(signature(self.predictor.feature_spec))
        width = sum(math.prod(size or 64 for size in spec.shape[1:]) for spec in specs)
        size = max(1, min(4096, 2**20 // width, 2**23 // (draws * self.predictor.output_size)))
        step = size if batch_size is None else checks.count("batch_size", batch_size)
        return (slice(start, start + step) for start in range(0, rows, step))

    def apply(
        self,
        function: Callable[[Ensemble], Any],
        draws: Draws,
        tables: Iterable[Table],
        batch_size: int | None,
        axis: int = 0,
    ) -> list[Any]:
        """`function` of each head on the rows of all `tables`, as arrays joined on `axis`."""
        encoder, results, seen, size = self.predictor.encoder, [], 0, 0
        for table in tables:
            checked, seen, arrays = encoder.check(table), seen + len(table), None
            columns = self.predictor.columns(table)
            for rows in self.chunks(len(table), len(draws), batch_size):
                chunk = checked.take(rows)
                by_head = list(map(function, self(draws, encoder.features(chunk), take(columns, rows), chunk.columns)))
                parts = [np.asarray(part) for part in tf.nest.flatten(by_head)]
                if arrays is None:  # Made once: a list of small results would pin the freed memory between them.
                    size += len(table) * sum(part.nbytes // part.shape[axis] for part in parts)
                    what = f"The result of {len(draws):,} draws on {seen:,} rows"
                    checks.within_memory(what, size, "Ask for fewer rows at a time.")
                    arrays = [np.empty((*p.shape[:axis], len(table), *p.shape[axis + 1 :]), p.dtype) for p in parts]
                for array, part in zip(arrays, parts, strict=True):
                    array[(slice(None),) * axis + (rows,)] = part
            results.append(tf.nest.pack_sequence_as(by_head, arrays))
        return results[0] if len(results) == 1 else tf.nest.map_structure(lambda *r: np.concatenate(r, axis), *results)
