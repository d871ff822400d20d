"""Exports the posterior predictive as a SavedModel that needs only TensorFlow."""

import json
import re
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_banana.data import tables
from tfp_banana.data.categories import Watch, lookups
from tfp_banana.network.network import layers_of
from tfp_banana.prediction.predictive import Ensemble, Predictive, groups
from tfp_banana.prediction.predictor import Predictor
from tfp_banana.support import files


def _outputs(ensemble: Ensemble, level: float) -> dict[str, tf.Tensor]:
    outputs = {"prediction": ensemble.prediction(), "std": ensemble.std()}
    if ensemble.head.classifies:
        outputs["probability"] = ensemble.probability()
    elif ensemble.head.regresses:
        outputs["lower"], outputs["upper"] = ensemble.interval(level)
    return outputs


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


def _describe(spec: Any) -> dict[str, Any]:
    return {"dtype": spec.dtype.name, "shape": [None, *spec.shape[1:]]}


def _refuse_to_replace(target: Path) -> None:
    if target.exists() and not (
        target.is_dir() and ((target / "saved_model.pb").exists() or not any(target.iterdir()))
    ):
        raise FileExistsError(f"{target} exists and is not a SavedModel, so it is left alone. Choose another path.")


def export(predictor: Predictor, draws: np.ndarray, path: files.PathLike, level: float) -> None:
    _refuse_to_replace(Path(path))
    encoder, network = predictor.encoder, predictor.network
    schema, predictive = encoder.schema, Predictive(predictor, portable=True)
    roots: list[keras.layers.Layer] = [network.net, *filter(None, [encoder.preprocess])]
    watch, categories = Watch(roots), {}
    module = tf.Module()
    module.draws = [tf.Variable(part, trainable=False) for part in groups(draws)]

    def serve(inputs: Any) -> dict[str, tf.Tensor]:
        raw, parts = schema.by_name(inputs), [part.read_value() for part in module.draws]
        with watch.watching():
            features = encoder(raw)
            if lookups([network.net]):  # Traced only to see what they are given; the rest of it never runs.
                network(parts[0][0, : network.size], features)
        categories.update(watch.known(raw))
        ensembles = predictive(parts, features)
        prefixes = [f"{e.head.name}_" if len(ensembles) > 1 else "" for e in ensembles]
        pairs = zip(prefixes, ensembles, strict=True)
        outputs = {prefix + name: value for prefix, e in pairs for name, value in _outputs(e, level).items()}
        return outputs if (unseen := watch.unseen()) is None else {**outputs, "unseen": unseen}

    specs = {f.name: tf.TensorSpec((None, *f.shape), f.dtype) for f in schema.fields}
    module.serve = tf.function(serve, input_signature=[tables.as_given(schema.kind, specs)], autograph=False)
    keys = _signature_keys(schema.names)

    @tf.function(autograph=False)
    def flat(**columns: tf.Tensor) -> dict[str, tf.Tensor]:
        return module.serve(tables.as_given(schema.kind, {name: columns[key] for name, key in keys.items()}))

    signature = flat.get_concrete_function(**{key: tf.TensorSpec.from_spec(specs[n], key) for n, key in keys.items()})
    # A SavedModel must own every variable and look-up table that its function reads.
    module.state = [*network.fixed, *(v.value for root in roots[1:] for v in root.variables)]
    module.tables = [
        layer.lookup_table for root in roots for layer in layers_of(root) if hasattr(layer, "lookup_table")
    ]
    described = {
        "schema_version": 1,
        "draws": len(draws),
        "level": level if any(head.regresses for head in predictor.heads) else None,
        "inputs": {
            key: {"column": name, **_describe(specs[name]), "categories": categories.get(name)}
            for name, key in keys.items()
        },
        "outputs": {name: _describe(output) for name, output in signature.structured_outputs.items()},
    }
    with files.replacing(path) as scratch:
        tf.saved_model.save(module, str(scratch), signatures={"serving_default": signature})
        (scratch / "schema.json").write_text(json.dumps(described, indent=2, ensure_ascii=False) + "\n", "utf-8")
