"""Conditions written as text, such as "lactate > 2.2 and bicarbonate < 22". They are parsed, never run."""

import ast
import functools
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tfp_banana.data import tables
from tfp_banana.support import checks

_MAX_LENGTH = 2000
_ARITHMETIC = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide}
_ORDER = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_EQUALITY = (ast.Eq, ast.NotEq, ast.In, ast.NotIn)
_SYNTAX = (
    "A condition has column names (in `backticks` if they are not plain words), numbers, 'quoted' text, "
    "+ - * /, < <= > >= == !=, `in [...]`, and, or, not and parentheses."
)
_ALLOWED = (
    *(ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.USub, ast.BinOp, ast.Compare),
    *(ast.Name, ast.Load, ast.Constant, ast.List, ast.Tuple, *_ARITHMETIC, *_ORDER, *_EQUALITY),
)
_UNKNOWN = 0.5
"""Truth is 0, this or 1, so that `and` is the minimum, `or` the maximum, and `not` keeps unknown unknown."""


class Condition:
    """A parsed condition. A row matches if the condition is true whatever its missing values are."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._quoted: dict[str, str] = {}
        if len(text) > _MAX_LENGTH:
            raise ValueError(f"A condition may have {_MAX_LENGTH} characters at most. Pass a function.")
        source = re.sub(r"""'[^']*'|"[^"]*"|`([^`]*)`""", self._unquote, text)
        try:
            self._tree = ast.parse(" ".join(source.splitlines()).strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise ValueError(f"Cannot read the condition {text!r}. {_SYNTAX}") from error
        nodes = list(ast.walk(self._tree))
        if len(nodes) > 600 or not all(isinstance(node, _ALLOWED) for node in nodes):
            raise ValueError(f"The condition {text!r} has something that is not allowed. {_SYNTAX}")

    def _unquote(self, match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        alias = f"__quoted_{len(self._quoted)}"
        self._quoted[alias] = match[1]
        return alias

    def __call__(self, column: Callable[[str], np.ndarray]) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(self._truth(self._tree, column) == 1)

    def _fail(self, problem: str) -> ValueError:
        return ValueError(f"In the condition {self.text!r}, {problem}")

    def _truth(self, node: ast.expr, column: Callable[[str], np.ndarray]) -> Any:
        if isinstance(node, ast.BoolOp):
            join = np.minimum if isinstance(node.op, ast.And) else np.maximum
            return functools.reduce(join, [self._truth(part, column) for part in node.values])
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return 1 - self._truth(node.operand, column)
        if isinstance(node, ast.Compare):
            links = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
            return functools.reduce(np.minimum, [self._compare(*link, column) for link in links])
        value = self._value(node, column)
        if tables.is_text(value) or not np.isin(value[~np.isnan(value)], (0, 1)).all():
            raise self._fail("a value stands where true or false is needed. Compare it with something.")
        return np.where(np.isnan(value), _UNKNOWN, value)

    def _compare(self, first: ast.expr, op: ast.cmpop, second: ast.expr, column: Any) -> Any:
        left = self._value(first, column)
        if isinstance(op, ast.In | ast.NotIn):
            if not isinstance(second, ast.List | ast.Tuple) or not second.elts:
                raise self._fail("`in` must be followed by a list, such as [1, 2].")
            truth = functools.reduce(np.maximum, [self._compare(first, ast.Eq(), e, column) for e in second.elts])
            return truth if isinstance(op, ast.In) else 1 - truth
        right = self._value(second, column)
        if tables.is_text(left) != tables.is_text(right):
            raise self._fail("text is compared with a number.")
        if tables.is_text(left):
            if type(op) in _ORDER:
                raise self._fail("text is ordered. It can only be tested with ==, != and `in`.")
            if right.ndim == 0 and left.ndim and not (left == right).any():
                raise self._fail(f"no row has the value {right.item()!r}. " + checks.suggest(right.item(), set(left)))
            missing = (left == "") | (right == "")
        else:
            missing = np.isnan(left) | np.isnan(right)
            if left.dtype != right.dtype:  # So that a float32 2.2 is not above 2.2.
                left, right = left.astype(np.float32), right.astype(np.float32)
        test = _ORDER.get(type(op), operator.eq if isinstance(op, ast.Eq) else operator.ne)
        return np.where(missing, _UNKNOWN, test(left, right))

    def _value(self, node: ast.expr, column: Callable[[str], np.ndarray]) -> np.ndarray:
        if isinstance(node, ast.Name):
            values = column(self._quoted.get(node.id, node.id))
            return values if values.dtype.kind in "Of" else values.astype(np.float64)
        if isinstance(node, ast.Constant) and isinstance(node.value, str | int | float):
            return np.array(node.value, object if isinstance(node.value, str) else np.float64)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            node = ast.BinOp(ast.Constant(0), ast.Sub(), node.operand)
        if isinstance(node, ast.BinOp):
            left, right = self._value(node.left, column), self._value(node.right, column)
            if tables.is_text(left) or tables.is_text(right):
                raise self._fail("text is used in arithmetic.")
            return np.asarray(_ARITHMETIC[type(node.op)](left, right))
        raise self._fail(f"something is not a value. {_SYNTAX}")
