"""Simulated labels of each kind, whose level rises with the column a and falls with b."""

import dataclasses

import numpy as np
import pandas as pd

from tfp_banana import likelihoods

GRADES = ["poor", "fair", "good", "best"]
CUT_POINTS = np.array([-1.5, 0.0, 2.0])


@dataclasses.dataclass(frozen=True)
class Outcome:
    likelihood: likelihoods.Likelihood
    x: pd.DataFrame
    y: pd.Series | pd.DataFrame
    unknowns: dict


def simulate(name, rows=100, seed=0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("abc")).assign(years=rng.uniform(0.5, 9, rows))
    level = (0.7 * x.a - 0.4 * x.b).to_numpy()
    rate, noise = np.exp(level), rng.normal(size=rows)
    time, last_seen = 900 * rate * rng.weibull(1.5, rows), rng.uniform(100, 2500, rows)
    likelihood, y, unknowns = {
        "Poisson": (likelihoods.Poisson("years"), rng.poisson(40 * x.years * rate), {}),
        "NegativeBinomial": (
            likelihoods.NegativeBinomial("years"),
            rng.poisson(x.years * rate * rng.gamma(2, 0.5, rows)),
            {"dispersion": 0.5},
        ),
        "Gamma": (likelihoods.Gamma(), 2e4 * rate * rng.gamma(3, 1 / 3, rows), {"shape": 3}),
        "StudentT": (likelihoods.StudentT(), 500 + 50 * level + 10 * rng.standard_t(3, rows), {"scale": 10, "df": 3}),
        "Heteroscedastic": (likelihoods.Heteroscedastic(), 500 + 50 * level + 10 * np.exp(x.c / 2) * noise, {}),
        "known noise": (likelihoods.Gaussian("years"), 500 + 50 * level + x.years * noise, {}),
        "Ordinal": (
            likelihoods.Ordinal(GRADES),
            np.array(GRADES)[np.searchsorted(CUT_POINTS, 2 * level + rng.logistic(size=rows))],
            {"cut_points": CUT_POINTS},
        ),
        "Survival": (
            likelihoods.Survival(),
            pd.DataFrame({"days": np.minimum(time, last_seen), "died": time < last_seen}),
            {"shape": 1.5},
        ),
    }[name]
    return Outcome(likelihood, x, y if isinstance(y, pd.DataFrame) else pd.Series(y, name="outcome"), unknowns)


NAMES = ["Poisson", "NegativeBinomial", "Gamma", "StudentT", "Heteroscedastic", "known noise", "Ordinal", "Survival"]
