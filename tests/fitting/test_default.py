"""Which method a default fit takes, what it shows, and the limits that it keeps to."""

import re
import types

import keras
import numpy as np
import pytest

from tests.helpers import SHORT_RUN, classes, compiled, mlp, pretrain, summary_of
from tfp_banana.callbacks import SGHMC, DeepEnsemble
from tfp_banana.data import tables
from tfp_banana.exceptions import SamplingWarning
from tfp_banana.fitting import deadline
from tfp_banana.inference import catalogue
from tfp_banana.inference.loop import Loop
from tfp_banana.inference.method import Task

layers = keras.layers


def task(net, rows, components=1):
    x = np.zeros((2, *net.input_shape[1:]), "float32")
    predictor = compiled(net)._state.build(tables.read(x))
    return Task(predictor, rows, True, components, [], False, predictor.row_cost(x))


def cnn():
    stack = [layers.Conv2D(16, 3, padding="same"), layers.Conv2D(32, 3, 2, "same"), layers.GlobalAveragePooling2D()]
    return keras.Sequential([keras.Input((32, 32, 3)), *stack, layers.Dense(10)])


def test_the_cost_counts_each_place_at_which_a_kernel_is_applied():
    text = keras.Sequential([keras.Input((7,)), layers.Embedding(1000, 4), layers.GRU(5), layers.Dense(2)])
    assert task(cnn(), 1).row_cost == 32 * 32 * 27 * 16 + 16 * 16 * 144 * 32 + 320
    assert task(text, 1).row_cost == pytest.approx(7 * 3 * 5 * (4 + 5) + 10, rel=0.15)  # Keras adds a trial step.


def test_the_default_samples_where_that_is_affordable_and_a_method_stays():
    small, large = task(mlp(784, 10, 64), 30_000), task(cnn(), 1000)
    assert catalogue.choose(small, None, None) == catalogue.SAMPLING
    assert catalogue.choose(large, None, None) == catalogue.ENSEMBLE
    assert catalogue.choose(large, None, catalogue.SAMPLING) == catalogue.SAMPLING
    assert catalogue.choose(large._replace(components=2), None, None) == catalogue.SAMPLING


@SHORT_RUN
def test_a_fit_says_what_it_will_do_shows_one_bar_and_keeps_to_max_steps(capsys):
    (model := compiled(mlp())).fit(*classes(), callbacks=[SGHMC(max_steps=450, draws=10)])
    outlook, bar, _ = capsys.readouterr().out.split("\n")
    assert re.fullmatch(r"Fitting by SGHMC\. It should take about \d+ seconds\.", outlook)
    shares = list(map(int, re.findall(r"(\d+)%", bar)))
    assert shares == sorted(shares) and shares[-1] == 100 and "Burning in" in bar and "Sampling" in bar
    assert "for 450 steps" in summary_of(model)


@pytest.fixture
def clock(monkeypatch):
    """On this clock a step takes 20 ms, and nothing else takes any time."""
    clock, advance = types.SimpleNamespace(now=0.0), Loop.move_to

    def move_to(loop, state):
        before = loop.done if hasattr(loop, "main") else None
        advance(loop, state)
        clock.now += 0 if before is None else 0.02 * max(0, loop.done - before)

    monkeypatch.setattr(Loop, "move_to", move_to)
    monkeypatch.setattr(deadline, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.mark.every_case
@pytest.mark.filterwarnings("ignore::tfp_banana.exceptions.KnowledgeWarning")
@pytest.mark.parametrize(
    ("callbacks", "seconds", "cut"),
    [
        ([], 40, "burning in"),
        ([pretrain(steps=3000)], 60, "learning the prior"),
        ([DeepEnsemble()], 9, "training"),
    ],
)
def test_max_seconds_leaves_a_usable_model_and_says_what_was_cut(clock, callbacks, seconds, cut):
    model, (x, y) = compiled(mlp()), classes(300)
    with pytest.warns(SamplingWarning, match=f"max_seconds={seconds} has cut short.*{cut}"):
        model.fit(x, y, callbacks=callbacks, max_seconds=seconds, verbose=0)
    assert seconds / 3 < clock.now <= seconds and np.mean(model.predict(x).argmax(1) == y) > 0.85


def test_a_budget_too_short_for_one_pass_is_refused():
    with pytest.raises(ValueError, match="too short for one pass"):
        compiled(mlp()).fit(*classes(), max_seconds=0.5)
