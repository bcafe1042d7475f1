"""The one registry of built-in scores, by name and by their kind in rule files."""

from typing import Any, ClassVar

from coordination._checks import unknown_name
from coordination.rules._score import Score

#: For each name, the class and the arguments that the name stands for.
BY_NAME: dict[str, tuple[type["BuiltinScore"], dict[str, Any]]] = {}
BY_KIND: dict[str, type["BuiltinScore"]] = {}


class BuiltinScore(Score):
    """A subclass in any module of `builtin` is registered, and needs no other line anywhere.

    Attributes:
        kind: Names the class in rule files.
        saved: The attributes that rule files hold. With `kind`, this is the file format: a field
            that was released keeps its name and meaning.
        names: What users may call it, each with arguments for the constructor.
        needs_pool: Whether it is of no use until it is fitted.
        needs_answers: Whether it is fitted on `Episodes` in which the expert acted, not on a pool.
        takes_answers: Whether `calibrate` fits it on such episodes, though a pool would do.
        tuned_on_levels: Whether `calibrate` takes its percentiles over the validation levels.
        ignores_the_past: Whether `step` works without a memory, and so on a sample of steps.
    """

    kind: ClassVar[str]
    saved: ClassVar[tuple[str, ...]] = ()
    names: ClassVar[dict[str, dict[str, Any]]] = {}
    needs_pool = needs_answers = takes_answers = tuned_on_levels = False
    ignores_the_past = False
    uses_value = uses_samples = False
    _gets_copies = False

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            BY_KIND[cls.kind] = cls
        for name, arguments in vars(cls).get("names", {}).items():
            BY_NAME[name] = cls, arguments

    def get_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.saved}

    def set_state(self, state: dict[str, Any]) -> None:
        if state.keys() != set(self.saved):
            raise ValueError(f"the score {self.kind!r} has the fields {sorted(state)}")
        vars(self).update(state)

    def variants(self) -> list[Score]:
        """The forms of this fitted score among which `calibrate` chooses."""
        return [self]


def is_score_name(text: str) -> bool:
    """Tells "knn:observation" from an import path."""
    return text.partition(":")[0] in BY_NAME


def check_score_name(name: str, also: tuple[str, ...] = ()) -> str:
    short = name.removesuffix(":features")
    canonical = short if f"{short}:observation" in BY_NAME else name
    if canonical not in (*BY_NAME, *also):
        raise ValueError(unknown_name("score", name, (*BY_NAME, *also)))
    return canonical
