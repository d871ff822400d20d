"""Auto MPG on 80/20 splits with `guarantee=True`, and a million pairs of rows far beyond the data."""

import tempfile
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from benchmarks import report
from benchmarks.baselines import simple
from benchmarks.runner import Runner
from benchmarks.tasks import fuel, splits
from tfp_banana.estimators import BayesianRegressor
from tfp_banana.knowledge import Monotone

# What the published monotone networks are told.
KNOWLEDGE = Monotone(decreasing=["displacement", "horsepower", "weight"])
_PAIRS, _BATCH = 1_000_000, 8000


def wrong_pairs(regressor: BayesianRegressor, x: pd.DataFrame, seed: int) -> dict[str, int]:
    """Rows lie some 30 standard deviations out, and one column rises by anything from 0.01 to 100 of them."""
    rng, wrong, numbers = np.random.default_rng(seed), dict.fromkeys(("Python", "export"), 0), x.columns.drop("origin")
    with tempfile.TemporaryDirectory() as folder:
        regressor.model_.export(f"{folder}/model")
        served = tf.saved_model.load(f"{folder}/model")
    # Only the prediction, since the intervals of a million rows would take long.
    serve = served.signatures["serving_default"]
    prediction = tf.function(lambda rows: serve(**rows)["prediction"])
    ways = {
        "Python": regressor.predict,
        "export": lambda rows: prediction({name: rows[name].to_numpy("float32") for name in rows}).numpy(),
    }
    for batch in range(_PAIRS // _BATCH):
        low, name = x.sample(_BATCH, replace=True, random_state=rng), KNOWLEDGE.decreasing[batch % 3]
        low[numbers] = low[numbers].fillna(0) + rng.normal(0, 30 * x[numbers].std(), (_BATCH, len(numbers)))
        high = low.assign(**{name: low[name] + x[name].std() * 10 ** rng.uniform(-2, 2, _BATCH)})
        for way, predict in ways.items():
            wrong[way] += int(np.sum(predict(high) > predict(low)))
    return {f"wrong in {way}": count for way, count in wrong.items()}


def run(runner: Runner) -> None:
    pool, held = fuel.load(runner.data, runner.validation)
    cars = type(pool)(pd.concat([pool.x, held.x]), np.concatenate([pool.y, held.y]), pool.inputs, pool.categorical)

    def measure(case: str, seed: int) -> dict[str, Any]:
        few, test = (own(cars, round(0.8 * len(cars.y)), seed) for own in (splits.labelled, splits.unlabelled))
        if case == "monotone boosting":
            model = simple.boosting(few, KNOWLEDGE, False)
        else:
            model = BayesianRegressor(KNOWLEDGE, None, case == "guarantee", seed, categorical=cars.categorical)
            model.fit(few.x, few.y)
        found = {"MSE": np.mean((model.predict(test.x) - test.y) ** 2)}
        return found | wrong_pairs(model, cars.x, seed) if case == "guarantee" and not seed else found

    table = runner.table("guarantee", ("guarantee", "soft", "monotone boosting"), measure)
    if not runner.only:
        wrong = table.filter(like="wrong").sum().sum()
        report.verdict("no pair is wrong, in Python or in the export", wrong, wrong == 0)
