"""Whatever users have, as a `Policy` or an `Expert`."""

import copy
import inspect
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

from gymnasium import Env, spaces

from coordination import policies
from coordination.policies._functions import FunctionExpert, FunctionPolicy
from coordination.policies._protocol import Policy, check_fit, trait


def _is_instance(value: object, module: str, name: str) -> bool:
    # A module that was never imported has no instances, so torch need not be loaded to ask.
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def is_sb3(value: object) -> bool:
    if _is_instance(value, "torch.nn", "Module"):
        value = getattr(value, "_orig_mod", value)  # What torch.compile wraps.
    return _is_instance(
        value, "stable_baselines3.common.base_class", "BaseAlgorithm"
    ) or _is_instance(value, "stable_baselines3.common.policies", "BasePolicy")


def _network_policy(agent: Any, env: Any) -> Policy | None:
    if hasattr(agent, "for_env"):
        return agent.for_env(env)
    if hasattr(agent, "predict_batch"):
        return agent
    if is_sb3(agent):
        return policies.SB3Policy(agent)
    if _is_instance(agent, "torch.nn", "Module"):
        return policies.TorchPolicy(agent).for_env(env)
    return None


def _refusal(role: str, agent: Any, options: str) -> TypeError:
    hint = " Load a file with load_model(path)." if isinstance(agent, str | os.PathLike) else ""
    return TypeError(
        f"The {role} must be an SB3 model, a torch module, {options}, not {agent!r}.{hint}"
    )


def _warn_of_shared_memory(novice: Any, why: str) -> None:
    warnings.warn(
        f"The novice, a {type(novice).__name__}, has a reset(), but {why}. So all episodes share "
        "it, and it is never reset. If it has a memory, give an object with __call__(observation) "
        "and reset() that can be deep-copied, or a Policy with has_memory = True. If not, "
        "ignore this warning.",
        RuntimeWarning,
        stacklevel=1,
    )


def _shared_parts(novice: Any) -> list[Any] | None:
    """None unless it is a callable with a memory. Its copies then share its weights and envs."""
    if not callable(getattr(novice, "reset", None)):
        return None
    shared = []
    for part in getattr(novice, "__dict__", {}).values():
        if is_sb3(part) or isinstance(part, Env):
            shared.append(part)
        elif _is_instance(part, "torch.nn", "Module"):
            shared += part.parameters()
    try:
        inspect.signature(novice.reset).bind()
        if copy.deepcopy(novice, {id(each): each for each in shared}) is novice:
            raise TypeError("its copy is itself")
    except Exception as error:  # Locks, sockets and clients each refuse in their own way.
        _warn_of_shared_memory(novice, f"it cannot be copied and reset ({error})")
        return None
    return shared


def as_policy(novice: Any, env: Any) -> Policy:
    """`env` needs only the two spaces."""
    policy = _network_policy(novice, env)
    if policy is None:
        if not callable(novice) or isinstance(novice, type):
            options = "a function from an observation to logits or an object with predict_batch()"
            raise _refusal("novice", novice, options)
        continuous = isinstance(env.action_space, spaces.Box)
        policy = FunctionPolicy(novice, continuous, _shared_parts(novice))
    # Such a reset() may move a robot or draw new weights, so it is not called on a guess.
    owner = novice.__self__ if inspect.ismethod(novice) else novice
    is_hidden = owner is not novice or not isinstance(policy, FunctionPolicy)
    has_reset = callable(getattr(owner, "reset", None)) and not isinstance(owner, Env)
    if is_hidden and has_reset and not trait(policy, "has_memory"):
        _warn_of_shared_memory(owner, "only that of a plain callable object is called")
    check_fit(policy, env)
    return policy


def as_expert(expert: Any, env: Any) -> Any:
    """A `Policy` or an `Expert`."""
    if isinstance(expert, type):
        raise TypeError(f"The expert is a class. Pass an instance: {expert.__name__}().")
    # Layers called `act` are common in torch modules.
    has_protocol = hasattr(expert, "act") and not _is_instance(expert.act, "torch.nn", "Module")
    adapted = (
        expert if has_protocol or hasattr(expert, "act_batch") else _network_policy(expert, env)
    )
    if adapted is None:
        if not callable(expert):
            options = "a function from an observation to an action or an object with act()"
            raise _refusal("expert", expert, options)
        adapted = FunctionExpert(expert)
    return adapted


def map_members(agent: Any, convert: Callable[[Any], Any]) -> Any:
    """The converted agent or, for a posterior, a copy with each member converted."""
    if hasattr(agent, "with_members"):
        return agent.with_members(lambda member: map_members(member, convert))
    return convert(agent)


def portable(agent: Any) -> Any:
    """The agent without what an SB3 model drags along: its env, its buffers and its logger."""
    return map_members(agent, lambda each: policies.SB3Policy(each) if is_sb3(each) else each)
