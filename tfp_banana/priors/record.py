"""What a prior remembers of the network that it is for, and the check against another."""

import dataclasses
import json
import warnings
from typing import Any

import keras
import numpy as np

from tfp_banana import randomness
from tfp_banana.heads import TargetMap
from tfp_banana.inputs import Encoder, Schema
from tfp_banana.network import Block, Network, call_layer, layers_of, refresh
from tfp_banana.predictor import Predictor
from tfp_banana.priors.prior import Prior

_MAX_STORED_VALUES = 2**16
"""Fixed state beyond this size is recorded as a hash, except for normalisation statistics."""

_TRANSFER = "A prior belongs to one architecture. Learn one for this network, or move it with PriorTransfer."


def _is_statistic(block: Block) -> bool:
    return block.variable.name in ("moving_mean", "moving_variance") or isinstance(
        block.layer, keras.layers.Normalization
    )


def _frozen_hash(network: Network) -> str:
    pairs = zip(network.fixed_blocks, network.fixed_state(), strict=True)
    return randomness.digest([value for block, value in pairs if not _is_statistic(block)])


def _is_plain(node: Any) -> bool:
    """Whether a layer's definition names only stock classes and functions, and holds no code."""
    if isinstance(node, list):
        return all(map(_is_plain, node))
    if not isinstance(node, dict):
        return True
    module, name = node.get("module"), node.get("class_name")
    if name in ("__lambda__", "Lambda", "TFSMLayer", "TorchModuleWrapper", "function"):
        return False
    if isinstance(node.get("vocabulary"), str):  # The path of a file.
        return False
    if "module" in node:
        stock = module in ("keras", "keras.layers", "keras.initializers", "keras.regularizers")
        stock |= module in ("keras.constraints", "keras.src.models.functional", "keras.src.ops.numpy")
        if not stock and node.get("registered_name") != "tfp_banana>Tabular":
            return False
    return all(map(_is_plain, node.values()))


def _definition(layer: keras.layers.Layer | None) -> dict[str, Any] | None:
    if layer is None or any(isinstance(part, keras.layers.Lambda) for part in layers_of(layer)):
        return None
    if any(hasattr(part, "get_vocabulary") for part in layers_of(layer)):
        return None  # An adapted vocabulary is not part of a definition.
    try:
        definition = json.loads(json.dumps(keras.saving.serialize_keras_object(layer)))
    except (NotImplementedError, TypeError, ValueError):
        return None
    definition.pop("compile_config", None)
    return definition if _is_plain(definition) else None


def write_network(prior: Prior, network: Network) -> None:
    state = network.fixed_state()
    small = sum(value.size for value in state) <= _MAX_STORED_VALUES
    for key in [key for key in prior._attachments if key.startswith("fixed.")]:
        del prior._attachments[key]
    for i, (block, value) in enumerate(zip(network.fixed_blocks, state, strict=True)):
        if small or _is_statistic(block):
            prior._attachments[f"fixed.{i}"] = value
    prior._record["network"] = {
        **network.architecture(),
        "definition": _definition(network.net),
        "random": network.random,
        "frozen_hash": _frozen_hash(network),
    }


def write(prior: Prior, predictor: Predictor) -> None:
    """Records the network, its inputs and its outputs in `prior`."""
    prior.__dict__["_predictor"] = predictor  # For an audit in this process, whatever the network's class.
    write_network(prior, predictor.network)
    preprocess = predictor.encoder.preprocess
    prior._record["inputs"] = json.loads(json.dumps(dataclasses.asdict(predictor.encoder.schema)))
    prior._record["preprocess"] = None
    if preprocess is not None:
        weights = preprocess.get_weights()
        small = sum(value.size for value in weights) <= _MAX_STORED_VALUES
        definition = _definition(preprocess) if small else None
        prior._record["preprocess"] = {"definition": definition, "hash": randomness.digest(weights)}
        prior._attachments.update({f"preprocess.{i}": w for i, w in enumerate(weights) if definition})
    prior._record["outputs"] = [head.describe() for head in predictor.heads]


