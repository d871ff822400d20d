"""The export: its outputs, its schema, and the programs that read it."""

import json
import re
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.stats
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tfp_banana as banana
from tests.helpers import BINARY, classes, fitted, line, mlp, quick, run_python

RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "Age (years)": np.where(RNG.random(60) < 0.1, np.nan, RNG.integers(20, 70, 60)),
        "job": RNG.choice(["nurse", "pilot", "maître d'"], 60),
        "ward": RNG.choice([3, 7], 60),
    }
)
INCOME = 30_000 + 40_000 * (PEOPLE.job == "pilot") + RNG.normal(0, 3000, 60)
REQUEST = {"Age_years": [40, np.nan, 40, 40], "job": ["pilot", "", "judge", "nurse"], "ward": [3, np.nan, 3, 5]}


def schema_of(folder):
    return json.loads((folder / "schema.json").read_text("utf-8"))


def answer(folder, **columns):
    served, inputs = tf.saved_model.load(str(folder)), schema_of(folder)["inputs"]
    tensors = {key: tf.constant(values, inputs[key]["dtype"]) for key, values in columns.items()}
    return {name: value.numpy() for name, value in served.signatures["serving_default"](**tensors).items()}


def lite(folder):
    content = tf.lite.TFLiteConverter.from_saved_model(str(folder)).convert()
    return Interpreter(model_content=content).get_signature_runner()


@pytest.fixture(scope="module")
def incomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("incomes") / "1"
    tabular = banana.preprocessing.Tabular(categorical="ward").adapt(PEOPLE)
    model = fitted(mlp(tabular.width, 1), PEOPLE, INCOME, loss="mse", preprocess=tabular)
    model.export(folder, level=0.8)
    return model, folder


def test_the_schema_lists_inputs_and_outputs(incomes):
    number, result = {"dtype": "float32", "shape": [None]}, {"dtype": "float32", "shape": [None, 1]}
    jobs = ["maître d'", "nurse", "pilot"]
    assert schema_of(incomes[1]) == {
        "schema_version": 1,
        "draws": 16,
        "level": 0.8,
        "inputs": {
            "Age_years": {"column": "Age (years)", **number, "categories": None},
            "job": {"column": "job", "dtype": "string", "shape": [None], "categories": jobs},
            "ward": {"column": "ward", **number, "categories": [3, 7]},
        },
        "outputs": {
            **dict.fromkeys(["prediction", "std", "lower", "upper"], result),
            **dict.fromkeys(["unseen", "outside"], {"dtype": "bool", "shape": [None]}),
        },
    }


def test_it_answers_as_the_model_does_and_flags_new_categories_but_not_gaps(incomes):
    model, folder = incomes
    found, rows = answer(folder, **REQUEST), pd.DataFrame(REQUEST).rename(columns={"Age_years": "Age (years)"})
    assert found["unseen"].tolist() == [False, False, True, True]
    with pytest.warns(UserWarning, match="never saw"):
        expected = model.predict(rows), *model.predict_interval(rows, 0.8), model.predict_distribution(rows).stddev()
    np.testing.assert_allclose([found[name] for name in ("prediction", "lower", "upper", "std")], expected, 1e-4)


@pytest.mark.slow
def test_a_row_gets_one_answer_alone_and_in_a_batch_where_the_package_cannot_be_imported(incomes):
    code = """
import sys
sys.modules.update(tfp_banana=None, tensorflow_probability=None, tf_keras=None)
import numpy as np, tensorflow as tf
served = tf.saved_model.load("1")
batch = {"Age (years)": np.arange(20, 57, dtype="float32"), "job": ["pilot"] * 37, "ward": np.full(37, 3, "float32")}
def ask(rows):
    return served.serve({name: tf.constant(values[rows]) for name, values in batch.items()})
alone, again, among = ask(slice(5, 6)), ask(slice(5, 6)), ask(slice(None))
for name in alone:
    np.testing.assert_array_equal(alone[name], again[name])
    np.testing.assert_allclose(alone[name], among[name][5:6], 1e-5)
print(float(alone["std"][0, 0]))
"""
    assert float(run_python(code, cwd=incomes[1].parent)) > 1000


@pytest.mark.slow
def test_saved_model_cli_shows_and_runs_it(incomes, tmp_path):
    def cli(*arguments):
        where = ["--dir", incomes[1], "--tag_set", "serve", "--signature_def", "serving_default"]
        program = Path(sys.executable).with_name("saved_model_cli")
        return subprocess.run([program, *arguments, *where], capture_output=True, text=True, check=True).stdout

    shown, schema = cli("show"), schema_of(incomes[1])
    for kind in ("inputs", "outputs"):
        assert set(re.findall(rf"{kind}\['(\w+)'\]", shown)) == set(schema[kind])
    cli("run", "--input_exprs", 'Age_years=[40.0];job=["pilot"];ward=[3.0]', "--outdir", tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "upper.npy"), answer(incomes[1], **REQUEST)["upper"][:1], 1e-5)


