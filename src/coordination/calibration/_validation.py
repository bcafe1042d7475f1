"""Playing on validation levels, within a cap on the expert's calls and a budget of env steps."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from coordination._streams import episode_key
from coordination.calibration._candidates import CandidateRule, observation_size
from coordination.policies import actions_of
from coordination.rollouts import Outcomes, Pool, Rollouts, explore_in
from coordination.rules import HelpRule

_MOST_STATES = 50_000
_MOST_NUMBERS = 20_000_000
# A group that runs out of calls is lost, so it is planned to take only this share of those left.
_SAFE_SHARE = 0.6


class Validation:
    """A novice, an expert and some levels. No rule plays a level twice.

    Args:
        success_return: The least return that is a success; None leaves that to the env.
    """

    def __init__(
        self, rollouts: Rollouts, seeds: list[int], success_return: float | None = None
    ) -> None:
        self.rollouts, self.seeds, self.success_return = rollouts, seeds, success_return
        # Each rule's outcomes on the first so many levels.
        self._played: dict[HelpRule, Outcomes] = {}

    def on(self, seeds: list[int]) -> "Validation":
        return Validation(self.rollouts, seeds, self.success_return)

    def split(self, share: float) -> tuple["Validation", "Validation"]:
        """This share of the levels to learn on, and the others to judge on. One level is both."""
        # By a hash, because an env may take a level's kind from its seed's size or parity.
        shuffled = sorted(set(self.seeds), key=episode_key)
        taken = set(shuffled[: max(int(share * len(shuffled)), 1)])
        first = [seed for seed in dict.fromkeys(self.seeds) if seed in taken]
        return self.on(first), self.on([seed for seed in self.seeds if seed not in taken] or first)

    def check_fits(self, pool: Pool) -> None:
        """Refuse a pool from another action space."""
        ours, theirs = actions_of(pool.action_space), actions_of(self.rollouts.example.action_space)
        if ours.description != theirs.description:
            raise ValueError(
                f"The pool was explored in the action space {ours.space}, but the validation "
                f"env has {theirs.space}. Use envs with the same actions."
            )

    @property
    def calls_left(self) -> float:
        spending = self.rollouts.spending
        if spending.max_expert_calls is None:
            return math.inf
        return spending.max_expert_calls - spending.expert_calls

    @contextmanager
    def spending_at_most(self, share: float) -> Iterator[None]:
        """Keep back the rest of the calls that are left."""
        spending = self.rollouts.spending
        cap = spending.max_expert_calls
        if cap is not None:
            spending.max_expert_calls = spending.expert_calls + math.ceil(share * self.calls_left)
        try:
            yield
        finally:
            spending.max_expert_calls = cap

    def groups(
        self,
        seeds: list[int],
        until: float = math.inf,
        most: Callable[[], float] = lambda: math.inf,
    ) -> Iterator[list[int]]:
        """The seeds in groups that the budget should cover, going by what the last group took.

        Play each group before taking the next. The groups end once a call has been refused.

        Args:
            until: The count of env steps, over the whole calibration, to stay under.
            most: Gives the largest size that the next group may have.
        """
        spending, is_capped = self.rollouts.spending, math.isfinite(self.calls_left)
        refused = spending.refused
        # Under a limit, a small first group shows what a level takes.
        room: float = 1 if is_capped else math.inf if math.isinf(until) else len(seeds) // 8 + 2
        while seeds and room >= 1 and spending.refused == refused:
            size, before = int(min(room, most(), len(seeds))), replace(spending)
            yield seeds[:size]
            seeds, calls = seeds[size:], spending.expert_calls - before.expert_calls
            room = size * (until - spending.env_steps) / (spending.env_steps - before.env_steps)
            if is_capped:
                affordable = _SAFE_SHARE * self.calls_left / calls if calls else math.inf
                room = min(room, max(size * min(affordable, 2), 1))

    def play(
        self,
        candidates: Sequence[CandidateRule],
        levels: int | None = None,
        until: float = math.inf,
    ) -> Outcomes:
        """The outcomes on the first `levels`, or on as many of them as the budget covers.

        That may be none: a level on which a call was refused does not count.
        """
        rules, played = [candidate.rule for candidate in candidates], self._played
        wanted = len(self.seeds[:levels])
        for rule in rules:
            played.setdefault(rule, Outcomes.blank(1, 0).select(0))
        # The rules that have played least catch up with the next, and so on.
        marks = sorted({min(played[rule].episodes, wanted) for rule in rules} | {wanted})
        for start, end in itertools.pairwise(marks):
            behind = [rule for rule in dict.fromkeys(rules) if played[rule].episodes == start]
            for group in self.groups(self.seeds[start:end], until):
                refused = self.rollouts.spending.refused
                outcomes = self.rollouts.play(behind, group).judged(self.success_return)
                if self.rollouts.spending.refused > refused:
                    break
                for row, rule in enumerate(behind):
                    played[rule] = Outcomes.joined([played[rule], outcomes.select(row)])
            if played[behind[0]].episodes < end:
                break
        shared = slice(min(wanted, *(played[rule].episodes for rule in rules)))
        rows = [played[rule].select(shared) for rule in rules]
        return Outcomes._make(np.stack(arrays) for arrays in zip(*rows, strict=True))

    def explore(self, like: Pool, temperature: float = 1.0, *, whole: bool = False) -> Pool:
        """The states that the novice visits alone on these levels; by default, a sample."""
        return explore_in(
            self.rollouts,
            self.seeds,
            deterministic=like.deterministic,
            temperature=temperature,
            max_states=None if whole else states_in_memory(like),
            keep_observations=whole or like.observations is not None,
        )[0]


def states_in_memory(like: Pool) -> int:
    """How many states like this pool's may be kept at once."""
    return min(_MOST_STATES, max(1, _MOST_NUMBERS // max(observation_size(like), 1)))
