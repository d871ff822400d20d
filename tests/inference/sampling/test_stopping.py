"""A default fit runs until it has converged, or says that it has not."""

import re
import warnings

import keras
import numpy as np
import pandas as pd
import pytest

import tfp_banana as banana
from benchmarks.tasks import problems
from tests.helpers import compiled, mlp, steps, summary_of
from tfp_banana.callbacks import MAP, SGHMC, SGLD, SWAG, Enforce, Variational
from tfp_banana.exceptions import SamplingWarning
from tfp_banana.inference import convergence

pytestmark = pytest.mark.filterwarnings("error::tfp_banana.exceptions.SamplingWarning")
X = np.random.default_rng(0).normal(size=(400, 3)).astype("float32")
NOISE = np.random.default_rng(1).normal(size=400)
CURVED = np.abs(X[:, 0]) - np.maximum(X[:, 1], 0) + 0.05 * NOISE


def fit(model, y, *callbacks, x=X, **arguments):
    model.fit(x[:200], y[:200], callbacks=list(callbacks), verbose=0, **arguments)
    return model


def error(model, y, x=X):
    return np.sqrt(np.mean((model.predict(x[200:])[:, 0] - y[200:]) ** 2))


def linear(loss="mse"):
    return compiled(keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)]), loss)


@pytest.mark.parametrize("sampler", [SGHMC(), SGHMC(burn_in=2000)], ids=["open", "given"])
@pytest.mark.parametrize(
    ("noise", "given", "unit"),
    [
        pytest.param(0.3, True, 1, marks=pytest.mark.extra),
        pytest.param(1e-3, True, 1, marks=pytest.mark.extra),
        (1e-3, False, 1),
        (0.1, False, 1e3),
    ],
)
def test_no_noise_or_scale_freezes_a_chain(sampler, noise, given, unit):
    """Least squares gives the closed form: the variance of a fitted value is noise² · weights / rows on average."""
    y = X @ [1.0, -2.0, 0.5] + noise * NOISE
    model = fit(linear(banana.likelihoods.Gaussian(noise if given else None)), y, sampler, x=unit * X)
    width = np.sqrt(model.predict_draws(unit * X[:200]).astype(float).var(0).mean())
    assert error(model, y, unit * X) < 1.1 * noise and len(model.predict_draws(X[:1])) == 200
    assert width == pytest.approx(noise * np.sqrt(4 / 200), rel=0.25)


@pytest.mark.every_case
def test_a_default_fit_reaches_the_noise_and_says_so():
    model = fit(compiled(mlp(3, 1), "mse"), CURVED)
    assert error(model, CURVED) < 0.06 and len(model.history.history["loss"]) == 10
    assert 0.83 < banana.measures.coverage(CURVED[200:], *model.predict_interval(X[200:])) < 0.97
    assert "Converged: yes" in summary_of(model) and "SGHMC on 200 rows" in summary_of(model)
    assert float(re.search(r"Noise: ([\d.]+)", summary_of(model))[1]) == pytest.approx(0.05, rel=0.15)


@pytest.mark.slow
def test_a_budget_that_is_too_small_warns_and_the_remedy_works():
    with pytest.warns(SamplingWarning, match="not converged") as caught:
        model = fit(compiled(mlp(3, 1), "mse"), CURVED, SGHMC(max_steps=1200))
    assert steps(model) + model._state.checkpoint.state.warmed <= 1200 and "Converged: NO" in summary_of(model)
    fit(model, CURVED, SGHMC(max_steps=int(re.search(r"max_steps=(\d+)", str(caught[0].message))[1])))
    assert "Converged: yes" in summary_of(model)


def test_a_given_length_is_kept_and_the_advice_names_what_was_given():
    with pytest.warns(SamplingWarning, match="Leave out `burn_in`, `thin`") as caught:
        model = fit(compiled(mlp(3, 1), "mse"), CURVED, SGHMC(burn_in=30, thin=2))
    assert steps(model) == 30 + 50 * 2 and not re.search("SGHMC|batch", str(caught[0].message))


