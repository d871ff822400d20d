"""The Keras model that moves a prior to another architecture."""

import dataclasses
import math
import types
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import keras
import numpy as np
import tensorflow as tf

from tfp_banana import compat
from tfp_banana.compat import outside_strategy
from tfp_banana.data import streams, tables
from tfp_banana.data.tables import Table
from tfp_banana.exceptions import DivergenceError, KnowledgeWarning
from tfp_banana.fitting import plan
from tfp_banana.fitting.session import Backups
from tfp_banana.fitting.state import read_names, read_seed
from tfp_banana.gaussian.families import Family
from tfp_banana.inference import adam
from tfp_banana.inference.terms.guards import COLLAPSED
from tfp_banana.knowledge.binding import row_size
from tfp_banana.network.compiler import XLA_ERRORS, Mode
from tfp_banana.network.devices import Replicas, full_precision
from tfp_banana.network.network import check_keras
from tfp_banana.priors import Prior, records, units
from tfp_banana.priors.mixture import prior_of
from tfp_banana.support import checks, files, randomness, remote
from tfp_banana.transfer import matching, views
from tfp_banana.transfer.source_and_target import SourceAndTarget

_EPOCHS, _STEPS_PER_EPOCH = 10, 40
_MAX_SCORES = 2**14
_DRAWS, _FEW_DRAWS, _FEW_ROWS = 16, 4, 16
_COSTLY = 2**28  # The multiplications of one draw on the usual rows, past which there are few of both.


