"""The decision step and recorded episodes. Nothing here needs an env."""

from coordination.core._coordinator import Coordinator, HelpAttributes
from coordination.core._episodes import Episodes, recorded_batch
from coordination.core._masks import action_masks_of, stack_masks
from coordination.core._recorder import EpisodeRecorder, Recorder
from coordination.core._slots import SlotCoordinator
from coordination.core._step import BatchCoordinator, Decisions, Predicted, Transition
from coordination.core._types import Ending, EpisodeStates
