"""The simulator that is a pool of single envs."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from coordination._checks import name_seed
from coordination._observations import Observations, copied, observation_key
from coordination.core import Ending, action_masks_of, stack_masks
from coordination.experts import Spending
from coordination.rollouts._copies import can_copy, copy_env
from coordination.rollouts._envs import own_step_limit, prepared
from coordination.rollouts._repeatability import (
    CARRIES_STATE,
    IS_RANDOM,
    Trace,
    UnrepeatableEpisodeError,
    construction,
)
from coordination.rollouts._simulator import Run, Stepped
from coordination.rollouts._snapshots import Snapshots, reuse_loaded_roms


class EnvPool:
    """Single envs, of which at most `limit` are open.

    An env is used again only if it is known or checked to start afresh at `reset(seed)`.

    Args:
        is_strict: The user set the limit, so copies of stock envs count too. With a limit of 1
            that one env plays everything, unchecked, as it would in the user's own loop.
    """

    batch_size: int | None = None
    seeds_singly = True

    def __init__(
        self,
        maker: Callable[[], gym.Env],
        first: gym.Env,
        spending: Spending,
        *,
        limit: int,
        is_strict: bool,
        shortcuts: bool,
    ) -> None:
        self._maker, self._spending, self._shortcuts = maker, spending, shortcuts
        self._limit, self._is_strict = limit, is_strict
        self._loaded_roms: dict[Hashable, Any] = {}
        self.example = self._prepared(first)
        self.step_limit = own_step_limit(first)
        self.can_fork = shortcuts
        #: Set while rules share episodes, since a fork may have to replay their actions.
        self.keeps_history = False
        #: Whether what is under way is played again, if used envs turn out to carry state.
        self.may_start_over = True
        #: What is wrong with the env, once a check has found out.
        self.fault: str | None = None
        self._copies = shortcuts and can_copy(first)
        self._snapshots = Snapshots.of(first) if shortcuts and not self._copies else None
        self._is_only_env = is_strict and limit == 1
        self._reuses_envs = shortcuts or self._is_only_env
        self._open = {id(first.unwrapped): first}
        self._unused, self._used = [first], list[gym.Env]()
        self._runs: set[Run] = set()
        self._reference: Trace | None = None
        self._construction = construction(first)
        self._reuses = 0
        self._is_checked = self._is_only_env

    def room(self) -> int:
        return self._limit - len(self._runs)

    def has_room_for_fork(self) -> bool:
        return self.room() > 0 or (self._copies and not self._is_strict)

    def _prepared(self, env: gym.Env) -> gym.Env:
        env = prepared(env, self._shortcuts)
        if self._shortcuts:
            reuse_loaded_roms(env.unwrapped, self._loaded_roms)
        return env

    def _new_env(self) -> gym.Env:
        env = self._prepared(self._maker())
        if id(env.unwrapped) in self._open:
            raise ValueError(
                "make_env returned the same env twice. Build a new one at each call, as "
                "lambda: gym.make(...) does, or pass max_envs=1."
            )
        self._open[id(env.unwrapped)] = env
        return env

    def _close(self, env: gym.Env) -> None:
        del self._open[id(env.unwrapped)]
        env.close()

    def _take_env(self) -> gym.Env:
        if self._used and not self._unused:
            self.check()
            if not self._is_checked:  # No episode is there yet to check it against.
                self._close_used()
            self._check_now_and_then()
        if self._unused or self._used:
            return (self._unused or self._used).pop()
        return self._new_env()

    def _start(self, seed: int) -> Run:
        try:
            run = Run(self._take_env(), seed)
            self._runs.add(run)
            run.observation = run.env.reset(seed=seed)[0]
        except Exception as error:
            name_seed(error, [seed])
            raise
        return run

    def begin(self, seeds: Sequence[int]) -> list[Run]:
        runs = [self._start(seed) for seed in seeds]
        if self._reference is None and not self._is_checked and not self._copies:
            for run in runs:
                run.trace = Trace(run.seed, run.observation)
        return runs

    def step(self, runs: Sequence[Run], actions: Sequence[Any]) -> Stepped:
        rewards, endings = [], {}
        keeps_actions = self.keeps_history and not self._copies
        self._spending.env_steps += len(runs)
        try:
            for run, action in zip(runs, actions, strict=True):
                own = action if type(action) is int else copied(action)  # The env may edit it.
                run.observation, reward, terminated, truncated, info = run.env.step(own)
                rewards.append(float(reward))
                run.env_return += rewards[-1]
                if keeps_actions:
                    run.actions.append(action)
                if run.trace is not None:
                    run.trace.add(action, run.observation, reward, terminated or truncated)
                if terminated or truncated:
                    ending = Ending.of(terminated, truncated, run.observation, info)
                    endings[len(rewards) - 1] = ending
        except Exception as error:
            name_seed(error, [run.seed])
            raise
        space = self.example.observation_space
        return Stepped(Observations([run.observation for run in runs], space), rewards, endings)

    def action_masks(self, runs: Sequence[Run]) -> np.ndarray:
        return stack_masks([action_masks_of(run.env) for run in runs])

    def checkpoint(self, run: Run) -> Run:
        """The run as it is now, for `restore`. Its `env` is a copy, a snapshot or None."""
        state = None
        if self._copies:
            state = copy_env(run.env)
        elif self._snapshots is not None and self._snapshots.pays(len(run.actions)):
            state = self._snapshots.take(run.env)
        return Run(state, run.seed, copied(run.observation), run.env_return, run.actions.copy())

    def restore(self, checkpoint: Run) -> Run:
        """A second run in the same state, so that rules can share an episode until they part."""
        if self._copies:
            self._runs.add(checkpoint)
            self._open[id(checkpoint.env.unwrapped)] = checkpoint.env
            while self._used and len(self._open) > self._limit:
                self._close(self._used.pop())
            return checkpoint
        if checkpoint.env is not None and self._snapshots is not None:
            run = self._restored_snapshot(checkpoint, self._snapshots)
        else:
            run = self._replayed(checkpoint)
        run.actions = checkpoint.actions
        return run

    def _replayed(self, checkpoint: Run) -> Run:
        """This takes only the steps that the plain path would have taken anyway."""
        run, ended = self._start(checkpoint.seed), False
        for action in checkpoint.actions:
            self._spending.env_steps += 1
            run.observation, reward, terminated, truncated, _ = run.env.step(copied(action))
            run.env_return += float(reward)
            if ended := terminated or truncated:
                break
        same_view = observation_key(run.observation) == observation_key(checkpoint.observation)
        if ended or not same_view or run.env_return != checkpoint.env_return:
            self._distrust(self.fault or IS_RANDOM)
            raise UnrepeatableEpisodeError
        return run

    def _restored_snapshot(self, checkpoint: Run, snapshots: Snapshots) -> Run:
        if not snapshots.is_checked:
            # The first snapshot must lead where a replay does.
            run = self._replayed(checkpoint)
            if not snapshots.check(
                run.env, run.seed, checkpoint.env, checkpoint.actions, self._spending
            ):
                self._snapshots = None
                self.release(run)
                return self._replayed(checkpoint)
        else:
            run = self._start(checkpoint.seed) if not self._used else self._adopt(checkpoint.seed)
        snapshots.restore(run.env, checkpoint.env)
        run.observation, run.env_return = checkpoint.observation, checkpoint.env_return
        return run

    def _adopt(self, seed: int) -> Run:
        """A used env needs no reset before a snapshot is restored in it."""
        run = Run(self._used.pop(), seed)
        self._runs.add(run)
        return run

    def release(self, run: Run) -> None:
        self._runs.remove(run)
        if self._reference is None and run.trace is not None and run.trace.is_whole:
            self._reference = run.trace
            for other in self._runs:
                other.trace = None
        if len(self._open) <= self._limit and (self._reuses_envs or not self._is_checked):
            self._used.append(run.env)
        else:
            self._close(run.env)

    def release_all(self) -> None:
        """After an error, nothing is known of the envs that were in use."""
        while self._runs:
            env = self._runs.pop().env
            if self._is_only_env:
                self._used.append(env)
            else:
                self._close(env)

    def check(self) -> None:
        """Once: whether a used env and a new one both repeat an episode that was played."""
        if self._is_checked or not self._used or not (self._copies or self._reference):
            return
        self._is_checked = True
        env = self._used.pop()
        reference = self._reference
        used_repeats = reference is None or reference.repeats_in(env, self._spending)
        self._close(env)
        self._used.append(self._new_env())
        if reference is None:
            new_repeats = construction(self._used[-1]) == self._construction
        else:
            new_repeats = reference.repeats_in(self._used[-1], self._spending)
        if not (new_repeats and used_repeats):
            self._distrust(CARRIES_STATE if new_repeats else IS_RANDOM)
        if not self._reuses_envs:
            self._close_used()

    def skip_checks(self) -> None:
        """The expert has disturbed the env, so its episodes cannot be played again without it."""
        self._is_checked, self._reference, self.can_fork = True, None, False
        self._reuses_envs = self._copies or self._is_only_env
        if not self._reuses_envs:
            self._close_used()

    def _check_now_and_then(self) -> None:
        """State may build up slowly, as in a curriculum. So check at reuse 4, 16, 64 and so on."""
        self._reuses += 1
        is_due = self._reuses.bit_count() == 1 and self._reuses.bit_length() % 2 == 1
        if self._reuses < 4 or not is_due or self._reference is None or not self._used:
            return
        if not self._reference.repeats_in(self._used[-1], self._spending):
            self._distrust(CARRIES_STATE)
            if self.may_start_over:
                raise UnrepeatableEpisodeError

    def _distrust(self, fault: str) -> None:
        if self.fault is None:
            warnings.warn(fault, RuntimeWarning, stacklevel=1)
        # A new env for each fork is sound if only used envs fail.
        self.can_fork = self.can_fork and self.fault is None and fault == CARRIES_STATE
        self.fault, self._snapshots = fault, None
        self._reuses_envs = self._is_only_env
        if not self._reuses_envs:
            self._close_used()

    def _close_used(self) -> None:
        while self._used:
            self._close(self._used.pop())

    def close(self) -> None:
        self._runs.clear()
        self._used.clear()
        self._unused.clear()
        while self._open:
            self._open.popitem()[1].close()
