"""`BayesianModel`: the front door. It checks arguments and delegates."""

import dataclasses
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
import tensorflow_probability as tfp
from sklearn.base import BaseEstimator

from tfp_banana.compat import outside_strategy
from tfp_banana.data import tables
from tfp_banana.data.groups import Grouping, Groups
from tfp_banana.data.groups import parse as parse_groups
from tfp_banana.data.streams import take
from tfp_banana.fitting import data, diagnostics, distillation
from tfp_banana.fitting.epochs import EpochSession
from tfp_banana.fitting.evaluation import Evaluator
from tfp_banana.fitting.fit import Fit
from tfp_banana.fitting.fitted import Fitted
from tfp_banana.fitting.plan import MethodRequest, Plan, Schedule, listed
from tfp_banana.fitting.state import Cache, ModelState, read_names, read_seed
from tfp_banana.inference.ensemble import trained
from tfp_banana.keras_fit import layer_checkpoint
from tfp_banana.layers import whole
from tfp_banana.likelihoods import catalogue
from tfp_banana.likelihoods.base import UNSET
from tfp_banana.likelihoods.losses import for_wrapped, from_keras, map_losses
from tfp_banana.network import carrying, definitions
from tfp_banana.network.compiler import Mode
from tfp_banana.network.devices import Replicas, full_precision
from tfp_banana.network.network import Network, check_keras, refresh, refuse_keras_2
from tfp_banana.prediction import serving
from tfp_banana.prediction.classes import AVERAGES
from tfp_banana.prediction.ensemble import Ensemble
from tfp_banana.prediction.predictor import Examples, signature
from tfp_banana.prediction.target import TargetMap
from tfp_banana.priors import FanIn, Prior, loading, units
from tfp_banana.saving import file_checks, format
from tfp_banana.spec import ModelSpec
from tfp_banana.support import checks, files, randomness, remote

_PRIOR_DRAWS = 100


