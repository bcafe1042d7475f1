"""From rows of entries to a network's input: numbers are standardised, and categories one-hot."""

import re
import zlib
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from coordination.learning._arrays import evenly, side_by_side

_MOST_CATEGORIES = 1024
_MOST_VALUES = 16
_FEW_ENTRIES = 8
_ROWS_TO_FIT = 4000
_CLIP = 5.0
# Stored networks depend on this number, and on how `word_counts` fills the entries.
TEXT_ENTRIES = 128


class FlatInputs(NamedTuple):
    """One row a step. `widths` are those of its parts, which are, in order:

    the proposal; what the novice does on average; the episode so far and the novice's own doubts;
    its features; the observation.
    """

    rows: np.ndarray
    widths: np.ndarray
    #: The columns that a network may have been fitted without: `(part, first column, count)`.
    optional: tuple[tuple[int, int, int], ...] = ()

    def narrowed(self, widths: np.ndarray | None) -> "FlatInputs":
        """Without the optional columns that a network fitted on `widths` never saw."""
        rows, own = self.rows, self.widths.copy()
        for part, start, count in reversed(self.optional):
            if widths is not None and own[part] - count == widths[part]:
                rows, own[part] = np.delete(rows, slice(start, start + count), axis=1), widths[part]
        return self if rows is self.rows else FlatInputs(rows, own)

    @property
    def proposals(self) -> np.ndarray:
        return self.rows[:, : self.widths[0]]

    @property
    def expected(self) -> np.ndarray:
        return self.rows[:, self.widths[0] : 2 * self.widths[0]]


@lru_cache(maxsize=4096)
def word_counts(text: str) -> np.ndarray:
    """Its words, its pairs of words and the whole text, counted by the hashing trick."""
    words = re.findall(r"\w+|\S", text.lower())
    pieces = [*words, *map(" ".join, pairwise(words)), f"<{text}>"]
    hashes = np.array([zlib.crc32(piece.encode(errors="replace")) for piece in pieces])
    return np.bincount(hashes % TEXT_ENTRIES, np.where(hashes >> 31, -1, 1), TEXT_ENTRIES)


class Encoder(NamedTuple):
    """Standardises the entries in `numbers`, and tests those in `categories` for `values`."""

    widths: np.ndarray
    numbers: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    categories: np.ndarray
    values: np.ndarray

    @classmethod
    def fitted(cls, inputs: FlatInputs, most_categories: int = _MOST_CATEGORIES) -> Self:
        """The proposal is left out, and so is whatever never varies."""
        rows = inputs.rows[evenly(len(inputs.rows), _ROWS_TO_FIT)]
        proposal_end, _, features_start, observation_start, width = inputs.widths.cumsum()
        mean, scale = rows.mean(axis=0, dtype=np.float64), rows.std(axis=0, dtype=np.float64)
        is_number = scale > 1e-6 * np.abs(mean)
        is_number[:proposal_end] = False
        if features_start < observation_start:
            # One scale for all features, so that a unit that seldom fires is not blown up.
            features = slice(features_start, observation_start)
            scale[features] = 2 * np.sqrt(np.mean(scale[features] ** 2))

        is_small = width - observation_start <= _FEW_ENTRIES
        is_whole = is_number & (rows == np.rint(rows)).all(axis=0)
        found: list[tuple[int, int, float]] = []
        for entry in observation_start + np.flatnonzero(is_whole[observation_start:]):
            values, counts = np.unique(rows[:, entry], return_counts=True)
            if is_small or len(values) <= _MOST_VALUES:
                is_number[entry] = is_small
                found += [(-n, entry, value) for n, value in zip(counts, values, strict=True)]
        commonest = np.array(sorted(found)[:most_categories]).reshape(-1, 3)
        numbers = np.flatnonzero(is_number)
        return cls(
            widths=inputs.widths,
            numbers=numbers,
            mean=mean[numbers].astype(np.float32),
            scale=scale[numbers].astype(np.float32),
            categories=commonest[:, 1].astype(np.intp),
            values=commonest[:, 2].astype(np.float32),
        )

    def __call__(self, inputs: FlatInputs) -> np.ndarray:
        inputs = inputs.narrowed(self.widths)
        # What was fitted without observations has no use for them.
        compared = slice(None if self.widths[-1] else -1)
        if (inputs.widths[compared] != self.widths[compared]).any():
            raise ValueError(
                "This learned score was fitted with another novice or env: its actions, outputs, "
                f"features and observation had the sizes {self.widths[1:].tolist()}, and now have "
                f"{inputs.widths[1:].tolist()}. Learn again with this novice and env."
            )
        return self.encoded(inputs.rows)

    def encoded(self, rows: Any) -> Any:
        numbers = (rows[:, self.numbers] - self.mean) / self.scale
        return side_by_side([numbers.clip(-_CLIP, _CLIP), rows[:, self.categories] == self.values])

    def sources_in(self, earlier: "Encoder") -> np.ndarray:
        """For each of its outputs, the place of the same one in `earlier`'s, or -1."""
        places = {column: place for place, column in enumerate(earlier._columns())}
        return np.array([places.get(column, -1) for column in self._columns()], dtype=np.intp)

    def _columns(self) -> list[Any]:
        pairs = zip(self.categories.tolist(), self.values.tolist(), strict=True)
        return [*self.numbers.tolist(), *pairs]
