"""Any Keras layer, with a prior."""

import functools
from typing import Any, Self

import keras

from tfp_banana.layers.base import Carrying
from tfp_banana.network import carrying, definitions
from tfp_banana.network.network import check_keras, layers_of, without_cudnn
from tfp_banana.priors import Prior


@keras.saving.register_keras_serializable("tfp_banana")
class Bayesian(Carrying):
    """Makes the trainable weights of any layer random. It is called as that layer is.

    Args:
        layer: A Keras layer or model, built or not.
        prior: As for `Dense`, and so is `rank`.

    Examples:
        >>> Bayesian(keras.layers.LSTM(8))
    """

    def __init__(
        self, layer: keras.layers.Layer, prior: Prior | None = None, rank: int | None = None, **kwargs: Any
    ) -> None:
        check_keras("layer", layer)
        if inner := carrying.carriers_of(layer):
            raise ValueError(f"The layer {inner[0].name!r} carries a prior already. Leave Bayesian(...) out.")
        super().__init__(prior=prior, rank=rank, **{"dtype": layer.dtype_policy, "autocast": False, **kwargs})
        self.layer, self.supports_masking = layer, layer.supports_masking
        if layer.built:
            self._attach()

    def build(self, input_shape: object) -> None:
        """The layer is built by its first call, which has all its arguments."""

    def compute_mask(self, inputs: Any, previous_mask: Any) -> Any:
        return self.layer.compute_mask(inputs, previous_mask)

    def call(self, inputs: Any, *args: Any, training: bool | None = None, **kwargs: Any) -> Any:
        """Keras hands `training` on to the layer, if that takes it."""
        function = functools.partial(self.layer, inputs, *args, **kwargs)
        with without_cudnn(layers_of(self.layer)):
            if not self.layer.built:
                function()
            self._attach()
            return self._run(function, training)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "layer": keras.saving.serialize_keras_object(self.layer)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return super().from_config({**config, "layer": definitions.build(config["layer"])})
