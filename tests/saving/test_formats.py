"""A file of every released format version opens whole."""

import keras
import numpy as np
import pytest

import tfp_banana as banana
from tests.files.make import CLINICS, KNOWLEDGE, ROWS, SITES, fit
from tests.helpers import ROOT, classes, compiled, line, mlp, summary_of
from tfp_banana.preprocessing import Tabular
from tfp_banana.support import files


@pytest.mark.parametrize("version", range(1, files.FORMAT_VERSION + 1))
def test_released_files_open(version):
    folder = ROOT / "tests" / "files" / f"v{version}"
    expected, model = np.load(folder / "expected.npz"), banana.load_model(folder / "model.keras")
    np.testing.assert_allclose(model.predict_draws(ROWS), expected["draws"], rtol=1e-5)
    np.testing.assert_allclose(model.predict_interval(ROWS)[1], expected["upper"], rtol=1e-5)

    prior = banana.load_prior(folder / "prior.keras")
    assert list(map(str, prior.knowledge)) == list(map(str, KNOWLEDGE))
    fresh = compiled(mlp(4, 1), "mse", prior=prior, preprocess=model.preprocess)
    adapted = compiled(mlp(4, 1), "mse", prior=prior, preprocess=Tabular().adapt(ROWS[["site", "dose"]]))
    for holder in (model, fresh, adapted):
        np.testing.assert_allclose(holder.predict_draws(ROWS, "prior", draws=5), expected["prior"], rtol=1e-4)

    assert "SGHMC on 60 rows" in summary_of(model)


@pytest.mark.every_case
@pytest.mark.parametrize("version", range(1, files.FORMAT_VERSION + 1))
def test_released_models_can_be_fitted_again(version):
    folder, (x, y) = ROOT / "tests" / "files" / f"v{version}", classes()
    fit(model := banana.load_model(folder / "model.keras"))
    assert model.evaluate(ROWS, 100 + 3 * ROWS.dose, verbose=0)[1] < 10
    (model := banana.load_model(folder / "swag.keras")).fit(x, y, verbose=0)
    assert "Fitted: SWAG" in summary_of(model)
    assert np.mean(model.predict(x).argmax(1) == y) > 0.85


def test_priors_whose_features_are_centred_differently_do_not_mix():
    old, new = (banana.load_prior(ROOT / "tests" / "files" / name / "prior.keras") for name in ("v1", "v2"))
    with pytest.raises(ValueError, match="centred columns"):
        banana.priors.Mixture([old, new])


@pytest.mark.parametrize("version", range(1, files.FORMAT_VERSION + 1))
def test_released_mixtures_open(version):
    folder = ROOT / "tests" / "files" / f"v{version}"
    expected, model = np.load(folder / "mixture.npz"), banana.load_model(folder / "swag.keras")
    np.testing.assert_allclose(model.predict_draws(classes(5)[0]), expected["draws"], atol=1e-5)
    np.testing.assert_allclose(banana.load_prior(folder / "mixture.keras")(np.ones(67)), expected["density"], rtol=1e-5)


@pytest.mark.parametrize("version", range(3, files.FORMAT_VERSION + 1))
def test_released_files_with_a_users_likelihood_open(version):
    folder = ROOT / "tests" / "files" / f"v{version}"
    expected, model = np.load(folder / "own.npz"), banana.load_model(folder / "own.keras")
    np.testing.assert_allclose(model.predict_interval(line(5)[0])[1], expected["upper"], rtol=1e-5)
    np.testing.assert_allclose(model.posterior_draws()["scale"], expected["scale"], rtol=1e-5)


@pytest.mark.parametrize("version", range(3, files.FORMAT_VERSION + 1))
def test_released_files_with_an_equation_open(version):
    folder = ROOT / "tests" / "files" / f"v{version}"
    expected, model = np.load(folder / "equation.npz"), banana.load_model(folder / "equation.keras")
    np.testing.assert_allclose(model.predict_draws(expected["t"]), expected["draws"], atol=1e-5)
    np.testing.assert_allclose(model.posterior_draws()["rate"], expected["rate"], rtol=1e-5)


