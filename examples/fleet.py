"""Twenty robots share two operators, who help those that are least sure.

Run: python examples/fleet.py
"""

import gymnasium as gym

from coordination import HelpRule, Proposal, VectorHelpRequestWrapper

ROBOTS = 20


def novice(observation):
    """It pushes the way that the pole leans, and is less sure the faster the pole is falling."""
    angle, spin = observation[2:]
    return Proposal(int(angle > 0), confidence=-abs(angle + 0.3 * spin))


def operator(observation):
    return int(observation[2] + 0.3 * observation[3] > 0)


def shift(operators, steps=300):
    """Counts the poles that fall, the requests that are served, and those that have to wait."""
    robots = gym.make_vec("CartPole-v1", ROBOTS, vectorization_mode="sync")
    fleet = VectorHelpRequestWrapper(
        robots, novice, operator, HelpRule("confidence", -0.15), capacity=operators
    )
    fleet.reset(seed=0)
    falls = waits = 0
    for _ in range(steps):
        _, _, terminated, _, info = fleet.step(fleet.propose())
        falls += terminated.sum()
        waits += info["help_waiting"].sum()
    fleet.close()
    return falls, fleet.total_requests, waits


if __name__ == "__main__":
    for operators in (0, 2, ROBOTS):
        falls, served, waits = shift(operators)
        print(f"{operators:2} operators: {falls} falls, {served} requests served, {waits} waiting")
