"""An apprentice on its own, with no driver: it is called as a Stable-Baselines3 model is."""

from typing import TYPE_CHECKING, Any

import numpy as np

from coordination._observations import Observations, leaves
from coordination.apprentice._spaces import parts_of
from coordination.core import stated_masks
from coordination.policies import Context, stack_masks

if TYPE_CHECKING:
    from coordination.apprentice._apprentice import Apprentice


def act_alone(
    fixed: "Apprentice",
    observation: Any,
    state: Any,
    episode_start: Any,
    deterministic: bool,
    action_masks: Any,
) -> tuple[np.ndarray, Any]:
    """See `Apprentice.predict`."""
    actions, space = fixed._actions, fixed._space
    first, part = next(leaves(observation)), parts_of(space)[0]
    is_single = np.ndim(first) <= len(part.shape or ())
    seen = Observations([observation], space) if is_single else Observations.of_batch(observation)
    starts = np.broadcast_to(
        state is None or (episode_start is not None and episode_start), len(seen)
    )
    states = [None if is_new else state[row] for row, is_new in enumerate(starts)]
    masks: np.ndarray | None
    if action_masks is not None:
        masks = stack_masks([action_masks]).reshape(len(seen), -1)
    elif (masks := stated_masks([None] * len(seen), seen.rows, actions)) is None:
        masks = fixed._all_legal(len(seen))
    context = Context(states=states, action_masks=masks, deterministic=deterministic)
    prediction = fixed.predict_batch(seen.batch, context)
    if (chosen := prediction.actions) is None:
        uniforms = np.random.random((len(seen), actions.draws))  # noqa: NPY002  (SB3 seeds it)
        chosen = actions.draw(actions.parameters(prediction, 1.0, deterministic), uniforms)
    after = None if prediction.states is None else tuple(prediction.states)
    return np.array(chosen[0] if is_single else chosen), after
