"""Behaviour cloning: the trainer that `imitate` and `LearnFromHelp` share, and `imitate`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from coordination._checks import check_count, check_positive
from coordination._observations import Observations, take
from coordination.core import Episodes
from coordination.policies import (
    Context,
    MultiDiscreteActions,
    SB3Policy,
    Spaces,
    TorchPolicy,
    actions_of,
    as_policy,
    global_generators_kept,
    predict,
)
from coordination.training._lessons import Lesson
from coordination.training._losses import loss_of

_DROPOUT = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)
_MOST_GRADIENT_NORM = 1.0
# `imitate` stops after the larger of these, if the answers have not been learned by then.
_MOST_UPDATES, _MOST_EPOCHS = 2000, 20
_MOST_FOR_STATISTICS = 2048


def lesson(frames: Sequence[Any], action: Any, masks: Any, space: spaces.Space) -> Lesson:
    """One answer as the losses take it. An answer that its mask forbids makes itself legal."""
    actions, flat = actions_of(space), np.array(action).ravel()
    if isinstance(actions, MultiDiscreteActions):
        flat = flat.astype(np.int64) - actions.starts
        if masks is not None:
            masks = np.array(masks, dtype=bool).ravel()
            if len(masks) == actions.sizes.sum():
                masks[actions.sizes.cumsum() - actions.sizes + flat] = True
            else:  # A switch has one entry, which says whether it may be on.
                masks |= flat > 0
    return Lesson(tuple(frames), flat, masks)


class Teacher:
    """Trains a network on answers, with an optimiser of its own.

    The model's own optimiser is left alone, since it keeps the moments of another loss.
    """

    def __init__(
        self,
        student: SB3Policy | TorchPolicy,
        space: spaces.Space,
        *,
        batch_size: int,
        learning_rate: float,
        seed: int | None,
        target_entropy: float | None = None,
    ) -> None:
        self.student, self._batch_size = student, batch_size
        self._loss = loss_of(student, space, target_entropy)
        self._weights = [each for each in student.network.parameters() if each.requires_grad]
        if not self._weights:
            raise ValueError(
                "The model has no weight that requires a gradient. Unfreeze some, or leave it as "
                "it is and use Apprentice(model)."
            )
        self._optimizer = torch.optim.Adam(self._weights, lr=learning_rate)
        self._generator = np.random.default_rng(seed)

    def teach(self, lessons: Sequence[Lesson], least: int, most: int, new: int = 0) -> float:
        """Update `least` times, and go on up to `most` times until the answers are learned.

        The last `new` answers fill up to half of each batch. Returns the last batch's loss.
        """
        network = self.student.network
        modes = {each: each.training for each in network.modules()}
        # Batch norm keeps the statistics that the model acts with: those of a few answers differ.
        network.eval()
        for module in modes:
            if isinstance(module, _DROPOUT):
                module.train()
        try:
            with torch.enable_grad():
                for done in range(max(least, most)):
                    loss, learned = self._loss(*self._batch(lessons, new))
                    if not loss.isfinite():
                        raise ValueError(
                            f"The imitation loss is {loss.item()}. Check the observations and the "
                            "model's weights for NaN, or lower learning_rate."
                        )
                    if done >= least and loss.item() < learned:
                        break
                    self._optimizer.zero_grad()
                    loss.backward()
                    nn.utils.clip_grad_norm_(self._weights, _MOST_GRADIENT_NORM)
                    self._optimizer.step()
        finally:
            self._optimizer.zero_grad()
            for module, mode in modes.items():
                module.training = mode
        return loss.item()

    def _batch(self, lessons: Sequence[Lesson], new: int) -> tuple[Any, Any, Any]:
        count, size = len(lessons), self._batch_size
        if count > size:
            newest = self._generator.integers(min(new, count) or 1, size=min(new, size // 2))
            others = self._generator.integers(count, size=size - len(newest))
            lessons = [lessons[row] for row in [*(count - 1 - newest).tolist(), *others.tolist()]]
        frames, actions, masks = zip(*lessons, strict=True)
        weight = self._weights[0]
        return (
            self.student.network_inputs(frames),
            torch.tensor(np.array(actions), dtype=torch.float32, device=weight.device),
            None if masks[0] is None else torch.tensor(np.array(masks), device=weight.device),
        )


def imitate(
    model: Any,
    episodes: Episodes,
    *,
    max_updates: int | None = None,
    batch_size: int = 256,
    learning_rate: float = 1e-3,
    seed: int = 0,
) -> Any:
    """Train a model's own weights, in place, to do what the expert did in a recording.

    This is behaviour cloning on the steps where the expert answered or took over. It needs no
    env, expert or rewards. Training stops once the answers are learned. The recorded observations
    go through the model's VecNormalize and frame stack, as they do when it acts. Only a
    VecNormalize that has not seen any observation yet is changed: it starts from the recording's.

    Args:
        model: An SB3 model of any algorithm but RecurrentPPO and ARS, its `.policy` or an
            `SB3Policy`; or a torch module without memory, or a `TorchPolicy`.
        episodes: A recording with observations, as from `record=True` or `Episodes.load`.
        max_updates: The most gradient steps. By default 2,000, or 20 passes over the answers if
            that is more.
        batch_size: The most answers in one gradient step.
        learning_rate: Adam's step size.
        seed: Fixes the batches and any dropout. Global random generators are left alone.

    Returns:
        The model that was given.
    """
    _check_recording(episodes)
    batch_size = check_count("batch_size", batch_size)
    space = episodes.action_space
    student = as_policy(model, Spaces(episodes.observation_space, space))
    if not isinstance(student, SB3Policy | TorchPolicy):
        raise TypeError(
            f"imitate() trains an SB3 model or a torch module, not a {type(model).__name__}. For "
            "an ensemble, call it on each member. For any other novice, use "
            "Apprentice(novice).fit(episodes)."
        )
    teacher = Teacher(
        student,
        space,
        batch_size=batch_size,
        learning_rate=check_positive("learning_rate", learning_rate),
        seed=check_count("seed", seed, least=0),
        target_entropy=getattr(model, "target_entropy", None),
    )
    lessons = _recorded_lessons(episodes, getattr(student, "frame_stack", 1))
    if max_updates is None:
        max_updates = max(_MOST_UPDATES, math.ceil(_MOST_EPOCHS * len(lessons) / batch_size))
    check_count("max_updates", max_updates)
    _check_output(student, episodes, lessons[0])
    if isinstance(student, SB3Policy):
        sample = lessons[:: math.ceil(len(lessons) / _MOST_FOR_STATISTICS)]
        student.network_inputs([each.frames for each in sample], fit_unused_statistics=True)
    with global_generators_kept():
        torch.manual_seed(seed)
        teacher.teach(lessons, 0, max_updates)
    # RL that follows must not take its targets from the untaught network.
    for name in ("q_net", "quantile_net", "actor"):
        if isinstance(student, SB3Policy) and hasattr(student.network, f"{name}_target"):
            taught = getattr(student.network, name).state_dict()
            getattr(student.network, f"{name}_target").load_state_dict(taught)
    return model


def _check_recording(episodes: Any) -> None:
    if not isinstance(episodes, Episodes):
        raise TypeError(
            f"imitate() needs Episodes, not a {type(episodes).__name__}. Give the `.episodes` of "
            "a run with record=True, or Episodes.load(path)."
        )
    if not episodes.answered.any():
        raise ValueError(
            f"The expert answered on none of the recording's {len(episodes)} steps, so there is "
            "nothing to imitate. Record with a rule that asks, such as HelpRule.always()."
        )
    if episodes.observations is None:
        raise ValueError("The recording holds no observations. Record again, and keep them.")
    if not actions_of(episodes.action_space).width:
        raise ValueError(
            f"Actions of {episodes.action_space} cannot be imitated. Wrap the env so that they "
            "are Discrete, MultiDiscrete, MultiBinary or Box."
        )


def _check_output(student: Any, episodes: Episodes, first: Lesson) -> None:
    """Act once, so that a network that does not fit the spaces gets the usual errors."""
    if student.needs_action_masks and first.masks is None:
        raise ValueError(
            "This model needs action masks, and the recording has none. Record with it as the "
            "novice, or give the masks to Coordinator.decide."
        )
    masks = first.masks[None] if student.needs_action_masks else None  # type: ignore[index]
    context = Context(states=[None], action_masks=masks, deterministic=True)
    seen = Observations(first.frames[-1:], episodes.observation_space)
    actions = actions_of(episodes.action_space)
    actions.distribution(predict(student, seen, context, actions))


def _recorded_lessons(episodes: Episodes, frames: int) -> list[Lesson]:
    masks = episodes.action_masks
    return [
        lesson(
            [
                take(episodes.observations, row - back)
                for back in reversed(range(min(frames, episodes.steps[row] + 1, row + 1)))
                if episodes.episode[row - back] == episodes.episode[row]
            ],
            episodes.actions[row],
            None if masks is None else masks[row],
            episodes.action_space,
        )
        for row in np.flatnonzero(episodes.answered).tolist()
    ]
