import compileall
import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

# Set before NumPy and torch load. Their spare threads would spin on the other worker's core.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile the package."""
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(Path(__file__).parents[1] / "src", quiet=2)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The libraries load many objects that stay, which the garbage collector need never visit."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()