@pytest.mark.parametrize("count", [1, 5])
def test_thinning_keeps_the_draws_that_predict_draws_shows(incomes, tmp_path, count):
    incomes[0].export(tmp_path / "thin", draws=count)
    found = answer(tmp_path / "thin", **dict(zip(REQUEST, PEOPLE.to_dict("list").values(), strict=True)))
    assert schema_of(tmp_path / "thin")["draws"] == count
    np.testing.assert_allclose(found["prediction"], incomes[0].predict_draws(PEOPLE, draws=count).mean(0), 1e-5)


@pytest.mark.every_case
def test_keras_own_look_ups_are_flagged_in_preprocess_and_in_the_network_but_not_words(tmp_path):
    job, note = (keras.Input((1,), dtype="string", name=name) for name in ("job", "note"))
    ward = keras.Input((1,), dtype="int64", name="ward")
    parts = [
        keras.layers.StringLookup(vocabulary=["nurse", "pilot"], num_oov_indices=2, output_mode="multi_hot")(job),
        keras.layers.Flatten()(
            keras.layers.TextVectorization(vocabulary=["calm", "ill"], output_mode="multi_hot")(note)
        ),
    ]
    preprocess = keras.Model(
        {"job": job, "note": note, "ward": ward}, [keras.layers.Concatenate()(parts), keras.layers.Identity()(ward)]
    )
    features, code = keras.Input((7,)), keras.Input((1,), dtype="int64")
    wards = keras.layers.Embedding(3, 2)(keras.layers.IntegerLookup(vocabulary=[3, 7])(code))
    joined = keras.layers.Concatenate()([features, keras.layers.Flatten()(wards)])
    net = keras.Model([features, code], keras.layers.Dense(1)(joined))
    model = fitted(net, PEOPLE.assign(note="calm"), INCOME > 50_000, loss=BINARY, preprocess=preprocess)
    model.export(tmp_path / "1")
    columns = {"job": ["pilot", "", "judge", "nurse"], "ward": [3, 7, 3, 5], "note": ["new words"] * 4}
    found = answer(tmp_path / "1", **{name: [[value] for value in values] for name, values in columns.items()})
    assert found["unseen"].tolist() == [False, False, True, True]
    known = {name: own["categories"] for name, own in schema_of(tmp_path / "1")["inputs"].items()}
    assert known == {"job": ["nurse", "pilot"], "note": None, "ward": [3, 7]}
    np.testing.assert_allclose(found["probability"], model.predict_proba(pd.DataFrame(columns)), 1e-5)


def convolutional():
    layers = keras.layers
    body = [layers.Conv2D(4, 3, padding="same"), layers.BatchNormalization(), layers.ReLU(), layers.MaxPool2D()]
    body += [layers.Conv2D(4, 2, activation="relu"), layers.GlobalAveragePooling2D(), layers.Dense(3)]
    images = RNG.random((40, 8, 8, 1), "float32")
    return fitted(keras.Sequential([keras.Input((8, 8, 1)), *body]), images, np.arange(40) % 3), images


NETWORKS = {
    "dense": lambda: (fitted(mlp(), *classes(), quick(draws=100, thin=2)), classes()[0]),
    "gaussian": lambda: (fitted(mlp(outputs=1), *line(), loss="mse"), line()[0]),
    "laplace": lambda: (fitted(mlp(outputs=1), *line(), loss="mae", target="log"), line()[0]),
    "convolutional": convolutional,
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", NETWORKS)
def test_tensorflow_lite_runs_it_with_built_in_operations(kind, tmp_path):
    model, x = NETWORKS[kind]()
    model.export(tmp_path / "1")
    run, expected = lite(tmp_path / "1"), answer(tmp_path / "1", inputs=x)
    for rows in 1, 37:
        found = run(inputs=x[:rows])
        assert set(found) == set(expected)
        for name, value in found.items():
            np.testing.assert_allclose(value, expected[name][:rows], 1e-3, 1e-5)


@pytest.mark.slow
def test_tensorflow_lite_takes_a_table_with_text_and_gaps(incomes):
    columns = {key: np.array(values, "S" if key == "job" else "float32") for key, values in REQUEST.items()}
    found = lite(incomes[1])(**columns)
    for name, value in answer(incomes[1], **REQUEST).items():
        np.testing.assert_allclose(found[name], value, 1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("kind", "exact"), [("Gaussian", scipy.stats.norm), ("Laplace", scipy.stats.laplace)])
def test_the_distribution_function_behind_the_interval_is_exact_far_into_the_tail(kind, exact, dtype):
    z = np.append(np.linspace(-7, 7, 1401), [-1e20, -50, 50, 1e20]).astype(dtype)
    found = getattr(banana.likelihoods, kind)().cdf(tf.constant(z), tf.zeros_like(z), {"scale": tf.ones(1, dtype)})
    np.testing.assert_allclose(found, exact.cdf(z.astype("float64")), 1e-5, 1e-30)
