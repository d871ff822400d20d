"""A mixture of Gaussian priors."""

import collections
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from tensorflow_probability import distributions as tfd

from tfp_banana.gaussian import distribution as gaussian
from tfp_banana.network.network import Network
from tfp_banana.priors import compatibility
from tfp_banana.priors.fan_in import FanIn
from tfp_banana.priors.isotropic import Isotropic
from tfp_banana.priors.low_rank import LowRank
from tfp_banana.priors.prior import Prior
from tfp_banana.priors.records import Record
from tfp_banana.support import checks

_UNSIZED: dict[str, type[Prior]] = {kind.__name__: kind for kind in (FanIn, Isotropic)}


@keras.saving.register_keras_serializable("tfp_banana")
class Mixture(Prior):
    """Gaussian priors for one network, each as probable as the others until there are labels.

    Inference runs on each component. Its share of the draws then grows with how well it predicts labels that are left
    out, and `model.component_weights` gives those shares.

    Args:
        components: Priors for the same network, inputs and target map. A mixture among them adds each of its
            own. BatchNormalization statistics are those of the first that has any.
        weighted: False pools the draws evenly, as in "Bayesian Neural Networks with Domain Knowledge Priors".

    Examples:
        >>> prior = Mixture([load_prior("hospital_a.keras"), load_prior("hospital_b.keras")])
    """

    is_informative = True

    def __init__(self, components: Sequence[Prior], weighted: bool = True, **kwargs: Any) -> None:
        given = list(components) if isinstance(components, Sequence) else []
        if not given or not all(isinstance(part, Prior) for part in given):
            raise TypeError(f"`components` must be a list of one or more priors. Received: {components!r:.80}")
        super().__init__(**{"dtype": given[0].dtype, **kwargs})
        self.is_weighted = bool(weighted)
        parts = [gaussian_part for part in given for gaussian_part in part.gaussians()]
        self.__dict__["_waiting"] = collections.UserList(parts)  # Keras would save the layers in a plain list.
        self._inherit(given)
        if all(part._parameters for part in parts):
            self._stack(parts)

    def _inherit(self, parts: list[Prior]) -> None:
        records = sorted((part.record for part in parts if part.record != Record()), key=lambda r: r.ranges is None)
        if not records:
            return
        for other in records[1:]:
            compatibility.check_alike(records[0], other)
        self.record = records[0].inherited()
        self.record.knowledge = list({str(entry): entry for part in parts for entry in part.record.knowledge}.values())
        self.record.start_spread = min(part.start_spread for part in parts)
        self.record.learns_scales = self.record.scale_free = None

    def _stack(self, parts: Sequence[Prior]) -> None:
        """Stores the components along a first axis. Empty columns with a stretch of 1 even out their ranks."""
        locs, scales, bases, stretches = zip(*(part.arrays() for part in parts), strict=True)
        if len(sizes := {len(loc) for loc in locs}) > 1:
            raise ValueError(f"The components cover {sorted(sizes)} weights. Move them to one with PriorTransfer.")
        rank = max(map(len, stretches))
        size = 8 * len(parts) * len(locs[0]) * (rank + 2)
        checks.within_memory(f"A mixture of {len(parts)} priors of rank {rank}", size, "Mix fewer, or lower the rank.")
        basis = [np.pad(part, [(0, 0), (0, rank - part.shape[1])]) for part in bases]
        stretch = [np.pad(part, (0, rank - len(part)), constant_values=1) for part in stretches]
        self._assign(*map(np.stack, (locs, scales, basis, stretch)))
        self.__dict__["_waiting"] = collections.UserList()

    @staticmethod
    def _unstack(*arrays: np.ndarray) -> list[tuple[np.ndarray, ...]]:
        parts = zip(*arrays, strict=True)
        return [(loc, scale, basis[:, basis.any(0)], stretch[basis.any(0)]) for loc, scale, basis, stretch in parts]

    @classmethod
    def _checked(cls, loc: Any, scale: Any, basis: Any, stretch: Any) -> tuple[np.ndarray, ...]:
        arrays = tuple(np.asarray(part, np.float64) for part in (loc, scale, basis, stretch))
        (count, *size), rank = arrays[0].shape or (0,), arrays[3].shape[-1:]
        shapes = [(count, *size), (count, *size), (count, *size, *rank), (count, *rank)]
        if not count or [part.shape for part in arrays] != shapes:
            raise ValueError("The mixture's arrays do not fit together. Its file is damaged; save it again.")
        for part in cls._unstack(*arrays):
            Prior._checked(*part)
        if not (np.isfinite(arrays[3]) & (arrays[3] > 0)).all():
            raise ValueError("The mixture's `stretch` must be positive. Its file is damaged; save it again.")
        return arrays

    @property
    def components(self) -> Sequence[Prior]:
        """The Gaussians. Once the mixture has a size, each is a `LowRank` copy."""
        if self._waiting:
            return collections.UserList(self._waiting)
        parts = [LowRank(*arrays, dtype=self.dtype) for arrays in self._unstack(*self.arrays())]
        for part in parts:
            part.record = self.record.inherited()
        return collections.UserList(parts)

    @property
    def distribution(self) -> tfd.Distribution:
        """The prior as a TFP distribution."""
        self._require()
        parts = [part.distribution for part in self.components]
        return tfd.Mixture(tfd.Categorical(np.zeros(len(parts), self.dtype)), parts)

    def with_learned_scales(self, learn: bool = True) -> Self:
        """Refused: a mixture keeps the scales of its components."""
        if learn:
            raise ValueError("A Mixture cannot learn its scales. Use one of its `components`.")
        return self

    def gaussians(self) -> Sequence[Prior]:
        return self.components

    @property
    def num_components(self) -> int:
        return int(self._require()[0].shape[0])

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """The components take turns, so that any few draws represent them evenly."""
        size = self._require()[0].shape[1]
        checks.within_memory(f"{count:,} draws of {size:,} weights", 4 * count * size, "Ask for fewer.")
        draws = np.empty((count, size), self.dtype)
        turns = (rng.integers(self.num_components) + np.arange(count)) % self.num_components
        for k in np.unique(turns):
            component = (variable.value[k] for variable in self._require())
            draws[turns == k] = self._draw_from(rng, int(np.sum(turns == k)), *component)
        return draws

    def tied_to(self, network: Network) -> Self:
        if not self._waiting:
            return super().tied_to(network)
        prior = type(self)([part.tied_to(network) for part in self._waiting], self.is_weighted, name=self.name)
        prior.record.start_spread = min(part.start_spread for part in self._waiting)
        return prior

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        return {**config, "has_weights": config["has_weights"] or any(part._parameters for part in self._waiting)}

    def _arguments(self) -> dict[str, Any]:
        unsized = [] if any(part._parameters for part in self._waiting) else self._waiting
        return {
            "components": [[type(part).__name__, part._arguments()] for part in unsized],
            "weighted": self.is_weighted,
        }

    @classmethod
    def _blank(cls, arguments: dict[str, Any], **kwargs: Any) -> Self:
        prior = cls.__new__(cls)
        Prior.__init__(prior, **kwargs)
        prior.is_weighted = arguments.get("weighted", False)  # A file from before this choice was pooled evenly.
        parts = [_UNSIZED[name](**settings) for name, settings in arguments["components"]]
        prior.__dict__["_waiting"] = collections.UserList(parts)
        return prior


def prior_of(normals: Sequence[gaussian.LowRankNormal], weighted: bool = True) -> Prior:
    """The prior that a family's result stands for."""
    parts = [LowRank(*gaussian.arrays(normal), dtype=normal.dtype.name) for normal in normals]
    return Mixture(parts, weighted) if len(parts) > 1 else parts[0]
