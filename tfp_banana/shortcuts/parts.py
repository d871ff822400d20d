"""The parts that a row is cut into: its columns, its tokens, or its independent components."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from tfp_banana.analysis.probe import shown
from tfp_banana.data import tables
from tfp_banana.data.inputs import Encoder
from tfp_banana.data.tables import Table
from tfp_banana.knowledge import Ignore, IgnoreTokens, Knowledge, directions
from tfp_banana.knowledge.tokens import Sentences
from tfp_banana.prediction.predictor import Predictor
from tfp_banana.shortcuts import components, pictures
from tfp_banana.shortcuts.agreement import Side, Values

_MOST_TOKENS, _FEWEST_USES, _MOST_NAMED, _SHOWN_TOKENS = 1000, 8, 5, 9


class Finding(NamedTuple):
    """A side in the user's terms. `draw` takes a figure and a `title`."""

    what: str
    knowledge: Knowledge
    draw: Callable[..., None]
    columns: list[str | int] = []


class Parts(Protocol):
    """One way to cut the rows. If its parts `are_mixtures`, it says little that one side has fewer of them."""

    values: Values
    are_mixtures: bool

    def finding(self, side: Side) -> Finding: ...


def _ends(amounts: np.ndarray) -> list[np.ndarray]:
    """The rows that have most and least."""
    order = np.argsort(amounts, kind="stable")
    return [order[::-1][: pictures.SHOWN], order[: pictures.SHOWN]]


