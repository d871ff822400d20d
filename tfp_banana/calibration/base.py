"""What the corrections from held-out labels share: a file, and an export."""

from typing import Any, Self

from tfp_banana.model import BayesianModel
from tfp_banana.network.devices import unscoped
from tfp_banana.prediction import serving
from tfp_banana.support import files


class HeldOut:
    """A model, and some plain data that was found from held-out labels."""

    _name: str
    _model: BayesianModel
    _level = 0.9

    @property
    def model(self) -> BayesianModel:
        """The model that it corrects."""
        return self._model

    def save(self, filepath: files.PathLike, overwrite: bool = True) -> None:
        """Writes it with its model to one `.keras` file, atomically. `calibration.load` reads that."""
        self._model._save(filepath, overwrite, {"class": self._name, "config": self._config()})

    @unscoped()
    def export(self, filepath: files.PathLike) -> None:
        """Writes the model's SavedModel with the corrected outputs, from all the draws."""
        fitted = self._model._fitted()
        serving.export(fitted.predictive, fitted.pooled(), filepath, self._level, self._amendment())

    def _config(self) -> dict[str, Any]:
        raise NotImplementedError

    def _restore(self, config: dict[str, Any]) -> None:
        raise NotImplementedError

    def _amendment(self) -> serving.Amendment:
        raise NotImplementedError

    @classmethod
    def _from_config(cls, model: BayesianModel, config: dict[str, Any]) -> Self:
        found = cls.__new__(cls)
        found._model = model
        found._restore(config)
        return found
