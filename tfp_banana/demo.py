"""Finds a shortcut that was planted in real digits, and removes it: `python -m tfp_banana.demo [folder]`."""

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


def _save(figure: Figure, path: Path) -> None:
    with files.replacing(path) as scratch:
        figure.savefig(scratch, dpi=110)


def main(arguments: list[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", default="demo_output", type=Path, help="where the results go")
    folder = parser.parse_args(arguments).folder
    folder.mkdir(parents=True, exist_ok=True)
    data = digits()
    print(f"1. Train on {_LABELS} digits. They hide a shortcut, which is of no use on the test images.", flush=True)
    plain = fit(data, [])
    print(f"   The test accuracy is {(before := plain.evaluate(data.x_test, data.y_test, verbose=0)[1]):.1%}.")

    print("2. Find it, from the test images without their labels.", flush=True)
    suspect = banana.find_shortcuts(plain, data.x_train, data.x_test)[0]
    print(f"   {suspect}")

    print(f"3. Look at it, in {folder / 'suspect.png'}.")
    suspect.plot(figure := Figure(figsize=(10, 3.4), layout="constrained"))
    _save(figure, folder / "suspect.png")

    print("4. Remove it.", flush=True)
    model = fit(data, [banana.callbacks.PretrainPrior(suspect.knowledge, data.x_train)])
    print(f"   The test accuracy is {(after := model.evaluate(data.x_test, data.y_test, verbose=0)[1]):.1%}.")

    print("5. Audit both models: do they ignore it?", flush=True)
    figure, accuracies = Figure(figsize=(7, 4.1), layout="constrained"), {"Before": before, "After": after}
    for panel, (name, accuracy), each in zip(figure.subplots(1, 2), accuracies.items(), (plain, model), strict=True):
        print(f"   {name}: the knowledge {banana.audit(each, suspect.knowledge, data.x_test, draws=8).verdict[0]}.")
        banana.plots.saliency(each, data.x_test, (_SIDE, _SIDE), panel)
        panel.set_title(f"{name}: {accuracy:.1%}\nsaliency (brighter is more)")
    _save(figure, folder / "saliency.png")
    model.export(folder / "saved_model")
    print(f"Wrote {folder / 'saliency.png'} and the SavedModel {folder / 'saved_model'}")
    return accuracies


if __name__ == "__main__":
    main()
