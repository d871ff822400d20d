"""One output of the network, with its likelihood and its map to the user's units."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NotRequired, TypedDict

import numpy as np
import tensorflow as tf

from tfp_banana.likelihoods import catalogue
from tfp_banana.likelihoods.base import UNSET, Given, Likelihood, Units
from tfp_banana.likelihoods.classification import Classification
from tfp_banana.likelihoods.custom import CustomLikelihood
from tfp_banana.likelihoods.linked import Linked
from tfp_banana.likelihoods.ordinal import Ordinal
from tfp_banana.prediction.target import TargetMap
from tfp_banana.support.unknown import Shape, Unknown


class Described(TypedDict):
    """A head in a file. `unknowns` has their names and shapes, which files before version 3 leave out."""

    likelihood: catalogue.Described | None
    target: dict[str, Any] | None
    noise_unit: float | list[float]
    unknowns: NotRequired[list[list[Any]]]
    names: NotRequired[list[str]]
    classes: NotRequired[list[Any]]


@dataclasses.dataclass
class Head:
    """One output tensor.

    Attributes:
        shape: The shape of one row of it.
        prefix: What the names of its unknowns, metrics and exported outputs start with, if there are several heads.
        target: None until a map is given or inferred. A likelihood that `uses_target` gets its labels through
            it, and one with a log link its output.
        noise_unit: The spread of the labels in the network's units, which centres the noise prior.
        names: Those of the columns of the labels, if it has several and was fitted on a DataFrame.
        classes: The label of each class, if those are not the classes' numbers. A sigmoid predicts the second of two.
    """

    name: str
    shape: Shape
    dtype: str
    prefix: str = ""
    likelihood: Likelihood = UNSET
    target: TargetMap | None = None
    noise_unit: float | list[float] = 1.0
    names: list[str] | None = None
    classes: list[Any] | None = None

    @property
    def width(self) -> int:
        return self.shape[-1] if self.shape else 1

    @property
    def classifier(self) -> Classification | None:
        """The likelihood, for the features that need classes."""
        return self.likelihood if isinstance(self.likelihood, Classification) else None

    @property
    def classifies(self) -> bool:
        return self.classifier is not None

    @property
    def has_classes(self) -> bool:
        return self.classifies or isinstance(self.likelihood, Ordinal)

    @property
    def is_softmax(self) -> bool:
        return self.classifier is not None and self.classifier._exclusive

    @property
    def regresses(self) -> bool:
        """Whether its labels are numbers with a distribution."""
        return self.likelihood._has_distribution and not self.classifies

    @property
    def takes_target(self) -> bool:
        return self.likelihood.uses_target or self.likelihood is UNSET

    @property
    def is_linked(self) -> bool:
        return isinstance(self.likelihood, Linked)

    @property
    def has_map(self) -> bool:
        return self.takes_target or self.is_linked

    @property
    def mapping(self) -> TargetMap:
        """From the labels that the likelihood gets to the user's."""
        return self.target if self.takes_target and self.target is not None else TargetMap()

    @property
    def output_map(self) -> TargetMap:
        """From the output to a prediction. It differs from `mapping` behind a link, which the likelihood applies."""
        return dataclasses.replace(self.target or TargetMap(), log=True) if self.is_linked else self.mapping

    @property
    def units(self) -> Units:
        shift, scale = (np.asarray(value, np.float64) for value in (self.output_map.shift, self.output_map.scale))
        known = {name: np.array([value], np.float64) for name, value in self.likelihood._known.items()}
        return Units(tf.constant(self.noise_unit, self.dtype), shift, scale, known)

    @property
    def unknowns(self) -> list[Unknown]:
        """Those of its likelihood, under their names in a draw."""
        declared = list(self.likelihood.unknowns(self.shape))
        names = [*(getattr(unknown, "name", None) for unknown in declared), *self.likelihood.columns]
        if not all(isinstance(unknown, Unknown) and isinstance(unknown.shape, tuple | list) for unknown in declared):
            raise TypeError(f"`unknowns` of {self.likelihood} must list objects such as Unknown('scale', (), tf.exp).")
        if len(set(names)) < len(names):
            raise ValueError(f"The unknowns and columns of {self.likelihood} need different names. They are {names}.")
        return [unknown._replace(name=self.prefix + unknown.name) for unknown in declared]

    @property
    def custom(self) -> CustomLikelihood | None:
        """None if the likelihood is built in, and so checks its labels itself."""
        known = catalogue.is_built_in(self.likelihood) or not self.regresses
        return None if known else CustomLikelihood(self.likelihood, self.shape, self.dtype)

    @property
    def label_shape(self) -> Shape:
        return self.likelihood._label_shape(self.shape) if self.custom is None else self.custom.label_shape()

    @property
    def prediction_shape(self) -> Shape:
        return (len(self.likelihood.levels),) if isinstance(self.likelihood, Ordinal) else self.label_shape

    @property
    def mean_shape(self) -> Shape:
        """That of one row's prediction as knowledge sees it: the output's, if it has as many values."""
        size = math.prod(self.label_shape)
        return self.shape if size == math.prod(self.shape) else (size,)

    def check(self) -> None:
        """Refuses a likelihood that needs other outputs, declares its unknowns wrongly or makes no distribution."""
        self.likelihood._check_shape(self.shape)
        self.describe()
        if self.custom is not None:
            self.custom.label_shape()

    def describe(self) -> Described:
        described: Described = {
            "likelihood": catalogue.describe(self.likelihood),
            "target": None if self.classifies or self.target is None else dataclasses.asdict(self.target),
            "noise_unit": self.noise_unit,
            "unknowns": [[u.name.removeprefix(self.prefix), list(map(int, u.shape))] for u in self.unknowns],
        }
        if self.names:
            described["names"] = self.names
        if self.classes:
            described["classes"] = self.classes
        return described

    def restore(self, described: Described) -> None:
        unknowns = [Unknown(name, tuple(shape)) for name, shape in described.get("unknowns", [])]
        self.likelihood = catalogue.restore(described["likelihood"], unknowns)
        self.target = TargetMap(**described["target"]) if described["target"] else None
        self.noise_unit, self.names = described["noise_unit"], described.get("names")
        self.classes = described.get("classes")

    def class_numbers(self, labels: np.ndarray) -> np.ndarray:
        """The number of each label's class, and NaN for one that is no class.

        Numbers may stand for classes that are text, but only where the sorted order is the network's own.
        """
        assert self.classes is not None
        if isinstance(self.classes[0], str) and labels.dtype.kind in "biuf" and self.classes == sorted(self.classes):
            return labels
        numbers = {label: number for number, label in enumerate(self.classes)}
        return np.reshape([numbers.get(label, np.nan) for label in labels.ravel().tolist()], labels.shape)

    def takes_place_of(self, other: "Head") -> bool:
        """Whether its likelihood is of the same class as the other's, with the same unknowns."""
        forms = [
            (described["likelihood"] and described["likelihood"]["class"], described["unknowns"])
            for described in (self.describe(), other.describe())
        ]
        return forms[0] == forms[1]

    def like_means(self, labels: np.ndarray) -> np.ndarray:
        """With the number of a class written out as probabilities."""
        return np.eye(self.width)[labels] if self.is_softmax and labels.dtype.kind == "i" else labels

    def to_network(self, labels: np.ndarray) -> np.ndarray:
        labels = np.ma.getdata(labels)
        return labels if labels.dtype.kind == "i" else self.mapping.to_network(labels).astype(self.dtype)

    def unprefixed(self, named: Given) -> dict[str, tf.Tensor]:
        """Its part of a draw's unknowns, under the names that its likelihood gave them."""
        return {unknown.name: named[self.prefix + unknown.name] for unknown in self.likelihood.unknowns(self.shape)}

    def given(self, output: tf.Tensor, named: Given, columns: Given | None, units: Units | None = None) -> Given:
        """What the likelihood takes beside `output`. Without `columns`, each is 1.

        `units` stand in for its own, in a graph that must serve other labels too.
        """
        given, axes = self.unprefixed(named), len(self.shape) if self.custom is None else 1
        for name in self.likelihood.columns:
            values = tf.ones(tf.shape(output)[:1]) if columns is None else columns[name]
            given[name] = tf.reshape(tf.cast(values, self.dtype), (-1, *[1] * axes))
        return self.likelihood._in_units(given, self.units if units is None else units)

    def reported(self, named: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Its unknowns, with the built-in ones in the units of the labels."""
        values = self.unprefixed(named)
        spread = tf.constant(np.multiply(self.noise_unit, self.output_map.scale), self.dtype)
        in_units = self.likelihood._in_units({**dict.fromkeys(self.likelihood.columns, 1.0), **values}, Units(spread))
        return {self.prefix + name: np.asarray(in_units[name]) for name in values}

    def log_prob(self, y: tf.Tensor, output: tf.Tensor, given: Given, counted: tf.Tensor | None = None) -> tf.Tensor:
        """The log-likelihood of each row, in the network's units. `counted` has a flag for each value of `y`."""
        values = tf.cast(self.likelihood.log_prob(y, output, given), self.dtype)
        if counted is not None:
            flags = tf.reduce_min(tf.cast(counted, self.dtype), list(range(values.shape.rank, len(counted.shape))))
            values *= flags[(..., *[None] * (values.shape.rank - flags.shape.rank))]
        return tf.reduce_sum(values, axis=list(range(1, values.shape.rank)))

    def on_logits(self) -> "Head":
        """A classifier's head for outputs that are logits, whatever the network returns."""
        likelihood = copy.copy(self.classifier)
        assert likelihood is not None
        likelihood.from_logits = True
        return dataclasses.replace(self, likelihood=likelihood)

    def logits(self, output: tf.Tensor) -> tf.Tensor:
        """A classifier's logits; any other output as it is."""
        return output if self.classifier is None else self.classifier._logits(output)

    def output(self, raw: tf.Tensor, named: Given, units: Units | None = None) -> "Output":
        return Output(self, raw, lambda: self.likelihood._typical(raw, self.given(raw, named, None, units)), units)


@dataclasses.dataclass(frozen=True)
class Output:
    """What a head gives for some rows, on the scales that knowledge reads. `typical` is in the network's units."""

    head: Head
    raw: tf.Tensor
    typical: Callable[[], tf.Tensor]
    units: Units | None = None

    def _typical(self) -> tf.Tensor:
        return self.typical() if self.head.custom is None else tf.reshape(self.typical(), (-1, *self.head.mean_shape))

    def of_real_steps(self, mask: tf.Tensor | None, in_turn: bool = True) -> "Output":
        """With each padded step replaced by a real one of its row, so that the padding says nothing.

        If they come `in_turn`, each real step counts alike. Otherwise the real steps keep their places and each padded
        one repeats its neighbour, so that no change from one step to the next is made up.
        """
        if mask is None:
            return self
        real = tf.cast(mask, tf.int32)
        if in_turn:
            turn = tf.range(tf.shape(real)[1]) % tf.maximum(tf.reduce_sum(real, 1, keepdims=True), 1)
        else:
            turn = tf.maximum(tf.cumsum(real, 1) - 1, 0)
        steps = tf.gather(tf.argsort(-real, 1, stable=True), turn, batch_dims=1)
        picked = functools.partial(tf.gather, indices=steps, batch_dims=1)
        return Output(self.head, picked(self.raw), lambda: picked(self.typical()), self.units)

    def mean(self) -> tf.Tensor:
        """Probabilities, or values in the user's units."""
        units = self.units if self.head.takes_target else None
        return self.head.mapping.to_user(self._typical(), units)

    def score(self, signed: bool) -> tf.Tensor:
        """An unbounded form, such as centred logits. If `signed`, it is one that rises with the mean."""
        likelihood, rises = self.head.likelihood, self.head.classifies or self.head.is_linked
        rises &= not likelihood._has_zeros  # Its mean takes both outputs.
        return likelihood._link(self._typical()) if signed and not rises else likelihood.score(self.raw)
