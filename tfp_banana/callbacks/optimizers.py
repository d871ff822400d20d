"""The callbacks that infer by optimising."""

from tfp_banana.callbacks.base import Method
from tfp_banana.inference import swag, variational
from tfp_banana.support import checks


class Variational(Method):
    """Fits a Gaussian posterior by maximising the ELBO; with a `SummaryLikelihood`, the Summary ELBO.

    The KL is exact and summed over all weights. Compared with sampling it is narrower, and in a network
    with few labels it tends to underfit.

    Args:
        rank: 0 is mean-field in the prior's whitened coordinates. More adds that many tightened directions.
        steps: The length of a `fit` without `epochs`. The learning rate falls over their second half.
        samples: Draws of the weights in each step, in antithetic pairs.
        draws: Draws kept to predict with.
        learning_rate: Adam's, in units of the prior's standard deviations. An optimizer given to a BayesianModel's
            `compile` replaces Adam and its schedule.
        num_examples: As for `SGLD`.

    Examples:
        >>> model.fit(x, y, callbacks=[Variational(rank=10)])
    """

    def __init__(
        self,
        rank: int = 0,
        *,
        steps: int = 3000,
        samples: int = 4,
        draws: int = 200,
        learning_rate: float = 0.03,
        num_examples: int | None = None,
    ) -> None:
        super().__init__(num_examples)
        self._settings = variational.Variational(
            steps=checks.count("steps", steps),
            learning_rate=checks.positive("learning_rate", learning_rate),
            rank=checks.count("rank", rank, 0),
            samples=checks.count("samples", samples),
            draws=checks.count("draws", draws),
        )


class MAP(Method):
    """Finds the mode of the density: one deterministic network, with no uncertainty about its weights.

    A flexible network's mode fits the labels too closely, and so infers too little noise. For regression,
    give the likelihood its scale.

    Args:
        steps: As for `Variational`.
        learning_rate: As for `Variational`, and so is `num_examples`.
    """

    def __init__(self, *, steps: int = 3000, learning_rate: float = 0.03, num_examples: int | None = None) -> None:
        super().__init__(num_examples)
        rate = checks.positive("learning_rate", learning_rate)
        self._settings = variational.MAP(steps=checks.count("steps", steps), learning_rate=rate)


class SWAG(Method):
    """Fits a Gaussian to the path of stochastic gradient descent; with several runs, MultiSWAG.

    The spread comes from the noise of minibatches, so the default batch is a sixteenth of the rows, 256 at most.
    The step sets itself so that the path is about as wide as the posterior in the directions that the labels
    inform. In the others it is too narrow, which more runs make up for in part.

    Args:
        runs: Independent runs, each from a start of its own.
        rank: How many of the last snapshots give the low-rank half of the covariance.
        warm_up: Steps of Adam before the first snapshot. They come before the epochs, and are not repeated.
        steps: The length of a `fit` without `epochs`.
        thin: Steps between snapshots.
        draws: Draws kept from each run's Gaussian.
        learning_rate: That of the warm-up, as for `Variational`. An optimizer given to `compile` takes all the
            steps instead, and its learning rate then sets the spread.
        num_examples: As for `SGLD`.

    Examples:
        >>> model.fit(x, y, callbacks=[SWAG(runs=5)])
    """

    def __init__(
        self,
        runs: int = 1,
        *,
        rank: int = 20,
        warm_up: int = 1500,
        steps: int = 2000,
        thin: int = 25,
        draws: int = 50,
        learning_rate: float = 0.03,
        num_examples: int | None = None,
    ) -> None:
        super().__init__(num_examples)
        self._settings = swag.SWAG(
            steps=checks.count("steps", steps),
            learning_rate=checks.positive("learning_rate", learning_rate),
            rank=checks.count("rank", rank, 0),
            draws=checks.count("draws", draws),
            runs=checks.count("runs", runs),
            warm_up=checks.count("warm_up", warm_up),
            thin=checks.count("thin", thin),
        )
