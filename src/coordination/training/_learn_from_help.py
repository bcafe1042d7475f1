"""`LearnFromHelp`: imitation of the expert's answers, between the rollouts of an SB3 model."""

import math
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecCheckNan,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
    VecVideoRecorder,
)

from coordination._checks import check_count, check_non_negative, check_positive
from coordination._observations import copied, leaves, observation_key, stack, take
from coordination.policies import SB3Policy
from coordination.training._callbacks import help_wrappers, layers
from coordination.training._imitation import Teacher, lesson
from coordination.training._lessons import Lessons, lessons_of
from coordination.wrappers import VecHelpRequestWrapper

# However many answers a rollout brings, so that large rollouts are not slowed without limit.
_MOST_EXTRA_UPDATES = 1000
# Or change them in a way that `SB3Policy` tells from their shapes.
_KEEP_OBSERVATIONS = (
    DummyVecEnv,
    VecHelpRequestWrapper,
    VecNormalize,
    VecTransposeImage,
    VecMonitor,
    VecCheckNan,
    VecVideoRecorder,
)


class LearnFromHelp(BaseCallback):
    """Teaches the model what the expert did, on the steps where it answered or took over.

    Without it SB3 credits the novice's proposal with the outcome of the expert's action.

    Before each rollout, and when training ends, the model imitates the answers so far until it
    has learned them, which also repairs what its own updates have undone. An off-policy model
    also gets the executed action in its replay buffer. The answers are kept as
    `model.expert_answers`, so `model.save` stores them and a loaded model goes on with them.

    Args:
        replay_ratio: The least number of remembered answers to train on for each new one.
        batch_size: The most answers in one gradient step.
        buffer_size: The most answers to remember. The oldest go first.
        learning_rate: Of the imitation loss's own Adam optimiser.
        max_updates_per_answer: While the answers are not yet learned, the most gradient steps
            for each new answer and for each gradient step of the model's own algorithm. With 0,
            `replay_ratio` alone sets the amount of training.
    """

    def __init__(
        self,
        *,
        replay_ratio: float = 8.0,
        batch_size: int = 256,
        buffer_size: int = 20_000,
        learning_rate: float = 1e-3,
        max_updates_per_answer: float = 1.0,
    ) -> None:
        super().__init__()
        self._replay_ratio = check_positive("replay_ratio", replay_ratio)
        self._batch_size = check_count("batch_size", batch_size)
        self._buffer_size = check_count("buffer_size", buffer_size)
        self._learning_rate = check_positive("learning_rate", learning_rate)
        self._effort = check_non_negative("max_updates_per_answer", max_updates_per_answer)
        self._lessons = Lessons()
        self._frames: list[deque[Any]] = []
        self._infos: Any = None
        self._new = self._steps = self._own_updates = 0

    def _on_training_start(self) -> None:
        model: Any = self.model
        self._wrappers = help_wrappers(self)
        _check_wrappers(model, self._wrappers)
        self._observe, student = _raw_observations(model)
        lessons = lessons_of(model)
        if lessons is not self._lessons:
            self._warn_of_lost_answers(lessons)
            self._teacher = Teacher(
                student,
                model.action_space,
                batch_size=self._batch_size,
                learning_rate=self._learning_rate,
                seed=model.seed,
                target_entropy=getattr(model, "target_entropy", None),
            )
            # A checkpoint may have been saved before its last answers were taught.
            self._lessons, self._new, self._own_updates = lessons, len(lessons), model._n_updates
        self._teacher.student = student
        now = self._observe(model._last_obs)
        if lessons and _shapes(lessons[0].frames[-1]) != _shapes(take(now, 0)):
            raise ValueError(
                "The model's earlier answers were given on observations of another shape. Wrap "
                "the env as it was then, or drop them with `del model.expert_answers`."
            )
        # SB3's `_last_obs` is stale after a stop, or if anything else has stepped the env.
        last = [observation_key(frames[-1]) for frames in self._frames]
        current = [copied(take(now, slot)) for slot in range(model.n_envs)]
        goes_on = self._steps == self._steps_taken() and not self.locals["reset_num_timesteps"]
        if not goes_on or last != [observation_key(each) for each in current]:
            self._frames = [deque([each], student.frame_stack) for each in current]
        self._steps = self._steps_taken()

    def _warn_of_lost_answers(self, lessons: Lessons) -> None:
        if self.model.num_timesteps and len(self._lessons) > len(lessons):
            warnings.warn(
                f"LearnFromHelp goes on with the {len(lessons)} answers that this model holds, "
                f"and not the {len(self._lessons)} of the model that it taught before. To keep "
                "those, set model.expert_answers = earlier_model.expert_answers.",
                stacklevel=1,
            )

    def _steps_taken(self) -> int:
        return sum(wrapper.total_steps for wrapper in self._wrappers)

    def update_locals(self, locals_: dict[str, Any]) -> None:
        """Take note of a step. SB3 calls this before any callback can save or stop training.

        Args:
            locals_: The variables of SB3's `collect_rollouts`.
        """
        if locals_["infos"] is not self._infos:  # On-policy algorithms repeat a rollout's last.
            self._infos = locals_["infos"]
            # Other callbacks read the proposals here, in the array that DQN is about to store.
            locals_["actions"] = locals_["actions"].copy()
            self._note(locals_)
        super().update_locals(locals_)

    def _note(self, step: dict[str, Any]) -> None:
        model, space = self.model, self.model.action_space
        self._check_proposals(step.get("clipped_actions", step["actions"]))
        steps, self._steps = self._steps, self._steps_taken()
        # Otherwise a callback has played on the training env, and we missed these observations.
        undisturbed = self._steps == steps + model.n_envs
        now, masks = self._observe(step["new_obs"]), step.get("action_masks")
        for slot, (info, frames) in enumerate(zip(step["infos"], self._frames, strict=True)):
            action = info["executed_action"]
            if info["help_answered"] and undisturbed:
                legal = None if masks is None else masks[slot]
                self._lessons.append(lesson(frames, action, legal, space))
                self._new += 1
            if info["help_answered"] and "buffer_actions" in step:
                is_box = isinstance(space, gym.spaces.Box)
                step["buffer_actions"][slot] = (
                    model.policy.scale_action(action) if is_box else action
                )
            if step["dones"][slot] or not undisturbed:
                frames.clear()
            frames.append(copied(take(now, slot)))
        del self._lessons[: -self._buffer_size]

    def _check_proposals(self, sent: np.ndarray) -> None:
        received = [each for wrapper in self._wrappers for each in wrapper._proposals]
        if not np.allclose(np.ravel(received), sent.ravel(), atol=1e-4):
            warnings.warn(
                "A wrapper between the model and the help wrapper changes actions, so the "
                "expert's answers may mean something else to the model. Put the action wrapper "
                "inside the help wrapper.",
                stacklevel=1,
            )

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        # At a rollout's end, an update would make the log-probabilities stored in it stale.
        model: Any = self.model
        own, self._own_updates = model._n_updates - self._own_updates, model._n_updates
        if hasattr(model, "n_epochs"):  # PPO counts its epochs, and not their batches.
            own *= math.ceil(model.n_steps * model.n_envs / model.batch_size)
        least = math.ceil(self._replay_ratio * self._new / self._batch_size)
        most = min(math.ceil(self._effort * (self._new + own)), _MOST_EXTRA_UPDATES)
        if self._lessons and max(least, most):
            loss = self._teacher.teach(self._lessons, least, most, self._new)
            self.logger.record("help/imitation_loss", loss)
            if model.use_sde:
                model.policy.reset_noise(model.n_envs)
        self._new = 0

    def _on_training_end(self) -> None:
        self._on_rollout_start()


