"""Learning, from episodes that a novice played alone, which of its moves end badly."""

from collections.abc import Sequence

import numpy as np

from coordination.rollouts._pool import Pool
from coordination.rules._hazard_score import HazardScorer

_FEWEST_BAD_ENDINGS = 3


def ended_badly(pool: Pool) -> np.ndarray:
    """For each episode: whether it terminated on a step that paid no more than an ordinary one.

    Lava and a fallen pole end like that, and a goal does not. Where ordinary steps are
    penalised, as in a race, only an extra penalty makes the ending bad.
    """
    ordinary = (pool.returns - pool.last_rewards) / np.maximum(pool.lengths - 1, 1)
    same = np.isclose(pool.last_rewards, ordinary)
    return pool.terminated & np.where(same, ordinary >= 0, pool.last_rewards < ordinary)


def fit_hazard(pools: Sequence[Pool], horizon: int) -> HazardScorer | None:
    """The risk of a bad ending within `horizon` steps; None if too few episodes had one."""
    doomed = [
        ended_badly(pool)[pool.episodes] & (pool.lengths[pool.episodes] - pool.steps <= horizon)
        for pool in pools
    ]
    if sum(ended_badly(pool).sum() for pool in pools) < _FEWEST_BAD_ENDINGS:
        return None
    states = [pool._states() for pool in pools]
    return HazardScorer.fitted(
        np.concatenate([each.vectors("observation") for each in states]),
        np.concatenate([pool.actions for pool in pools]),
        np.concatenate(doomed),
        states[0].actions,
    )
