"""What moves the chains, and the one compiled loop that runs it: for a warm start, burn-in, sampling or an optimiser.

A kernel sees positions and energies, and knows nothing of the model.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_banana.inference.batches import Batches
from tfp_banana.inference.density import Density, Evaluation
from tfp_banana.network import tracing
from tfp_banana.support import randomness

_NOTED_VALUES, _MOST_NOTES = 2**18, 16  # Of the draws that one block brings back.
_MOST_LANES = 4

Energy = Callable[[tf.Tensor], Evaluation]
Arrays = dict[str, Any]
"""Tensors inside a compiled loop, and NumPy arrays between two."""


@dataclasses.dataclass(frozen=True)
class Window:
    """Means over a stretch of steps, with the chains on the first axis.

    Attributes:
        terms: The energy by term: the likelihood, the prior, and each further one.
        measures: That of each further term.
        squares: The squared gradient of each coordinate, if the kernel `_watches`.
        first: The number of its first step.
        steps: How many it has. The window before burn-in has none.
        healthy: False for a chain that has been given up.
        strengths: Those of the further terms from here on.
        fraction: For `tune`, how much of burn-in is done.
        ceiling: For `unstable`, the energy above which a chain has run away.
        can_retry: For `unstable`, whether a flagged chain may be calmed, and is not given up at once.
        before: For `unstable`, each chain's energy in the last window of burn-in.
    """

    terms: np.ndarray
    measures: np.ndarray
    squares: np.ndarray
    first: int
    steps: int
    healthy: np.ndarray
    strengths: np.ndarray
    fraction: float = 1.0
    ceiling: np.ndarray | float = np.inf
    can_retry: bool = False
    before: np.ndarray | float = np.inf


class Kernel:
    """One step of a Markov chain, for `Sampler`. Subclass it and write `step`.

    A state is a dict of arrays with the chains on their first axis. Its "position" is `(chains, size)`, in coordinates
    where the prior is standard normal.

    Examples:
        >>> class Unadjusted(Kernel):
        ...     def step(self, state, energy, key):
        ...         evaluation = energy(state["position"])
        ...         noise = tf.random.stateless_normal(evaluation.gradient.shape, key)
        ...         return {"position": state["position"] - 5e-5 * evaluation.gradient + 0.01 * noise}, evaluation
    """

    _shared: tuple[str, ...] = ()  # The arrays of its state that are not by chain.
    _is_independent = False  # Whether a chain takes the same steps alone as among the others.
    _temperature = 1.0
    _watches = True  # Whether a window needs `squares`.
    _remedy = "Shorten the kernel's step, scale the inputs, and check that the network and the knowledge stay finite."

    def init(self, position: np.ndarray, rng: np.random.Generator) -> Arrays:
        """The first state."""
        return {"position": position}

    def step(self, state: Arrays, energy: Energy, key: tf.Tensor) -> tuple[Arrays, Evaluation]:
        """The next state, and the result of `energy` that the history should report. It must be TensorFlow operations.

        Args:
            energy: Takes positions. Its result has each chain's `energy`, which is minus the log-density on this
                step's batch, and the `gradient` of that.
            key: This step's seed, for `tf.random.stateless_*`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `step(self, state, energy, key)`.")

    def tune(self, state: Arrays, window: Window) -> Arrays:
        """The state, adapted before burn-in and after each of about 40 windows of it.

        Args:
            window: Has its number of `steps`, the `fraction` of burn-in that is done, and for each chain the mean
                `squares` of its gradient and whether it is still `healthy`.
        """
        return state

    def unstable(self, state: Arrays, window: Window) -> np.ndarray:
        """A flag for each chain that went wrong in the last steps, although its energy is finite and not huge."""
        return window.healthy & False

    def calm(self, state: Arrays, flags: np.ndarray) -> Arrays | None:
        """A state from which the failed steps are tried again, up to six times. None gives the flagged chains up."""
        return None

    def _carried(self, state: Arrays) -> Arrays:
        """The arrays that a block of steps works on. Entries that it adds last until `unstable` has seen them."""
        return state


def first_state(kernel: Kernel, position: np.ndarray, rng: np.random.Generator) -> Arrays:
    """The kernel's, checked, with its floats in the precision of `position`."""
    state = {name: np.asarray(value) for name, value in kernel.init(position, rng).items()}
    by_chain = all(value.shape[:1] == position.shape[:1] for name, value in state.items() if name not in kernel._shared)
    if np.shape(state.get("position", 0)) != position.shape or not by_chain:
        raise ValueError(
            f'`init` of {type(kernel).__name__} must return "position", and any other arrays with the chains on their '
            f"first axis. It returns {list(state)}."
        )
    return {name: value.astype(position.dtype) if value.dtype.kind == "f" else value for name, value in state.items()}


