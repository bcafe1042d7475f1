"""All that a learning rule has seen, and what it makes of that."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from coordination.learning._arms import ALWAYS, ARMS, FIRST_GUESS, NEVER, Record
from coordination.learning._inputs import Encoder, Inputs, Steps
from coordination.learning._model import HelpModel
from coordination.learning._settings import AutoSettings

# Each of the two stores of steps stays under both.
_MOST_STEPS = 50_000
_MOST_NUMBERS = 12_000_000
_FEWEST_A_ROUND, _MOST_A_ROUND = 2, 128
#: The prices that `calibrate` prepares for, as multiples of the one that it learns at.
PRICE_RANGE = (0.35, 1.0, 2.0)


def _only(arm: int) -> np.ndarray:
    return np.eye(len(ARMS))[arm]


@dataclass(frozen=True, eq=False)
class Experience:
    """Learning goes in rounds. The model and the chances change only from one to the next.

    Attributes:
        is_tuning: Whether it learns for a range of prices, as `calibrate` does.
        cost: The usual cost of a request, as last heard.
        chances: The probability with which an episode takes each arm.
        episodes: How many have ended. `learned_from` had when the round began.
        has_looped: Whether the loop guard would ever have asked.
        recent: The latest whole episodes. `answers` are the answered steps of all others.
        widths, sizes: Those of the inputs' parts, and of the choices in an action.
    """

    settings: AutoSettings
    is_tuning: bool = False
    cost: float = 0.0
    model: HelpModel | None = None
    chances: np.ndarray = field(default_factory=lambda: _only(ALWAYS))
    episodes: int = 0
    learned_from: int = 0
    has_looped: bool = False
    record: Record = field(default_factory=Record.empty)
    recent: Steps | None = None
    answers: Steps | None = None
    widths: np.ndarray | None = None
    sizes: np.ndarray | None = None

    @property
    def episodes_until_update(self) -> int:
        size = min(max(self.learned_from // 4, _FEWEST_A_ROUND), _MOST_A_ROUND)
        return self.learned_from + size - self.episodes

    @property
    def exploration(self) -> float:
        """The share of steps that ask at random."""
        return self.settings.exploration * max(16 / (16 + self.learned_from), 0.06)

    @property
    def price(self) -> float:
        """The cost that gains are learned for. Free help needs one too, to rank the steps by."""
        if self.cost or not len(self.record.arms):
            return self.cost
        return (0.5 if self.is_tuning else 0.05) * self.record.scale / self.record.expert_length

    @property
    def prices(self) -> list[float]:
        """The costs at which the best arm is sought."""
        return [self.price * each for each in PRICE_RANGE] if self.is_tuning else [self.cost]

    @property
    def allowed(self) -> np.ndarray:
        """The arms that there is a model for, less those that would only repeat others."""
        has_gain = self.model is not None and self.model.gain is not None
        return np.array(
            [
                (has_gain or arm.score != "gain") and (self.has_looped or not arm.guarded)
                for arm in ARMS
            ]
        )

    def threshold(self, arm: int) -> float:
        """What the disagreement, or the gain, must exceed under this arm."""
        score, level = ARMS[arm][:2]
        if score != "disagreement" or self.model is None or not self.model.is_continuous:
            return level
        # A distance is no probability, so the levels are spread around the usual one.
        return self.model.usual_distance * (level / (1 - level)) ** 0.2

    def with_episodes(self, episodes: list[Steps], record: Record) -> Self:
        """One that had no rewards at all still gives its answers."""
        if not episodes:
            return self
        has_rewards = np.array([not np.isnan(each.rewards).all() for each in episodes])
        recent = [] if self.recent is None else [self.recent]
        answers = [] if self.answers is None else [self.answers]
        for steps, is_whole in zip(episodes, has_rewards, strict=True):
            if is_whole:
                recent.append(steps._replace(rewards=np.nan_to_num(steps.rewards)))
            else:
                answers.append(steps.take(steps.answered))
        nothing = episodes[0].take(slice(0))
        return replace(
            self,
            episodes=self.episodes + len(episodes),
            record=self.record.joined(record.take(has_rewards)),
            recent=Steps.joined([nothing, *recent]),
            answers=Steps.joined([nothing, *answers]),
        )

    def updated(self) -> "Experience":
        """The next round: the networks are trained further, and the arms weighed anew."""
        rng = np.random.default_rng(self.episodes)
        after = replace(self._trimmed(), learned_from=self.episodes)
        after = replace(after, model=after._refitted(rng))
        return replace(after, chances=after._chances(rng))

    def _trimmed(self) -> Self:
        assert self.recent is not None and self.answers is not None
        most = min(_MOST_STEPS, _MOST_NUMBERS // self.recent.inputs.shape[1])
        old = self.recent.take(slice(-most))
        answers = Steps.joined([self.answers, old.take(old.answered)])
        latest = slice(-most, None)
        return replace(self, recent=self.recent.take(latest), answers=answers.take(latest))

    def _refitted(self, rng: np.random.Generator) -> HelpModel | None:
        recent, record = self.recent, self.record
        assert recent is not None and self.answers is not None
        assert self.widths is not None and self.sizes is not None
        answers = Steps.joined([self.answers, recent.take(recent.answered)])
        if not len(answers.inputs):
            return None
        seen = np.concatenate([self.answers.inputs, recent.inputs])
        encoder = Encoder.fitted(Inputs(seen, self.widths))
        steps = min(80 + len(answers.inputs) // 40, 300)
        model = HelpModel.fitted(
            self.model, encoder, answers, self.sizes, self.settings.hidden_units, steps, rng
        )
        if not (self.settings.gain and len(record.arms) and record.scale):
            return model
        sweeps = min(2 + len(recent.inputs) // 10_000, 5)
        return model.with_gain(recent, self.price, record.scale / 4, sweeps, rng)

    def _chances(self, rng: np.random.Generator) -> np.ndarray:
        played = np.bincount(self.record.arms, minlength=len(ARMS))
        if not played.any():
            return _only(FIRST_GUESS)
        if played[NEVER] == 0:
            return _only(NEVER)
        return np.mean([self.record.chances(c, self.allowed, rng) for c in self.prices], axis=0)

    def get_state(self) -> dict[str, Any]:
        """As arrays and numbers, for a rule file."""
        state: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, HelpModel):
                state |= {f"model.{key}": part for key, part in value.get_state().items()}
            elif isinstance(value, Record | Steps):
                state |= {f"{name}.{key}": part for key, part in value._asdict().items()}
            elif value is not None:
                state[name] = asdict(value) if isinstance(value, AutoSettings) else value
        return state

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        values: dict[str, Any] = {}
        for key, value in state.items():
            name, dot, rest = key.partition(".")
            if dot:
                values.setdefault(name, {})[rest] = value
            else:
                values[name] = value
        if "model" in values:
            values["model"] = HelpModel.from_state(values["model"])
        kinds = {"settings": AutoSettings, "record": Record, "recent": Steps, "answers": Steps}
        return cls(**values | {k: kinds[k](**values[k]) for k in kinds.keys() & values.keys()})
