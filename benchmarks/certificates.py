"""How often a certificate is wrong, in simulation. It prints the table of docs/calibration.md.

No rule can reach the promised success rate here, so every certificate that is given is wrong.
"""

import warnings

import gymnasium as gym
import numpy as np

from coordination import NotCertifiedError, Proposal, calibrate, explore
from coordination.policies import Prediction

TRIALS, LEVELS = 200, 40
PROMISED, CONFIDENCE = 0.7, 0.8


class Doors(gym.Env):
    """One of two views, and one choice. It always pays, so only its info tells of success."""

    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return int(self.np_random.integers(2)), {}

    def step(self, action):
        return 0, 1.0, True, False, {"success": action == 1}


def wrong(view):
    return Proposal(0, float(view))


def cases(is_lucky):
    """By name: the novice, the expert and more options. Each succeeds only if `is_lucky()`."""

    class Model:
        def predict_batch(self, views, context):
            return Prediction(actions=[int(is_lucky()) for _ in views])

    def failing(view):
        if not is_lucky():
            raise ConnectionError("The service is down.")
        return 1

    class Batched:
        def act_batch(self, views, envs):
            return [failing(None)] * len(views)

    def sampled(view):
        return int(is_lucky())

    ignoring = {"on_expert_error": "ignore"}
    return {
        "a function that answers at random": (wrong, sampled, {}),
        "a model that draws its own action": (wrong, Model(), {}),
        "a service that fails": (wrong, failing, ignoring),
        "a service that fails for a whole batch": (wrong, Batched(), ignoring),
        "a random expert under a cap": (wrong, sampled, {"max_expert_calls": LEVELS * 3 // 4}),
        "a novice that draws its own action": (
            lambda view: Proposal(sampled(view), float(view)),
            lambda view: 0,
            {},
        ),
    }


def certified_share(name: str, true_rate: float, trials: int) -> float:
    generator = np.random.default_rng(0)
    novice, expert, options = cases(lambda: generator.random() < true_rate)[name]
    options |= {"min_success": PROMISED, "confidence": CONFIDENCE, "percentiles": [100]}
    pool, given = explore(Doors, wrong, seeds=range(16)), 0
    for trial in range(1, trials + 1):
        seeds = range(trial * LEVELS, (trial + 1) * LEVELS)
        try:
            calibrate(pool, Doors, novice, expert, score="confidence", seeds=seeds, **options)
        except NotCertifiedError:
            continue
        given += 1
    return given / trials


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| | certified at a true rate of 0.69 | of 0.95 |\n|---|---|---|")
    for name in cases(None):
        shares = certified_share(name, 0.69, TRIALS), certified_share(name, 0.95, TRIALS // 10)
        print(f"| {name} | {shares[0]:.1%} | {shares[1]:.0%} |", flush=True)
