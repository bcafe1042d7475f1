"""`train_novice` for tests that need a trained model, and do not test its training."""

import inspect
import io

import gymnasium as gym
import minigrid  # noqa: F401  (It registers its envs.)

from coordination.training import model_bytes, train_novice

_SAVED = {}


def trained_once(make_env, **options):
    """Training repeats from its seed, so a second such call gets a copy of the first's model."""
    call = inspect.signature(train_novice).bind(make_env, **options)
    call.apply_defaults()
    with gym.make(make_env) if isinstance(make_env, str) else make_env() as env:
        spec = env.spec
    if call.arguments["callback"] or spec is None:
        return train_novice(make_env, **options)
    env_key = spec.id, spec.kwargs, spec.max_episode_steps, spec.additional_wrappers
    key = repr(call.arguments | {"make_env": env_key, "progress": False})
    if key not in _SAVED:
        model = train_novice(make_env, **options)
        _SAVED[key] = type(model), model_bytes(model)
        return model
    kind, content = _SAVED[key]
    return kind.load(io.BytesIO(content), device="cpu")
