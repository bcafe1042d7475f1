"""The forward pass of each SB3 policy family, stopped before any distribution is built.

`get_distribution` would give log-probabilities, on which `energy` and `max_logit` mean nothing.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.preprocessing import preprocess_obs

from coordination.policies._inference import to_numpy
from coordination.policies._protocol import Context, Prediction

Head = Callable[[Any, Any, Context], Prediction]


def preprocessed(policy: Any, observations: Any) -> Any:
    return preprocess_obs(observations, policy.observation_space, policy.normalize_images)


def _state_dependent_std(distribution: Any, log_std: torch.Tensor, hidden: torch.Tensor) -> Any:
    return torch.sqrt(
        torch.mm(hidden**2, distribution.get_std(log_std) ** 2) + distribution.epsilon
    )


def _actor_critic_output(policy: Any, actor_input: torch.Tensor, critic_input: Any) -> Prediction:
    hidden = policy.mlp_extractor.forward_actor(actor_input)
    output = to_numpy(policy.action_net(hidden))
    prediction = Prediction(features=to_numpy(hidden))
    if critic_input is not None:
        value = policy.value_net(policy.mlp_extractor.forward_critic(critic_input))
        prediction.value = to_numpy(value)[:, 0]
    if not isinstance(policy.action_space, spaces.Box):
        prediction.logits = output
        return prediction
    if policy.use_sde:
        std = _state_dependent_std(policy.action_dist, policy.log_std, hidden)
    else:
        std = policy.log_std.exp().expand(output.shape)
    prediction.mean, prediction.std = output, to_numpy(std)
    prediction.squashed = policy.squash_output
    return prediction


def _extracted(policy: Any, observations: Any, for_critic: bool) -> tuple[torch.Tensor, Any]:
    inputs = preprocessed(policy, observations)
    for_actor = policy.pi_features_extractor(inputs)
    if not for_critic:
        return for_actor, None
    shared = policy.share_features_extractor
    return for_actor, for_actor if shared else policy.vf_features_extractor(inputs)


def _actor_critic(policy: Any, observations: Any, context: Context) -> Prediction:
    return _actor_critic_output(policy, *_extracted(policy, observations, context.wants_value))


def _recurrent(policy: Any, observations: Any, context: Context) -> Prediction:
    # The critic's memory must advance at every step, whether or not its value is wanted now.
    for_actor, for_critic = _extracted(policy, observations, for_critic=True)
    shape = (4, policy.lstm_actor.num_layers, policy.lstm_actor.hidden_size)
    blank = np.zeros(shape, dtype=np.float32)
    rows = np.stack([blank if state is None else state for state in context.states], axis=2)
    memory = torch.as_tensor(rows, device=for_actor.device)
    for_actor, actor_memory = policy.lstm_actor(for_actor[None], (memory[0], memory[1]))
    critic_memory = actor_memory
    if policy.lstm_critic is not None:
        for_critic, critic_memory = policy.lstm_critic(for_critic[None], (memory[2], memory[3]))
        for_critic = for_critic[0]
    else:
        for_critic = for_actor[0] if policy.shared_lstm else policy.critic(for_critic)
    prediction = _actor_critic_output(policy, for_actor[0], for_critic)
    after = to_numpy(torch.stack([*actor_memory, *critic_memory]))
    prediction.states = list(np.moveaxis(after, 2, 0))
    return prediction


def _through(layers: Any, inputs: torch.Tensor) -> torch.Tensor:
    for layer in layers:
        inputs = layer(inputs)
    return inputs


def q_network(policy: Any) -> tuple[Any, list[Any], int]:
    """The network, its layers after the extractor, and its quantiles for each action (DQN: 1)."""
    if hasattr(policy, "quantile_net"):
        network = policy.quantile_net
        return network, [*network.quantile_net], network.n_quantiles
    return policy.q_net, [*policy.q_net.q_net], 1


def _q_values(policy: Any, observations: Any, context: Context) -> Prediction:
    network, (*body, last), quantiles = q_network(policy)
    hidden = _through(body, network.features_extractor(preprocessed(network, observations)))
    output = last(hidden)
    if quantiles > 1:
        output = output.view(len(hidden), quantiles, -1).mean(dim=1)
    values = to_numpy(output)
    return Prediction(logits=values, features=to_numpy(hidden), value=values.max(axis=1))


def _squashed_actor(policy: Any, observations: Any, context: Context) -> Prediction:
    from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN

    actor = policy.actor
    inputs = actor.features_extractor(preprocessed(actor, observations))
    std = None
    if hasattr(actor, "latent_pi"):
        hidden = actor.latent_pi(inputs)
        mean = actor.mu(hidden)
        if actor.use_sde:
            std = _state_dependent_std(actor.action_dist, actor.log_std, hidden)
        else:
            std = actor.log_std(hidden).clamp(LOG_STD_MIN, LOG_STD_MAX).exp()
    else:
        *body, last, _tanh = actor.mu
        hidden = _through(body, inputs)
        mean = last(hidden)
    prediction = Prediction(mean=to_numpy(mean), features=to_numpy(hidden), squashed=True)
    if std is not None:
        prediction.std = to_numpy(std)
    if context.wants_value:
        estimates = torch.cat(policy.critic(observations, torch.tanh(mean)), dim=1)
        prediction.value = to_numpy(estimates).min(axis=1)
    return prediction


def acts_on_q_values(policy: Any) -> bool:
    return hasattr(policy, "q_net") or hasattr(policy, "quantile_net")


def head_of(policy: Any) -> Head:
    if hasattr(policy, "lstm_actor"):
        return _recurrent
    if hasattr(policy, "mlp_extractor"):
        return _actor_critic
    if acts_on_q_values(policy):
        return _q_values
    critic = getattr(policy, "critic", None)
    if hasattr(getattr(policy, "actor", None), "mu") and isinstance(critic, ContinuousCritic):
        return _squashed_actor
    raise ValueError(
        f"{type(policy).__name__} is not a policy of PPO, A2C, DQN, SAC, TD3, RecurrentPPO, "
        "MaskablePPO or QRDQN. Wrap it in a function, or in a class with predict_batch()."
    )