def _shapes(observation: Any) -> list[tuple[int, ...]]:
    return [np.shape(leaf) for leaf in leaves(observation)]


def _check_wrappers(model: Any, wrappers: list[Any]) -> None:
    for wrapper in wrappers:
        if wrapper.action_space != model.action_space:
            raise ValueError(
                f"The expert acts in {wrapper.action_space}, but the model in "
                f"{model.action_space}. Put the action wrapper inside the help wrapper."
            )
    moving = gym.wrappers.NormalizeObservation
    has_it = [slot for slot, found in enumerate(model.env.env_is_wrapped(moving)) if found]
    if has_it and any(model.env.get_attr("update_running_mean", has_it)):
        warnings.warn(
            "The NormalizeObservation wrapper's statistics move, so LearnFromHelp would teach old "
            "answers for the wrong states. Use VecNormalize, or set update_running_mean = False.",
            stacklevel=1,
        )


def _raw_observations(model: Any) -> tuple[Callable[[Any], Any], SB3Policy]:
    """A way to read the envs' current observations, and the model as it would take those.

    They are read as far in as the wrappers can be followed, before anything normalises them.
    Where none can be, they are what the model was last shown, which the reader is given.
    """
    options: dict[str, Any] = {"normalize": False, "frame_stack": 1}
    source, source_options = None, options
    for layer in layers(model.env):
        normalizes = isinstance(layer, VecNormalize) and layer.norm_obs
        if normalizes and options["normalize"] is False:
            options = options | {"normalize": layer}
        elif isinstance(layer, VecFrameStack) and options["frame_stack"] == 1:
            options = options | {"frame_stack": layer.stacked_obs.n_stack}
        elif normalizes or not isinstance(layer, _KEEP_OBSERVATIONS):
            break
        if normalizes or isinstance(layer, VecHelpRequestWrapper | DummyVecEnv):
            source, source_options = layer, options

    def read(shown: Any) -> Any:
        if isinstance(source, VecHelpRequestWrapper):
            return stack(source._observations)
        if isinstance(source, VecNormalize):
            return source.get_original_obs()
        return shown if source is None else source._obs_from_buf()

    return read, SB3Policy(model, **source_options)
