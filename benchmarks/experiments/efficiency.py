"""Effective samples of the predictions a second under a learned prior: our defaults against BlackJAX's best SGLD.

A run counts only if its predictive mean and variance match those of a long run of exact Hamiltonian Monte Carlo.
BlackJAX starts at draws of that run, so it needs no burn-in, and gets as many seconds as we do for each setting.
"""

import functools
import time
from typing import Any

import jax
import keras
import numpy as np

import tfp_banana as banana
from benchmarks import report
from benchmarks.baselines import with_blackjax
from benchmarks.runner import Runner
from benchmarks.tasks import targets
from benchmarks.tasks.costs import timed
from tfp_banana.data import tables
from tfp_banana.inference import convergence

LABELS = {"8-32-1": 100, "784-8-10": 500, "CNN": 100}
DRAWS = {1: 3200, 8: 800}
THIN = 8  # At the default of 64 the draws are independent, and their number would be all that is measured.
MOST_SHIFT, VARIANCES = 0.25, (0.8, 1.25)


def judge(found: np.ndarray, reference: np.ndarray, seconds: float) -> dict[str, Any]:
    """Compares probabilities `(draws, chains, rows, classes)`, in each row for its most probable class."""
    if not np.isfinite(found).all():
        return {"ESS/s": 0.0, "ESS/draw": 0.0, "shift": np.inf, "variance": np.inf, "counts": False}
    top = reference.mean((0, 1)).argmax(1)
    own, other = (part[:, :, np.arange(len(top)), top].astype(np.float64) for part in (found, reference))
    total = other.var((0, 1)).sum()
    shift = np.sqrt(np.sum((own.mean((0, 1)) - other.mean((0, 1))) ** 2) / total)
    variance = own.var((0, 1)).sum() / total
    effective = np.median(convergence.effective_sample_size(own))
    counts = bool(shift <= MOST_SHIFT and VARIANCES[0] <= variance <= VARIANCES[1])
    rates = {"ESS/s": effective / seconds, "ESS/draw": effective / own[..., 0].size}
    return {**rates, "shift": shift, "variance": variance, "counts": counts}


def ours(target: targets.Target, prior: Any, chains: int, seed: int) -> tuple[np.ndarray, float, float]:
    """The default sampler, with more draws: its probabilities, its seconds of sampling, and those before that."""
    model, times = target.model(prior, seed), [time.perf_counter()]
    clock = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: times.append(time.perf_counter()))
    sampler = banana.callbacks.SGHMC(chains=chains, draws=DRAWS[chains], thin=THIN)
    model.fit(target.x, target.y, callbacks=[sampler, clock], verbose=0)
    end = time.perf_counter()
    return model._fitted().chain_predictions(tables.read(target.held))[0], end - times[1], times[1] - times[0]


def best_blackjax(
    posterior: with_blackjax.Posterior, start: Any, seconds: float, reference: np.ndarray, seed: int
) -> dict[str, Any]:
    """The fastest run that counts, or else the nearest to the reference.

    For each batch size, the grid of steps falls by factors of 3 from the largest that is stable in a short trial,
    until a run counts or three have not.
    """
    rows, draws, runs = len(posterior.data[1]), DRAWS[len(start)], []
    for batch_size in [rows, 128] if rows > 128 else [rows]:
        trial = with_blackjax.sgld(posterior, len(start), batch_size, 10, 40)
        level = np.mean([posterior.log_density(position, posterior.data) for position in start])
        for step in 3.0 ** -np.arange(30):
            if all(posterior.log_density(end, posterior.data) > 1.5 * level for end in trial(start, step, seed)[-1]):
                break
        pace = timed(functools.partial(trial, start, step, seed))[1] / 400
        run = with_blackjax.sgld(posterior, len(start), batch_size, draws, max(1, round(seconds / pace / draws)))
        for size in step / 3.0 ** np.arange(3):
            found, taken = timed(functools.partial(run, start, size, seed))
            runs.append({**judge(posterior.probabilities(found), reference, taken), "step": size, "batch": batch_size})
            if runs[-1]["counts"]:
                break
    counted = [run for run in runs if run["counts"]]
    return max(counted, key=lambda run: run["ESS/s"]) if counted else min(runs, key=lambda run: run["shift"])


def run(runner: Runner) -> None:
    jax.config.update("jax_default_device", jax.devices(runner.options.device)[0])

    @functools.cache
    def problem(name: str) -> tuple[Any, ...]:
        whole = targets.load(name, runner.data)
        target, prior = whole.first(LABELS[name]), whole.learn()
        white = with_blackjax.Posterior(target, prior, whiten=True)
        draws, accepted = with_blackjax.hmc(white, 8, 450)
        reference = white.probabilities(draws)
        shift = judge(reference[:, :4], reference[:, 4:], 1)["shift"]
        print(f"{name}: the reference accepts {accepted:.0%}, and the shift between its halves is {shift:.2f}")
        return target, prior, draws[-1], reference

    def measure(case: str, seed: int) -> dict[str, Any]:
        name, chains = case.split(", ")[0], int(case.split()[-1])
        target, prior, start, reference = problem(name)
        found, seconds, before = ours(target, prior, chains, seed)
        own = judge(found, reference, seconds)
        row = {**own, "seconds before": before, "ESS/s with those": own["ESS/s"] * seconds / (seconds + before)}
        for peer, whiten in (("BlackJAX", False), ("whitened", True)):
            posterior = with_blackjax.Posterior(target, prior, whiten)
            positions = start[:chains] if whiten else jax.vmap(posterior.to_weights)(start[:chains])
            best = best_blackjax(posterior, positions, seconds, reference, seed)
            row.update({f"{peer} {key}": value for key, value in best.items()})
            row[f"× {peer}"] = own["ESS/s"] / max(best["ESS/s"], 1e-9)
        return {key: float(value) for key, value in row.items()}

    cases = [f"{name}, chains: {chains}" for name in targets.NAMES for chains in DRAWS]
    table = runner.table("efficiency", cases, measure).groupby(level=0, sort=False).mean()
    for case, row in table.iterrows():
        ratio = row["× BlackJAX"]
        report.verdict(f"{case}: ours counts, and is 3 times BlackJAX", ratio, ratio >= 3 and row["counts"] == 1)
