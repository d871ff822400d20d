"""Whether a prior means the same on a network, and on inputs, as where it was learned."""

from collections.abc import Collection, Sequence
from typing import Any

import keras
import numpy as np

from tfp_banana.data.inputs import Schema
from tfp_banana.data.tabular import Tabular
from tfp_banana.network.network import Network
from tfp_banana.priors import record
from tfp_banana.priors.prior import Prior
from tfp_banana.support import checks

_TRANSFER = "A prior belongs to one architecture. Learn one for this network, or move it with PriorTransfer."


def check_network(prior: Prior, network: Network) -> None:
    """Refuses a network in which the prior's weights would mean something else."""
    recorded = prior._record.get("network")
    if recorded is not None:
        _compare(recorded, {**network.architecture(), "frozen_hash": record.frozen_hash(network)})
    elif prior._parameters and (size := prior._parameters["loc"].shape[-1]) != network.size:
        raise ValueError(f"The prior covers {size} weights, and the network has {network.size}. {_TRANSFER}")


def _compare(recorded: dict[str, Any], actual: dict[str, Any]) -> None:
    for key, noun in (("shapes", "trainable weights of shapes"), ("steps", "the layers")):
        if recorded[key] != actual[key]:
            raise ValueError(
                f"The prior is for a network with {noun} {recorded[key]}, and this one has {actual[key]}. " + _TRANSFER
            )
    if recorded["frozen_hash"] != actual["frozen_hash"]:
        raise ValueError(f"The network's frozen weights differ from those that the prior was made with. {_TRANSFER}")


def check_alike(first: Prior, second: Prior) -> None:
    """Refuses two priors that cannot be components of one mixture."""
    if "network" in first._record and "network" in second._record:
        _compare(first._record["network"], second._record["network"])
    if "inputs" in first._record and "inputs" in second._record:
        for noun, read in (
            ("inputs", record.input_names),
            ("target maps", record.targets),
            ("features", _layout_of),
            ("centred columns", _centred),
        ):
            if read(first) != read(second):
                raise ValueError(
                    f"The components have different {noun}: {read(first)} and {read(second)}. Learn them with the "
                    "same `inputs`, `preprocess` and `target`."
                )


def adopt_statistics(prior: Prior, network: Network) -> None:
    """Gives untrained BatchNormalization layers the statistics that the prior was learned under."""
    untrained = {i for pair in network.untrained_statistics() for i in pair}
    for i, (block, variable) in enumerate(zip(network.fixed_blocks, network.fixed, strict=True)):
        stored = prior._attachments.get(f"fixed.{i}")
        if stored is None or stored.shape != block.shape or block.variable.name == "count":
            continue
        if i in untrained:
            variable.assign(stored)
        elif prior._informative and not np.allclose(stored, variable, rtol=0.25, atol=0.25):
            checks.warn(
                f"The layer {block.layer.name!r} normalises with other statistics than the prior was learned "
                "under, so the prior may not hold. Adapt it on the same kind of data."
            )


def choose_columns(prior: Prior, chosen: Sequence[str] | None, present: Collection[str]) -> Sequence[str] | None:
    """The model's inputs among the named columns `present`: the prior's own, in its order, if it has any."""
    names = record.input_names(prior)
    if names is None or not prior._informative:
        return chosen or names
    if missing := [name for name in names if name not in present]:
        raise ValueError(
            f"The prior was learned on the columns {names}, and the data lacks {missing}. Rename yours, or derive "
            f"them with PriorTransfer(..., to_source=). {checks.suggest(missing[0], present)}"
        )
    return names if chosen is None or set(chosen) == set(names) else chosen


def check_inputs(prior: Prior, schema: Schema) -> None:
    names = record.input_names(prior)
    if prior._informative and names is not None and schema.kind == "named" and schema.names != names:
        raise ValueError(
            f"The prior was learned on the inputs {names}, and the model has {schema.names}. Leave `inputs` and "
            "`preprocess` out to take the prior's."
        )


def _layout(tabular: Any) -> dict[str, Any] | None:
    """What each feature of a `Tabular` stands for."""
    if not isinstance(tabular, Tabular):
        return None
    return {
        name: [*own.get("levels", ["number"]), *["missing"] * own["gaps"]] for name, own in tabular._columns.items()
    }


def _layout_of(prior: Prior) -> dict[str, Any] | None:
    return _layout(record.stored_preprocess(prior))


def _centred(prior: Prior) -> list[str]:
    """The columns whose flags or categories the prior's `Tabular` centres. That of a version 1 file has none."""
    columns = getattr(record.stored_preprocess(prior), "_columns", {})
    return [name for name, own in columns.items() if any(own.get("shares", []))]


def choose_preprocess(prior: Prior, given: keras.layers.Layer | None, present: Collection[str]) -> Any:
    """The model's `preprocess`: the prior's own for the prior's columns, or `given` with its columns in that order."""
    recorded = prior._record.get("preprocess")
    if recorded is None or not prior._informative:
        return given
    if given is None:
        names = record.input_names(prior)
        if names is None:
            checks.warn(
                "The prior was learned behind a `preprocess`, and the model has none. Pass the same one, unless "
                "these rows have been through it already."
            )
        if names is None or not set(names) <= set(present):
            return None
        if (own := record.stored_preprocess(prior)) is None:
            raise ValueError("The prior was learned behind a `preprocess` that its file does not hold. Pass it.")
        return own
    stored = record.stored_preprocess(prior)
    theirs, ours = _layout(stored), _layout(given)
    if theirs is not None and ours is not None and set(theirs) == set(ours):
        if differing := [name for name in theirs if theirs[name] != ours[name]]:
            name = differing[0]
            raise ValueError(
                f"The prior encodes the column {name!r} as {theirs[name][:20]}, and `preprocess` as {ours[name][:20]}. "
                "Leave `preprocess` out to take the prior's, or move the prior with PriorTransfer."
            )
        return given._like(stored)
    return given
