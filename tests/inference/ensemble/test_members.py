"""`DeepEnsemble` trains as Keras does, obeys knowledge, and is saved, resumed and served."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfp_banana as banana
from tests.helpers import LAST, LOGITS, SHORT_RUN, classes, compiled, fitted, line, mlp, pretrain, steps, summary_of
from tfp_banana import compat, measures
from tfp_banana.callbacks import DeepEnsemble, Enforce, PretrainPrior, SummaryLikelihood
from tfp_banana.exceptions import KnowledgeWarning
from tfp_banana.inference.ensemble import stopping
from tfp_banana.inference.ensemble.starts import Starts
from tfp_banana.knowledge import Ignore, Invariant, Monotone
from tfp_banana.network.network import Network

layers = keras.layers


def noisy(rows, seed):
    """Inputs off centre, and labels with known probabilities."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, 4)).astype("float32")
    return 3 + 2 * x, (2 * x[:, :3] + rng.gumbel(size=(rows, 3))).argmax(1), keras.ops.softmax(2 * x[:, :3]).numpy()


def normalised():
    hidden = [layers.Dense(16), layers.BatchNormalization(), layers.ReLU(), layers.Dropout(0.2)]
    return keras.Sequential([keras.Input((4,)), *hidden, layers.Dense(3)])


@pytest.fixture(scope="module")
def model():
    keras.utils.set_random_seed(0)
    return fitted(normalised(), *noisy(1000, 0)[:2], DeepEnsemble(3, draws=30), metrics=["accuracy"])


def test_it_stops_by_itself_near_the_true_probabilities(model):
    x, y, truth = noisy(4000, 1)
    assert measures.nll(y, model.predict_proba(x)) < measures.nll(y, truth) + 0.03
    assert steps(model) < 2000 and "Converged: yes" in summary_of(model)
    assert measures.entropy(model, 10 * x).epistemic.mean() > 2 * measures.entropy(model, x).epistemic.mean()


def test_each_draw_is_the_keras_network_with_its_weights_and_its_members_statistics(model):
    x, net = noisy(1000, 0)[0], normalised()
    draws, outputs = model._state.posterior.sample(), model.predict_draws(x)
    for number in (0, 1, 29):
        *weights, mean, variance = model._state.built.layout.by_variable(draws[number])
        for variable, value in zip(
            [*net.trainable_weights, *net.non_trainable_weights], [*weights, mean, variance], strict=True
        ):
            variable.assign(value.reshape(variable.shape))
        np.testing.assert_allclose(outputs[number], net(x), atol=1e-4)
        hidden = net.layers[0](x).numpy()  # The statistics come from 256 rows.
        assert np.all(np.abs(mean - hidden.mean(0)) < 4 * hidden.std(0) / 16)
        np.testing.assert_allclose(variance, hidden.var(0), rtol=0.35)


def test_the_file_and_the_export_predict_the_same_and_hold_each_member_once(model, tmp_path):
    x = noisy(5, 1)[0]
    model.save(tmp_path / "model.keras")
    np.testing.assert_allclose(banana.load_model(tmp_path / "model.keras").predict(x), model.predict(x), atol=1e-6)
    model.export(tmp_path / "served")
    served = tf.saved_model.load(tmp_path / "served")
    np.testing.assert_allclose(served.serve(x)["probability"], model.predict_proba(x), atol=1e-5)
    assert sum(np.size(part) for part in served.draws) == 3 * (model.count_params() - 51) + 30 * 51


@pytest.mark.slow
@SHORT_RUN
def test_a_member_takes_the_steps_of_keras_with_its_optimizer_regularisers_and_constraint():
    def network():
        options = {
            "kernel_regularizer": keras.regularizers.L2(0.1),
            "activity_regularizer": keras.regularizers.L1(0.05),
        }
        start = keras.initializers.Constant(np.linspace(0.1, 1, 16).reshape(4, 4))
        hidden = layers.Dense(4, kernel_initializer=start, kernel_constraint=keras.constraints.NonNeg(), **options)
        last = layers.Dense(3, kernel_initializer=keras.initializers.Constant(np.eye(4, 3)))
        return keras.Sequential([keras.Input((4,)), hidden, layers.BatchNormalization(), last])

    (x, y), net = classes(30), network()
    model = banana.BayesianModel(network(), banana.priors.Isotropic(1e4), seed=0)
    for each, callbacks in ((net, []), (model, [DeepEnsemble(2)])):
        each.compile(keras.optimizers.SGD(0.1, momentum=0.5, clipnorm=0.3), LOGITS)
        each.fit(x, y, epochs=25, callbacks=callbacks, verbose=0)
    reached = 1e4 * model._state.checkpoint.state.arrays["position"]
    expected = np.concatenate([np.ravel(variable) for variable in net.trainable_weights])
    np.testing.assert_allclose(reached, [expected] * 2, atol=2e-3)


