"""`find_shortcuts` on images, features, tables and text."""

import keras
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import tfp_banana as banana
from tests.helpers import BINARY, LOGITS, SHORT_RUN, affine, fitted, quick
from tests.shortcuts.planted import CORNER, MARK, MIXING, bag, images, linear, sentences, vectorizer
from tfp_banana.callbacks import MAP, PretrainPrior
from tfp_banana.shortcuts import components

X, Y = images(500, 0, telling=True)
NEW, NEW_Y = images(1000, 1)


def cosine(first, second):
    return abs(first @ second) / np.linalg.norm(first) / np.linalg.norm(second)


def drawn(suspect):
    figure = suspect.plot(Figure())
    figure.draw_without_rendering()
    return figure


def test_a_watermark_is_found_shown_and_fails_its_audit():
    (suspect,) = banana.find_shortcuts(net := linear(X, Y), X, NEW)
    assert cosine(suspect.knowledge.patterns[0], MARK) > 0.995 and suspect.rival is None
    assert "a pattern in the inputs" in str(suspect) and suspect.agreement[0] > 0.5 > 0.1 > abs(suspect.agreement[1])
    pattern, *rows = (np.asarray(ax.images[0].get_array()).ravel() for ax in drawn(suspect).axes)
    amounts = np.array(rows) @ (pattern - 0.5)
    assert cosine(pattern - 0.5, MARK) > 0.99 and amounts[:5].min() > amounts[5:].max()
    audited = banana.audit(net, suspect.knowledge, X).iloc[0]
    assert audited.verdict == "does not hold" and audited.violation == pytest.approx(suspect.reliance, abs=0.15)
    (shuffled,) = banana.find_shortcuts(net, X[::-1], NEW[::-1])
    assert shuffled.score == suspect.score


def test_a_frame_of_pixels_is_searched_as_an_image():
    x, new = (pd.DataFrame(rows).add_prefix("pixel") for rows in (X, NEW))
    (suspect,) = banana.find_shortcuts(net := linear(X, Y), x, new)
    shown = np.ravel(drawn(suspect).axes[0].images[0].get_array())
    assert cosine(shown - 0.5, MARK) > 0.99 and banana.audit(net, suspect.knowledge, x).violation[0] > 0.5


def test_a_patch_becomes_a_mask():
    (x, y), new = images(500, 0, True, 2 * CORNER), images(1000, 1, pattern=2 * CORNER)[0]
    (suspect,) = banana.find_shortcuts(linear(x, y), x, new)
    np.testing.assert_array_equal(suspect.knowledge.where, CORNER)


def test_what_the_model_ignores_or_the_new_rows_confirm_is_no_suspect():
    assert banana.find_shortcuts(linear(X, Y), X, images(1000, 1, telling=True)[0]) == []
    blind = np.linalg.pinv(np.vstack([MIXING, MARK]))[:, :4]
    assert banana.find_shortcuts(affine(blind), X, NEW, loss=LOGITS) == []


def test_with_two_classes_both_sides_are_shown():
    (x, y), new = images(500, 0, True, 3 * MARK, 2), images(1000, 1, False, 3 * MARK, 2)[0]
    first, second = banana.find_shortcuts(linear(x, y), x, new)
    assert (first.rival, second.rival) == (second.what, first.what) and first.score >= second.score
    assert "cannot tell" in str(first) and cosine(first.knowledge.patterns[0], MARK) > 0.995


def behind_backbone(seed=0):
    kernel = np.random.default_rng(seed).standard_normal((100, 30)) / 10
    (backbone := affine(kernel)).trainable = False
    return keras.Sequential([keras.Input((100,)), backbone, keras.layers.Dense(4)]), kernel


@pytest.mark.slow
@SHORT_RUN
def test_in_a_backbones_features_it_is_found_and_removed():
    model = fitted(behind_backbone()[0], X, Y, MAP(steps=300))
    (suspect,) = banana.find_shortcuts(model, X, NEW)
    assert cosine(suspect.knowledge.patterns[0], MARK @ behind_backbone()[1]) > 0.99 and drawn(suspect).axes
    cured = fitted(behind_backbone()[0], X, Y, PretrainPrior(suspect.knowledge, NEW), quick())
    before, after = (np.mean(each.predict(NEW).argmax(1) == NEW_Y) for each in (model, cured))
    assert after > 0.7 > 0.55 > before
    with pytest.raises(ValueError, match="another backbone"):
        banana.audit(behind_backbone(1)[0], suspect.knowledge, NEW, loss=LOGITS)
    with pytest.raises(ValueError, match="another backbone"):
        banana.audit(behind_backbone(1)[0], lambda f, x: suspect.knowledge.measure(f, x), NEW, loss=LOGITS)


