"""A raw table: text, gaps, a date, a rare category and a column with no effect."""

import numpy as np
import pandas as pd

from tests.helpers import quick

SIZES = ["small", "medium", "large"]
QUICK = {"callbacks": [quick(burn_in=400)], "random_state": 0}


def loans(rows=100, seed=0):
    """The columns, and a risk that rises with debt and size and falls with income."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "debt": rng.uniform(0, 4000, rows),
            "income": rng.normal(50_000, 10_000, rows),
            "size": rng.choice(SIZES, rows),
            "town": np.where(np.arange(rows) == 3, "rare", rng.choice(["north", "south"], rows)),
            "since": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, rows), "D"),
        }
    )
    risk = (x.debt - 2000) / 600 - (x.income - 50_000) / 10_000 + x["size"].map(SIZES.index) - 1
    return x.assign(income=x.income.mask(np.arange(rows) % 15 == 7)), risk


def statuses(risk, seed=0):
    return pd.Series(np.where(risk > np.random.default_rng(seed).logistic(size=len(risk)) / 2, "bad", "good"))
