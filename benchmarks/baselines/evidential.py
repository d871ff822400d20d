"""The baseline of "Evidential Deep Learning to Quantify Classification Uncertainty" (Sensoy, Kaplan and Kandemir)."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow_probability import distributions as tfd


def loss(y: tf.Tensor, outputs: tf.Tensor, weight: Any) -> tf.Tensor:
    """The squared error expected under Dirichlet(1 + evidence), plus `weight` × the KL of the misleading evidence."""
    truth = tf.one_hot(tf.cast(tf.reshape(y, [-1]), tf.int32), outputs.shape[-1])
    belief = tfd.Dirichlet(1 + tf.nn.softplus(outputs))
    risk = tf.reduce_sum(tf.square(truth - belief.mean()) + belief.variance(), -1)
    misleading = tfd.Dirichlet(truth + (1 - truth) * belief.concentration)
    return risk + weight * misleading.kl_divergence(tfd.Dirichlet(tf.ones_like(truth)))


def fit(net: keras.Model, train: Any, validation: Any, weight: float, steps: int) -> Callable[[Any], np.ndarray]:
    """Trains `net`, keeps the best of 20 checks of the validation NLL, and returns its probabilities as a function."""

    def probabilities(outputs: Any) -> tf.Tensor:
        return tfd.Dirichlet(1 + tf.nn.softplus(outputs)).mean()

    def nll(y: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        return keras.losses.sparse_categorical_crossentropy(y, probabilities(outputs))

    adam = keras.optimizers.Adam(3e-3)

    def annealed(y: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        return loss(y, outputs, weight * tf.minimum(1.0, 2 * tf.cast(adam.iterations, tf.float32) / steps))

    net.compile(adam, annealed, metrics=[nll], steps_per_execution=25)
    batches = tf.data.Dataset.from_tensor_slices(train).shuffle(len(train[1])).repeat().batch(128)
    best = keras.callbacks.EarlyStopping("val_nll", patience=20, mode="min", restore_best_weights=True)
    schedule = {"epochs": 20, "steps_per_epoch": steps // 20, "validation_batch_size": 1024, "shuffle": False}
    net.fit(batches, validation_data=validation, callbacks=[best], verbose=0, **schedule)
    return lambda x: probabilities(net.predict(x, 1024, verbose=0)).numpy()
