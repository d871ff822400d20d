"""scikit-learn's models for small tables, each tuned on the labelled rows."""

from typing import Any

import numpy as np
from sklearn import ensemble, linear_model, model_selection, pipeline, preprocessing

import tfp_banana as banana
from tfp_banana.datasets import Task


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


def tuned(kind: str, x: np.ndarray, y: np.ndarray, binary: bool, signs: np.ndarray, seed: int) -> Any:
    """A "linear" model, monotone "boosting" or a "forest" on encoded features, tuned by five-fold cross-validation."""
    grid: dict[str, Any]
    if kind == "linear":
        model = linear_model.LogisticRegression(max_iter=1000) if binary else linear_model.Ridge()
        grid = {"C" if binary else "alpha": np.geomspace(1e-3, 1e3, 13)}
    elif kind == "boosting":
        make = ensemble.HistGradientBoostingClassifier if binary else ensemble.HistGradientBoostingRegressor
        model = make(learning_rate=0.1, monotonic_cst=signs, min_samples_leaf=5)
        grid = {"max_depth": [1, 2], "max_iter": [10, 30, 100]}
    else:
        make = ensemble.RandomForestClassifier if binary else ensemble.RandomForestRegressor
        model = make(100, max_features="sqrt" if binary else 0.5, random_state=seed)
        grid = {"min_samples_leaf": [1, 3, 8]}
    scoring = "neg_log_loss" if binary else "neg_mean_squared_error"
    return model_selection.GridSearchCV(model, grid, scoring=scoring, cv=5).fit(x, y)
