"""Where each label falls in its predicted distribution, as in "Randomized Quantile Residuals"."""

import dataclasses
from typing import Self

import numpy as np
import scipy.special

from tfp_banana.data import tables
from tfp_banana.fitting.fitted import Fitted
from tfp_banana.likelihoods import Likelihood
from tfp_banana.prediction.predictor import Examples

_DRAWS, _FARTHEST, _MOST_COLUMNS = 40, 5.0, 100


@dataclasses.dataclass(frozen=True)
class Residuals:
    """Those of one value of the output, for the rows that have its label. Under a right model they are standard normal.

    That holds under the average for new labels, and under a single draw for the labels of the fit, which the average
    has come too near. So a departure counts only if both show it.

    Attributes:
        scores: `(1 + draws, rows)`: those under the average, and then those under each draw.
        zero_chances: In the same form, if 0 has a probability of its own.
        columns: The prediction, and the numbers that the model reads.
    """

    likelihood: Likelihood
    is_log: bool
    labels: np.ndarray
    scores: np.ndarray
    zero_chances: np.ndarray | None
    columns: dict[str, np.ndarray]

    @classmethod
    def of(cls, fitted: Fitted, examples: Examples, output: int | str | None) -> Self:
        """Of several classes it takes by default the one that each row is predicted to have."""
        predictor = fitted.predictor
        predictive = fitted.predictive
        draws = fitted.pooled(min(_DRAWS, len(fitted.posterior)))
        takes_top = (
            output is None and predictor.heads[0].is_softmax and predictor.output_size == predictor.heads[0].width
        )
        head, place = predictor.value(0 if takes_top else output)
        number, likelihood, parts = [each.name for each in predictor.heads].index(head.name), head.likelihood, []
        counts_zeros = likelihood._whole or likelihood._has_zeros
        for rows in map(examples.take, predictive.chunks(len(examples), 4 * len(draws), None)):
            ensemble, y = predictive.of_examples(draws, rows)[number], rows.labels[number]
            by_draw, means = ensemble.brackets(y), np.reshape(ensemble.calibrated_means(), (len(draws), len(rows), -1))
            smoothed = ensemble._smoothed().brackets(y) if ensemble.correction.smoothing else by_draw
            zeros = ensemble.brackets(np.zeros(y.shape))[1] if counts_zeros else by_draw[0]
            averages = np.mean([*smoothed, zeros, means], 1, keepdims=True)
            whole = np.concatenate([averages, [*by_draw, zeros, means]], 1, dtype=np.float64)
            parts.append(whole[..., np.arange(len(rows)), means.mean(0).argmax(1) if takes_top else place])
        labels = head.like_means(examples.labels[number]).reshape(len(examples), -1)[:, place]
        hidden = np.ma.getmaskarray(examples.labels[number]).reshape(len(examples), -1)
        kept = (examples.weights > 0) & ~hidden[:, min(place, hidden.shape[1] - 1)]
        lower, upper, zero_chances, predictions = np.concatenate(parts, 2)[..., kept]
        ranks = lower + (upper - lower) * np.random.default_rng(0).random(kept.sum())
        scores = np.clip(scipy.special.ndtri(np.clip(ranks, 0, 1)), -_FARTHEST, _FARTHEST)
        columns = {
            "the prediction": predictions[0],
            **{name: v[kept] for name, v in _numbers(fitted, examples).items()},
        }
        labels = np.ma.getdata(labels)[kept]
        return cls(likelihood, head.mapping.log, labels, scores, zero_chances if counts_zeros else None, columns)


def _numbers(fitted: Fitted, examples: Examples) -> dict[str, np.ndarray]:
    encoder, columns = fitted.predictor.encoder, dict[str, np.ndarray]()
    for name, values in encoder.raw(examples.table).items() if encoder.tabular or encoder.schema.is_table else ():
        if not tables.is_text(values):
            by_place = values.reshape(len(values), -1).T
            names = (
                [repr(name)]
                if name != tables.ARRAY and len(by_place) == 1
                else [f"column {i}" for i in range(len(by_place))]
            )
            columns.update(zip(names, by_place, strict=True))
    return dict(list(columns.items())[:_MOST_COLUMNS])
