"""Times one job in a fresh process, so that no cache is warm: our_side.py JOB 'JSON keywords'.

The same jobs time the last release, which is then first on PYTHONPATH.
"""

import gc
import json
import resource
import sys
import time
import tracemalloc
import warnings
from collections import Counter
from functools import partial, wraps

import gymnasium as gym
import numpy as np
import tasks
import torch
from loops import microseconds_a_step, unwrapped, wrapped
from stable_baselines3 import PPO
from tasks import COST, HYPERPARAMETERS, SCORES, TASKS, checkpoints

from coordination import HelpRequestWrapper, HelpRule, calibrate, diagnose, evaluate, explore
from coordination.policies import SB3Policy, load_model
from coordination.training import train_novice

RULE = HelpRule("max_prob", 0.6)
VALIDATION, TEST = 1000, 2000
CANDIDATES = 13
calls = Counter()


class UsersWrapper(gym.Wrapper):
    """Unknown to the runner, which therefore replays the env instead of copying it."""


def timed(work):
    gc.collect()  # The imports leave a full collection pending, which is no part of the work.
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def peak_gigabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def count_calls(owner, *names):
    """Counts on the class, since a wrapper would change how the env is copied."""

    def counted(method):
        @wraps(method)
        def call(*arguments, **keywords):
            calls[method.__name__] += 1
            return method(*arguments, **keywords)

        return call

    for name in names:
        setattr(owner, name, counted(getattr(owner, name)))


def train(task):
    for path, make_env, length in zip(
        checkpoints(task), TASKS[task][:2], TASKS[task][2], strict=False
    ):
        if not path.exists():
            train_novice(make_env, steps=length, **HYPERPARAMETERS.get(task, {})).save(path)
    return {}


def setting(task):
    """The training env, the shifted env, the novice and the expert."""
    novice, *expert = map(load_model, checkpoints(task))
    return *TASKS[task][:2], novice, expert[0] if expert else tasks.Pilot()


def pipeline(task, scores, episodes, variant="default"):
    make_train, make_env, novice, expert = setting(task)
    options = {"shortcuts": False} if variant == "no shortcuts" else {}
    if variant == "wrapped":
        make_env = partial(lambda make: UsersWrapper(make()), make_env)
    if variant == "vector":
        make_train = make_env = partial(gym.make_vec, "CartPole-v1", episodes)
    team, names = (make_env, novice, expert), SCORES[:scores]
    tuning_team = team
    if variant == "vector":  # Wide enough to play all candidates in one wave.
        tuning_team = partial(gym.make_vec, "CartPole-v1", CANDIDATES * episodes), novice, expert
    validation, test = (range(first, first + episodes) for first in (VALIDATION, TEST))

    def work():
        pool = explore(make_train, novice, seeds=range(episodes), **options)
        tuned = calibrate(pool, *tuning_team, score=names, cost=COST, seeds=validation, **options)
        rules = [tuned.only(name).rule for name in names]
        return [evaluate(*team, rule, cost=COST, seeds=test, **options) for rule in rules]

    seconds, results = timed(work)
    return {"seconds": seconds, "return": np.mean([result.mean_return for result in results])}


def calibrate_lander(episodes):
    from gymnasium.envs.box2d.lunar_lander import LunarLander

    make_train, *team = setting("lander")
    pool = explore(make_train, team[1], seeds=range(episodes))
    validation = range(VALIDATION, VALIDATION + episodes)
    alone = evaluate(*team, HelpRule.always(), seeds=validation)
    cost = 0.4 * abs(alone.mean_return) / alone.lengths.mean()
    count_calls(LunarLander, "__init__", "reset", "step")
    seconds, _ = timed(lambda: calibrate(pool, *team, cost=cost, seeds=validation))
    # LunarLander's reset takes a step of its own.
    return {"seconds": seconds, "steps": calls["step"] - calls["reset"], "envs": calls["__init__"]}


def evaluate_lander(episodes):
    team = setting("lander")[1:]
    team[0]().close()  # Imports Box2D.
    seconds, result = timed(lambda: evaluate(*team, RULE, cost=COST, seeds=range(episodes)))
    return {"seconds": seconds, "return": result.mean_return}


def cnn_novice():
    """SB3's default CNN for Breakout, untrained."""
    model = PPO("CnnPolicy", tasks.breakout(1), seed=0, n_steps=64, device="cpu")
    return SB3Policy(model, batch_invariant=False), model.policy


