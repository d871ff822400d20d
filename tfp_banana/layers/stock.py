"""Keras' commonest layers, each with a prior."""

import functools

import keras
import tensorflow as tf

from tfp_banana.layers.base import Carrying


class _Stock(Carrying):
    def build(self, input_shape: tuple[int | None, ...] | None = None) -> None:
        super().build(input_shape)
        self._attach()

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        return self._run(functools.partial(super().call, inputs), training)


@keras.saving.register_keras_serializable("tfp_banana")
class Dense(_Stock, keras.layers.Dense):
    """Keras' `Dense`, whose kernel and bias are random. It takes all of Keras' arguments, and these two.

    A model with such layers takes the callbacks under its own `fit`. Its `predict` is then one fixed network, and
    `BayesianModel.from_fitted` gives the average over the draws.

    Args:
        prior: One of `tfp_banana.priors`, by default `FanIn().with_learned_scales()`. A `LowRank` must be for this
            layer, or have been learned for a network in which only one layer has its shapes.
        rank: The columns of the factor in `layer.prior`, and the limit for `PretrainPrior`. All layers share the
            factor, so the largest counts. None lets `PretrainPrior` find the rank.

    Attributes:
        prior: Its part of the prior, as a `LayerPrior`.

    Examples:
        >>> net = keras.Sequential([keras.Input((784,)), Dense(16, "relu"), Dense(10)])
        >>> net.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        >>> net.fit(x, y, batch_size=100, epochs=1000, callbacks=[PretrainPrior(Ignore(frame), x_unlabeled), SGHMC()])
        >>> model = BayesianModel.from_fitted(net)
    """


@keras.saving.register_keras_serializable("tfp_banana")
class Conv1D(_Stock, keras.layers.Conv1D):
    """Keras' `Conv1D`, with `prior` and `rank` as for `Dense`."""


@keras.saving.register_keras_serializable("tfp_banana")
class Conv2D(_Stock, keras.layers.Conv2D):
    """Keras' `Conv2D`, with `prior` and `rank` as for `Dense`."""


@keras.saving.register_keras_serializable("tfp_banana")
class Embedding(_Stock, keras.layers.Embedding):
    """Keras' `Embedding`, with `prior` and `rank` as for `Dense`."""
