"""Tells whether two pieces of knowledge are the same, across processes too."""

import functools
import types
from typing import Any

import numpy as np


def identity(value: Any, depth: int = 3) -> Any:
    """What tells one piece of knowledge from another, down to the code and constants of its functions."""
    if isinstance(value, str | int | float | np.generic | None):
        return value
    if hasattr(value, "__array__") and not isinstance(value, type | types.ModuleType):
        return np.asarray(value)
    if isinstance(value, list | tuple):
        return [identity(item, depth) for item in value]
    if isinstance(value, dict):
        return {str(key): identity(item, depth) for key, item in value.items()}
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, identity(value.co_consts, depth)]
    if depth and isinstance(value, types.FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        named = [value.__globals__.get(name) for name in value.__code__.co_names]
        constants = [item for item in named if isinstance(item, int | float | np.ndarray | types.FunctionType)]
        return identity([value.__code__, value.__defaults__, cells, constants], depth - 1)
    if depth and isinstance(value, functools.partial):
        return identity([value.func, value.args, value.keywords], depth - 1)
    if depth and hasattr(value, "penalty") and not isinstance(value, type):
        public = {key: item for key, item in vars(value).items() if not key.startswith("_")}
        own = not type(value).__module__.startswith(__package__)
        return [type(value).__name__, identity([public, type(value).penalty if own else None], depth)]
    return type(value).__name__
