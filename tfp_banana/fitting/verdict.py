"""Whether a fit has converged, kept with its draws. If it has not, a warning gives the cause and a remedy."""

import dataclasses
import math
from typing import Any

from tfp_banana.exceptions import SamplingWarning
from tfp_banana.fitting.fitted import Fitted
from tfp_banana.fitting.plan import Schedule
from tfp_banana.inference import convergence
from tfp_banana.inference.method import Inference, Method
from tfp_banana.inference.optimizing.swag import Swag
from tfp_banana.inference.optimizing.variational import Descent
from tfp_banana.inference.sampling.settings import OwnKernel, Settings
from tfp_banana.inference.solving.refits import Refits
from tfp_banana.support import checks

_STILL_FALLING = 0.02  # Nats for each row.
_CHANCE = 8  # Over the number of draws: how far the R-hat of one value exceeds 1 by chance.
_MORE = 4  # Times the steps that a remedy asks for.

Verdict = dict[str, Any]
"""Has `converged` (None if there is too little to judge), its `reason` in words, and the `step` that it was made at."""


def judge(phase: Inference, fitted: Fitted, remedy: str) -> Verdict:
    converged, reason = _of_descent(phase) if isinstance(phase, Descent) else _of_chains(phase, fitted)
    if converged is False:
        checks.warn(f"{reason} {remedy}", SamplingWarning)
    return {"converged": converged, "reason": reason, "step": phase.progress.values["step"]}


def remedy(phase: Inference, method: Method, schedule: Schedule) -> str:
    """For a `BayesianModel`. It names only what this fit has set, or could set."""
    if isinstance(phase, Descent):
        return _for_descent(phase, schedule)
    if isinstance(phase, Refits):
        return (
            "The labels may leave the solution open: add its initial or boundary conditions as further equations, or "
            "narrow the priors of the parameters. Otherwise give the network more units."
        )
    assert isinstance(method, Settings)
    return _for_chains(
        method, phase.progress.values, schedule, phase.density.feed.batch_size == phase.density.feed.rows
    )


def _of_descent(phase: Descent) -> tuple[bool | None, str]:
    if (gain := phase.further_gain()) is None:
        return None, "There were too few steps to judge."
    if gain <= _STILL_FALLING:
        return True, "More steps hardly lower the loss."
    steps = phase.progress.values["step"]
    return False, f"The fit has not converged in {steps:,} steps: a quarter more would lower its loss by {gain:.2g}."


def _for_descent(phase: Descent, schedule: Schedule) -> str:
    steps = _MORE * phase.progress.values["step"]
    remedy = f"Set `{'warm_up' if isinstance(phase, Swag) else 'steps'}` to {steps} or more"
    remedy += ", and leave `epochs` out." if schedule.epochs is not None else "."
    if phase.settings.point and any(head.unknowns for head in phase.density.predictor.heads):
        remedy += " A network that can fit every label shrinks its noise without end: give the likelihood its scale."
    return remedy


def _limits(values: dict[str, Any]) -> convergence.Limits:
    """They are stricter for a run of a given length, since no test ended its burn-in.

    The shorter it is, the more a slight trend adds up to. And while chains that began at optimised points may stay
    apart and do no harm, any others have then not arrived.
    """
    if "budget" in values or "stage" in values:
        return convergence.ALARM
    trend = min(max(math.sqrt(values["step"]) / 1500, _STILL_FALLING), convergence.ALARM.trend)
    return dataclasses.replace(
        convergence.ALARM, trend=trend, gap=convergence.ALARM.gap if values.get("warmed") else -1
    )


def _of_chains(phase: Inference, fitted: Fitted) -> tuple[bool | None, str]:
    assert fitted.owners is not None
    values, limits = phase.progress.values, _limits(phase.progress.values)
    signs = phase.density.monitor.signs(fitted.draws, fitted.owners)
    if (left := values.get("unfinished")) == 0:
        return False, f"The fit has not converged: a budget of {values['budget']:,} steps is too small to show it."
    if trend := left or (signs.trend if signs.drifts(limits) else None):
        steps, way = values["step"] + values.get("warmed", 0), "rising" if trend > 0 else "falling"
        return False, (
            f"The fit has not converged in {steps:,} steps: the log-likelihood of a label was still {way}, by "
            f"{abs(trend):.2g}, so the predictions and their intervals would change in a longer run."
        )
    if len(fitted.draws) < convergence.MIN_DRAWS:
        return None, f"Chains need {convergence.MIN_DRAWS} draws or more to be judged."
    if signs.disagrees(limits):
        copied = f", although burn-in replaced {fitted.copied} of them by copies of others" if fitted.copied else ""
        return False, (
            f"The chains disagree: the median R-hat of their predictions is {signs.r_hat:.2f}{copied}. The average is "
            "still an ensemble, but its uncertainty is not the posterior's."
        )
    for name, draws in fitted.constants().items() if len(fitted.owners) > 1 else ():
        if (r_hat := convergence.r_hat(draws.swapaxes(0, 1)).max()) > max(limits.r_hat, 1 + _CHANCE / draws.shape[1]):
            return False, f"The chains disagree on {name!r}: its R-hat is {r_hat:.2f}."
    if signs.r_hat > limits.r_hat:
        return True, (
            f"The chains differ (R-hat {signs.r_hat:.2f}) by little beside the noise of a label, so predictions and "
            "intervals are settled, but the spread of predict_draws is rough."
        )
    agree = f", and the chains agree (R-hat {signs.r_hat:.2f})" if len(set(fitted.owners)) < len(fitted.owners) else ""
    return True, f"The log-likelihood shows no trend{agree}."


def _for_chains(method: Settings, values: dict[str, Any], schedule: Schedule, full_batch: bool) -> str:
    if isinstance(method, OwnKernel):
        return "Raise `burn_in` and `thin`, or lengthen the kernel's step."
    chosen = {name: getattr(method, name) for name in ("step_size", "burn_in", "cycle_length")}
    if "unfinished" not in values:
        chosen.update(draws=method.draws, thin=method.thin, epochs=schedule.epochs)
    given = [f"`{name}`" for name, value in chosen.items() if value is not None]
    given += ["`precondition`"] * (method.precondition != "adaptive") + ["`temperature`"] * (not method.temperature)
    if given:
        remedy = f"Leave out {', '.join(given)}: the sampler then runs until it has converged."
    else:
        budget = values.get("budget", values["step"])
        remedy = f"Give it more steps, with callbacks=[{method.title}(max_steps={_MORE * budget})]."
        if 2 * values["step"] < budget and "unfinished" not in values:
            remedy = "Call `fit` again with the same arguments, which goes on sampling."
    if method.momentum == 0:
        remedy += " SGHMC needs far fewer steps than SGLD."
    return remedy + (" A larger `batch_size` allows longer steps." if schedule.batch_size and not full_batch else "")