@pytest.mark.parametrize("version", range(3, files.FORMAT_VERSION + 1))
def test_released_files_with_calibration_open(version):
    folder, x = ROOT / "tests" / "files" / f"v{version}", classes(seed=2)[0]
    expected, conformal = np.load(folder / "conformal.npz"), banana.calibration.load(folder / "conformal.keras")
    np.testing.assert_allclose(conformal.model.predict_proba(x), expected["probability"], atol=1e-5)
    np.testing.assert_array_equal(conformal.predict_set(x), expected["sets"])


@pytest.mark.parametrize("version", range(3, files.FORMAT_VERSION + 1))
def test_released_files_with_layers_open(version):
    folder, x = ROOT / "tests" / "files" / f"v{version}", classes()[0][:5]
    expected, net = np.load(folder / "layers.npz"), keras.models.load_model(folder / "layers.keras")
    np.testing.assert_allclose(net(x), expected["one"], atol=1e-5)
    np.testing.assert_allclose(banana.BayesianModel.from_fitted(net).predict_draws(x), expected["draws"], atol=1e-5)
    np.testing.assert_allclose(banana.layers.get_prior(net)(np.zeros(24)), expected["density"], rtol=1e-5)


@pytest.mark.filterwarnings("ignore:.*never saw")
@pytest.mark.parametrize("version", range(4, files.FORMAT_VERSION + 1))
def test_released_files_with_classes_or_scaled_inputs_open(version):
    folder = ROOT / "tests" / "files" / f"v{version}"
    expected, model = np.load(folder / "classifier.npz"), banana.load_model(folder / "classifier.keras")
    np.testing.assert_allclose(model.predict_draws(SITES), expected["draws"], atol=1e-3)
    assert model.evaluate(SITES, ["low", "low", "high"], verbose=0) == pytest.approx(expected["loss"], rel=1e-4)
    found = banana.load_model(folder / "scaled.keras").predict_draws(500 + 100 * classes(5)[0])
    np.testing.assert_allclose(found, np.load(folder / "scaled.npz")["draws"], atol=1e-4)


@pytest.mark.parametrize("version", range(5, files.FORMAT_VERSION + 1))
def test_released_files_with_a_gaussian_open(version):
    folder = ROOT / "tests" / "files" / f"v{version}"
    draws = banana.load_model(folder / "gaussian.keras").predict_draws(classes()[0][:5])
    np.testing.assert_allclose(draws, np.load(folder / "gaussian.npz")["draws"], atol=1e-4)


@pytest.mark.parametrize("version", range(5, files.FORMAT_VERSION + 1))
def test_released_files_with_an_ensemble_open(version):
    folder, x = ROOT / "tests" / "files" / f"v{version}", classes(5, seed=1)[0]
    expected, model = np.load(folder / "ensemble.npz"), banana.load_model(folder / "ensemble.keras")
    np.testing.assert_allclose(model.predict_draws(x), expected["draws"], atol=1e-4)
    np.testing.assert_allclose(model.predict_proba(x), expected["probability"], atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*never saw")
def test_a_file_of_version_3_answers_at_the_edge_of_the_data_as_it_did():
    model = banana.load_model(ROOT / "tests" / "files" / "v3" / "model.keras")
    np.testing.assert_allclose(model.predict_interval(SITES)[1][:, 0], [130.338, 186.766, 486.82], rtol=1e-5)


@pytest.mark.parametrize("version", range(6, files.FORMAT_VERSION + 1))
def test_released_files_with_groups_open(version):
    folder = ROOT / "tests" / "files" / f"v{version}"
    expected, model = np.load(folder / "groups.npz"), banana.load_model(folder / "groups.keras")
    np.testing.assert_allclose(model.predict_draws(CLINICS[:2]), expected["draws"][:, :2], rtol=1e-4)
    np.testing.assert_allclose(model.group_effects().effect, expected["effects"], atol=1e-5)
    np.testing.assert_allclose(banana.measures.novelty(model, CLINICS), expected["novelty"], rtol=1e-4)