def test_members_share_what_is_pretrained_and_draw_the_rest_anew():
    net = mlp()
    net.layers[0].set_weights([0.3 + part for part in net.layers[0].get_weights()])
    starts = Starts(Network(net))
    np.testing.assert_array_equal(starts.is_pretrained, np.arange(67) < 40)
    np.testing.assert_array_equal(starts.weights(0) != starts.weights(1), (np.arange(67) >= 40) & (np.arange(67) < 64))


@pytest.mark.slow
def test_the_intervals_of_a_regression_cover_and_so_do_those_of_its_distilled_export(tmp_path):
    model, (x, y) = fitted(mlp(outputs=1, hidden=32), *line(1000), DeepEnsemble(), loss="mse"), line(4000, 1)
    assert measures.coverage(y, *model.predict_interval(x)) == pytest.approx(0.9, abs=0.04)
    assert model.posterior_draws()["scale"].mean() == pytest.approx(20, rel=0.15)
    model.export(tmp_path, verbose=False, distill=line(2000, 2)[0])
    served = tf.saved_model.load(tmp_path)
    outputs = served.serve(x)
    assert measures.coverage(y, outputs["lower"], outputs["upper"]) == pytest.approx(0.9, abs=0.04)


@pytest.mark.every_case
@pytest.mark.parametrize("way", [pretrain, Enforce])
def test_knowledge_removes_a_shortcut_and_passes_the_audit(way):
    (x, y), (new, truth) = leaky(400, 0), classes(2000, 1)
    model = fitted(mlp(hidden=16), x, y, way(Ignore(LAST), new), DeepEnsemble())
    assert np.mean(model.predict(new).argmax(1) == truth) > 0.9
    # Enforce aims at a hundredth of the share of random networks, and ends within a factor of two of that.
    assert banana.audit(model, Ignore(LAST, tolerance=0.01 if way is Enforce else None), new).holds.all()


@pytest.mark.slow
def test_knowledge_and_a_summary_hold_under_batch_normalisation():
    x, y = classes(300)[0], classes(300)[1] == 0
    net = keras.Sequential([*normalised().layers[:-1], layers.Dense(1)])
    rate = SummaryLikelihood(banana.summary.from_prevalence(0.15), new := classes(1000, 1)[0])
    model = fitted(
        net, x, y, Enforce(Monotone([0, 3]), new), rate, DeepEnsemble(2), loss=banana.likelihoods.Bernoulli()
    )
    assert model.predict_proba(new).mean() == pytest.approx(0.15, abs=0.04)
    audited, (reported,) = (
        banana.audit(model, Monotone([0, 3]), new).iloc[0],
        model._state.posterior.diagnostics.knowledge,
    )
    assert audited.holds and reported["holds"] and audited.draws_mean < 2 * audited.tolerance


