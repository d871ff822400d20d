"""The network that an estimator builds: the usual one, or one that holds its knowledge by construction."""

from typing import Any

import keras

from tfp_banana import likelihoods
from tfp_banana.data import columns
from tfp_banana.knowledge import Monotone, Order
from tfp_banana.layers import Monotonic
from tfp_banana.layers.main_effect import MainEffect
from tfp_banana.preprocessing import Tabular
from tfp_banana.support import checks

_SOFT = "Leave guarantee=True out, and the knowledge is enforced instead."
_MANY_ROWS, _DRAWS = 2000, 200


def units_for(rows: int) -> int:
    return 32 if rows <= _MANY_ROWS else 64


def check_size(width: int, hidden: int, outputs: int) -> None:
    size = 4 * _DRAWS * hidden * (width + 1 + 2 * outputs)
    checks.within_memory(f"The draws of {hidden:,} units on {width:,} features", size, "Lower `hidden`.")


def with_linear_path(width: int, hidden: int, outputs: int, treated: list[int]) -> keras.Model:
    """One layer of ReLUs, and a path around them. The features that are `treated` have a further one of their own.

    Both start from the same weights, so that the prior's learned scale for an input switches it off in both.
    """
    start = keras.Input((width,))
    units = keras.layers.Dense(hidden, name="hidden")(start)
    straight = keras.layers.Dense(outputs, use_bias=False, name="linear")(units)
    bent = keras.layers.Dense(outputs, name="output")(keras.layers.ReLU(name="relu")(units))
    paths = [*_main_effect(start, treated, outputs), straight, bent]
    return keras.Model(start, keras.layers.Add(name="sum")(paths), name="network")


def _main_effect(start: keras.KerasTensor, treated: list[int], outputs: int) -> list[keras.KerasTensor]:
    return [MainEffect(treated, outputs, name="treatment")(start)] if treated else []


def _check(pieces: list[Any], outputs: int, loss: Any) -> None:
    if others := [str(piece) for piece in pieces if type(piece) not in (Monotone, Order)]:
        raise ValueError(
            f"guarantee=True can build in only Monotone and Order, and not {', '.join(others)}. Pass that as "
            "callbacks=[Enforce(...)], and keep the rest as `knowledge`."
        )
    if not pieces:
        raise ValueError("guarantee=True needs something to guarantee. Pass knowledge=Monotone(...), or leave it out.")
    if obstacle := _obstacle(pieces, outputs, loss):
        raise ValueError(f"guarantee=True {obstacle}. {_SOFT}")


def _obstacle(pieces: list[Any], outputs: int, loss: Any) -> str | None:
    is_custom = isinstance(loss, likelihoods.Likelihood) and not type(loss).__module__.startswith("tfp_banana.")
    if is_custom or isinstance(loss, likelihoods.FromDistribution):
        return f"cannot tell whether the mean of {loss} rises with the output"
    if (outputs > 1 and not isinstance(loss, likelihoods.Heteroscedastic | likelihoods.Hurdle)) or any(
        piece.output for piece in pieces
    ):
        return "needs one prediction for a row, and so two classes at most"
    return None


def unasked(pieces: list[Any], tabular: Tabular, outputs: int, loss: Any) -> list[Order]:
    """The orders of several levels, which are built in even without a guarantee.

    Enforced, they would cost accuracy when labels are few: the easiest way to rank many levels in every row is to be
    linear in all the other columns too.
    """
    orders = [(p, columns.name_of(p.column, tabular._given, str(p))) for p in pieces if type(p) is Order]
    levels, names = tabular.categories(), [name for _, name in orders]
    alone = [
        order
        for order, name in orders
        if order.tolerance is None
        and len(order.levels) > 2
        and names.count(name) == 1
        and set(order.levels) <= set(levels.get(name, ()))
    ]
    return [] if _obstacle(alone, outputs, loss) else alone


def guaranteed(
    pieces: list[Any], tabular: Tabular, hidden: int, outputs: int, loss: Any, treated: list[int]
) -> keras.Model:
    _check(pieces, outputs, loss)
    signs, orders = dict[int, int](), list[list[int]]()

    for piece in pieces:
        if isinstance(piece, Order):
            orders.append(tabular.places(piece.column, piece.levels))
            continue
        for column, sign in {**dict.fromkeys(piece.increasing, 1), **dict.fromkeys(piece.decreasing, -1)}.items():
            name = columns.name_of(column, tabular._given, str(piece))
            if len(places := tabular.places(name)) > 1:
                if "order" not in tabular.encodings[name]:
                    raise ValueError(f"{piece} needs {name!r} to have an order. Give it as Order({name!r}, [...]).")
                orders.append(places[::sign])
            elif signs.setdefault(places[0], sign) != sign:
                raise ValueError(f"The knowledge points {name!r} in opposite directions. Drop one.")
    if len({place for order in orders for place in order}) < sum(map(len, orders)):
        raise ValueError("guarantee=True takes each level in one order only. Join the orders that share one.")
    increasing, decreasing = ([place for place in signs if signs[place] == sign] for sign in (1, -1))
    free = [1] if isinstance(loss, likelihoods.Heteroscedastic) else []
    layer = Monotonic(outputs, increasing, decreasing, orders, hidden=hidden, free_outputs=free)
    if not treated:
        return keras.Sequential([keras.Input((tabular.width,)), layer], name="network")
    start = keras.Input((tabular.width,))
    paths = [*_main_effect(start, treated, outputs), layer(start)]
    return keras.Model(start, keras.layers.Add(name="sum")(paths), name="network")


def columns_of(piece: Any, tabular: Tabular) -> list[str]:
    """Those that a piece would have built in."""
    named = [piece.column] if type(piece) is Order else piece.signs if type(piece) is Monotone else []
    return [columns.name_of(column, tabular._given, str(piece)) for column in named]
