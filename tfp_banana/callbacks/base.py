"""What the callbacks share."""

import functools
from collections.abc import Iterator
from typing import Any

import keras

from tfp_banana.fitting.plan import Plan
from tfp_banana.hosting.call import Call
from tfp_banana.hosting.guest import Guest
from tfp_banana.inference import method
from tfp_banana.model import BayesianModel
from tfp_banana.network.carrying import carriers_of
from tfp_banana.support import checks


class Request(keras.callbacks.Callback):
    """A callback that says what to fit. It holds nothing from one `fit` to the next, so it can be reused.

    A `BayesianModel` reads the requests itself. Under a plain model's `fit`, the first of them runs them all.
    """

    _guest: Guest | None = None

    def _request(self, plan: Plan) -> None:
        raise NotImplementedError

    def set_model(self, model: keras.Model) -> None:
        may_gain_layers = not model.built and not isinstance(model, keras.Sequential)
        if not (isinstance(model, BayesianModel) or carriers_of(model) or may_gain_layers):
            raise TypeError(
                f"{type(self).__name__} works only with a BayesianModel, or with layers that carry a prior. Build the "
                "model with banana.layers.Dense or banana.layers.Bayesian(layer), or fit banana.BayesianModel(net)."
            )
        self._guest = None
        super().set_model(model)

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        if isinstance(self.model, BayesianModel):
            return
        call = Call.of(self.model)
        if self is next(own for own in call.callbacks if isinstance(own, Request)) and self._guest is None:
            self._guest = Guest(self.model, call)
            if not self._guest.has_labels:
                self._guest.learn_prior()
                self.model._initial_epoch = call.epochs  # Without labels Keras has no step to take.

    def on_epoch_begin(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if self._guest is not None and not self._guest.has_begun:
            self._guest.begin(epoch)

    def on_train_batch_begin(self, batch: int, logs: dict[str, Any] | None = None) -> None:
        if self._guest is not None:
            own = self.model.__dict__
            own["train_function"] = functools.partial(self._step, self._guest, own["train_function"], batch)

    def _step(self, guest: Guest, usual: object, batch: int, iterator: Iterator[Any]) -> dict[str, Any]:
        self.model.__dict__["train_function"] = (
            usual  # At once, so that no error or interrupt leaves the model changed.
        )
        return guest.step(batch, iterator)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if self._guest is not None and logs is not None:
            logs.update(self._guest.logs)

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        guest, self._guest = self._guest, None
        if guest is not None:
            self.model.history.pretraining = guest.curves
            if not guest.has_labels:
                self.model._initial_epoch = None
            guest.end()


class Method(Request):
    """A callback that chooses the inference method."""

    _settings: method.Method

    def __init__(self, num_examples: int | None) -> None:
        super().__init__()
        self._rows = checks.optional(checks.count, "num_examples", num_examples)

    def _request(self, plan: Plan) -> None:
        plan.methods.append(self._settings)
        plan.rows = self._rows
