"""The callback that makes a trained network Bayesian."""

from collections.abc import Sequence

import keras

from tfp_banana.callbacks.base import Method
from tfp_banana.inference import laplace
from tfp_banana.support import checks


class Laplace(Method):
    """Puts a Gaussian around the network's present weights, so train the network first.

    Its width is that of the labels' curvature, and under the default prior it finds the prior's width too. It moves no
    weight, so it takes no knowledge. Pass the rows that the network was trained on.

    Args:
        layers: Which are random: "last" (one for each output), "all", or a list of layers or of their names.
        draws: Draws to predict with. A large network's are made as they are needed.

    Examples:
        >>> model.fit(x, y, callbacks=[Laplace()])
    """

    def __init__(self, layers: str | Sequence[str | keras.layers.Layer] = "last", *, draws: int = 200) -> None:
        super().__init__(None)
        names = [str(getattr(layer, "name", layer)) for layer in layers] if isinstance(layers, list | tuple) else None
        chosen = names or checks.one_of("layers", layers, ("last", "all"))
        self._settings = laplace.Laplace(chosen, checks.count("draws", draws))
