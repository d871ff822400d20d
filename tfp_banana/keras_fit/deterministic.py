"""Trains the ordinary layers of a model, by its own `train_step` and optimizer, under draws of the random weights.

Each step takes one draw in turn, so that the ordinary weights come to suit them all: stochastic EM.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_banana import compat
from tfp_banana.compat import outside_strategy
from tfp_banana.data.tables import Table
from tfp_banana.fitting import holding
from tfp_banana.fitting.plan import Plan
from tfp_banana.fitting.state import ModelState
from tfp_banana.inference.density import Density
from tfp_banana.keras_fit.weight_writer import Folding
from tfp_banana.knowledge import Ignore, Invariant, Knowledge
from tfp_banana.network import carrying
from tfp_banana.network.network import Network
from tfp_banana.prediction.layout import Draw
from tfp_banana.support import slots

_DRAWS = 8


def _is_safe(piece: Knowledge, network: Network) -> bool:
    """What a random first layer has shut out, no later layer can bring back."""
    first = next(block for block in network.all_blocks if block.variable.trainable)
    return isinstance(piece, Ignore | Invariant) and first is network.blocks[0]


def with_enforcement(plan: Plan, state: ModelState, table: Table) -> Plan:
    """With a term for each piece that training those layers could undo. `table` has the rows of the `fit`."""
    if not (network := state.built.network).tuned:
        return plan
    return holding.with_enforcement(plan, state, table, lambda piece: _is_safe(piece, network))


class DeterministicTrainer:
    def __init__(self, model: keras.Model, density: Density) -> None:
        self._model, self._density, self._step = model, density, model.train_step
        self._compute_loss, self._network = model.compute_loss, density.predictor.network
        with outside_strategy():
            self._draws = tf.Variable(np.zeros((_DRAWS, density.layout.size), density.dtype), trainable=False)
            self._strengths = tf.Variable(density.strengths, trainable=False)
        usual = model.train_function
        with compat.patched(model, "train_step", self._train_step):
            model.make_train_function(force=True)
        self._function, model.train_function = model.train_function, usual

    def function(self, iterator: Any) -> dict[str, tf.Tensor]:
        """As the model's `train_function`. The loss is replaced out here, since replicas take turns within a step."""
        with compat.patched(
            self._model, "compute_loss", self._with_terms if self._density.terms else self._compute_loss
        ):
            return self._function(iterator)

    def show(self, draws: np.ndarray, strengths: np.ndarray, turn: int) -> None:
        self._draws.assign(draws[(turn + np.arange(_DRAWS)) % len(draws), : self._density.layout.size])
        self._strengths.assign(strengths)

    def _draw(self) -> Draw:
        return self._density.layout.unpack(tf.gather(self._draws, self._model.optimizer.iterations % _DRAWS))

    def _train_step(self, data: Any) -> dict[str, tf.Tensor]:
        weights = Folding.of(self._density.predictor)(self._draw().weights)
        with carrying.taking({id(variable): value for variable, value in self._network.by_variable(weights)}):
            return self._step(data)

    def _with_terms(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, **options: bool
    ) -> tf.Tensor:
        """The model's loss, and the further terms in its units. Without them, ordinary layers would undo their work."""
        density, draw, outputs = self._density, self._draw(), tf.nest.flatten(y_pred)
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(outputs)
            loss = self._compute_loss(x=x, y=y, y_pred=y_pred, sample_weight=sample_weight, **options)
            in_nats = self._mean_energy(draw, y, outputs, sample_weight)
        gradients = (tape.gradient(total, outputs, unconnected_gradients="zero") for total in (loss, in_nats))
        norms = [tf.linalg.global_norm([tf.cast(part, loss.dtype) for part in parts]) for parts in gradients]

        def terms() -> tf.Tensor:
            return tf.tensordot(self._strengths, tf.stack([term.evaluate(draw)[0] for term in density.terms]), 1)

        live = [block.variable.value for block in self._network.fixed_blocks]
        energy = slots.lifted(terms, slots.of(self._network, "fixed"))([live]) / density.batches.rows
        return loss + tf.stop_gradient(tf.math.divide_no_nan(*norms)) * tf.cast(energy, loss.dtype)

    def _mean_energy(self, draw: Draw, y: Any, outputs: list[tf.Tensor], sample_weight: tf.Tensor | None) -> tf.Tensor:
        """Minus the log-likelihood of a row of Keras' batch."""
        density, total = self._density, 0.0
        forms = density.batches.blank().data[1]
        for head, labels, form, output in zip(density.predictor.heads, tf.nest.flatten(y), forms, outputs, strict=True):
            labels, output = tf.cast(tf.reshape(labels, (-1, *form.shape[1:])), form.dtype), tf.cast(output, head.dtype)
            if head.has_map:
                output = (output - head.output_map.shift) / head.output_map.scale
                labels = (labels - head.mapping.shift) / head.mapping.scale
            total -= head.log_prob(labels, output, head.given(output, draw.named, None))
        weights = 1.0 if sample_weight is None else tf.cast(tf.reshape(sample_weight, [-1]), density.dtype)
        return tf.reduce_mean(weights * total)
