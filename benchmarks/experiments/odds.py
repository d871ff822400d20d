"""Equalised odds between Black and White people on income, against fairlearn's reduction. All rows have labels."""

from typing import Any

import numpy as np
import pandas as pd
from fairlearn import reductions
from sklearn import ensemble, linear_model

from benchmarks import report
from benchmarks.runner import Runner
from benchmarks.tasks import census, splits
from tfp_banana.estimators import BayesianClassifier
from tfp_banana.knowledge import Parity

GROUPS = ["Black", "White"]
CASES = [f"{model}, {way}" for model in ("ours", "logistic", "boosting") for way in ("plain", "fair")]


def run(runner: Runner) -> None:
    pool, held = (
        own.take(own.x.race.isin(GROUPS).to_numpy()) for own in census.load("income", runner.data, runner.validation)
    )
    rows = pd.concat([pool.x, held.x], ignore_index=True).rename_axis("row").reset_index()
    both = type(pool)(rows, np.concatenate([pool.y, held.y]).astype(int), pool.inputs, pool.categorical)
    encoded = pd.get_dummies(rows[pool.inputs], columns=pool.categorical).astype(float)
    encoded = (encoded - encoded.mean()) / np.where(encoded.nunique() > 2, encoded.std(), 1)

    def chances(case: str, few: Any, test: Any, seed: int) -> np.ndarray:
        """Of a positive decision. fairlearn's classifier decides at random."""
        name, way = case.split(", ")
        if name == "ours":
            known = Parity("race", given="label") if way == "fair" else None
            model = BayesianClassifier(known, random_state=seed, inputs=few.inputs, categorical=few.categorical)
            return model.fit(few.x.assign(label=few.y), few.y).predict(test.x)
        x, new = (encoded.iloc[own.x.row].to_numpy() for own in (few, test))
        model = linear_model.LogisticRegression(max_iter=1000)
        if name == "boosting":
            model = ensemble.HistGradientBoostingClassifier(max_depth=3, random_state=seed)
        if way == "plain":
            return model.fit(x, few.y).predict(new)
        mixture = reductions.ExponentiatedGradient(model, reductions.EqualizedOdds())
        mixture.fit(x, few.y, sensitive_features=few.x.race)
        return sum(weight * mixture.predictors_[i].predict(new) for i, weight in mixture.weights_.items() if weight)

    def measure(case: str, seed: int) -> dict[str, Any]:
        few, test = (own(both, len(both.y) // 2, seed) for own in (splits.labelled, splits.unlabelled))
        decided = chances(case, few, test, seed)
        rates = pd.Series(decided).groupby([test.y, test.x.race.to_numpy()]).mean().unstack()
        gaps = rates.White - rates.Black
        accuracy = 100 * np.mean(np.where(test.y, decided, 1 - decided))
        return {"accuracy, %": accuracy, "true positive gap": gaps[1], "false positive gap": gaps[0]}

    table = runner.table("odds", CASES, measure)
    if not runner.only:
        means = table.groupby(level=0).mean()
        for name, gap in means.loc["ours, fair"].filter(like="gap").items():
            report.verdict(f"the {name} is under 0.03", gap, abs(gap) < 0.03)
        ours, *theirs = -np.diff(means["accuracy, %"][CASES].to_numpy().reshape(-1, 2))[:, 0]
        report.verdict("we lose less accuracy than fairlearn does", ours - min(theirs), ours < min(theirs))
