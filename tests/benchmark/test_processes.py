"""However the work is spread or interrupted, the results are the same."""

import json
import os
import pickle
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest
from processes import started

from coordination.benchmark import _jobs, run_benchmark

pytestmark = pytest.mark.usefixtures("no_figures")
TASK = {
    "novice": None,
    "weaker": None,
    "train_steps": 256,
    "action_noise": 0.1,
    "hyperparameters": {"n_steps": 32, "envs": 2, "n_epochs": 2, "learning_rate": 0.01},
}
METHODS = ["novice", "random", "margin", "toy:pausing"]


@pytest.fixture(scope="module")
def config(tmp_path_factory, write_config):
    return write_config(tmp_path_factory.mktemp("config"), TASK, seeds=[0, 1], methods=METHODS)


@pytest.fixture(scope="module")
def expected(config):
    result = run_benchmark(config, config.parent / "one worker")
    assert not result.failures and len({row["auc"] for row in result.summary}) > 2
    return tables(config.parent / "one worker")


def tables(out):
    return [(out / f"{name}.csv").read_bytes() for name in ("summary", "differences", "episodes")]


def written(path, ending):
    """The file's text, once another process has finished writing it."""
    for _ in range(3000):
        if path.exists() and path.read_text().endswith(ending):
            return path.read_text()
        time.sleep(0.05)
    raise AssertionError(f"{path.name} was never written")


def test_two_workers(config, expected, tmp_path):
    run_benchmark(config, tmp_path, workers=2)
    assert tables(tmp_path) == expected


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_run_resumes(config, expected, tmp_path, stop, status):
    out, pause = tmp_path / "out", tmp_path / "pause"
    with started("coordination", "benchmark", config, "--out", out, TOY_PAUSE=pause) as process:
        written(pause, "\n")
        with pytest.raises(RuntimeError, match="is busy"):
            run_benchmark(config, out)
        os.kill(process.pid, stop)
        process.join()
        assert process.exitcode == status
    resumed = run_benchmark(config, out)
    assert resumed.units_reused and resumed.units_made
    assert tables(out) == expected


def test_a_dask_cluster_that_loses_a_worker(config, expected, tmp_path):
    pytest.importorskip("distributed")
    pause, card = tmp_path / "pause", tmp_path / "scheduler.json"
    local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    with ThreadPoolExecutor(1) as caller, ExitStack() as cluster:

        def start(*arguments):
            process = started("dask", *arguments, *local, cwd=tmp_path, TOY_PAUSE=pause)
            return cluster.enter_context(process)

        start("scheduler", "--port", "0", "--scheduler-file", card)
        address = json.loads(written(card, "}"))["address"]
        workers = [start("worker", address, "--no-nanny", "--nthreads", "2") for _ in range(2)]
        run = caller.submit(run_benchmark, config, tmp_path / "out", scheduler=address)
        {worker.pid: worker for worker in workers}[int(written(pause, "\n"))].kill()
        assert not run.result(timeout=300).failures
    assert tables(tmp_path / "out") == expected


def test_a_job_that_kills_its_process_fails_alone(monkeypatch):
    # Without the usual imports, each new pool starts quickly.
    monkeypatch.setattr(_jobs, "_work", lambda packed, _: pickle.loads(packed)())
    saved, failures = [], {}

    def job(label, work, *needs):
        return _jobs.Job("task", label, 0, 1, list(needs), lambda: work, saved.append)

    fatal = job("fatal", partial(os._exit, 1))
    jobs = [fatal, job("sound", partial(int, "7")), job("dependant", partial(int, "8"), fatal)]
    _jobs.JobQueue(jobs, lambda job, failure: failures.update({job.label: failure})).run(2, None)
    assert saved == [7]
    assert "died twice" in failures["fatal"].message and failures["sound"] is None
