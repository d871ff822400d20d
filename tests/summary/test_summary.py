import numpy as np
import pandas as pd
import pytest
import scipy.special
import scipy.stats
import tensorflow as tf

from tests.helpers import BINARY, LOGITS, affine, classes, compiled, fitted, mlp, pretrain, quick
from tfp_banana import summary
from tfp_banana.callbacks import MAP, SGLD, Enforce, SummaryLikelihood, Variational
from tfp_banana.knowledge import Monotone
from tfp_banana.summary.makers import beta_for

(X, Y), POPULATION = classes(), classes(1000, 1)[0]


@pytest.mark.parametrize("alpha", [3.0, 10_000.0])
def test_the_log_density_is_scipys_dirichlet(alpha):
    known, predicted = summary.from_beta(2, 3, 4), np.array([0.0, 0.5, 0.2, 0.3])
    np.testing.assert_allclose(known.mass, np.diff(scipy.stats.beta.cdf([0, 0.25, 0.5, 0.75, 1], 2, 3)))
    expected = scipy.stats.dirichlet.logpdf(known.mass, alpha * predicted + 1e-4)
    assert float(known.log_prob(predicted, alpha)) == pytest.approx(expected, rel=1e-9)


def test_the_beta_of_an_accuracy():
    np.testing.assert_allclose([beta_for(0.98, 0.5), beta_for(0.9, 0.5)], [[0.0305] * 2, [0.1968] * 2], atol=1e-4)
    p = np.random.default_rng(0).beta(*beta_for(0.88, 0.2), 400_000)
    np.testing.assert_allclose([p.mean(), np.maximum(p, 1 - p).mean()], [0.2, 0.88], atol=2e-3)


FORMS = [
    summary.from_histogram([0, 0.01, 0.5, 0.99, 1], [0.5, 0, 0, 0.5]),
    summary.from_prevalence(0.2),
    summary.from_confidence([0.5, 0.5], 0.6, 0.4),
]


@pytest.mark.parametrize("known", FORMS)
@pytest.mark.parametrize("logits", [[[0.0, 100.0]], [[0.0, -100.0], [0.0, 100.0]], [[0.0, 0.0]]])
def test_empty_bins_saturated_logits_and_one_row_stay_finite(known, logits):
    logits = tf.constant(logits)
    with tf.GradientTape() as tape:
        tape.watch(logits)
        cells = known._cells(logits, 0.1)
        value = known.log_prob(tf.reduce_mean(cells, 0), 1000)
    np.testing.assert_allclose(np.sum(cells, 1), 1, atol=1e-6)
    assert np.isfinite(value) and np.isfinite(tape.gradient(value, logits)).all()


def test_confidence_regions():
    p = np.array([[0.97, 0.02, 0.01], [0.05, 0.9, 0.05], [0.5, 0.3, 0.2]])
    cells = summary.from_confidence([1 / 3] * 3, 0.3, 0.3)._cells(tf.constant(np.log(p)), 0.01)
    np.testing.assert_allclose(cells, np.eye(7)[[0, 4, 6]], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [quick(burn_in=600), SGLD(burn_in=600, draws=7), Variational(steps=1000), MAP(steps=1000)],
    ids=lambda m: type(m).__name__,
)
def test_a_prevalence_moves_the_predictions_with_any_method_and_with_knowledge(method):
    term = SummaryLikelihood(summary.from_prevalence(0.15), POPULATION, alpha=5000)
    model = fitted(mlp(outputs=1), X, X[:, 0] > 0, term, Enforce(Monotone(0), weight=10), method, loss=BINARY)
    assert model.predict_proba(POPULATION).mean() == pytest.approx(0.15, abs=0.04)
    history = pd.DataFrame(model.history.history)
    np.testing.assert_allclose(history.loss, history[["likelihood", "prior", "knowledge", "summary"]].sum(axis=1))


@pytest.mark.parametrize("width", [1, 3])
def test_labels_that_were_sampled_by_class_give_the_logits_of_the_population(width):
    """For unit normal classes, a logit is x·mean - |mean|²/2 + log share."""
    rng, means, shares = (
        np.random.default_rng(0),
        np.eye(max(width, 2), 4),
        [0.85, 0.15] if width == 1 else [0.7, 0.2, 0.1],
    )
    y, everyone = np.arange(1800) % len(shares), rng.choice(len(shares), 4000, p=shares)
    x, population = (means[own] + rng.standard_normal((len(own), 4)) for own in (y, everyone))
    term = SummaryLikelihood(summary.from_class_fractions(shares), population, rows=4000)
    model = fitted(affine(np.zeros((4, width))), x, y, term, MAP(steps=300), loss=BINARY if width == 1 else LOGITS)
    exact = scipy.special.softmax(population @ means.T + np.log(shares), 1)[:, -width:]
    assert np.abs(model.predict_proba(population) - exact).mean() < 0.02


