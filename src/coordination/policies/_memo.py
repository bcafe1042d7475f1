"""A shortcut: what a memoryless policy made of an observation is computed once."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

_MOST_NUMBERS = 4_000_000
_MOST_ROWS = 50_000
_TRIAL_LOOKUPS = 2_000


class Memo:
    """A bounded table with one row of numbers for each observation."""

    def __init__(self) -> None:
        self._row_of: dict[Hashable, int] = {}
        self._table: np.ndarray | None = None
        self._lookups = self._misses = 0

    @property
    def pays(self) -> bool:
        """False once observations have proved not to repeat, as continuous ones do not."""
        return self._lookups < _TRIAL_LOOKUPS or self._misses < 0.9 * self._lookups

    def rows(
        self, keys: Sequence[Hashable], compute: Callable[[list[int]], np.ndarray]
    ) -> np.ndarray:
        """One row for each key. `compute` gets the positions of the keys that are new."""
        row_of = self._row_of
        if self._table is not None and len(row_of) + len(keys) > len(self._table):
            row_of.clear()
        new = {key: position for position, key in enumerate(keys) if key not in row_of}
        self._lookups += len(keys)
        self._misses += len(new)
        if new:
            fresh = compute(list(new.values()))
            if self._table is None or len(self._table) < len(fresh):
                capacity = min(_MOST_ROWS, _MOST_NUMBERS // fresh.shape[1])
                self._table = np.empty((max(capacity, len(keys)), fresh.shape[1]))
            start = len(row_of)
            self._table[start : start + len(new)] = fresh
            row_of.update(zip(new, range(start, start + len(new)), strict=True))
        assert self._table is not None
        return self._table[[row_of[key] for key in keys]]
