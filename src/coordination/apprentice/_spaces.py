"""The spaces that an apprentice is for."""

from typing import Any

from gymnasium import spaces

from coordination._observations import leaves
from coordination.policies import BoxActions, MultiDiscreteActions, actions_of


def learnable_actions(space: Any) -> Any:
    actions = actions_of(space)
    if not isinstance(actions, MultiDiscreteActions | BoxActions):
        raise ValueError(
            f"An apprentice cannot learn actions of {space}. Use Discrete, "
            "MultiDiscrete, MultiBinary or Box actions, or give the novice as it is."
        )
    return actions


def checked_outline(given: Any, known: list[str] | None, what: str) -> list[str]:
    """That of an env's or a recording's spaces, which must be the `known` one if there is any."""
    outline = [_outline(given.observation_space), actions_of(given.action_space).description]
    if known is not None and outline != known:
        raise ValueError(
            "This apprentice was taught with observations {} and actions {}, but the {} has {} and "
            "{}. Use the same spaces, or teach a new one.".format(*known, what, *outline)
        )
    return outline


def parts_of(space: Any) -> list[Any]:
    """The spaces of an observation's parts, in the order of its `leaves`."""
    return list(leaves(_nested(space)))


def _nested(space: Any) -> Any:
    """The space in the structure of its observations."""
    if isinstance(space, spaces.Dict):
        return {name: _nested(part) for name, part in space.items()}
    return tuple(map(_nested, space)) if isinstance(space, spaces.Tuple) else space


def _outline(space: Any) -> str:
    """The structure and sizes. A shift may change a Box's bounds, so they are left out."""
    if isinstance(space, spaces.Dict):
        return "{" + ", ".join(f"{k}: {_outline(space[k])}" for k in sorted(space)) + "}"
    if isinstance(space, spaces.Tuple):
        return f"({', '.join(map(_outline, space))})"
    if isinstance(space, spaces.Discrete):
        return f"Discrete({space.n})"
    return "of any length" if space.shape is None else f"of shape {space.shape}"