@pytest.mark.slow
def test_an_interrupted_fit_resumes_to_the_same_model(model, tmp_path):
    def interrupt(epoch, logs):
        if epoch == 1:
            raise KeyboardInterrupt

    (x, y, _), backup = noisy(1000, 0), keras.callbacks.BackupAndRestore(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        fitted(
            normalised(),
            x,
            y,
            DeepEnsemble(3, draws=30),
            backup,
            keras.callbacks.LambdaCallback(on_epoch_end=interrupt),
        )
    resumed = compiled(normalised())
    history = resumed.fit(x, y, callbacks=[DeepEnsemble(3, draws=30), backup], verbose=0)
    assert history.epoch[0] > 0
    np.testing.assert_array_equal(resumed.predict(x), model.predict(x))


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
def test_it_runs_under_layers():
    stack = [banana.layers.Dense(16), layers.BatchNormalization(), layers.ReLU(), banana.layers.Dense(3)]
    (net := keras.Sequential([keras.Input((4,)), *stack])).compile("adam", LOGITS)
    (x, y, _), (new, labels, truth) = noisy(1000, 0), noisy(4000, 1)
    net.fit(x, y, epochs=25, callbacks=[DeepEnsemble(2)], verbose=0)
    assert banana.BayesianModel.from_fitted(net).evaluate(new, labels, verbose=0) < measures.nll(labels, truth) + 0.03
    assert net.evaluate(new, labels, verbose=0) < measures.nll(labels, truth) + 0.08


@pytest.mark.slow
def test_a_distilled_export_has_the_usual_outputs_near_the_models(model, tmp_path, capsys):
    model.export(tmp_path, distill=noisy(2000, 2)[0])
    served, x = tf.saved_model.load(tmp_path), noisy(500, 3)[0]
    outputs, spread = served.serve(x), keras.ops.std(keras.ops.softmax(model.predict_draws(x)), 0)
    assert np.abs(outputs["probability"] - model.predict_proba(x)).mean() < 0.015
    assert np.corrcoef(np.ravel(outputs["std"]), np.ravel(spread))[0, 1] > 0.7
    assert sum(np.size(part) for part in served.draws) < 2 * model.count_params()
    assert "divergence" in capsys.readouterr().out and "divergence" in (tmp_path / "schema.json").read_text()


def test_too_few_rows_to_distil_from_are_refused(model, tmp_path):
    with pytest.raises(ValueError, match="needs 100 rows"):
        model.export(tmp_path, distill=noisy(20, 2)[0])


@pytest.mark.slow
@SHORT_RUN
def test_a_masked_gru_with_dropout_and_lora_is_fitted_and_exported(tmp_path):
    adapted = layers.EinsumDense("ab,bcd->acd", (2, 4), bias_axes="cd")
    front = [keras.Input((6,), dtype="int32"), layers.Embedding(9, 4, mask_zero=True), layers.GRU(8, dropout=0.1)]
    net = keras.Sequential([*front, adapted, layers.Flatten(), layers.Dense(2)])
    adapted.enable_lora(2)
    x = np.random.default_rng(0).integers(1, 9, (200, 6), "int32") * np.int32(np.arange(6) < 4)
    model = fitted(net, x, x[:, 3] > 4, DeepEnsemble(2, max_steps=200))
    model.export(tmp_path)
    served = tf.saved_model.load(tmp_path)
    np.testing.assert_allclose(served.serve(x)["probability"], model.predict_proba(x), atol=1e-4)
    assert np.mean(model.predict(x).argmax(1) == (x[:, 3] > 4)) > 0.95
    config = {**adapted.get_config(), "lora_rank": None}
    with compat.patched(adapted, "get_config", config.copy):  # As in keras-hub.
        model.save(tmp_path / "model.keras")
    np.testing.assert_allclose(banana.load_model(tmp_path / "model.keras").predict(x), model.predict(x), atol=1e-5)


def leaky(rows, seed):
    x, y = classes(rows, seed)
    x[:, 3] = 2 * (y - 1)
    return x, y


def shifted(x):
    return x + np.random.default_rng(0).normal(size=(len(x), 1)) * LAST


@pytest.mark.slow
def test_it_holds_the_knowledge_of_a_prior_that_is_far_too_loose_and_says_when_a_file_has_lost_that(tmp_path):
    (x, y), (new, truth), net = leaky(400, 0), classes(2000, 1), mlp(hidden=16)
    (source := compiled(net)).fit(new, callbacks=[PretrainPrior(Invariant(shifted, tolerance=1e-3), beta=1e9, steps=2)])
    model = fitted(net, x, y, DeepEnsemble(2), prior=source.prior)
    assert np.mean(model.predict(new).argmax(1) == truth) > 0.9
    source.prior.save(tmp_path / "prior.keras")
    with pytest.warns(KnowledgeWarning, match="Invariant.*a file holds no code"):
        model = fitted(net, x, y, DeepEnsemble(2, max_steps=600), prior=banana.load_prior(tmp_path / "prior.keras"))
    assert np.mean(model.predict(new).argmax(1) == truth) < 0.8


def test_a_curve_that_begins_late_is_as_steep_as_the_whole_one():
    curve = [(step, 4 - 0.22 * np.log2(step)) for step in (150, 300, 360, 432, 600)]
    assert stopping.last_gain(curve[2:]) == pytest.approx(stopping.last_gain(curve)) == pytest.approx(0.22)
    assert stopping.is_steep(curve[2:]) and not stopping.is_steep(curve[-1:])
