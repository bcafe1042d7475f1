"""The heads of `_sb3_heads` in NumPy, for policies whose layers after the extractor are stock."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor, MlpExtractor
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN

from coordination.policies._inference import inference, to_numpy
from coordination.policies._numpy_layers import is_plain, lstm_step, through
from coordination.policies._protocol import Context, Prediction
from coordination.policies._sb3_heads import acts_on_q_values, preprocessed, q_network

Inputs = dict[Any, np.ndarray]


def _rounded(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32)


class _Extractor:
    """A features extractor. It runs in torch unless it only flattens or has a NumPy form."""

    def __init__(self, owner: Any, module: Any) -> None:
        self._owner, self._module = owner, module
        self._modules = list(module.modules())
        self._has_weights = any(True for _ in module.parameters())
        space = owner.observation_space
        self._only_flattens = (
            type(module) is FlattenExtractor
            and isinstance(space, spaces.Box)
            and not is_image_space(space)
        )
        # Not inherited: a subclass may have a forward of its own.
        self._reads_raw_images = "_of_raw_images" in vars(type(module)) and owner.normalize_images

    def __call__(self, inputs: Inputs) -> np.ndarray:
        if self._only_flattens:
            return _rounded(inputs[None]).reshape(len(inputs[None]), -1)
        if self._reads_raw_images and None in inputs and inputs[None].dtype == np.uint8:
            features = self._module._of_raw_images(inputs[None])
            if features is not None:
                return features
        tensors = {name: torch.as_tensor(batch) for name, batch in inputs.items()}
        with inference(self._modules, self._has_weights):
            return to_numpy(self._module(preprocessed(self._owner, tensors.get(None, tensors))))


class _ActorCritic:
    def __init__(self, policy: Any) -> None:
        self._policy = policy
        self._for_actor = _Extractor(policy, policy.pi_features_extractor)
        self._for_critic = _Extractor(policy, policy.vf_features_extractor)
        self._actor = [*policy.mlp_extractor.policy_net]
        self._head = [policy.action_net]
        self._critic = [*policy.mlp_extractor.value_net, policy.value_net]
        self._continuous = isinstance(policy.action_space, spaces.Box)
        self.layers = [*self._actor, *self._head, *self._critic]

    def __call__(self, inputs: Inputs, context: Context) -> Prediction:
        return self._output(*self._extracted(inputs, context.wants_value))

    def _extracted(self, inputs: Inputs, for_critic: bool) -> tuple[np.ndarray, Any]:
        for_actor = self._for_actor(inputs)
        if not for_critic:
            return for_actor, None
        shared = self._policy.share_features_extractor
        return for_actor, for_actor if shared else self._for_critic(inputs)

    def _output(self, for_actor: np.ndarray, for_critic: np.ndarray | None) -> Prediction:
        hidden = through(self._actor, for_actor)
        output = _rounded(through(self._head, hidden))
        prediction = Prediction(features=_rounded(hidden))
        if for_critic is not None:
            prediction.value = _rounded(through(self._critic, for_critic)[:, 0])
        if self._continuous:
            std = np.exp(to_numpy(self._policy.log_std))
            prediction.mean, prediction.std = output, np.tile(std, (len(output), 1))
        else:
            prediction.logits = output
        return prediction


class _Recurrent(_ActorCritic):
    def __init__(self, policy: Any) -> None:
        super().__init__(policy)
        self._lstm, self._critic_lstm = policy.lstm_actor, policy.lstm_critic
        self._blank = np.zeros((4, self._lstm.num_layers, self._lstm.hidden_size), np.float32)
        self.layers += filter(None, (self._lstm, self._critic_lstm, policy.critic))

    def __call__(self, inputs: Inputs, context: Context) -> Prediction:
        # The critic's memory must advance at every step, whether or not its value is wanted now.
        for_actor, for_critic = self._extracted(inputs, for_critic=True)
        memory = np.array([self._blank if state is None else state for state in context.states])
        actor_memory = critic_memory = lstm_step(self._lstm, for_actor, memory[:, :2])
        if self._critic_lstm is not None:
            critic_memory = lstm_step(self._critic_lstm, for_critic, memory[:, 2:])
        if not context.wants_value:
            for_critic = None
        elif self._critic_lstm is not None or self._policy.shared_lstm:
            for_critic = critic_memory[:, 0, -1]
        else:
            for_critic = through([self._policy.critic], for_critic)
        prediction = self._output(actor_memory[:, 0, -1], for_critic)
        prediction.states = list(np.concatenate([actor_memory, critic_memory], axis=1))
        return prediction


class _QValues:
    def __init__(self, policy: Any) -> None:
        network, self.layers, self._quantiles = q_network(policy)
        self._extractor = _Extractor(network, network.features_extractor)

    def __call__(self, inputs: Inputs, context: Context) -> Prediction:
        hidden = through(self.layers[:-1], self._extractor(inputs))
        output = through(self.layers[-1:], hidden).reshape(len(hidden), self._quantiles, -1)
        values = _rounded(output.sum(axis=1) / self._quantiles)
        return Prediction(logits=values, features=_rounded(hidden), value=values.max(axis=1))


class _SquashedActor:
    def __init__(self, policy: Any) -> None:
        actor, critic = policy.actor, policy.critic
        self._for_actor = _Extractor(actor, actor.features_extractor)
        self._for_critic = _Extractor(critic, critic.features_extractor)
        self._critics = [[*network] for network in critic.q_networks]
        if hasattr(actor, "latent_pi"):
            self._body, self._mean, self._log_std = [*actor.latent_pi], [actor.mu], [actor.log_std]
        else:
            *self._body, last, _tanh = actor.mu
            self._mean, self._log_std = [last], []
        self.layers = [*self._body, *self._mean, *self._log_std]
        self.layers += (layer for network in self._critics for layer in network)

    def __call__(self, inputs: Inputs, context: Context) -> Prediction:
        hidden = through(self._body, self._for_actor(inputs))
        mean = through(self._mean, hidden)
        prediction = Prediction(mean=_rounded(mean), features=_rounded(hidden), squashed=True)
        if self._log_std:
            log_std = through(self._log_std, hidden).clip(LOG_STD_MIN, LOG_STD_MAX)
            prediction.std = _rounded(np.exp(log_std))
        if context.wants_value:
            pairs = np.concatenate([self._for_critic(inputs), np.tanh(mean)], axis=1)
            estimates = [through(network, pairs)[:, 0] for network in self._critics]
            prediction.value = _rounded(np.min(estimates, axis=0))
        return prediction


def numpy_head_of(policy: Any) -> _ActorCritic | _QValues | _SquashedActor | None:
    """None for a policy with other layers, hooks or state-dependent exploration."""
    if any(
        getattr(each, "use_sde", False) or each._forward_hooks or each._forward_pre_hooks
        for each in policy.modules()
    ):
        return None
    head: _ActorCritic | _QValues | _SquashedActor
    if type(getattr(policy, "mlp_extractor", None)) is MlpExtractor:
        head = _Recurrent(policy) if hasattr(policy, "lstm_actor") else _ActorCritic(policy)
    elif acts_on_q_values(policy):
        head = _QValues(policy)
    elif type(getattr(policy, "critic", None)) is ContinuousCritic:
        head = _SquashedActor(policy)
    else:
        return None
    return head if all(map(is_plain, head.layers)) else None
