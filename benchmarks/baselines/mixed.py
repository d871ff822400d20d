"""Mixed models, from statsmodels and GPBoost. Each returns a function that predicts the mean label of some rows."""

import warnings
from collections.abc import Callable

import gpboost
import numpy as np
import pandas as pd
import statsmodels.api as sm

from benchmarks.tasks.grouped import Grouped

Predict = Callable[[pd.DataFrame], np.ndarray]
_FAMILIES = {"real": "gaussian", "binary": "bernoulli_logit", "count": "negative_binomial"}
_MOST_LEVELS = 6


def _design(table: Grouped) -> Predict:
    """A number with a few values, such as a year, gets a coefficient for each, as a statistician would give it."""

    def wide(x: pd.DataFrame) -> pd.DataFrame:
        return pd.get_dummies(x.drop(columns=table.groups), columns=factors, dtype=float)

    inputs = table.x.drop(columns=table.groups)
    factors = [name for name in inputs if inputs[name].nunique() <= _MOST_LEVELS]
    fitted = wide(table.x)
    kept = np.abs(np.diag(np.linalg.qr(fitted - fitted.mean(), "r"))) > 1e-6
    mean, scale = fitted.mean()[kept], fitted.std()[kept]
    return lambda x: np.c_[np.ones(len(x)), (wide(x).reindex(columns=mean.index, fill_value=0.0) - mean) / scale]


def with_statsmodels(table: Grouped) -> Predict:
    """For real labels and one column of groups."""
    design, (name,) = _design(table), table.groups
    with warnings.catch_warnings(action="ignore"):
        fit = sm.MixedLM(table.y, design(table.x), table.x[name]).fit()
    effects = {group: effect.iloc[0] for group, effect in fit.random_effects.items()}
    return lambda x: design(x) @ fit.fe_params + x[name].map(effects).fillna(0).to_numpy()


def _effects(table: Grouped) -> gpboost.GPModel:
    return gpboost.GPModel(group_data=table.x[table.groups].astype(str), likelihood=_FAMILIES[table.kind])


def linear(table: Grouped) -> Predict:
    design, model = _design(table), _effects(table)
    model.fit(y=table.y, X=design(table.x))
    return lambda x: model.predict(group_data_pred=x[table.groups].astype(str), X_pred=design(x))["mu"]


def boosted(table: Grouped) -> Predict:
    """Trees beside the effects. Their depth and number are chosen on a fifth of the rows."""
    design, is_held = _design(table), np.random.default_rng(0).random(len(table.y)) < 0.2
    rest, held, tried = table.take(~is_held), table.take(is_held), []
    unit = table.y.var() if table.kind == "real" else 1  # Its gradients are divided by the variance of the noise.
    for depth in (1, 3):
        settings = {"learning_rate": 0.1 * unit, "max_depth": depth, "min_data_in_leaf": 20, "verbose": -1}
        (model := _effects(rest)).set_prediction_data(group_data_pred=held.x[table.groups].astype(str))
        rows = gpboost.Dataset(design(rest.x), rest.y)
        scored = gpboost.Dataset(design(held.x), held.y, reference=rows)
        booster = gpboost.train(
            settings, rows, 300, model, valid_sets=scored, early_stopping_rounds=10, verbose_eval=False
        )
        tried.append((*booster.best_score["valid_0"].values(), booster.best_iteration, depth, settings))
    _, rounds, _, settings = min(tried)
    booster = gpboost.train(settings, gpboost.Dataset(design(table.x), table.y), rounds, _effects(table))
    return lambda x: booster.predict(design(x), group_data_pred=x[table.groups].astype(str))["response_mean"]
