"""`ExpertModel`: an expert's answers, a network fitted to them, and how far that can be trusted."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from coordination._encoding import decode, encode
from coordination.learning._arrays import evenly, floats
from coordination.learning._encoder import Encoder
from coordination.learning.expert_model import _fitting
from coordination.learning.expert_model._answers import (
    Answers,
    Votes,
    has_changed,
    outdated,
    pauses,
    situations,
)
from coordination.learning.expert_model._confidence import ANCHORS, Advice, Judge, Reading, Tests
from coordination.learning.expert_model._fitting import ModelOptions
from coordination.learning.expert_model._heads import Choices, Modes, head_for
from coordination.learning.expert_model._inputs import Inputs, Layout
from coordination.learning.expert_model._memory import KINDS, traces_of
from coordination.learning.expert_model._network import Cells, Perceptron
from coordination.learning.expert_model._predictor import Derived, Predictor

# The most answers and bytes that are kept. A score needs fewer than an agent does, but one that an
# earlier release stored may come with more.
_LARGE_STORE, _SMALL_STORE = (100_000, 1_000_000_000), (20_000, 100_000_000)
_TESTS_AN_UPDATE, _ROWS_A_PASS = 200, 4096
_FOR_A_SCORE = ModelOptions()


@dataclass(frozen=True, eq=False)
class ExpertModel:
    """It never changes: more answers give another.

    Attributes:
        sizes: The options of each choice in an action; empty on a Box.
        count: The answers that were ever learned from.
        module: The `TorchEncoder` that it has trained, or None.
    """

    answers: Answers
    sizes: np.ndarray
    count: int
    tests: Tests
    predictor: Predictor
    module: Any

    @classmethod
    def fitted(
        cls,
        earlier: Any,
        inputs: Inputs,
        targets: np.ndarray,
        sizes: np.ndarray,
        options: ModelOptions = _FOR_A_SCORE,
    ) -> "ExpertModel":
        """`earlier` with more answers. Many are taken in parts, so that each tests those before."""
        model, done = earlier, 0
        if model is not None and not isinstance(model, ExpertModel):
            model = model.migrated(options)
        while done < len(targets):
            known = 0 if model is None else model.count
            end = done + max(known, 32)
            part = np.arange(done, end if end + known // 2 < len(targets) else len(targets))
            model = cls._extended(model, inputs.take(part), targets[part], sizes, options)
            done += len(part)
        return model._ready()

    @classmethod
    def from_flat_answers(
        cls,
        rows: np.ndarray,
        widths: np.ndarray,
        targets: np.ndarray,
        sizes: np.ndarray,
        options: ModelOptions = _FOR_A_SCORE,
    ) -> "ExpertModel":
        """From the rows that earlier releases stored. It goes on reading steps as they did."""
        _, expected, _, features, entries = np.split(floats(rows), widths.cumsum()[:-1], axis=1)
        traces = np.tile(traces_of(entries.shape[1]), (len(rows), 1))
        layout = Layout.flat(entries.shape[1], "released")
        inputs = Inputs(expected, features, entries, traces, (), layout)
        return cls.fitted(None, inputs, targets, sizes, options)

    @classmethod
    def _extended(
        cls,
        earlier: "ExpertModel | None",
        inputs: Inputs,
        targets: np.ndarray,
        sizes: np.ndarray,
        options: ModelOptions,
    ) -> "ExpertModel":
        effort = new = len(targets)
        known, answers, tests = 0, Answers(inputs, targets, np.ones(new)), Tests.none()
        if earlier is not None:
            earlier.check(inputs)
            known, answers, tests = earlier.count, earlier.answers.then(answers), earlier.tests
        head = head_for(answers.inputs.expected, answers.targets, sizes)
        is_meant = ~pauses(answers, head)
        if earlier is not None and len(rows := np.flatnonzero(is_meant[-new:])):
            rows = rows[evenly(len(rows), _TESTS_AN_UPDATE)]
            tests, factors = earlier._tested(inputs.take(rows), targets[rows])
            answers = answers.discounted(np.append(factors, np.ones(new)))
            effort += min(int((factors < 1).sum()), 8 * new + 200)  # Unlearning takes work too.
        is_large = options.acts or inputs.layout.source == "released"
        most, most_bytes = _LARGE_STORE if is_large else _SMALL_STORE
        if len(answers) > (most := min(most, most_bytes * new // inputs.nbytes)):
            kept = answers.least_repeated(most, np.random.default_rng(known))
            answers, is_meant = answers.take(kept), is_meant[kept]
        predictor, module = (earlier.predictor, earlier.module) if earlier else (None, None)
        meant, counts = answers.discounted(is_meant), (known, known + new)
        after = _fitting.fitted(predictor, module, meant, counts, effort, head, options)
        return cls(answers, sizes, known + new, tests, *after)

    def _tested(self, inputs: Inputs, targets: np.ndarray) -> tuple[Tests, np.ndarray]:
        """The tests after these new answers, and by how much each old answer is discounted."""
        reading, head = self._read(inputs), self.predictor.head
        factors = np.ones(len(self.answers))
        if has_changed(reading.confidence, is_miss := head.likeness(reading.best, targets) < 0.5):
            old, new = (
                self.predictor.first_input(each, self.module) @ self.judge.anchors.projection
                for each in (self.answers.inputs, inputs)
            )
            unit = self.judge.anchors.spread**0.5
            factors = outdated(old / unit, new / unit, is_miss)
        elif len(self.sizes) and (cuts := self.votes.cuts(self._situations(inputs), targets, head)):
            factors[:] = [cuts.get(key, 1) for key in self._situations(self.answers.inputs)]
        return self.tests.then(head, reading, inputs.expected, targets), factors

    def _ready(self) -> Self:
        """What it derives is worked out now, so that the first decision does not wait for it."""
        _ = self.judge, self.zero_means_illegal
        return self

    @property
    def layout(self) -> Layout:
        return self.answers.inputs.layout

    @property
    def memory(self) -> list[str]:
        """The traces that it recalls."""
        return [KINDS[kind] for kind in self.predictor.derived.kinds]

    @property
    def uses_memory(self) -> bool:
        return bool(self.predictor.derived.kinds)

    @cached_property
    def _meant(self) -> Answers:
        is_pause = pauses(self.answers, self.predictor.head)
        return self.answers.take(np.flatnonzero(~is_pause)) if is_pause.any() else self.answers

    @cached_property
    def training_fit(self) -> float:
        """The share of its own answers that the network gives."""
        return self.predictor.fit_on(self._meant.current(512), self.module)

    @cached_property
    def novice_accuracy(self) -> float:
        return novice_accuracy(self.tests.novice_hits)

    @cached_property
    def zero_means_illegal(self) -> bool:
        """Whether the expert has never chosen an option to which the novice gave no chance."""
        chosen = self.answers.targets[self.answers.inputs.expected == 0]
        return bool(len(self.sizes)) and not chosen.any()

    def _situations(self, inputs: Inputs) -> list[bytes]:
        return situations(inputs, *self.predictor.derived.past(inputs))

    @cached_property
    def votes(self) -> Votes:
        return Votes.counted(self._situations(self._meant.inputs), self._meant)

    @cached_property
    def judge(self) -> Judge:
        anchors = self._meant.current(ANCHORS if self.module is None else ANCHORS // 4).inputs
        first = self.predictor.first_input(anchors, self.module)
        return Judge.fitted(self.predictor, first, self._meant.inputs, self.tests, self.votes)

    def check(self, inputs: Inputs) -> None:
        self.answers.inputs.check_alike(inputs)

    def _read(self, inputs: Inputs, legal: Any = 1) -> Reading:
        self.check(inputs)
        first, votes = self.predictor.first_input(inputs, self.module), self.votes
        belief = self.predictor.belief(first, inputs.expected)
        return self.judge.read(
            belief, first, inputs.entries, votes.at(self._situations(inputs)), legal
        )

    def advice(self, inputs: Inputs, legal: Any = 1) -> Advice:
        """`legal` has one entry for each option."""
        reading, head, power = self._read(inputs, legal), self.predictor.head, self.judge.power
        advice = reading.advice(head, inputs.expected).rounded()
        return advice._replace(belief=reading.flattened(head, power)) if power < 1 else advice

    def confidence_in(self, inputs: Inputs, targets: np.ndarray) -> np.ndarray:
        """The chance that the expert would take these actions."""
        found, head = [], self.predictor.head
        for start in range(0, len(targets), _ROWS_A_PASS):
            rows = slice(start, start + _ROWS_A_PASS)
            reading = self._read(inputs.take(rows))
            advice = reading.advice(head, targets[rows])
            if isinstance(head, Modes):  # With a long tail, so that far actions are still ranked.
                share = 1 / (1 + 2 * head.distances(reading.best, targets[rows]))
                advice = advice._replace(novice_confidence=share * reading.confidence)
            found.append(advice.rounded().novice_confidence)
        return np.concatenate(found)

    def get_state(self) -> dict[str, Any]:
        """Arrays, and under "tree" the JSON that says what each is."""
        derived, encoder, (weights, cells), head = self.predictor
        # A user's encoder is stored with the apprentice, which has one before it has a model.
        is_own = self.module is not None and self.layout.source == "default"
        tree = {
            "inputs": self.answers.inputs.get_state(),
            "answers": (self.answers.targets, self.answers.weights),
            "sizes": self.sizes,
            "count": self.count,
            "tests": tuple(self.tests),
            "derived": tuple(derived),
            "encoder": tuple(encoder),
            "network": (weights, cells and tuple(cells)),
            "head": tuple(head),
            "module": self.module.get_state() if is_own else None,
        }
        arrays: list[np.ndarray] = []
        text = json.dumps(encode(tree, arrays))
        return {"tree": np.array(text)} | {str(place): each for place, each in enumerate(arrays)}

    @classmethod
    def from_state(cls, state: dict[str, Any], options: ModelOptions = _FOR_A_SCORE) -> Self:
        tree = decode(json.loads(state["tree"].item()), state)
        inputs, sizes, (weights, cells) = (
            Inputs.from_state(tree["inputs"]),
            tree["sizes"],
            tree["network"],
        )
        predictor = Predictor(
            Derived(*tree["derived"]),
            Encoder(*tree["encoder"]),
            Perceptron(weights, cells and Cells(*cells)),
            (Choices if len(sizes) else Modes)(*tree["head"]),
        )
        module = options.encoder if inputs.layout.source == "trained" else None
        if tree["module"] is not None:
            module = _fitting.vision().TorchEncoder.for_pictures(inputs.raw, options.device)
            module = module.with_state(tree["module"])
        answers, tests = Answers(inputs, *tree["answers"]), Tests(*tree["tests"])
        return cls(answers, sizes, tree["count"], tests, predictor, module)._ready()


def novice_accuracy(hits: np.ndarray) -> float:
    """The share of tests in which the novice was right."""
    return float((hits.sum() + 1) / (len(hits) + 3))
