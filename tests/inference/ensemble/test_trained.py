"""`BayesianModel.from_trained`."""

import keras
import numpy as np
import pytest

from tests.helpers import LOGITS, classes, compiled, line, mlp
from tests.inference.ensemble.test_members import noisy, normalised
from tfp_banana import BayesianModel, measures
from tfp_banana.callbacks import SGHMC, DeepEnsemble
from tfp_banana.exceptions import SamplingWarning


def trained(net, x, y, loss=LOGITS, epochs=3):
    net.compile(keras.optimizers.Adam(0.02), loss, steps_per_execution=100)
    net.fit(np.tile(x, (epochs, 1)), np.tile(y, epochs), verbose=0)
    return net


def test_an_ensemble_keeps_each_networks_answers():
    x, y, _ = noisy(300, 0)
    nets = [trained(normalised(), x, y) for _ in range(2)]
    draws = BayesianModel.from_trained(nets, x, y, seed=0).predict_draws(x)
    for number, net in enumerate(nets):
        np.testing.assert_allclose(draws[number::2].mean(0), net(x), atol=1e-3)
    assert draws[::2].std(0).min() > 0.01


@pytest.mark.slow
def test_validation_rows_cure_a_network_that_has_memorised_its_own():
    (x, y, _), (new, labels, _) = noisy(100, 0), noisy(4000, 1)
    net = trained(keras.Sequential([mlp(4, 64, 64), keras.layers.ReLU(), keras.layers.Dense(3)]), x - 3, y, epochs=300)
    own = keras.ops.softmax(net(new - 3))
    with pytest.warns(SamplingWarning, match="cannot show how sure.*validation_data"):
        BayesianModel.from_trained(net, x - 3, y)
    p = BayesianModel.from_trained(net, x - 3, y, (new[:500] - 3, labels[:500]), seed=0).predict_proba(new - 3)
    assert measures.ece(labels, p) < 0.06 and measures.ece(labels, own) > 0.15
    assert np.mean(p.argmax(1) == labels) > np.mean(np.argmax(own, 1) == labels) - 0.01


@pytest.mark.slow
@pytest.mark.parametrize("method", [SGHMC, DeepEnsemble])
def test_validation_rows_cure_a_new_head_on_a_backbone_that_has_memorised_the_others(method):
    (x, y, _), (new, labels, _) = noisy(200, 0), noisy(4000, 1)
    backbone = keras.Sequential([mlp(4, 32, 128), keras.layers.ReLU()])
    trained(keras.Sequential([backbone, keras.layers.Dense(3)]), x - 3, y, epochs=600)
    backbone.trainable, errors = False, []
    model = compiled(keras.Sequential([keras.Input((4,)), backbone, keras.layers.Dense(3)]))
    for validation in (None, (new[:500] - 3, labels[:500])):
        model.fit(x - 3, y, validation_data=validation, callbacks=[method()], verbose=0)
        errors.append(measures.ece(labels, model.predict_proba(new - 3)))
    assert errors[0] > 0.12 and errors[1] < errors[0] / 2


@pytest.mark.slow
def test_a_regression_keeps_its_units_and_gets_its_noise():
    (x, y), (new, labels) = line(500), line(4000, 1)
    net = trained(mlp(outputs=1), x, y / 100 - 50, "mse", 30)
    model = BayesianModel.from_trained(net, x, y / 100 - 50, (new[:500], labels[:500] / 100 - 50), seed=0)
    np.testing.assert_allclose(model.predict(new), net(new), atol=1e-3)
    assert measures.coverage(labels / 100 - 50, *model.predict_interval(new)) == pytest.approx(0.9, abs=0.035)


def test_no_draw_breaks_a_constraint():
    net = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, kernel_constraint="non_neg")])
    x, y, _ = noisy(100, 0)
    weights = BayesianModel.from_trained(trained(net, x, y), x, y).posterior_draws(weights=True)["weights"][0]
    assert weights[:, :12].min() >= 0 and weights[:, 12:].std(0).min() > 0


def frozen():
    (net := mlp()).layers[0].trainable = False
    return net


def recurrent():
    return keras.Sequential([keras.Input((4,)), keras.layers.Reshape((4, 1)), keras.layers.GRU(3)])


@pytest.mark.parametrize(
    ("message", "nets", "loss"),
    [
        ("never compiled.*Pass loss=", mlp, None),
        ("Network 1 differs", lambda: [mlp(), mlp(hidden=9)], LOGITS),
        ("other frozen weights", lambda: [frozen(), frozen()], LOGITS),
        ("last linear layer", recurrent, LOGITS),
    ],
)
def test_bad_input_names_the_remedy(message, nets, loss):
    with pytest.raises(ValueError, match=message):
        BayesianModel.from_trained(nets(), *classes(), loss=loss)
