"""A MiniGrid level as a finite set of states, which the level's own `step` moves between."""

from typing import Any, NamedTuple

import numpy as np
from minigrid.core.actions import Actions
from minigrid.core.world_object import Box, Door
from minigrid.minigrid_env import MiniGridEnv

from coordination.minigrid._snapshot import FOREIGN, code_of, snapshot_of

#: The layout as bytes, then the agent's x, y and direction.
GridState = tuple[bytes, int, int, int]

_MOVES = (Actions.left, Actions.right, Actions.forward)
# Their `step` draws random numbers, or keeps track of a mission's progress.
_UNLISTABLE = ("minigrid.envs.dynamicobstacles", "minigrid.envs.babyai")


class _Objects(NamedTuple):
    """What to put back to restore a layout. Levels tell objects apart by identity."""

    cells: list[Any]
    carrying: Any
    doors: list[tuple[Door, bool, bool]]


class GridStates:
    """Puts an unwrapped level in any state that it has been seen in since its last reset."""

    def __init__(self, level: Any) -> None:
        home = type(level).step.__module__
        if not home.startswith("minigrid.") or home.startswith(_UNLISTABLE):
            raise ValueError("its steps depend on more than the grid and the agent")
        if type(level)._reward is not MiniGridEnv._reward:
            raise ValueError("it has a reward of its own")
        self._level = level
        self._objects: dict[bytes, _Objects] = {}
        self._layout = b""

    @property
    def step_limit(self) -> int:
        return self._level.max_steps

    def reward_scales(self, steps: int) -> np.ndarray:
        """The reward of a success at each step. `outcomes` gives a success as 1."""
        return 1 - 0.9 * np.arange(1, steps + 1) / self._level.max_steps

    def start(self) -> GridState:
        """The level's present state, from which the others will be reached."""
        self._objects.clear()
        self._read_layout()
        return self._state()

    def observe(self, state: GridState, step: int) -> dict[str, Any]:
        self._enter(state)
        self._level.step_count = step
        return self._level.gen_obs()

    def outcomes(self, state: GridState) -> list[list[tuple[float, GridState, float, bool]]]:
        """For each action its one outcome: probability, next state, reward and termination."""
        level, found = self._level, []
        # Views are most of the cost of a step, and none is needed here.
        gen_obs, level.gen_obs = level.gen_obs, dict
        for action in range(level.action_space.n):
            self._enter(state)
            _, reward, terminated, _, _ = level.step(action)
            if action not in _MOVES and self._has_changed():
                self._read_layout()
            found.append([(1.0, self._state(), float(reward > 0), terminated)])
        level.gen_obs = gen_obs
        return found

    def _state(self) -> GridState:
        x, y = self._level.agent_pos
        return self._layout, int(x), int(y), int(self._level.agent_dir)

    def _enter(self, state: GridState) -> None:
        level = self._level
        layout, x, y, level.agent_dir = state
        level.agent_pos, level.step_count = (x, y), 0
        if layout != self._layout:
            self._layout = layout
            cells, level.carrying, doors = self._objects[layout]
            level.grid.grid[:] = cells
            for door, is_open, is_locked in doors:
                door.is_open, door.is_locked = is_open, is_locked

    def _has_changed(self) -> bool:
        cells, _, doors = self._objects[self._layout]
        if self._level.grid.grid != cells:
            return True
        return any(door.is_open != was_open for door, was_open, _ in doors)

    def _read_layout(self) -> None:
        level = self._level
        cells, snapshot = level.grid.grid, snapshot_of(level)
        items = [item for item in (level.carrying, *cells) if item is not None]
        boxed = [_contents(item) for item in items if type(item) is Box]
        carried = code_of(level.carrying)
        if not snapshot.stock or FOREIGN in (carried, *b"".join(boxed)):
            raise ValueError("it holds objects that minigrid does not define")
        # Two levels with one grid may still pay for different things.
        task = (snapshot.width, carried, boxed, level.mission, getattr(level, "target_pos", None))
        self._layout = snapshot.codes + repr(task).encode()
        if self._layout not in self._objects:
            doors = [(item, item.is_open, item.is_locked) for item in items if type(item) is Door]
            self._objects[self._layout] = _Objects(list(cells), level.carrying, doors)


def _contents(box: Box) -> bytes:
    inside = box.contains
    return bytes([code_of(inside)]) + (_contents(inside) if type(inside) is Box else b"")
