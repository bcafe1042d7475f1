"""Callbacks that watch or steer the help wrappers of a model's training env."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_wrapper

from coordination._checks import check_count, check_non_negative
from coordination.policies import is_sb3, is_stateful, map_members
from coordination.rules import HelpRule, at_help_rate
from coordination.wrappers import HelpRequestWrapper, VecHelpRequestWrapper

_FIX = "VecHelpRequestWrapper(venv, None, expert, rule), then set its novice to the model"


def layers(env: Any) -> Iterator[Any]:
    """A VecEnv or a single env, and then each env inside it."""
    while env is not None:
        yield env
        env = vars(env).get("venv", vars(env).get("env"))


def help_wrappers(callback: BaseCallback) -> list[Any]:
    """The one VecHelpRequestWrapper of the callback's model, or each env's HelpRequestWrapper."""
    venv = callback.training_env
    wrapper = unwrap_vec_wrapper(venv, VecHelpRequestWrapper)
    wrappers = [wrapper] if wrapper is not None else _single_wrappers(venv, callback)
    if any(_is_another_model(each.novice, callback.model) for each in wrappers):
        warnings.warn(
            "The help wrapper's novice is not the model being trained, so the rule will not see "
            "it improve. If the model was loaded, set wrapper.novice = model again.",
            stacklevel=1,
        )
    return wrappers


def _is_another_model(novice: Any, model: Any) -> bool:
    """False also where it cannot be told, as for a function that may call the model."""
    members: list[Any] = []
    map_members(novice, members.append)
    networks = [getattr(each, "policy", getattr(each, "network", each)) for each in members]
    ours = {id(each) for each in model.policy.parameters()}
    return all(is_sb3(each) and ours.isdisjoint(map(id, each.parameters())) for each in networks)


def _single_wrappers(venv: VecEnv, callback: BaseCallback) -> list[Any]:
    if not all(venv.env_is_wrapped(HelpRequestWrapper)):
        raise ValueError(
            f"{type(callback).__name__} needs a help wrapper on every training env. Train on "
            f"a HelpRequestWrapper or on {_FIX}."
        )
    envs = getattr(venv.unwrapped, "envs", None)
    if envs is None:
        raise ValueError(
            "A HelpRequestWrapper in a worker process holds a copy of the novice, whose weights "
            f"go stale as the model learns. Leave the workers' envs bare and use {_FIX}."
        )
    wrappers = [_single_wrapper(env, callback.model) for env in envs]
    stateful = [id(each.expert) for each in wrappers if is_stateful(each.expert)]
    if len(set(stateful)) < len(stateful):
        raise ValueError(
            "Several HelpRequestWrappers share one stateful expert, which would mix up their "
            f"episodes. Make one expert for each env, or use {_FIX}."
        )
    return wrappers


def _single_wrapper(env: gym.Env, model: Any) -> HelpRequestWrapper:
    outer = list(layers(env))
    wrapper = next(each for each in outer if isinstance(each, HelpRequestWrapper))
    shape = wrapper.observation_space.shape
    for layer in outer[: outer.index(wrapper)] if wrapper.novice is model else ():
        # A change of shape is followed or refused when the novice first acts.
        keeps_shape = shape is not None and layer.observation_space.shape == shape
        if isinstance(layer, gym.ObservationWrapper) and keeps_shape:
            warnings.warn(
                f"The model learns on the observations of {type(layer).__name__}, but the rule "
                "judges it on those from before. Put that wrapper inside the help wrapper.",
                stacklevel=1,
            )
    return wrapper


class RefitThreshold(BaseCallback):
    """Refits the wrapper's rule between rollouts, as the novice changes.

    Args:
        percentile: From 0 to 100. The new threshold would have asked on this share of the steps
            since the last refit. Tied confidences are split at random to meet it.
        make_rule: Instead, a function from the model to the new rule.
        every: The least number of env steps between two refits.
    """

    def __init__(
        self,
        percentile: float | None = None,
        *,
        make_rule: Callable[[Any], HelpRule] | None = None,
        every: int = 1024,
    ) -> None:
        super().__init__()
        if (percentile is None) == (make_rule is None):
            raise ValueError("RefitThreshold needs a percentile or make_rule=. Give one of them.")
        if percentile is not None and check_non_negative("percentile", percentile) > 100:
            raise ValueError(f"percentile must be from 0 to 100, not {percentile!r}.")
        if make_rule is not None and not callable(make_rule):
            raise TypeError(f"make_rule must be a function of the model, not {make_rule!r}.")
        self._share = (percentile or 0) / 100
        self._make_rule = make_rule
        self._every = check_count("every", every)
        self._confidences: list[float] = []

    def _on_training_start(self) -> None:
        self._wrappers = help_wrappers(self)
        online = any(each.rule.target_help_rate is not None for each in self._wrappers)
        if online and self._make_rule is None:
            raise ValueError(
                "This rule's target_help_rate already moves its threshold. "
                "Leave out either that or RefitThreshold."
            )

    def _on_step(self) -> bool:
        self._confidences += [info["confidence"] for info in self.locals["infos"]]
        return True

    def _on_rollout_start(self) -> None:
        if len(self._confidences) < self._every:
            return
        made = self._make_rule(self.model) if self._make_rule else None
        for wrapper in self._wrappers:
            wrapper.rule = (
                made
                if self._make_rule
                else at_help_rate(wrapper.rule, self._confidences, self._share)
            )
        self._confidences = []


class LogHelp(BaseCallback):
    """Writes to SB3's logger, and so to TensorBoard, under `help/`.

    `rate` is a mean over the steps since the logger last wrote. `episode_requests`,
    `episode_answers`, `episode_switches`, `return_before_cost` and `return_after_cost` are means
    over the episodes that ended since then. `total_requests`, `total_answers` and `threshold` are
    the wrapper's.
    """

    def _on_training_start(self) -> None:
        self._wrappers = help_wrappers(self)

    def _on_step(self) -> bool:
        infos, logger = self.locals["infos"], self.logger
        logger.record_mean("help/rate", float(np.mean([info["help_requested"] for info in infos])))
        logger.record("help/total_requests", sum(each.total_requests for each in self._wrappers))
        logger.record("help/total_answers", sum(each.total_answers for each in self._wrappers))
        logger.record("help/threshold", self._wrappers[0].threshold)
        for info in infos:
            if "help_requests" in info:
                logger.record_mean("help/episode_requests", info["help_requests"])
                logger.record_mean("help/episode_answers", info["help_answers"])
                logger.record_mean("help/episode_switches", info["help_switches"])
                logger.record_mean("help/return_before_cost", info["env_return"])
                logger.record_mean("help/return_after_cost", info["env_return"] - info["help_cost"])
        return True
