"""Every method as a function from a setup to a `Fitted`, with the settings that tuning may choose from."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from sklearn import ensemble, linear_model, multioutput

import tfp_banana as banana
from benchmarks.baselines import other_priors, training
from benchmarks.experiments.evidence import scoring
from benchmarks.experiments.evidence.scoring import Fitted
from benchmarks.experiments.evidence.setups import Setup
from tfp_banana.callbacks import SGHMC, SGLD, Enforce, PretrainPrior
from tfp_banana.knowledge import Parity

BUDGET = 6
"""The settings that a tuned method may try on the validation rows."""

_STOPS = (30, 100, 300, 1000, 2000)


@dataclasses.dataclass(frozen=True)
class Run:
    """One fit. A `quick` one takes a twentieth of the steps, to check that it runs."""

    setup: Setup
    seed: int
    quick: bool = False

    def steps(self, count: int) -> int:
        return max(2, count // 20) if self.quick else count

    def members(self, draws: np.ndarray) -> list[Any]:
        return [functools.partial(training.network, self.setup.sizes, draw) for draw in draws]

    def sample(self, prior: Any = None, *callbacks: Any, **settings: Any) -> Fitted:
        """By the library's default sampler, with the same number of steps for every prior."""
        problem = self.setup.problem
        model = problem.model(problem.net(), self.seed, prior)
        settings = {"burn_in": self.steps(2000), "draws": self.steps(50), **settings}
        model.fit(*problem.few, callbacks=[*callbacks, SGHMC(**settings)], verbose=0)
        return Fitted(self.members(_weights(model)))

    def stopped_early(self, wrap: Callable[[np.ndarray], list[Any]] | None = None, **arguments: Any) -> Fitted:
        """Adam, stopped where the validation rows like it best."""
        stops = [self.steps(stop) for stop in _STOPS]
        path = training.train(self.setup.sizes, self.setup.labelled, self.seed, stops, **arguments)
        fits = (Fitted((wrap or self.members)(weights)) for weights in path)
        return max(fits, key=functools.partial(scoring.goal, self.setup))


def _weights(model: banana.BayesianModel) -> np.ndarray:
    """By time, and then by chain."""
    return np.concatenate(model.posterior_draws(weights=True)["weights"].swapaxes(0, 1))


def ours(
    run: Run,
    learn: bool = True,
    enforce: bool = False,
    step_size: Any = None,
    tolerance: Any = None,
    **settings: Any,
) -> Fitted:
    problem = run.setup.problem.within(tolerance)
    given = problem.knowledge, problem.unlabeled
    settings = {"steps": run.steps(1000), **settings} if run.quick else settings
    callbacks = [PretrainPrior(*given, **settings)] * learn + [Enforce(*given)] * enforce
    return run.sample(
        banana.priors.FanIn(),
        *callbacks,
        **({} if step_size is None else {"step_size": step_size, "momentum": 0.9}),
    )


def default_fit(run: Run) -> Fitted:
    """With nothing set, and the knowledge in a prior. Parity is enforced, as docs/knowledge.md advises."""
    problem = run.setup.problem
    given, model = (problem.knowledge, problem.unlabeled), problem.model(problem.net(), run.seed)
    is_required = isinstance(problem.knowledge, Parity)
    callbacks = [Enforce(*given) if is_required else PretrainPrior(*given, **{"steps": 50} if run.quick else {})]
    model.fit(*problem.few, callbacks=[*callbacks, *[SGHMC(max_steps=300)] * run.quick], verbose=0)
    return Fitted(run.members(_weights(model)), power=model._fitted().predictive.corrections[0].inverse_temperature)


def paper_recipe(run: Run, sigma: float, beta_pretrain: float, beta: float, unit: float = 1.0) -> Fitted:
    """The squared absolute φ, σ²I + VVᵀ at rank 30, one chain of SGLD, and five draws averaged as logits."""
    setup, problem = run.setup, run.setup.problem
    model = banana.BayesianModel(
        problem.net(), banana.priors.Isotropic(sigma), run.seed, inputs=["features"], target=None
    )
    model.compile(loss=problem.loss)

    def phi(f: Any, rows: dict[str, tf.Tensor]) -> tf.Tensor:
        return setup.phi(lambda x: f({"features": x}), rows)

    learn = PretrainPrior(phi, setup.unlabeled, sigma=sigma, beta=beta_pretrain / unit**2, steps=run.steps(1000))
    sampler = SGLD(chains=1, burn_in=run.steps(2000), draws=5, thin=run.steps(640), beta=beta, precondition=None)
    model.fit({"features": setup.labelled["features"]}, setup.labelled["y"], callbacks=[learn, sampler], verbose=0)
    return Fitted(run.members(_weights(model)), "logit")


def isotropic(run: Run, scale: float) -> Fitted:
    return run.sample(banana.priors.Isotropic(scale))


def laplace(run: Run, start: float, rounds: int) -> Fitted:
    return run.sample(
        other_priors.laplace(run.setup.sizes, run.setup.labelled, run.seed, start, rounds, run.steps(1000))
    )


def gp_matched(run: Run, amplitude: float, length: float) -> Fitted:
    rows = run.setup.unlabeled["features"]
    return run.sample(other_priors.gp_matched(run.setup.sizes, rows, run.seed, amplitude, length))


