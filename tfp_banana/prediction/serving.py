"""Exports the posterior predictive as a SavedModel that needs only TensorFlow."""

import contextlib
import dataclasses
import functools
import json
import re
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_banana.data import tables
from tfp_banana.data.categories import Watch, lookups, tables_of
from tfp_banana.likelihoods import Ordinal
from tfp_banana.prediction.ensemble import Ensemble, Unavailable
from tfp_banana.prediction.heads import Head
from tfp_banana.prediction.layout import Draws, SharedDraws, Split, chunks
from tfp_banana.prediction.predictive import Predictive
from tfp_banana.prediction.predictor import Predictor
from tfp_banana.support import checks, files, remote

_REPLACED = ("variables", "saved_model.pbtxt", "keras_metadata.pb", "fingerprint.pb")


def _outputs(ensemble: Ensemble, level: float) -> dict[str, tf.Tensor]:
    """All that the likelihood can give."""
    outputs = {"prediction": ensemble.prediction()}
    with contextlib.suppress(Unavailable):
        outputs["std"] = ensemble.std()
    with contextlib.suppress(Unavailable):
        outputs["lower"], outputs["upper"] = ensemble.quantiles((1 - level) / 2, (1 + level) / 2)
    if ensemble.head.has_classes:
        outputs["probability"] = ensemble.probability()
    return {ensemble.head.prefix + name: value for name, value in outputs.items()}


def _signature_keys(names: list[str]) -> dict[str, str]:
    """Each input's name in the signature, which allows only ASCII letters, digits and underscores."""
    keys: dict[str, str] = {}
    for name in names:
        key = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_") or "input"
        key = key if key[0].isalpha() else f"input_{key}"
        while key.lower() in (taken.lower() for taken in keys.values()) or (key != name and key in names):
            key += "_"
        keys[name] = key
    return keys


def _describe(spec: tf.TensorSpec) -> dict[str, object]:
    return {"dtype": spec.dtype.name, "shape": [None, *spec.shape[1:]]}


def _classes(head: Head) -> dict[str, list[Any]]:
    """For each output that has a column for each of some labels, those labels."""
    if isinstance(head.likelihood, Ordinal):
        return dict.fromkeys(("prediction", "probability"), head.likelihood.levels)
    if head.classes is None:
        return {}
    predicted = head.classes if head.is_softmax else head.classes[1:]
    return {**dict.fromkeys(("prediction", "probability", "std"), predicted), "set": sorted(head.classes)}


def refuse_to_replace(path: files.PathLike) -> None:
    if (
        not remote.is_remote(path)
        and (target := Path(path)).exists()
        and not (target.is_dir() and ((target / "saved_model.pb").exists() or not any(target.iterdir())))
    ):
        raise FileExistsError(f"{target} exists and is not a SavedModel, so it is left alone. Choose another path.")


def _keep_the_rest(earlier: Path, fresh: Path) -> None:
    """Copies what the earlier folder has besides its model, such as the warm-up requests in assets.extra."""

    def ours(folder: str, names: list[str]) -> list[str]:
        there = fresh / Path(folder).relative_to(earlier)
        return [name for name in names if (there / name).is_file() or (there == fresh and name in _REPLACED)]

    shutil.copytree(earlier, fresh, symlinks=True, ignore=ours, dirs_exist_ok=True)


def _stored(draws: Draws, predictor: Predictor) -> Split | list[np.ndarray]:
    """What the draws share is kept once; but for a row of a table with a gap, each draw has inputs of its own."""
    if isinstance(draws, SharedDraws) and not predictor.encoder.tabular:
        return predictor.layout.split_shared(draws)
    checks.within_memory(f"An export of {len(draws):,} draws", draws.nbytes, "Pass fewer, as in draws=10.")
    return list(chunks(draws))


@dataclasses.dataclass(frozen=True)
class Amendment:
    """`outputs` gives further or other outputs, from the heads and the inputs by name. It may need further `inputs`.

    The `notes` go into `schema.json`.
    """

    outputs: Callable[[list[Ensemble], Mapping[str, tf.Tensor]], dict[str, tf.Tensor]] = lambda ensembles, raw: {}
    inputs: Mapping[str, tf.TensorSpec] = dataclasses.field(default_factory=dict)
    notes: Mapping[str, object] = dataclasses.field(default_factory=dict)