class PriorTransfer(keras.Model):
    """Finds a prior for `target_net` whose functions look like those of `prior`, on unlabeled rows.

    It needs neither the knowledge nor the data that the prior came from. `fit` runs the matching as its
    `train_step`, and `.prior` is the result. Neither network is changed.

    Args:
        prior: The prior to move, as from `load_prior`.
        target_net: Any Keras 3 model with the same outputs.
        method: "mmd" matches the distributions, by the maximum mean discrepancy. "mean" matches the first moment,
            and "moments" the first two. "swag" trains one network towards the first moment and fits a Gaussian to
            its path, which leaves little for labels to change.
        source_net: The prior's network, if its file cannot rebuild it.
        to_source: Maps a batch of the new inputs, as NumPy arrays, to the old ones. It runs before the first step,
            so it may use any library.
        match: Which of "outputs", "contrasts" and "sensitivities" to compare. By default all for "mmd", and for the
            other methods the outputs, as in "Bayesian Neural Networks with Domain Knowledge Priors".
        rank: How many directions the matching can tighten, besides those that the first layer takes over from the
            prior's; with 0 it takes none. For "swag", the number of snapshots.
        draws: Draws of the target's weights in each step: by default 16, or 4 for a costly network such as a CNN.
        inputs: The target's, as in `BayesianModel`. By default the prior's.
        preprocess: The target's, as in `BayesianModel`. By default the prior's, unless the inputs differ.
        seed: Fixes every random choice. None takes one from Python's `random`.

    Examples:
        >>> transfer = PriorTransfer(load_prior("corners.keras"), wider_net)
        >>> transfer.fit(x_unlabeled)
        >>> model = BayesianModel(wider_net, transfer.prior)
    """

    def __init__(
        self,
        prior: Prior,
        target_net: keras.Model,
        method: str = "mmd",
        *,
        source_net: keras.Model | None = None,
        to_source: Callable[[Any], Any] | None = None,
        match: Sequence[str] | None = None,
        rank: int = 30,
        draws: int | None = None,
        inputs: Sequence[str] | None = None,
        preprocess: keras.layers.Layer | None = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> None:
        if not isinstance(prior, Prior):
            raise TypeError(f"`prior` must come from banana.load_prior, or be a model's. Received: {prior!r:.80}")
        check_keras("target_net", target_net)
        for argument, layer in (("source_net", source_net), ("preprocess", preprocess)):
            if layer is not None:
                check_keras(argument, layer)
        if to_source is not None and not callable(to_source):
            raise TypeError(f"`to_source` must be a function of a batch. Received: {to_source!r:.60}")
        checks.one_of("method", method, tuple(matching.DISCREPANCIES))
        if match is None:
            match = views.VIEWS if method == "mmd" else "outputs"
        listed: list[Any] = [match] if isinstance(match, str) else list(match) or [None]
        chosen = {checks.one_of("match", view, views.VIEWS) for view in listed}
        settings = matching.Settings(
            method,
            tuple(view for view in views.VIEWS if view in chosen),
            checks.count("rank", rank, 0),
            _DRAWS if draws is None else checks.count("draws", draws, 2),
        )
        replicas = Replicas.current()
        with outside_strategy():
            seed = read_seed(seed, replicas)
            sides = SourceAndTarget(prior, source_net, target_net, to_source, read_names(inputs), preprocess, seed)
            super().__init__(name=name, dtype="float32")
            self._trackers = {key: keras.metrics.Mean(key) for key in ("loss", *settings.match)}
            # Not for Keras to track: the matching, the last result, and the first and last step of this `fit`.
            self._search = types.SimpleNamespace(key=None, problem=None, clock=tf.Variable([0, 1], dtype=tf.int64))
        self._settings, self._sides, self._seed, self._chooses_draws = settings, sides, seed, draws is None
        self._mode, self._own_optimizer = Mode(replicas=replicas), True
        self._family: Family | None = None
        self._state: dict[str, keras.Variable] = {}

    def __new__(cls, *args: Any, **kwargs: Any) -> "PriorTransfer":
        # Keras would take `inputs=` for the start of a Functional model.
        return super().__new__(cls)

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        return list(self._trackers.values())

    def call(self, inputs: Any) -> NoReturn:
        raise TypeError("A transfer predicts nothing. Build `BayesianModel(target_net, transfer.prior)`.")

    def get_config(self) -> NoReturn:
        raise TypeError(
            "A transfer is not saved whole. Save its result with `transfer.prior.save(path)`, or its progress with "
            "`save_weights`."
        )

    def compile(
        self,
        optimizer: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: bool | str = "auto",
    ) -> None:
        """Optional: `fit` works without it.

        Args:
            optimizer: By default Adam, at a rate that falls over the second half of a `fit`. Parameters are in units
                of the plain prior's standard deviations, where 0.03 is a good rate.
            run_eagerly: Runs without graphs, to debug.
            steps_per_execution: As in Keras.
            jit_compile: Whether to use XLA. "auto" does where it is possible and faster.
        """
        self._own_optimizer = optimizer is None
        self._mode = Mode.of(run_eagerly, jit_compile, Replicas.current() or self._mode.replicas)
        with outside_strategy():
            chosen = keras.optimizers.get(optimizer or keras.optimizers.Adam(0.03, beta_2=0.97, epsilon=1e-12))
            if self._mode.replicas is not None:  # The replicas share the draws, and not the update.
                chosen = chosen.from_config(chosen.get_config())
            super().compile(
                chosen,
                run_eagerly=run_eagerly,
                steps_per_execution=steps_per_execution,
                jit_compile=False,
                auto_scale_loss=False,
            )

    def save_weights(self, filepath: files.PathLike, overwrite: bool = True, **kwargs: Any) -> None:
        """Writes the progress of the matching, atomically."""
        if kwargs.get("max_shard_size"):
            return super().save_weights(filepath, overwrite, **kwargs)
        return files.write_weights(self, filepath, overwrite)

    def load_weights(self, filepath: files.PathLike, skip_mismatch: bool = False) -> None:
        """Reads what `save_weights` wrote."""
        with remote.downloaded(filepath) as local:
            files.check_weights(local)
            super().load_weights(local, skip_mismatch=skip_mismatch)

    @outside_strategy()
    @full_precision()
    def fit(
        self,
        x: Any,
        *,
        batch_size: int | None = None,
        epochs: int = _EPOCHS,
        verbose: int | str = "auto",
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        initial_epoch: int = 0,
        steps_per_epoch: int = _STEPS_PER_EPOCH,
    ) -> keras.callbacks.History:
        """Matches the two networks on rows of `x`. A second `fit` goes on from the first.

        Args:
            x: Unlabeled inputs of the target: arrays, a dict, a DataFrame or a batched `tf.data.Dataset`.
            batch_size: How many rows the functions are compared on, the same at every step: by default 256 to
                2,048, more for narrower rows, or 16 for a costly network.
            epochs: Rounds of `steps_per_epoch` steps.

        Returns:
            Keras' history, with the discrepancy in each view. An unbiased estimate can be negative.
        """
        steps = checks.count("steps_per_epoch", steps_per_epoch)
        first, last = steps * checks.count("initial_epoch", initial_epoch, 0), steps * checks.count("epochs", epochs)
        table = tables.sample(x)
        if len(table) < 2:
            raise ValueError("A transfer compares functions on rows, and `x` has one. Pass a few hundred.")
        if not self.compiled:
            self.compile()
        self._sides.meet(table)
        self._prepare(self._reference(table, batch_size), first, last)
        numbers = streams.untuned(tf.data.Dataset.range(2**31 - 1, output_type=tf.int32))
        arguments = {"epochs": epochs, "initial_epoch": initial_epoch, "steps_per_epoch": steps, "shuffle": False}
        listed = plan.listed(callbacks)
        Backups(listed, is_chief=True).repair()

        def begin(logs: Any) -> None:
            """After any restore. The optimizer's count says how far it got, where Keras' own note may be lost."""
            compat.set_initial_epoch(self, int(self.optimizer.iterations.numpy() - self._search.clock[0]) // steps)
            self._agree()

        callbacks = [*listed, keras.callbacks.LambdaCallback(on_train_begin=begin)]
        try:
            history = super().fit(numbers, verbose=verbose, callbacks=callbacks, **arguments)
        except XLA_ERRORS:
            if not self._search.matching.over_draws.give_up_xla():
                raise
            self._trace()
            history = super().fit(numbers, verbose=verbose, callbacks=callbacks, **arguments)
        self._agree()
        if (spread := (self.prior.report or {})["spread"]) < COLLAPSED:
            checks.warn(
                f"The new prior has collapsed to near-constant functions: they vary {spread:.2g} "
                f"times as much as those of the old one. {self._settings.against_collapse}",
                KnowledgeWarning,
            )
        return history

    def _reference(self, table: Table, batch_size: int | None) -> Table:
        predictor = self._sides.target.built
        default = min(
            int(np.clip(2**18 // row_size(predictor, table), 256, 2048)), _MAX_SCORES // predictor.output_size
        )
        if default * predictor.row_cost(predictor.encoder.features(table.take(slice(1)))) > _COSTLY:
            default, draws = _FEW_ROWS, _FEW_DRAWS if self._chooses_draws else self._settings.draws
            self._settings = dataclasses.replace(self._settings, draws=draws)
        rows = min(len(table), max(default, 8) if batch_size is None else checks.count("batch_size", batch_size, 2))
        size = 8 * matching.BANK * rows * predictor.output_size
        checks.within_memory(f"Comparing functions on {rows:,} rows", size, "Lower `batch_size`.")
        self._sides.target.base.record.ranges = units.ranges(predictor.encoder.raw(table))
        return table.take(randomness.generator(self._seed, "reference").permutation(len(table))[:rows])

    def _prepare(self, rows: Table, first: int, last: int) -> None:
        family, dtype = matching.family(self._sides, rows, self._settings, last), self._sides.target.base.dtype
        if not self._state:
            parameters = family.init(randomness.generator(self._seed, "start"))
            for key, value in {**parameters, **family.memory()}.items():
                start = keras.initializers.Zeros()
                self._state[key] = self.add_weight(
                    name=key,
                    shape=value.shape,
                    initializer=start,
                    dtype=dtype,
                    trainable=key in parameters,
                    autocast=False,
                )
                self._state[key].assign(value)
            self.built = True
        for key, value in family.memory().items():
            self._state[key].assign(value)
        if not self.optimizer.built:
            self.optimizer.build(self.trainable_weights)
        search = self._search
        search.clock.assign([int(self.optimizer.iterations.numpy()) - first, last])
        problem = randomness.digest(rows.columns, family.anneals or last), self._mode
        if search.problem != problem:
            search.matching = matching.Matching(self._sides, rows, family, self._settings, self._seed, self._mode)
            self._family, search.problem = family, problem
            self._trace()
        self.jit_compile = search.matching.over_draws.jit_whole

    def _trace(self) -> None:
        search = self._search
        search.gradients = search.matching.over_draws.trace(
            search.matching.gradients, self._parameters(), tf.constant(0)
        )
        self.jit_compile, self.train_function = search.matching.over_draws.jit_whole, None

    def _agree(self) -> None:
        if (replicas := self._mode.replicas) is not None:
            replicas.agree(lambda: randomness.digest(self._search.problem[0], self._seed, self.get_weights()))

    def _parameters(self) -> dict[str, tf.Tensor]:
        return {key: variable.value.read_value() for key, variable in self._state.items() if variable.trainable}

    def train_step(self, data: tf.Tensor) -> dict[str, tf.Tensor]:
        """One step. The rows and the prior's draws are on the device already, so `data` plays no part."""
        if self._family is None:
            raise ValueError("A transfer prepares its rows in `fit`. Call that.")
        taken = tf.cast(self.optimizer.iterations, tf.int32)
        origin, last = tf.unstack(tf.cast(self._search.clock, tf.int32))
        step = taken - origin
        gradients, logs = self._search.gradients(self._parameters(), taken)
        if self._own_optimizer and self._family.anneals:
            self.optimizer.learning_rate = self._family.learning_rate * adam.decay(step, last, "float32")
        self.optimizer.apply(list(gradients.values()), [self._state[key] for key in gradients])
        state = {key: variable.value.read_value() for key, variable in self._state.items()}
        for key, value in self._family.after_step(state, step).items():
            if value is not state[key]:
                self._state[key].assign(value)
        for key, tracker in self._trackers.items():
            tracker.update_state(logs[key])
        return {key: tracker.result() for key, tracker in self._trackers.items()}

    @property
    def prior(self) -> Prior:
        """The prior for `target_net`, as the matching stands."""
        if self._family is None:
            raise ValueError("There is no new prior yet. Call `fit(x_unlabeled)` first.")
        arrays = {key: variable.numpy() for key, variable in self._state.items()}
        if not all(np.isfinite(value).all() for value in arrays.values()):
            raise DivergenceError("The transfer gave NaN or infinity. Start a new one with a lower learning rate.")
        key = randomness.digest(arrays)
        if self._search.key != key:
            self._search.prior, self._search.key = self._result(prior_of(self._family.result(arrays))), key
        return self._search.prior

    def _result(self, prior: Prior) -> Prior:
        source, target, matched = self._sides.source, self._sides.target, self._search.matching
        record, old = prior.record, source.given.record
        records.write(record, target.built)
        spread = matched.spread(prior.sample(randomness.generator(self._seed, "report"), 32))
        same_inputs = self._sides.to_source is None and record.input_names == source.prior.record.input_names
        record.ranges = target.base.record.ranges
        record.knowledge, record.with_code = (list(old.knowledge), old.with_code) if same_inputs else ([], ())
        if old.learns_scales and prior.num_components == 1:
            record.learns_scales, record.scale_free = True, source.given.is_scale_free
        record.report = {
            "kl": prior.kl_bound(target.base),
            "spread": spread / matched.source_spread if matched.source_spread else math.inf,
            "knowledge": [],
            "transferred_by": self._settings.method,
        }
        return prior
