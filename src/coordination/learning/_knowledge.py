"""`Knowledge`: all that `HelpRule.learning()` knows, and how it plans the next round."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from coordination.learning._bandit import (
    ALONE,
    ALWAYS,
    ARMS,
    FIRST_GUESS,
    NOVICE,
    Arm,
    Bandit,
    chances,
    deviation,
)
from coordination.learning._gain import Gains, Transitions
from coordination.learning._settings import AutoSettings
from coordination.learning._state import part, under
from coordination.learning.expert_model import ExpertModel

_SCHEMA, _NUMBERS = 3, ("cost", "caution", "restarts")
# A round has one episode for this many trials before it, and at most this many.
_LARGEST_ROUND = 12
# By then an apprentice has played alone once. Only that shows whether its doubts matter at all.
_EPISODES_BEFORE_ALONE = 12
#: However small the round, this many episodes at once may try something new.
FEW_AT_ONCE = 8
# A request is first charged a small part of its cost, since the answer serves all later episodes
# too. After this many episodes it is charged half.
_INVESTING_EPISODES = 32
# Random requests halve within this many episodes, and never end: answers must cover new states.
_EXPLORATION_HALF_LIFE, _LEAST_EXPLORATION = 16, 0.06
# An episode whose return does not count adds this much caution, which then fades over some
# episodes. It builds up no further than this, and some episodes always test whether it is needed.
_CAUTION_STEP, _CAUTION_EPISODES, _MOST_CAUTION, _MOST_GUESSED = 0.5, 16, 2.0, 0.9
# Free help needs a price too, to count gains in: this share of what the expert earns a step.
_FREE_PRICE = 0.5
# The gain is first fitted when so many returns have shown their scale.
_RETURNS_BEFORE_GAIN = 6
# Only play that follows the gain shows which corrections it can skip, so a share of the episodes
# does so at these levels. It halves within so many of them. Each improves it as much as so many
# answers improve the model of the expert.
_GAIN_SHARE, _GAIN_LEVELS, _GAIN_HALF_LIFE, _ANSWERS_A_TRIAL = 0.5, (4, 6, 8), 4, 8
# The latest returns are compared with so many before them. Even a poor novice has some luck.
_NEW_RETURNS, _OLD_RETURNS, _LUCKY_RETURNS = 8, 64, 2
# Beginning again costs return, so a fall must be this large, and this unlikely to be chance.
_LEAST_FALL, _CHANCE_OF_FALL = 0.1, 1e-4


def arm_at(place: int) -> tuple[Arm, bool]:
    """The arm, and whether it asks by the gain. Those that do follow the others."""
    return ARMS[place % len(ARMS)], place >= len(ARMS)


def _evenly(places: Sequence[int]) -> np.ndarray:
    return np.bincount(places, minlength=2 * len(ARMS)) / len(places)


def _is_shared(arm: Arm) -> bool:
    """Whether it asks alike by either score."""
    return arm.level in (ALONE.level, ALWAYS.level)


_FIRST_GUESS = _evenly([ARMS.index(FIRST_GUESS)])


@dataclass(frozen=True, eq=False)
class Knowledge:
    """It never changes. A segment of a long episode counts as an episode.

    Attributes:
        bandit: Over thresholds on the model's confidence in the proposal.
        model: The `ExpertModel`, or None before the first answer.
        is_frozen: Whether the novice may not act on the model. An apprentice may.
        may_set_aside: Whether there is a novice that could act without the apprentice's lessons.
        cost: Of a request, as last heard.
        caution: The share of episodes that take the first guess, since returns are not counting.
        restarts: How often it has begun again, for another novice.
        chances: The probability with which an episode of this round takes each `arm_at`.
        round_size: The episodes that this round waits for.
        gains: What a frozen novice has learned of the worth of a correction.
        gain_bandit: Over thresholds on that. It has the same trials as `bandit`, and each of the
            two has the returns of its own arms.
    """

    settings: AutoSettings
    bandit: Bandit = field(default_factory=Bandit.for_frozen_novice)
    model: Any = None
    is_frozen: bool = True
    may_set_aside: bool = False
    cost: float = 0.0
    caution: float = 0.0
    restarts: int = 0
    chances: np.ndarray = field(default_factory=lambda: _FIRST_GUESS)
    round_size: int = 1
    gains: Gains = field(default_factory=Gains)
    gain_bandit: Bandit = field(default_factory=Bandit.for_gain)

    @property
    def answers(self) -> int:
        return 0 if self.model is None else self.model.count

    @property
    def arms(self) -> list[Arm]:
        return [arm for arm in ARMS if arm.trusting or self.may_set_aside]

    @property
    def learns_gain(self) -> bool:
        """An apprentice learns away its harmless mistakes too, so it has no use for the gain."""
        return self.is_frozen and self.settings.gain

    @property
    def epoch(self) -> int:
        """An arm that was drawn in another one, as for another kind of novice, means nothing."""
        return 2 * self.restarts + self.learns_gain

    @property
    def bandits(self) -> list[Bandit]:
        """Those that are given the trials."""
        return [self.bandit, *[self.gain_bandit] * self.learns_gain]

    def _choices(self) -> tuple[list[Bandit], np.ndarray]:
        """The bandits that may choose, and which of their arms they may."""
        is_open, arms = [arm in self.arms for arm in ARMS], self.arms
        if self.gains.model is None or not self.gain_bandit.counts.any():
            return [self.bandit], np.array(is_open)
        own = [arm in arms and not _is_shared(arm) for arm in ARMS]
        return self.bandits, np.array(is_open + own)

    @property
    def best_place(self) -> int:
        """For `arm_at`."""
        if not self.bandit.counts.any():
            return ARMS.index(FIRST_GUESS)
        bandits, is_open = self._choices()
        means = np.concatenate([each.hopes(self.cost, 0) for each in bandits])
        return int(np.where(is_open, means, -np.inf).argmax())

    @property
    def best_arm(self) -> Arm:
        return arm_at(self.best_place)[0]

    @property
    def scale(self) -> float:
        """The size of a return, or 0 if none is known."""
        returns, played = self.bandit.returns, self.bandit.played
        if not (counts := ~np.isnan(returns)).any():
            return 0.0
        own = (counts & (played == ARMS.index(arm)) for arm in (ALWAYS, ALONE))
        expert, novice = (returns[each if each.any() else counts].mean() for each in own)
        return max(abs(expert), abs(expert - novice), deviation(returns[counts]))

    @property
    def price(self) -> float:
        """Of a request, for the gain and for `calibrate`."""
        if self.cost or not self.scale:
            return self.cost
        return _FREE_PRICE * self.scale / self.bandit.requests(ALWAYS)

    @property
    def exploration(self) -> float:
        """The share of steps that ask at random.

        A frozen novice asks only where it seems sure to be wrong, so without these the model would
        never find out where else it is. An apprentice asks wherever the model is unsure.
        """
        share = _EXPLORATION_HALF_LIFE / (_EXPLORATION_HALF_LIFE + self.bandit.total)
        return self.is_frozen * self.settings.exploration * max(share, _LEAST_EXPLORATION)

    def with_trials(self, places: Sequence[int], answers: Any, figures: Any) -> Self:
        """`figures` has a row for each trial, and in it one for each of `bandits`."""
        arms, by_gain = zip(*map(arm_at, places), strict=True)
        bandits, caution = [self.bandit, self.gain_bandit], self.caution
        for index, own in enumerate(figures.transpose(1, 0, 2).copy()):
            # Another's trial still shows how often each threshold would have asked.
            is_others = (np.array(by_gain) != index) & ~np.array([*map(_is_shared, arms)])
            own[is_others, 0] = np.nan
            answers = _ANSWERS_A_TRIAL * self.gains.trials if index else answers
            bandits[index] = bandits[index].after(
                np.where(is_others[:, None], ALONE, arms), answers, own
            )
        for is_lost in np.isnan(figures[:, 0, 0]).tolist():
            caution += _CAUTION_STEP * is_lost - caution / _CAUTION_EPISODES
            caution = min(caution, _MOST_CAUTION)
        gains = self.gains._replace(trials=self.gains.trials + sum(by_gain))
        return replace(
            self, bandit=bandits[0], gain_bandit=bandits[1], gains=gains, caution=caution
        )

    def with_gain(self) -> Self:
        """From now on it learns the gain, whose bandit has the returns of the two agents alone."""
        are_shared = np.isin(self.bandit.arms[:, 0], (ALONE.level, ALWAYS.level))
        own = self.bandit.with_returns(np.where(are_shared, self.bandit.returns, np.nan))
        own = replace(own, thresholds=self.gain_bandit.thresholds, answers=0 * own.answers)
        return replace(self, settings=replace(self.settings, gain=True), gain_bandit=own)

    def with_steps(self, segments: Sequence[Transitions]) -> Self:
        """The gain is fitted again whenever there are enough new ones."""
        gains = self.gains.after(segments)
        if gains.is_due and self.bandit.counts.sum() >= _RETURNS_BEFORE_GAIN and self.scale:
            gains = gains.refitted(self.price, self.scale)
        return replace(self, gains=gains)

    def with_bandits(self, change: Callable[[Bandit], Bandit]) -> Self:
        return replace(self, bandit=change(self.bandit), gain_bandit=change(self.gain_bandit))

    def without_outdated_trials(self, new: int) -> Self:
        """After a sharp fall in the returns, the novice or the task is another. The answers stay.

        Args:
            new: At least so many of the latest trials are kept.
        """
        by_number: dict[int, float] = {}
        for bandit in self.bandits:
            own = np.take_along_axis(bandit.figures[:, 3:], bandit.arms[:, :1] // 2, axis=1)[:, 0]
            returns, counts = bandit.returns - self.cost * own, ~np.isnan(bandit.returns)
            by_number |= zip(bandit.numbers[counts].tolist(), returns[counts].tolist(), strict=True)
        if not has_fallen(np.array([by_number[number] for number in sorted(by_number)])):
            return self
        latest = slice(-max(new, _NEW_RETURNS), None)
        return replace(self.with_bandits(lambda each: each.take(latest)), gains=Gains())

    def planned(self, crowd: float = 1, costs: Sequence[float] = ()) -> Self:
        """For the next round: first a look at each agent alone, and then Thompson sampling.

        Args:
            crowd: How many episodes will begin before the first of them has ended. Only about
                as many as the round waits for try something new. The others take the best arm.
            costs: Seek the best arm at each of these, in place of `cost`. That is to tune a rule,
                where what a trial earns does not matter.
        """
        bandit, size = self.bandit, len(self.bandit.numbers) // _LARGEST_ROUND
        size = min(max(size, 1), _LARGEST_ROUND)
        opening = [ALWAYS, Arm(8, True), Arm(8, True), NOVICE if self.may_set_aside else ALONE]
        if self.may_set_aside and bandit.total >= _EPISODES_BEFORE_ALONE:
            opening.append(ALONE)
        untried = [
            ARMS.index(arm)
            for place, arm in enumerate(opening)
            if bandit.counts[ARMS.index(arm)] <= opening[:place].count(arm)
        ]
        # A service may never give a return. Tuning does, unless the calls run out.
        if not bandit.counts.any() and (bandit.total or not costs):
            shares = _FIRST_GUESS
        elif untried:
            shares = _evenly(untried[: int(min(crowd, len(untried)))])
        else:
            charged = 1 if costs else bandit.total / (bandit.total + _INVESTING_EPISODES)
            choices = self._choices()
            shares = np.mean([chances(*choices, each, charged) for each in costs or [self.cost]], 0)
            shares = np.pad(shares, (0, len(_FIRST_GUESS) - len(shares)))
            if self.gains.model is not None:
                own = [len(ARMS) + ARMS.index(Arm(level, True)) for level in _GAIN_LEVELS]
                fading = 1 if costs else _GAIN_HALF_LIFE / (_GAIN_HALF_LIFE + self.gains.trials)
                shares += _GAIN_SHARE * fading * (_evenly(own) - shares)
        if (trying := max(size, FEW_AT_ONCE) / crowd) < 1:
            shares = trying * shares + (1 - trying) * _evenly([self.best_place])
        guessed = min(self.caution, _MOST_GUESSED)
        shares = (1 - guessed) * shares + guessed * _FIRST_GUESS
        return replace(self, chances=shares, round_size=size)

    def get_state(self) -> dict[str, Any]:
        """What a rule file keeps. An apprentice keeps its model and its bandit itself."""
        state = {"schema": _SCHEMA, "settings": asdict(self.settings)}
        state |= {name: getattr(self, name) for name in _NUMBERS}
        if self.model is not None and self.is_frozen:
            state |= under("model", self.model.get_state())
        state |= under("gains", self.gains.get_state())
        state |= under("gain_trials", self.gain_bandit.get_state())
        return state | under("trials", self.bandit.get_state())

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        if state["schema"] > _SCHEMA:
            raise ValueError("its learning rule is from a newer release; upgrade coordination-rl")
        return cls(
            AutoSettings(**state["settings"]),
            Bandit.from_state(part("trials", state)),
            ExpertModel.from_state(own) if (own := part("model", state)) else None,
            **{name: state[name] for name in _NUMBERS},
            gains=Gains.from_state(part("gains", state)),
            gain_bandit=Bandit.from_state(part("gain_trials", state)),
        ).planned()


def has_fallen(returns: np.ndarray) -> bool:
    """Whether the latest returns lie further under those before them than chance allows."""
    old, new = returns[-_OLD_RETURNS - _NEW_RETURNS : -_NEW_RETURNS], returns[-_NEW_RETURNS:]
    if len(old) < _NEW_RETURNS:
        return False
    levels = np.sort(new) + _LEAST_FALL * np.abs(old).max()
    for count in range(len(new) - _LUCKY_RETURNS, len(new) + 1):
        # A rank test: a bound on the chance that so many new ones are among the lowest few of all.
        lowest = count + int((old <= levels[count - 1]).sum())
        ways = math.comb(len(new), count) * math.comb(lowest, count)
        if ways < _CHANCE_OF_FALL * math.comb(len(old) + len(new), count):
            return True
    return False
