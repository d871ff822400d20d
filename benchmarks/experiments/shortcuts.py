"""`find_shortcuts` on planted shortcuts and on clean data, and the cure from its top suspect or from examples.

The search sees the training rows and 2,000 new ones, without labels. The cure is `PretrainPrior` on those new rows.
"""

import functools
from typing import Any

import keras
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegressionCV

import tfp_banana as banana
from benchmarks import report
from benchmarks.runner import Runner
from benchmarks.tasks import networks, planted, resnet, scenes, sentences
from benchmarks.tasks.costs import timed
from benchmarks.tasks.planted import Planted
from tfp_banana.callbacks import PretrainPrior

_IN_DIGITS, _RIGHT = ("decoy", "watermark", "brightness"), (100, 90, 70)
_TABLES = ("credit", "mortgage", "churn", "titanic", "juice", "wages", "houses", "diamonds", "colleges")


def _accuracy(model: Any, rows: Planted) -> float:
    return 100 * np.mean(model.predict(rows.held[0]).argmax(1) == rows.held[1])


def _examine(
    runner: Runner, model: Any, rows: Planted, seconds: float, case: str
) -> tuple[list[Any], dict[str, float]]:
    """The suspects of a model whose fit took that many `seconds`. Their pictures are kept."""
    suspects, searching = timed(lambda: banana.find_shortcuts(model, rows.x, rows.x_new))
    (runner.pictures / "suspects").mkdir(parents=True, exist_ok=True)
    for number, suspect in enumerate(suspects):
        print(suspect)
        figure = Figure(figsize=(10, 3.6), layout="constrained")
        suspect.plot(figure).savefig(runner.pictures / "suspects" / f"{case} {number}.png", dpi=80)
    return suspects, {"suspects": len(suspects), "search, in fits": searching / seconds}


class _Images:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.load, self.clean, self.misled = map(functools.cache, (self._load, self._clean, self._misled))

    def _load(self, in_cifar: bool, seed: int) -> tuple[Planted, np.ndarray]:
        return (planted.photographs if in_cifar else planted.digits)(self._runner.data, seed, self._runner.validation)

    def _clean(self, in_cifar: bool, seed: int) -> tuple[Any, float]:
        rows = self.load(in_cifar, seed)[0]
        model = networks.classifier(planted.network("patch" if in_cifar else "decoy"), rows.x, rows.y, seed)
        return model, _accuracy(model, rows)

    def _misled(self, kind: str, right: int, seed: int) -> tuple[Planted, Any, float]:
        rows = planted.images(self.load(kind in planted.IN_CIFAR, seed)[0], kind, right / 100, seed)
        return rows, *timed(lambda: networks.classifier(planted.network(kind), rows.x, rows.y, seed))

    def _cured(self, kind: str, right: int, seed: int, knowledge: Any, unlabeled: np.ndarray) -> dict[str, float]:
        (rows, model, _), clean = self.misled(kind, right, seed), self.clean(kind in planted.IN_CIFAR, seed)[1]
        before = after = _accuracy(model, rows)
        if knowledge is not None:
            cure = PretrainPrior(knowledge, unlabeled)
            after = _accuracy(networks.classifier(planted.network(kind), rows.x, rows.y, seed, cure), rows)
        return {"clean": clean, "before": before, "after": after, "gap closed": (after - before) / (clean - before)}

    def found(self, case: str, seed: int) -> dict[str, float]:
        kind, right = case.split(", ")[0], int(case.split(", ")[1].rstrip("%"))
        rows, model, seconds = self.misled(kind, right, seed)
        suspects, costs = _examine(self._runner, model, rows, seconds, case)
        return {**self._cured(kind, right, seed, suspects[0].knowledge if suspects else None, rows.x_new), **costs}

    def from_examples(self, case: str, seed: int) -> dict[str, float]:
        """The examples have the artefact at its highest level. Here the only further rows are those of training."""
        kind, way = case.split(", ")
        spare, paired = self.load(False, seed)[0].x_new[-60:], way == "5 pairs"
        bare, others = (spare[:5], spare[:5]) if paired else np.split(spare, 2)
        with_it = planted.ARTEFACTS[kind](others, np.full(len(others), 0 if kind == "decoy" else 9))
        knowledge = banana.knowledge.Ignore.from_examples(with_it, bare, paired)
        return self._cured(kind, 100, seed, knowledge, self.misled(kind, 100, seed)[0].x)


