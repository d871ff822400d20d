"""One fit inside Keras' loop.

Each of Keras' steps counts as one step of the method. The method takes them in compiled blocks, on batches that it
draws itself from the same rows, and catches up before each epoch ends. Keras' own batches give the metrics of
training, and train any ordinary layers.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_banana import compat
from tfp_banana.compat import outside_strategy
from tfp_banana.exceptions import SamplingWarning
from tfp_banana.fitting import data
from tfp_banana.fitting.evaluation import Evaluator
from tfp_banana.fitting.fit import Fit
from tfp_banana.fitting.plan import Plan, Schedule
from tfp_banana.fitting.run import Run
from tfp_banana.fitting.session import Backups, Curves, Session
from tfp_banana.fitting.state import ModelState, read_seed
from tfp_banana.inference.convergence import MORE
from tfp_banana.inference.loop import Logs
from tfp_banana.inference.sampling.chains import Sampling
from tfp_banana.keras_fit import deterministic, layer_checkpoint, weight_writer
from tfp_banana.keras_fit.arguments import FitArguments
from tfp_banana.keras_fit.deterministic import DeterministicTrainer
from tfp_banana.keras_fit.layer_checkpoint import LayerCheckpoint
from tfp_banana.keras_fit.weight_writer import WeightWriter, best_draw
from tfp_banana.layers import parts, whole
from tfp_banana.likelihoods.losses import from_keras, map_losses
from tfp_banana.network import carrying
from tfp_banana.network.compiler import Mode
from tfp_banana.network.devices import Replicas, full_precision
from tfp_banana.priors import Prior
from tfp_banana.saving import format
from tfp_banana.spec import ModelSpec
from tfp_banana.support.checks import warn

_ALTERNATING = 16  # The steps of a block, while ordinary layers are trained in turn with the random ones.
_FEWEST = 200  # Steps, below which no sign of convergence is to be trusted.
_MEASURED = 8  # While no ordinary layer is trained, one in so many of Keras' batches gives the metrics.


def _check_supported(model: keras.Model, plan: Plan) -> None:
    if plan.priors and plan.priors[0].settings.components:
        raise ValueError("Layers carry one Gaussian. Leave `components` out, or use BayesianModel.")
    if any(piece.unknown_parameters for piece in plan.enforced):
        raise ValueError("Layers have no place for the parameters of an equation. Fit banana.BayesianModel(net).")
    if getattr(model.optimizer, "inner_optimizer", model.optimizer).use_ema:
        raise ValueError("An optimizer with use_ema would replace the weights that the draws belong to. Leave it out.")
    if compat.has_loss_weights(model):
        raise ValueError("A likelihood takes no `loss_weights`. Use banana.likelihoods.FromLoss(loss, weight).")


def _declines_xla(model: keras.Model) -> bool:
    """Keras keeps only what "auto" has come to, and with no accelerator that is always False."""
    return not model.jit_compile and any(device.device_type != "CPU" for device in tf.config.list_physical_devices())


def _with_rank(plan: Plan, net: keras.Model) -> Plan:
    rank = max((layer._prior_rank for layer in whole.carriers(net) if layer._prior_rank is not None), default=None)
    settings = plan.priors[0].settings if plan.priors else None
    if settings is None or settings.rank is not None:
        return plan
    priors = [dataclasses.replace(plan.priors[0], settings=dataclasses.replace(settings, rank=rank))]
    return dataclasses.replace(plan, priors=priors)


class FitAdapter:
    """It is made when training begins, and `begin` follows once any backup has been restored."""

    _run: Run

    @outside_strategy()
    def __init__(self, model: keras.Model, arguments: FitArguments) -> None:
        self._model, self._arguments, plan = model, arguments, Plan.of(arguments.callbacks)
        arguments.check_countable(plan.rows)
        labelled = arguments.x, arguments.y, arguments.sample_weight
        self._table, self._y, self._survey = data.read(*labelled, plan.rows, False)
        self.has_labels, self.has_begun = self._y is not None, False
        if not model.built or not all(layer.posterior.weights for layer in carrying.carriers_of(model)):
            with model.distribute_strategy.scope():
                ModelSpec(model).schema_for(self._table)
        whole.carriers(model)
        _check_supported(model, plan)
        if self.has_labels and model.loss is None:
            raise ValueError("The model has no likelihood. Call `compile(loss=...)` before `fit`.")
        self._plan, self._position = _with_rank(plan, model), 0
        self._held: Prior | None = None  # The prior that the layers were last given.
        self.curves, self.logs, self._measured = Curves(), Logs(), dict[str, Any]()
        strategy = model.distribute_strategy
        replicas = Replicas(strategy) if strategy.num_replicas_in_sync > 1 else None
        self._mode = Mode(bool(model.run_eagerly), False if _declines_xla(model) else None, replicas)
        self._session = Session(self._save_backup, None, arguments.verbose)

    def _open(self) -> LayerCheckpoint | None:
        """Makes the state of a model with the layers' prior, and with any fit that was left in them."""
        model, prior = self._model, whole.get_prior(self._model)
        mapped = prior.is_informative and any(target and not target.is_identity for target in prior.record.targets)
        target = "standardize" if mapped else None
        spec = ModelSpec(model, target=target, seed=read_seed(None, None), random=carrying.carried(model))
        self._state = state = ModelState(spec, prior)
        if model.loss is not None:
            state.set_loss(map_losses(from_keras, model.loss))
        state.build(self._table)
        state.check_units(self._table)
        if (earlier := LayerCheckpoint.of(model)) is not None:
            format.load_fit(state, earlier.arrays)
        self._network, self._first = state.attach_network(), list[np.ndarray]()
        return earlier

    def _hand_over(self) -> None:
        """Gives the layers the prior in force, and the means to save this fit."""
        if self._held is not self._state.prior:
            parts.write(self._state.prior, self._network)
            if not self._session.restored:  # An untrained BatchNormalization has been given statistics.
                self._network.write_fixed_state()
            self._held = self._state.prior
        layer_checkpoint.keep(self._model, lambda: layer_checkpoint.to_arrays(self._state, self._position, self._first))

    def _save_backup(self) -> None:
        self._hand_over()
        Backups(self._arguments.callbacks, is_chief=True).save()

    @outside_strategy()
    @full_precision()
    def learn_prior(self) -> None:
        self._open()
        (fit := Fit(self._state, self._session, self._plan, self._table, self._mode)).check_without_labels()
        self.curves = fit.pretrain()
        self._session.progress.close()

    @outside_strategy()
    @full_precision()
    def begin(self, epoch: int) -> None:
        """Learns the prior and starts the method, or goes on with the run that the layers hold."""
        model, arguments, earlier = self._model, self._arguments, self._open()
        state, network, examples = self._state, self._network, self._state.built.examples(self._table, self._y)
        self._training = data.Training(state.built, examples, self._survey, arguments.class_weight)
        self._batch_size, self._steps = arguments.sizes(self._survey.rows if self._survey else len(examples))
        weight_writer.open_target(state, self._training.examples)
        self._plan = deterministic.with_enforcement(self._plan, state, self._table)
        length, is_continued = (arguments.epochs - epoch) * self._steps, False
        if earlier and (total := self._earlier_total(earlier, epoch)):
            # The request is the same only with the same total, and with the ordinary weights that the run began with.
            state.settle(self._table)
            state.settled, self._session.restored, checkpoint = True, bool(epoch), state.checkpoint
            if network.tuned and [value.shape for value in earlier.first] == [value.shape for value in network.fixed]:
                network.set_fixed_state(earlier.first)
            self._start(total)
            network.copy_fixed_state()
            is_continued = checkpoint is not None and self._run.loop.state is checkpoint.state
        if earlier and is_continued:
            self._position, self._first = earlier.position, earlier.first or network.fixed_state()
        else:
            state.drop_posterior()
            self._start(length)
            self._first = network.fixed_state()
        self._hand_over()
        self._goal, self.has_begun = self._position + length, True
        if not model.optimizer.built:  # Or a file of the model would not hold what its optimizer expects on loading.
            with model.distribute_strategy.scope():
                model.optimizer.build(model.trainable_variables)
        model.make_test_function()
        self._trainer = DeterministicTrainer(model, self._run.density) if network.tuned else None
        self._writer = WeightWriter(self._run)
        self._write()

    def _earlier_total(self, earlier: LayerCheckpoint, epoch: int) -> int | None:
        """That of a run which was interrupted, or which has converged and has no ordinary layer left to train."""
        state = self._state
        if state.checkpoint is None or state.request is None or not earlier.is_current(self._model):
            return None
        total = state.request.method.total or 0
        has_converged = state.posterior and state.posterior.diagnostics.converged
        return total if (epoch if earlier.position < total else has_converged and not self._network.tuned) else None

    def _start(self, total: int) -> None:
        plan = dataclasses.replace(self._plan, methods=[(self._plan.method or Sampling()).within(total)])
        fit = Fit(self._state, self._session, plan, self._table, self._mode)
        fit.check(self._training, Schedule(self._batch_size, 1, 0, total), Evaluator(self._state))
        self.curves = fit.pretrain() or self.curves
        self._session.progress.close()
        self._run = fit.start()

    @property
    def _preparation(self) -> int:
        """The steps before the first draw."""
        return sum(phase.length for phase in self._run.loop.preparations)

    @property
    def _trains_ordinary(self) -> bool:
        """Draws that are kept as they come must all belong to the same ordinary weights."""
        return bool(self._network.tuned) and (not self._run.method.keeps_path or self._position < self._preparation)

    def step(self, batch: int, iterator: Iterator[Any]) -> dict[str, Any]:
        """What Keras calls in place of the model's `train_function`."""
        trains, model, loop = self._trains_ordinary, self._model, self._run.loop
        try:
            if trains and self._trainer:
                self._measured = self._trainer.function(iterator)
            elif batch % _MEASURED and model.steps_per_execution == 1:
                next(iterator)
            else:
                self._measured = model.test_function(iterator)
        except StopIteration:
            self._catch_up(trains)
            raise
        count = max(0, min(model.steps_per_execution, self._steps - batch)) or model.steps_per_execution
        self._position += count
        due = self._position - loop.done >= (_ALTERNATING if trains else loop.main.block)
        if due or batch + count == self._steps or trains != self._trains_ordinary:
            self._catch_up(trains)
        return self._measured

    @outside_strategy()
    @full_precision()
    def _catch_up(self, trained: bool) -> None:
        if trained:
            self._network.copy_fixed_state()
        self._advance()
        self._write()

    def _advance(self) -> None:
        """As far as Keras has come. A burn-in runs to the end of a window, and so may be ahead."""
        while (steps := self._position - (loop := self._run.loop).done) > 0:
            if loop.preparation is None:
                self._run.calibrate()
            self.logs = {name: value for name, value in loop.advance(steps).items() if name.startswith("violation")}

    def _write(self) -> None:
        run, positions = self._run, self._run.positions()
        self._writer.write(best_draw(run) if self._position >= self._goal and run.loop.main.done else positions[0])
        if self._trainer and self._trains_ordinary:
            posterior = None if run.method.keeps_path else self._state.posterior
            self._trainer.show(
                posterior.by_chain()[:, 0] if posterior else positions, run.loop.state.strengths, self._position
            )

    @outside_strategy()
    @full_precision()
    def end(self) -> None:
        if self.has_begun:
            self._advance()  # Another callback may have stopped the loop within an epoch.
            self._judge()
        elif self.has_labels:  # There was no epoch to run.
            return
        layer_checkpoint.keep(self._model, layer_checkpoint.to_arrays(self._state, self._position, self._first).copy)

    def _judge(self) -> None:
        remedy = f"Fit for {-(-max(MORE * self._position, 10 * _FEWEST) // self._steps):,} epochs or more."
        if not self._run.loop.main.done:
            warn(
                f"The fit stopped after {self._position:,} steps, and the first draw comes after "
                f"{self._preparation:,}, so there is no posterior. Let it run to its end, without EarlyStopping.",
                SamplingWarning,
            )
        elif self._position < _FEWEST:
            warn(f"{self._position:,} steps are too few for the fit to converge. {remedy}", SamplingWarning)
        else:
            self._run.conclude([], remedy)