def pretrain_your_loss(run: Run, inflation: float, floor: float) -> Fitted:
    setup, stops = run.setup, [run.steps(500) + run.steps(20) * i for i in range(30)]
    penalty = 1.0, setup.phi, setup.unlabeled
    path = training.train(setup.sizes, setup.labelled, run.seed, stops, labels=0, penalty=penalty, anneal=False)
    return run.sample(other_priors.around_checkpoint(np.concatenate(list(path)), inflation, floor))


def dropped(sizes: training.Sizes, rate: float, count: int, weights: np.ndarray) -> list[Any]:
    masks = (np.random.default_rng(0).random((count, sizes[1])) >= rate) / (1 - rate)
    return [functools.partial(training.network, sizes, weights[0], kept=mask.astype("float32")) for mask in masks]


def mc_dropout(run: Run, rate: float, decay: float) -> Fitted:
    return run.stopped_early(functools.partial(dropped, run.setup.sizes, rate, 100), dropout=rate, decay=decay)


def deep_ensemble(run: Run, decay: float) -> Fitted:
    return run.stopped_early(members=5, decay=decay)


def lagrangian(run: Run, strength: float, decay: float, members: int = 1, unit: float = 1.0) -> Fitted:
    penalty = strength * unit, run.setup.phi, run.setup.unlabeled
    return run.stopped_early(members=members, decay=decay, penalty=penalty)


def _scikit(run: Run, classifier: Any, regressor: Any) -> Fitted:
    x, y = run.setup.labelled["features"], run.setup.labelled["y"]
    predict = regressor.fit(x, y).predict if y.ndim == 2 else classifier.fit(x, y).decision_function
    return Fitted([lambda rows: tf.constant(predict(np.asarray(rows)).reshape(len(rows), -1), tf.float32)])


def linear(run: Run, penalty: float) -> Fitted:
    return _scikit(run, linear_model.LogisticRegression(C=1 / penalty, max_iter=1000), linear_model.Ridge(penalty))


def boosting(run: Run, depth: int, trees: int) -> Fitted:
    shared = {"max_depth": depth, "max_iter": trees, "min_samples_leaf": 3, "monotonic_cst": run.setup.signs}
    regressor = multioutput.MultiOutputRegressor(ensemble.HistGradientBoostingRegressor(**shared))
    return _scikit(run, ensemble.HistGradientBoostingClassifier(**shared), regressor)


@dataclasses.dataclass(frozen=True)
class Method:
    """`informed` says whether it uses the knowledge.

    It starts from the tuned settings of the method `after`, and tries that method's grid again once its own is tuned.
    """

    fit: Callable[..., Fitted]
    grid: list[dict[str, Any]] = dataclasses.field(default_factory=lambda: [{}])
    informed: bool = False
    after: str | None = None


def _grid(**values: Any) -> list[dict[str, Any]]:
    found = [dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values())]
    assert len(found) == BUDGET
    return found


_RECIPES = [
    {"sigma": sigma, "beta_pretrain": first, "beta": second}
    for sigma, first, second in [
        (0.1, 1, 1),
        (0.1, 1, 0.01),
        (0.1, 1e-4, 1e-4),
        (1, 1, 1),
        (1, 1e-4, 1),
        (0.1, 1e4, 0.1),
    ]
]
_STRENGTHS = _grid(strength=[0.003, 0.03, 0.3, 3, 30, 300])
OURS = {
    "default fit": Method(default_fit, informed=True),
    "plain prior": Method(functools.partial(ours, learn=False)),
    "learned prior": Method(ours, informed=True),
    "learned prior and Enforce": Method(functools.partial(ours, enforce=True), informed=True),
}
BASELINES = {
    "the paper's recipe": Method(paper_recipe, _RECIPES, informed=True),
    "isotropic prior": Method(isotropic, _grid(scale=[0.05, 0.1, 0.2, 0.4, 1, 2])),
    "Laplace prior": Method(laplace, _grid(start=[0.1, 1, 10], rounds=[1, 4])),
    "GP-matched prior": Method(gp_matched, _grid(amplitude=[1, 3, 10], length=[0.5, 2])),
    "Pretrain Your Loss": Method(pretrain_your_loss, _grid(inflation=[1, 100], floor=[0.01, 0.1, 1]), informed=True),
    "MC dropout": Method(mc_dropout, _grid(rate=[0.05, 0.2], decay=[1e-5, 1e-3, 3e-2])),
    "deep ensemble": Method(deep_ensemble, _grid(decay=[0, 1e-4, 1e-3, 1e-2, 3e-2, 0.1])),
    "Lagrangian": Method(lagrangian, _STRENGTHS, True, "deep ensemble"),
    "Lagrangian ensemble": Method(functools.partial(lagrangian, members=5), _STRENGTHS, True, "deep ensemble"),
}
FOR_TABLES = {
    "linear model": Method(linear, _grid(penalty=[1e-4, 0.1, 1, 10, 30, 100])),
    "monotone boosting": Method(boosting, _grid(depth=[1, 3], trees=[10, 50, 300])),
}
ALL = {**OURS, **BASELINES, **FOR_TABLES}
