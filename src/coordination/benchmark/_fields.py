"""The types of a config's values, and what all of its sections have in common."""

import inspect
import re
import unicodedata
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from coordination._checks import unknown_name
from coordination._numbers import read_real, read_whole
from coordination.benchmark._yaml import Unquoted, is_null, typed

VALIDATIONS = ("true", "simulated")


def _number(read: Callable[[str], float]) -> BeforeValidator:
    return BeforeValidator(lambda value: read(str(value)))


def listed(value: Any) -> list[Any]:
    """A single value stands for a list of one."""
    return list(value) if isinstance(value, list | tuple) else [value]


def _distinct(values: list[Any]) -> list[Any]:
    names = [getattr(value, "label", value) for value in values]
    for index, name in enumerate(names):
        if name in names[:index]:
            raise ValueError(f"{name!r} is listed twice. Keep one.")
    return values


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text.encode(errors="replace").decode())


def _validation_name(text: str) -> str:
    name = "true" if text.lower() in ("yes", "on") else text.lower()
    if name not in VALIDATIONS:
        raise ValueError(unknown_name("validation", text, VALIDATIONS))
    return name


Text = Annotated[str, Field(min_length=1, max_length=1000)]
Name = Annotated[Text, AfterValidator(_composed)]
Validation = Annotated[Text, AfterValidator(_validation_name)]
Real = Annotated[float, _number(read_real)]
Amount = Annotated[float, Field(ge=0), _number(read_real)]
Whole = Annotated[int, Field(ge=0, le=10**12), _number(read_whole)]
Count = Annotated[int, Field(ge=1, le=10**12), _number(read_whole)]
Seed = Annotated[int, Field(ge=0, lt=10**9), _number(read_whole)]
Keywords = Annotated[dict[str, Any], BeforeValidator(typed)]
LIST = (Field(min_length=1), BeforeValidator(listed))
SET = (Field(min_length=1, max_length=200), BeforeValidator(listed), AfterValidator(_distinct))


def plain_name(spelling: str) -> str:
    return re.sub(r"[\s-]+", "_", spelling.strip().lower())


class Section(BaseModel):
    """A mapping whose keys may be in any letter case. An empty value is as good as none."""

    model_config = ConfigDict(allow_inf_nan=False, str_strip_whitespace=True)

    @classmethod
    def spelled_out(cls, given: Any) -> Any:
        """The mapping that a shorter form stands for."""
        return given

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        given = cls.spelled_out(given)
        if not isinstance(given, dict):
            raise ValueError(f"Expected lines of 'key: value', not {given!r:.60}.")
        found = {}
        for spelling, value in given.items():
            key = plain_name(spelling)
            if key not in cls.model_fields:
                raise ValueError(unknown_name("key", spelling, cls.model_fields))
            if key in found:
                raise ValueError(f"The key {key!r} is repeated as {spelling!r}. Keep one.")
            found[key] = value
        return {k: v for k, v in found.items() if k in ("name", "label") or not is_null(v)}


def fit_signature(kwargs: dict[str, Any], function: Callable[..., Any]) -> dict[str, Any]:
    """Free-form keywords as the types that the function's defaults and annotations ask for.

    YAML has no tuples, and a quoted "false" would count as true.
    """
    parameters: Mapping[str, inspect.Parameter] = {}
    with suppress(ValueError):  # A class that is written in C may have no signature.
        parameters = inspect.signature(function).parameters
    # MiniGrid's keywords have no annotations, and its sequences are positions.
    is_minigrid = getattr(function, "__module__", "").startswith("minigrid.")
    fitted = {}
    for name, value in kwargs.items():
        hint = _hint(parameters.get(name))
        if name == "max_episode_steps" and isinstance(value, float | str):  # Gymnasium's own.
            value = read_whole(str(value))
        elif isinstance(value, list) and (is_minigrid or ("tuple" in hint and "list" not in hint)):
            value = tuple(value)
        elif isinstance(value, str) and hint in ("int", "float", "bool"):
            value = typed(Unquoted(value))
        fitted[name] = value
    return fitted


def _hint(parameter: inspect.Parameter | None) -> str:
    if parameter is None:
        return ""
    hint = (
        type(parameter.default) if parameter.annotation is parameter.empty else parameter.annotation
    )
    return (hint.__name__ if isinstance(hint, type) else str(hint)).lower().removesuffix(" | none")
