"""SGLD steps a second through `fit`, against BlackJAX and posteriors, on one density and batches of 128."""

import time
import warnings
from collections.abc import Callable
from typing import Any

import jax
import keras
import numpy as np
import scipy.stats

import tfp_banana as banana
from benchmarks import report
from benchmarks.baselines import with_blackjax, with_posteriors
from benchmarks.runner import Runner
from benchmarks.tasks import targets

SCALE, BATCH, DRAWS, STEP = 0.1, 128, 20, 1e-6
STEPS = {"8-32-1": 160_000, "784-8-10": 16_000, "CNN": 6_400}  # For one chain: a few seconds.


def ours(target: targets.Target, prior: banana.priors.Prior, chains: int, steps: int) -> Callable[[], Any]:
    """Each call is a whole `fit`, with its checks of the data and of convergence. It returns its epochs' seconds."""
    model = target.model(prior)
    sampler = banana.callbacks.SGLD(STEP / SCALE**2, chains=chains, burn_in=0, draws=DRAWS, thin=steps // DRAWS)

    def fit() -> float:
        times = list[float]()

        def note(epoch: int, logs: Any) -> None:
            times.append(time.perf_counter())

        clock = keras.callbacks.LambdaCallback(on_epoch_begin=note, on_epoch_end=note)
        model.fit(target.x, target.y, batch_size=BATCH, callbacks=[sampler, clock], verbose=0)
        return times[-1] - times[0]

    return fit


def check_densities(target: targets.Target) -> None:
    """Refuses to time peers whose log-density differs from ours by more than a constant."""
    model = target.model(banana.priors.Isotropic(SCALE))
    sampler = banana.callbacks.SGLD(STEP, chains=1, burn_in=0, draws=1, thin=1)
    model.fit(target.x, target.y, batch_size=len(target.y), epochs=1, callbacks=[sampler], verbose=0)
    weights = model.posterior_draws(weights=True)["weights"][0, 0]
    expected = -len(target.y) * model.evaluate(target.x, target.y, verbose=0) - weights @ weights / (2 * SCALE**2)
    posteriors = [with_blackjax.Posterior(target, model.prior, stock=stock) for stock in (False, True)]
    found = [posterior.log_density(weights, posterior.data) for posterior in posteriors]
    batch = [with_posteriors.torch.tensor(part) for part in (weights, target.x, target.y.astype(np.int64))]
    found.append(with_posteriors.log_density(target, SCALE)(batch[0], batch[1:]))
    np.testing.assert_allclose([float(value) for value in found], expected, rtol=1e-4)


def runners(target: targets.Target, chains: int, steps: int, device: str) -> dict[str, tuple[Callable[[], Any], int]]:
    """Each contender, and the steps that one call of it takes."""
    size, isotropic = target.cuts[-1], banana.priors.Isotropic(SCALE)
    basis = np.linalg.qr(np.random.default_rng(0).standard_normal((size, 30)))[0]
    low_rank = banana.priors.LowRank(np.zeros(size), SCALE, basis, np.full(30, 0.5))
    found = {"ours": (ours(target, isotropic, chains, steps), steps)}
    found["ours, rank 30"] = ours(target, low_rank, chains, steps), steps

    def blackjax(stock: bool, steps: int) -> tuple[Callable[[], Any], int]:
        posterior = with_blackjax.Posterior(target, target.model(isotropic).prior, stock=stock)
        run = with_blackjax.sgld(posterior, chains, BATCH, DRAWS, steps // DRAWS)
        return lambda: run(posterior.start(0, chains), STEP, 0), steps

    found["BlackJAX"] = blackjax(False, steps)
    if target.x.ndim == 4:
        found["BlackJAX, stock convolution"] = blackjax(True, steps // 20)
    run = with_posteriors.sgld(target, SCALE, chains, BATCH, STEP, "cuda" if device == "gpu" else "cpu")
    found["posteriors"] = lambda: run(800 // chains), 800 // chains
    return found


def run(runner: Runner) -> None:
    jax.config.update("jax_default_device", jax.devices(runner.options.device)[0])
    ready: dict[str, Any] = {}

    def measure(case: str, turn: int) -> dict[str, float]:
        """One turn of every contender. The first call of each, which compiles, is not timed."""
        name, chains = case.split(", ")[0], int(case.split()[-1])
        warnings.simplefilter("ignore", banana.exceptions.SamplingWarning)  # So small a step does not mix.
        if case not in ready:
            target = targets.load(name, runner.data)
            check_densities(target)
            ready[case] = runners(target, chains, STEPS[name] // chains, runner.options.device)
            for run, _ in ready[case].values():
                run()
        found = {}
        for contender, (run, steps) in ready[case].items():
            start = time.perf_counter()
            result = run()
            found[contender] = steps / (time.perf_counter() - start)
            if contender == "ours":
                found["ours, epochs alone"] = steps / result
        ratios = {f"× {other}": found["ours"] / found[other] for other in found if not other.startswith("ours")}
        ratios["× BlackJAX, epochs alone"] = found["ours, epochs alone"] / found["BlackJAX"]
        return {"steps/s": found["ours"], **ratios, "cost of rank 30": found["ours"] / found["ours, rank 30"]}

    cases = [f"{name}, chains: {chains}" for name in targets.NAMES for chains in (1, 8)]
    table = runner.table("speed", cases, measure).groupby(level=0).mean()
    mean, least = scipy.stats.gmean(table["× BlackJAX"]), table["× BlackJAX"].min()
    report.verdict("ahead of BlackJAX: geometric mean at least 1.2", mean, mean >= 1.2)
    report.verdict("no case below 0.9 of BlackJAX", least, least >= 0.9)
    least = table["× posteriors"][~table.index.str.startswith("CNN")].min()
    report.verdict("4 times posteriors on the MLPs", least, least >= 4)
    most = table["cost of rank 30"].max()
    report.verdict("a rank-30 step costs at most 1.5 isotropic ones", most, most <= 1.5)
