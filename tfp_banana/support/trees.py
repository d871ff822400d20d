"""Splits the arguments of a pure function into the arrays that it runs on and the structure that it is traced for.

The structure is the key under which a compiled function is kept. It holds everything else that the function can read,
so no key is written by hand, and none can be incomplete.
"""

import dataclasses
import functools
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf


class Tree:
    """An object whose attributes are taken apart too. Those in `host_only` do not exist in a compiled function."""

    host_only: tuple[str, ...] = ()

    def children(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self.host_only}

    def with_children(self, children: dict[str, Any]) -> Self:
        tree = object.__new__(type(self))
        vars(tree).update(children)
        return tree


@dataclasses.dataclass(frozen=True)
class _Opaque:
    """Any other object, which equals only itself. Holding it keeps its address from being used again."""

    address: int
    value: object = dataclasses.field(compare=False)


class Flat(NamedTuple):
    """`is_complete` is false if there is an object that may change unseen, as a user's may."""

    arrays: list[Any]
    structure: Hashable
    is_complete: bool


_ARRAY, _PLAIN = (tf.Tensor, np.ndarray, np.generic), (str, int, float, type(None))
_type_of = functools.cache(lambda dtype: tf.as_dtype(dtype).name)


def flatten(tree: object) -> Flat:
    arrays, opaque = [], []

    def structure(value: Any) -> Any:
        if isinstance(value, _ARRAY):
            arrays.append(value)
            return "array", _type_of(value.dtype), tuple(value.shape)
        if isinstance(value, _PLAIN):
            return type(value), value
        if isinstance(value, list | tuple):
            return type(value), *map(structure, value)
        if isinstance(value, dict | Tree):
            children = value.children() if isinstance(value, Tree) else value
            return type(value), *((name, structure(children[name])) for name in sorted(children))
        opaque.append(value)
        return _Opaque(id(value), value)

    return Flat(arrays, structure(tree), not opaque)


def unflatten(tree: Any, arrays: Iterator[tf.Tensor]) -> Any:
    """A copy of `tree` with other arrays, in the order of `flatten`."""
    if isinstance(tree, _ARRAY):
        return next(arrays)
    if isinstance(tree, list | tuple):
        items = [unflatten(item, arrays) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    if isinstance(tree, dict):
        return {name: unflatten(tree[name], arrays) for name in sorted(tree)}
    return tree.with_children(unflatten(tree.children(), arrays)) if isinstance(tree, Tree) else tree
