"""A shortcut planted in real digits, and a prior that ignores it: `python -m tfp_banana.demo [folder]`."""

import argparse
from pathlib import Path

import keras
import numpy as np
import sklearn.datasets
from matplotlib.figure import Figure

import tfp_banana as banana
from tfp_banana.datasets.decoy import Decoy, plant
from tfp_banana.support import files

_SIDE, _PATCH, _LABELS, _TEST_ROWS = 16, 4, 300, 600


def digits() -> Decoy:
    """scikit-learn's 8×8 digits, in a blank frame that has the decoy in one corner."""
    images, labels = sklearn.datasets.load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    framed = np.pad(images[order].reshape(-1, 8, 8) / 16, [(0, 0), (_PATCH, _PATCH), (_PATCH, _PATCH)])
    test, train = zip(np.split(framed, [_TEST_ROWS]), np.split(labels[order], [_TEST_ROWS]), strict=True)
    return plant(train, test, _PATCH, seed=0)


def fit(data: Decoy, callbacks: list[keras.callbacks.Callback]) -> banana.BayesianModel:
    net = keras.Sequential([keras.Input((_SIDE**2,)), keras.layers.Dense(32, "relu"), keras.layers.Dense(10)])
    model = banana.BayesianModel(net, seed=0)
    model.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    model.fit(data.x_train[:_LABELS], data.y_train[:_LABELS], callbacks=callbacks, verbose=0)
    return model


def main(arguments: list[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", default="demo_output", type=Path, help="where the results go")
    folder = parser.parse_args(arguments).folder
    folder.mkdir(parents=True, exist_ok=True)
    data = digits()
    print(f"{_LABELS} labelled digits. A corner's shade gives the label away in training, and is random at test.")
    knowledge = banana.callbacks.PretrainPrior(banana.knowledge.Ignore(data.corners), data.x_train)

    figure = Figure(figsize=(10, 4.1), layout="constrained")
    first, *panels = figure.subplots(1, 3, subplot_kw={"xticks": [], "yticks": []})
    first.imshow(data.x_train[1].reshape(_SIDE, _SIDE), cmap="gray")
    first.set_title("A training image\nwith its decoy")
    accuracies = {}
    for panel, (name, callbacks) in zip(
        panels, {"Plain prior": [], "Ignoring the corners": [knowledge]}.items(), strict=True
    ):
        model = fit(data, list(callbacks))
        accuracies[name] = model.evaluate(data.x_test, data.y_test, verbose=0)[1]
        print(f"{name}: test accuracy {accuracies[name]:.1%}", flush=True)
        banana.plots.saliency(model, data.x_test, (_SIDE, _SIDE), panel)
        panel.set_title(f"{name}: {accuracies[name]:.1%}\nsaliency (brighter is more)")

    with files.replacing(folder / "saliency.png") as scratch:
        figure.savefig(scratch, dpi=110)
    model.export(folder / "saved_model")
    print(f"Wrote {folder / 'saliency.png'} and the SavedModel {folder / 'saved_model'}")
    return accuracies


if __name__ == "__main__":
    main()
