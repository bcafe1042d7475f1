"""What teaching gave."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from coordination._display import html_table
from coordination._prices import Prices
from coordination.apprentice import ALONE, ALWAYS, Apprentice, Trials, Way
from coordination.core import Episodes
from coordination.rollouts import Outcomes
from coordination.rules import HelpRule, Options

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Measurement(NamedTuple):
    """How a fixed apprentice did on seeds that it had not learned from.

    Attributes:
        expert_calls: Those that had been paid for when the episodes began.
        episodes: How many were played.
        mean_return: After the cost of help.
        mean_env_return: Before it.
        help_rate: Requests over steps.
        success_rate: The share of the episodes that succeeded.
    """

    expert_calls: int
    episodes: int
    mean_return: float
    mean_env_return: float
    help_rate: float
    success_rate: float


class Played(NamedTuple):
    """Episodes, and the calls that had been paid for before them."""

    expert_calls: int
    outcomes: Outcomes

    def measured(self, prices: Prices) -> Measurement:
        outcomes = self.outcomes
        return Measurement(
            expert_calls=self.expert_calls,
            episodes=len(outcomes.lengths),
            mean_return=float(outcomes.returns(prices.cost, prices.switch_cost).mean()),
            mean_env_return=float(outcomes.env_returns.mean()),
            help_rate=float(outcomes.help_rate()),
            success_rate=float(outcomes.successes.mean()),
        )


class Findings(NamedTuple):
    """All that does not depend on the cost. Without trials, the apprentice is to act alone."""

    #: By whether the lessons may overrule the novice.
    novices: dict[bool, Apprentice]
    trials: Trials | None
    may_loop: bool
    alone: list[Played]
    helped: list[Played]
    tests: dict[Way, Played]


@dataclass(frozen=True, eq=False, repr=False)
class Teaching:
    """A taught `novice` and its `rule`, fixed and ready to deploy together.

    Attributes:
        episodes: The episodes in which the expert answered. Give them to `teach` to go on.
        expert_calls: How often the expert was called. A remembered answer is no call.
        env_steps: The steps that were taken in envs.
        stopped: Why teaching ended, as a sentence.
    """

    episodes: Episodes
    expert_calls: int
    env_steps: int
    stopped: str
    _found: Findings
    _prices: Prices

    @property
    def _way(self) -> Way:
        trials, may_loop = self._found.trials, self._found.may_loop
        return ALONE if trials is None else trials.best_way(self._prices.cost, may_loop=may_loop)

    @property
    def novice(self) -> Apprentice:
        """The apprentice. Its `trust` is 0 if the novice did better without the lessons."""
        return self._found.novices[self._way.trusting]

    @property
    def rule(self) -> HelpRule:
        """When it is to ask: the choice that is expected to earn most after cost."""
        if (way := self._way) == ALWAYS:
            return HelpRule.always()
        threshold, guard = way.conditions()
        conditions = [threshold] * (way.level > 0) + [guard] * way.guarded
        return HelpRule.from_parts(conditions, Options()) if conditions else HelpRule.never()

    @property
    def curve(self) -> list[Measurement]:
        """The apprentice alone as the answers grew. The first point is the novice itself."""
        return [each.measured(self._prices) for each in self._found.alone]

    @property
    def rounds(self) -> list[Measurement]:
        """The rounds of teaching, in which it had help. Each was measured before it was learned."""
        return [each.measured(self._prices) for each in self._found.helped]

    @property
    def test(self) -> Measurement | None:
        """`novice` under `rule` on the held-out seeds, or None if the calls did not suffice.

        These episodes helped to choose the rule, so the figures may be a little too good.
        """
        played = self._found.tests.get(self._way)
        return played and played.measured(self._prices)

    @property
    def explanation(self) -> str:
        """Why teaching stopped, what was chosen, and how that did."""
        sentences = [self.stopped, self.rule.describe()]
        if not self._way.trusting:
            sentences.insert(1, "The novice did better without the lessons, so they are not used.")
        if test := self.test:
            sentences.append(
                f"In {test.episodes} held-out episodes that earned {test.mean_return:.4g} after "
                f"cost, and asked on {test.help_rate:.1%} of the steps."
            )
        return " ".join(sentences)

    def at_cost(self, cost: float) -> "Teaching":
        """Choose again for another price, without playing or asking.

        Args:
            cost: Of each request.

        Returns:
            The same teaching. Both its `novice` and its `rule` may differ from this one's.
        """
        return replace(self, _prices=replace(self._prices, cost=cost))

    def plot(self) -> "Figure":
        """Draw the learning curve.

        Returns:
            A figure of the return and the help rate against the calls that had been paid for.
        """
        from coordination._figures import teaching_figure

        return teaching_figure(self.curve, self.rounds, self.test)

    def _repr_html_(self) -> str:
        return html_table(f"{self.explanation} Alone:", [each._asdict() for each in self.curve])

    def __repr__(self) -> str:
        return f"<Teaching with {self.expert_calls} expert calls: {self.rule.describe()}>"
