"""The callback that learns a prior from knowledge."""

from typing import Any

from tfp_banana.callbacks.base import FitCallback
from tfp_banana.fitting.plan import Plan, PriorRequest
from tfp_banana.inference.pretraining.settings import Settings
from tfp_banana.knowledge.base import KnowledgeLike, as_list
from tfp_banana.support import checks


class PretrainPrior(FitCallback):
    """Learns the prior before the posterior phase, or alone when `fit` has no labels.

    It finds the Gaussian nearest to the model's prior, in KL, whose draws meet each tolerance on average,
    and finds the weight of each penalty and the rank itself. A `KnowledgeWarning` says if a tolerance was missed, the
    rank had too little room, or the functions have become near-constant. The same request on the same model is not run
    twice. Under `FanIn(center="weights")` it repairs the trained network, which keeps its predictions where it can.

    With `beta` and `sigma` it is instead the method of "Bayesian Neural Networks with Domain Knowledge
    Priors": minimise E[Σ_rows φ²] + beta·KL over N(μ, sigma²·I + VVᵀ).

    Args:
        knowledge: A `Knowledge`, a function `phi(f, x)`, or a list of them.
        x_unlabeled: The rows on which the knowledge holds. By default the `x` of `fit`.
        rank: The most directions that can be tightened, besides the scale of each weight. By default 30 to 1,024,
            fewer for a larger network; for the paper's methods, 30.
        steps: The number of optimisation steps: by default 1,000, or 150 for a costly network such as a CNN.
        draws: Draws of the weights in each step: by default 8, or 2 for a costly network.
        batch_size: Rows in each step: by default 128 to 512, more for narrower rows, or 32 for a costly network.
            Statistics of a population use their fixed reference set.
        learning_rate: Adam's first rate. By default 0.03, in units of the base's standard deviations; with
            `sigma`, 0.01 in those of the weights.
        beta: The paper's β_pretrain, a fixed weight on the KL. Tolerances then play no part.
        sigma: The paper's fixed σ, in place of a learned diagonal.
        components: Learns a mixture of this many Gaussians, each by a search of its own. With `beta` it is the paper's
            MultiSWAG: each is fitted to `rank` snapshots of one point's descent, and `draws` plays no part.

    Examples:
        >>> model.fit(x, y, callbacks=[PretrainPrior(Ignore(corners), x_unlabeled)])
    """

    def __init__(
        self,
        knowledge: KnowledgeLike,
        x_unlabeled: Any = None,
        *,
        rank: int | None = None,
        steps: int | None = None,
        draws: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        beta: float | None = None,
        sigma: float | None = None,
        components: int | None = None,
    ) -> None:
        super().__init__()
        components = checks.optional(checks.count, "components", components)
        if components is not None and sigma is not None:
            raise ValueError("With `components`, each run finds its own diagonal. Leave `sigma` out.")
        as_list(knowledge)  # Refuses anything else now. Each `fit` reads the pieces as they then are.
        self._knowledge, self._unlabeled = knowledge, x_unlabeled
        self._settings = Settings(
            rank=None if rank is None else checks.count("rank", rank, 0),
            steps=checks.optional(checks.count, "steps", steps),
            draws=components if components and beta else checks.optional(checks.count, "draws", draws),
            batch_size=checks.optional(checks.count, "batch_size", batch_size),
            learning_rate=checks.optional(checks.positive, "learning_rate", learning_rate),
            beta=checks.optional(checks.positive, "beta", beta),
            sigma=checks.optional(checks.positive, "sigma", sigma),
            components=components,
        )

    def _request(self, plan: Plan) -> None:
        plan.priors.append(PriorRequest(as_list(self._knowledge), self._unlabeled, self._settings))
