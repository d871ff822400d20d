"""Everything that a model has learned, apart from Keras, and its form in a file."""

import dataclasses
import random
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_banana import likelihoods
from tfp_banana.data.inputs import Encoder, Schema
from tfp_banana.data.tables import Table
from tfp_banana.inference.phase import Progress
from tfp_banana.network.devices import Replicas
from tfp_banana.network.network import Network, call_layer
from tfp_banana.prediction.heads import TargetMap
from tfp_banana.prediction.predictor import Predictor, build_encoder, placeholders
from tfp_banana.priors import Prior, compatibility, record, units
from tfp_banana.priors.loading import CLASSES
from tfp_banana.support import checks, files, randomness

_CALIBRATION_ROWS, _CALIBRATION_DRAWS = 512, 8


def read_seed(seed: int | None, replicas: Replicas | None) -> int:
    """The user's seed; or a random one, which all workers share."""
    if seed is not None:
        return checks.count("seed", seed, 0)
    chosen = str(random.randrange(2**31)).encode()
    return int(chosen if replicas is None else replicas.from_chief(chosen))


def read_names(inputs: Sequence[str] | None) -> list[str] | None:
    names = None if inputs is None else [inputs] if isinstance(inputs, str) else [str(name) for name in inputs]
    if names is not None and not 0 < len(set(names)) == len(names):
        raise ValueError(f"`inputs` must name each column once. Received: inputs={names}")
    return names


def describe_prior(prior: Prior) -> dict[str, Any]:
    return {"class": type(prior).__name__, "config": prior.get_config()}


def restore_prior(described: dict[str, Any]) -> Prior:
    return CLASSES[described["class"]].from_config(described["config"])


