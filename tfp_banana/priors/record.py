"""What a prior remembers of the network that it is for, and that network rebuilt."""

import dataclasses
import json
from typing import Any

import keras

from tfp_banana.data.inputs import Encoder, Schema
from tfp_banana.network import definitions
from tfp_banana.network.network import Block, Network, call_layer, layers_of, refresh
from tfp_banana.prediction.heads import TargetMap
from tfp_banana.prediction.predictor import Predictor
from tfp_banana.priors.prior import Prior
from tfp_banana.support import randomness

_MAX_STORED_VALUES = 2**16
"""Fixed state beyond this size is recorded as a hash, except for normalisation statistics."""


def _is_statistic(block: Block) -> bool:
    return block.variable.name in ("moving_mean", "moving_variance") or isinstance(
        block.layer, keras.layers.Normalization
    )


def frozen_hash(network: Network) -> str:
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
        "frozen_hash": frozen_hash(network),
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


def targets(prior: Prior) -> list[TargetMap | None]:
    return [output["target"] and TargetMap(**output["target"]) for output in prior._record.get("outputs", [])]


def _deserialize(part: dict[str, Any] | None) -> Any:
    usable = part and part["definition"] and _is_plain(part["definition"])
    return definitions.build(part["definition"], safe_mode=True) if part and usable else None


def stored_preprocess(prior: Prior) -> keras.layers.Layer | None:
    """The prior's `preprocess`, if it had one and its record holds all of it."""
    layer = _deserialize(prior._record.get("preprocess"))
    if layer is not None:
        Encoder(schema := Schema.from_config(prior._record["inputs"]), layer, None)(schema.placeholders())
        layer.set_weights([prior._attachments[f"preprocess.{i}"] for i in range(len(layer.weights))])
        refresh(layer)
    return layer


def stored_network(prior: Prior) -> Network | None:
    """The prior's network, if its record holds all of it: only stock layers, and few frozen weights."""
    record = prior._record
    net = _deserialize(record.get("network"))
    if net is not None and not net.weights and "inputs" in record:
        schema, preprocess = Schema.from_config(record["inputs"]), stored_preprocess(prior)
        if preprocess is not None or record["preprocess"] is None:
            call_layer(net, Encoder(schema, preprocess, net)(schema.placeholders()))
    if net is None or not net.weights:
        return None
    network = Network(net, record["network"]["random"])
    fixed = [prior._attachments.get(f"fixed.{i}") for i in range(len(network.fixed))]
    if any(value is None for value in fixed):
        return None
    network.set_fixed_state(fixed)
    network.write_fixed_state()
    return network


def rebuild(prior: Prior) -> Predictor:
    """The predictor that a prior was learned for, from its record alone."""
    record, network, preprocess = prior._record, stored_network(prior), stored_preprocess(prior)
    if "inputs" not in record or network is None or (record["preprocess"] and preprocess is None):
        raise ValueError(
            "The prior does not hold enough to rebuild its network (custom layers, only a hash of large frozen "
            "weights, or no data seen yet). Wrap the network in BayesianModel(net, prior), and pass that with "
            'source="prior".'
        )
    encoder = Encoder(Schema.from_config(record["inputs"]), preprocess, network.net)
    predictor = Predictor(network, encoder, encoder(encoder.schema.placeholders()))
    for head, output in zip(predictor.heads, record["outputs"], strict=True):
        head.restore(output)
    return predictor
