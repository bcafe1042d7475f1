"""Noticing an env or an agent that draws from a global random generator."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def _states() -> dict[str, Any]:
    legacy: Any = np.random.get_state()  # noqa: NPY002
    states = {"NumPy": (legacy[1].tobytes(), legacy[2])}
    if torch := sys.modules.get("torch"):
        states["torch"] = torch.get_rng_state().numpy().tobytes()
    return states


@contextmanager
def warning_of_global_luck() -> Iterator[None]:
    """Episodes that run side by side would share such draws, and so depend on their batch."""
    before = _states()
    yield
    after = _states()
    for name in [name for name, state in before.items() if after[name] != state]:
        warnings.warn(
            f"The env or an agent drew from {name}'s global random generator, so these episodes "
            "do not follow from their seeds alone. Draw from the env's np_random, and pass an "
            "SB3 model itself, not a function that calls predict().",
            RuntimeWarning,
            stacklevel=1,
        )
