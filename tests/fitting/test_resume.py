"""Keras' own callbacks around both phases."""

import keras
import numpy as np
import pandas as pd
import pytest

from tests.helpers import classes, compiled, mlp, pretrain, quick


class Interrupted(keras.callbacks.BackupAndRestore):
    """Stops the run right after its nth backup."""

    def __init__(self, folder, after=None):
        super().__init__(str(folder))
        self.after, self.backups = after, 0

    def _save_model(self):
        super()._save_model()
        self.backups += 1
        if self.backups == self.after:
            raise KeyboardInterrupt


def run(backup, labelled=True):
    x, y = classes()
    model = compiled(mlp())
    callbacks = [quick(), backup, pretrain()] if labelled else [backup, pretrain()]
    model.fit(x, y if labelled else None, batch_size=32, epochs=6, callbacks=callbacks, verbose=0)
    return model.predict_draws(x, "posterior" if labelled else "prior")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    backup = Interrupted(tmp_path_factory.mktemp("backup"))
    return run(backup), backup.backups


@pytest.mark.slow
@pytest.mark.parametrize("after", [4, 15, 24], ids=["pretraining", "burn-in", "sampling"])
def test_backup_and_restore_resumes_to_the_same_draws(after, unbroken, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(Interrupted(tmp_path, after))
    resumed = Interrupted(tmp_path)
    np.testing.assert_array_equal(run(resumed), unbroken[0])
    assert resumed.backups == unbroken[1] - after


@pytest.mark.slow
def test_backup_and_restore_resumes_a_prior_alone(tmp_path):
    expected = run(Interrupted(tmp_path / "a"), labelled=False)
    with pytest.raises(KeyboardInterrupt):
        run(Interrupted(tmp_path / "b", 3), labelled=False)
    resumed = Interrupted(tmp_path / "b")
    np.testing.assert_array_equal(run(resumed, labelled=False), expected)
    assert resumed.backups == 8


@pytest.mark.every_case
def test_history_progress_and_stock_callbacks(tmp_path, capsys):
    (x, y), validation = classes(), classes(seed=1)
    model = compiled(mlp(), metrics=["accuracy"])
    callbacks = [
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", save_best_only=True),
        keras.callbacks.EarlyStopping("val_loss", min_delta=10, patience=3, restore_best_weights=True),
        pretrain(),
        quick(),
    ]
    history = model.fit(x, y, epochs=20, steps_per_epoch=40, validation_data=validation, callbacks=callbacks)
    table = pd.DataFrame(history.history)
    assert len(table) == len(pd.read_csv(tmp_path / "log.csv")) == 4
    np.testing.assert_allclose(table.loss, table.likelihood + table.prior + table.knowledge)
    assert table.val_accuracy.min() > 0.8 and table.accuracy.min() > 0.8
    assert len(history.pretraining["knowledge"]) == 10 and min(history.pretraining["prior"]) > 0
    printed = capsys.readouterr().out
    assert all(title in printed for title in ("Learning the prior", "Burning in", "Sampling", "Epoch 4/20"))
    assert model.evaluate(*validation, verbose=0)[0] == pytest.approx(table.val_loss[0])
    best = keras.models.load_model(tmp_path / "best.keras")
    assert best.evaluate(*validation, verbose=0)[0] == pytest.approx(table.val_loss.min())


@pytest.mark.every_case
def test_draws_so_far_are_usable_after_an_interrupt():
    def stop(epoch, logs):
        if epoch == 2:
            raise KeyboardInterrupt

    x, y = classes()
    model = compiled(mlp())
    with pytest.raises(KeyboardInterrupt):
        callbacks = [quick(thin=10), keras.callbacks.LambdaCallback(on_epoch_end=stop)]
        model.fit(x, y, epochs=9, steps_per_epoch=20, callbacks=callbacks, verbose=0)
    assert model.predict_draws(x).shape == (12, 120, 3)
