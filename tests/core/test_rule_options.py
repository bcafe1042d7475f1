import math

import numpy as np
import pytest
from toys import Corridor, Script, echo, go_right, play, walker

from coordination import HelpRequestWrapper, HelpRule, evaluate, explore, fit_score


def asks(rule, observations):
    """Which steps ask when the score runs through `observations`, as text."""
    env = HelpRequestWrapper(Script(observations), echo, go_right, rule)
    pattern = "".join("A" if info["help_requested"] else "." for info in play(env, 0))
    result = evaluate(lambda: Script(observations), echo, go_right, rule, seeds=[0])
    assert result.requests[0] == pattern.count("A")
    return pattern


SCORES = [5, 0, 3, 5, 6, 1, 0, 7]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ".A....A."),
        ({"budget": 1}, ".A......"),
        ({"budget": 0}, "........"),
        ({"min_expert_steps": 3}, ".AAA..AA"),
        ({"min_expert_steps": 3, "budget": 4}, ".AAA..A."),
        ({"min_expert_steps": math.inf}, ".AAAAAAA"),
        ({"hand_back_threshold": 4}, ".AA...A."),
        ({"hand_over_after": 2}, ".A.AAAAA"),
        ({"hand_over_after": 2, "budget": 3}, ".A.AA..."),
        ({"hand_over_after": 3}, ".A....A."),
        ({"tie_threshold": 4, "tie_share": 1.0}, ".AA..AA."),
    ],
)
def test_options(options, expected):
    assert asks(HelpRule("max_logit", 1, **options), SCORES) == expected


def test_infinite_thresholds():
    assert asks(HelpRule.never(), SCORES) == "........"
    assert asks(HelpRule.always(), SCORES) == "AAAAAAAA"


def test_stall_and_repeats_count_the_episode():
    walk = [1, 2, 1, 2, 1, 3, 1]
    for score, expected in (("repeats", [0, 0, 1, 1, 2, 0, 3]), ("stall", [0, 0, 1, 2, 3, 0, 1])):
        env = HelpRequestWrapper(Script(walk), echo, go_right, HelpRule(score, -9))
        for _ in range(2):
            assert [-info["confidence"] for info in play(env, 0)] == expected


def test_stall_sees_through_jitter_at_the_scale_of_the_pool():
    jitter = [0.0, 0.001, -0.002, 0.003, 1.0]
    assert asks(HelpRule("stall", -1.5), jitter) == "..AA."
    fine = explore(lambda: Script([0.0, 0.001, 0.002]), echo, seeds=[0])
    assert asks(HelpRule(fit_score("stall", fine), -1.5), jitter) == "....."


def test_any_of_keeps_each_part_and_guards_the_whole():
    low = HelpRule("max_logit", 0.5, min_expert_steps=2)
    high = HelpRule(lambda z: -z[:, 0], -5.5)
    assert asks(HelpRule.any_of(low, high), SCORES) == ".AA.A.AA"
    assert asks(HelpRule.any_of(low, high, budget=3), SCORES) == ".AA.A..."
    with pytest.raises(ValueError, match=r"Give the budget to any_of"):
        HelpRule.any_of(low.replace(budget=1), high)


def test_score_temperature():
    env = HelpRequestWrapper(Corridor(), walker, go_right, HelpRule("max_prob", 0, temperature=2))
    assert play(env, 0)[0]["confidence"] == pytest.approx(1 / (1 + math.exp(-3)))


@pytest.mark.parametrize("target", [0.03, 0.1, 0.6])
@pytest.mark.parametrize("drift", ["falling", "jumping", "tied"])
def test_online_rule_holds_its_rate_under_shift(target, drift):
    noise = np.random.default_rng(0).normal(size=10_000)
    scores = {
        "falling": noise - np.linspace(0, 30, 10_000),
        "jumping": noise + 8 * (np.arange(10_000) // 1500 % 2),
        "tied": np.sign(noise) - 5,
    }[drift]
    rule = HelpRule("max_logit", -1.3, target_help_rate=target)
    env = HelpRequestWrapper(Script(scores), echo, go_right, rule)
    asked = np.array([info["help_requested"] for info in play(env, 0)])
    assert abs(env.help_rate - target) <= 0.011
    # It must spend its requests on the lower scores, not at random.
    assert noise[asked].mean() < noise[~asked].mean() - 0.5


def test_online_rule_is_the_same_in_the_wrapper_and_in_evaluate():
    rule = HelpRule("margin", 0.5, target_help_rate=0.2)
    env = HelpRequestWrapper(Corridor(), walker, go_right, rule)
    expected = [play(env, seed)[-1]["help_requests"] for seed in range(30)]
    assert evaluate(Corridor, walker, go_right, rule, seeds=range(30)).requests.tolist() == expected


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("margn", 0.1), {}, "Did you mean 'margin'"),
        (("margin",), {}, "threshold must be a number"),
        (("margin", math.nan), {}, "threshold must be a number"),
        (("margin", "0.3"), {}, "threshold must be a number"),
        (("knn", 0.1), {}, "fitted on a pool"),
        (("margin", 0.1), {"budget": -1}, "budget"),
        (("margin", 0.1), {"hand_over_after": 0}, "hand_over_after"),
        (("margin", 0.1), {"min_expert_steps": 1.5}, "min_expert_steps"),
        (("margin", 0.1), {"temperature": 0}, "temperature"),
        (("stall", 0.1), {"temperature": 2}, "takes no temperature"),
        (("margin", 0.1), {"hand_back_threshold": 0}, "at least as high"),
        (("margin", 0.1), {"target_help_rate": 10}, "between 0 and 1"),
    ],
)
def test_bad_rules_are_refused(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        HelpRule(*arguments, **options)


def test_description():
    rule = HelpRule.any_of(
        HelpRule("stall", -3.5, min_expert_steps=2), HelpRule("margin", 0.25), hand_over_after=8
    )
    assert rule.describe() == (
        "Ask after 4 steps without a new observation, for at least 2 steps; or when margin < 0.25. "
        "At sighting 8 of one observation, the expert finishes the episode."
    )