def test_a_budget_is_refused_where_it_would_play_no_part():
    with pytest.raises(ValueError, match="max_steps"):
        SGLD(burn_in=100, max_steps=5000)


@pytest.mark.parametrize(
    ("short", "enough"),
    [
        (MAP(steps=40), MAP()),
        pytest.param(Variational(steps=40), Variational(), marks=pytest.mark.slow),
        pytest.param(SWAG(warm_up=20, steps=20, thin=5), SWAG(), marks=pytest.mark.slow),
    ],
    ids=["MAP", "Variational", "SWAG"],
)
def test_an_optimiser_says_when_it_stopped_short(short, enough):
    y = X @ [1.0, -2.0, 0.5] + 0.3 * NOISE
    with pytest.warns(SamplingWarning, match="not converged.*Set `(steps|warm_up)`"):
        fit(linear(), y, short)
    assert error(fit(linear(), y, enough), y) < 0.33


@pytest.mark.slow
def test_an_open_run_resumes_from_any_backup(tmp_path):
    class Stop(keras.callbacks.BackupAndRestore):
        left = 0

        def _save_model(self):
            super()._save_model()
            self.left -= 1
            if self.left == 0:
                raise KeyboardInterrupt

    for rounds in (4, 14):  # Into the warm start, and then into the judged part of the first burn-in.
        stop = Stop(tmp_path / "backup")
        stop.left = rounds
        with pytest.raises(KeyboardInterrupt):
            fit(compiled(mlp(3, 1), "mse"), CURVED, stop)
    resumed = fit(compiled(mlp(3, 1), "mse"), CURVED, Stop(tmp_path / "backup"))
    np.testing.assert_array_equal(resumed.predict_draws(X), fit(compiled(mlp(3, 1), "mse"), CURVED).predict_draws(X))


def test_noise_alone_shows_a_trend_as_rarely_as_stated():
    rng = np.random.default_rng(0)
    found = [convergence.trend(*rng.normal(size=(2, 12, 4)), 0.2) != 0 for _ in range(1000)]
    assert np.mean(found) == pytest.approx(0.2, abs=4 * np.sqrt(0.2 * 0.8 / 1000))
    assert convergence.trend(np.zeros((12, 4)), np.full((12, 4), -0.3), 0.2) == pytest.approx(-0.3)


@pytest.mark.slow
def test_outputs_that_are_easy_to_fit_exactly_do_not_leave_the_others_as_noise():
    problem = problems.load("pendulum", None, True, 3, horizon=0.005)
    model = problem.model(problem.net(), 3)
    with warnings.catch_warnings(action="ignore", category=SamplingWarning):
        model.fit(*problem.few, callbacks=[SGHMC(max_steps=20_000)], verbose=0)
    assert (model.posterior_draws()["scale"].mean(1) < 0.2 * problem.few[1].std(0)).all()


@pytest.mark.slow
def test_a_chain_that_falls_to_a_rising_term_is_not_thrown_to_where_all_is_noise():
    """There the term is met, so its strength would fall again, and be too low when the chain comes back."""
    warnings.simplefilter("ignore", SamplingWarning)  # The run is short on purpose.
    rng = np.random.default_rng(0)
    group = np.arange(500) % 2
    rows = pd.DataFrame({"score": rng.normal(group - 0.5, 0.9), "group": group})
    y, parity, gaps = rows.score + rng.normal(0, 0.3, 500), banana.knowledge.Parity("group", tolerance=0.05), []
    for seed in range(8):
        model = compiled(keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)]), "mse", seed=seed)
        callbacks = [Enforce(parity), SGHMC(burn_in=300, draws=10, thin=10, chains=2)]
        gaps.append(model.fit(rows, y, callbacks=callbacks, verbose=0).history["violation"][-1])
    assert max(gaps) < 0.2
