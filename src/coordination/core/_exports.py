"""`Episodes` for pandas and for Minari."""

import inspect
import itertools
import re
import shutil
import warnings
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, WrapperSpec, load_env_creator

from coordination._encoding import decode_space, encode_space
from coordination._lazy import import_extra
from coordination._observations import object_array, take, unstack
from coordination.policies import actions_of

if TYPE_CHECKING:
    from coordination.core._episodes import Episodes

_MOST_COLUMNS = 32
_MONITOR = "stable_baselines3.common.monitor:Monitor"


def _free(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _columns(name: str, values: Any) -> Iterator[tuple[str, Any]]:
    """A short vector gets one column an entry. Anything larger stays whole, in one."""
    if isinstance(values, dict | tuple):
        for part, each in values.items() if isinstance(values, dict) else enumerate(values):
            yield from _columns(f"{name}_{part}", each)
    elif values is not None and values.ndim == 2 and values.shape[1] <= _MOST_COLUMNS:
        yield from _columns(name, tuple(values.T))
    elif values is not None:
        yield name, values if values.ndim == 1 else object_array(values)


def to_frame(episodes: "Episodes") -> Any:
    # NumPy would round a mix of small and 64-bit seeds to floats.
    are_small = all(seed is not None and seed < 2**63 for seed in episodes.seeds)
    finals = object_array(episodes.final_observations)[episodes.episode]
    columns = {
        "episode": episodes.episode,
        "seed": np.array(episodes.seeds, np.int64 if are_small else object)[episodes.episode],
        "step": episodes.steps,
        "asked": episodes.asked,
        "answered": episodes.answered,
        "confidence": episodes.confidence,
        "proposal": episodes.proposals,
        "action": episodes.actions,
        "reward": episodes.rewards,
        "cost": episodes.costs,
        "terminated": episodes.terminated,
        "truncated": episodes.truncated,
        "observation": episodes.observations,
        "logit": episodes.logits,
        "mean": episodes.mean,
        "std": episodes.std,
        "value": episodes.value,
        "novice_confidence": episodes.novice_confidence,
        "declined": episodes.declined,
        "taken_over": episodes.taken_over,
        "unusable": episodes.unusable,
        "success": episodes.successes[episodes.episode],
        "final_observation": np.where(np.diff(episodes.episode, append=-1), finals, None),
        "legal": episodes.action_masks,
        "feature": episodes.features,
        "samples": episodes.samples,
    }
    flat: dict[str, Any] = {}
    for stem, values in columns.items():
        for name, column in _columns(stem, values):
            hides = stem == "proposal" and episodes.unusable.any()
            flat[_free(name, flat)] = np.where(episodes.unusable, None, column) if hides else column
    return import_extra("pandas", "pandas").DataFrame(flat)


def spec_of(*envs: Any) -> str | None:
    """The JSON of a spec from which `gym.make` builds each of these envs, if there can be one."""
    try:
        (found,) = {_remakeable(env.spec).to_json() for env in envs}
    except (AttributeError, ImportError, TypeError, ValueError):
        return None
    return found


def _remakeable(spec: EnvSpec) -> EnvSpec:
    maker: Any = spec.entry_point
    if (
        callable(maker)
        and load_env_creator(path := f"{maker.__module__}:{maker.__name__}") is maker
    ):
        maker = path
    # SB3's Monitor only watches, and records no arguments.
    wrappers = [each for each in spec.additional_wrappers if each.entry_point != _MONITOR]
    made = replace(spec, entry_point=maker, vector_entry_point=None)
    return replace(made, additional_wrappers=tuple(map(_with_arguments, wrappers)))


def _with_arguments(wrapper: WrapperSpec) -> WrapperSpec:
    """A wrapper that did not record its arguments can still be made again if it takes none."""
    if wrapper.kwargs is not None:
        return wrapper
    if list(inspect.signature(load_env_creator(wrapper.entry_point)).parameters) != ["env"]:
        raise ValueError(f"The arguments of {wrapper.name} are unknown.")
    return replace(wrapper, kwargs={})


def _stored_keys(space: spaces.Dict) -> dict[Any, str]:
    """HDF5 reads a slash as a folder, and takes only text for a name."""
    plain = {key: re.sub(r"[/\0]|^\.?\Z", "_", str(key)) for key in space}
    names = {key: name for key, name in plain.items() if name == key}
    for key in plain:
        names[key] = names.get(key) or _free(plain[key], names.values())
    return {key: names[key] for key in space}


def _stored_space(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return spaces.Dict(
            [(new, _stored_space(space[k])) for k, new in _stored_keys(space).items()]
        )
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_stored_space, space))
    # Our own stored form of a space has only Gymnasium's classes.
    stored = decode_space(encode_space(space))
    if isinstance(stored, spaces.Text) or stored.shape is not None:
        return stored
    raise ValueError(
        f"Minari cannot store the space {space}, nor any Sequence, Graph or OneOf. Keep the "
        "episodes with save()."
    )


def _stored_batch(rows: Sequence[Any], space: Any) -> Any:
    """Minari's reader follows the space, so entries beyond it are left out."""
    if isinstance(space, spaces.Dict):
        keys = _stored_keys(space).items()
        return {new: _stored_batch([row[k] for row in rows], space[k]) for k, new in keys}
    if isinstance(space, spaces.Tuple):
        return tuple(_stored_batch([row[i] for row in rows], part) for i, part in enumerate(space))
    return [str(row) for row in rows] if isinstance(rows[0], str) else np.array(rows)


def _renamed(value: Any, space: Any, back: bool = False) -> Any:
    if isinstance(space, spaces.Dict):
        return {
            key if back else new: _renamed(value[new if back else key], space[key], back)
            for key, new in _stored_keys(space).items()
        }
    if isinstance(space, spaces.Tuple):
        return tuple(_renamed(value[i], part, back) for i, part in enumerate(space))
    return value