def _innocent(new: Any, labels: np.ndarray, seed: int) -> dict[str, Any]:
    """New rows as they are, with one half of the labels four times as common as before, and shifted."""
    rng, take = np.random.default_rng(seed), getattr(new, "iloc", new)
    levels = np.unique(labels)
    favoured = labels > np.median(labels) if len(levels) > 10 else np.isin(labels, rng.permutation(levels)[::2])
    kept = np.flatnonzero(favoured | (rng.random(len(labels)) < 0.25))[: planted.NEW_ROWS]
    found = {"same": take[: planted.NEW_ROWS], "other balance": take[kept]}
    if isinstance(new, pd.DataFrame):
        numbers = new.select_dtypes("float")
        found["shifted"] = new.assign(**(numbers + numbers.std() * rng.choice([-0.5, 0.5], numbers.shape[1])))
    else:
        found["shifted"] = found["same"] + rng.normal(0.2, 0.1, new.shape[1:]).astype("float32")
    return found


def _estimator(rows: Planted, seed: int) -> Any:
    kinds = banana.estimators.BayesianRegressor, banana.estimators.BayesianClassifier
    return kinds[len(np.unique(rows.y)) == 2](random_state=seed).fit(rows.x, rows.y)


def _alarms(runner: Runner, images: _Images, case: str, seed: int) -> dict[str, float]:
    if case in ("digits", "CIFAR-10"):
        (rows, labels), model = images.load(case != "digits", seed), images.clean(case != "digits", seed)[0]
    else:
        rows, labels = planted.table(case, seed, runner.validation)
        model = _estimator(rows, seed)
    news = _innocent(rows.x_new, labels, seed)
    return {name: float(bool(banana.find_shortcuts(model, rows.x, new))) for name, new in news.items()}


def _leak(runner: Runner, case: str, seed: int) -> dict[str, float]:
    rows = planted.leaked(planted.table(case, seed, runner.validation)[0], seed)
    model, seconds = timed(lambda: _estimator(rows, seed))
    suspects, costs = _examine(runner, model, rows, seconds, case)
    return {"the leak is first": float(bool(suspects) and suspects[0].columns == ["leak"]), **costs}


def _words(runner: Runner, case: str, seed: int) -> dict[str, float]:
    def fit(rows: Planted, *callbacks: Any) -> Any:
        (numbers := keras.layers.TextVectorization(2000, output_sequence_length=sentences.TOKENS)).adapt(rows.x)
        stack = [keras.layers.Embedding(2000, 8), keras.layers.GlobalAveragePooling1D(), keras.layers.Dense(2)]
        net = keras.Sequential([keras.Input((sentences.TOKENS,), dtype="int64"), *stack])
        (model := banana.BayesianModel(net, seed=seed, preprocess=numbers)).compile(loss=networks.LOGITS)
        model.fit(rows.x, rows.y, callbacks=[*callbacks, banana.callbacks.DeepEnsemble()], verbose=0)
        return model

    clean, rows = (planted.text(runner.data, seed, runner.validation, right) for right in (None, 1.0))
    model, seconds = timed(lambda: fit(rows))
    suspects, costs = _examine(runner, model, rows, seconds, case)
    cured = fit(rows, PretrainPrior(suspects[0].knowledge, rows.x_new)) if suspects else model
    return {
        "found": float(bool(suspects) and set(suspects[0].knowledge.tokens) == {*planted.WORDS, None}),
        "clean": _accuracy(plain := fit(clean), clean),
        "before": _accuracy(model, rows),
        "after": _accuracy(cured, rows),
        "false alarm": float(bool(banana.find_shortcuts(plain, clean.x, clean.x_new))),
        **costs,
    }


