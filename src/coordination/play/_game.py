"""`Game`: the loop of `coordination play`."""

import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

from coordination._checks import check_positive, check_success_return
from coordination.core import Coordinator
from coordination.experts import Answer, Decision
from coordination.play._folder import Folder
from coordination.play._tally import Tally
from coordination.play._web_expert import WebExpert
from coordination.policies import action_masks_of, as_policy, trait
from coordination.rules import Ending, HelpRule

# Within an episode, the recording moves to disk after this many steps or seconds.
_STEPS_A_PIECE, _SECONDS_A_PIECE = 100, 10.0


class _Checkpoint(NamedTuple):
    """What had been learned when an episode began, and the files that it has been recorded in."""

    rule: HelpRule
    novice: Any
    pieces: list[Path]


class Game:
    """Plays one level after another with a person, learns on a thread, and saves as it goes.

    It takes the first decision when it is made, so that what does not fit fails before any page.

    Args:
        env: The env, which stays open.
        novice: Any novice. An `Apprentice` is taught, and saved with the episodes.
        rule: When to ask.
        seeds: One for each episode. Those that `folder` has used are passed over.
        folder: Where all is saved.
        cost: Of each request.
        switch_cost: Of each change of hands.
        timeout: Seconds to answer a request in, or None for no limit.
        success_return: The least return that is a success. By default the env says so itself, or
            else any return above 0 is one.
    """

    def __init__(
        self,
        env: gym.Env,
        novice: Any,
        rule: HelpRule,
        seeds: Iterable[int],
        folder: Folder,
        *,
        cost: float,
        switch_cost: float,
        timeout: float | None,
        success_return: float | None,
    ) -> None:
        folder.check(env)
        self._env, self._folder = env, folder
        self._prices: dict[str, Any] = {"cost": cost, "switch_cost": switch_cost}
        self._timeout = None if timeout is None else check_positive("expert_timeout", timeout)
        self._success_return = check_success_return(success_return)
        self._teaches, novice = hasattr(novice, "learner"), as_policy(novice, env)
        self._needs_masks = trait(novice, "needs_action_masks")
        used = set(folder.seeds)
        self._seeds = (seed for seed in seeds if seed not in used)
        self._tally = Tally(folder.history)
        #: While the novice plays alone, the rule that is to come back.
        self._resting_rule: HelpRule | None = None
        self._last: _Checkpoint | None = None
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._go_back_to(_Checkpoint(rule, novice, []))
        if not self._begin(next(self._seeds, None)):
            raise ValueError("All these seeds have been played. Give others, or leave out --seeds.")
        self._decide()

    def run(self, person: WebExpert) -> None:
        """Play until the seeds are used up. Whatever ends it, all that was played is saved.

        Args:
            person: Answers, takes over, and may end or discard episodes.
        """
        self._person, self._session = person, person._session
        person._tally, person._env = self._tally, self._env
        self._show_progress()
        try:
            person.wait_for_page()
            while self._begin(self._play_episode()):
                self._show_progress()
        finally:
            with self._writer:
                if self._is_unsaved:
                    self._tally.finish(None)
                    self._keep()

    def _play_episode(self) -> int | None:
        """Gives the seed to play next."""
        order, number = self._play_on(), self._tally.number
        if "discard" not in order and self._tally.steps:
            self._tally.finish(self._is_success())
            self._person._show_ending("ended")
            self._keep()
            self._show_progress()
            self._session.linger(self._session.seconds_between_episodes)
            order = self._take_order()
        elif "discard" not in order:
            self._tally.drop_from(number)
        if "discard" in order:
            is_untouched = order["discard"] < number and not self._tally.persons_steps
            self._discard(order["discard"])
            if is_untouched:
                return self._seed
        return next(self._seeds, None)

    def _begin(self, seed: int | None) -> bool:
        if seed is None:
            return False
        self._seed, self._is_unsaved = seed, False
        self._env_says_success: bool | None = None
        self._observation, _ = self._env.reset(seed=seed)
        self._episode = self._coordinator.begin(seed)
        self._tally.begin()
        self._written_at = time.monotonic()
        return True

    def _decide(self) -> Decision:
        mask = action_masks_of(self._env) if self._needs_masks else None
        return self._episode.decide(self._observation, action_mask=mask)

    def _play_on(self) -> dict[str, Any]:
        """Play to the episode's end. Gives the person's order, if it was one that stopped it."""
        while not self._episode.ended:
            decision = self._episode.decision or self._decide()
            reply = self._person.supervise(self._observation, self._env, decision, self._timeout)
            if not self._person._was_interrupted:
                self._step(decision, reply)
            elif order := self._take_order():
                return order
            else:
                self._decide()  # The rule may be another by now.
        return {}

    def _step(self, decision: Decision, reply: Any) -> None:
        action = decision.proposal if reply is None or isinstance(reply, Answer) else reply
        if action is None:
            raise ValueError("The novice gave no action of the action space, and nobody answered.")
        self._observation, reward, terminated, truncated, info = self._env.step(deepcopy(action))
        ending = Ending.of(terminated, truncated, self._observation, info)
        has_ended = ending.terminated or ending.truncated
        if not self._is_unsaved:
            self._is_unsaved = True
            self._folder.seeds.append(self._seed)
        self._env_says_success = ending.is_success if has_ended else None
        coordinator = self._coordinator
        switches = coordinator.total_switches
        self._episode.commit(
            reply,
            reward=float(reward),
            terminated=ending.terminated,
            truncated=ending.truncated,
            observation=self._observation if has_ended else None,
            is_success=self._is_success(float(reward)),
        )
        switches = coordinator.total_switches - switches
        cost = coordinator.cost * decision.ask + coordinator.switch_cost * switches
        self._person.outcome(float(reward), cost, done=False)
        is_late = time.monotonic() > self._written_at + _SECONDS_A_PIECE
        if is_late or not self._tally.steps % _STEPS_A_PIECE:
            self._finish_writing()
            self._writing, self._written_at = self._writer.submit(self._write), time.monotonic()

    def _is_success(self, last_reward: float = 0.0) -> bool:
        env_return, said = self._tally.env_return + last_reward, self._env_says_success
        if self._success_return is not None:
            return env_return >= self._success_return
        return env_return > 0 if said is None else said

    # The person's orders.

    def _take_order(self) -> dict[str, Any]:
        """Obeys "alone" at once. An order about an episode that is long gone is dropped."""
        order, number = self._session.take_order() or {}, self._tally.number
        if "alone" in order:
            self._play_alone(order["alone"])
            self._show_progress()
        elif order.get("end") == number or order.get("discard") in (number, self._last_kept or 0):
            return order
        return {}

    @property
    def _last_kept(self) -> int | None:
        return None if self._last is None else self._tally.finished[-1]["number"]

    def _play_alone(self, alone: bool) -> None:
        coordinator = self._coordinator
        if alone and self._resting_rule is None:
            self._resting_rule = rule = coordinator.rule
            coordinator.rule = HelpRule.never().replace(deterministic=rule.deterministic)
        elif not alone and self._resting_rule is not None:
            coordinator.rule, self._resting_rule = self._resting_rule, None

    def _discard(self, number: int) -> None:
        """Take back this episode and any that follows it."""
        self._finish_writing()
        checkpoint, pieces = self._start, self._start.pieces
        if self._last is not None and number == self._last_kept:
            checkpoint, pieces, self._last = self._last, pieces + self._last.pieces, None
        self._is_unsaved = False
        self._tally.drop_from(number)
        self._person._show_ending("discarded", discarded=number)
        self._go_back_to(checkpoint._replace(pieces=[]))
        for piece in pieces:
            piece.unlink()
        if pieces:
            self._save()
        print(f"Episode {number} is discarded.", flush=True)
        self._session.linger(self._session.seconds_between_episodes)

    def _go_back_to(self, start: _Checkpoint) -> None:
        spaces = self._env.observation_space, self._env.action_space
        self._start, self._coordinator = start, Coordinator(
            start.novice, start.rule, *spaces, **self._prices, record=True, learn="thread"
        )  # fmt: skip
        is_alone, self._resting_rule = self._resting_rule is not None, None
        self._play_alone(is_alone)

    def _show_progress(self) -> None:
        self._session.show(
            takes_orders=True,
            alone=self._resting_rule is not None,
            last_kept=self._last_kept,
            taught=self._start.novice.answers if self._teaches else None,
        )

    # Saving.

    def _write(self) -> None:
        if piece := self._coordinator.drain(self._folder.pieces()):
            self._start.pieces.append(piece)
        self._folder.write_notes()

    def _finish_writing(self) -> None:
        writing, self._writing = self._writing, None
        if writing is not None:
            writing.result()

    def _keep(self) -> None:
        """Save the episode, and then what was learned."""
        self._is_unsaved, tally, coordinator = False, self._tally, self._coordinator
        try:
            self._finish_writing()
        finally:
            self._write()
        self._episode.close()
        coordinator.learn()
        rule = self._resting_rule or coordinator.rule
        self._last, self._start = self._start, _Checkpoint(rule, coordinator.novice, [])
        self._save()
        totals = tally.totals()
        print(
            f"Seed {self._seed}: return {tally.env_return:.4g}, requests {totals['requests']}, "
            f"your steps {tally.persons_steps}, cost {tally.cost:.4g}",
            flush=True,
        )

    def _save(self) -> None:
        self._folder.history = list(self._tally.finished)
        self._start.rule.save(self._folder.rule)
        if self._teaches:
            self._start.novice.save(self._folder.apprentice)
        self._folder.write_notes()
