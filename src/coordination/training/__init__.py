"""Training with SB3: novices, ensembles, gates, and learning from help. This loads torch."""

from coordination.training._checkpoints import WeakerCheckpoints
from coordination.training._novices import train_ensemble, train_novice

__all__ = ["WeakerCheckpoints", "train_ensemble", "train_novice"]
