"""The layers of one model, taken together."""

import keras
import numpy as np
import tensorflow as tf

from tfp_banana.compat import outside_strategy
from tfp_banana.gaussian.distribution import LowRankNormal
from tfp_banana.gaussian.marginal import Marginal
from tfp_banana.layers import parts
from tfp_banana.layers.base import Carrying, check_gaussian
from tfp_banana.layers.origin import Origin
from tfp_banana.network import carrying
from tfp_banana.network.network import Network, check_keras
from tfp_banana.priors import Prior, compatibility


def carriers(net: keras.layers.Layer) -> list[Carrying]:
    """Those that are not frozen. There must be one, and it must be built."""
    check_keras("net", net)
    if not (layers := carrying.carriers_of(net)):
        raise ValueError(
            "The model has no layer of banana.layers. Use Dense, Conv1D, Conv2D, Embedding or Bayesian(layer) from "
            "there, or wrap the whole model in banana.BayesianModel(net)."
        )
    if not any(layer.posterior.weights for layer in layers):
        raise ValueError("The model has no weights yet. Start it with keras.Input, or call it on some rows.")
    if not (layers := [layer for layer in layers if any(variable.trainable for variable in layer._covered())]):
        raise ValueError("All the model's layers of banana.layers are frozen. Unfreeze one.")
    return layers


def network_of(net: keras.layers.Layer) -> Network:
    """That in which only the carriers' weights are random."""
    carriers(net)
    return Network(net, carrying.carried(net))


@outside_strategy()
def get_prior(net: keras.layers.Layer) -> Prior:
    """A copy of the prior that the layers of `net` hold together, to save, audit or transfer.

    Examples:
        >>> get_prior(net).save("frame.keras")
    """
    return parts.gather(network_of(net))


@outside_strategy()
def set_prior(net: keras.layers.Layer, prior: Prior) -> None:
    """Gives each layer of `net` its part of `prior`, and drops the draws of any earlier `fit`.

    Args:
        prior: For the weights of those layers, or for all trainable weights. Ordinary layers then ignore their part.

    Examples:
        >>> set_prior(net, banana.load_prior("frame.keras"))
    """
    check_gaussian(prior)
    network, everything = network_of(net), Network(net)
    if prior.is_informative and len(prior.arrays()[0]) == everything.size:
        network = everything
    if not prior.is_informative:
        prior = Origin.of(prior).bare().blank()
    compatibility.check_network(prior, network)
    if (schema := prior.record.inputs) and schema.scale:
        raise ValueError(
            "The prior is for inputs that BayesianModel has standardised, and a plain model does not do that. Learn it "
            "on inputs of a size near 1, or use it in BayesianModel."
        )
    prior = prior.tied_to(network)
    if not all(target is None or target.is_identity for target in prior.record.targets):
        if not prior.is_scale_free:
            raise ValueError(
                f"The prior is for a network whose output goes through the target map {prior.record.targets}, and a "
                "plain model has none. Learn it with target=None, or use it in BayesianModel."
            )
        prior.record.outputs = [{**output, "target": None} for output in prior.record.outputs]
    compatibility.adopt_statistics(prior, network)
    network.write_fixed_state()
    parts.write(prior, network)
    for layer in carrying.carriers_of(net):
        layer.posterior.kept = None


def kl_divergence(net: keras.layers.Layer) -> tf.Tensor:
    """KL(posterior ‖ prior) over all the layers' weights, for a `train_step` or loop of your own.

    That posterior is a Gaussian with independent weights, from which each call with `training=True` takes a draw.
    Divide the result by the number of training rows, and add it to the mean negative log-likelihood of a batch.

    Examples:
        >>> with tf.GradientTape() as tape:
        ...     loss = nll(y, net(x, training=True)) + kl_divergence(net) / rows
    """
    layers = carriers(net)
    if any(layer.prior._start is None for layer in layers):
        with tf.init_scope(), outside_strategy():
            parts.settle(network_of(net))
    stretches = parts.stretches_of(layers)
    rows = [_rows(layer, stretches) for layer in layers]
    mean, log_scale, centre, scale, factor = (tf.concat(parts, 0) for parts in zip(*rows, strict=True))
    kind, stretch = Marginal if factor.shape[1] else LowRankNormal, tf.concat(list(stretches.values()), 0)
    posterior = LowRankNormal(mean, tf.exp(log_scale), factor[:, :0], stretch[:0], layers[0].prior.dtype)

    @tf.custom_gradient
    def noted(value: tf.Tensor) -> tuple[tf.Tensor, object]:
        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            for layer in layers:
                layer._guard.weigh()
            return upstream

        return tf.identity(value), gradient

    return noted(posterior.kl_divergence(kind(centre, tf.abs(scale), factor, stretch, posterior.dtype)))


def _rows(layer: Carrying, stretches: dict[str, tf.Variable]) -> list[tf.Tensor]:
    """For each of its random weights: the posterior's mean and log scale, and the prior's mean, scale and factor."""
    covered, held = layer._covered(), layer.prior
    mean = tf.concat([tf.reshape(variable.value, [-1]) for variable in covered], 0)
    widths = [stretch.shape[0] for stretch in stretches.values()]
    before = sum(widths[: list(stretches).index(held._source)])
    factor = tf.pad(held.factor.value, [(0, 0), (before, sum(widths) - before - held.factor.shape[1])])
    tensors = [tf.cast(part, tf.float64) for part in (mean, layer.posterior.log_scale, held.mean, held.scale, factor)]
    random = np.repeat([v.trainable for v in covered], [np.prod(v.shape, dtype=int) for v in covered])
    return tensors if random.all() else [tf.gather(tensor, np.flatnonzero(random)) for tensor in tensors]
