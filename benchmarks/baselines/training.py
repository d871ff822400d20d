"""Two-layer ReLU networks as flat weight vectors, trained by Adam: the core of every baseline that does not sample."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.baselines.losses import Phi
from tfp_banana.inference import adam

Sizes = tuple[int, int, int]


def blocks(sizes: Sizes) -> list[int]:
    """The lengths of the first kernel and bias, and of the second, in the library's order."""
    inputs, hidden, outputs = sizes
    return [inputs * hidden, hidden, hidden * outputs, outputs]


def network(sizes: Sizes, weights: Any, x: Any, kept: Any = 1.0) -> tf.Tensor:
    """`kept` multiplies the hidden units."""
    first, first_bias, second, second_bias = tf.split(tf.cast(weights[: sum(blocks(sizes))], tf.float32), blocks(sizes))
    hidden = tf.nn.relu(x @ tf.reshape(first, sizes[:2]) + first_bias) * kept
    return hidden @ tf.reshape(second, sizes[1:]) + second_bias


def row_losses(outputs: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """The negative log-likelihood: Gaussian of unit scale if `y` is a matrix, else of classes."""
    if y.shape.rank == 2:
        return tf.reduce_sum(tf.square(outputs - y), 1) / 2
    if outputs.shape[1] == 1:
        return tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(y, outputs.dtype), outputs[:, 0])
    return -tf.reduce_sum(tf.one_hot(tf.cast(y, tf.int32), outputs.shape[1]) * tf.nn.log_softmax(outputs), 1)


@functools.lru_cache(8)
def _compiled(sizes: Sizes, phi: Phi | None) -> Any:
    def batch(rows: dict[str, tf.Tensor], size: int, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        if (count := rows["features"].shape[0]) <= size:
            return rows
        index = tf.random.stateless_uniform([size], seed, 0, count, tf.int32)
        return {key: tf.gather(part, index) for key, part in rows.items()}

    def run(state: Any, labelled: Any, unlabeled: Any, knobs: Any, seed: Any, first: Any, stop: Any) -> Any:
        def gradient(given: Any) -> tf.Tensor:
            weights, key = given
            rows = batch(labelled, 128, key)
            kept = tf.random.stateless_uniform((rows["y"].shape[0], sizes[1]), key + [0, 2**28]) >= knobs["dropout"]
            with tf.GradientTape() as tape:
                tape.watch(weights)
                outputs = network(sizes, weights, rows["features"], tf.cast(kept, tf.float32) / (1 - knobs["dropout"]))
                loss = knobs["labels"] * tf.reduce_mean(row_losses(outputs, rows["y"]))
                if phi is not None:
                    free = batch(unlabeled, 128 if sizes[0] > 100 else 512, key + [0, 2**29])
                    loss += knobs["penalty"] * tf.reduce_mean(phi(functools.partial(network, sizes, weights), free))
            return tape.gradient(loss, weights) + knobs["decay"] * weights

        def step(i: tf.Tensor, state: Any) -> Any:
            members = tf.range(state["weights"].shape[0])
            keys = tf.stack([100 * seed + members, i + 0 * members], 1)
            found = tf.map_fn(gradient, (state["weights"], keys), fn_output_signature=tf.float32)
            rate = knobs["rate"] * adam.decay(i, knobs["length"], "float32")
            return i + 1, adam.update(state, {"weights": found}, i, rate)

        return tf.while_loop(lambda i, _: i < stop, step, (first, state))[1]

    return tf.function(run, jit_compile=True, autograph=False)


def train(
    sizes: Sizes,
    labelled: dict[str, np.ndarray],
    seed: int,
    stops: Sequence[int],
    *,
    members: int = 1,
    decay: Any = 0.0,
    dropout: float = 0.0,
    labels: float = 1.0,
    penalty: tuple[float, Phi, dict[str, np.ndarray]] | None = None,
    anneal: bool = True,
) -> Iterator[np.ndarray]:
    """Minimises labels · mean loss + decay/2 · ‖w‖² + λ · mean φ, and yields `(members, weights)` at each stop.

    `penalty` is λ, φ and the unlabeled rows. Members start from Glorot's initialisation, and have their own batches.
    """
    spread = np.repeat([np.sqrt(2 / sum(sizes[:2])), 0, np.sqrt(2 / sum(sizes[1:])), 0], blocks(sizes))
    start = spread * np.random.default_rng(seed).standard_normal((members, len(spread)))
    strength, phi, unlabeled = penalty or (0.0, None, {})
    knobs = {"decay": np.broadcast_to(decay, len(spread)), "dropout": dropout, "labels": labels, "penalty": strength}
    knobs.update(rate=0.01, length=stops[-1] if anneal else 1e9)
    knobs, state = (
        {k: tf.constant(v, tf.float32) for k, v in d.items()} for d in (knobs, adam.init({"weights": start}))
    )
    data = tf.nest.map_structure(tf.constant, ({key: labelled[key] for key in ("features", "y")}, unlabeled))
    for span in zip([0, *stops], stops, strict=False):
        state = _compiled(sizes, phi)(state, *data, knobs, *map(tf.constant, (seed, *span)))
        yield state["weights"].numpy()
