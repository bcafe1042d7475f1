"""Endless loops of steps, with and without the wrapper, and their timing."""

import time

TURN = 100


def unwrapped(env, model):
    (observation, _), state = env.reset(seed=0), None
    while True:
        action, state = model.predict(observation, state)
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            (observation, _), state = env.reset(), None
        yield


def wrapped(env):
    env.reset(seed=0)
    while True:
        _, _, terminated, truncated, _ = env.step(env.propose())
        if terminated or truncated:
            env.reset()
        yield


def microseconds_a_step(steps, *loops):
    """CPU time. The loops take short turns, so that all feel the same drift of the machine."""
    seconds = [0.0] * len(loops)
    for loop in loops:
        next(loop)  # The first step pays for imports.
    for _ in range(steps // TURN):
        for index, loop in enumerate(loops):
            start = time.process_time()
            for _ in range(TURN):
                next(loop)
            seconds[index] += time.process_time() - start
    return [1e6 * each / steps for each in seconds]
