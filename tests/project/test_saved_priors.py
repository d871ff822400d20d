"""Each file in saved_priors/ has the effect that its card claims, on rows made here. So has its released version."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.ndimage
import sklearn.datasets

import tfp_banana as banana
from tests.helpers import BINARY, LOGITS, ROOT, compiled, mlp
from tfp_banana import datasets, knowledge

RELEASED = [pytest.param(f"tests/files/priors/v{n}", marks=[pytest.mark.slow, pytest.mark.every_case]) for n in (1, 3)]


def decoy_mnist():
    digits = sklearn.datasets.load_digits()
    images = np.pad(scipy.ndimage.zoom(digits.images[:200] / 16, (1, 2.5, 2.5), order=1), [(0, 0), (4, 4), (4, 4)])
    data = datasets.decoy.plant((images, digits.target[:200]), (images, digits.target[:200]), 4, 0)
    return data.x_test, knowledge.Ignore(data.corners), mlp(784, 10, 8), LOGITS


def fairness():
    """Independent answers, with the shares that each group gives in the survey."""
    rng, shares = np.random.default_rng(0), json.loads((ROOT / "tests" / "files" / "acs_shares.json").read_text())

    def answers(own):
        return rng.choice(list(map(float, own)), 2000, p=np.divide(list(own.values()), sum(own.values())))

    groups = [pd.DataFrame({**{c: answers(own) for c, own in shares[race].items()}, "race": race}) for race in shares]
    return pd.concat(groups), knowledge.Parity("race"), mlp(72, 1, 32), BINARY


def clinical_rule():
    typical = {"map": 75, "age": 65, "urine": 70, "weight": 80, "creatinine": 1.3, "lactate": 2}
    spreads = {"map": 0.15, "age": 0.2, "weight": 0.2, "bicarbonate": 0.2}
    rng, typical = np.random.default_rng(0), {**typical, "bicarbonate": 22, "bun": 28}
    x = pd.DataFrame({name: value * rng.lognormal(0, spreads.get(name, 0.6), 1000) for name, value in typical.items()})
    return x, knowledge.Rule(datasets.CLINICAL_RULE, then=1), mlp(8, 1, 32), BINARY


def pendulum():
    law = knowledge.NonIncreasing(datasets.pendulum_energy, change=True)
    return datasets.pendulum(0.1)[2].x[:1000], law, mlp(4, 4, 32), "mse"


@pytest.mark.parametrize(("make", "times"), [(decoy_mnist, 30), (fairness, 2.5), (clinical_rule, 4), (pendulum, 4)])
@pytest.mark.parametrize("folder", ["saved_priors", *RELEASED])
def test_draws_obey_better_than_plain_ones_and_still_vary(folder, make, times):
    path = ROOT / folder / f"{make.__name__}.keras"
    assert path.stat().st_size < 2e6 and (ROOT / "saved_priors" / f"{make.__name__}.md").exists()
    x, piece, net, loss = make()
    saved = compiled(net, loss, prior=banana.load_prior(path))
    spread = saved.predict_draws(x, "prior").std(1).mean()
    target = {"target": (0, [0.067, 0.32, 0.072, 0.35])} if loss == "mse" else {}
    plain = compiled(net, loss, preprocess=saved.preprocess, **target)
    assert spread > 0.4 * plain.predict_draws(x, "prior").std(1).mean()
    ours, theirs = (banana.audit(model, piece, x, source="prior").draws_mean.iloc[0] for model in (saved, plain))
    assert ours < theirs / times
    assert banana.audit(banana.load_prior(path), piece, x, draws=10).draws_mean.iloc[0] < theirs  # Its own network.