def loans(count, seed, leaks):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=count)
    frame = pd.DataFrame(rng.standard_normal((count, 5)) + y[:, None], columns=[*"abcd", "$e$"])
    return frame.assign(letter=np.where(y if leaks else rng.permutation(y), "sent", "none")), y


@pytest.mark.slow
def test_an_estimator_has_its_leak_named_also_when_that_is_blank_later():
    (x, y), new = loans(300, 0, True), loans(300, 1, False)[0]
    estimator = banana.estimators.BayesianClassifier(callbacks=[MAP(steps=300)], random_state=0).fit(x, y)
    for rows in (new, new.assign(letter="none"), new[new.columns[::-1]]):
        (suspect,) = banana.find_shortcuts(estimator, x, rows)
        assert suspect.columns == ["letter"] and "the column 'letter'" in str(suspect)
        assert "letter=sent" in drawn(suspect).axes[1].texts[0].get_text()
    assert not banana.audit(estimator, suspect.knowledge, new).holds.any()
    with pytest.raises(ValueError, match="needs the column 'a'"):
        banana.find_shortcuts(estimator, x, new.drop(columns="a"))


def test_the_columns_of_an_array_go_by_their_places():
    x, new = (loans(300, seed, not seed)[0].pipe(lambda f: f.assign(letter=f.letter == "sent")) for seed in (0, 1))
    net = affine([1, 1, 1, 1, 1, 9], -7)
    (suspect,) = banana.find_shortcuts(net, x.to_numpy("float32"), new.to_numpy("float32"), loss=BINARY)
    assert suspect.columns == suspect.knowledge.where == [5]


@pytest.mark.parametrize("as_text", [True, False])
def test_planted_words_are_found(as_text):
    x, new = (
        rows if as_text else np.asarray(vectorizer()(rows)) for rows, _ in (sentences(500, 0, True), sentences(500, 1))
    )
    (suspect,) = banana.find_shortcuts(bag(weekday=9), x, new, preprocess=vectorizer() if as_text else None)
    assert set(suspect.knowledge.tokens) == ({"monday", "tuesday", None} if as_text else {2, 3, None})
    assert ("[monday]" if as_text else "[2]") in drawn(suspect).axes[1].texts[0].get_text()


@pytest.mark.parametrize(
    ("x", "new", "message"),
    [
        (X[:20], NEW, "too few to tell"),
        (X, NEW[:49], "too few to tell"),
        (X, images(80, 1, telling=True)[0], "too few to tell"),
        (X, np.tile(images(20, 1, telling=True)[0], (50, 1)), "too few to tell"),
        (X, NEW[:, :64], "`x_new` has rows of shape"),
        (X, np.where(CORNER, np.nan, NEW), "`x_new`"),
    ],
)
def test_bad_rows_are_refused(x, new, message):
    with pytest.raises(ValueError, match=message):
        banana.find_shortcuts(linear(X, Y), x, new)


def test_a_model_that_has_learned_nothing_is_refused():
    with pytest.raises(ValueError, match="predicts the same"):
        banana.find_shortcuts(affine(np.zeros((100, 4))), X, NEW)
    with pytest.raises(TypeError, match="fitted estimator"):
        banana.find_shortcuts(banana.estimators.BayesianClassifier(), X, NEW)


def test_only_a_pattern_with_a_sharp_edge_is_a_region():
    places = np.arange(100)
    sharp, soft, content = 1.0 * (places < 10), np.exp(-places / 10), 0.2 * (places > 50)
    np.testing.assert_array_equal(components.region(np.array([sharp, content]), sharp + 0.2), sharp)
    assert components.region(soft[None], soft**2 + 0.2) is None
    assert components.region(np.array([content, sharp]), sharp + 0.2) is None