@pytest.mark.parametrize(
    "group_of",
    [lambda i: f"old == {i}", pytest.param(lambda i: lambda rows: rows["old"] == i, marks=pytest.mark.slow)],
    ids=["text", "function"],
)
def test_labels_that_were_balanced_within_each_group_give_the_logits_of_the_population(group_of):
    rng, rates = np.random.default_rng(0), np.array([0.1, 0.6])

    def rows(group, y):
        return pd.DataFrame({"old": group, "level": y + rng.standard_normal(len(y))})

    y, group = np.arange(2000) % 2, rng.integers(2, size=4000)
    population = rows(group, rng.random(4000) < rates[group])
    terms = [SummaryLikelihood(summary.from_prevalence(rates[i]), population, when=group_of(i)) for i in (0, 1)]
    model = fitted(affine(np.zeros(2)), rows(np.arange(2000) // 1000, y), y, *terms, MAP(steps=300), loss=BINARY)
    exact = scipy.special.expit(population.level - 0.5 + scipy.special.logit(rates[group]))
    assert np.abs(model.predict_proba(population)[:, 0] - exact).mean() < 0.02


@pytest.mark.parametrize(("when", "cause"), [("ward", "needs the column"), (POPULATION[:, 1] > 0, "is an array")])
def test_labels_that_cannot_be_placed_in_their_group_are_refused(when, cause):
    population = pd.DataFrame({"a": POPULATION[:, 0], "ward": POPULATION[:, 1] > 0})
    few, model = population[["a"]][:40], compiled(affine(np.zeros(1)), BINARY, inputs=["a"])
    term = SummaryLikelihood(summary.from_prevalence(0.2), population, when=when)
    with pytest.raises(ValueError, match=f"which labelled rows are in its group.*representative=True.*{cause}"):
        model.fit(few, few.a > 0, callbacks=[term, MAP(steps=300)], verbose=0)


@pytest.mark.slow
def test_beside_labels_a_summary_is_not_in_the_learned_prior_too():
    term = SummaryLikelihood(summary.from_class_fractions([0.7, 0.2, 0.1]), POPULATION, alpha=300)
    alone, beside = (fitted(mlp(), X, Y, *terms, pretrain(x=POPULATION), MAP(steps=2)) for terms in ([], [term]))
    assert all(map(np.array_equal, alone.prior.get_weights(), beside.prior.get_weights()))


@pytest.mark.slow
def test_each_subgroup_gets_its_own_rate():
    table, rates = pd.DataFrame(POPULATION, columns=list("abcd")), {"d > 0": 0.8, "d <= 0": 0.3}
    few = table[table.d <= 0][:20]
    terms = [SummaryLikelihood(summary.from_prevalence(rate), table, when=when) for when, rate in rates.items()]
    model = fitted(affine(np.zeros(4)), few, few.a > 0.5, *terms, MAP(steps=300), loss=BINARY)
    found = [model.predict_proba(table.query(when)).mean() for when in rates]
    np.testing.assert_allclose(found, list(rates.values()), atol=0.03)
    with pytest.raises(ValueError, match="matches none of its rows"):
        model.fit(few, few.a > 0, callbacks=[*terms, SummaryLikelihood(summary.from_prevalence(0.5), when="d > 0")])


@pytest.mark.slow
def test_a_histogram_is_followed_at_any_batch_size():
    known, found = summary.from_beta(5, 5), []
    for batch_size in (8, 120):
        model = compiled(mlp(outputs=1), BINARY)
        model.fit(X, X[:, 0] > 0, batch_size, callbacks=[SummaryLikelihood(known, POPULATION, 3000), MAP()], verbose=0)
        found.append(np.histogram(model.predict_proba(POPULATION), 10, (0, 1))[0] / 1000)
    assert np.abs(found[0] - known.mass).sum() / 2 < 0.1 and np.abs(found[0] - found[1]).sum() / 2 < 0.05


@pytest.mark.slow
def test_class_fractions_guide_a_prior():
    model = compiled(mlp())
    term = SummaryLikelihood(summary.from_class_fractions([0.7, 0.2, 0.1]), alpha=300)
    model.fit(POPULATION, callbacks=[term, pretrain()], verbose=0)
    shares = scipy.special.softmax(model.predict_draws(POPULATION, "prior"), -1).mean((0, 1))
    np.testing.assert_allclose(shares, [0.7, 0.2, 0.1], atol=0.04)


@pytest.mark.parametrize(
    ("make", "loss", "message"),
    [
        (lambda: summary.from_class_fractions([0.5, 0.6]), LOGITS, "must sum to one, and sums to 1.1"),
        (lambda: summary.from_class_fractions([1.5, -0.5]), LOGITS, "none negative"),
        (lambda: summary.from_accuracy(0.7, 0.2), LOGITS, "impossible"),
        (lambda: summary.from_confidence([0.5, 0.5], 0.7, 0.7), LOGITS, "impossible"),
        (lambda: summary.from_prevalence(18), LOGITS, "between 0 and 1"),
        (lambda: summary.from_histogram([0, 0.5, 0.4, 1], [0.2, 0.3, 0.5]), LOGITS, "must rise"),
        (lambda: summary.from_histogram([0, 0.5, 1], [0.2, 0.3, 0.5]), LOGITS, "make 2 bins"),
        (lambda: summary.from_prevalence(0.2), LOGITS, "for 2 classes, and the network has 3"),
        (lambda: summary.from_prevalence(0.2), "mse", "needs a classifier"),
    ],
)
def test_bad_summaries_are_refused(make, loss, message):
    with pytest.raises(ValueError, match=message):
        compiled(mlp(), loss).fit(X, np.eye(3)[Y], callbacks=[SummaryLikelihood(make())])
