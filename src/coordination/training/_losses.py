"""The imitation loss of each kind of network.

Each loss is a function of `(network, inputs, actions, masks)`. It gives the batch's mean loss, and
the level under which the answers count as learned.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional

from coordination.policies import SB3Policy, TorchPolicy

Loss = Callable[[Any, Tensor, Tensor | None], tuple[Tensor, float]]

# By how much the expert's action is to lead the other Q-values, as in DQfD (Hester et al., 2018).
_MARGIN = 0.8
# Learned means that the expert's choice has a probability of about 99.9%, or that a continuous
# action is within about 1% of its range. At 99%, one lucky batch stopped training too soon.
_SURPRISE, _DISTANCE = 0.001, 0.02
# SAC's variance is narrowed gently, and only to this many nats a dimension over its target
# entropy. At the target its entropy bonus would stop falling, and pull against the answers.
_VARIANCE_WEIGHT, _SPARE_ENTROPY = 0.03, 0.5
# A module may also be run without masks, so it must learn something of what they forbid.
_UNMASKED_WEIGHT = 0.1


def loss_of(student: SB3Policy | TorchPolicy, space: Any, target_entropy: float | None) -> Loss:
    """The loss that suits the student's network. One that cannot be taught is refused."""
    network = student.network
    if hasattr(network, "lstm_actor") or (isinstance(student, TorchPolicy) and student.has_memory):
        raise ValueError(
            "Imitation replays single steps, which lack the memory that a recurrent policy "
            "needs. Train a policy without memory on stacked frames instead."
        )
    if isinstance(student, TorchPolicy):
        return partial(_module_loss, student, space)
    if hasattr(network, "get_distribution"):
        return partial(_likelihood, student)
    if hasattr(network, "q_net") or hasattr(network, "quantile_net"):
        return partial(_hinge, network)
    if hasattr(network, "actor"):
        size = math.prod(space.shape)
        target = -size if target_entropy is None else target_entropy  # As SAC sets it.
        return partial(_distance, network, target + _SPARE_ENTROPY * size)
    raise ValueError(
        "ARS learns from whole returns, so there is no way to teach it single actions. Train "
        "PPO, A2C, TRPO or an off-policy algorithm."
    )


def _scaled(actions: Tensor, space: Any) -> Tensor:
    """Box actions in [-1, 1], where squashed policies and replay buffers have them."""
    low, high = (actions.new_tensor(each.ravel()) for each in (space.low, space.high))
    return 2 * (actions - low) / (high - low) - 1


def _half_ranges(space: Any) -> Tensor:
    """The unit of each entry of a Box: 1 where it has no bounds."""
    halves = torch.tensor((space.high - space.low).ravel() / 2, dtype=torch.float32)
    return torch.where(halves.isfinite() & (halves > 0), halves, 1.0)


def _least_surprise(actions: Tensor, space: Any) -> float:
    """For a Box, the entropy of a Gaussian that is as narrow as it need be."""
    if not isinstance(space, spaces.Box):
        return _SURPRISE * actions[0].numel()
    return float(torch.distributions.Normal(0, _DISTANCE * _half_ranges(space)).entropy().sum())


def _as_sampled(actions: Tensor, space: Any) -> Tensor:
    """In the type and shape that torch's distributions take."""
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return actions
    return actions.long().flatten() if isinstance(space, spaces.Discrete) else actions.long()


def _likelihood(
    student: SB3Policy, inputs: Any, actions: Tensor, masks: Tensor | None
) -> tuple[Tensor, float]:
    """PPO, A2C, TRPO and MaskablePPO: the negative log-likelihood of the expert's action."""
    policy = student.network
    space = policy.action_space
    if isinstance(space, spaces.Box) and policy.squash_output:
        # An answer on a bound would lie at infinity before the tanh, and drown the others.
        actions = _scaled(actions, space).clamp(_DISTANCE - 1, 1 - _DISTANCE)
        space = spaces.Box(-1, 1, space.shape)
    options = {"action_masks": masks} if student.needs_action_masks else {}
    distribution = policy.get_distribution(inputs, **options)
    loss = -distribution.log_prob(_as_sampled(actions, space)).mean()
    return loss, _least_surprise(actions, space)


def _hinge(policy: Any, inputs: Any, actions: Tensor, masks: Any) -> tuple[Tensor, float]:
    """DQN and QRDQN: the expert's action is to have the highest value, by a margin."""
    has_quantiles = hasattr(policy, "quantile_net")
    values = policy.quantile_net(inputs).mean(dim=1) if has_quantiles else policy.q_net(inputs)
    options = values.shape[1]
    loss = functional.multi_margin_loss(values, actions.long().flatten(), margin=_MARGIN)
    return loss, _SURPRISE * _MARGIN / options


def _distance(
    policy: Any, least_entropy: float, inputs: Any, actions: Tensor, masks: Any
) -> tuple[Tensor, float]:
    """SAC, TQC, CrossQ, TD3 and DDPG: the squared distance to the expert's action.

    The variance is taken before the tanh. The distance of a sampled action would be least where
    the tanh is saturated, and there nothing more is learned.
    """
    actor, variance = policy.actor, 0.0
    if hasattr(actor, "action_dist"):
        if actor.use_sde:
            actor.reset_noise()
        if -actor.action_log_prob(inputs)[1].mean() > least_entropy:
            variance = actor.action_dist.distribution.variance.mean()
        own = actor.action_dist.mode()
    else:
        own = actor(inputs)
    distance = (own - _scaled(actions, policy.action_space)).square().mean()
    return distance + _VARIANCE_WEIGHT * variance, _DISTANCE**2


def _module_loss(
    student: TorchPolicy, space: Any, inputs: Any, actions: Tensor, masks: Tensor | None
) -> tuple[Tensor, float]:
    """A torch module: the likelihood if it gives one, and otherwise the squared distance."""
    module: Any = student.network
    least = _least_surprise(actions, space)
    if student.method == "get_action_and_value":
        options = {student.mask_name: masks} if student.mask_name and masks is not None else {}
        output = module.get_action_and_value(inputs, action=_as_sampled(actions, space), **options)
        return -output[1].mean(), least
    output = module.get_action(inputs) if student.method else module(inputs)
    if isinstance(space, spaces.Box):
        own = (output[0] if isinstance(output, tuple) else output).reshape(actions.shape)
        return ((own - actions) / _half_ranges(space).to(own)).square().mean(), _DISTANCE**2
    if student.method is not None:
        if not hasattr(module, "fc_logits"):
            raise ValueError(
                f"{type(module).__name__}.get_action gives no likelihood to train on. Give a "
                "module whose forward returns logits."
            )
        output = output[2].clamp(min=1e-30).log()  # CleanRL's discrete SAC gives probabilities.
    loss = _cross_entropy(output, actions, space)
    if masks is not None and masks.shape == output.shape:
        legal = output.masked_fill(~masks, -1e8)
        loss = _cross_entropy(legal, actions, space) + _UNMASKED_WEIGHT * loss
    return loss, least


def _cross_entropy(logits: Tensor, actions: Tensor, space: Any) -> Tensor:
    if isinstance(space, spaces.MultiBinary):
        each = functional.binary_cross_entropy_with_logits(
            logits, actions.to(logits), reduction="none"
        )
        return each.sum(dim=1).mean()
    sizes = [int(space.n)] if isinstance(space, spaces.Discrete) else space.nvec.ravel().tolist()
    choices = zip(logits.split(sizes, dim=1), actions.long().T, strict=True)
    return torch.stack([functional.cross_entropy(*choice) for choice in choices]).sum()
