"""Teaching a novice beforehand, under a cap on the expert's calls."""

from coordination.teaching._dagger import dagger
from coordination.teaching._result import Measurement, Teaching
from coordination.teaching._teach import teach

__all__ = ["Measurement", "dagger"]
