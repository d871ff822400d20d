"""The compiled loop that takes a block of any kernel's steps."""

from collections.abc import Callable

import tensorflow as tf

from tfp_banana.inference.density import Density
from tfp_banana.inference.feeding import Batches
from tfp_banana.inference.sampling.kernel import Arrays, Kernel


def loop(density: Density, kernel: Kernel, chains: int) -> Callable[..., tuple[Arrays, tf.Tensor, Arrays]]:
    """Compiles `run(state, strengths, batches, key, first, ends)`.

    It takes steps from number `first` on, notes the draw after each of the counts in `ends`, and stops at the last.
    It returns the arrays that the steps changed, those draws, and the sums over the steps that make a `Window`.
    """
    dtype, changed = density.dtype, set[str]()

    def run(
        state: Arrays, strengths: tf.Tensor, batches: Batches, key: tf.Tensor, first: tf.Tensor, ends: tf.Tensor
    ) -> tuple:
        def step(i: tf.Tensor, state: Arrays, sums: Arrays) -> tuple:
            moved, found = kernel.step(state, lambda z: density(z, batches, i, strengths), tf.stack([key, first + i]))
            changed.update(moved)
            more = {"terms": found.terms, "measures": found.measures, "squares": 0.0, "gradients": 0.0}
            more.update({"squares": tf.square(found.gradient), "gradients": found.gradient} if kernel._watches else {})
            return i + 1, {**state, **moved}, {name: total + more[name] for name, total in sums.items()}

        def segment(k: tf.Tensor, carried: tuple, noted: tf.TensorArray) -> tuple:
            carried = tf.while_loop(lambda i, *_: i < ends[k], step, carried)
            return k + 1, carried, noted.write(k, carried[1]["position"])

        sums = {
            "terms": tf.zeros((chains, 2 + len(density.terms)), dtype),
            "measures": tf.zeros((chains, 1 + len(density.terms)), dtype),
            **dict.fromkeys(
                ("squares", "gradients"), tf.zeros((chains, density.size if kernel._watches else 1), dtype)
            ),
        }
        noted = tf.TensorArray(dtype, ends.shape[0], element_shape=state["position"].shape)
        start = (0, (tf.constant(0), kernel._carried(state), sums), noted)
        _, (_, state, sums), noted = tf.while_loop(
            lambda k, *_: k < ends.shape[0], segment, start, maximum_iterations=ends.shape[0]
        )
        return {name: state[name] for name in changed}, density.to_draws(noted.stack()), sums

    return density.compile(run, "steps", key := kernel._graph_key(), chains, shared=key is not kernel)
