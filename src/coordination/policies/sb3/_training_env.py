"""What a model tells of the env that it was trained on."""

import io
import pickle
import warnings
from typing import Any

import numpy as np
import yaml
from gymnasium import spaces
from scipy.special import ndtr
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnvWrapper, VecFrameStack, VecNormalize

from coordination.policies._model_files import CONFIG, STATISTICS, with_members
from coordination.policies.sb3._inputs import Normalizer
from coordination.policies.sb3._pickles import load_statistics

# By name, as a Zoo config gives them. These change neither observations nor actions.
_HARMLESS = {
    *("VecMonitor", "VecCheckNan", "VecVideoRecorder", "Monitor", "RecordEpisodeStatistics"),
    *("RecordVideo", "TimeLimit", "OrderEnforcing", "PassiveEnvChecker"),
    *("ClipReward", "ClipRewardEnv", "NormalizeReward", "TransformReward"),
    "VecTransposeImage",  # The shapes tell where it was.
}
_FIX = (
    "Use SB3Policy(model, normalize='vec_normalize.pkl'), or normalize=False if the "
    "observations need no normalising."
)


def _wrappers(env: Any) -> list[VecEnvWrapper]:
    """Of a VecEnv or of a model's env, from the outside in."""
    found, env = [], env.env if isinstance(env, BaseAlgorithm) else env
    while isinstance(env, VecEnvWrapper):
        found.append(env)
        env = env.venv
    return found


def observation_normalizers(env: Any) -> list[VecNormalize]:
    """Of a VecEnv or of a model's env, without those that normalise only rewards."""
    return [each for each in _wrappers(env) if isinstance(each, VecNormalize) and each.norm_obs]


def statistics_of(model: BaseAlgorithm) -> VecNormalize | None:
    """SB3 knows only the outermost VecNormalize, which may be for rewards alone."""
    return next(iter(observation_normalizers(model)), model.get_vec_normalize_env())


def saved_config(model: Any) -> dict[str, Any]:
    """What `load_model` read beside the zip. An env that is attached later takes its place."""
    return vars(model).get("preprocessing", {}) if getattr(model, "env", None) is None else {}


def unfollowed_wrappers(model: Any) -> list[str]:
    """The names of the wrappers that the model trained under, and that are not applied for it."""
    names = [name for name in saved_config(model).get("env_wrapper", []) if name not in _HARMLESS]
    for wrapper in _wrappers(model):
        if type(wrapper).__module__.startswith("coordination."):
            break  # Under a help wrapper, agents see what the wrappers further in have done.
        kinds = {kind.__name__ for kind in type(wrapper).__mro__}
        if kinds.isdisjoint({"VecNormalize", "VecFrameStack", *_HARMLESS}):
            names.append(type(wrapper).__name__)
    return names


def frame_stack_of(model: Any) -> int:
    stacks = [each for each in _wrappers(model) if isinstance(each, VecFrameStack)]
    if len(stacks) > 1:
        raise ValueError(
            "The model's env has several VecFrameStacks. Use one, or stack the frames in the env "
            "and give SB3Policy(model, frame_stack=1)."
        )
    return stacks[0].stacked_obs.n_stack if stacks else saved_config(model).get("frame_stack", 1)


def normalizer_of(model: Any, given: Any) -> Normalizer:
    """`given` is `SB3Policy`'s `normalize`."""
    if given is False:
        return Normalizer(None)
    if given is not None and given is not True:
        return Normalizer(given if isinstance(given, VecNormalize) else load_statistics(given))
    is_model = isinstance(model, BaseAlgorithm)
    if is_model and model.get_vec_normalize_env() is not None:
        active = observation_normalizers(model)
        if len(active) > 1:
            raise ValueError("The model's env normalises its observations twice. Do it once.")
        inner = active and active[0] is not model.get_vec_normalize_env()
        return Normalizer(active[0] if inner else model)
    if given:
        raise ValueError(f"The model has no VecNormalize attached. {_FIX}")
    if not is_model:
        return Normalizer(None)
    if saved_config(model).get("normalize"):
        raise ValueError(f"The model's config asks for {STATISTICS}, which is missing. {_FIX}")
    if not saved_config(model) and _may_have_been_normalized(model):
        warnings.warn(
            "This model was trained with VecNormalize, and the zip lacks its statistics. "
            f"It needs them unless norm_obs was off. {_FIX}",
            stacklevel=4,
        )
    return Normalizer(model)


def _may_have_been_normalized(model: BaseAlgorithm) -> bool:
    """Judged by the last observations of training, which are all that a zip holds."""
    raw: Any = model._last_original_obs
    seen, space = model._last_obs, model.observation_space
    off_policy = isinstance(model, OffPolicyAlgorithm)
    if raw is None:
        return False
    if not isinstance(seen, np.ndarray) or not isinstance(space, spaces.Box):
        return not off_policy and isinstance(space, spaces.Box | spaces.Dict)
    if seen.dtype != np.float32 or np.shape(raw) != seen.shape:
        return seen.dtype == np.float32 and not off_policy
    seen_inside, raw_inside = (np.all((space.low <= x) & (x <= space.high)) for x in (seen, raw))
    if off_policy:  # These keep a raw observation with or without VecNormalize.
        return bool(raw_inside and not seen_inside)
    # The chance that standardised values would all have stayed within the space's bounds.
    chance = np.prod(ndtr(space.high) - ndtr(space.low)) ** len(seen)
    return not (seen_inside and chance < 1e-4)


def model_bytes(model: BaseAlgorithm) -> bytes:
    """The model's zip, with the statistics and the frame stack that `load_model` restores."""
    file = io.BytesIO()
    model.save(file, exclude=["expert_answers"])
    statistics, frames = statistics_of(model), frame_stack_of(model)
    if statistics is None and frames == 1:
        return file.getvalue()
    config = {"normalize": statistics is not None and statistics.norm_obs, "frame_stack": frames}
    members = {CONFIG: yaml.safe_dump(saved_config(model) | config).encode()}
    if statistics is not None:
        members[STATISTICS] = pickle.dumps(statistics)
    return with_members(file.getvalue(), members)
