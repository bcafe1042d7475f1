"""Novices and experts: the two protocols, SB3 models, and posteriors for the Bayesian scores."""

from typing import TYPE_CHECKING

from coordination._lazy import lazy_exports
from coordination.policies._actions import (
    Actions,
    BoxActions,
    DiscreteActions,
    MultiDiscreteActions,
    Softmaxes,
    action_masks_of,
    actions_of,
    stack_masks,
)
from coordination.policies._actor import Actor, Output, predict
from coordination.policies._adapt import as_expert, as_policy, is_sb3, map_members, portable
from coordination.policies._fixed_batch import FixedBatch
from coordination.policies._functions import FunctionExpert
from coordination.policies._posteriors import Ensemble, Laplace, MCDropout
from coordination.policies._protocol import (
    PREDICTION_ARRAYS,
    Context,
    Expert,
    Policy,
    Prediction,
    Proposal,
    Spaces,
    check_fit,
    is_stateful,
    trait,
)

if TYPE_CHECKING:
    from coordination.policies._dropout import with_dropout
    from coordination.policies._model_files import read_model
    from coordination.policies._torch import TorchPolicy
    from coordination.policies.sb3 import SB3Policy, global_generators_kept, load_model, model_bytes

__all__ = [
    "Context",
    "Ensemble",
    "Expert",
    "FixedBatch",
    "Laplace",
    "MCDropout",
    "Policy",
    "Prediction",
    "Proposal",
    "SB3Policy",
    "TorchPolicy",
    "load_model",
    "with_dropout",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "SB3Policy": "coordination.policies.sb3",
        "global_generators_kept": "coordination.policies.sb3",
        "load_model": "coordination.policies.sb3",
        "model_bytes": "coordination.policies.sb3",
        "read_model": "coordination.policies._model_files",
        "TorchPolicy": "coordination.policies._torch",
        "with_dropout": "coordination.policies._dropout",
    },
)