class State:
    """The state of one `BayesianModel`.

    Attributes:
        given: The prior that the user passed, which is never changed.
        base: Its copy for this network, from which pretraining starts.
        prior: The prior in force: `base`, or what pretraining learned.
        network: None until the user's network is built.
        predictor: None until the model has seen data.
        run: Plain data about the last `fit`: its method, its batch size and the step that it began at.
        compiled: Graphs and terms, kept from one call to the next.
        owns_net: Whether the network came from a file or a clone, so that writing to it harms no one.
    """

    def __init__(
        self, net: Any, prior: Prior, seed: int, names: Sequence[str] | None, preprocess: Any, target: Any
    ) -> None:
        self.net, self.seed, self.names, self.preprocess, self.target = net, seed, names, preprocess, target
        self.given = self.base = self.prior = prior
        self.loss: Any = None
        self.optimizer: Any = None
        self.network: Network | None = None
        self.predictor: Predictor | None = None
        self.pretraining: Progress | None = None
        self.inference: Progress | None = None
        self.run: dict[str, Any] = {}
        self.settled = self.restored = self.owns_net = False
        self.compiled: dict[str, Any] = {}

    def attach_network(self) -> Network:
        if self.network is None:
            network = Network(self.net)
            if not network.size:
                raise ValueError("The network has no trainable weights to make random. Unfreeze a layer.")
            self._take_fixed_state(network)
            self.base = self.prior = self.given._tied_to(network)
            record.write_network(self.prior, network)
            self.network = network
        return self.network

    def _take_fixed_state(self, network: Network) -> None:
        network.copy_fixed_state()
        compatibility.check_network(self.given, network)
        compatibility.adopt_statistics(self.given, network)

    def build(self, table: Table) -> Predictor:
        """The predictor, made from the first data that the model sees."""
        if self.network is not None and self.network.fixed and not self.settled:
            self._take_fixed_state(self.network)  # Before any row goes through a frozen backbone.
        if self.predictor is None:
            present = table.columns if table.kind == "named" else {}
            names = compatibility.choose_columns(self.given, self.names, present) if present else self.names
            preprocess = compatibility.choose_preprocess(self.given, self.preprocess, present)
            encoder = build_encoder(self.net, preprocess, names, table)
            compatibility.check_inputs(self.given, encoder.schema)
            predictor = Predictor(self.attach_network(), encoder, encoder.features(table.take(slice(2))))
            stored = record.targets(self.given) or [None] * len(predictor.heads)
            for head, likelihood, target in zip(predictor.heads, predictor.losses(self.loss), stored, strict=True):
                head.likelihood, head.target = likelihood, self._target(target)
            self.predictor, self.preprocess = predictor, preprocess
            self.write_record()
        return self.predictor

    def _target(self, stored: TargetMap | None) -> TargetMap | None:
        own = TargetMap.given(self.target)
        if stored is None or not self.given._informative:
            return own
        if stored.log != (self.target == "log") or (own is not None and not own.close_to(stored)):
            raise ValueError(
                f"The prior was learned with the target map {stored}, and the model has target={self.target!r}. "
                f"Pass target={'log' if stored.log else 'standardize'!r}, which takes the prior's map."
            )
        return stored

    def set_loss(self, loss: Any) -> None:
        if self.predictor is not None:
            heads, fresh = self.predictor.heads, self.predictor.losses(loss)
            before = [likelihoods.describe(head.likelihood) for head in heads]
            if before != [likelihoods.describe(likelihood) for likelihood in fresh]:
                if self.inference is not None and not all(d and d["class"] == "FromLoss" for d in before):
                    checks.warn("The likelihood changed, so the posterior is dropped. Fit again.")
                    self.inference = None
                self.compiled.clear()
            if any(isinstance(likelihood, likelihoods.FromLoss) for likelihood in fresh):
                self.compiled.clear()  # Its description does not tell one function from another.
            for head, likelihood in zip(heads, fresh, strict=True):
                head.likelihood = likelihood
            self.write_record()
        self.loss = loss

    def settle(self, table: Table) -> None:
        """Fixes the network's non-trainable state for good, before anything is learned."""
        assert self.network is not None and self.predictor is not None
        if self.settled:
            return
        self._take_fixed_state(self.network)
        rng = randomness.generator(self.seed, "calibration")
        sample = table.take(rng.permutation(len(table))[:_CALIBRATION_ROWS])
        if self.network.untrained_statistics():
            features = tf.nest.map_structure(tf.constant, self.predictor.encoder.features(sample, cached=False))
            self.network.calibrate(self.base._draw(rng, _CALIBRATION_DRAWS), features)
        self.base._record.setdefault("ranges", units.ranges(self.predictor.encoder.raw(sample)))

    def fingerprint(self) -> str:
        """A hash of what compiled code and further terms take as given, besides the prior and their rows."""
        heads = [{**head.describe(), "noise_unit": None} for head in self.predictor.heads] if self.predictor else []
        return randomness.digest(self.seed, heads, self.network and self.network.fixed_state())

    def check_units(self, table: Table) -> None:
        assert self.predictor is not None
        units.check(self.given, self.predictor.encoder, table)

    def write_record(self) -> None:
        assert self.predictor is not None
        record.write(self.prior, self.predictor)

    def to_arrays(self, with_prior: bool) -> dict[str, np.ndarray]:
        """The state as named arrays. In a file, Keras itself stores the arrays of the prior in force."""
        meta: dict[str, Any] = {
            "format_version": files.FORMAT_VERSION,
            "seed": self.seed,
            "run": self.run,
            "settled": self.settled,
            "prior": describe_prior(self.prior),
            "base": None if self.base is self.prior else describe_prior(self.base),
        }
        groups: dict[str, Mapping[str, Any]] = {
            "prior": self.prior._state() if with_prior else {},
            "base": self.base._state() if meta["base"] else {},
        }
        if self.network is not None:
            meta["network"] = {"random": self.network.random, "shapes": self.network.architecture()["shapes"]}
            groups["fixed"] = {str(i): value for i, value in enumerate(self.network.fixed_state())}
        if self.predictor is not None:
            meta["schema"] = dataclasses.asdict(self.predictor.encoder.schema)
            meta["features"] = self.predictor.input_spec
            meta["heads"] = [head.describe() for head in self.predictor.heads]
        for name in ("pretraining", "inference"):
            if (progress := getattr(self, name)) is not None:
                meta[name] = {"key": progress.key, "values": progress.values}
                groups[name] = progress.arrays
        arrays = {f"{group}.{key}": value for group, found in groups.items() for key, value in found.items()}
        return {"meta": files.to_bytes(meta), **arrays}

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        if "meta" not in arrays:
            raise ValueError("These weights are not those of a BayesianModel.")
        meta = files.from_bytes(arrays["meta"])
        files.check_version(meta["format_version"])

        def group(name: str) -> dict[str, np.ndarray]:
            return {key.partition(".")[2]: arrays[key] for key in arrays if key.startswith(f"{name}.")}

        def compiled_for() -> Any:
            return self.predictor, self.fingerprint(), randomness.digest(self.base._state())

        before = compiled_for() if self.compiled else None
        if "network" in meta:
            self._load_network(meta, group("fixed"))
        self.base = self.prior = restore_prior(meta["prior"])
        if group("prior"):
            self.prior._load(group("prior"))
        if meta["base"]:
            self.base = restore_prior(meta["base"])
            self.base._load(group("base"))
        self.prior.__dict__["_predictor"] = self.predictor
        if self.given._pending:
            self.given = self.base
        for name in ("pretraining", "inference"):
            setattr(self, name, Progress(**meta[name], arrays=group(name)) if name in meta else None)
        self.seed, self.run, self.settled, self.restored = meta["seed"], meta["run"], meta["settled"], True
        self.compiled.pop("inference", None)
        if self.compiled and before != compiled_for():
            self.compiled.clear()

    def _load_network(self, meta: dict[str, Any], fixed: dict[str, np.ndarray]) -> None:
        features = placeholders(meta["features"]) if "features" in meta else None
        if features is not None and self.predictor is None:
            call_layer(self.net, features)
        drawn, shapes = meta["network"]["random"], meta["network"]["shapes"]
        actual = [list(variable.shape) for variable in self.net.weights]
        if len(actual) != len(drawn) + len(fixed) or [actual[i] for i in drawn] != shapes:
            raise ValueError(
                f"The weights are for a network with trainable shapes {shapes}, and this one has the shapes "
                f"{actual}. Wrap the same architecture."
            )
        if self.network is None or self.network.random != drawn:
            self.network, self.predictor = Network(self.net, drawn), None
        self.network.set_fixed_state([fixed[str(i)] for i in range(len(fixed))])
        if self.owns_net:
            self.network.write_fixed_state()
        if features is not None:
            if self.predictor is None:
                schema = Schema.from_config(meta["schema"])
                if schema.kind == "named" and not self.owns_net:
                    self.preprocess = compatibility.choose_preprocess(self.given, self.preprocess, schema.names)
                encoder = Encoder(schema, self.preprocess, self.net)
                self.predictor = Predictor(self.network, encoder, features)
            compiled = self.predictor.losses(self.loss)
            for head, described, current in zip(self.predictor.heads, meta["heads"], compiled, strict=True):
                head.restore(described)
                if isinstance(current, likelihoods.FromLoss) or head.likelihood is None:
                    head.likelihood = current  # A function may not have survived the file.
