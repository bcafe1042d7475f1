import numpy as np
import pytest
from anls import anls_score
from hypothesis import given, settings
from hypothesis import strategies as st

from coordination.metrics import anls

texts = st.text("aAbé \n", max_size=8)


@settings(max_examples=200)
@given(texts, st.lists(texts, min_size=1, max_size=3))
def test_strings_agree_with_the_anls_package(prediction, answers):
    # The package drops a similarity of exactly 0.5, unless its threshold is nudged.
    expected = anls_score(prediction, answers, threshold=0.5 + 1e-9)
    assert anls(prediction, answers) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("prediction", "answers", "expected"),
    [
        (" Blue\t KEY ", "blue key", 1),
        ("kitten", "sitting", 4 / 7),
        ("ab", "ax", 0.5),
        ("abcde", "abxyz", 0),
        ("key", np.array(["door", "keys"]), 0.75),
        ("", [], 1),
        (" ", "", 1),
        ([], [], 1),
        ([""], [], 1),
        ("key", [], 0),
        (["key"], [], 0),
        ("", ["key"], 0),
        ([], ["key"], 0),
        (["door", "key"], ["key", "door"], 1),
        (["key"], ["key", "door"], 0.5),
        (["key", "key", "key"], "key", 1 / 3),
        (["door", "key"], [["ball"], ["keys", "door"]], 0.875),
        ("key", [["key", "door"]], 0.5),
        (["key"], ["key", ["ball", "box"]], 1),
        # Taking the exact match first would leave a pair worth 0, for a total of 0.5.
        (["aaaaa", "aaabb"], ["aaaaa", "ccaaa"], 0.6),
    ],
)
def test_worked_examples(prediction, answers, expected):
    assert anls(prediction, answers) == pytest.approx(expected)


@given(st.lists(texts, max_size=4), st.lists(texts, max_size=4))
def test_list_matching_is_symmetric_and_ignores_order(left, right):
    assert anls(left, right) == pytest.approx(anls(right[::-1], left))
    assert anls(left, left[::-1]) == 1


@pytest.mark.parametrize(
    ("prediction", "answers", "name"),
    [(None, "a", "prediction"), ([["a"]], "a", "prediction"), ("4", [4], "answers")],
)
def test_anything_but_text_is_named(prediction, answers, name):
    with pytest.raises(ValueError, match=f"{name} must be text"):
        anls(prediction, answers)
