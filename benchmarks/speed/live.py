"""Times a control loop in a fresh process: live.py JOB 'JSON keywords'.

The novice is a 64-64 NumPy network, so that little but the library's own work is timed.
"""

import gc
import itertools
import json
import sys
import time
import tracemalloc
import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import psutil
from loops import microseconds_a_step, wrapped

import coordination
from coordination import Coordinator, HelpRequestWrapper, HelpRule

generator = np.random.default_rng(0)
WEIGHTS = [generator.normal(size=(a, b)) / a**0.5 for a, b in [(4, 64), (64, 64), (64, 2)]]
BIASES = [np.zeros(len(weights.T)) for weights in WEIGHTS]
SPACES = gym.spaces.Box(-np.inf, np.inf, (4,)), gym.spaces.Discrete(2)
SEEN = list(generator.normal(size=(5000, 4)).astype(np.float32))


def network(observation):
    hidden = np.tanh(np.tanh(observation @ WEIGHTS[0] + BIASES[0]) @ WEIGHTS[1] + BIASES[1])
    return hidden @ WEIGHTS[2] + BIASES[2]


def expert(observation):
    return int(observation[2] > 0)


def margin_of(observation):
    logits = network(observation)
    probabilities = np.exp(logits - logits.max())
    probabilities /= probabilities.sum()
    ordered = np.sort(probabilities)
    return probabilities, ordered[-1] - ordered[-2]


# It asks at a tenth of the steps.
MARGIN = HelpRule("margin", np.quantile([margin_of(each)[1] for each in SEEN], 0.1))


def by_hand():
    threshold = MARGIN.threshold
    for observation in itertools.cycle(SEEN):
        probabilities, margin = margin_of(observation)
        action = np.searchsorted(probabilities.cumsum(), generator.random())
        yield expert(observation) if margin < threshold else action


def deciding(episode, observations):
    """One episode without end, which pays for the expert's choice of action."""
    for observation in observations:
        decision, best = episode.decide(observation), expert(observation)
        reward = float(decision.ask or decision.proposal == best)
        yield episode.commit(best if decision.ask else None, reward=reward)


def bare(env):
    env.reset(seed=0)
    for action in itertools.cycle([0, 1]):
        if any(env.step(action)[2:4]):
            env.reset()
        yield


def new_observations():
    while True:
        yield from generator.normal(size=(1000, 4)).astype(np.float32)


def coordinator_of(kind, **options):
    rule = {"plain": MARGIN, "loop guard": MARGIN.replace(hand_over_after=3)}.get(kind)
    novice = coordination.Apprentice(network) if kind == "apprentice" else network
    return Coordinator(novice, rule or HelpRule.learning(), *SPACES, cost=0.2, **options)


def decide(steps):
    coordinator = coordinator_of("plain")
    coordinator.reset(seed=0)
    ours, hand = microseconds_a_step(steps, deciding(coordinator, itertools.cycle(SEEN)), by_hand())
    return {"microseconds": ours, "bare_microseconds": hand}


def wrapper(steps):
    make_env = partial(gym.make, "CartPole-v1")
    visited = coordination.explore(make_env, network, seeds=range(50)).observations
    rule = MARGIN.replace(threshold=np.quantile([margin_of(each)[1] for each in visited], 0.1))
    env = HelpRequestWrapper(make_env(), network, expert, rule, cost=0.2)
    ours, own = microseconds_a_step(steps, wrapped(env), bare(make_env()))
    return {"microseconds": ours, "bare_microseconds": own, "help_rate": env.help_rate}


def pauses(kind, learn, steps):
    """A loop without rests. Under "manual" it learns between steps, which is not timed."""
    coordinator = coordinator_of(kind, learn=learn)
    loop, seconds = deciding(coordinator.begin(0), new_observations()), np.zeros(steps)
    for step in range(steps):
        start = time.perf_counter()
        next(loop)
        seconds[step] = time.perf_counter() - start
        if learn == "manual" and step % 100 == 99:
            coordinator.learn()
    median, tail = 1e6 * np.quantile(seconds, [0.5, 0.999])
    return {
        "median": median,
        "tail": tail,
        "longest": 1e6 * seconds.max(),
        "help_rate": coordinator.help_rate,
    }


def open_episodes(count):
    coordinator = coordinator_of("plain")
    tracemalloc.start()
    episodes = [coordinator.begin(seed) for seed in range(count)]
    for episode in episodes:
        list(deciding(episode, SEEN[:3]))
    between = tracemalloc.get_traced_memory()[0] / count
    for episode in episodes:
        episode.decide(SEEN[0])
    return {"between": between, "deciding": tracemalloc.get_traced_memory()[0] / count}


def endless(kind, steps):
    """Each tenth's time beside the hand-written loop's, and the memory that is held after it."""
    loop, hand = deciding(coordinator_of(kind).begin(0), new_observations()), by_hand()
    times, megabytes = [], []
    for _ in range(10):
        times.append(np.divide(*microseconds_a_step(steps // 10, loop, hand)))
        gc.collect()
        megabytes.append(psutil.Process().memory_info().rss / 1e6)
    return {"times": times, "megabytes": megabytes}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2]))))
