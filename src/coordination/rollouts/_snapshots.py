"""Forking through a simulator's own snapshots: a user's hook, ALE's or MuJoCo's."""

import copy
import sys
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym

from coordination._observations import copied, observation_key
from coordination.experts import Spending
from coordination.rollouts._copies import holds_code, layers_of, mutable_attributes

# Wrappers from here keep all their state in plain attributes.
_PLAIN_MODULES = (
    "gymnasium.wrappers.atari_preprocessing",
    "gymnasium.wrappers.common",
    "gymnasium.wrappers.stateful_observation",
    "stable_baselines3.common.atari_wrappers",
)
_CHECKED_STEPS = 30
_MOST_LOADED_ROMS = 1024


class _Kind(NamedTuple):
    take: Callable[[Any], Any]
    restore: Callable[[Any, Any], None]
    #: With fewer steps than this behind it, an episode is quicker to replay.
    least_steps: int


def _take_ale(env: Any) -> Any:
    return env.ale.cloneState(include_rng=True), copy.deepcopy(env.np_random)


def _restore_ale(env: Any, snapshot: Any) -> None:
    env.ale.restoreState(snapshot[0])
    env.np_random = copy.deepcopy(snapshot[1])


def reuse_loaded_roms(env: Any, loaded: dict[Hashable, Any]) -> None:
    """ALE loads its ROM again at each seeded reset, which takes as long as hundreds of steps.

    `loaded` keeps the state after each seed's first load, and later resets restore that.
    """
    if type(env).__module__ != "ale_py.env" or "load_game" in vars(env):
        return
    ale, load = env.ale, env.load_game
    game = env._game, env._game_mode, env._game_difficulty

    def load_game() -> None:
        key = game, ale.getInt("random_seed")
        if key in loaded:
            ale.restoreState(loaded[key])
            return
        load()
        if len(loaded) < _MOST_LOADED_ROMS:
            loaded[key] = ale.cloneState(include_rng=True)

    env.load_game = load_game


def _take_mujoco(env: Any) -> Any:
    # All of the data, because rewards read positions that were derived at the last step.
    return copy.copy(env.data), copy.deepcopy(env.np_random)


def _restore_mujoco(env: Any, snapshot: Any) -> None:
    sys.modules["mujoco"].mj_copyData(env.data, env.model, snapshot[0])
    env.np_random = copy.deepcopy(snapshot[1])


_HOOK = _Kind(lambda env: env.get_snapshot(), lambda env, state: env.restore_snapshot(state), 1)


def _kind_of(layer: Any) -> _Kind | None:
    if hasattr(layer, "get_snapshot") and hasattr(layer, "restore_snapshot"):
        return _HOOK
    module = type(layer).__module__
    # ALE's snapshot lacks the last action, which a sticky action repeats.
    if module == "ale_py.env" and not layer.ale.getFloat("repeat_action_probability"):
        return _Kind(_take_ale, _restore_ale, 1)
    if module.startswith("gymnasium.envs.mujoco."):
        return _Kind(_take_mujoco, _restore_mujoco, 4)
    return None


def _is_plain(layer: gym.Env) -> bool:
    kind = type(layer)
    known = kind.__module__ in _PLAIN_MODULES or vars(kind).get("copy_safe", False)
    return isinstance(layer, gym.Wrapper) and known and not holds_code(layer)


class Snapshots:
    """Snapshots of one layer of an env, with the attributes of the wrappers above it."""

    def __init__(self, kind: _Kind, depth: int) -> None:
        self._kind, self._depth = kind, depth
        self.is_checked = False

    @classmethod
    def of(cls, env: gym.Env) -> "Snapshots | None":
        for depth, layer in enumerate(layers_of(env)):
            if (kind := _kind_of(layer)) is not None:
                return cls(kind, depth)
            if not _is_plain(layer):
                break
        return None

    def pays(self, steps: int) -> bool:
        return steps >= self._kind.least_steps

    def take(self, env: gym.Env) -> Any:
        layers = layers_of(env)
        wrappers = [mutable_attributes(layer) for layer in layers[: self._depth]]
        return copy.deepcopy(wrappers), self._kind.take(layers[self._depth])

    def restore(self, env: gym.Env, snapshot: Any) -> None:
        layers = layers_of(env)
        for layer, attributes in zip(layers, copy.deepcopy(snapshot[0]), strict=False):
            vars(layer).update(attributes)
        self._kind.restore(layers[self._depth], snapshot[1])

    def check(
        self, env: gym.Env, seed: int, snapshot: Any, actions: Sequence[Any], spending: Spending
    ) -> bool:
        """Whether the snapshot, restored in another episode, goes on as `env` does from here."""
        self.is_checked = True

        def go_on() -> list[Any]:
            seen = []
            for step in range(_CHECKED_STEPS):
                spending.env_steps += 1
                observation, reward, *ended, _ = env.step(copied(actions[step % len(actions)]))
                seen.append((observation_key(observation), float(reward), *ended))
                if any(ended):
                    break
            return seen

        expected = go_on()
        env.reset(seed=seed + 1)
        self.restore(env, snapshot)
        is_faithful = go_on() == expected
        if not is_faithful and self._kind is _HOOK:
            warnings.warn(
                "After restore_snapshot() the env did not go on as it had, so forks replay their "
                "episode instead. Put all of its state in the snapshot, np_random included.",
                RuntimeWarning,
                stacklevel=1,
            )
        return is_faithful
