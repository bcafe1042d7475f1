"""Training a gate."""

import copy
from collections.abc import Sequence
from typing import Any

from coordination.policies import is_stateful
from coordination.rollouts import EnvSource, env_maker, new_env
from coordination.rules import HelpRule
from coordination.training._novices import train_novice
from coordination.wrappers import GateEnv


def train_gate(
    make_env: EnvSource,
    novice: Any,
    expert: Any,
    *,
    cost: float,
    switch_cost: float = 0.0,
    steps: int,
    observe: str | Sequence[str] = ("features", "distribution"),
    seed: int = 0,
    deterministic: bool | None = None,
    **training: Any,
) -> HelpRule:
    """Learn when to ask by reinforcement on `GateEnv`, to maximise the return after help costs.

    Args:
        make_env: An env id, or a function that makes an env.
        novice: Acts when the gate does not ask. It is not changed.
        expert: Answers every request made in training.
        cost: The price of a request.
        switch_cost: The price of a change of hands within an episode.
        steps: Train for at least this many env steps.
        observe: What the gate sees: any of "observation", "features" and "distribution".
        seed: Fixes the gate's first weights and the training episodes.
        deterministic: Whether the novice acts greedily. The rule records it.
        **training: Passed to `train_novice`. The algorithm may be PPO (the default), A2C or DQN.

    Returns:
        A rule that asks when the gate prefers to. It is saved without pickle and needs no torch.
    """
    algorithm = training.get("algorithm", "PPO")
    if algorithm.upper() not in ("PPO", "A2C", "DQN") or training.get("dropout"):
        raise ValueError(
            "A gate is stored as plain arrays, which this network does not fit. "
            "Train PPO, A2C or DQN, without dropout."
        )
    maker = env_maker(make_env)
    side_by_side = training.get("envs") != 1
    gate_envs: list[GateEnv] = []

    def make_gate_env() -> GateEnv:
        own_expert = copy.deepcopy(expert) if is_stateful(expert) and side_by_side else expert
        gate_envs.append(
            GateEnv(
                new_env(maker),
                novice,
                own_expert,
                observe=observe,
                cost=cost,
                switch_cost=switch_cost,
                deterministic=deterministic,
            )
        )
        return gate_envs[-1]

    try:
        gate = train_novice(make_gate_env, steps=steps, seed=seed, **training)
        return gate_envs[0].as_rule(gate)
    finally:
        for env in gate_envs:
            env.close()
