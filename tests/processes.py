"""`python -m` in another process, without the seconds that the large libraries take to import.

The processes are forks of a server that has loaded those libraries, and nothing of ours.
"""

import multiprocessing
import os
import runpy
import signal
import sys
from contextlib import contextmanager

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["distributed", "scipy.stats", "sklearn.tree", "stable_baselines3", "torch._dynamo"]
)
# Before any test adds the folder of a config, which other processes must not see.
_PATH = sys.path.copy()


def _run(arguments, path, cwd, environment):
    # A test runner in the background hands down an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(cwd)
    os.environ.update(environment)
    sys.argv, sys.path[:] = arguments, path
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)


@contextmanager
def started(module, *arguments, cwd=".", **environment):
    """A `Process`, which is killed at the end. Keywords are added to its environment."""
    texts = {name: str(value) for name, value in environment.items()}
    command = [module, *map(str, arguments)]
    process = _CONTEXT.Process(target=_run, args=(command, _PATH, cwd, texts))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()
