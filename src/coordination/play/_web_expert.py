"""`WebExpert`: a person answers in the browser."""

import math
import sys
import threading
import webbrowser
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from coordination._lazy import import_extra
from coordination.experts import DEADLINE, Decision, seconds_until
from coordination.play._controls import Controls
from coordination.play._scene import Camera
from coordination.play._session import Session, Turn

_STEPS_SHOWN = 400
_EPISODES_SHOWN = 40


@dataclass
class _Totals:
    """Of one episode so far."""

    number: int
    steps: int = 0
    requests: int = 0
    answered: int = 0
    env_return: float = 0.0
    cost: float = 0.0

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"env_return": _finite(self.env_return)}


class WebExpert:
    """A person as the expert, on a local page. Use it like any expert, on one env at a time.

    The page follows every step, so the person can also pause, change the pace and take over
    unasked. It is served on loopback from construction until `close()`, or the end of a `with`.

    Args:
        port: 0 takes a free one.
        pace: Steps a second while the novice acts.
        action_names: One for each action of a Discrete space, or else for each number or text in
            an action. By default those of MiniGrid, ALE or Gymnasium's own envs.
        open_browser: Open the page in the default browser. Its address is printed either way.

    Attributes:
        url: The page's address. Whoever has it on this machine can answer.
    """

    def __init__(
        self,
        *,
        port: int = 0,
        pace: float = 4.0,
        action_names: Sequence[str] | None = None,
        open_browser: bool = True,
    ) -> None:
        self._action_names = action_names
        self._session = Session(pace)
        self._camera = Camera()
        self._env: gym.Env | None = None
        self._totals = _Totals(0)
        self._finished: list[dict[str, Any]] = []
        self._trace: list[tuple[float | None, str]] = []
        self._last_turn: tuple[Turn, float | None] | None = None
        self._scene: dict[str, str] = {}
        server = import_extra("coordination.play._server", "play")
        self._server = server.Server(self._session.state, self._session.command, port)
        self.url = self._server.url
        print(f"Answer the novice at {self.url}", file=sys.stderr, flush=True)
        if open_browser:
            self.open_browser()

    def open_browser(self) -> None:
        """Open the page in the default browser, if there is one."""
        # Some launchers only return when the browser is closed.
        threading.Thread(target=webbrowser.open, args=(self.url,), daemon=True).start()

    def wait_for_page(self) -> None:
        """Wait until somebody looks. Until then the novice does not keep to `pace`."""
        self._session.wait_for_page()

    def close(self) -> None:
        """Tell the page that play is over, and stop serving it."""
        self._session.close()
        self._server.close()

    def __enter__(self) -> "WebExpert":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("a person cannot be copied, and follows one env at a time")

    def check(self, env: gym.Env) -> None:
        """Refuse an env whose actions the page has no controls for."""
        Controls(env, self._action_names)

    def reset(self, env: gym.Env, seed: int) -> None:
        """Begin an episode."""
        self._env, self._totals, self._trace = env, _Totals(self._totals.number + 1), []

    def supervise(
        self, observation: Any, env: gym.Env, decision: Decision, timeout: float | None
    ) -> Any:
        """Show a step, asked or not. Gives the person's action, or None for the novice's."""
        decision = _for_a_person(decision, env)
        turn = self._take_turn(observation, env, decision, timeout)
        self._last_turn = turn, _finite(decision.confidence)
        if turn.asks and not turn.answered:
            # Or else a key meant for this step would answer the next question.
            self._session.show(phase="timed out")
            self._session.linger(steps=math.inf, at_most=0.7)
        return turn.action

    def outcome(self, reward: float, cost: float, done: bool) -> None:
        """Count the step that `supervise` last showed."""
        assert self._last_turn is not None and self._env is not None
        (turn, confidence), totals = self._last_turn, self._totals
        acted = turn.action is not None
        totals.steps += 1
        totals.requests += turn.asks
        totals.answered += turn.asks and acted
        totals.env_return += reward
        totals.cost += cost
        if turn.asks:
            actor = "answered" if acted else "unanswered"
        else:
            actor = "took-over" if acted else "novice"
        self._trace = [*self._trace[1 - _STEPS_SHOWN :], (confidence, actor)]
        if done:
            self._finished = [*self._finished[1 - _EPISODES_SHOWN :], totals.to_json()]
            scene = self._scene | (self._camera.frame(self._env) or {})
            self._session.show(phase="ended", scene=scene, decision=None, **self._progress())
            self._session.linger(steps=6, at_most=2.0)

    def act(self, observation: Any, env: gym.Env) -> Any:
        """Put a bare question, with no decision to show: what `CachedExpert` calls."""
        turn = self._take_turn(observation, env, None, seconds_until(DEADLINE.get()))
        if not turn.answered:
            raise TimeoutError("The person did not answer in time.")
        return turn.action

    def _progress(self) -> dict[str, Any]:
        totals = self._totals.to_json() if self._env is not None else None
        return {"totals": totals, "trace": self._trace, "episodes": self._finished}

    def _take_turn(
        self, observation: Any, env: gym.Env, decision: Decision | None, timeout: float | None
    ) -> Turn:
        controls = Controls(env, self._action_names)
        asks = decision is None or bool(decision.ask)
        self._scene = self._camera.scene(env, observation)
        return self._session.take_turn(
            asks,
            timeout,
            controls.action,
            phase="asking" if asks else "playing",
            title=env.spec.id if env.spec else type(env.unwrapped).__name__,
            scene=self._scene,
            controls=controls.to_json(),
            decision=decision and _decision_to_json(decision, controls),
            **self._progress(),
        )


def _finite(number: float) -> float | None:
    """JSON has no infinity."""
    return float(number) if math.isfinite(number) else None


def _for_a_person(decision: Decision, env: gym.Env) -> Decision:
    """The learning rule's own score is -1 or 1 for whole episodes, which would show nothing."""
    if "learning" not in decision.scores:
        return decision
    if decision.scores["learning"] == 1 and not decision.ask:
        decision = replace(decision, reason="the rule is trying the novice alone for one episode")
    if decision.stated_confidence is not None:
        name, own = "confidence", decision.stated_confidence
    elif decision.probabilities is not None and isinstance(env.action_space, gym.spaces.Discrete):
        name, own = "max_prob", float(decision.probabilities.max())
    else:
        return decision
    return replace(decision, confidence=own, threshold=math.inf, scores={name: own})


def _decision_to_json(decision: Decision, controls: Controls) -> dict[str, Any]:
    probabilities = decision.probabilities
    return {
        "reason": decision.reason,
        "proposal": controls.values(decision.proposal),
        "probabilities": None if probabilities is None else np.ravel(probabilities).tolist(),
        "score": next(iter(decision.scores)),
        "confidence": _finite(decision.confidence),
        "threshold": _finite(decision.threshold),
    }
