"""What the callbacks share."""

import keras

from tfp_banana.fitting.plan import Plan
from tfp_banana.inference import method
from tfp_banana.model import BayesianModel


class Request(keras.callbacks.Callback):
    """A callback that tells `BayesianModel.fit` what to fit. It holds no state, so it can be reused."""

    def _request(self, plan: Plan) -> None:
        raise NotImplementedError

    def set_model(self, model: keras.Model) -> None:
        if not isinstance(model, BayesianModel):
            raise TypeError(
                f"{type(self).__name__} works only with a BayesianModel. Call `fit` on banana.BayesianModel(net)."
            )
        super().set_model(model)


class Method(Request):
    """A callback that chooses the inference method."""

    _settings: method.Method

    def _request(self, plan: Plan) -> None:
        plan.methods.append(self._settings)
