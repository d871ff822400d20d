"""`check`: whether the likelihood fits some labels."""

from typing import Any

import numpy as np
import pandas as pd

from tfp_banana.compat import outside_strategy
from tfp_banana.data import tables
from tfp_banana.fitting import misfit
from tfp_banana.fitting.residuals import Residuals
from tfp_banana.model import Subject, fitted_of

_MOST_ROWS = 4096


@outside_strategy()
def residuals_of(model: Subject, x: Any, y: Any, output: int | str | None) -> Residuals:
    fitted = fitted_of(model)
    predictor, table = fitted.predictor, tables.read(x)
    if hasattr(model, "_labels"):
        y = model._labels(y)
    examples = predictor.examples(predictor.encoder.schema.align(table), y)
    rows = np.random.default_rng(0).permutation(len(examples))[:_MOST_ROWS]
    residuals = Residuals.of(fitted, examples.take(rows), output)
    if len(residuals.labels) < misfit.FEWEST_ROWS:
        raise ValueError(f"A check needs {misfit.FEWEST_ROWS} labels or more, and there are {len(residuals.labels)}.")
    return residuals


def check(model: Subject, x: Any, y: Any, *, output: int | str | None = None) -> pd.DataFrame:
    """Whether labels scatter around the predictions as the likelihood says. They may be those of the fit, or new ones.

    It looks at the coverage of 90% intervals, the dispersion, the zeros, the tails, the skew, and at trends of the
    residuals and of their spread along each column. Of a classifier only the trend says anything. A model that is right
    is rejected in less than one call in twenty. It reads 4,096 of the rows at most.

    Args:
        output: One of several outputs, or a class. By default each row is judged on the class that it is given.

    Returns:
        For each aspect, what is `observed` and `expected`, the `z` of their difference, the `verdict`, which is "ok" or
        "rejected", and then a `finding` and a `remedy` in words. A difference that is sure but slight is "ok".
    """
    return misfit.table(residuals_of(model, x, y, output))
