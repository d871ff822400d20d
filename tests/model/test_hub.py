"""Presets of keras-hub. `make test-hub` runs these, under a Keras that it can import."""

import importlib.util
import re

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfp_banana as banana
from tests.helpers import ROOT, SHORT_RUN, compiled
from tfp_banana.callbacks import DeepEnsemble

pytestmark = [SHORT_RUN, pytest.mark.skipif(not importlib.util.find_spec("keras_hub"), reason="run `make test-hub`")]
PRESET = "hf://distilbert/distilbert-base-uncased"


def reviews(good, bad):
    things = ("film", "meal", "book", "hotel", "concert")
    return [f"the {thing} was {word}" for thing in things for word in (*good, *bad)], np.tile([1, 1, 0, 0], len(things))


def test_a_frozen_preset_is_set_apart_and_its_head_carries_over_to_other_words():
    import keras_hub

    tokens = keras_hub.models.TextClassifierPreprocessor.from_preset(PRESET, sequence_length=8)
    net = keras_hub.models.TextClassifier.from_preset(PRESET, num_classes=2, preprocessor=None)
    net.backbone.trainable = False
    (x, y), (new, truth) = reviews(("great", "lovely"), ("awful", "dull")), reviews(("superb", "good"), ("bad", "poor"))
    (model := compiled(net)).fit(tokens(x), y, callbacks=[DeepEnsemble(2, max_steps=100)], verbose=0)
    assert model._state.built.encoder.backbone
    assert np.mean(model.predict(tokens(new)).argmax(1) == truth) >= 0.85


def test_the_manuals_example_runs():
    (code,), names = re.findall(r"```py\n(.*?)```", (ROOT / "docs" / "networks.md").read_text("utf-8"), re.DOTALL), {}
    exec(code, names)
    assert names["model"].predict_proba(names["tokens"](names["sentences"])).shape == (6, 2)


def test_lora_is_trained_saved_and_served(tmp_path):
    import keras_hub

    backbone = keras_hub.models.DistilBertBackbone(20, 1, 2, hidden_dim=16, intermediate_dim=32, max_sequence_length=8)
    net = keras_hub.models.DistilBertTextClassifier(backbone, num_classes=2, preprocessor=None)
    backbone.enable_lora(2)
    ids = np.random.default_rng(0).integers(1, 20, (200, 4), "int32")
    x, y = {"token_ids": ids, "padding_mask": np.ones_like(ids)}, 1 * (ids[:, 0] > 10)
    (model := compiled(net)).fit(x, y, callbacks=[DeepEnsemble(2, draws=8, max_steps=200)], verbose=0)
    assert np.mean(model.predict(x).argmax(1) == y) > 0.9
    model.save(tmp_path / "model.keras")
    np.testing.assert_allclose(banana.load_model(tmp_path / "model.keras").predict(x), model.predict(x), atol=1e-5)
    model.export(tmp_path / "served", verbose=False)
    served = tf.saved_model.load(tmp_path / "served")
    answer = served.serve(keras.tree.map_structure(tf.constant, x))
    np.testing.assert_allclose(answer["probability"], model.predict_proba(x), atol=1e-5)
