"""The callbacks that sample the posterior."""

import dataclasses
from typing import Any

from tfp_banana.callbacks.base import Method
from tfp_banana.inference.kernel import Kernel
from tfp_banana.inference.sampling.chains import CustomSampling, Sampling
from tfp_banana.support import checks

_DEFAULT = Sampling()


class SGLD(Method):
    """Stochastic gradient Langevin dynamics: z ← z - ε·M·∇U + sqrt(2·ε·T·M)·noise.

    The target is exp(-U/T), with U = -log likelihood - beta·log prior + any further terms. From "Bayesian
    Learning via Stochastic Gradient Langevin Dynamics", with successive noises averaged, which removes the
    step-size bias of the variance on a Gaussian.

    Under a plain model's `fit`, burn-in is among the epochs, and by default takes their first half.

    Args:
        step_size: ε. None tunes it during burn-in, against both curvature and minibatch noise, and then
            holds it. A number applies in the coordinates that `precondition` chooses.
        chains: How many. Each starts from its own draw of the prior, and they share their batches and tuning.
        burn_in: Steps before the first draw. They come before the epochs, and are not repeated. None starts from
            optimised points and runs until the chains have converged; with `step_size`, `cycle_length`, another
            `precondition` or a temperature of 0, it is 2,000.
        draws: Draws to keep per chain. It also sets the length of a `fit` without `epochs`: `draws` times
            `thin`, or times 64. None keeps up to 50, and samples for longer after a long burn-in.
        thin: Keeps every `thin`-th step, however many draws that makes. None spreads at most `draws` evenly
            over the whole run.
        temperature: T. 1 gives the posterior, less a colder one, and 0 gradient descent.
        beta: The weight of the log-prior: the β of "Bayesian Neural Networks with Domain Knowledge Priors".
        cycle_length: Steps in a cosine cycle of the step size. Draws come from the second half of each.
        precondition: "prior" moves in coordinates where the prior is standard normal. "adaptive" also fits
            a diagonal M during burn-in, if the step size is tuned. None moves the raw weights.
        max_steps: The budget of a fit that runs until it has converged. By default 100,000, and down to 12,000 as
            the network and the batch grow. A `SamplingWarning` says if it was not enough.
        calibrate: Whether to correct the predictions from the labels themselves. None does for a fit that learns its
            prior's scales and runs until it has converged, unless that could break some knowledge.
        num_examples: The rows in one pass of a data set that repeats forever or is of unknown size.

    Examples:
        >>> model.fit(x, y, callbacks=[SGLD(chains=8)])
    """

    _settings: Sampling

    def __init__(
        self,
        step_size: float | None = None,
        *,
        chains: int = _DEFAULT.chains,
        burn_in: int | None = None,
        draws: int | None = None,
        thin: int | None = None,
        temperature: float = 1.0,
        beta: float = 1.0,
        cycle_length: int | None = None,
        precondition: str | None = "adaptive",
        max_steps: int | None = None,
        calibrate: bool | None = None,
        num_examples: int | None = None,
    ) -> None:
        super().__init__(num_examples)
        self._settings = dataclasses.replace(
            _DEFAULT,
            step_size=checks.optional(checks.positive, "step_size", step_size),
            momentum=0.0,
            chains=checks.count("chains", chains),
            burn_in=None if burn_in is None else checks.count("burn_in", burn_in, 0),
            draws=checks.optional(checks.count, "draws", draws),
            thin=checks.optional(checks.count, "thin", thin),
            temperature=checks.positive("temperature", temperature, or_zero=True),
            beta=checks.positive("beta", beta, or_zero=True),
            cycle_length=None if cycle_length is None else checks.count("cycle_length", cycle_length, 2),
            precondition=checks.one_of("precondition", precondition, ("adaptive", "prior", None)),
            max_steps=None if max_steps is None else checks.count("max_steps", max_steps, 30),
            calibrate=None if calibrate is None else bool(calibrate),
        )
        if max_steps is not None and not self._settings.is_open:
            raise ValueError(
                "`max_steps` is for a fit that runs until it has converged. Leave it out, or leave out `burn_in`, "
                "`step_size`, `cycle_length`, `precondition` and `temperature`."
            )


class SGHMC(SGLD):
    """Stochastic gradient Hamiltonian Monte Carlo: Langevin dynamics with momentum. The default sampler.

    From "Stochastic Gradient Hamiltonian Monte Carlo", in the BAOAB splitting. It has the target of `SGLD`,
    and crosses the posterior's wide directions up to (1 + momentum) / (1 - momentum) times as fast.

    Args:
        step_size: As for `SGLD`.
        momentum: The share of the velocity that survives a step. None is 0.95, and up to 0.998 where a tuned
            step on a full batch is so short that the chains would only creep.
        **kwargs: All other arguments of `SGLD`.
    """

    def __init__(self, step_size: float | None = None, *, momentum: float | None = None, **kwargs: Any) -> None:
        super().__init__(step_size, **kwargs)
        if momentum is not None and checks.positive("momentum", momentum, or_zero=True) >= 1:
            raise ValueError(f"`momentum` must be below 1, or nothing damps the chain. Received: {momentum}")
        self._settings = dataclasses.replace(self._settings, momentum=None if momentum is None else float(momentum))


class Sampler(Method):
    """Samples with a kernel of your own. Burn-in, thinning, diagnostics and backups are those of `SGLD`.

    Args:
        kernel: An instance of a subclass of `Kernel`.
        chains: As for `SGLD`, and so are `burn_in`, `draws`, `thin` and `num_examples`.
    """

    def __init__(
        self,
        kernel: Kernel,
        *,
        chains: int = _DEFAULT.chains,
        burn_in: int | None = None,
        draws: int | None = None,
        thin: int | None = None,
        num_examples: int | None = None,
    ) -> None:
        super().__init__(num_examples)
        if not isinstance(kernel, Kernel):
            raise TypeError(f"`kernel` must be an instance of a subclass of Kernel. Received: {kernel!r:.60}")
        checked = SGLD(chains=chains, burn_in=burn_in, draws=draws, thin=thin, precondition="prior")._settings
        self._settings = CustomSampling(**vars(checked), kernel=kernel)
