"""Whether a prior means the same on a network, and on inputs, as where it was learned."""

from collections.abc import Collection, Sequence

import keras
import numpy as np

from tfp_banana.data.inputs import Schema
from tfp_banana.data.tabular import Tabular
from tfp_banana.network.network import Network
from tfp_banana.priors import records
from tfp_banana.priors.prior import Prior
from tfp_banana.priors.records import NetworkRecord, Record
from tfp_banana.support import checks, randomness

_TRANSFER = "A prior belongs to one architecture. Learn one for this network, or move it with PriorTransfer."


def check_network(prior: Prior, network: Network) -> None:
    """Refuses a network in which the prior's weights would mean something else."""
    if (recorded := prior.record.network) is not None:
        _compare(recorded, *network.architecture(), records.frozen_hash(network))
    elif prior._parameters and (size := prior._parameters["loc"].shape[-1]) != network.size:
        raise ValueError(f"The prior covers {size} weights, and the network has {network.size}. {_TRANSFER}")


def _compare(recorded: NetworkRecord, shapes: list[list[int]], steps: list[str], frozen_hash: str) -> None:
    for noun, its, ours in (
        ("trainable weights of shapes", recorded.shapes, shapes),
        ("the layers", recorded.steps, steps),
    ):
        if its != ours:
            raise ValueError(f"The prior is for a network with {noun} {its}, and this one has {ours}. {_TRANSFER}")
    if recorded.frozen_hash != frozen_hash:
        raise ValueError(f"The network's frozen weights differ from those that the prior was made with. {_TRANSFER}")


def check_alike(first: Record, second: Record) -> None:
    """Refuses two priors that cannot be components of one mixture."""
    if first.network and second.network:
        _compare(first.network, second.network.shapes, second.network.steps, second.network.frozen_hash)
    if first.inputs and second.inputs:
        for (noun, one), other in zip(_meaning(first).items(), _meaning(second).values(), strict=True):
            if one != other:
                raise ValueError(
                    f"The components have different {noun}: {one} and {other}. Learn them with the same `inputs`, "
                    "`preprocess` and `target`."
                )


def _meaning(record: Record) -> dict[str, object]:
    """The `Tabular` of a version 1 file centres no column."""
    tabular = records.stored_preprocess(record)
    centred = [name for name, learned in getattr(tabular, "encodings", {}).items() if any(learned.get("shares", []))]
    meaning: dict[str, object] = {"inputs": record.input_names, "target maps": record.targets}
    meaning["scales of the inputs"] = record.inputs and (record.inputs.shift, record.inputs.scale)
    return {**meaning, "features": _layout(tabular), "centred columns": centred}


def adopt_statistics(prior: Prior, network: Network) -> None:
    """Gives untrained BatchNormalization layers the statistics that the prior was learned under."""
    untrained = {i for pair in network.untrained_statistics() for i in pair}
    for i, (block, variable) in enumerate(zip(network.fixed_blocks, network.fixed, strict=True)):
        stored = prior.record.arrays.get(f"fixed.{i}")
        if stored is None or stored.shape != block.shape or block.variable.name == "count":
            continue
        if i in untrained:
            variable.assign(stored)
        elif prior.is_informative and not np.allclose(stored, variable, rtol=0.25, atol=0.25):
            checks.warn(
                f"The layer {block.layer.name!r} normalises with other statistics than the prior was learned "
                "under, so the prior may not hold. Adapt it on the same kind of data."
            )


def choose_columns(prior: Prior, chosen: Sequence[str] | None, present: Collection[str]) -> Sequence[str] | None:
    """The model's inputs among the named columns `present`: the prior's own, in its order, if it has any."""
    names = prior.record.input_names
    if names is None or not prior.is_informative:
        return chosen or names
    if missing := [name for name in names if name not in present]:
        raise ValueError(
            f"The prior was learned on the columns {names}, and the data lacks {missing}. Rename yours, or derive "
            f"them with PriorTransfer(..., to_source=). {checks.available(missing[0], present)}"
        )
    return names if chosen is None or set(chosen) == set(names) else chosen


def check_inputs(prior: Prior, schema: Schema) -> None:
    names = prior.record.input_names
    if prior.is_informative and names is not None and schema.kind == "named" and schema.names != names:
        raise ValueError(
            f"The prior was learned on the inputs {names}, and the model has {schema.names}. Leave `inputs` and "
            "`preprocess` out to take the prior's."
        )


def _layout(tabular: keras.layers.Layer | None) -> dict[str, list[str | float]]:
    """What each feature of a `Tabular` stands for."""
    if not isinstance(tabular, Tabular):
        return {}
    return {
        name: [*learned.get("levels", ["date" if "time" in learned else "number"]), *["missing"] * learned["gaps"]]
        for name, learned in tabular.encodings.items()
    }


def choose_preprocess(
    prior: Prior, given: keras.layers.Layer | None, present: Collection[str]
) -> keras.layers.Layer | None:
    """The model's `preprocess`: for the prior's columns its own, unless `given` is no `Tabular`."""
    if prior.record.preprocess is None or not prior.is_informative:
        return given
    if given is None:
        names = prior.record.input_names
        if names is None:
            checks.warn(
                "The prior was learned behind a `preprocess`, and the model has none. Pass the same one, unless "
                "these rows have been through it already."
            )
        if names is None or not set(names) <= set(present):
            return None
        if (layer := records.stored_preprocess(prior.record)) is None:
            raise ValueError("The prior was learned behind a `preprocess` that its file does not hold. Pass it.")
        return layer
    stored = records.stored_preprocess(prior.record)
    if isinstance(stored, Tabular) and isinstance(given, Tabular) and set(stored.encodings) == set(given.encodings):
        theirs, ours = _layout(adopted := given._like(stored)), _layout(given)
        if differing := [name for name in theirs if theirs[name] != ours[name]]:
            name = differing[0]
            raise ValueError(
                f"The prior encodes the column {name!r} as {theirs[name][:20]}, and `preprocess` as {ours[name][:20]}. "
                "Leave `preprocess` out to take the prior's, or move the prior with PriorTransfer."
            )
        return adopted
    if given.weights and randomness.digest(given.get_weights()) != prior.record.preprocess.hash:
        checks.warn(
            "`preprocess` has other weights or statistics than the one that the prior was learned behind, so the "
            "prior's knowledge may not hold. Pass that one, or move the prior with PriorTransfer."
        )
    return given
