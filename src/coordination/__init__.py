"""Let a novice policy ask an expert for help. Importing this loads neither torch nor SB3."""

from importlib.metadata import version
from typing import TYPE_CHECKING

from coordination._lazy import lazy_exports
from coordination.calibration._calibrate import calibrate, calibrate_simulated
from coordination.calibration._candidates import CalibrationWarning
from coordination.calibration._certificate import NotCertifiedError
from coordination.calibration._result import Calibration, Candidate
from coordination.diagnostics._diagnose import Diagnosis, ScoreDiagnosis, diagnose
from coordination.rollouts._evaluate import Evaluation, RunawayWarning, evaluate
from coordination.rollouts._explore import explore
from coordination.rollouts._pool import Pool, fit_score
from coordination.rules._rule import HelpRule
from coordination.wrappers._gate import GateEnv
from coordination.wrappers._noise import RandomActionNoise
from coordination.wrappers._single import HelpRequestWrapper
from coordination.wrappers._vector import VectorHelpRequestWrapper

if TYPE_CHECKING:
    from coordination.wrappers._sb3_vec import VecHelpRequestWrapper

__version__ = version("coordination-rl")
__all__ = [
    "Calibration",
    "CalibrationWarning",
    "Candidate",
    "Diagnosis",
    "Evaluation",
    "GateEnv",
    "HelpRequestWrapper",
    "HelpRule",
    "NotCertifiedError",
    "Pool",
    "RandomActionNoise",
    "RunawayWarning",
    "ScoreDiagnosis",
    "VecHelpRequestWrapper",
    "VectorHelpRequestWrapper",
    "calibrate",
    "calibrate_simulated",
    "diagnose",
    "evaluate",
    "explore",
    "fit_score",
]
__getattr__ = lazy_exports(__name__, {"VecHelpRequestWrapper": "coordination.wrappers._sb3_vec"})