def input_names(prior: Prior) -> list[str] | None:
    inputs = prior._record.get("inputs")
    return Schema.from_config(inputs).names if inputs and inputs["kind"] == "named" else None


def check_inputs(prior: Prior, schema: Schema) -> None:
    names = input_names(prior)
    if "report" in prior._record and names is not None and schema.kind == "named" and schema.names != names:
        raise ValueError(
            f"The prior was learned on the inputs {names}, and the model has {schema.names}. Leave `inputs` out "
            "to take the prior's."
        )


def targets(prior: Prior) -> list[TargetMap | None]:
    return [output["target"] and TargetMap(**output["target"]) for output in prior._record.get("outputs", [])]


def check(prior: Prior, network: Network) -> None:
    """Refuses a network in which the prior's weights would mean something else."""
    recorded, actual = prior._record.get("network"), network.architecture()
    if recorded is None:
        if prior._parameters and (size := prior._parameters["loc"].shape[0]) != network.size:
            raise ValueError(f"The prior covers {size} weights, and the network has {network.size}. {_TRANSFER}")
        return
    for key, noun in (("shapes", "trainable weights of shapes"), ("steps", "the layers")):
        if recorded[key] != actual[key]:
            raise ValueError(
                f"The prior is for a network with {noun} {recorded[key]}, and this one has {actual[key]}. " + _TRANSFER
            )
    if recorded["frozen_hash"] != _frozen_hash(network):
        raise ValueError(f"The network's frozen weights differ from those that the prior was made with. {_TRANSFER}")


def adopt_statistics(prior: Prior, network: Network) -> None:
    """Gives untrained BatchNormalization layers the statistics that the prior was learned under."""
    untrained = {i for pair in network.untrained_statistics() for i in pair}
    for i, (block, variable) in enumerate(zip(network.fixed_blocks, network.fixed, strict=True)):
        stored = prior._attachments.get(f"fixed.{i}")
        if stored is None or stored.shape != block.shape or block.variable.name == "count":
            continue
        if i in untrained:
            variable.assign(stored)
        elif "report" in prior._record and not np.allclose(stored, variable, rtol=0.25, atol=0.25):
            warnings.warn(
                f"The layer {block.layer.name!r} normalises with other statistics than the prior was learned "
                "under, so the prior may not hold. Adapt it on the same kind of data.",
                stacklevel=2,
            )


def rebuild(prior: Prior) -> Predictor:
    """The predictor that a prior was learned for, from its record alone."""
    record = prior._record
    parts = [record.get("network"), *filter(None, [record.get("preprocess")])]
    if "inputs" not in record or not all(p and p["definition"] and _is_plain(p["definition"]) for p in parts):
        raise ValueError(
            "The prior does not hold enough to rebuild its network (custom layers, or no data seen yet). "
            'Wrap the network in BayesianModel(net, prior), and pass that with source="prior".'
        )
    net, *rest = (keras.saving.deserialize_keras_object(p["definition"], safe_mode=True) for p in parts if p)
    encoder = Encoder(Schema.from_config(record["inputs"]), rest[0] if rest else None, net)
    example = encoder.schema.placeholders()
    call_layer(net, encoder(example))
    network = Network(net, record["network"]["random"])
    try:
        network.set_fixed_state([prior._attachments[f"fixed.{i}"] for i in range(len(network.fixed))])
    except KeyError:
        raise ValueError(
            "The prior holds only a hash of its network's frozen weights. Wrap the network in "
            'BayesianModel(net, prior), and pass that with source="prior".'
        ) from None
    network.write_fixed_state()
    for layer in rest:
        layer.set_weights([prior._attachments[f"preprocess.{i}"] for i in range(len(layer.weights))])
        refresh(layer)
    predictor = Predictor(network, encoder, encoder(example))
    for head, output in zip(predictor.heads, record["outputs"], strict=True):
        head.restore(output)
    return predictor
