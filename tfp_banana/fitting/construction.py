"""The knowledge that a network holds by construction, since it is one `Monotonic` layer."""

import keras

from tfp_banana.data.tabular import Tabular
from tfp_banana.knowledge import Knowledge, Monotone, Order
from tfp_banana.knowledge.rows import Column, Rows
from tfp_banana.layers.main_effect import MainEffect
from tfp_banana.layers.monotonic import Monotonic
from tfp_banana.likelihoods import Heteroscedastic
from tfp_banana.prediction.predictor import Predictor


def _layer(predictor: Predictor) -> Monotonic | None:
    """If nothing before or after it can undo what it holds."""
    net, head = predictor.network.net, predictor.heads[0]
    is_plain = type(net).__module__.startswith("keras.") and isinstance(net, keras.Model)
    steps = getattr(net, "operations", None) or net.layers if is_plain else []
    steps = [step for step in steps if not isinstance(step, keras.layers.InputLayer)]
    if [type(step) for step in steps] == [MainEffect, Monotonic, keras.layers.Add]:
        steps = [] if set(steps[0].places) & set(steps[1]._named) else steps[1:2]
    if len(steps) != 1 or type(layer := steps[0]) is not Monotonic or head.custom or head.is_softmax:
        return None
    free = [1] if isinstance(head.likelihood, Heteroscedastic) else []
    return layer if set(layer.free_outputs) <= set(free) else None


def pieces(predictor: Predictor) -> list[Monotone | Order]:
    layer, tabular = _layer(predictor), predictor.encoder.preprocess
    if layer is None or not (tabular is None or type(tabular) is Tabular):
        return []
    columns: dict[int, Column] = {place: place for place in layer._named}
    orders_held: list[Monotone | Order] = []
    if tabular is not None:
        categories = tabular.categories()
        columns = {tabular.places(name)[0]: name for name in tabular.encodings if name not in categories}
        for name, levels in categories.items():
            level_at = dict(zip(tabular.places(name, levels), levels, strict=True))
            orders = (order for order in layer.orders if len(order) > 1 and set(order) <= set(level_at))
            orders_held += [Order(name, [level_at[place] for place in order]) for order in orders]
    sloped = {column for grouping in predictor.encoder.groupings for column in grouping.slopes}
    if sloped and tabular is None:
        return []
    columns = {place: column for place, column in columns.items() if column not in sloped}
    up, down = ([columns[place] for place in side if place in columns] for side in (layer.increasing, layer.decreasing))
    return [Monotone(up, down), *orders_held] if up or down else orders_held


def proves(predictor: Predictor, piece: Knowledge, rows: Rows) -> bool:
    held = pieces(predictor) if type(piece) in (Monotone, Order) else []
    signs = {rows.locate(c): sign for known in held if isinstance(known, Monotone) for c, sign in known.signs.items()}

    def ranks(column: Column, levels: list[object]) -> bool:
        orders = (law.levels for law in held if isinstance(law, Order) and law.column == rows.locate(column)[0])
        return any([level for level in order if level in levels] == levels for order in orders)

    def rises(column: Column, sign: int) -> bool:
        order = rows.order(rows.locate(column)[0])
        return ranks(column, order[::sign]) if order else signs.get(rows.locate(column)) == sign

    if isinstance(piece, Order):
        return ranks(piece.column, piece.levels)
    return isinstance(piece, Monotone) and all(rises(*signed) for signed in piece.signs.items())
