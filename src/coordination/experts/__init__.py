"""Asking any kind of expert, with a cap, a time limit and a cache."""

from coordination.experts._cache import CachedExpert
from coordination.experts._client import ExpertClient
from coordination.experts._dispatch import DEADLINE, ExpertOptions, ExpertWarning, seconds_until
from coordination.experts._kinds import checked_answer, one_for_each
from coordination.experts._types import Answer, Decision, Session, Spending
