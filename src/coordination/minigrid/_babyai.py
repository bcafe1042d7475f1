"""minigrid's BabyAI bot as an expert that can take over from a novice."""

from typing import Any

import gymnasium as gym
from minigrid.core.actions import Actions
from minigrid.envs.babyai import KeyInBox
from minigrid.envs.babyai.core.roomgrid_level import RoomGridLevel
from minigrid.utils.baby_ai_bot import BabyAIBot, DisappearedBoxError, DropSubgoal, GoNextToSubgoal

from coordination.minigrid._observations import level_name

_MAX_SEARCHES = 200


class _StuckError(Exception):
    """The bot is adding and removing subgoals without ever choosing an action."""


# The bot asserts its expectations, and trips over None when one that it does not assert fails.
_BOT_ERRORS = (
    AssertionError,
    AttributeError,
    TypeError,
    ValueError,
    DisappearedBoxError,
    _StuckError,
)


class _Bot(BabyAIBot):
    """The stock bot, but able to start in mid-episode, and never planning without end."""

    def replan(self, action_taken: int | None = None) -> Any:
        self.bfs_counter = 0
        return super().replan(action_taken)

    def _breadth_first_search(self, *args: Any, **kwargs: Any) -> Any:
        if self.bfs_counter >= _MAX_SEARCHES:
            raise _StuckError
        return super()._breadth_first_search(*args, **kwargs)

    def _process_instr(self, instr: Any) -> None:
        """Plan only the part of a two-part mission that is still to do."""
        if getattr(instr, "a_done", None) == "success":
            self._process_instr(instr.instr_b)
        elif getattr(instr, "b_done", None) == "success":
            self._process_instr(instr.instr_a)
        else:
            super()._process_instr(instr)

    def empty_hands_first(self) -> None:
        """A new plan assumes that nothing is carried."""
        if self.mission.carrying is not None:
            self._process_obs()
            self.stack += [DropSubgoal(self), GoNextToSubgoal(self, self._find_drop_pos())]


class BabyAIExpert:
    """Follows BabyAI missions with minigrid's bot, which plans on the cells seen so far.

    The bot must hear of every action, whoever chose it, so this expert is stateful. When the
    novice breaks the plan, a new one is made. If the mission has become impossible, as when
    its box has been opened, the action is `done`.
    """

    def __init__(self) -> None:
        self._level: Any = None
        self._bot: _Bot | None = None
        self._last_action: int | None = None
        self._advice: int | None = None

    def check(self, env: gym.Env) -> None:
        """Refuse an env that the bot cannot solve. It is called before play.

        Args:
            env: The env to be played.

        Raises:
            ValueError: If it is no BabyAI level, or needs a box to be opened.
        """
        if not isinstance(env.unwrapped, RoomGridLevel):
            raise ValueError(
                f"The BabyAI bot cannot solve {level_name(env)}, which is not a BabyAI level. "
                "Use PlannerExpert on plain MiniGrid levels."
            )
        if isinstance(env.unwrapped, KeyInBox):
            raise ValueError(
                f"The BabyAI bot cannot solve {level_name(env)}, because it never opens boxes. "
                "Use an expert of your own."
            )

    def reset(self, env: gym.Env, seed: int | None = None) -> None:
        """Begin an episode. Call it after each `env.reset`.

        Args:
            env: The level, which the bot follows from now on.
            seed: Not used, since the bot draws no random numbers.
        """
        self.check(env)
        self._level = env.unwrapped
        self._bot = self._last_action = self._advice = None

    def act(self, observation: Any, env: gym.Env) -> int:
        """Advise on this step.

        Args:
            observation: Not read.
            env: The level that `reset` was given.

        Returns:
            The next action of the bot's plan.
        """
        if env.unwrapped is not self._level:
            self.check(env)
            raise RuntimeError(
                "BabyAIExpert was not reset on this env. Call expert.reset(env, seed) after each "
                "env.reset, and deep-copy the expert and its env together."
            )
        return self._advise()

    def observe(self, observation: Any, action: Any) -> None:
        """Follow the episode. Call it at every step, just before `env.step`.

        Args:
            observation: Not read.
            action: The one about to be executed, whoever chose it.
        """
        if self._level is None:
            raise RuntimeError("Call BabyAIExpert.reset(env, seed) after env.reset, before a step.")
        self._advise()
        self._last_action, self._advice = int(action), None

    def _advise(self) -> int:
        if self._advice is None:
            self._advice = int(self._replan())
        return self._advice

    def _replan(self) -> int:
        if self._bot is not None:
            try:
                advice = self._bot.replan(self._last_action)
            except _BOT_ERRORS:
                pass
            else:
                # An empty plan in a running episode means that the novice undid part of it.
                if self._bot.stack:
                    return advice
        return self._start_over()

    def _start_over(self) -> int:
        previous, self._bot = self._bot, _Bot(self._level)
        if previous is not None:
            self._bot.vis_mask = previous.vis_mask
        try:
            self._bot.empty_hands_first()
            return self._bot.replan()
        except _BOT_ERRORS:
            self._bot.stack.clear()
            self._bot._remember_current_state()
            return Actions.done

    def __repr__(self) -> str:
        return "BabyAIExpert()"
