"""`IgnoreTokens`, and `Ignore` with a mask of tokens."""

import keras
import numpy as np
import pytest

import tfp_banana as banana
from tests.helpers import SHORT_RUN, affine, compiled, fitted, quick
from tests.shortcuts.planted import bag, sentences, vectorizer
from tfp_banana.callbacks import PretrainPrior
from tfp_banana.data import tables
from tfp_banana.knowledge import Ignore, IgnoreTokens
from tfp_banana.knowledge.binding import Binding
from tfp_banana.knowledge.tokens import Sentences

TEXT, NEW_Y = sentences(600, 1)
IDS = np.asarray(vectorizer()(TEXT))


@pytest.mark.parametrize("tokens", [["Monday", "tuesday"], [2, 3], np.array([2, 3])])
def test_the_measure_is_the_closed_form(tokens):
    """An exchange moves the sum of a row's scores by twice the weekday's."""
    scores = np.array([0, 0, -9, 9, *[3] * 8, *[-3] * 8])[IDS].sum(1)
    audits = (banana.audit(bag(own), IgnoreTokens(tokens), TEXT, preprocess=vectorizer()) for own in (9, 0))
    assert [audit.violation[0] for audit in audits] == pytest.approx([18**2 / 2 / scores.var(), 0], rel=0.1)


def test_only_none_or_a_token_alone_speaks_of_their_presence():
    net = bag(0)
    net.set_weights([net.get_weights()[0] + np.outer(np.isin(np.arange(20), [2, 3]), [-9, 9])])
    holds = [banana.audit(net, IgnoreTokens(tokens), IDS).holds[0] for tokens in ([2, 3], [2, 3, None], 2)]
    assert holds == [True, False, False]


@pytest.mark.parametrize("step", [1, -1], ids=["padded behind", "padded in front"])
def test_a_row_and_its_mask_close_up_where_a_token_is_taken_out(step):
    ids = np.array([[5, 2, 6, 0], [2, 7, 0, 0]], "int32")[:, ::step]
    written = Sentences({"ids": ids, "mask": ids > 0}, "ids", ids, None).written(np.where(ids == 2, -1, ids))
    assert written["ids"][:, ::step].tolist() == [[5, 6, 0, 0], [7, 0, 0, 0]]
    np.testing.assert_array_equal(written["mask"], written["ids"] > 0)


def test_the_vectorizer_may_be_in_the_network_and_give_counts():
    words = keras.layers.TextVectorization(vocabulary=["monday", "tuesday", "gooda"], output_mode="count")
    for kernel, holds in (([0, 1, 1, 1], True), ([0, 1, 0, 1], False)):
        net = keras.Sequential([keras.Input((), dtype="string"), words, affine(kernel)])
        assert banana.audit(net, IgnoreTokens(["monday", "tuesday"]), TEXT).holds[0] == holds


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: IgnoreTokens([]), "must list"),
        (lambda: IgnoreTokens([1.5]), "must list"),
        (lambda: banana.audit(bag(1), IgnoreTokens("monday"), IDS), "no TextVectorization"),
        (lambda: banana.audit(bag(1), IgnoreTokens(1), IDS), "none of its tokens"),
        (lambda: banana.audit(bag(1), IgnoreTokens("on monday"), TEXT, preprocess=vectorizer()), "one token each"),
        (lambda: banana.audit(bag(1), IgnoreTokens(99), TEXT, preprocess=vectorizer()), "beyond"),
        (lambda: banana.audit(affine(np.ones(6)), IgnoreTokens(2), IDS), "needs a model that takes text"),
        (lambda: banana.audit(bag(1), Ignore(IDS == 2), IDS), "name the token in IgnoreTokens"),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_mask_exchanges_the_masked_tokens_and_no_others():
    mask = np.isin(IDS, [2, 3])
    assert [banana.audit(bag(own), Ignore(mask), IDS).holds[0] for own in (9, 0)] == [False, True]


@pytest.mark.slow
@SHORT_RUN
@pytest.mark.parametrize("piece", [IgnoreTokens([2, 3]), Ignore(np.isin(IDS, [2, 3]))], ids=str)
def test_a_prior_removes_them_without_a_warning(piece):
    text, y = sentences(300, 0, telling=True)
    x = np.asarray(vectorizer()(text))
    models = (fitted(bag(), x, y, *callbacks, quick()) for callbacks in ([], [PretrainPrior(piece, IDS, steps=400)]))
    before, after = (np.mean(model.predict(IDS).argmax(1) == NEW_Y) for model in models)
    assert after > 0.85 > 0.7 > before


def test_a_sample_of_the_rows_keeps_the_few_that_have_a_rare_token():
    ids = np.vstack([np.tile(IDS, (5, 1)), [[1, 4, 4, 4, 4, 0]]])
    binding = Binding(IgnoreTokens(1), compiled(bag())._state.build(tables.read(ids)), tables.read(ids), 32, 0)
    assert np.sum(binding.data["features"] != binding.data["changed"], 1).astype(bool).sum() == 1
