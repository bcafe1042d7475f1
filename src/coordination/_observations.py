"""Observations of any structure. A batch has the same structure, with arrays for its leaves."""

import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

_LONGEST_PLAIN_KEY = 1024


def stack(observations: Sequence[Any], join: Callable[[Any], np.ndarray] = np.array) -> Any:
    """One batch from single observations, or from batches with `join=np.concatenate`."""
    first = observations[0]
    if isinstance(first, dict):
        return {name: stack([each[name] for each in observations], join) for name in first}
    if isinstance(first, tuple):
        return tuple(stack(parts, join) for parts in zip(*observations, strict=True))
    return join(observations)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {name: map_leaves(function, part) for name, part in tree.items()}
    if isinstance(tree, tuple):
        return tuple(map_leaves(function, part) for part in tree)
    return function(tree)


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, dict):
        for name in sorted(tree):
            yield from leaves(tree[name])
    elif isinstance(tree, tuple):
        for part in tree:
            yield from leaves(part)
    else:
        yield tree


def take(batch: Any, rows: Any) -> Any:
    return map_leaves(lambda leaf: leaf[rows], batch)


def unstack(batch: Any) -> list[Any]:
    return [take(batch, row) for row in range(len(next(leaves(batch))))]


def numeric_leaves(batch: Any) -> list[np.ndarray]:
    """Each leaf as `(rows, entries)`. Text, such as a MiniGrid mission, is left out."""
    found = [leaf.reshape(len(leaf), -1) for leaf in leaves(batch) if leaf.dtype.kind in "biuf"]
    if not found:
        raise ValueError("The observation holds no numbers. Score the novice's features instead.")
    return found


def as_vectors(batch: Any) -> np.ndarray:
    """The numbers in each observation as one float64 row."""
    return np.concatenate(numeric_leaves(batch), axis=1, dtype=np.float64)


def observation_key(observation: Any) -> Hashable:
    """Equal for equal observations from one env."""
    if isinstance(observation, np.ndarray):
        data = observation.tobytes()
        return data if len(data) <= _LONGEST_PLAIN_KEY else hashlib.sha256(data).digest()
    if isinstance(observation, int | float | str | np.generic):
        return observation
    if isinstance(observation, dict):
        return tuple([observation_key(observation[name]) for name in sorted(observation)])
    if isinstance(observation, tuple | list):
        return tuple([observation_key(part) for part in observation])
    raise TypeError(
        f"Cannot compare observations of type {type(observation).__name__}. Wrap the env so "
        "that it gives arrays, numbers, text, or tuples and dicts of these."
    )