def kernel_hash(kernel: Kernel, position: np.ndarray) -> str | None:
    """All its methods are traced, with every input a tensor. One that needs NumPy makes the kernel unknown."""

    def computed(state: Arrays, key: tf.Tensor, fields: list[tf.Tensor]) -> object:
        moved, evaluation = kernel.step(state, lambda z: Evaluation(tf.sin(z), tf.tan(z), tf.cos(z)), key)
        window = Window(*fields)
        tuned, calmed = kernel.tune(state, window), kernel.calm(state, window.healthy)
        return moved, evaluation.terms, tuned, kernel.unstable(state, window), calmed

    state, flags = first_state(kernel, position, np.random.default_rng(0)), np.ones(len(position), bool)
    fields = [position, position, position, 0, 0, flags, position[0], position[0, 0], position[:, 0], True]
    graph = tracing.digest(computed, *tf.nest.map_structure(tf.constant, (state, np.zeros(2, np.int32), fields)))
    return graph and randomness.digest(state, graph)


class Steps(NamedTuple):
    """Those from number `first` on. The draw is noted after each of the rising counts in `ends`, and at most
    `most_notes` times. The last count ends them."""

    batches: Batches
    strengths: np.ndarray
    key: int
    first: int
    ends: Sequence[int]


def most_notes(position: np.ndarray) -> int:
    return int(np.clip(_NOTED_VALUES // position.size, 1, _MOST_NOTES))


def _loop(density: Density, kernel: Kernel, steps: Steps, state: Arrays) -> tuple[Arrays, tf.Tensor, Arrays]:
    (batches, strengths, key, first), ends, changed = steps[:-1], tf.convert_to_tensor(steps.ends), set[str]()

    def step(i: tf.Tensor, state: Arrays, sums: Arrays) -> tuple:
        moved, evaluation = kernel.step(state, lambda z: density(z, batches, i, strengths), tf.stack([key, first + i]))
        changed.update(moved)
        squares = tf.square(evaluation.gradient) if kernel._watches else 0.0
        more = {"terms": evaluation.terms, "measures": evaluation.measures, "squares": squares}
        return i + 1, {**state, **moved}, {name: total + more[name] for name, total in sums.items()}

    def segment(k: tf.Tensor, carried: tuple, noted: tf.TensorArray) -> tuple:
        carried = tf.while_loop(lambda i, *_: i < ends[k], step, carried)
        return k + 1, carried, noted.write(k, carried[1]["position"])

    shape, notes, terms = state["position"].shape, ends.shape[0], strengths.shape[0]
    widths = {"terms": 2 + terms, "measures": 1 + terms, "squares": shape[1] if kernel._watches else 1}
    sums = {name: tf.zeros((shape[0], width), density.dtype) for name, width in widths.items()}
    start = 0, (tf.constant(0), state, sums), tf.TensorArray(density.dtype, notes, element_shape=shape)
    _, (_, state, sums), noted = tf.while_loop(lambda _, carried, __: carried[0] < ends[-1], segment, start)
    draws = tf.transpose(density.to_draws(noted.stack()), [1, 0, 2])
    return {name: state[name] for name in changed}, draws, sums


def _lanes(density: Density, kernel: Kernel, chains: int) -> int:
    """Chains run fastest alone, unless they can share the work of gathering a batch."""
    if not kernel._is_independent or density.components > 1:
        return 1
    return chains if density.batches.is_full and chains <= _MOST_LANES else 2 - chains % 2


def take_steps(density: Density, kernel: Kernel, state: Arrays, steps: Steps) -> tuple[Arrays, np.ndarray, Arrays]:
    """The arrays that they changed, the draws that were noted, and the means that make a `Window`."""
    position, count = state["position"], steps.ends[-1]
    ends: Any = np.array([*steps.ends, *[count] * (most_notes(position) - len(steps.ends))], np.int32)
    numbers: Arrays = {"key": np.int32(steps.key), "first": np.int32(steps.first), "ends": ends}
    given = steps._replace(batches=density.padded(steps.batches), **numbers)
    moved, draws, sums = density.run(_loop, kernel, given, state, lanes=_lanes(density, kernel, len(position)))
    return moved, draws.swapaxes(0, 1)[: len(steps.ends)], {name: total / count for name, total in sums.items()}
