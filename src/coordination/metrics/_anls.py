"""Graded agreement between text answers."""

from collections.abc import Sequence

import numpy as np

Answer = str | Sequence[str]

_CUT_OFF = 0.5


def anls(prediction: Answer, answers: str | Sequence[Answer]) -> float:
    """Normalised Levenshtein similarity of one prediction to its best accepted answer, 0 to 1.

    Two strings score 1 minus their edit distance over the longer length, after lower-casing and
    collapsing white space. Under 0.5 that becomes 0. Exactly 0.5 is kept, where the `anls`
    package gives 0.

    - A string prediction is compared with each entry of `answers`.
    - A list prediction is compared with a flat list of strings as *one* list answer: items are
      paired in the best order, and the total is divided by the longer length.
    - If `answers` holds lists, each entry is one accepted answer, and a string is a list of one.
    - Blank strings are ignored as list items. With no answer (`[]` or `""`), an empty
      prediction scores 1 and any other 0.

    >>> anls("Blue  key", ["red door", "blue keys"]) == 1 - 1 / 9
    True
    >>> anls(["door", "key"], ["key", "door", "ball", "box"])
    0.5

    Args:
        prediction: A text, or a list of texts.
        answers: The accepted answers.

    Returns:
        From 0 to 1. Use `1 - anls(...)` as a loss.
    """
    predicted = _items(prediction, "prediction")
    entries = _entries(answers, "answers")
    is_flat = all(isinstance(entry, str) for entry in entries)
    if not entries or (is_flat and not isinstance(prediction, str)):
        entries = [entries]
    return max(_match(predicted, _items(entry, "answers")) for entry in entries)


def _entries(value: object, name: str) -> list:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, str):
        return [value]
    if isinstance(value, bytes) or not isinstance(value, Sequence):
        raise _not_text(value, name)
    return list(value)


def _items(answer: object, name: str) -> list[str]:
    items = _entries(answer, name)
    for item in items:
        if not isinstance(item, str):
            raise _not_text(item, name)
    return [" ".join(words) for item in items if (words := item.lower().split())]


def _not_text(value: object, name: str) -> ValueError:
    return ValueError(
        f"{name} must be text or a list of texts, but {value!r} was found. "
        "Convert numbers with str(), and write no answer as ''."
    )


def _match(predicted: list[str], expected: list[str]) -> float:
    from rapidfuzz.distance import Levenshtein
    from scipy.optimize import linear_sum_assignment

    if not predicted or not expected:
        return float(predicted == expected)
    similarity = np.array(
        [[Levenshtein.normalized_similarity(a, b) for b in expected] for a in predicted]
    )
    similarity[similarity < _CUT_OFF] = 0
    pairs = linear_sum_assignment(similarity, maximize=True)
    return float(similarity[pairs].sum() / max(similarity.shape))
