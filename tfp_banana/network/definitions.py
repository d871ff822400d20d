"""Builds layers from their Keras configuration, even one that a newer Keras wrote."""

import inspect
from typing import Any

import keras

_MODULES = {"keras.layers": keras.layers, "keras.initializers": keras.initializers}


def build(definition: Any, custom_objects: Any = None, **options: Any) -> Any:
    """`deserialize_keras_object`. If that fails, once more without the unused options that this Keras lacks."""
    try:
        return keras.saving.deserialize_keras_object(definition, custom_objects, **options)
    except (TypeError, ValueError):
        if (trimmed := _trimmed(definition)) == definition:
            raise
    return keras.saving.deserialize_keras_object(trimmed, custom_objects, **options)


def _trimmed(node: Any) -> Any:
    if isinstance(node, list):
        return [_trimmed(part) for part in node]
    if not isinstance(node, dict):
        return node
    node = {key: _trimmed(part) for key, part in node.items()}
    kind = getattr(_MODULES.get(str(node.get("module"))), str(node.get("class_name")), None)
    if isinstance(kind, type) and isinstance(config := node.get("config"), dict):
        constructors = (vars(base)["__init__"] for base in kind.__mro__ if "__init__" in vars(base))
        known = {name for constructor in constructors for name in inspect.signature(constructor).parameters}
        unused = [key for key, value in config.items() if key not in known and (value is None or value is False)]
        # A switch that is off takes its settings with it, as `renorm` does `renorm_momentum`.
        settings = tuple(f"{key}_" for key in unused)
        node["config"] = {k: v for k, v in config.items() if k in known or not (k in unused or k.startswith(settings))}
    return node