def _listed(noun: str, names: list[Any]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return f"the {noun}{'s' * (len(names) > 1)} {', '.join(map(repr, names[:_MOST_NAMED]))}{more}"


class Columns:
    are_mixtures = False

    def __init__(self, encoder: Encoder, both: Table, split: int) -> None:
        self._split, self._columns = split, dict[str | int, np.ndarray]()
        self._places: list[tuple[str, int]] = []
        self._raw = both.columns
        for name, values in both.columns.items():
            for place, column in enumerate(values.reshape(len(both), -1).T):
                is_alone = values[0:1].size == 1 and both.kind == "named"
                self._columns[name if is_alone else place if both.kind == "array" else f"{name}[{place}]"] = column
                self._places.append((name, place))
        learned = encoder.tabular.encodings if encoder.tabular else {}
        is_category = [
            "levels" in learned.get(name, {})
            or tables.is_text(both.columns[name])
            or (encoder.discrete and both.columns[name].dtype.kind in "iu")
            for name, _ in self._places
        ]
        pairs = zip(self._columns.values(), is_category, strict=True)
        numbers = [pd.factorize(column, use_na_sentinel=False)[0] if flag else column for column, flag in pairs]
        training, new = np.split(np.array(numbers, np.float64).T, [split])
        self.values = Values(training, new, np.array(is_category))

    def _knowledge(self, side: Side, names: list[str | int]) -> Ignore:
        if all(name in self._raw or isinstance(name, int) for name in names):
            return Ignore(names)
        masks = {name: np.zeros(values.shape[1:], bool) for name, values in self._raw.items()}
        for name, place in (self._places[part] for part in side.parts):
            masks[name].flat[place] = True
        return Ignore(masks)

    def finding(self, side: Side) -> Finding:
        names = [list(self._columns)[part] for part in side.parts]
        ordered = dict.fromkeys([*names, *self._columns])
        # A leak is often blank in the new rows, and then only the training rows can show it.
        start, votes = (self._split, side.votes[1]) if self._varies(side) else (0, side.votes[0])
        own = (self.values.new if start else self.values.training)[:, side.parts[0]]
        amounts = votes[:, 0] if self.values.is_category[side.parts[0]] or np.isnan(own).any() else own
        ends = [
            [", ".join(f"{name}={shown(self._columns[name][start + row])}" for name in ordered) for row in rows]
            for rows in _ends(amounts)
        ]
        draw = functools.partial(pictures.of_records, side=side, ends=ends)
        return Finding(_listed("column", names), self._knowledge(side, names), draw, names)

    def _varies(self, side: Side) -> bool:
        return len(np.unique(np.nan_to_num(self.values.new[:, side.parts]), axis=0)) > 1


class Tokens:
    """A part says whether a row has one of the commonest tokens."""

    are_mixtures = False

    def __init__(self, sentences: Sentences, split: int) -> None:
        self._ids, self._words, self._split = sentences.ids, sentences.words, split
        uses = pd.Series(np.concatenate([np.unique(row[row > 0]) for row in self._ids[:split]])).value_counts()
        self._tokens = np.sort(uses.index[uses >= _FEWEST_USES][:_MOST_TOKENS])
        places = pd.Index(self._tokens).get_indexer(self._ids.ravel()).reshape(self._ids.shape)
        held = np.zeros((len(places), len(self._tokens) + 1), np.int8)  # The last column takes all other tokens.
        np.put_along_axis(held, places, 1, 1)
        self.values = Values(held[:split, :-1], held[split:, :-1], np.ones(len(self._tokens), bool))

    def _named(self, ids: np.ndarray) -> list[Any]:
        return (ids if self._words is None else self._words[ids]).tolist()

    def finding(self, side: Side) -> Finding:
        tokens, first = self._tokens[side.parts], side.parts[0]
        start, held = (self._split, self.values.new) if self.values.new[:, first].any() else (0, self.values.training)
        lengths = np.sum(self._ids[start : start + len(held)] > 0, 1)

        def written(ids: np.ndarray) -> str:
            pairs = zip(self._named(ids), np.isin(ids, tokens), strict=True)
            return " ".join(f"[{name}]" if is_suspect else str(name) for name, is_suspect in pairs)

        fitting = 1 / (2 + np.abs(lengths - _SHOWN_TOKENS))  # Among equals, the rows that fit on a line.
        ends = [
            [written(ids[ids > 0]) for ids in self._ids[start + _ends(sign * held[:, first] + fitting)[0]]]
            for sign in (1, -1)
        ]
        names = self._named(tokens)
        draw = functools.partial(pictures.of_records, side=side, ends=ends)
        return Finding(_listed("token" if self._words is None else "word", names), IgnoreTokens([*names, None]), draw)


class Components:
    """Those of the inputs, or of the features if `directions` would lie in those.

    Coarse ones are still mixed, and could bend with one side while they rise with the other, so they vote unbent.
    """

    are_mixtures = True

    def __init__(
        self, predictor: Predictor, both: Table, features: Any, split: int, new_predictions: np.ndarray, fine: bool
    ) -> None:
        in_features = directions.reads_features(predictor.encoder)
        self._features = directions.features_hash(predictor) if in_features else None
        training, self._new = np.split(
            directions.as_matrix(features if in_features else list(both.columns.values())), [split]
        )
        amplitudes = components.amplitudes(training, self._new, new_predictions, fine)
        self.values = Values(*amplitudes, np.zeros(amplitudes[0].shape[1], bool), bends=fine)
        numbers = [values[split:] for values in both.columns.values() if not tables.is_text(values)]
        self._shown = max((values for values in numbers if values.ndim > 1), key=np.size, default=self._new)
        self._can_mask = not in_features and len(both.columns) == 1

    def finding(self, side: Side) -> Finding:
        amplitudes = self.values.new[:, side.parts]
        energies = np.sum(self._new**2, 1)
        amplitudes = amplitudes * np.where((energies - energies.mean()) @ amplitudes < 0, -1, 1)  # More adds to a row.
        patterns, flat = components.patterns(self._new, amplitudes), self._shown.reshape(len(amplitudes), -1)
        seen = components.patterns(np.nan_to_num(flat), amplitudes).reshape(-1, *self._shown.shape[1:])
        mask = components.region(patterns, self._new.var(0)) if self._can_mask else None
        amounts = amplitudes[:, 0] if mask is None else flat[:, mask].mean(1)
        ends = [self._shown[rows] for rows in _ends(amounts)]
        if mask is not None:
            mask = mask.reshape(self._shown.shape[1:])
            draw = functools.partial(pictures.of_signals, patterns=seen * mask, ends=ends)
            return Finding(f"a region of {mask.sum()} inputs", Ignore(mask), draw)
        draw = functools.partial(pictures.of_signals, patterns=seen, ends=ends)
        what = "a pattern" if len(patterns) == 1 else f"{len(patterns)} patterns"
        where = "inputs" if self._features is None else "features"
        return Finding(f"{what} in the {where}", directions.Directions(patterns, self._features), draw)


def ways(predictor: Predictor, both: Table, features: Any, split: int, new_predictions: np.ndarray) -> Iterator[Parts]:
    """Those to try in turn. `both` has the inputs of the training rows, and from `split` on those of the new ones."""
    encoder, shapes = predictor.encoder, {values.shape for values in both.columns.values()}
    may_be_text = len(shapes) == 1 and (len(both.columns) == 1 or encoder.discrete)
    sentences = Sentences.of(encoder, both.columns) if may_be_text else None
    if sentences is not None and sentences.ids.shape[1] > 1:
        yield Tokens(sentences, split)
    elif encoder.schema.is_table or encoder.tabular:
        yield Columns(encoder, both, split)
    else:
        for fine in (False, True) if encoder.backbone else (True, False):
            yield Components(predictor, both, features, split, new_predictions, fine)
