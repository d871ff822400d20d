"""Knowledge that some tokens are interchangeable, and the rows of text that it speaks of."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from tfp_banana.data import tables
from tfp_banana.data.inputs import Encoder
from tfp_banana.knowledge import changes
from tfp_banana.knowledge.rows import Rows

Token = int | str | None
_NOTHING = -1


@dataclasses.dataclass(frozen=True)
class Sentences:
    """The input `name` of the `raw` rows as `ids`, `(rows, places)`, with 0 for padding.

    Text is split as the model's `TextVectorization` splits it, but with a vocabulary of all its `words`.
    """

    raw: dict[str, np.ndarray]
    name: str
    ids: np.ndarray
    splitter: keras.layers.TextVectorization | None

    @classmethod
    def of(cls, encoder: Encoder, raw: dict[str, np.ndarray], words: Sequence[str] = ()) -> "Sentences | None":
        """None if no input holds tokens. Of several, it takes the longest text or the highest ids."""
        texts = {name: values.ravel().tolist() for name, values in raw.items() if tables.is_text(values)}
        if encoder.vectorizer is not None and texts:
            name, config = max(texts, key=lambda name: sum(map(len, texts[name]))), encoder.vectorizer.get_config()
            splitter = keras.layers.TextVectorization(standardize=config["standardize"], split=config["split"])
            splitter.adapt([*texts[name], *words])
            return cls(raw, name, np.asarray(splitter(texts[name])), splitter)
        numbers = {name: values for name, values in raw.items() if values.ndim == 2 and name not in texts}
        if not encoder.discrete or not (whole := [name for name, values in numbers.items() if not (values % 1).any()]):
            return None
        name = max(whole, key=lambda name: raw[name].max())
        return cls(raw, name, raw[name].astype(np.int64), None)

    @property
    def words(self) -> np.ndarray | None:
        return self.splitter and np.array(list(map(str, self.splitter.get_vocabulary())), object)

    def written(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        """The inputs with these `ids`. Where one is `_NOTHING` the others close up, in a mask beside them too."""
        is_padded_in_front = np.mean(self.ids[:, 0] == 0) > np.mean(self.ids[:, -1] == 0)
        order = np.argsort((ids == _NOTHING) != is_padded_in_front, 1, kind="stable")

        def closed_up(values: np.ndarray) -> np.ndarray:
            return np.take_along_axis(np.where(ids == _NOTHING, 0, values), order, 1).astype(values.dtype)

        if self.splitter is None:
            beside = {name: values for name, values in self.raw.items() if values.shape == ids.shape}
            beside[self.name] = ids.astype(self.raw[self.name].dtype)
            return {name: closed_up(values) for name, values in beside.items()}
        space, words = " " * (self.splitter.get_config()["split"] != "character"), self.words
        assert words is not None
        texts = [space.join(words[row[row > 0]]) for row in ids]
        return {self.name: np.array(texts, object).reshape(self.raw[self.name].shape)}


class IgnoreTokens(changes.Unchanged):
    """Which of these tokens stands in a place does not matter.

    The measure and the default tolerance are those of `Invariant`, for a change of each of them into another.

    Args:
        tokens: Ids, or words if the model has a `TextVectorization`. None among them stands for no token at all, and
            so says that their presence does not matter either. One token alone says just that.
        **kwargs: `tolerance`, `name` and `output`; see `Knowledge`.

    Examples:
        >>> IgnoreTokens(["monday", "tuesday", None])
    """

    argument_names = ("tokens",)

    def __init__(self, tokens: Token | Sequence[Token], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        listed = np.array(sorted(tokens, key=str) if isinstance(tokens, set) else tokens, object).ravel().tolist()
        self.tokens = list(dict.fromkeys(token.item() if isinstance(token, np.generic) else token for token in listed))
        named = [token for token in self.tokens if token is not None]
        if not named or not all(type(token) is str or (type(token) is int and token >= 0) for token in named):
            raise ValueError(f"`tokens` must list words, or ids from 0. Received: {tokens!r:.80}")

    def default_name(self) -> str:
        return f"IgnoreTokens({', '.join(map(str, self.tokens[:5]))}{', ...' * (len(self.tokens) > 5)})"

    def is_plain_data(self) -> bool:
        return True

    def _words(self, encoder: Encoder) -> list[str]:
        """The tokens other than None, for a model that takes text."""
        if encoder.vectorizer is None:
            if any(isinstance(token, str) for token in self.tokens):
                raise ValueError(f"{self} has words, and the model has no TextVectorization. Give their ids.")
            return []
        known = encoder.vectorizer.get_vocabulary()
        if any(isinstance(token, int) and token >= len(known) for token in self.tokens):
            raise ValueError(f"{self} has an id beyond the model's {len(known)} tokens.")
        return [token if isinstance(token, str) else str(known[token]) for token in self.tokens if token is not None]

    def _choices(self, sentences: Sentences, words: list[str]) -> np.ndarray:
        ids: Any = [token for token in self.tokens if token is not None]
        if sentences.splitter is not None:
            split = np.asarray(sentences.splitter(words))
            if split.shape[1] != 1 or not split.all():
                raise ValueError(f"{self} needs words that the model's TextVectorization makes one token each.")
            ids = split[:, 0]
        ids = np.unique(ids)
        return np.r_[_NOTHING, ids] if None in self.tokens or len(ids) == 1 else ids

    def _read(self, rows: Rows) -> tuple[Sentences, np.ndarray]:
        """The rows, and the ids that may take each other's place in them."""
        if (sentences := Sentences.of(rows.encoder, rows.raw(), words := self._words(rows.encoder))) is None:
            raise ValueError(f"{self} needs a model that takes text, or a row of ids for an Embedding.")
        return sentences, self._choices(sentences, words)

    def stratify(self, rows: Rows) -> np.ndarray:
        sentences, choices = self._read(rows)
        if not (holders := np.isin(sentences.ids, choices).any(1)).any():
            raise ValueError(f"{self} finds none of its tokens in {len(rows)} rows. Add rows that have them.")
        return holders.astype(int)

    def prepare_rows(self, rows: Rows) -> dict[str, Any]:
        sentences, choices = self._read(rows)
        held = np.isin(ids := sentences.ids.copy(), choices)
        others = np.searchsorted(choices, ids[held]) + rows.rng.integers(1, len(choices), held.sum())
        ids[held] = choices[others % len(choices)]
        return changes.prepare(rows, rows.features(), rows.features(sentences.written(ids)))
