"""The models that the benchmarks on tables compare, and their scores."""

from typing import Any

import keras
import numpy as np
from sklearn import ensemble, linear_model, metrics, model_selection, pipeline, preprocessing

import tfp_banana as banana
from benchmarks import harness
from tfp_banana.datasets import Task

BINARY = keras.losses.BinaryCrossentropy(from_logits=True)
WAYS = ("plain prior", "learned prior", "Enforce")


def untrained(pool: Task, loss: Any, seed: int, hidden: int = 32) -> banana.BayesianModel:
    tabular = banana.preprocessing.Tabular(pool.categorical).adapt(pool.x[pool.inputs])
    net = harness.mlp(tabular.width, hidden, pool.y[0].size)
    model = banana.BayesianModel(net, seed=seed, preprocess=tabular)
    model.compile(loss=loss)
    return model


def bayesian(case: str, knowledge: Any, few: Task, pool: Task, loss: Any, seed: int, hidden: int = 32) -> Any:
    """Fits with default settings. The name of the case says how the knowledge is used, if at all."""
    callbacks: list[Any] = []
    if "learned prior" in case:
        callbacks.append(banana.callbacks.PretrainPrior(knowledge, pool.x))
    if "Enforce" in case:
        callbacks.append(banana.callbacks.Enforce(knowledge, pool.x))
    model = untrained(pool, loss, seed, hidden)
    model.fit(few.x, few.y, callbacks=callbacks, verbose=0)
    return model


def logistic(few: Task, pool: Task) -> Any:
    """Logistic regression on the network's own features, with its penalty chosen by cross-validation."""
    tabular = banana.preprocessing.Tabular().adapt(pool.x)
    encode = preprocessing.FunctionTransformer(lambda x: np.asarray(tabular({name: x[name].to_numpy() for name in x})))
    model = pipeline.make_pipeline(encode, linear_model.LogisticRegression())
    grid = {"logisticregression__C": np.geomspace(1e-3, 10, 9)}
    return model_selection.GridSearchCV(model, grid, scoring="neg_log_loss", cv=5).fit(few.x[few.inputs], few.y)


def boosting(few: Task, knowledge: banana.knowledge.Monotone, classify: bool) -> Any:
    """Shallow monotone gradient boosting, with its size chosen by cross-validation on the labelled rows."""
    signs = {**dict.fromkeys(knowledge.increasing, 1), **dict.fromkeys(knowledge.decreasing, -1)}
    kind = ensemble.HistGradientBoostingClassifier if classify else ensemble.HistGradientBoostingRegressor
    grid = {"max_depth": [1, 2], "max_iter": [10, 30, 100, 300], "min_samples_leaf": [3, 10]}
    scoring = "neg_log_loss" if classify else "neg_mean_squared_error"
    search = model_selection.GridSearchCV(kind(learning_rate=0.05, monotonic_cst=signs), grid, scoring=scoring, cv=5)
    return search.fit(few.x[few.inputs], few.y)


def binary_scores(y: np.ndarray, probability: np.ndarray) -> dict[str, float]:
    return {"AUROC": metrics.roc_auc_score(y, probability), "NLL": metrics.log_loss(y, probability)}
