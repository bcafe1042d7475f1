"""What the learned scores are made of: their inputs, their two networks, and their thresholds."""

from coordination.learning._arms import ALWAYS, ARMS, FIRST_GUESS, NEVER, Arm, Record
from coordination.learning._experience import PRICE_RANGE, Experience
from coordination.learning._inputs import (
    Encoder,
    Inputs,
    Steps,
    action_codes,
    choice_sizes,
    read_inputs,
)
from coordination.learning._model import HelpModel
from coordination.learning._network import Network
from coordination.learning._settings import AutoSettings, check_settings
