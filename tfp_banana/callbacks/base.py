"""What the callbacks share."""

import functools
from typing import Any

import keras

from tfp_banana import compat
from tfp_banana.fitting.plan import Plan
from tfp_banana.inference import method
from tfp_banana.keras_fit.adapter import FitAdapter
from tfp_banana.keras_fit.arguments import FitArguments
from tfp_banana.model import BayesianModel
from tfp_banana.network.carrying import carriers_of
from tfp_banana.support import checks


class FitCallback(keras.callbacks.Callback):
    """A callback that says what to fit. It holds nothing from one `fit` to the next, so it can be reused.

    A `BayesianModel` reads the requests itself. Under a plain model's `fit`, the first of them runs them all.
    """

    _adapter: FitAdapter | None = None

    def _request(self, plan: Plan) -> None:
        raise NotImplementedError

    def set_model(self, model: keras.Model) -> None:
        may_gain_layers = not model.built and not isinstance(model, keras.Sequential)
        if not (isinstance(model, BayesianModel) or carriers_of(model) or may_gain_layers):
            raise TypeError(
                f"{type(self).__name__} works only with a BayesianModel, or with layers that carry a prior. Build the "
                "model with banana.layers.Dense or banana.layers.Bayesian(layer), or fit banana.BayesianModel(net)."
            )
        self._adapter = None
        super().set_model(model)

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        if isinstance(self.model, BayesianModel):
            return
        arguments = FitArguments.of(self.model)
        first = next(callback for callback in arguments.callbacks if isinstance(callback, FitCallback))
        if self is first and self._adapter is None:
            self._adapter = FitAdapter(self.model, arguments)
            if not self._adapter.has_labels:
                self._adapter.learn_prior()
                compat.set_initial_epoch(self.model, arguments.epochs)  # Without labels Keras has no step to take.

    def on_epoch_begin(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if self._adapter is not None and not self._adapter.has_begun:
            self._adapter.begin(epoch)

    def on_train_batch_begin(self, batch: int, logs: dict[str, Any] | None = None) -> None:
        if self._adapter is not None:
            compat.replace_next_step(self.model, functools.partial(self._adapter.step, batch))

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if self._adapter is not None and logs is not None:
            logs.update(self._adapter.logs)

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        adapter, self._adapter = self._adapter, None
        if adapter is not None:
            self.model.history.pretraining = adapter.curves
            if not adapter.has_labels:
                compat.set_initial_epoch(self.model, None)
            adapter.end()


class Method(FitCallback):
    """A callback that chooses the inference method."""

    _settings: method.Method

    def __init__(self, num_examples: int | None) -> None:
        super().__init__()
        self._rows = checks.optional(checks.count, "num_examples", num_examples)

    def _request(self, plan: Plan) -> None:
        plan.methods.append(self._settings)
        plan.rows = self._rows
