"""Wrappers for one env, vector envs and learned gates. `coordination` exports them."""
