"""Files: the same predictions elsewhere, refusals, and atomic writes."""

import contextlib
import io
import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
from tensorflow.python.lib.io import file_io

import tfp_banana as banana
from tests.helpers import LAST, classes, compiled, fitted, mlp, pretrain, quick, run_python
from tfp_banana.knowledge import Ignore

X, Y = classes()


def phi_with_no_name():
    return lambda f, x: keras.ops.square(f(x) - f(x * ~LAST))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    model = fitted(mlp(), X, Y, pretrain([Ignore(LAST), phi_with_no_name()]), quick(), metrics=["accuracy"])
    model.save(folder / "model.keras")
    model.prior.save(folder / "prior.keras")
    model.export(folder / "serving" / "1")
    np.savez(
        folder / "expected.npz",
        x=X,
        y=Y,
        draws=model.predict_draws(X),
        prior=model.predict_draws(X, "prior"),
        prediction=model.predict(X),
        probability=model.predict_proba(X),
        scores=model.evaluate(X, Y, verbose=0),
    )
    return model, folder


def rewrite(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return target


def with_config(source, target, **changes):
    def change(name, content):
        if name != "config.json":
            return content
        config = json.loads(content)
        for key, value in changes.items():
            (config if key in config else config["config"])[key] = value
        return json.dumps(config)

    return rewrite(source, target, change)


@pytest.mark.slow
def test_a_new_process_predicts_the_same_and_refits_to_the_same(saved):
    code = """
import tfp_banana as banana, keras, numpy as np
from tests.helpers import *
from tests.saving.test_saving import Ignore, phi_with_no_name
assert keras.__version__.startswith("3")
e = np.load("expected.npz")
model = keras.models.load_model("model.keras")
np.testing.assert_array_equal(model.predict_draws(e["x"]), e["draws"])
np.testing.assert_array_equal(model.evaluate(e["x"], e["y"]), e["scores"])
for prior in banana.load_prior("prior.keras"), keras.models.load_model("prior.keras", safe_mode=True), model.prior:
    np.testing.assert_array_equal(compiled(mlp(), prior=prior).predict_draws(e["x"], "prior"), e["prior"])
again = fitted(mlp(), e["x"], e["y"], quick(), pretrain([Ignore(LAST), phi_with_no_name()]))
np.testing.assert_array_equal(again.predict_draws(e["x"]), e["draws"])
print("same")
"""
    assert "same" in run_python(code, cwd=saved[1])


def test_the_export_needs_only_tensorflow_at_any_batch_size(saved):
    code = """
import sys, numpy as np, tensorflow as tf
e, served = np.load("expected.npz"), tf.saved_model.load("serving/1")
for rows in 1, 37, 120:
    out = served.signatures["serving_default"](inputs=tf.constant(e["x"][:rows]))
    assert sorted(out) == ["outside", "prediction", "probability", "std"]
    np.testing.assert_allclose(out["std"], tf.math.reduce_std(tf.nn.softmax(e["draws"][:, :rows]), 0), atol=1e-5)
    for name in "prediction", "probability":
        np.testing.assert_allclose(out[name], e[name][:rows], atol=1e-5)
print(sorted(name for name in ("tfp_banana", "tensorflow_probability") if name in sys.modules))
"""
    assert run_python(code, cwd=saved[1]).strip() == "[]"


def test_clones_and_weight_files(saved, tmp_path):
    model = saved[0]
    clone = keras.models.clone_model(model)
    clone.set_weights(model.get_weights())
    np.testing.assert_array_equal(clone.predict_draws(X), model.predict_draws(X))
    model.save_weights(tmp_path / "model.weights.h5")
    net = mlp()
    fresh, before = compiled(net), net.get_weights()
    fresh.load_weights(tmp_path / "model.weights.h5")
    np.testing.assert_array_equal(fresh.predict_draws(X), model.predict_draws(X))
    np.testing.assert_equal(net.get_weights(), before)


def test_a_model_on_a_loaded_prior_saves_that_prior(saved, tmp_path):
    model = fitted(mlp(), X, Y, prior=banana.load_prior(saved[1] / "prior.keras"))
    np.testing.assert_array_equal(model.predict_draws(X), saved[0].predict_draws(X))
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras", compile=False)
    np.testing.assert_array_equal(loaded.predict_draws(X, "prior"), model.predict_draws(X, "prior"))


@pytest.mark.every_case
def test_an_unfitted_model_saves(tmp_path):
    compiled(mlp(), prior=banana.priors.Isotropic(0.3)).save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    loaded.fit(X, Y, callbacks=[quick()], verbose=0)
    np.testing.assert_array_equal(loaded.predict(X), fitted(mlp(), X, Y, prior=banana.priors.Isotropic(0.3)).predict(X))


def test_pure_data_knowledge_comes_back_unless_left_out(saved, tmp_path):
    (piece,) = banana.load_prior(saved[1] / "prior.keras").knowledge
    np.testing.assert_array_equal(piece.where, LAST)
    saved[0].prior.save(tmp_path / "quiet.keras", include_knowledge=False)
    assert banana.load_prior(tmp_path / "quiet.keras").knowledge == [] and saved[0].prior.knowledge
    assert b"Ignore" not in zipfile.ZipFile(tmp_path / "quiet.keras").read("config.json")


def test_a_prior_holds_no_code_even_if_its_network_does(tmp_path):
    net = keras.Sequential([keras.Input((4,)), keras.layers.Lambda(lambda x: 2 * x), keras.layers.Dense(1)])
    banana.BayesianModel(net).prior.save(tmp_path / "prior.keras")
    assert b"__lambda__" not in zipfile.ZipFile(tmp_path / "prior.keras").read("config.json")
    assert banana.BayesianModel(net, banana.load_prior(tmp_path / "prior.keras")).prior.distribution.event_shape == [5]


@pytest.mark.parametrize("net", [lambda: mlp(6, 1, 8), lambda: mlp(9, 1, 6), lambda: mlp(activation="tanh")])
def test_a_prior_of_another_architecture_is_refused(saved, net):
    assert mlp(9, 1, 6).count_params() == mlp().count_params()
    with pytest.raises(ValueError, match="PriorTransfer"):
        banana.BayesianModel(net(), banana.load_prior(saved[1] / "prior.keras"))


def test_a_prior_fits_the_same_architecture_written_otherwise(saved):
    x = keras.Input((4,))
    hidden = keras.layers.Dropout(0.1)(keras.layers.ReLU()(keras.layers.Dense(8)(x)))
    model = compiled(keras.Model(x, keras.layers.Dense(3)(hidden)), prior=saved[0].prior)
    np.testing.assert_allclose(model.predict_draws(X, "prior"), saved[0].predict_draws(X, "prior"), atol=1e-5)


def test_a_prior_over_another_frozen_backbone_is_refused():
    nets = [mlp(), mlp()]
    for net in nets:
        net.layers[0].trainable = False
    with pytest.raises(ValueError, match="frozen weights differ"):
        banana.BayesianModel(nets[1], banana.BayesianModel(nets[0]).prior)


def test_damaged_and_foreign_files_are_refused(saved, tmp_path):
    source, target = saved[1] / "prior.keras", tmp_path / "bad.keras"
    content = source.read_bytes()
    middle = len(content) * 3 // 4
    for damaged in (content[:middle], b"", b"hello", content[:middle] + b"\xff" * 8 + content[middle + 8 :]):
        target.write_bytes(damaged)
        with pytest.raises(ValueError, match="truncated, damaged"):
            banana.load_prior(target)
    target.write_bytes((saved[1] / "model.keras").read_bytes()[:-100])
    with pytest.raises(ValueError, match="truncated, damaged"):
        banana.load_model(target)
    with pytest.raises(ValueError, match="holds a LowRank, not a BayesianModel"):
        banana.load_model(source)
    with pytest.raises(ValueError, match="holds a BayesianModel, not a prior"):
        banana.load_prior(saved[1] / "model.keras")
    with pytest.raises(ValueError, match="not a prior"):
        banana.load_prior(with_config(source, target, module="os", class_name="getcwd"))
    with pytest.raises(FileNotFoundError):
        banana.load_prior(tmp_path / "absent.keras")


def test_a_link_out_of_the_file_is_refused(saved, tmp_path):
    def link(name, content):
        if name != "model.weights.h5":
            return content
        buffer = io.BytesIO(content)
        with h5py.File(buffer, "r+") as file:
            file["vars/other"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "/")
        return buffer.getvalue()

    with pytest.raises(ValueError, match="outside the file"):
        banana.load_prior(rewrite(saved[1] / "prior.keras", tmp_path / "linked.keras", link))


@pytest.mark.parametrize(("value", "opens"), [(None, True), (False, True), (3, False)])
def test_an_option_of_a_newer_keras_is_dropped_only_if_it_is_unused(saved, tmp_path, value, opens):
    def change(name, content):
        added = f'"future": {json.dumps(value)}, "future_rate": 0.5, "units"'.encode()
        return content.replace(b'"units"', added) if name == "config.json" else content

    path = rewrite(saved[1] / "model.keras", tmp_path / "newer.keras", change)
    with contextlib.nullcontext() if opens else pytest.raises(TypeError, match="future"):
        np.testing.assert_array_equal(banana.load_model(path).predict(X), saved[0].predict(X))


@pytest.mark.parametrize(("name", "load"), [("prior", banana.load_prior), ("model", banana.load_model)])
def test_a_newer_format_is_refused(saved, tmp_path, name, load):
    with pytest.raises(ValueError, match="format version 99.*Upgrade"):
        load(with_config(saved[1] / f"{name}.keras", tmp_path / "new.keras", format_version=99))


@pytest.mark.parametrize("name", ["model.keras", "prior.keras", "served"])
def test_a_failed_save_leaves_the_earlier_file_whole(saved, tmp_path, name, monkeypatch):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def full_disk(*arguments, **kwargs):
        raise OSError("No space left on device")

    model = saved[0]
    write = {"model.keras": model.save, "prior.keras": model.prior.save, "served": model.export}[name]
    write(tmp_path / name)
    write(tmp_path / name)
    before = contents()
    monkeypatch.setattr(h5py.Group, "create_dataset", full_disk)
    monkeypatch.setattr(file_io, "atomic_write_string_to_file", full_disk)
    with pytest.raises(OSError, match="No space"):
        write(tmp_path / name)
    assert contents() == before


def test_the_export_never_replaces_other_files(saved, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="not a SavedModel"):
        saved[0].export(tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.every_case
def test_an_unregistered_class_loads_with_custom_objects_and_its_prior_without(tmp_path):
    class Mine(keras.Model):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.last = keras.layers.Dense(3)

        def call(self, x):
            return self.last(x)

    model = fitted(Mine(), X, Y)
    model.save(tmp_path / "model.keras")
    model.prior.save(tmp_path / "prior.keras")
    np.testing.assert_array_equal(
        banana.load_model(tmp_path / "model.keras", {"Mine": Mine}).predict(X), model.predict(X)
    )
    other = compiled(Mine(), prior=banana.load_prior(tmp_path / "prior.keras"))
    np.testing.assert_array_equal(other.predict_draws(X, "prior"), model.predict_draws(X, "prior"))
