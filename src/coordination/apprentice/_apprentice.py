"""`Apprentice`: a novice, with the lessons that overrule it."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from gymnasium import spaces

from coordination._checks import check_positive, check_share
from coordination._files import PathLike
from coordination._lazy import import_needed
from coordination._observations import Observations, take
from coordination.apprentice import _file
from coordination.apprentice._alone import act_alone
from coordination.apprentice._learner import Apprenticeship
from coordination.apprentice._predictions import expected_from, overrule
from coordination.apprentice._recordings import recorded_inputs
from coordination.apprentice._spaces import checked_outline, learnable_actions, parts_of
from coordination.core import Episodes
from coordination.learning import Bandit, SetAside
from coordination.learning.expert_model import (
    ExpertModel,
    Inputs,
    ModelOptions,
    ReleasedLessons,
    action_targets,
    choice_sizes,
    read_step,
    remembering,
    vision,
)
from coordination.policies import (
    Context,
    Prediction,
    Spaces,
    as_policy,
    predict,
    trait,
)
from coordination.rules import HelpRule, Learner, StepBatch

if TYPE_CHECKING:
    import torch

# So many observations are saved, by which the novice and the encoder are recognised.
_PROBES = 8
# However seldom the novice was right, a lesson needs this confidence to overrule it.
_LEAST_EVIDENCE = 0.2
_TRACES = "apprentice's traces"


class Apprentice:
    """A novice that learns from the expert's answers, so that it need not ask twice.

    It goes wherever a novice does, and at first acts exactly as its novice. It learns in the
    wrappers, a `Coordinator` and `evaluate`, whose `.novice` is what it has become. This object
    never changes. The score "confidence" is its estimate of the chance that the expert would act
    as it does.

    Args:
        novice: Any novice. It is never changed. Without one, the apprentice begins with random
            choices, or with the middle of a Box.
        trust: How readily the lessons overrule the novice. At 0 they never do and at 1 always. At
            0.5 they do where they are likelier to be right than the novice has been so far.
        temperature: Below 1, it makes the likeliest of the taught actions likelier still.
        learns: If False, it is fixed: it learns nothing more as it plays.
        encoder: A torch module from a batch of observations to features, in place of the network
            that it would choose. It gets them unscaled and as float32, but a Discrete as int64 and
            text as lists. A copy is trained, unless none of its parameters requires a gradient.
        memory: Whether it recalls the episode so far. By default it does where that predicts
            held-out answers clearly better.
        device: Where torch runs, such as "cpu". By default on a GPU where there is one.

    Examples:
        >>> from gymnasium.spaces import Discrete
        >>> shown = Episodes.from_arrays([0, 1, 2], [1, 0, 1], Discrete(3), Discrete(2))
        >>> Apprentice().fit(shown).predict(np.arange(3), deterministic=True)[0].tolist()
        [1, 0, 1]
    """

    def __init__(
        self,
        novice: Any = None,
        *,
        trust: float = 0.5,
        temperature: float = 0.3,
        learns: bool = True,
        encoder: "torch.nn.Module | None" = None,
        memory: bool | None = None,
        device: Any = None,
    ) -> None:
        if isinstance(novice, Apprentice):
            raise TypeError("The novice is an Apprentice already. Use it as it is.")
        self._novice, self._learns = novice, bool(learns)
        self._trust = check_share("trust", trust)
        self._temperature = check_positive("temperature", temperature)
        if memory not in (None, True, False):
            raise ValueError(f"memory must be True, False or None, not {memory!r}.")
        if device is not None and device != "cpu":
            vision().chosen_device(device)
        own = None if encoder is None else vision().TorchEncoder.of_user(encoder, device)
        self._options = ModelOptions(True, None if memory is None else bool(memory), own, device)
        self._model: Any = None
        # What `HelpRule.learning()` has found: how episodes went, at what cost, and whether the
        # novice does better without the lessons.
        self._bandit, self._cost, self._is_set_aside = Bandit(), 0.0, False
        # What it is for: the spaces in outline, some observations, and the novice's output there.
        self._outline: list[str] | None = None
        self._probes: Sequence[Any] = ()
        self._fingerprint: np.ndarray | None = None
        # Set by `_for_env`.
        self._policy: Any = None
        self._actions: Any = None
        self._space: Any = None
        self._needs_masks = False

    def _with(self, **fields: Any) -> Self:
        twin = copy.copy(self)
        vars(twin).update({f"_{name}": value for name, value in fields.items()})
        return twin

    @property
    def novice(self) -> Any:
        """The novice that it was made with, or None."""
        return self._novice

    @property
    def answers(self) -> int:
        """How many answers it has learned from."""
        return 0 if self._model is None else self._model.count

    @property
    def training_fit(self) -> float:
        """The share of its own answers that its network gives, from 0 to 1.

        If it stays low, the expert sees more than it does, or chooses at random.
        """
        return 0.0 if self._model is None else self._model.training_fit

    @property
    def recalls(self) -> list[str]:
        """What it uses of the episode so far, such as ["last change"]. Empty without memory."""
        return [] if self._model is None else list(self._model.memory)

    @property
    def trust(self) -> float:
        """How readily the lessons overrule the novice, from 0 to 1.

        It becomes 0 where the returns under `HelpRule.learning()` say that the novice does better.
        """
        return 0.0 if self._is_set_aside else self._trust

    @property
    def temperature(self) -> float:
        """Divides the logits of the taught actions."""
        return self._temperature

    @property
    def learns(self) -> bool:
        """Whether it learns as it plays."""
        return self._learns

    def __repr__(self) -> str:
        fixed = "" if self._learns else ", fixed"
        return f"<Apprentice: {self.answers} answers, trust {self.trust:g}{fixed}>"

    def replace(
        self,
        *,
        trust: float | None = None,
        temperature: float | None = None,
        learns: bool | None = None,
    ) -> Self:
        """A copy with the same lessons and other settings.

        Args:
            trust: As in the constructor. None keeps it.
            temperature: As in the constructor. None keeps it.
            learns: As in the constructor. None keeps it.

        Returns:
            The new apprentice.
        """
        return self._with(
            trust=check_share("trust", self._trust if trust is None else trust),
            temperature=check_positive(
                "temperature", self._temperature if temperature is None else temperature
            ),
            is_set_aside=self._is_set_aside and trust is None,
            learns=self._learns if learns is None else bool(learns),
        )

    def fit(self, episodes: Episodes, answers: Sequence[Any] | None = None) -> Self:
        """Learn from a recording, with no env, expert or rewards.

        Args:
            episodes: Steps with their observations, whichever novice played them. It learns from
                those at which the expert acted.
            answers: The expert's action at every step, if it only labelled them, as in DAgger.

        Returns:
            A new apprentice, with these lessons and all its earlier ones.
        """
        if not isinstance(episodes, Episodes):
            raise TypeError(
                f"fit takes Episodes, not a {type(episodes).__name__}. Pass "
                "evaluate(..., record=True).episodes or Episodes.load(path)."
            )
        if answers is not None and len(answers) != len(episodes):
            raise ValueError(f"Give one answer a step: {len(episodes)}, not {len(answers)}.")
        is_answered = episodes.answered if answers is None else [a is not None for a in answers]
        rows = np.flatnonzero(is_answered)
        if not len(rows):
            raise ValueError(
                "The recording has no answers, so there is nothing to learn from. Record with a "
                "rule that asks, such as HelpRule.always()."
            )
        if episodes.observations is None:
            raise ValueError("The recording has no observations. Record again, and keep them.")
        checked_outline(episodes, None if self._space is None else self._outline, "recording")
        bound = self._for_env(Spaces(episodes.observation_space, episodes.action_space))
        actions = bound._actions
        if answers is None:
            given = actions.unstack(episodes.actions[rows])
        else:
            given = [actions.checked(answers[row], "expert") for row in rows.tolist()]
        inputs, targets = recorded_inputs(bound, episodes, rows), action_targets(actions, given, ())
        model = ExpertModel.fitted(
            self._model, inputs, targets, choice_sizes(actions), bound._options
        )
        seen = Observations.of_batch(take(episodes.observations, _spread(rows))).rows
        return bound._with(model=model)._with_probes(seen)

    @property
    def _users_encoder(self) -> Any:
        """With all that it has been trained, or None."""
        given = self._options.encoder
        return given and (getattr(self._model, "module", None) or given)

    def _all_legal(self, count: int) -> np.ndarray | None:
        options = choice_sizes(self._actions).sum()
        return np.ones((count, options), bool) if self.needs_action_masks else None

    @property
    def _lacks_probes(self) -> bool:
        return len(self._probes) < _PROBES

    def _with_probes(self, seen: Sequence[Any]) -> Self:
        probes = [*self._probes, *(seen[row] for row in _spread(np.arange(len(seen))))]
        return self._with(probes=probes[:_PROBES])

    # As a policy.

    @property
    def deterministic(self) -> bool:
        """Whether it acts greedily by default, which it does if its novice does."""
        return trait(self._policy, "deterministic")

    @property
    def has_memory(self) -> bool:
        """Whether it recalls the episode, may yet learn to, or has a recurrent novice."""
        return self._keeps_traces or trait(self._policy, "has_memory")

    @property
    def _keeps_traces(self) -> bool:
        return self._learns or (self._model is not None and self._model.uses_memory)

    @property
    def uses_action_masks(self) -> bool:
        """It heeds them wherever there are any."""
        return True

    @property
    def needs_action_masks(self) -> bool:
        """Whether its novice needs action masks or, without a novice, whether the env has them."""
        return self._needs_masks

    def _for_env(self, env: Any) -> Self:
        """An equal apprentice that knows these spaces. It refuses what does not fit."""
        may_ask = self._novice is None and hasattr(env, "has_wrapper_attr")
        has_masks = may_ask and env.has_wrapper_attr("action_masks")
        if self._space is env.observation_space and self._actions.space is env.action_space:
            is_new = self._novice is None and has_masks != self._needs_masks
            return self._with(needs_masks=has_masks) if is_new else self
        actions = learnable_actions(env.action_space)
        outline = checked_outline(env, None if self._model is None else self._outline, "env")
        policy = None if self._novice is None else as_policy(self._novice, env)
        space = env.observation_space
        bound = self._with(policy=policy, actions=actions, space=space, outline=outline)
        bound._needs_masks = has_masks if policy is None else trait(policy, "needs_action_masks")
        if (encoder := self._options.encoder) is not None:
            indices = [isinstance(part, spaces.Discrete) for part in parts_of(space)]
            bound._options = self._options._replace(encoder=encoder.with_indices(indices))
        return _file.recognised(bound)

    def _with_members(self, convert: Callable[[Any], Any]) -> Self:
        """A copy with a converted novice, which is how it is sent to other processes."""
        novice = None if self._novice is None else convert(self._novice)
        return self._with(novice=novice, policy=None, space=None)

    def _learner(self, rule: HelpRule, rules_learner: Learner | None) -> Learner | None:
        """The learner for it and the rule, or only the rule's if it is fixed."""
        return Apprenticeship(self, rule, rules_learner) if self._learns else rules_learner

    def _check_bound(self) -> None:
        if self._space is None:
            raise ValueError(
                "The apprentice has seen no env yet. Teach it first, and use the apprentice that "
                "teach() or fit() returns."
            )

    def _ask_novice(self, seen: Observations, context: Context) -> tuple[Prediction, np.ndarray]:
        """The novice's own prediction, and what it does on average."""
        actions = self._actions
        if self._policy is not None:
            own = predict(self._policy, seen, context)
        elif actions.continuous:
            middle = actions.into_bounds(np.zeros(actions.width), actions.space.is_bounded())
            own = Prediction(mean=np.tile(middle, (len(seen), 1)))
        else:
            logits, masks = np.zeros((len(seen), actions.width)), context.action_masks
            own = Prediction(logits=logits if masks is None else np.where(masks, 0.0, -np.inf))
        return own, expected_from(own, actions)

    def _ask_afresh(self, seen: Observations) -> tuple[Prediction, np.ndarray]:
        """As at the start of an episode in which every action is legal."""
        context = Context(states=[None] * len(seen), action_masks=self._all_legal(len(seen)))
        return self._ask_novice(seen, context)

    def _read(self, seen: Observations, own: Prediction, expected: np.ndarray) -> Inputs:
        """Until there is a model, this also refuses what could not be learned from."""
        encoder = self._options.encoder
        inputs = read_step(StepBatch(seen, own, self._actions), expected, self._model, encoder)
        if self._model is not None:
            return inputs
        if inputs.layout.has("ragged"):
            raise ValueError(
                f"An apprentice cannot read observations of {self._space}, since a part has no "
                "fixed shape or is neither numbers nor text. Pad it to a Box in a wrapper, such as "
                "gymnasium.wrappers.TransformObservation."
            )
        if inputs.layout.source == "trained":
            encoder.check(take(inputs.raw, slice(2)))
        elif inputs.layout.has("picture"):
            vision()
        return inputs

    def _noted(self, notes: Any, batch: StepBatch) -> Inputs:
        """The inputs that `predict_batch` left in a prediction's notes."""
        inputs = Inputs.from_state(notes) if isinstance(notes, dict) else None
        if inputs is None or not inputs.traces.size:  # An earlier release or a fixed one saved it.
            seen = Observations(batch.observation_rows, self._space)
            inputs = remembering(self._read(seen, *self._ask_afresh(seen)), [None] * len(seen))[0]
        if self._model is not None:
            self._model.check(inputs)  # A resumed decision may be another novice's.
        return inputs

    @property
    def _least_confidence(self) -> float:
        """Above this, a lesson overrules the novice."""
        if not self.trust:
            return np.inf
        if self._novice is None and not isinstance(self._model, ReleasedLessons):
            return -1.0  # Any guess is better than none.
        needed = (1 - self.trust) * max(self._model.novice_accuracy, _LEAST_EVIDENCE)
        return needed / self.trust - 1e-12

    def predict_batch(self, observations: Any, context: Context) -> Prediction:
        """The novice's prediction, with the taught action in the rows where that overrules it.

        Args:
            observations: A batch.
            context: What a policy may need beside them.

        Returns:
            A prediction with a `confidence`. Its features, value and samples are the novice's.
        """
        self._check_bound()
        context, may_overrule = SetAside.unwrapped(context)
        seen, masks = Observations.of_batch(observations, self._space), context.action_masks
        own_states, memories = zip(
            *map(_unpacked, context.states or [None] * len(seen)), strict=True
        )
        own, expected = self._ask_novice(seen, replace(context, states=own_states))
        inputs, prediction = self._read(seen, own, expected), copy.copy(own)
        if self._keeps_traces:
            inputs, after = remembering(inputs, memories)
            pairs = zip(own_states if own.states is None else own.states, after, strict=True)
            prediction.states = [{"novice": state, _TRACES: traces} for state, traces in pairs]
        prediction.notes, prediction.confidence = inputs.get_state(), np.zeros(len(seen))
        if self._model is not None:
            legal: Any = 1
            if own.logits is not None and self._model.zero_means_illegal:
                legal = np.maximum(expected.astype(np.float32) > 0, 1e-100)
            if masks is not None and masks.shape == expected.shape:
                legal = legal * masks
            advice = self._model.advice(inputs, legal)
            rows = np.flatnonzero(may_overrule & (advice.confidence > self._least_confidence))
            prediction.confidence = advice.novice_confidence
            prediction.confidence[rows] = advice.confidence[rows]
            if len(rows):
                overrule(prediction, rows, advice.belief[rows], self._actions, self._temperature)
        if masks is not None and (logits := prediction.logits) is not None:
            prediction.logits = (
                np.where(masks, logits, -np.inf) if logits.shape == masks.shape else logits
            )
        return prediction

    # Elsewhere.

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, Any]:
        """Act alone, as a Stable-Baselines3 model does. It learns nothing from this.

        Args:
            observation: One, or a batch as a vector env gives it.
            state: What the last call returned, or None at first.
            episode_start: For each row, whether its episode begins with this observation.
            deterministic: Whether to take the likeliest action. Draws use `numpy.random`.
            action_masks: The legal actions, unless the observation has an "action_mask".

        Returns:
            The action or actions, and the state for the next call. That is None without a memory.
        """
        self._check_bound()
        fixed = self._with(learns=False)
        return act_alone(fixed, observation, state, episode_start, deterministic, action_masks)

    def to_torch(self) -> "torch.nn.Module":
        """The agent as a plain module on the CPU, for `torch.export` and ONNX.

        Returns:
            A module from a batch of observations to the likeliest actions and their confidence.
            If the apprentice `recalls` anything, the module also takes and returns a state, which
            is `module.initial_state(rows)` at an episode's start. That is all zeros.
        """
        if self._model is None:
            raise ValueError("The apprentice has no lessons yet. Teach it before you export it.")
        self._check_bound()
        import_needed("torch", "torch", "Exporting an apprentice")
        from coordination.apprentice._export import TaughtAgent

        return TaughtAgent(self).eval().requires_grad_(False)

    def save(self, path: PathLike) -> None:
        """Write the lessons atomically, without pickle.

        The file does not hold the novice. Of an encoder it holds the weights, but no code.

        Args:
            path: By convention it ends in `.apprentice`.
        """
        _file.save(self, path)

    @classmethod
    def load(
        cls,
        path: PathLike,
        novice: Any = None,
        *,
        encoder: "torch.nn.Module | None" = None,
        device: Any = None,
    ) -> Self:
        """Read a saved apprentice.

        Args:
            path: The file that `save` wrote.
            novice: The novice that it was taught with. One that acts otherwise is refused.
            encoder: A module like the one that it was made with. A copy gets the file's weights.
            device: As in the constructor.

        Returns:
            The apprentice, which acts as the saved one did.
        """
        return _file.load(cls(novice, encoder=encoder, device=device), path)


def _unpacked(state: Any) -> tuple[Any, Any]:
    """The novice's own state, and the traces."""
    has_traces = isinstance(state, dict) and _TRACES in state
    return (state["novice"], state[_TRACES]) if has_traces else (state, None)


def _spread(rows: np.ndarray) -> np.ndarray:
    return rows[:: len(rows) // _PROBES + 1]
