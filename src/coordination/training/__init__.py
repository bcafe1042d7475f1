"""Training with SB3: novices, ensembles, gates, and learning from help. This loads torch."""

from coordination.policies import model_bytes
from coordination.training._callbacks import LogHelp, RefitThreshold
from coordination.training._checkpoints import WeakerCheckpoints
from coordination.training._gates import train_gate
from coordination.training._imitation import imitate
from coordination.training._learn_from_help import LearnFromHelp
from coordination.training._novices import (
    algorithm_class,
    one_torch_thread,
    train_ensemble,
    train_novice,
)

__all__ = [
    "LearnFromHelp",
    "LogHelp",
    "RefitThreshold",
    "WeakerCheckpoints",
    "imitate",
    "train_ensemble",
    "train_gate",
    "train_novice",
]
