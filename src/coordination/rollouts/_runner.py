"""The runner's loop: many rules on a batch of seeds, with one forward pass a step."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from coordination._checks import name_seed
from coordination._observations import Observations, copied
from coordination._streams import episode_key
from coordination.core import BatchCoordinator, Decisions, Ending, Recorder, Transition
from coordination.experts import ExpertClient
from coordination.policies import Policy
from coordination.rollouts._branches import Branches
from coordination.rollouts._env_pool import EnvPool
from coordination.rollouts._outcomes import Outcomes
from coordination.rollouts._repeatability import UnrepeatableEpisodeError
from coordination.rollouts._simulator import Simulator
from coordination.rules import HelpRule, RuleState


@dataclass(frozen=True, eq=False)
class Job:
    """Rules to play, and what to keep.

    Attributes:
        cost, switch_cost: For recording, and for a rule that learns.
        temperature: Divides the logits that the novice's actions are drawn from.
        make_recorder: From the two spaces. Each rule then has its own episodes.
        advises: The expert says at each step what it would do, which only the recorder hears.
    """

    rules: Sequence[HelpRule]
    cost: float = 0.0
    switch_cost: float = 0.0
    temperature: float = 1.0
    make_recorder: Callable[..., Recorder] | None = None
    advises: bool = False


class Runner:
    """Plays jobs. Rules share an episode until they act apart, if the simulator can fork.

    Args:
        client: None if nobody will ask.
        shortcuts: Without them, each rule plays each seed by itself: the plain path.
    """

    def __init__(
        self,
        simulator: Simulator,
        novice: Policy,
        client: ExpertClient | None,
        *,
        shortcuts: bool,
        step_limit: int,
        one_at_a_time: bool,
    ) -> None:
        self.simulator, self.novice, self.client = simulator, novice, client
        self._shortcuts, self._step_limit = shortcuts, step_limit
        self._one_at_a_time = one_at_a_time or (client is not None and not client.can_be_copied())
        self._job: Job | None = None
        self._episodes_begun = 0
        #: Hears how many of the rules' episodes have just ended.
        self.on_progress: Callable[[int], None] = lambda _: None

    def prepare(self, job: Job) -> BatchCoordinator:
        """One coordinator serves all of a job's batches, with its cache and what it has learned."""
        if job is not self._job:
            example = self.simulator.example
            self.coordinator = BatchCoordinator(
                self.novice,
                job.rules,
                example.action_space,
                cost=job.cost,
                switch_cost=job.switch_cost,
                temperature=job.temperature,
                remember=self._shortcuts,
                recorder=self._new_recorder(job),
            )
            self._job = job
        return self.coordinator

    def _new_recorder(self, job: Job) -> Recorder | None:
        example = self.simulator.example
        return job.make_recorder and job.make_recorder(
            example.observation_space, example.action_space
        )

    def play(self, job: Job, seeds: Sequence[int]) -> tuple[Outcomes, Any]:
        """The outcomes, and the recorder if the job has one."""
        coordinator = self.prepare(job)
        while True:
            coordinator.recorder = self._new_recorder(job)
            try:
                return self._play(job, seeds), coordinator.recorder
            except UnrepeatableEpisodeError:
                continue  # The simulator has given up the shortcut that failed.
            finally:
                self.simulator.release_all()

    def _sharing_pool(self, job: Job) -> EnvPool | None:
        """The simulator, if this job's rules can share its episodes."""
        pool = self.simulator
        if not isinstance(pool, EnvPool):
            return None
        follows_episodes = self.client is not None and self.client.is_stateful
        can_share = pool.can_fork and not follows_episodes and job.make_recorder is None
        pool.keeps_history = can_share and len(job.rules) > 1
        return pool if pool.keeps_history else None

    def _play(self, job: Job, seeds: Sequence[int]) -> Outcomes:
        outcomes, pool = Outcomes.blank(len(job.rules), len(seeds)), self._sharing_pool(job)
        every_rule = range(len(job.rules))
        groups = [list(every_rule)] if pool else [[rule] for rule in every_rule]
        starts = deque((rules, place) for rules in groups for place in range(len(seeds)))
        alone = len(starts) == 1 or self._one_at_a_time
        paused: list[Branches] = []
        live, observations = Branches.none(), Observations([], None)
        while starts or paused or live.runs:
            if starts and not paused:
                live, observations = self._begin(live, observations, starts, seeds, alone)
            if live.runs:
                transition = self._decide(job, live, observations)
                live = self._advance(live, transition)
                if pool is not None and transition.forked_from:
                    live = live.forked(pool, len(transition.forked_from), paused)
            if pool is not None and paused:
                live = live.resumed(pool, paused)
            observations, rewards, endings = self.simulator.step(
                live.runs, live.episodes.last_actions
            )
            if pool is None:
                self.coordinator.commit(transition, rewards, endings)
                if self.client is not None:
                    hears = self.client.supervises and not job.advises
                    charges = self.coordinator.charges(transition).tolist() if hears else None
                    self.client.commit(live.sessions, transition.actions, rewards, charges, endings)
            live = live._replace(
                returns=[a + b for a, b in zip(live.returns, rewards, strict=True)]
            )
            if endings:
                self._finish(live, rewards, endings, outcomes)
                going_on = [row for row in range(len(live.runs)) if row not in endings]
                live, observations = live.take(going_on), observations.take(going_on)
            self._check_length(live)
        return outcomes

    def _begin(
        self,
        live: Branches,
        observations: Observations,
        starts: deque[tuple[list[int], int]],
        seeds: Sequence[int],
        alone: bool,
    ) -> tuple[Branches, Observations]:
        """With as many of `starts` as there is room for."""
        room, learner = self.simulator.room(), self.coordinator.learner
        if alone or learner is not None:
            most = 1 if alone or learner is None else learner.room()
            room, alone = min(room, most - len(live.runs)), most == 1
        if room <= 0:
            return live, observations
        if not self.simulator.seeds_singly:
            # With waves of their own all rules meet the same starts. They give that up only if
            # most of the vector env would stand idle.
            rules_a_wave = room // len(seeds) if room > 2 * len(seeds) else 1
            room = min(room, (rules_a_wave - 1) * len(seeds) + len(seeds) - starts[0][1])
        chosen = [starts.popleft() for _ in range(min(room, len(starts)))]
        runs = self.simulator.begin([seeds[place] for _, place in chosen])
        keys = [episode_key(run.seed) for run in runs]
        numbers = range(self._episodes_begun, self._episodes_begun + len(runs))
        self._episodes_begun += len(runs)
        sessions: list[Any] = [None] * len(runs)
        for row, (run, number, key) in enumerate(zip(runs, numbers, keys, strict=True)):
            if self.coordinator.recorder is not None:
                self.coordinator.recorder.begin(number, run.seed, key)
            if self.client is not None:
                sessions[row] = self.client.start(run.env, key, run.seed, alone=alone)
        entries = [(rule, row) for row, (rules, _) in enumerate(chosen) for rule in rules]
        begun = Branches(
            places=[place for _, place in chosen],
            runs=runs,
            sessions=sessions,
            returns=[0.0] * len(runs),
            episodes=self.coordinator.start(numbers, keys),
            rules=RuleState.fresh(*zip(*entries, strict=True)),
        )
        rows = [*observations.rows, *(run.observation for run in runs)]
        return live.joined(begun), Observations(rows, self.simulator.example.observation_space)

    def _decide(self, job: Job, live: Branches, observations: Observations) -> Transition:
        coordinator, client = self.coordinator, self.client
        if coordinator.recorder is not None or coordinator.learner is not None:
            # They hear of this step after the next, by when the env may have reused its buffers.
            observations = Observations(
                [copied(row) for row in observations.rows], observations.space
            )
        for_novice = coordinator.novice.needs_masks
        masks = None
        if for_novice or (client is not None and client.needs_masks):
            masks = self.simulator.action_masks(live.runs)
        decisions = self._decisions(live, observations, masks if for_novice else None)
        if client is None:
            return coordinator.resolve(decisions, {})
        decisions = decisions._replace(masks=masks)
        was_sound = not client.disturbs_env
        if job.advises:
            everyone = list(range(len(live.runs)))
            recorder: Any = coordinator.recorder
            recorder.advice = client.ask(decisions, live.sessions, everyone)
            answers = {}
        else:
            answers = client.ask(decisions, live.sessions)
        if was_sound and client.disturbs_env and isinstance(self.simulator, EnvPool):
            self.simulator.skip_checks()
            if self.simulator.keeps_history:
                raise UnrepeatableEpisodeError
        return coordinator.resolve(decisions, answers)

    def _decisions(self, live: Branches, observations: Observations, masks: Any) -> Decisions:
        def decide(part: Branches, seen: Observations, own_masks: Any) -> Decisions:
            predicted = self.coordinator.predict(part.episodes, seen, own_masks)
            return self.coordinator.decide(predicted, part.rules)

        try:
            return decide(live, observations, masks)
        except Exception as error:
            culprits = [run.seed for run in live.runs]
            for row in range(len(live.runs) if len(live.runs) > 1 else 0):
                try:
                    decide(
                        live.take([row]),
                        observations.take([row]),
                        None if masks is None else masks[[row]],
                    )
                except type(error):
                    culprits = [culprits[row]]
                    break
            name_seed(error, culprits)
            raise

    def _advance(self, live: Branches, transition: Transition) -> Branches:
        """The branches with the step's actions. Those that fork off have no env yet."""
        live = live.after(transition)
        if self.client is not None:
            self.client.announce(
                live.sessions, transition.decisions.observations, transition.actions
            )
            if isinstance(self.simulator, EnvPool) and self.simulator.keeps_history:
                self.client.commit(live.sessions, transition.actions, None, None, ())
        return live

    def _finish(
        self, live: Branches, rewards: list[float], endings: dict[int, Ending], outcomes: Outcomes
    ) -> None:
        """Write down the rules' episodes that have ended, and give their envs back."""
        for row, ending in endings.items():
            env_return = live.returns[row]
            if not math.isfinite(env_return):
                raise ValueError(
                    f"The env gave a return of {env_return} in the episode of seed "
                    f"{live.runs[row].seed}. Fix its reward."
                )
            entries = np.flatnonzero(live.rules.episode == row)
            at = live.rules.rule[entries], live.places[row]
            outcomes.env_returns[at], outcomes.last_rewards[at] = env_return, rewards[row]
            outcomes.lengths[at], outcomes.terminated[at] = (
                live.episodes.steps[row],
                ending.terminated,
            )
            outcomes.successes[at] = (
                env_return > 0 if ending.is_success is None else ending.is_success
            )
            outcomes.reports_success[at] = ending.is_success is not None
            for name in ("requests", "answers", "switches", "priced_requests", "prices"):
                getattr(outcomes, name)[at] = getattr(live.rules, name)[entries]
            self.simulator.release(live.runs[row])
            self.on_progress(len(entries))

    def _check_length(self, live: Branches) -> None:
        if live.runs and (longest := max(live.episodes.steps)) >= self._step_limit:
            raise RuntimeError(
                f"The episode of seed {live.runs[live.episodes.steps.index(longest)].seed} has not "
                f"ended after {longest} steps. Wrap the env in gymnasium.wrappers.TimeLimit, "
                "or raise max_steps."
            )
