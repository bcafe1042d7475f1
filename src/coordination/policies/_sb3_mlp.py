"""PPO's and A2C's plain layers in NumPy: on small networks torch's overhead is most of a step.

The weights are read at every call, so this follows a model that is still learning. As in
`_inference`, the arithmetic is float64 and the results are rounded to float32.
"""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor, MlpExtractor
from torch import nn

from coordination.policies._inference import inference, to_numpy
from coordination.policies._protocol import Context, Prediction
from coordination.policies._sb3_heads import extracted

_PLAIN_LAYERS = (nn.Linear, nn.Tanh, nn.ReLU)


def _through(layers: list[Any], values: np.ndarray) -> np.ndarray:
    for layer in layers:
        if type(layer) is nn.Linear:
            weights: Any = layer._parameters  # Module.__getattr__ is slow.
            values = values @ to_numpy(weights["weight"]).astype(np.float64).T
            if weights["bias"] is not None:
                values += to_numpy(weights["bias"])
        else:
            values = np.tanh(values) if type(layer) is nn.Tanh else np.maximum(values, 0.0)
    return values


class PlainMlp:
    def __init__(self, policy: Any) -> None:
        self._policy = policy
        self._actor = [*policy.mlp_extractor.policy_net]
        self._head = [policy.action_net]
        self._critic = [*policy.mlp_extractor.value_net, policy.value_net]
        extractors = {policy.pi_features_extractor, policy.vf_features_extractor}
        self._extractors = [module for each in extractors for module in each.modules()]
        self._extractors_have_weights = any(True for each in extractors for _ in each.parameters())
        space = policy.observation_space
        self._only_flattens = (
            {type(each) for each in extractors} == {FlattenExtractor}
            and isinstance(space, spaces.Box)
            and not is_image_space(space)
        )
        self._continuous = isinstance(policy.action_space, spaces.Box)

    @classmethod
    def of(cls, policy: Any) -> "PlainMlp | None":
        """None for a policy that has anything but stock layers."""
        network: Any = getattr(policy, "mlp_extractor", None)
        special = hasattr(policy, "lstm_actor") or getattr(policy, "use_sde", False)
        if special or type(network) is not MlpExtractor:
            return None
        layers = [*network.policy_net, policy.action_net, *network.value_net, policy.value_net]
        hooked = any(each._forward_hooks or each._forward_pre_hooks for each in policy.modules())
        plain = all(type(layer) in _PLAIN_LAYERS for layer in layers)
        return cls(policy) if plain and not hooked else None

    def predict(self, inputs: dict[Any, np.ndarray], context: Context) -> Prediction:
        if self._only_flattens:
            for_actor = for_critic = inputs[None].astype(np.float32).reshape(len(inputs[None]), -1)
        else:
            tensors: Any = {name: torch.as_tensor(batch) for name, batch in inputs.items()}
            with inference(self._extractors, self._extractors_have_weights):
                both = extracted(self._policy, tensors.get(None, tensors), context.wants_value)
            for_actor, for_critic = (
                to_numpy(each) for each in (both[0], both[context.wants_value])
            )
        hidden = _through(self._actor, for_actor)
        output = _through(self._head, hidden).astype(np.float32)
        prediction = Prediction(features=hidden.astype(np.float32))
        if context.wants_value:
            prediction.value = _through(self._critic, for_critic)[:, 0].astype(np.float32)
        if self._continuous:
            std = np.exp(to_numpy(self._policy.log_std))
            prediction.mean, prediction.std = output, np.tile(std, (len(output), 1))
        else:
            prediction.logits = output
        return prediction
