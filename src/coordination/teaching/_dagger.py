"""Plain DAgger with the apprentice's network: the baseline that `teach` is measured against."""

from collections.abc import Iterable
from functools import partial
from typing import Any, Unpack

from coordination._observations import observation_key
from coordination._prices import FREE
from coordination.apprentice import ALWAYS, NOVICE, Apprentice
from coordination.core import Episodes, Recorder
from coordination.rollouts import EnvSource, Job, RunOptions
from coordination.rules import Feedback, HelpRule
from coordination.teaching._course import Course, course_of
from coordination.teaching._result import Teaching

# So many episodes in a row without a new question end it.
_PATIENCE = 32


class _AdviceRecorder(Recorder):
    """Also keeps what the expert said at each step, which the runner puts in `advice`."""

    def __init__(self, labels: dict[tuple[int, int], Any], *spaces: Any) -> None:
        super().__init__(*spaces)
        self._labels = labels
        self._heard: set[Any] = set()

    def hear(self, feedback: Feedback) -> None:
        advice, self.advice = self.advice or {}, None
        super().hear(feedback)
        for row, place in enumerate(zip(feedback.episodes, feedback.batch.steps, strict=True)):
            label = advice[row].action if row in advice else None
            # A loop repeats its labels for free, and they would drown all others.
            lesson = place[0], feedback.batch.observation_keys[row], observation_key(label)
            self._labels[place] = None if lesson in self._heard else label
            self._heard.add(lesson)


def dagger(
    make_env: EnvSource,
    novice: Any,
    expert: Any,
    *,
    max_expert_calls: int,
    seeds: Iterable[int],
    success_return: float | None = None,
    **options: Unpack[RunOptions],
) -> Teaching:
    """DAgger (Ross, Gordon and Bagnell, 2011): the learner acts, and the expert labels each step.

    The expert plays the first episode. The network, the rounds and the cap are those of `teach`.

    Args:
        make_env: A Gymnasium id, or a function that makes an env.
        novice: Any novice, or None. Its outputs are inputs of the network, which always acts.
        expert: Any expert. Unless it is stateful, it is asked only once in each state.
        max_expert_calls: The expert is never called more often than this.
        seeds: One for each episode. The last quarter, up to 64, is never learned from.
        success_return: Count an episode as a success if the env's return is at least this.
        **options: How episodes are played; see `RunOptions`.

    Returns:
        The taught novice, with a rule that never asks. Its `episodes` hold only the first episode.
    """
    with course_of(
        make_env,
        Apprentice(novice, trust=1.0, learns=False),
        expert,
        options,
        max_expert_calls=max_expert_calls,
        seeds=seeds,
        prices=FREE,
        success_return=success_return,
    ) as course:
        course.measure_alone(way=NOVICE)
        shown = course.play(ALWAYS, course.next_seeds(1, 1))[1]
        if shown.answered.any():
            course.learn(shown)
        calls_each, idle, next_point = float(course.calls), 0, course.cap / 4
        while course.seeds and course.calls < course.cap and idle < _PATIENCE:
            if course.calls >= next_point:
                course.measure_alone()
                next_point = 2 * course.calls
            own_seeds, before = course.next_seeds(calls_each, course.round_calls), course.calls
            episodes, labels = _labelled(course, own_seeds)
            if any(label is not None for label in labels):
                course.learn(episodes, labels)
            calls_each = (course.calls - before) / len(own_seeds)
            idle = 0 if calls_each else idle + len(own_seeds)
        course.measure_alone(len(course.held_out))
        return course.result(f"DAgger took {course.calls:,} calls.", None)


def _labelled(course: Course, seeds: list[int]) -> tuple[Episodes, list[Any]]:
    labels: dict[tuple[int, int], Any] = {}
    job = Job([HelpRule.never()], make_recorder=partial(_AdviceRecorder, labels), advises=True)
    rollouts = course.rollouts
    rollouts.use_novice(course.apprentice)
    recorders = [recorder for _, recorder in rollouts.batches(job, seeds)]
    parts = [recorder.episodes(rollouts.is_deterministic) for recorder in recorders]
    return Episodes.joined(parts), [labels[place] for place in sorted(labels)]
