"""The effects of groups, which are added to a head's output, or to a classifier's logits.

A row of group g gains d·A·z[g] in each value of the output. Its design d is a 1 and its standardised slope columns,
z[g] is standard normal, and the lower triangular root A is inferred, so that the effects have the covariance A·Aᵀ.
A's entries are normal too. The spread of an intercept is then half-normal, and the chains can pass through 0, where
a logarithm would trap them.
"""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pandas as pd
import scipy.special
import tensorflow as tf

from tfp_banana.data.groups import Grouping
from tfp_banana.likelihoods.base import Given
from tfp_banana.prediction.heads import Head
from tfp_banana.support import padding, randomness
from tfp_banana.support.unknown import Unknown

_FEWEST_PLACES = 32  # The levels are rounded up, so that folds share their compiled steps.


def _fresh(codes: tf.Tensor, draws: int, values: int, dtype: str) -> tf.Tensor:
    """`(draws, codes, values)` of standard normal scores. They are evenly spread, in an order that each code sets."""
    scores = scipy.special.ndtri((np.arange(draws) + 0.5) / draws)
    keys = codes[:, None] + tf.range(values) * 0x3C6EF372
    return tf.transpose(
        tf.gather((scores / (scores.std() or 1)).astype(dtype), randomness.orders(keys, draws)), [2, 0, 1]
    )


@dataclasses.dataclass(frozen=True)
class Effect:
    """That of one grouping on one head. The unknowns' values may have draws on a first axis."""

    head: Head
    grouping: Grouping

    @property
    def terms(self) -> int:
        return 1 + len(self.grouping.slopes)

    @property
    def basis(self) -> np.ndarray:
        """`(entries, terms, terms)`: what each coordinate of a root adds to it. Each term has a mean variance of 1."""
        rows, columns = np.tril_indices(self.terms)
        basis = np.zeros((len(rows), self.terms, self.terms), self.head.dtype)
        basis[np.arange(len(rows)), rows, columns] = (rows + 1) ** -0.5
        return basis

    @property
    def root(self) -> Unknown:
        return Unknown(f"{self.head.prefix}root of {self.grouping.name}", (self.head.width, len(self.basis)))

    @property
    def scores(self) -> Unknown:
        places = padding.size(max(1, len(self.grouping.levels)), 1, _FEWEST_PLACES)
        return Unknown(f"{self.head.prefix}scores of {self.grouping.name}", (places, self.head.width, self.terms))

    def _of(self, named: Given, scores: tf.Tensor) -> tf.Tensor:
        """A·z for these `scores`, as `(..., groups, values, terms)`."""
        roots = tf.reduce_sum(named[self.root.name][..., None, None] * self.basis, -3)
        return tf.reduce_sum(roots[..., None, :, :, :] * scores[..., None, :], -1)

    def _by_row(self, effects: tf.Tensor, columns: Given) -> tf.Tensor:
        offsets = tf.reduce_sum(effects * columns[self.grouping.design_key][:, None], -1)
        return offsets[(..., *[None] * (len(self.head.shape) - 1), slice(None) if self.head.shape else 0)]

    def under_draw(self, named: Given, columns: Given) -> tf.Tensor:
        """What it adds to each row. A new group gets its mean, which is nothing."""
        codes = columns[self.grouping.codes_key]
        effects = tf.gather(self._of(named, named[self.scores.name]), tf.maximum(codes, 0))
        return self._by_row(effects * tf.cast(codes >= 0, effects.dtype)[:, None, None], columns)

    def under_draws(self, named: Given, columns: Given) -> tf.Tensor:
        """The same for each draw. A new group gets a fresh effect in each, which all its rows share."""
        (codes, places), scores = tf.unique(columns[self.grouping.codes_key]), named[self.scores.name]
        draws, _, width, terms = scores.shape
        is_new = codes < 0
        fresh = _fresh(tf.boolean_mask(codes, is_new), draws, width * terms, self.head.dtype)
        both = tf.concat([scores, tf.reshape(fresh, [draws, tf.shape(fresh)[1], width, terms])], 1)
        places_in_both = tf.where(is_new, scores.shape[1] - 1 + tf.cumsum(tf.cast(is_new, tf.int32)), codes)
        effects = self._of(named, tf.gather(both, places_in_both, axis=1))
        return self._by_row(tf.gather(effects, places, axis=1), columns)

    def _units(self) -> np.ndarray:
        """`(values, terms)`: from the network's units to those of the labels, or of their logarithm or log-odds."""
        head, scales = self.head, np.ones(self.head.width)
        mapped = head.mean_shape[-1] if head.mean_shape and not head.custom else head.width
        scales[:mapped] = head.output_map.scale
        return scales[:, None] / np.array([1, *(spread for _, spread in self.grouping.moments)])

    def spreads(self, named: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The standard deviation of each term among the groups, and its correlation with the intercept."""
        roots, name = np.tensordot(named[self.root.name], self.basis, 1), self.head.prefix + self.grouping.name
        sizes = np.linalg.norm(roots, axis=-1)
        reported = {f"{name} spread": sizes[..., 0] * self._units()[:, 0]}
        for term, slope in enumerate(self.grouping.slopes, 1):
            reported[f"{name} spread of {slope}"] = sizes[..., term] * self._units()[:, term]
            shared = np.sign(roots[..., 0, 0]) * roots[..., term, 0]
            reported[f"{name} correlation of {slope}"] = shared / np.maximum(sizes[..., term], 1e-30)
        return reported

    def draws(self, named: Given) -> np.ndarray:
        """`(draws, groups, values, terms)`, in the user's units."""
        return self._of(named, named[self.scores.name]).numpy()[:, : len(self.grouping.levels)] * self._units()

    def table(self, named: Given, level: float) -> pd.DataFrame:
        """A line for each group, value of the output and term."""
        grouping, head, effects = self.grouping, self.head, self.draws(named)
        group, value, term = np.indices(effects.shape[1:]).reshape(3, -1)
        lower, upper = np.quantile(effects, [(1 - level) / 2, (1 + level) / 2], 0).reshape(2, -1)
        given = (head.classes if head.is_softmax else head.names) or []
        outputs = given if len(given) == head.width else range(head.width)
        names = [head.name] if head.width == 1 else [f"{head.prefix}{name}" for name in outputs]
        return pd.DataFrame(
            {
                "column": grouping.name,
                "group": grouping.values[group],
                "term": np.array(["intercept", *grouping.slopes])[term],
                "output": np.array(names)[value],
                "effect": effects.mean(0).ravel(),
                "lower": lower,
                "upper": upper,
                "rows": np.array(grouping.rows)[group],
            }
        )
