"""A rule in words."""

import math
from collections.abc import Sequence

from coordination.rules._parts import Condition, Options


def _trigger(name: str, threshold: float) -> str:
    if math.isinf(threshold):
        return "at every step" if threshold > 0 else "never"
    count = math.floor(-threshold) + 1
    if name == "random":
        return f"at random, with probability {min(max(threshold, 0), 1):.3g}"
    if name == "stall" and count > 0:
        return f"after {count} step{'s' * (count > 1)} without a new observation"
    if name == "repeats" and count > 0:
        return f"from sighting {count + 1} of one observation"
    if name == "unseen":
        return f"when it sees what it never saw in training (unseen < {threshold:g})"
    if name == "hazard":
        return f"when the learned risk of a bad ending is above {-threshold:.2g}"
    return f"when {name} < {threshold:.6g}"


def _clause(condition: Condition) -> str:
    name = condition.scorer.name
    text = _trigger(name, condition.threshold)
    if condition.tie_share and condition.tie_threshold is not None:
        tied = _trigger(name, condition.tie_threshold)
        text += f", and on a random {condition.tie_share:.1%} of steps {tied}"
    if condition.min_expert_steps == math.inf:
        text += ", for the rest of the episode"
    elif condition.min_expert_steps > 1:
        text += f", for at least {condition.min_expert_steps} steps"
    if condition.hand_back_threshold is not None:
        text += f", until {name} >= {condition.hand_back_threshold:.6g}"
    return text


def describe(conditions: Sequence[Condition], options: Options) -> str:
    clauses = [clause for clause in map(_clause, conditions) if clause != "never"]
    sentences = [f"Ask {'; or '.join(clauses)}."] if clauses else []
    if options.hand_over_after is not None:
        sentences.append(
            f"At sighting {options.hand_over_after} of one observation, "
            "the expert finishes the episode."
        )
    if options.target_help_rate is not None:
        sentences.append(f"Move the threshold to hold a help rate of {options.target_help_rate:g}.")
    if sentences and options.budget is not None:
        sentences.append(f"Use at most {options.budget} expert steps an episode.")
    return " ".join(sentences) or "Never ask."
