"""The earlier name of `coordination.learning`."""

from coordination.learning import *  # noqa: F403
