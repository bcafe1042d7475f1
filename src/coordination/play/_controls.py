"""An action space as the page's controls: named buttons, or sliders and text fields."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from coordination.policies import actions_of

_MOST_BUTTONS = 64
# Gymnasium's own envs do not name their actions.
_KNOWN_NAMES = {
    "Acrobot": ("left", "no torque", "right"),
    "Blackjack": ("stick", "hit"),
    "CartPole": ("left", "right"),
    "CliffWalking": ("up", "right", "down", "left"),
    "FrozenLake": ("left", "down", "right", "up"),
    "FrozenLake8x8": ("left", "down", "right", "up"),
    "LunarLander": ("no engine", "left engine", "main engine", "right engine"),
    "MountainCar": ("left", "coast", "right"),
    "Taxi": ("down", "up", "right", "left", "pickup", "drop"),
}
_KNOWN_AXES = {
    "CarRacing": ("steer", "gas", "brake"),
    "LunarLander": ("main engine", "side engines"),
    "LunarLanderContinuous": ("main engine", "side engines"),
    "MountainCarContinuous": ("force",),
    "Pendulum": ("torque",),
}
# As a browser names them. N, P and T are the page's own.
_KEYS = {
    "ArrowLeft": ("left", "left engine"),
    "ArrowRight": ("right", "right engine"),
    "ArrowUp": ("up", "forward", "main engine"),
    "ArrowDown": ("down", "no engine", "no torque", "coast"),
    " ": ("toggle", "fire"),
    "u": ("pickup",),
    "d": ("drop",),
}
_OTHER_KEYS = "1234567890abcefghijklmoqrsvwxyz"
# The keys that lower and raise each number of an action in real time.
_AXIS_KEYS = [
    ("ArrowLeft", "ArrowRight"),
    ("ArrowDown", "ArrowUp"),
    *map(tuple, ["ad", "sw", "jl", "ki"]),
]
_PEDALS = {"main engine": (None, "ArrowUp"), "gas": (None, "ArrowUp"), "brake": (None, "ArrowDown")}
_IDLE = ("noop", "no engine", "no torque", "coast")
_JOYSTICK = re.compile("(up|down)?(left|right)?(fire)?")
_KEY_OF = {name: key for key, names in _KEYS.items() for name in names}


def _own_names(env: gym.Env) -> Sequence[str] | None:
    inner = env.unwrapped
    if inner.action_space != env.action_space:
        return None  # A wrapper has changed what the actions mean.
    space, known = env.action_space, _KNOWN_AXES
    if isinstance(space, spaces.Discrete):
        known = _KNOWN_NAMES
        if hasattr(inner, "get_action_meanings"):
            return [name.lower() for name in inner.get_action_meanings()]
        if members := getattr(getattr(inner, "actions", None), "__members__", None):
            return list(members)[: space.n]
    if type(inner).__module__.startswith("gymnasium.") and inner.spec is not None:
        return known.get(inner.spec.name)
    return None


def _keys(names: Sequence[str]) -> list[str | None]:
    others = iter(_OTHER_KEYS)
    keys: list[str | None] = []
    for name in names:
        key = _KEY_OF.get(name.lower())
        keys.append(key if key and key not in keys else next(others, None))
    return keys


def _chord(name: str) -> list[str] | None:
    """The keys to hold together for an action such as Atari's "upleftfire", or none to idle."""
    if name in _IDLE:
        return []
    parts = _JOYSTICK.fullmatch(name) if name else None
    return parts and [_KEY_OF[part] for part in parts.groups() if part]


def _add_axis_keys(fields: list[dict[str, Any]]) -> None:
    pedals = {_PEDALS.get(field["name"], (None, None))[1] for field in fields} - {None}
    free = (keys for keys in _AXIS_KEYS if pedals.isdisjoint(keys))
    for field in fields:
        if field.get("low") is not None and field.get("high") is not None:
            field["keys"] = _PEDALS.get(field["name"]) or next(free, None)


def _fields(space: spaces.Space, label: str) -> Iterator[dict[str, Any]]:
    """One field for each number or text in an action."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for name, part in _parts(space):
            yield from _fields(part, f"{label} {name}")
    elif isinstance(space, spaces.Text):
        yield {"name": label, "longest": space.max_length}
    else:
        low, high = _bounds(space)
        for index, bounds in enumerate(
            zip(low.ravel().tolist(), high.ravel().tolist(), strict=True)
        ):
            least, most = (float(bound) if math.isfinite(bound) else None for bound in bounds)
            name = f"{label} {index}" if low.size > 1 else label
            yield {"name": name, "low": least, "high": most, "whole": low.dtype.kind != "f"}


def _parts(space: spaces.Dict | spaces.Tuple) -> list[tuple[Any, spaces.Space]]:
    return list(space.items() if isinstance(space, spaces.Dict) else enumerate(space))


def _bounds(space: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.Discrete):
        return np.array(space.start), np.array(space.start + space.n - 1)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + space.nvec - 1
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, int), np.ones(space.shape, int)
    raise ValueError(
        f"The page has no controls for the action space {space}. Wrap the env so that its "
        "actions are numbers or text, or tuples and dicts of these."
    )


def _values(space: spaces.Space, action: Any) -> list[Any]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return [value for name, part in _parts(space) for value in _values(part, action[name])]
    return np.ravel(action).tolist()


def _action(space: spaces.Space, values: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {name: _action(part, values) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple([_action(part, values) for part in space])
    if isinstance(space, spaces.Text):
        return next(values)
    shape = _bounds(space)[0].shape
    numbers = np.reshape([next(values) for _ in range(math.prod(shape))], shape)
    return actions_of(space).checked(numbers, "person")


class Controls:
    """To the page, an action is a list of values: one for each field, or the button's one."""

    def __init__(self, env: gym.Env, names: Sequence[str] | None) -> None:
        self._space = space = env.action_space
        self._fields = list(_fields(space, "action"))
        self._buttons: list[dict[str, Any]] = []
        if isinstance(space, spaces.Discrete) and (names or space.n <= _MOST_BUTTONS):
            actions = range(space.start, space.start + space.n)
            self._buttons = [{"name": f"action {action}", "value": action} for action in actions]
        controls = self._buttons or self._fields
        if names is None and (own := _own_names(env)) and len(own) == len(controls):
            names = own
        if names is not None:
            if isinstance(names, str) or len(names) != len(controls):
                raise ValueError(
                    f"The action space {space} needs {len(controls)} action names, in order, "
                    f"not {names!r}."
                )
            for control, name in zip(controls, names, strict=True):
                control["name"] = str(name)
        keys = _keys([button["name"] for button in self._buttons])
        for button, key in zip(self._buttons, keys, strict=True):
            button["key"], button["chord"] = key, _chord(button["name"].lower())
        _add_axis_keys(self._fields)

    def to_json(self) -> dict[str, Any]:
        return {"buttons": self._buttons, "fields": [] if self._buttons else self._fields}

    def values(self, action: Any) -> list[Any]:
        return _values(self._space, action)

    def action(self, values: list[Any]) -> Any:
        """Raises ValueError unless the values are an action of the space."""
        if len(values) != len(self._fields):
            raise ValueError(f"An action has {len(self._fields)} values, not {len(values)}.")
        action = _action(self._space, iter(values))
        if not self._space.contains(action):
            raise ValueError(f"{action!r} is outside the action space {self._space}.")
        return action
