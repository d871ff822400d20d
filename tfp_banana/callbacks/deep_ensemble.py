"""The callback that trains several networks."""

from tfp_banana.callbacks.base import Method
from tfp_banana.inference.ensemble import members as ensemble
from tfp_banana.support import checks


class DeepEnsemble(Method):
    """Trains several copies of the network as Keras would, and averages them. It is the default for a large network.

    Dropout, batch statistics, augmentation, regularisers, constraints and the compiled optimizer all count, and so do
    the prior, `Enforce` and a summary. Pretrained weights are where every member starts. Each member leaves out a few
    rows, which say when to stop and how sure the average may be, and ends with a Gaussian over its last layer.

    Args:
        members: How many networks.
        draws: Draws to predict with, from all members together. They cost about as much as the members alone.
        max_steps: The most steps of a fit without `epochs`. By default 400 passes over the rows, or 20,000 steps.
        num_examples: The rows in one pass of a data set that repeats forever or is of unknown size.

    Examples:
        >>> model.fit(x, y, callbacks=[DeepEnsemble(members=8)])
    """

    def __init__(
        self, members: int = 4, *, draws: int = 200, max_steps: int | None = None, num_examples: int | None = None
    ) -> None:
        super().__init__(num_examples)
        members, limit = checks.count("members", members), checks.optional(checks.count, "max_steps", max_steps)
        self._settings = ensemble.DeepEnsemble(members, checks.count("draws", draws, members), limit)
