"""The runner, the pool, `explore` and `evaluate`. `coordination` exports the public names."""
