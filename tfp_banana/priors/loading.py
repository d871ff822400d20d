"""Opens a prior's file."""

from typing import Any

import keras

from tfp_banana.priors.fan_in import FanIn
from tfp_banana.priors.isotropic import Isotropic
from tfp_banana.priors.low_rank import LowRank
from tfp_banana.priors.mixture import Mixture
from tfp_banana.priors.prior import Prior
from tfp_banana.support import files, remote

_CLASSES: dict[str, type[Prior]] = {kind.__name__: kind for kind in (FanIn, Isotropic, LowRank, Mixture)}


def describe(prior: Prior) -> dict[str, Any]:
    """A prior inside a model's file, without its arrays."""
    return {"class": type(prior).__name__, "config": prior.get_config()}


def restore(described: dict[str, Any]) -> Prior:
    if described["class"] not in _CLASSES:
        raise ValueError(f"The model's prior is a {described['class']}, which is none of banana.priors.")
    return _CLASSES[described["class"]].from_config(described["config"])


def load_prior(filepath: files.PathLike) -> Prior:
    """Reads a file that `prior.save` wrote. Nothing in the file is run or imported.

    Raises:
        ValueError: If the file is damaged, holds something else, or has a newer format.
    """
    with remote.downloaded(filepath) as local:
        return _read(local)


def _read(filepath: files.PathLike) -> Prior:
    described: dict[str, Any] = files.read_config(filepath)
    name, config = described.get("class_name"), described["config"]
    if "format_version" in config:
        files.check_version(config["format_version"])
    kind = _CLASSES.get(str(name))
    if kind is None or described.get("registered_name") != keras.saving.get_registered_name(kind):
        raise ValueError(
            f"{filepath} holds a {name}, not a prior. Open a model with load_model, and take its `.prior`."
        )
    try:
        return kind._from_state(config, files.read_arrays(filepath))
    except (KeyError, TypeError, OSError) as error:
        raise ValueError(f"{filepath} is damaged ({error!r}). Copy or save it again.") from error