def _is_renamed(space: Any) -> bool:
    if isinstance(space, spaces.Dict):
        return any(new != k or _is_renamed(space[k]) for k, new in _stored_keys(space).items())
    return isinstance(space, spaces.Tuple) and any(map(_is_renamed, space))


class StoredKeys(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Gives a recovered env the keys of its dataset. Datasets name this class by its path."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.ObservationWrapper.__init__(self, env)
        self.observation_space = _stored_space(env.observation_space)
        self.action_space = _stored_space(env.action_space)

    def observation(self, observation: Any) -> Any:
        return _renamed(observation, self.env.observation_space)

    def step(self, action: Any) -> Any:
        return super().step(_renamed(action, self.env.action_space, back=True))


def _buffer_fields(episodes: "Episodes", rows: np.ndarray) -> dict[str, Any] | None:
    """Of consecutive steps. An episode of which some were never drained has several such runs."""
    index, actions = episodes.episode[rows[0]], actions_of(episodes.action_space)
    observations, last = unstack(take(episodes.observations, rows)), rows[-1]
    is_known = [True] * len(rows)
    has_ended = episodes.terminated[last] or episodes.truncated[last]
    final = episodes.final_observations[index] if has_ended else None
    if has_ended or np.nan_to_num(episodes.rewards[last]):
        observations.append(observations[-1] if final is None else final)
        is_known.append(final is not None)
    else:
        rows = rows[:-1]
    if not len(rows):
        return None
    truncations = episodes.truncated[rows]
    truncations[-1] |= not episodes.terminated[rows[-1]]
    # Minari's first info is the reset's. It repeats the first step's here, with nobody asking.
    padded = np.append(rows[0], rows)
    is_step = np.arange(len(padded)) > 0
    has_proposal = ~episodes.unusable[padded]
    proposed, executed = episodes.proposals[padded], episodes.actions[padded]
    proposed[~has_proposal] = executed[~has_proposal]
    infos = {
        "help_requested": episodes.asked[padded] & is_step,
        "help_answered": episodes.answered[padded] & is_step,
        "help_declined": episodes.declined[padded] & is_step,
        "help_cost": episodes.costs[padded] * is_step,
        "confidence": episodes.confidence[padded],
        "proposal": _stored_batch(actions.unstack(proposed), actions.space),
        "proposal_known": has_proposal,
        "observation_known": np.array(is_known),
    }
    if episodes.action_masks is not None:
        infos["action_mask"] = episodes.action_masks[padded]
    # A seed tells a reader that the actions replay from a reset. HDF5 holds up to 64 bits.
    seed = episodes.seeds[index]
    return {
        "seed": seed if episodes.steps[rows[0]] == 0 and (seed or 0) < 2**64 else None,
        "observations": _stored_batch(observations, episodes.observation_space),
        "actions": _stored_batch(actions.unstack(episodes.actions[rows]), actions.space),
        "rewards": episodes.rewards[rows],
        "terminations": episodes.terminated[rows],
        "truncations": truncations,
        "infos": infos,
    }


def _env_for(episodes: "Episodes", given: Any, is_renamed: bool) -> Any:
    """Only a spec that the caller gave is ever made: one from a file could name any function."""
    if given is not None:
        env = gym.make(given) if isinstance(given, str | EnvSpec) else given
        return StoredKeys(env) if is_renamed else env
    if episodes.env_spec is None:
        return None
    outline: gym.Env = gym.Env()
    outline.spec = EnvSpec.from_json(episodes.env_spec)
    outline.observation_space = episodes.observation_space
    outline.action_space = episodes.action_space
    return StoredKeys(outline) if is_renamed else outline


def to_minari(episodes: "Episodes", dataset_id: str, metadata: dict[str, Any]) -> Any:
    minari = import_extra("minari", "minari")
    if episodes.observations is None:
        raise ValueError("These episodes hold no observations, which a Minari dataset needs.")
    both = spaces.Tuple([episodes.observation_space, episodes.action_space])
    observation_space, action_space = _stored_space(both)
    goes_on = (np.diff(episodes.episode, append=-1) == 0) & (np.diff(episodes.steps, append=0) == 1)
    last_rows = np.flatnonzero(~goes_on)
    if np.isnan(episodes.rewards).any():
        warnings.warn("Some rewards are NaN. Give commit() each step's reward=.", stacklevel=3)
    if is_renamed := _is_renamed(both):
        message = "Minari cannot store some of the keys, so it gets these spaces: {}, {}."
        warnings.warn(message.format(observation_space, action_space), stacklevel=3)
    runs = itertools.starmap(np.arange, itertools.pairwise([0, *last_rows + 1]))
    found = [_buffer_fields(episodes, rows) for rows in runs]
    buffers = [minari.data_collector.EpisodeBuffer(**fields) for fields in found if fields]
    if unknown := sum(not buffer.infos["observation_known"][-1] for buffer in buffers):
        warnings.warn(
            f"The last observation of {unknown} episodes is unknown, so the one before stands in "
            "for it. Play them to their end, and give the last commit() its observation=.",
            stacklevel=3,
        )
    options = {"observation_space": observation_space, "action_space": action_space}
    options |= {"jpeg_encoding": False} | metadata
    options["env"] = _env_for(episodes, metadata.get("env"), is_renamed)
    folder = minari.storage.get_dataset_path(dataset_id)
    is_new = not folder.exists()
    try:
        return minari.create_dataset_from_buffers(dataset_id, buffers, **options)
    except BaseException:
        if is_new:  # Half a dataset would hold its id against the next attempt.
            shutil.rmtree(folder, ignore_errors=True)
        raise