def _cats(runner: Runner, case: str, seed: int) -> dict[str, float]:
    """Only P-ClArC is told which background each new row has."""
    backbone = resnet.resnet18(128)
    few, _, held = scenes.pets(runner.data, runner.validation, 128, seed)
    new = scenes.new_pets(runner.data, runner.validation, 128, seed)

    def worst(chances: np.ndarray) -> float:
        right, groups = (chances > 0.5) == held.y, 2 * held.y + held.place
        return 100 * min(right[groups == group].mean() for group in range(4))

    def fit(*callbacks: Any) -> Any:
        model = banana.BayesianModel(keras.Sequential([backbone, keras.layers.Dense(1)]), seed=seed)
        model.compile(loss=networks.BINARY)
        model.fit(few.images, few.y, callbacks=list(callbacks), verbose=0)
        return model

    model, seconds = timed(fit)
    suspects, costs = _examine(runner, model, Planted(few.images, few.y, new.images, (None, held.y)), seconds, case)
    cured = [fit(PretrainPrior(suspect.knowledge, new.images)) for suspect in suspects[:2]]
    plain, *cures = (worst(each.predict_proba(held.images)[:, 0]) for each in (model, *cured))
    train, unlabeled, test = (backbone.predict(part.images, verbose=0) for part in (few, new, held))
    head = LogisticRegressionCV(class_weight="balanced", scoring="neg_log_loss", max_iter=2000).fit(train, few.y)
    axis = unlabeled[new.place == 1].mean(0) - unlabeled[new.place == 0].mean(0)
    projected = test - np.outer((test - unlabeled.mean(0)) @ axis, axis) / (axis @ axis)
    return {
        "plain fit": plain,
        **dict(zip(("first suspect", "second suspect"), cures, strict=False)),
        "class-balanced head": worst(head.predict_proba(test)[:, 1]),
        "P-ClArC": worst(head.predict_proba(projected)[:, 1]),
        **costs,
    }


def run(runner: Runner) -> None:
    images = _Images(runner)

    def means(name: str, cases: Any, measure: Any) -> pd.DataFrame:
        found = runner.table(
            f"shortcuts_{name}",
            [f"{name}: {case}" for case in cases],
            lambda case, seed: measure(case.partition(": ")[2], seed),
        )
        return found.groupby(level=0, sort=False).mean()

    digits = means("digits", [f"{kind}, {right}%" for kind in _IN_DIGITS for right in _RIGHT], images.found)
    examples = means(
        "examples", [f"{k}, {way}" for k in _IN_DIGITS[1:] for way in ("30 of each", "5 pairs")], images.from_examples
    )
    photographs = means("photographs", ["patch, 100%"], images.found)
    alarms = means("alarms", ["digits", "CIFAR-10", *_TABLES], functools.partial(_alarms, runner, images))
    leaks = means("leaks", _TABLES, functools.partial(_leak, runner))
    words = means("words", ["SST-2"], functools.partial(_words, runner))
    cats = means("cats", ["pets"], functools.partial(_cats, runner))
    if runner.only:
        return
    for name, table, least in (
        ("the digits", digits, 0.85),
        ("CIFAR-10", photographs, 0.7),
        ("30 examples of each", examples.filter(like="each", axis=0), 0.75),
        ("5 pairs", examples.filter(like="pairs", axis=0), 0.9),
    ):
        closed = ((table.after - table.before) / (table.clean - table.before)).min()
        report.verdict(f"{name}: every case closes {least:.0%} of the gap", closed, closed >= least)
    worst, first = cats["first suspect"].iloc[0], leaks["the leak is first"].mean()
    report.verdict("the cats' worst group reaches 66%", worst, worst >= 66)
    report.verdict("the leak is the top suspect in five runs of six", first, first >= 5 / 6)
    behind, rate = (words.clean - words.after).iloc[0], alarms.iloc[:, :3].to_numpy().mean()
    report.verdict("IgnoreTokens comes within a point of clean sentences", behind, behind <= 1)
    report.verdict("at most one run in twenty raises a false alarm", rate, rate <= 0.05)
    slowest = pd.concat([digits, photographs, leaks, words, cats])["search, in fits"].max()
    report.verdict("the search takes less time than the fit", slowest, slowest < 1)
