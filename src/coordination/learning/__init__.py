"""How the library learns when to ask. `docs/architecture.md` has the overview.

- `expert_model`: what the expert would do, and how sure that is.
- `_bandit`: how much to ask.
- `_knowledge`: all that a rule has learned, and the plan for the next round.
- `_online`: the learner that listens to each step, for a frozen novice and an apprentice alike.
- `_gain`: what a correction is worth, to a frozen novice.
- `_encoder`, `_targets`, `_network`: the inputs and outputs of a small network, and its training.
- `_flat`: the inputs of the baselines' gates.
- `_released`: reading the rules of earlier releases.
"""

# `np.unique` would import this at its first call, and so pause a control loop.
import numpy.ma

from coordination.learning._bandit import (
    ALONE,
    ALWAYS,
    ARMS,
    FIRST_GUESS,
    MOST_TRIALS,
    NOVICE,
    PRICE_RANGE,
    SHARE_BETWEEN,
    Arm,
    Bandit,
    deviation,
)
from coordination.learning._encoder import Encoder, FlatInputs
from coordination.learning._flat import flat_inputs
from coordination.learning._gain import GainModel, Gains, gain_inputs
from coordination.learning._knowledge import FEW_AT_ONCE, Knowledge, arm_at
from coordination.learning._network import Network
from coordination.learning._online import OnlineLearner, SetAside
from coordination.learning._released import ReleasedModel, released_knowledge
from coordination.learning._settings import AutoSettings, check_settings
from coordination.learning._state import part, under
from coordination.learning.expert_model import (
    ExpertModel,
    Inputs,
    ModelOptions,
    action_targets,
    choice_sizes,
    read_inputs,
    read_recording,
)
