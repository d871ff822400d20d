"""What a worker does. Each job takes the strategy's scope, a shared folder and the worker's name."""

import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfp_banana as banana
from tests.helpers import LAST, LOGITS, classes, compiled, mlp, pretrain, quick
from tests.inference import conjugate
from tfp_banana.callbacks import SGHMC, Enforce, Variational
from tfp_banana.knowledge import Ignore

X, Y = classes(101)
SHORT = {"chains": 3, "burn_in": 0, "draws": 5, "thin": 4, "step_size": 1e-4}


def noisy_net():
    layers = [keras.layers.Dense(8), keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)]
    return keras.Sequential([keras.Input((4,)), *layers, keras.layers.Activation("tanh"), keras.layers.Dense(3)])


def the_closed_form(scope, folder, name):
    task = conjugate.problem("low_rank")
    with scope():
        model = task.model()
    model.fit(task.x, task.y, callbacks=[SGHMC(chains=8, draws=1000, thin=12, burn_in=1000)], verbose=0)
    conjugate.assert_matches(model, 8, *task.exact(), tolerance=0.1)
    return {"conjugate": conjugate.weights_of(model)}


def short_runs(scope, folder, name):
    """Few steps, so that rounding does not part them from a run on one device. No count is even."""
    warnings.simplefilter("ignore")
    found = {}
    with scope():
        model = compiled(noisy_net(), metrics=[keras.metrics.SparseCategoricalAccuracy()])
        model.fit(X, Y, batch_size=33, validation_data=(X, Y), callbacks=[quick(**SHORT)], verbose=0)
        found["sampling"], found["metrics"] = model.predict_draws(X), model.evaluate(X, Y, verbose=0)
        model.export(folder / f"served-{name}")
        model.save(folder / f"{name}.keras")
        found["loaded"] = banana.load_model(folder / f"{name}.keras").predict(X)
        model = banana.BayesianModel(mlp(activation="tanh"), seed=0)
        model.compile(keras.optimizers.SGD(0.1), LOGITS)
    served = tf.saved_model.load(str(folder / f"served-{name}"))
    found["served"] = served.serve(X)["prediction"]
    model.fit(X, Y, callbacks=[Variational(steps=10, draws=4)], verbose=0)
    found["variational"] = model.predict_draws(X)
    model.fit(
        X, Y, callbacks=[pretrain(steps=10, draws=3), Enforce(Ignore(LAST), weight=10), quick(**SHORT)], verbose=0
    )
    found["pretraining"], found["enforced"] = model.predict_draws(X, "prior"), model.predict_draws(X)
    with scope():
        transfer = banana.PriorTransfer(model.prior, mlp(hidden=5, activation="tanh"), rank=2, draws=5, seed=0)
        transfer.fit(X, epochs=1, steps_per_epoch=5, verbose=0)
    found["transfer"] = transfer.prior.distribution.stddev()
    return found


def workers_keep_together(scope, folder, name):
    def stop(epoch, logs):
        if epoch == 2:
            raise KeyboardInterrupt

    def run(*callbacks, seed=None, x=X):
        with scope():
            model = compiled(mlp(), seed=seed)
        history = model.fit(x, Y, callbacks=[quick(**SHORT), *callbacks], verbose=0)
        return model.predict_draws(X), history.epoch

    keras.utils.set_random_seed(int(name[-1]))
    unseeded = run()[0]
    with pytest.raises(ValueError, match="not hold the same problem"):
        run(seed=0, x=X + int(name[-1]))
    backup = keras.callbacks.BackupAndRestore(folder / f"backup-{name}")
    with pytest.raises(KeyboardInterrupt):
        run(backup, keras.callbacks.LambdaCallback(on_epoch_end=stop), seed=0)
    resumed, epochs = run(backup, seed=0)
    assert epochs[0] == 3
    np.testing.assert_array_equal(resumed, run(seed=0)[0])
    return {"unseeded": unseeded}


def for_kind(kind):
    own = {"alone": [], "mirrored": [the_closed_form], "worker": [workers_keep_together, the_closed_form]}
    return [short_runs, *own[kind]]
