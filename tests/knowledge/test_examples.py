"""`Ignore.from_examples`."""

import keras
import numpy as np
import pandas as pd
import pytest

import tfp_banana as banana
from tests.helpers import LOGITS, SHORT_RUN, affine, compiled, fitted, mlp, quick
from tests.shortcuts.planted import CORNER, MARK, MIXING, images, linear
from tfp_banana.callbacks import PretrainPrior
from tfp_banana.knowledge import Ignore
from tfp_banana.knowledge.examples import patterns

X, Y = images(300, 0, telling=True)
NEW, NEW_Y = images(1000, 1)
CLEAN = images(1000, 2, pattern=0 * MARK)[0]
PAIRS = Ignore.from_examples(CLEAN[:3] + MARK, CLEAN[:3], paired=True)


def missed(with_it, without_it, rows, paired=False, pattern=MARK):
    """The share of the pattern that lies outside what is found, and how many patterns that is."""
    found = patterns(with_it, without_it, rows, paired)
    return 1 - np.sum((pattern @ np.linalg.qr(found.T)[0]) ** 2) / (pattern @ pattern), len(found)


def test_pairs_give_each_form_of_the_artefact():
    added = np.array([MARK, 2 * CORNER, -MARK, MARK + CORNER])
    for pattern in (MARK, 1.0 * CORNER):
        assert missed(CLEAN[:4] + added, CLEAN[:4], NEW, True, pattern) == (pytest.approx(0, abs=1e-5), 2)


def test_unpaired_sets_are_sharpened_by_rows_that_vary_along_the_pattern_and_by_no_others():
    with_it, without_it = CLEAN[:30] + MARK, CLEAN[30:60]
    difference = with_it.mean(0) - without_it.mean(0)
    rough = 1 - (difference @ MARK) ** 2 / (difference @ difference) / 100
    assert missed(with_it, without_it, NEW)[0] < rough / 3
    assert missed(with_it, without_it, CLEAN[:200]) == (pytest.approx(rough, rel=1e-3), 1)


def test_an_artefact_of_either_sign_is_found_by_its_variance():
    share, count = missed(CLEAN[:30] + np.outer(np.tile([-2, 2], 15), MARK), CLEAN[30:60], NEW)
    assert share < 0.05 and count == 1


def test_the_audit_is_the_closed_form_and_is_not_fooled_by_rows_without_the_artefact():
    blind, both = np.linalg.pinv(np.vstack([MIXING, MARK])).T[[0, -1]]
    free = blind - MARK * (blind @ MARK) / 100
    assert banana.audit(affine(free), PAIRS, NEW).violation[0] < 1e-6
    assert banana.audit(affine(MARK), PAIRS, NEW).violation[0] == pytest.approx(1, abs=4 / np.sqrt(1000))
    assert not banana.audit(affine(both), PAIRS, CLEAN).holds[0]


@pytest.mark.parametrize(
    ("with_it", "without_it", "paired", "message"),
    [
        (CLEAN[:9], CLEAN[:9], True, "do not differ"),
        (CLEAN[:30], CLEAN[30:60], False, "more than chance"),
        (CLEAN[:3] + MARK, CLEAN[3:6], False, "at least 5"),
        (CLEAN[:5] + MARK, CLEAN[:6], True, "Pairs need"),
        (CLEAN[:5], CLEAN[:5, :50], True, "shapes"),
        (X[:5, :50], CLEAN[:5, :50], True, "`with_it` has rows of shape"),
        (np.tile(NEW, (2, 1)), CLEAN, False, "limit"),
    ],
)
def test_bad_examples_are_refused(with_it, without_it, paired, message):
    with pytest.raises(ValueError, match=message):
        banana.audit(affine(MARK), Ignore.from_examples(with_it, without_it, paired), NEW)


def accuracy(model):
    return np.mean(model.predict(NEW).argmax(1) == NEW_Y)


@pytest.mark.slow
@SHORT_RUN
def test_a_prior_keeps_the_pattern_and_not_the_rows_through_a_file_and_a_transfer(tmp_path):
    (giver := compiled(mlp(100, 4))).fit(X, callbacks=[PretrainPrior(PAIRS, steps=400)], verbose=0)
    giver.prior.save(tmp_path / "prior.keras")
    (kept,) = (prior := banana.load_prior(tmp_path / "prior.keras")).knowledge
    np.testing.assert_allclose(np.abs(kept.patterns), [np.full(100, 0.5)], atol=1e-5)
    assert prior.rank >= 8 and banana.audit(prior, kept, NEW).holds[0]
    (transfer := banana.PriorTransfer(prior, wider := mlp(100, 4, 12), seed=0)).fit(
        X, epochs=1, steps_per_epoch=50, verbose=0
    )
    assert list(map(str, transfer.prior.knowledge)) == [str(PAIRS)]
    assert accuracy(fitted(wider, X, Y, quick(), prior=transfer.prior)) > 0.7 > 0.55 > accuracy(linear(X, Y))


@pytest.mark.extra
@SHORT_RUN
def test_it_repairs_a_trained_network():
    keras.utils.set_random_seed(0)
    (net := mlp(100, 4)).compile(keras.optimizers.Adam(0.01), LOGITS)
    net.fit(X, Y, batch_size=100, epochs=20, verbose=0)
    repaired = fitted(net, X, Y, PretrainPrior(PAIRS), quick(), prior=banana.priors.FanIn(0.1, "weights"))
    assert accuracy(repaired) > accuracy(net) + 0.1 and banana.audit(repaired, PAIRS, NEW, draws=4).holds[0]


def test_a_table_with_text_has_its_pattern_in_its_features():
    frame = pd.DataFrame({"size": CLEAN[:200, 50], "site": np.tile(["north", "south"], 100)})
    tabular = banana.preprocessing.Tabular().adapt(frame)
    piece = Ignore.from_examples(frame[:2].assign(site="north"), frame[:2].assign(site="south"), paired=True)
    nets = (affine(np.isin(np.arange(tabular.width), tabular.places(name)[:1]) * 1.0) for name in frame)
    assert [banana.audit(net, piece, frame, preprocess=tabular).holds[0] for net in nets] == [True, False]


def test_a_penalty_of_ones_own_can_call_it():
    own, nets = (
        lambda f, x: PAIRS.measure(f, x),
        [affine(MARK), affine(CORNER - MARK * (CORNER @ MARK) / (MARK @ MARK))],
    )
    uses, ignores = (banana.audit(net, own, NEW).violation[0] for net in nets)
    assert uses == pytest.approx(1, abs=0.15) and ignores < 1e-6
