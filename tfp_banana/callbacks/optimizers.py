"""The callbacks that infer by optimising."""

from tfp_banana import checks
from tfp_banana.callbacks.base import Request
from tfp_banana.inference import variational
from tfp_banana.plan import Plan


class Variational(Request):
    """Fits a Gaussian posterior by maximising the ELBO; with a `SummaryLikelihood`, the Summary ELBO.

    The KL is exact and summed over all weights. Compared with sampling it is narrower, and in a network
    with few labels it tends to underfit.

    Args:
        rank: 0 is mean-field in the prior's whitened coordinates. More adds that many tightened directions.
        steps: The length of a `fit` without `epochs`. The learning rate falls over their second half.
        samples: Draws of the weights in each step, in antithetic pairs.
        draws: Draws kept to predict with.
        learning_rate: Adam's, in units of the prior's standard deviations. An optimizer given to `compile`
            replaces Adam and its schedule.

    Example:
        >>> model.fit(x, y, callbacks=[Variational(rank=10)])
    """

    def __init__(
        self, rank: int = 0, *, steps: int = 3000, samples: int = 4, draws: int = 200, learning_rate: float = 0.03
    ) -> None:
        super().__init__()
        self._settings = variational.Settings(
            point=False,
            steps=checks.count("steps", steps),
            learning_rate=checks.positive("learning_rate", learning_rate),
            rank=checks.count("rank", rank, 0),
            samples=checks.count("samples", samples),
            draws=checks.count("draws", draws),
        )

    def _request(self, plan: Plan) -> None:
        plan.methods.append(self._settings)


class MAP(Request):
    """Finds the mode of the density: one deterministic network, with no uncertainty about its weights.

    A flexible network's mode fits the labels too closely, and so infers too little noise. For regression,
    give the likelihood its scale.

    Args:
        steps: As for `Variational`.
        learning_rate: As for `Variational`.
    """

    def __init__(self, *, steps: int = 3000, learning_rate: float = 0.03) -> None:
        super().__init__()
        rate = checks.positive("learning_rate", learning_rate)
        self._settings = variational.Settings(point=True, steps=checks.count("steps", steps), learning_rate=rate)

    def _request(self, plan: Plan) -> None:
        plan.methods.append(self._settings)
