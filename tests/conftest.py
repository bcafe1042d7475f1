import compileall
import gc
import os
import shutil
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


# Not for the whole session, since Playwright keeps an event loop running in the main thread.
@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import expect, sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("No chromium is on PATH. Install it, as with `apt-get install chromium`.")
    off = ("gpu", "quic", "background-networking", "component-update", "sync")
    flags = ["--no-first-run", *(f"--disable-{each}" for each in off)]
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=flags)
        yield browser.new_context(viewport={"width": 1280, "height": 800})
