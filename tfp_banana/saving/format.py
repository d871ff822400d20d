"""The form of a model's state in a file."""

import dataclasses
import functools
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfp_banana.data.categories import vocabularies
from tfp_banana.data.groups import Grouping
from tfp_banana.data.inputs import Schema
from tfp_banana.fitting.state import Cache, ModelState
from tfp_banana.likelihoods import FromLoss, catalogue
from tfp_banana.likelihoods.base import UNSET
from tfp_banana.network.network import call_layer, layers_of
from tfp_banana.prediction.heads import Head
from tfp_banana.prediction.parameters import Parameter
from tfp_banana.prediction.predictor import placeholders
from tfp_banana.priors import compatibility, loading
from tfp_banana.saving import file_checks, old_versions
from tfp_banana.support import checks, files, randomness, stored

_FIT = ("request", "posterior", "checkpoint", "pretraining")


def to_arrays(state: ModelState, with_prior: bool) -> dict[str, np.ndarray]:
    """The state as named arrays. In a file, Keras itself stores the arrays of the prior in force."""
    meta: dict[str, Any] = {
        "format_version": files.FORMAT_VERSION,
        "seed": state.spec.seed,
        "is_trained": state.spec.is_trained,
        "settled": state.settled,
        "prior": loading.describe(state.prior),
        "base": None if state.base is state.prior else loading.describe(state.base),
    }
    groups: dict[str, Mapping[str, Any]] = {
        "prior": state.prior._state() if with_prior else {},
        "base": state.base._state() if meta["base"] else {},
    }
    if state.network is not None:
        meta["network"] = {"random": state.network.random, "shapes": state.network.architecture()[0]}
        meta["network"]["steps"] = state.network.steps()
        adapted = (pair for pair in enumerate(layers_of(state.spec.net)) if getattr(pair[1], "lora_enabled", False))
        meta["network"]["lora"] = [[i, layer.lora_rank, layer.lora_alpha] for i, layer in adapted]
        groups["fixed"] = {str(i): value for i, value in enumerate(state.network.fixed_state())}
    if state.predictor is not None:
        meta["schema"] = dataclasses.asdict(state.predictor.encoder.schema)
        meta["vocabularies"] = vocabularies(state.spec.preprocess)
        meta["features"] = state.predictor.input_spec
        meta["heads"] = [head.describe() for head in state.predictor.heads]
        meta["constants"] = [vars(parameter) for parameter in state.predictor.parameters]
        meta["groupings"] = list(map(dataclasses.asdict, state.spec.groupings))
    of_fit: dict[str, np.ndarray] = {}
    meta.update({name: stored.encode(getattr(state, name), of_fit) for name in _FIT})
    groups["fit"] = of_fit
    arrays = {f"{group}.{key}": value for group, members in groups.items() for key, value in members.items()}
    meta["checksums"] = {key: _checksum(value) for key, value in arrays.items()}
    return {"meta": files.to_bytes(meta), **arrays}


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(array).data)


