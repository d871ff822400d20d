"""DataFrames from `fit` to the export."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers

import tfp_banana as banana
from tests.helpers import BINARY, compiled, fitted, mlp, pretrain, quick
from tfp_banana.callbacks import Enforce
from tfp_banana.knowledge import Ignore, Monotone, Parity
from tfp_banana.preprocessing import Tabular


def people(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "Age (years)": rng.integers(20, 80, rows),
            "Income": rng.normal(50_000, 15_000, rows),
            "job": rng.choice(["nurse", "clerk", "pilot"], rows),
            "insured": pd.array(rng.random(rows) < 0.5, dtype="boolean"),
            "region": rng.choice([10, 20, 30], rows),
            "sex": rng.choice(["f", "m"], rows),
            "seen": pd.Timestamp("2020-01-01"),
        }
    )
    y = 3e5 + 2000 * x["Age (years)"] + x.Income + 4e4 * (x.job == "pilot") + rng.normal(0, 5000, rows)
    for name in ("Income", "job", "insured"):
        x.loc[rng.random(rows) < 0.05, name] = None
    return x, y


INPUTS, NUMBERS = ["Age (years)", "Income", "job", "insured", "region"], ["Age (years)", "Income"]
(X, Y), (X_TEST, Y_TEST) = people(), people(seed=1)


def served(model, folder, frame):
    """The default signature of the export, on the columns that it asks for."""
    model.save(folder / "model.keras")
    keras.models.load_model(folder / "model.keras").export(folder / "served")
    loaded = tf.saved_model.load(str(folder / "served"))
    signature = loaded.signatures["serving_default"]
    columns = {}
    for key, spec in signature.structured_input_signature[1].items():
        name = key.replace("_years", " (years)")
        values = frame[name]
        values = values.fillna("").to_numpy(str) if spec.dtype == tf.string else values.astype("float32").to_numpy()
        columns[name] = tf.constant(values.reshape(-1, *spec.shape[1:]))
    outputs = signature(**{name.replace(" (years)", "_years"): values for name, values in columns.items()})
    np.testing.assert_array_equal(loaded.serve(columns)["prediction"], outputs["prediction"])
    return outputs


@pytest.fixture(scope="module")
def model():
    tabular = Tabular(categorical=["region"]).adapt(X[INPUTS])
    callbacks = (
        pretrain(Ignore("region")),
        Enforce([Monotone(NUMBERS), Parity("sex", tolerance=9000)]),
        quick(burn_in=1600),
    )
    return fitted(mlp(tabular.width, 1), X, Y, *callbacks, loss="mse", preprocess=tabular)


def test_strings_gaps_and_side_columns_work_end_to_end(model, tmp_path):
    predicted = model.predict(X_TEST)
    assert np.sqrt(np.mean((predicted[:, 0] - Y_TEST) ** 2)) < Y_TEST.std() / 4
    np.testing.assert_array_equal(model.predict(X_TEST[INPUTS[::-1]]), predicted)
    np.testing.assert_array_equal(model.predict(X_TEST.convert_dtypes().astype({"job": "category"})), predicted)
    gap = int(np.flatnonzero(X_TEST.job.isna())[0])
    np.testing.assert_allclose(model.predict(X_TEST.iloc[[gap]]), predicted[[gap]], rtol=1e-6)
    outputs = served(model, tmp_path, X_TEST)
    np.testing.assert_allclose(outputs["prediction"], predicted, rtol=1e-6)
    np.testing.assert_allclose(outputs["upper"], model.predict_interval(X_TEST)[1], rtol=1e-6)


def test_a_prior_file_brings_its_columns_and_target_map(model, tmp_path):
    model.prior.save(tmp_path / "prior.keras")
    prior = banana.load_prior(tmp_path / "prior.keras")
    other = compiled(mlp(model.preprocess.width, 1), "mse", prior=prior, preprocess=model.preprocess)
    np.testing.assert_array_equal(other.predict_draws(X, "prior"), model.predict_draws(X, "prior"))
    assert banana.audit(prior, prior.knowledge, X_TEST).draws_mean.iloc[0] < prior.report["knowledge"][0]["base"] / 30


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.drop(columns="job"), "needs the column 'job'"),
        (lambda x: x.rename(columns={"Income": "income "}), "'Income', which the data lacks. Did you mean 'income '"),
        (lambda x: x.assign(Income="?"), r"'Income' of `x` holds '\?'"),
        (lambda x: x.assign(job=1), "'job' of `x` held text"),
        (lambda x: x.assign(Income=np.inf), "'Income' of `x` has infinity"),
        (lambda x: pd.concat([x, x.job], axis=1), r"more than one column named \['job'\]"),
        (lambda x: np.zeros((3, 5)), "takes the inputs"),
    ],
)
def test_bad_columns_are_named(model, change, message):
    with pytest.raises(ValueError, match=message):
        model.predict(change(X_TEST))


def test_an_unseen_category_is_named(model):
    with pytest.warns(UserWarning, match=r"'job' has \['judge'\]"):
        assert np.isfinite(model.predict(X_TEST.assign(job="judge"))).all()
    strict = Tabular(unknown="error").adapt(X[["job"]])
    with pytest.raises(ValueError, match="judge"):
        compiled(mlp(strict.width, 1), "mse", preprocess=strict).fit(X.assign(job="judge"), Y)


def test_tabular_encodes_as_documented():
    frame = pd.DataFrame({"n": [1.0, 3.0, np.nan], "t": ["a", None, "b"], "same": 5})
    tabular = Tabular().adapt(frame)
    encoded = tabular({"n": tf.constant([1.0, np.nan]), "t": tf.constant(["b", ""]), "same": tf.constant([5.0, 6.0])})
    centred = np.array([[-1, 0, 0, 0, 1, 0], [0, 1, 1, 0, 0, 1]]) - np.array([0, 1, 1, 1, 1, 0]) / 3
    np.testing.assert_allclose(encoded, centred * np.sqrt(6 / (2 + 4 * 2 / 9)), atol=1e-6)
    assert tabular.width == 6
    with pytest.raises(ValueError, match=r"seems to hold numbers.* text such as \['\?'\]"):
        Tabular().adapt(pd.DataFrame({"power": [*map(str, range(30)), "?"]}))
    with pytest.raises(ValueError, match="'seen' holds neither"):
        Tabular().adapt({"seen": np.zeros((3, 2))})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": ["Age (years)", "job"]}, "'job' of `x` holds '.*Tabular"),
        ({"inputs": NUMBERS}, "'Income' of `x` has NaN"),
        ({"inputs": NUMBERS, "preprocess": layers.Rescaling(2.0)}, r"must fill the missing values of \['Income'\]"),
        ({"inputs": ["Age", "Income"]}, "Did you mean"),
        ({}, "takes 2 inputs, and the data has 7 columns"),
        ({"preprocess": Tabular()}, "Call `adapt`"),
    ],
)
def test_values_that_nothing_handles_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        compiled(mlp(2, 1), "mse", **arguments).fit(X, Y)


@pytest.mark.extra
@pytest.mark.parametrize("place", ["inside", "preprocess"])
def test_raw_units_with_a_normalization_layer(place, tmp_path):
    x, x_test = (frame.fillna({"Income": 50_000}) for frame in (X, X_TEST))
    normalization = layers.Normalization()
    normalization.adapt(x[NUMBERS].to_numpy())
    inside = place == "inside"
    net = keras.Sequential([keras.Input((2,)), *[normalization] * inside, layers.Dense(8, "relu"), layers.Dense(1)])
    model = fitted(
        net,
        x,
        Y,
        pretrain(Monotone(NUMBERS)),
        quick(),
        loss="mse",
        inputs=NUMBERS,
        preprocess=None if inside else normalization,
    )
    predicted = model.predict(x_test[NUMBERS[::-1]])
    assert np.sqrt(np.mean((predicted[:, 0] - Y_TEST) ** 2)) < Y_TEST.std() / 2
    np.testing.assert_array_equal(model.predict(x_test[NUMBERS].to_numpy()), predicted)
    np.testing.assert_allclose(served(model, tmp_path, x_test)["prediction"], predicted, rtol=1e-6)
    clone = keras.models.clone_model(model)
    clone.set_weights(model.get_weights())
    np.testing.assert_array_equal(clone.predict(x_test), predicted)


@pytest.mark.extra
def test_own_string_lookup_with_a_phi_on_raw_columns_and_a_data_set(tmp_path):
    x = X[["Age (years)", "job", "sex"]].rename(columns={"Age (years)": "age"}).fillna("none")
    lookup = layers.StringLookup(output_mode="one_hot")
    lookup.adapt(x.job.to_numpy(str))
    inputs = {"age": keras.Input((1,), name="age"), "job": keras.Input((1,), dtype="string", name="job")}
    preprocess = keras.Model(
        inputs, layers.Concatenate()([layers.Rescaling(1 / 20, -2.5)(inputs["age"]), lookup(inputs["job"])])
    )

    def ageless(f, batch):
        return tf.square(f({**batch, "age": batch["age"] + 20}) - f(batch))

    stream = tf.data.Dataset.from_tensor_slices(
        ({"age": x.age.to_numpy(), "job": x.job.to_numpy(str), "sex": x.sex.to_numpy(str)}, x.job == "pilot")
    ).batch(32)
    model = fitted(mlp(6, 1), stream, None, Enforce(ageless), quick(burn_in=600), loss=BINARY, preprocess=preprocess)
    assert np.array_equal(model.predict(x)[:, 0] > 0, x.job == "pilot")
    assert banana.audit(model, ageless, x).holds[0]
    np.testing.assert_allclose(served(model, tmp_path, x)["probability"], model.predict_proba(x), atol=1e-6)
