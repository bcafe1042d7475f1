"""Asking any kind of expert, with a cap, a time limit and a cache."""

from coordination.experts._cache import CachedExpert
from coordination.experts._client import ExpertClient, ExpertOptions, Session, Spending
from coordination.experts._dispatch import DEADLINE, ExpertWarning, seconds_until
from coordination.experts._requests import checked_answer
from coordination.experts._types import Answer, Decision
