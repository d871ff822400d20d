"""`fit` says when the posterior breaks the knowledge, or the prior cannot meet it."""

import warnings

import keras
import numpy as np
import pytest

from tests.helpers import BINARY, LAST, classes, compiled, mlp, pretrain, quick
from tfp_banana.callbacks import SGHMC, Enforce
from tfp_banana.exceptions import KnowledgeWarning
from tfp_banana.knowledge import Ignore, Invariant

pytestmark = pytest.mark.slow
X, Y = classes(400)


def test_labels_that_override_the_prior_are_reported_and_enforce_is_a_remedy():
    knowledge, rng = Ignore(LAST, tolerance=0.02), np.random.default_rng(0)
    y = (X[:, :3] + rng.normal(size=(len(X), 3))).argmax(1)
    x = np.where(LAST, y[:, None] - 1 + X / 3, X).astype("float32")  # The last column is a shortcut.
    (model := compiled(mlp())).fit(x, callbacks=[pretrain(knowledge)], verbose=0)
    for each, callbacks in ((model, []), (model, [pretrain(knowledge)]), (compiled(mlp(), prior=model.prior), [])):
        with pytest.warns(KnowledgeWarning, match="labels have overridden it.*Enforce"):
            each.fit(x, y, callbacks=[*callbacks, quick()], verbose=0)
    with warnings.catch_warnings():
        warnings.simplefilter("error", KnowledgeWarning)
        model.fit(x, y, callbacks=[pretrain(knowledge), Enforce(knowledge), SGHMC()], verbose=0)


def test_a_default_tolerance_out_of_reach_is_given_up_before_the_network_is():
    """Noise in every input is a change that no linear function can ignore."""
    noisy = Invariant(lambda x: x + np.random.default_rng(0).normal(size=x.shape) * [1, 1, 1, 3])
    model = compiled(keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)]), BINARY)
    with pytest.warns(KnowledgeWarning, match="cannot get there without being crippled") as caught:
        model.fit(X, callbacks=[pretrain(noisy, rank=None)], verbose=0)
    assert len(caught) == 1 and model.prior.report["spread"] > 0.5 and not model.prior.record.learns_scales
