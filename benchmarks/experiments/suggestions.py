"""How many trials `suggest` takes to reach the best hundredth of some candidates, beside a Gaussian process.

A search starts from five random rows outside that hundredth, and those count as trials.
"""

import functools
import warnings

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import tfp_banana as banana
from benchmarks import report
from benchmarks.runner import Runner
from tfp_banana.analysis.suggestion import log_improvement

_GOALS = {"concrete": 1, "energy": -1, "power": 1}
_FIRST, _MOST, _CANDIDATES, _STARTS = 5, 60, 2000, 10


def _ours(x: np.ndarray, y: np.ndarray, candidates: np.ndarray, seed: int) -> int:
    return banana.suggest(banana.estimators.BayesianRegressor(random_state=seed).fit(x, y), candidates).index[0]


def _process(x: np.ndarray, y: np.ndarray, candidates: np.ndarray, seed: int) -> int:
    """A Matérn kernel with a length for each column, and expected improvement."""
    matern = kernels.Matern(np.full(x.shape[1], 2.0), (0.3, 30), 2.5)
    kernel = kernels.ConstantKernel(1, (0.1, 30)) * matern + kernels.WhiteKernel(0.1, (1e-4, 1))
    with warnings.catch_warnings(action="ignore"):
        process = GaussianProcessRegressor(kernel, normalize_y=True, random_state=seed).fit(x, y)
    return log_improvement(*process.predict(candidates, return_std=True), y.max()).argmax()


def _search(runner: Runner, case: str, seed: int) -> dict[str, float]:
    name, method = case.split(", ")
    with np.load(runner.data / "uci" / f"{name}.npz") as file:
        kept = np.random.default_rng(0).permutation(len(file["y"]))[:_CANDIDATES]
        x, y = file["x"][kept], _GOALS[name] * file["y"].ravel()[kept]
    x, is_best = (x - x.mean(0)) / x.std(0), y >= np.quantile(y, 0.99)
    tried = list(np.random.default_rng([seed, runner.validation]).choice(np.flatnonzero(~is_best), _FIRST, False))
    while not is_best[tried[-1]] and len(tried) < _MOST:
        left = np.setdiff1d(np.arange(len(y)), tried)
        tried.append(left[(_ours if method == "tfp_banana" else _process)(x[tried], y[tried], x[left], seed)])
    at_random = _FIRST + (len(y) - _FIRST + 1) / (is_best.sum() + 1)
    return {"trials": len(tried), "reached": float(is_best[tried[-1]]), "at random": at_random}


def run(runner: Runner) -> None:
    cases = [f"{name}, {method}" for name in _GOALS for method in ("tfp_banana", "Gaussian process")]
    table = runner.table("suggestions", cases, functools.partial(_search, runner), _STARTS)
    if not runner.only:
        ours = table.groupby(level=0).mean().filter(like="tfp_banana", axis=0)
        share = (ours.trials / ours["at random"]).max()
        report.verdict(
            "it takes at most half the trials of random choice", share, share <= 0.5 and ours.reached.min() == 1
        )