@keras.saving.register_keras_serializable("tfp_banana")
class BayesianModel(keras.Model):
    """A Keras model whose trainable weights are random.

    Frozen weights stay fixed, and `net` itself is never changed. Made inside a `tf.distribute` strategy's scope, it
    fits on that strategy's devices.

    Args:
        net: Any Keras 3 model: Sequential, Functional or subclassed.
        prior: One of `tfp_banana.priors`, or the result of `load_prior`. By default `FanIn().with_learned_scales()`,
            except for the weights of any `tfp_banana.layers`, which bring their own.
        seed: Fixes every random choice. None takes one from Python's `random`.
        inputs: Which columns or keys reach the network; by default all. Knowledge sees the rest too.
        preprocess: A fixed Keras layer or model in front of the network. It runs once per row, outside the
            compiled loop, and travels in files and in the export. For named columns, by default the prior's own.
        target: For regression, the map from the network's output to the units of `y`. "standardize" and
            "log" infer it from `y` once; None is the identity; `(shift, scale)` gives it. A trained network under
            `FanIn(center="weights")` is left in the labels' units if it predicts in them.
        groups: A column, or a list of them, that says which group each row is in. Each group gets an effect on the
            output, from a Gaussian whose spread is inferred. `{"subject": ["days"]}` also gives each a slope.

    Examples:
        >>> model = BayesianModel(net, seed=0)
        >>> model.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        >>> model.fit(x, y, callbacks=[PretrainPrior(Ignore(corners), x_unlabeled), SGLD()])
        >>> model.predict_proba(x_test)
    """

    def __init__(
        self,
        net: keras.Model,
        prior: Prior | None = None,
        seed: int | None = None,
        *,
        inputs: Sequence[str] | None = None,
        preprocess: keras.layers.Layer | None = None,
        target: str | tuple[Any, Any] | None = "standardize",
        groups: Groups = None,
        name: str | None = None,
    ) -> None:
        if keras.backend.backend() != "tensorflow":
            raise RuntimeError("tfp_banana needs Keras' TensorFlow backend. Set KERAS_BACKEND=tensorflow.")
        check_keras("net", net)
        if preprocess is not None:
            check_keras("preprocess", preprocess)
        if not isinstance(prior, Prior | None):
            raise TypeError(
                f"`prior` must be one of banana.priors, or come from banana.load_prior. Received: {prior!r:.80}"
            )
        if (given := TargetMap.given(target)) is not None and target is not None:
            target = (given.shift, given.scale)
        names, replicas = read_names(inputs), Replicas.current()
        with outside_strategy():
            super().__init__(name=name)
            start = FanIn().with_learned_scales() if prior is None else prior
            spec = ModelSpec(net, preprocess, names, target, read_seed(seed, replicas), layers_prior=prior is None)
            self._state = ModelState(dataclasses.replace(spec, groupings=parse_groups(groups)), start)
            if net.built and net.weights:
                self._state.attach_network()
        self._evaluator = Evaluator(self._state)
        self._mode = Mode(replicas=replicas)
        self._configured_outputs: str | None = None
        self.optimizer = None
        self.built = True

    def __new__(cls, *args: Any, **kwargs: Any) -> "BayesianModel":
        # Keras would take `inputs=` for the start of a Functional model.
        return super().__new__(cls)

    @classmethod
    @outside_strategy()
    def from_fitted(cls, net: keras.Model, x: Any = None) -> "BayesianModel":
        """The posterior that the `tfp_banana.layers` of a plain model hold, with its averages, intervals and export.

        That is the draws of its last `fit`; or if it was trained with `layers.kl_divergence` since, 200 draws of the
        layers' Gaussians. Ordinary layers keep their values. Nothing that happens to `net` later changes the result.

        Args:
            x: A few rows. They are needed only after a loop of your own, for a model with no `keras.Input`.
        """
        prior, model = whole.get_prior(net), cls(net, FanIn(), target=None)
        state = model._state
        state.given, state.network = prior, None
        state.respecify(random=carrying.carried(net))
        if getattr(net, "loss", None) is not None:
            model.compile(loss=map_losses(from_keras, net.loss), **layer_checkpoint.metrics_of(net))
        layer_checkpoint.read_posterior(state, x)
        return model

    @classmethod
    def from_trained(
        cls,
        nets: keras.Model | Sequence[keras.Model],
        x: Any,
        y: Any = None,
        validation_data: Any = None,
        loss: Any = None,
        *,
        seed: int | None = None,
    ) -> "BayesianModel":
        """A fitted model from one trained Keras network, or from a list of them that are alike, with no retraining.

        Each gets a Gaussian over its last layer. No network is changed.

        Args:
            x: The rows that they were trained on, and `y` their labels. At most 1,024 are used.
            validation_data: Rows that they were not trained on, as `(x, y)` or a data set. These set how sure the model
                is. Without them it cannot know how much better the networks do on their own rows than on new ones.
            loss: By default the one that the first network was compiled with.
        """
        first, *others = list(nets) if isinstance(nets, list | tuple) and nets else [nets]
        for net in (first, *others):
            check_keras("nets", net)
        if (loss := getattr(first, "loss", None) if loss is None else loss) is None:
            raise ValueError("The network was never compiled, so its likelihood is unknown. Pass loss=.")
        trained.check_alike(networks := [Network(net) for net in (first, *others)])
        (model := cls(first, seed=seed)).compile(loss=loss, **layer_checkpoint.metrics_of(first))
        method = MethodRequest(trained.FromTrained(networks[1:]))
        model.fit(x, y, verbose=0, callbacks=[method], validation_data=validation_data, validation_freq=[])
        return model

    @property
    def net(self) -> keras.Model:
        """The network that was wrapped. Its weights play no part, unless they are frozen or the prior's centre."""
        return self._state.spec.net

    @property
    def preprocess(self) -> keras.layers.Layer | None:
        """The layer in front of the network: the one given, or the prior's. Of a `Tabular` it keeps a copy."""
        return self._state.spec.preprocess

    @property
    def prior(self) -> Prior:
        """The prior in force: the one given, or the one that `PretrainPrior` learned from it."""
        return self._state.prior

    @property
    def component_weights(self) -> np.ndarray:
        """The share of the posterior's draws that each component of a `Mixture` gives. They add up to 1."""
        weights, count = self._fitted().posterior.mixture_weights, self.prior.num_components
        return np.full(count, 1 / count) if weights is None else weights

    @property
    def seed(self) -> int:
        """The one given, or the one chosen."""
        return self._state.spec.seed

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        in_epochs = self.optimizer is not None
        return [*self._evaluator.metrics, self._evaluator.direction_hints] if in_epochs else self._evaluator.metrics

    def compile(
        self,
        optimizer: Any = None,
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: bool | str = "auto",
    ) -> None:
        """Sets the likelihood and the metrics.

        Args:
            optimizer: Serves the inference methods that optimise. Samplers do not use it.
            loss: A Keras cross-entropy, squared error, absolute error or "poisson", or one of
                `tfp_banana.likelihoods`. For several outputs, one for all, or a list or dict.
            loss_weights: Refused: a likelihood has no free weight. See `likelihoods.FromLoss`.
            metrics: Keras metrics of the model average.
            weighted_metrics: The same, weighted by `sample_weight`.
            run_eagerly: Runs without graphs, to debug.
            steps_per_execution: Has no effect: `fit` always runs many steps in a call.
            jit_compile: Whether to use XLA. "auto" does where it is possible and faster.
        """
        if loss is None:
            raise ValueError("`compile` needs a `loss`, which sets the likelihood. Pass it by name: loss=...")
        if loss_weights is not None:
            raise ValueError("A likelihood takes no `loss_weights`. Use likelihoods.FromLoss(loss, weight).")
        refuse_keras_2("optimizer", optimizer)
        refuse_keras_2("loss", loss)
        for name, value in (("metrics", metrics), ("weighted_metrics", weighted_metrics)):
            refuse_keras_2(name, value)
            if not isinstance(value, list | tuple | Mapping | None):
                raise ValueError(f"`{name}` must be a list or a dict. Received: {name}={value!r}")
        self._state.respecify(optimizer=None if optimizer is None else keras.optimizers.get(optimizer))
        self._state.set_loss(map_losses(for_wrapped, loss))
        mode = Mode.of(run_eagerly, jit_compile, Replicas.current() or self._mode.replicas)
        if mode != self._mode:
            self._state.cache = Cache()
        self._mode = mode
        self._evaluator = Evaluator(self._state, metrics, weighted_metrics, mode.eager)
        self.compiled = True

    @outside_strategy()
    @full_precision()
    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        verbose: int | str = "auto",
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: dict[int, float] | str | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Sequence[int] = 1,
        *,
        num_examples: int | None = None,
        max_seconds: float | None = None,
    ) -> keras.callbacks.History:
        """Learns the prior, if a callback asks for it, and then the posterior.

        Unless a callback names a method, it samples a small network and trains a `DeepEnsemble` of a large one.
        Arguments are those of Keras, with these differences.

        Args:
            x: Arrays, a dict, a DataFrame or a batched `tf.data.Dataset`.
            y: Labels. Without them, `PretrainPrior` learns only the prior.
            batch_size: By default all rows up to 512, or up to 2,048 for a small network, and 256 beyond. A sampler
                takes more at once behind a `Tabular` or with `groups`. Smaller batches make it slower and less exact,
                and set the spread of `SWAG`. `DeepEnsemble` takes 32 to 128.
            epochs: Passes over the data after pretraining and burn-in. By default the method runs as long
                as it needs, and reports ten times. A second `fit` continues, if nothing that it asks for has changed.
            callbacks: `tfp_banana.callbacks` and any of Keras', in any order.
            shuffle: Has no effect: an unbiased gradient needs shuffled rows.
            class_weight: As in Keras, or "balanced" to give each class the same total weight.
            sample_weight: How many rows each row counts as, for the labels and for knowledge on these rows.
            validation_batch_size: Has no effect: the size is chosen to bound memory.
            num_examples: The rows in one pass of a data set, if it repeats forever or is too long to count.
            max_seconds: Ends by then with a usable model, and warns of what was cut short. A compilation that has
                begun, which takes some seconds, cannot be cut.

        Returns:
            Keras' history. `loss` is the sum of `likelihood`, `prior` and any further terms, per row. Its
            attribute `pretraining` has the curves of the first phase.
        """
        schedule = Schedule(batch_size, epochs, initial_epoch, steps_per_epoch, validation_freq, max_seconds)
        rows = None if num_examples is None else checks.count("num_examples", num_examples)
        plan, verbosity = Plan.of(listed(callbacks)), 1 if verbose == "auto" else int(verbose)
        split = bool(validation_split) and validation_data is None
        state, evaluator = self._state, self._evaluator
        session = EpochSession(self, state, plan, self._mode, verbosity, schedule)
        table, y, survey = data.read(x, y, sample_weight, rows or plan.rows, split)
        validation: Iterable[Examples] | None = None
        with state.all_or_nothing():
            method = plan.method or (state.request.method if state.request and y is not None else None)
            if (keeps_weights := method is not None and method.keeps_weights) or state.spec.is_trained:
                state.start_over(is_trained=keeps_weights)
            predictor = state.build(table)
            state.check_units(table)
            fit = Fit(state, session, plan, table, self._mode)
            if y is None:
                fit.check_without_labels()
            else:
                if any(head.likelihood is UNSET for head in predictor.heads):
                    raise ValueError("The model has no likelihood. Call `compile(loss=...)` before `fit`.")
                if state.spec.groupings:
                    state.learn_groups(data.fitted_rows(table, survey, validation_split if split else 0))
                examples = predictor.examples(table, y)
                if validation_data is not None:
                    validation = data.Scored.of_validation(predictor, validation_data, validation_steps)
                elif split:
                    examples, *validation = data.split_off(examples, validation_split)
                fit.check(data.Training(predictor, examples, survey, class_weight, validation), schedule, evaluator)
        if y is None:
            return session.fit_prior(fit)
        return session.fit_posterior(fit, schedule, evaluator)

    @outside_strategy()
    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """The loss and metrics of the model average. The loss is the mean negative log predictive density."""
        fitted = self._fitted()
        examples = data.Scored(self._state.built, x, y, sample_weight, "x", steps)
        listeners = keras.callbacks.CallbackList(callbacks, model=self)
        listeners.on_test_begin()
        logs = self._evaluator.evaluate(examples, fitted.predictive, fitted.pooled(), batch_size)
        listeners.on_test_end(logs)
        if verbose:
            print(" - ".join(f"{name}: {np.round(value, 4)}" for name, value in logs.items()))
        return logs if return_dict else list(logs.values()) if len(logs) > 1 else logs["loss"]

    @outside_strategy()
    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        steps: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        *,
        average: str = "probability",
    ) -> Any:
        """The model average, in the network's own form: logits stay logits, and regression is in y's units.

        Under `Ordinal` it is the probabilities of the levels, under `Survival` the median time, and under any other
        likelihood the mean label. If a distribution of your own has no mean, it is the average over the draws of its
        median or its mode.

        Args:
            average: What a classifier's draws are averaged as: "probability", "logit" or "vote".
        """
        checks.one_of("average", average, AVERAGES)
        listeners = keras.callbacks.CallbackList(callbacks, model=self)
        listeners.on_predict_begin()
        prediction = self._pack(self._fitted().apply(lambda e: e.prediction(average), x, batch_size, steps=steps))
        listeners.on_predict_end()
        return prediction

    @outside_strategy()
    def predict_proba(
        self, x: Any, batch_size: int | None = None, verbose: int | str = 0, *, average: str = "probability"
    ) -> Any:
        """Class probabilities, in the shape of the network's output. Outputs that are no classes give None."""
        checks.one_of("average", average, AVERAGES)
        return self._pack(
            self._fitted().apply(lambda e: e.probability(average), x, batch_size, lambda h: h.has_classes)
        )

    @outside_strategy()
    def predict_mean(self, x: Any, batch_size: int | None = None) -> Any:
        """The mean of a new label, which adds up to a total over rows. For a classifier it is the probabilities.

        It differs from `predict` under `target="log"`, where that gives a typical label, which is less than the mean.
        """
        means = self._fitted().apply(lambda e: e.mean(), x, batch_size, lambda h: h.likelihood._has_distribution)
        if any(mean is not None and np.isnan(mean).any() for mean in means):
            raise ValueError(
                "The likelihood's distribution has no mean under some draws. Use predict_quantile(x, 0.5)."
            )
        return self._pack(means)

    @outside_strategy()
    def predict_quantile(self, x: Any, q: float | Sequence[float], batch_size: int | None = None) -> Any:
        """The least value that a new label stays at or below with probability `q`, in the label's units.

        Args:
            q: A number between 0 and 1, or a list of them, which adds a first axis to the result.
        """
        if not (levels := [checks.fraction("q", level) for level in np.ravel(np.array(q, object))]) or np.ndim(q) > 1:
            raise ValueError(f"`q` must be a probability, or a flat list of them. Received: q={q!r}")
        ends = self._fitted().apply(lambda e: tf.stack(e.quantiles(*levels), 1), x, batch_size, lambda h: h.regresses)
        picked = (lambda end: end.swapaxes(0, 1)) if np.ndim(q) else (lambda end: end[:, 0])
        return self._pack([end if end is None else picked(end) for end in ends])

    def predict_interval(
        self, x: Any, level: float = 0.9, batch_size: int | None = None, verbose: int | str = 0
    ) -> tuple[Any, Any]:
        """`(lower, upper)`: the central interval that holds a new label with probability `level`.

        For counts both ends are whole numbers and belong to it, so it holds somewhat more.
        """
        level = checks.fraction("level", level)
        bounds = self.predict_quantile(x, [(1 - level) / 2, (1 + level) / 2], batch_size)
        lower, upper = (tf.nest.map_structure(lambda b, i=i: b if b is None else b[i], bounds) for i in (0, 1))
        return lower, upper

    @outside_strategy()
    def predict_survival(self, x: Any, times: float | Sequence[float], batch_size: int | None = None) -> Any:
        """Under `Survival`, the probability of no event up to each of the `times`, as `(rows, times)`."""
        return self._pack(self._fitted().survival(x, times, batch_size, lambda draws: tf.reduce_mean(draws, 0)))

    @outside_strategy()
    def predict_draws(
        self,
        x: Any,
        source: str = "posterior",
        batch_size: int | None = None,
        verbose: int | str = 0,
        *,
        draws: int | None = None,
    ) -> Any:
        """One output per draw, `(draws, rows, ...)`, in the form of `predict` and without noise.

        Args:
            source: "posterior" or "prior".
            draws: How many: by default all of the posterior's, or 100 from the prior.
        """
        pieces = tables.pieces(x)
        first = next(pieces)
        fitted, pieces = self._fitted(source, draws, first), itertools.chain([first], pieces)
        if source == "prior":
            units.warn(self._state.given, fitted.predictor.encoder, first)
        return self._pack(fitted.predictive.apply(lambda e: e.draws(), fitted.pooled(draws), pieces, batch_size, 1))

    @outside_strategy()
    def predict_distribution(self, x: Any, batch_size: int | None = None) -> tfp.distributions.Distribution:
        """The posterior predictive of each output: Categorical, Bernoulli, or a mixture over the draws."""
        fitted = self._fitted()
        predictive, draws = fitted.predictive, fitted.pooled()

        def parts(ensemble: Ensemble) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
            return ensemble.values, {name: column[None] for name, column in (ensemble.columns or {}).items()}

        values, columns = zip(*predictive.apply(parts, draws, tables.pieces(x), batch_size, 1), strict=True)
        coordinates = tf.constant(fitted.predictor.layout.coordinates_of(draws))
        ensembles = predictive.ensembles(list(map(tf.constant, values)), coordinates, take(columns[0], 0))
        return self._pack([ensemble.distribution() for ensemble in ensembles])

    @outside_strategy()
    def predict_samples(self, x: Any, count: int = 1000, *, seed: int | None = None) -> Any:
        """`count` sets of new labels for all the rows together, as `(count, rows, ...)`. A class is its number.

        Each set comes from one draw. Its rows share what the model is unsure of, so totals have the right spread.

        Args:
            seed: Another one gives other samples. By default it is the model's.
        """
        fitted, count = self._fitted(), checks.count("count", count)
        rng = randomness.generator(self.seed if seed is None else checks.count("seed", seed, 0), "samples")
        numbers = np.resize(rng.permutation(len(draws := fitted.pooled())), count)
        return self._pack(fitted.predictive.apply(lambda e: e.sample(numbers, rng), draws, tables.pieces(x), None, 1))

    @outside_strategy()
    def group_effects(self, level: float = 0.9) -> pd.DataFrame:
        """For each `column` and `group`: its mean `effect`, its interval from `lower` to `upper`, and its `rows`.

        An effect is in the units of the labels, or of their logarithm or log-odds where the network's output is that.
        With slopes, `term` says which each line is, and the intercept holds where their columns are at their means.
        With several outputs or classes, `output` names each.
        """
        return self._fitted().group_effects(checks.fraction("level", level))

    @outside_strategy()
    def posterior_draws(self, weights: bool = False) -> dict[str, np.ndarray]:
        """The draws of each named unknown as `(chains, draws, ...)`, which is the form that ArviZ reads.

        Each likelihood says what it names. An inferred noise is "scale", in the units of the argument of that name.
        With several outputs, each name starts with its output's. The parameters of an `Equation` have their own names.
        A column of `groups` has a "school spread", and for a slope a "school spread of age" and a correlation.
        A mixture's chains follow its components, and are not weighted here.

        Args:
            weights: Adds "weights": those of the network, layer by layer, each variable flattened by rows.
        """
        fitted = self._fitted()
        named = fitted.unknowns()
        if weights:
            named["weights"] = fitted.predictor.layout.weights(fitted.posterior.by_chain()).swapaxes(0, 1).copy()
        return named

    def __call__(self, inputs: Any, training: bool | None = None) -> Any:
        """`predict` on one batch of tensors, differentiable in them. So it can be a layer of a larger model."""
        if any(map(keras.backend.is_keras_tensor, tf.nest.flatten(inputs))):
            return super().__call__(inputs)
        return self.call(inputs)

    def compute_output_spec(self, inputs: Any) -> Any:
        """A file's larger model is built before this one has its draws back, so the configuration holds the shapes."""
        rows, outputs = tf.nest.flatten(inputs)[0].shape[0], signature(self._outputs())
        return tf.nest.map_structure(lambda spec: keras.KerasTensor((rows, *spec.shape[1:]), spec.dtype.name), outputs)

    def _outputs(self) -> Any:
        """What `call` returns, as `predictor.describe` gives it."""
        if self._state.predictor is None and self._configured_outputs:
            return json.loads(self._configured_outputs)
        return self._state.built.prediction_spec

    def call(self, inputs: Any) -> Any:
        fitted = self._fitted()
        predictor, encoder = fitted.predictor, fitted.predictor.encoder
        with tf.init_scope():
            encoder.refuse_change()
        if any(tf.is_tensor(part) for part in tf.nest.flatten(inputs)):
            raw = encoder.schema.by_name(inputs)
            features, columns = encoder(raw), predictor.columns_of_tensors(raw)
        else:
            raw = (checked := encoder.check(table := tables.read(inputs))).columns
            features, columns = encoder.features(checked), predictor.columns(table)
        ensembles = fitted.predictive(fitted.pooled(), features, columns, raw)
        return self._pack([ensemble.prediction() for ensemble in ensembles])

    def train_step(self, data: Any) -> Any:
        raise NotImplementedError("A posterior depends on all the data at once, and not on one batch. Use `fit`.")

    def train_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        return self.train_step(None)

    def test_on_batch(self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False) -> Any:
        return self.evaluate(x, y, verbose=0, sample_weight=sample_weight, return_dict=return_dict)

    def predict_on_batch(self, x: Any) -> Any:
        return self.predict(x)

    def summary(self, *args: Any, **kwargs: Any) -> None:
        """Keras' table of the network, and then what was fitted, whether it converged, and which knowledge holds."""
        self.net.summary(*args, **kwargs)
        write = kwargs.get("print_fn") or (args[2] if len(args) > 2 else None) or print
        with outside_strategy():
            for line in diagnostics.summary_lines(self._state, self._mode.eager):
                write(line)

    def count_params(self) -> int:
        return int(self.net.count_params())

    def _fitted(self, source: str = "posterior", count: int | None = None, first: tables.Table | None = None) -> Fitted:
        """The posterior; or `count` draws of the prior, for which a new model needs its `first` rows."""
        state, count = self._state, checks.optional(checks.count, "draws", count)
        if checks.one_of("source", source, ("posterior", "prior")) == "posterior":
            return state.fitted(self._mode.eager)
        if first is not None:
            state.build(first)
        weights = self.prior.sample(randomness.generator(self.seed, "prior"), count or _PRIOR_DRAWS)
        return Fitted.of_weights(state.predictive(self._mode.eager), weights, state.base)

    def _afresh(self) -> "BayesianModel":
        """A model as this one was made and compiled, which has learned nothing."""
        state, spec = self._state, self._state.spec
        model = BayesianModel(
            spec.net, state.given, spec.seed, inputs=spec.inputs, preprocess=spec.preprocess, target=spec.target
        )
        model.compile(spec.optimizer, spec.loss)
        model._mode = self._mode
        model._state.respecify(
            classes=state.predictor.heads[0].classes if state.predictor else spec.classes, groupings=spec.groupings
        )
        return model

    def _pack(self, by_head: Sequence[object]) -> Any:
        return self._state.built.pack(by_head)

    def save(self, filepath: files.PathLike, overwrite: bool = True) -> None:
        """Writes a `.keras` file with the prior, the draws and the chains' state, atomically.

        A file holds no code, and a warning says if loading it will need some of yours.
        """
        self._save(filepath, overwrite)

    def _save(self, filepath: files.PathLike, overwrite: bool, calibration: dict[str, Any] | None = None) -> None:
        files.check_destination(filepath, ".keras", overwrite)
        self._state.refuse_stale()
        config = {**_layers_in(self.get_config()), **(self.get_compile_config() or {})}
        file_checks.check_serializable(self._state, config)
        files.write_keras(self, filepath, calibration)

    def save_weights(self, filepath: files.PathLike, overwrite: bool = True) -> None:
        """Writes all that the model has learned, without the network, to a `.weights.h5` file, atomically."""
        self._state.refuse_stale()
        files.write_weights(self, filepath, overwrite)

    @outside_strategy()
    def load_weights(self, filepath: files.PathLike, skip_mismatch: bool = False) -> None:
        """Reads what `save_weights` wrote, into a model around the same architecture."""
        # The values of the random weights play no part in the model, and `net` must keep its own.
        kept = [(variable, variable.numpy()) for variable in self.net.trainable_weights]
        try:
            with remote.downloaded(filepath) as local:
                files.check_weights(local)
                file_checks.check_compatible(self._state, files.read_meta(local))  # Or Keras would load the rest.
                super().load_weights(local, skip_mismatch=skip_mismatch)
            if self._state.predictor is not None:
                self._state.predictor.encoder.has_changed()
        finally:
            for variable, value in kept:
                variable.assign(value)

    @outside_strategy()
    def export(
        self,
        filepath: files.PathLike,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        *,
        level: float = 0.9,
        draws: int | None = None,
        distill: Any = None,
    ) -> None:
        """Writes a SavedModel that needs only TensorFlow, atomically.

        Its endpoint `serve`, which is also the default signature, returns `prediction` (as `predict`) and
        `std`, with `probability` for classes or levels, and `lower` and `upper` for regression. What a
        likelihood cannot give is left out. If the model has categories, `unseen` marks the rows with one that it does
        not know, or with a new group. `outside` marks those whose `measures.novelty` is above 1, if the model has
        that. `schema.json` in the folder lists the inputs and outputs.

        Args:
            level: The probability between `lower` and `upper`.
            draws: Keeps only this many draws, evenly spaced, to answer faster.
            distill: Unlabeled rows like those that it will serve, and best thousands. One network then learns to
                predict as the model does on them, and is exported in its place. How far it is from the model is
                printed unless `verbose` is False, and is in `schema.json`.
        """
        checks.one_of("format", format, ("tf_saved_model",))
        fitted, level = self._fitted(count=draws), checks.fraction("level", level)
        if distill is None:
            serving.export(fitted.predictive, fitted.pooled(draws), filepath, level)
            return
        if draws is not None:
            raise ValueError("A distilled network has no `draws` to choose from. Leave that out.")
        if fitted.predictor.effects:
            raise ValueError("One network cannot stand for the effects of `groups`. To answer faster, pass draws=20.")
        serving.refuse_to_replace(filepath)
        student = distillation.distil(fitted, tables.sample(distill, "distill"), self.seed)
        predictive = fitted.uncorrected.corrected([], fitted.posterior.category_counts, fitted.posterior.footprint)
        serving.export(predictive, student.draws, filepath, level, serving.Amendment(notes={"distilled": student.gaps}))
        if verbose is not False:
            gaps = ", ".join(f"{name} {gap:.3g}" for name, gap in student.gaps.items())
            print(f"On rows that it did not learn from, the distilled network differs from the model by: {gaps}.")

    def get_weights(self) -> list[np.ndarray]:
        """All that the model has learned, in a form that only `set_weights` reads."""
        arrays = format.to_arrays(self._state, with_prior=True)
        extra = self.preprocess.get_weights() if self.preprocess is not None else []
        return [files.to_bytes(list(arrays)), *arrays.values(), *extra]

    @outside_strategy()
    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        """Takes the result of `get_weights`, as a clone needs."""
        if not len(weights) or np.asarray(weights[0]).dtype != np.uint8:
            raise ValueError("`set_weights` takes the result of `get_weights` on a BayesianModel.")
        names = files.from_bytes(weights[0])
        extra, present = weights[1 + len(names) :], self.preprocess.get_weights() if self.preprocess is not None else []
        if not self._state.spec.owns_net and not all(map(np.array_equal, extra, present)):
            raise ValueError("These weights were fitted behind a `preprocess` with other weights. Pass that one.")
        format.load(self._state, dict(zip(names, weights[1:], strict=False)))
        if self.preprocess is not None and self._state.spec.owns_net:
            self.preprocess.set_weights(extra)
            refresh(self.preprocess)

    def save_own_variables(self, store: Any) -> None:
        for key, value in format.to_arrays(self._state, with_prior=False).items():
            store[key] = value

    @outside_strategy()
    def load_own_variables(self, store: Any) -> None:
        format.load(self._state, {key: np.asarray(store[key]) for key in list(store.keys())})

    def get_config(self) -> dict[str, Any]:
        state = self._state
        return {
            "format_version": files.FORMAT_VERSION,
            "name": self.name,
            "net": keras.saving.serialize_keras_object(state.spec.net),
            "preprocess": keras.saving.serialize_keras_object(state.spec.preprocess),
            "prior": json.dumps(loading.describe(state.given)),
            "seed": state.spec.seed,
            "inputs": state.spec.inputs,
            "target": json.dumps(state.spec.target),
            "groups": json.dumps([[each.name, each.slopes, each.is_category] for each in state.spec.groupings]),
            "returns": json.dumps(self._outputs()) if state.predictor else self._configured_outputs,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "BayesianModel":
        files.check_version(config.get("format_version"))
        net, preprocess = (definitions.build(definition, custom_objects) for definition in _layers_in(config).values())
        # The prior meets the network later, once that has its frozen weights.
        model = cls(net, FanIn(), config["seed"], inputs=config["inputs"], preprocess=preprocess, name=config["name"])
        state, model._configured_outputs = model._state, config.get("returns")
        state.given = state.base = state.prior = loading.restore(json.loads(config["prior"]))
        state.network = None
        groupings = [Grouping(*fields) for fields in json.loads(config.get("groups", "[]"))]
        state.respecify(target=json.loads(config["target"]), groupings=groupings, owns_net=True)
        return model

    def get_build_config(self) -> None:
        return None

    def get_compile_config(self) -> dict[str, Any] | None:
        if not self.compiled:
            return None
        return {
            "loss": json.dumps(map_losses(catalogue.describe, self._state.spec.loss)),
            "several": isinstance(self._state.spec.loss, dict),
            "optimizer": keras.saving.serialize_keras_object(self._state.spec.optimizer),
            **keras.saving.serialize_keras_object(self._evaluator.specs),
            "run_eagerly": self._mode.eager,
            "jit_compile": "auto" if self._mode.jit is None else self._mode.jit,
        }

    def compile_from_config(self, config: dict[str, Any]) -> None:
        config = dict(config)
        loss, by_name = json.loads(config.pop("loss")), config.pop("several")
        several = by_name or isinstance(loss, list)
        loss = map_losses(catalogue.restore, loss) if several else catalogue.restore(loss)
        self.compile(loss=loss, **keras.saving.deserialize_keras_object(config))


Subject: TypeAlias = BayesianModel | BaseEstimator


def model_of(subject: Subject) -> BayesianModel:
    if not isinstance(model := getattr(subject, "model_", subject), BayesianModel):
        raise TypeError(f"`model` must be a BayesianModel or a fitted estimator. Received: {subject!r:.80}")
    return model


def fitted_of(subject: Subject) -> Fitted:
    """The posterior of a model or an estimator, for the tools that read it."""
    return model_of(subject)._fitted()


def _layers_in(config: dict[str, Any]) -> dict[str, Any]:
    """How these were compiled plays no part."""
    return {key: config[key] and {**config[key], "compile_config": None} for key in ("net", "preprocess")}


def load_model(filepath: files.PathLike, custom_objects: dict[str, Any] | None = None) -> BayesianModel:
    """`keras.models.load_model` in safe mode, with errors that say what is wrong with a damaged file."""
    model, calibration = read(filepath, custom_objects)
    if calibration is not None:
        checks.warn(f"{filepath} also holds a calibration, which this model lacks. Open it with calibration.load.")
    return model


def read(filepath: files.PathLike, custom_objects: dict[str, Any] | None) -> tuple[BayesianModel, Any]:
    """The model in a file, and any calibration from held-out labels as plain data."""
    with remote.downloaded(filepath) as local:
        described = files.read_config(local)
        if described.get("registered_name") != keras.saving.get_registered_name(BayesianModel):
            raise ValueError(
                f"{filepath} holds a {described.get('class_name')}, not a BayesianModel. Open a prior with load_prior, "
                "and another model with keras.models.load_model."
            )
        return keras.models.load_model(local, custom_objects, safe_mode=True), files.read_calibration(local)
