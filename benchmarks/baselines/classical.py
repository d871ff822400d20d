"""Each field's own tool, from statsmodels and lifelines. All give the mean log-likelihood of the held-out rows."""

import lifelines
import numpy as np
import pandas as pd
import scipy.stats
import statsmodels.api as sm
from statsmodels.miscmodels.ordinal_model import OrderedModel


def design(x: pd.DataFrame) -> pd.DataFrame:
    """One-hot columns without their first level, and all standardised, which helps the optimisers."""
    features = pd.get_dummies(x, drop_first=True).astype(float)
    return (features - features.mean()) / features.std()


def negative_binomial(x: pd.DataFrame, y: pd.Series, few: np.ndarray, held: np.ndarray) -> float:
    x = sm.add_constant(design(x))
    fitted = sm.NegativeBinomial(y.iloc[few], x.iloc[few]).fit(disp=0, maxiter=1000)
    mean, alpha = fitted.predict(x.iloc[held]), fitted.params["alpha"]
    return float(scipy.stats.nbinom.logpmf(y.iloc[held], 1 / alpha, 1 / (1 + alpha * mean)).mean())


def poisson(x: pd.DataFrame, y: pd.Series, few: np.ndarray, held: np.ndarray, exposure: str) -> float:
    offset, x = np.log(x[exposure]), sm.add_constant(design(x.drop(columns=exposure)))
    fitted = sm.GLM(y.iloc[few], x.iloc[few], sm.families.Poisson(), offset=offset.iloc[few]).fit()
    return float(
        scipy.stats.poisson.logpmf(y.iloc[held], fitted.predict(x.iloc[held], offset=offset.iloc[held])).mean()
    )


def ordered_logit(x: pd.DataFrame, y: pd.Series, few: np.ndarray, held: np.ndarray, levels: list[str]) -> float:
    x, places = design(x), pd.Index(levels).get_indexer(y)
    fitted = OrderedModel(places[few], x.iloc[few], distr="logit").fit(method="bfgs", maxiter=1000, disp=0)
    return float(np.log(np.asarray(fitted.predict(x.iloc[held]))[np.arange(len(held)), places[held]]).mean())


def weibull_and_cox(x: pd.DataFrame, y: pd.DataFrame, few: np.ndarray, held: np.ndarray) -> tuple[float, np.ndarray]:
    """The Weibull regression's log-likelihood, and scores of Cox's that rise with the time."""
    rows = pd.concat([design(x), y], axis=1)
    weibull, cox = (own().fit(rows.iloc[few], *y) for own in (lifelines.WeibullAFTFitter, lifelines.CoxPHFitter))
    return float(weibull.score(rows.iloc[held])), -cox.predict_partial_hazard(rows.iloc[held]).to_numpy()