def calibrate_breakout(episodes, steps):
    team = partial(tasks.breakout, steps), cnn_novice()[0], tasks.BallFollower()
    pool = explore(*team[:2], seeds=range(episodes))
    seeds = range(VALIDATION, VALIDATION + episodes)
    seconds, _ = timed(lambda: calibrate(pool, *team, cost=0.005, seeds=seeds))
    return {"seconds": seconds, "gigabytes": peak_gigabytes()}


def evaluate_ale_vector(episodes, envs):
    """`evaluate`, then as many steps of a bare loop of the env and the network."""
    from ale_py.vector_env import AtariVectorEnv

    novice, network = cnn_novice()
    make_env = partial(AtariVectorEnv, "breakout", envs, num_threads=1)
    count_calls(AtariVectorEnv, "step")
    rule = HelpRule("max_prob", 0.0)
    seconds, _ = timed(lambda: evaluate(make_env, novice, lambda _: 0, rule, seeds=range(episodes)))
    steps = calls["step"]

    @torch.no_grad()
    def bare_loop():
        env = make_env()
        observations, _ = env.reset(seed=0)
        for _ in range(steps):
            observations = env.step(network._predict(torch.as_tensor(observations)).numpy())[0]
        env.close()

    return {"seconds": seconds, "bare_seconds": timed(bare_loop)[0], "steps": steps}


def diagnose_pictures(episodes):
    from coordination.policies import TorchPolicy

    torch.manual_seed(0)
    layers = torch.nn.Conv2d(4, 8, 12, 12), torch.nn.Flatten(), torch.nn.Linear(392, 64)
    network = torch.nn.Sequential(*layers, torch.nn.ReLU(), torch.nn.Linear(64, 2))
    network[0].weight.data /= 255
    novice, shifted = TorchPolicy(network, batch_invariant=False), partial(tasks.Pictures, 255)
    seconds, found = timed(
        lambda: diagnose(
            tasks.Pictures, shifted, novice, tasks.brighter_half, seeds=range(episodes)
        )
    )
    return {"seconds": seconds, "gigabytes": peak_gigabytes(), "scores": len(found.rows)}


def wrapper_step(task, steps):
    _, make_env, novice, expert = setting(task)
    env = HelpRequestWrapper(make_env(), novice, expert, RULE, cost=COST)
    ours, bare = microseconds_a_step(steps, wrapped(env), unwrapped(make_env(), novice))
    return {"microseconds": ours, "bare_microseconds": bare, "help_rate": env.help_rate}


def six_costs(episodes):
    make_train, *team = setting("minigrid")
    pool = explore(make_train, team[1], seeds=range(episodes))
    seeds = range(VALIDATION, VALIDATION + episodes)
    first, tuned = timed(lambda: calibrate(pool, *team, score=SCORES[0], seeds=seeds))
    others, _ = timed(lambda: [tuned.at_cost(COST * step).best for step in range(1, 6)])
    return {"seconds": first + others, "first_cost_seconds": first}


def in_workers(workers, episodes):
    make_train, *team = setting("minigrid")
    pool, seeds = explore(make_train, team[1], seeds=range(64)), range(episodes)
    seconds, tuned = timed(
        lambda: calibrate(pool, *team, score=SCORES, cost=COST, seeds=seeds, workers=workers)
    )
    return {"seconds": seconds, "return": tuned.best.mean_return}


def ten_times_the_episodes(task, episodes):
    """One long run beside its seeds in ten short runs, so that both play the same episodes."""
    from coordination.minigrid import clear_views

    team = setting(task)[1:]

    def play(seeds):
        clear_views()
        return evaluate(*team, RULE, seeds=seeds)

    def peak_megabytes(seeds):
        tracemalloc.start()
        play(seeds)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / 1e6

    def seconds(runs):
        return np.mean([timed(partial(play, seeds))[0] for seeds in runs])

    whole = range(10 * episodes)
    parts = [whole[start : start + episodes] for start in whole[::episodes]]
    rounds = [(seconds([whole]), seconds(parts)) for _ in range(3)]
    return {
        "seconds": np.median(rounds, axis=0).tolist(),
        "megabytes": [peak_megabytes(whole), peak_megabytes(parts[0])],
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2]))))