def export(
    source: Predictive, draws: Draws, path: files.PathLike, level: float, amendment: Amendment | None = None
) -> None:
    earlier = None if remote.is_remote(path) else Path(path)
    refuse_to_replace(path)
    source.predictor.encoder.refuse_change()
    predictor, amendment = source.predictor, amendment or Amendment()
    encoder, network = predictor.encoder, predictor.network
    predictive = Predictive(predictor, portable=True).corrected(source.corrections, source.category_counts, None)
    schema, roots = encoder.schema, predictor.layers
    watch, categories = Watch(roots), {}
    module = tf.Module()
    stored = _stored(draws, predictor)
    module.draws = [tf.Variable(part, trainable=False) for part in tf.nest.flatten(stored)]

    def serve(inputs: Any) -> dict[str, tf.Tensor]:
        raw = schema.by_name(inputs)
        parts = tf.nest.pack_sequence_as(stored, [part.read_value() for part in module.draws])
        with watch.watching():
            features = encoder(raw)
            if lookups([network.net]):  # Traced only to see what they are given; the rest of it never runs.
                network(tf.zeros(network.size, network.dtype), features)
        categories.update(watch.known(raw))
        columns, features = predictor.columns_of_tensors(raw), network.cache(features)
        categories.update({each.name: [v for v in each.values.tolist() if v == v] for each in encoder.groupings})
        ensembles = predictive(parts, features, columns, raw)
        outputs = {name: value for ensemble in ensembles for name, value in _outputs(ensemble, level).items()}
        outputs.update(amendment.outputs(ensembles, raw))
        unseen = [*watch.unseen(), *(columns[grouping.codes_key] < 0 for grouping in encoder.groupings)]
        if unseen:
            outputs["unseen"] = functools.reduce(tf.logical_or, unseen)
        if source.footprint is not None:
            outputs["outside"] = source.footprint(features) > 1
        return outputs

    specs = {f.name: tf.TensorSpec((None, *f.shape), f.dtype) for f in schema.fields}
    specs.update({name: spec for name, spec in predictor.column_specs.items() if name not in specs})
    specs.update({name: spec for name, spec in amendment.inputs.items() if name not in specs})
    module.serve = tf.function(serve, input_signature=[tables.as_given(schema.kind, specs)], autograph=False)
    keys = _signature_keys(list(specs))

    @tf.function(autograph=False)
    def flat(**columns: tf.Tensor) -> dict[str, tf.Tensor]:
        return module.serve(tables.as_given(schema.kind, {name: columns[key] for name, key in keys.items()}))

    signature = flat.get_concrete_function(**{key: tf.TensorSpec.from_spec(specs[n], key) for n, key in keys.items()})
    # A SavedModel must own every variable and look-up table that its function reads.
    module.state = [*network.fixed, *(v.value for root in roots[1:] for v in root.variables)]
    module.tables = tables_of(roots)
    described: dict[str, Any] = {
        "schema_version": 1,
        "draws": len(draws),
        "level": level if any(name.endswith("lower") for name in signature.structured_outputs) else None,
        "inputs": {
            key: {"column": name, **_describe(specs[name]), "categories": categories.get(name)}
            for name, key in keys.items()
        },
        "outputs": {name: _describe(output) for name, output in signature.structured_outputs.items()},
        **amendment.notes,
    }
    for head in predictor.heads:
        for name, classes in _classes(head).items():
            if head.prefix + name in described["outputs"]:
                described["outputs"][head.prefix + name]["classes"] = classes
    with files.replacing(path) as scratch:
        tf.saved_model.save(module, str(scratch), signatures={"serving_default": signature})
        (scratch / "schema.json").write_text(json.dumps(described, indent=2, ensure_ascii=False) + "\n", "utf-8")
        if earlier is not None and earlier.is_dir():
            _keep_the_rest(earlier, scratch)