def _meta(arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    if "meta" not in arrays:
        raise ValueError("These weights are not those of a BayesianModel.")
    meta = files.from_bytes(arrays["meta"])
    files.check_version(meta["format_version"])
    # Keras itself writes the files of a plain model, and of one that has a BayesianModel as a layer.
    for key, checksum in meta.get("checksums", {}).items():
        if key not in arrays or _checksum(arrays[key]) != checksum:
            raise ValueError(f"The weights are damaged: {key!r} fails its checksum. Copy or save them again.")
    return meta


def _group(arrays: Mapping[str, np.ndarray], name: str) -> dict[str, np.ndarray]:
    return {key.partition(".")[2]: arrays[key] for key in arrays if key.startswith(f"{name}.")}


def load_fit(state: ModelState, arrays: Mapping[str, np.ndarray]) -> None:
    """Only what the last `fit` asked for, what it has learned, and how far it has come."""
    meta, of_fit = _meta(arrays), _group(arrays, "fit")
    if meta["format_version"] < 5:
        request, checkpoint, pretraining = old_versions.request_before_5(meta), None, None
        posterior = old_versions.posterior_before_5(meta, arrays)
    else:
        request, posterior, checkpoint, pretraining = (stored.decode(meta[name], of_fit) for name in _FIT)
    state.respecify(seed=meta["seed"], is_trained=meta.get("is_trained", False))
    state.request, state.pretraining = request, pretraining
    state.commit(checkpoint, posterior)


def load(state: ModelState, arrays: Mapping[str, np.ndarray]) -> None:
    meta, group = _meta(arrays), functools.partial(_group, arrays)

    def compiled_for() -> object:
        return state.predictor, state.digest(), randomness.digest(state.base._state())

    layers = layers_of(state.spec.net)
    for i, rank, alpha in meta.get("network", {}).get("lora", []) if state.spec.owns_net else []:
        if not layers[i].lora_enabled:  # The configuration of a keras-hub model leaves it out.
            layers[i].enable_lora(rank, alpha)
    file_checks.check_compatible(state, meta)
    before = compiled_for() if state.cache != Cache() else None
    if "network" in meta:
        _load_network(state, meta, group("fixed"))
    state.base = state.prior = loading.restore(meta["prior"])
    if group("prior"):
        state.prior._load(group("prior"))
    if meta["base"]:
        state.base = loading.restore(meta["base"])
        state.base._load(group("base"))
    state.prior.record.predictor = state.predictor
    if state.given._pending:
        state.given = state.base
    load_fit(state, arrays)
    state.settled = meta["settled"]
    if before and before != compiled_for():
        state.cache = Cache()


def _load_network(state: ModelState, meta: dict[str, Any], fixed: dict[str, np.ndarray]) -> None:
    features = placeholders(meta["features"]) if "features" in meta else None
    if features is not None and state.predictor is None:
        call_layer(state.spec.net, features)
    if len((network := file_checks.network_for(state, meta)).fixed) != len(fixed):
        raise file_checks.other_shapes(state, meta)
    if network is not state.network:
        state.network, state.predictor = network, None
    if file_checks.is_foreign(state) and "schema" in meta:
        file_checks.take_inputs(state, meta)
    state.network.set_fixed_state([fixed[str(i)] for i in range(len(fixed))])
    if state.spec.owns_net:
        state.network.write_fixed_state()
    if features is not None:
        state.respecify(parameters=[Parameter(**fields) for fields in meta.get("constants", [])])
        state.respecify(groupings=[Grouping(**fields) for fields in meta.get("groupings", [])])
        if state.predictor is None:
            schema = Schema.from_config(meta["schema"])
            if schema.kind == "named" and not state.spec.owns_net and state.spec.preprocess is None:
                state.respecify(preprocess=compatibility.choose_preprocess(state.given, None, schema.names))
            state.predictor = state.spec.build(schema, features, state.network)
        state.predictor.encoder.adapted_as = None  # The weights of `preprocess` are yet to be loaded.
        state.predictor.parameters = list(state.spec.parameters)
        state.predictor.encoder.groupings = state.spec.groupings
        compiled = state.predictor.losses(state.spec.loss)
        for head, described, current in zip(state.predictor.heads, meta["heads"], compiled, strict=True):
            head.restore(described)
            if _serves(dataclasses.replace(head, likelihood=current), head):
                head.likelihood = current
            elif current is not UNSET and file_checks.is_foreign(state):
                checks.warn(
                    f"The weights were fitted under {head.likelihood}, which the model now has in place of {current}. "
                    "To change that, call `compile` and fit again."
                )
            if described.get("unknowns") not in (None, head.describe()["unknowns"]):
                raise ValueError(
                    f"The draws are for the unknowns {described['unknowns']}, and {head.likelihood} now has others. "
                    "Load them with the likelihood that they were fitted with."
                )


def _serves(compiled: Head, loaded: Head) -> bool:
    """Whether the likelihood that the model was compiled with stands for the file's, which may lack its code."""
    if loaded.likelihood is UNSET:
        return True
    if isinstance(compiled.likelihood, catalogue.Missing) or not compiled.takes_place_of(loaded):
        return False
    lacking = isinstance(loaded.likelihood, catalogue.Missing | FromLoss)
    return lacking or catalogue.describe(compiled.likelihood) == catalogue.describe(loaded.likelihood)
