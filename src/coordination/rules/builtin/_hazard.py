"""A learned score: the risk that the novice's proposal ends the episode badly."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from coordination._lazy import import_needed
from coordination.policies import Actions, DiscreteActions
from coordination.rules._batch import StepBatch, check_width
from coordination.rules._score import BuiltinScore

_DEPTH = 5
_MOST_OPTIONS = 32


class Hazard(BuiltinScore):
    """Minus the risk, from a small decision tree over the observation and the proposal.

    The tree is plain arrays, with one entry a node; a leaf is its own child. `doomed` marks the
    steps, with the actions `taken`, that led to a bad ending.
    """

    kind = name = "hazard"
    saved = ("size", "options", "start", "entry", "cut", "left", "right", "risk")
    ignores_the_past = True

    def __init__(
        self, observations: np.ndarray, taken: np.ndarray, doomed: np.ndarray, actions: Actions
    ) -> None:
        trees = import_needed("sklearn.tree", "scikit-learn", "Fitting the hazard score")
        # Only a few discrete proposals are told apart. Otherwise the risk is the state's alone.
        few = isinstance(actions, DiscreteActions) and actions.width <= _MOST_OPTIONS
        self.size, self.options = observations.shape[1], actions.width if few else 1
        self.first_action = getattr(actions, "start", 0)
        learner = trees.DecisionTreeClassifier(
            criterion="entropy", max_depth=_DEPTH, random_state=0
        )
        tree = learner.fit(self._inputs(observations, taken), doomed.astype(np.int64)).tree_
        nodes, is_leaf = np.arange(tree.node_count), tree.children_left < 0
        self.entry, self.cut = np.where(is_leaf, 0, tree.feature), tree.threshold.copy()
        self.left = np.where(is_leaf, nodes, tree.children_left)
        self.right = np.where(is_leaf, nodes, tree.children_right)
        self.risk = tree.value[:, 0, :] @ learner.classes_

    def _inputs(self, observations: np.ndarray, taken: np.ndarray) -> np.ndarray:
        choice = taken - self.first_action if self.options > 1 else np.zeros(len(taken), np.int64)
        return np.concatenate([observations, np.eye(self.options)[choice]], axis=1)

    def step(self, batch: StepBatch, memories: Sequence[Any]) -> tuple[np.ndarray, Sequence[Any]]:
        vectors = check_width(self.name, "observations", self.size, batch.vectors("observation"))
        inputs, rows = self._inputs(vectors, batch.proposals), np.arange(len(vectors))
        node = np.zeros(len(vectors), dtype=np.int64)
        while (self.left[node] > node).any():
            goes_left = inputs[rows, self.entry[node]] <= self.cut[node]
            node = np.where(goes_left, self.left[node], self.right[node])
        return 0.0 - self.risk[node], memories

    def describe_threshold(self, threshold: float) -> str:
        return f"when the learned risk of a bad ending is above {-threshold:.2g}"

    # The file's field "start" is the first action, which as an attribute would hide the method.
    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"start": self.first_action}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.first_action = vars(self).pop("start")
