"""The ceiling, against brute force, against values worked out by hand, and when played."""

import asyncio
import itertools
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from minigrid.wrappers import FullyObsWrapper, ImgObsWrapper
from scipy.special import softmax
from toys import grid_novice

from coordination import (
    Answer,
    CachedExpert,
    Ceiling,
    HelpRule,
    NoCeilingError,
    Proposal,
    RandomActionNoise,
    evaluate,
)
from coordination.minigrid import PlannerExpert, make_env
from coordination.policies import Prediction

LEFT, DOWN, RIGHT, UP = range(4)
pytestmark = pytest.mark.filterwarnings("ignore:.*latest versioned environment")


class Tabled:
    """A policy that samples, with one row of logits for each state."""

    def __init__(self, logits):
        self.logits = np.array(logits)

    def predict_batch(self, observations, context):
        return Prediction(logits=self.logits[observations])


def pond(steps=3, noise=0.0):
    env = gym.make("FrozenLake-v1", desc=["SF", "HG"], max_episode_steps=steps)
    return RandomActionNoise(env, noise)


def brute_force(novice, expert, noise, cost, switch_cost):
    """The best of all rules on three steps of the pond, each one followed down every branch.

    A rule says whether to ask for each step, state, proposal and last actor. All rules are scored
    at once, as arrays with one entry a rule.
    """
    table, proposals = pond().unwrapped.P, (DOWN, RIGHT)
    later = itertools.product((1, 2), (0, 1), proposals, (False, True))
    situations = [(0, 0, proposal, None) for proposal in proposals] + list(later)
    rules = np.arange(2 ** len(situations))
    asks = {situation: (rules >> bit) & 1 == 1 for bit, situation in enumerate(situations)}
    known = {}

    def executing(chosen, step, state, asked):
        chances = (1 - noise) * chosen + noise / 4
        return sum(
            chances[action] * chance * (reward + (0 if ended else value(step + 1, onto, asked)))
            for action in range(4)
            for chance, onto, reward, ended in table[state][action]
        )

    def value(step, state, last):
        if step == 3:
            return 0.0
        if (step, state, last) not in known:
            ask = executing(expert[state], step, state, True) - cost - switch_cost * (last is False)
            total = 0.0
            for proposal in proposals:
                keep = executing(np.eye(4)[proposal], step, state, False)
                keep = keep - switch_cost * (last is True)
                earned = np.where(asks[step, state, proposal, last], ask, keep)
                total = total + novice[state, proposal] * earned
            known[step, state, last] = total
        return known[step, state, last]

    return value(0, 0, None).max()


@settings(max_examples=6, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 1000),
    noise=st.sampled_from([0.0, 0.3]),
    cost=st.sampled_from([0.0, 0.01, 0.04]),
    switch_cost=st.sampled_from([0.0, 0.015]),
)
def test_it_equals_the_best_of_all_rules(seed, noise, cost, switch_cost):
    novice, expert = np.random.default_rng(seed).normal(size=(2, 4, 4))
    novice[:, [LEFT, UP]] = -np.inf
    expert[0, UP] += 3
    expert[1, RIGHT] += 3
    ceiling = Ceiling(partial(pond, 3, noise), Tabled(expert), seeds=[0])
    found = ceiling.returns(Tabled(novice), [cost], switch_cost)
    best = brute_force(softmax(novice, 1), softmax(expert, 1), noise, cost, switch_cost)
    assert found[0, 0] == pytest.approx(best, abs=1e-12)


def onward(_):
    return np.where(np.arange(7) == 2, 0.0, -np.inf)


def test_a_novice_that_only_walks_is_turned_once():
    # Two steps east, a turn, two steps south. Never asking earns 0.
    ceiling = Ceiling("MiniGrid-Empty-5x5-v0", PlannerExpert(), seeds=[0, 1])
    assert ceiling.states == 8 * 4
    reward = 1 - 0.9 * 5 / 100
    expected = np.array([[reward] * 2, [reward - 0.1] * 2, [0, 0]])
    assert ceiling.returns(onward, [0, 0.1, 1]) == pytest.approx(expected)
    # With a switch cost the expert takes all five steps if they are cheap, or else the turn.
    expected = [reward - 5 * 0.01, reward - 0.1 - 2 * 0.05]
    assert ceiling.returns(onward, [0.01, 0.1], 0.05)[:, 0] == pytest.approx(expected)


def test_a_novice_may_name_its_action():
    ceiling = Ceiling("MiniGrid-Empty-5x5-v0", PlannerExpert(), seeds=[0])
    assert ceiling.returns(lambda _: Proposal(2, 0.5), [0.1]) == ceiling.returns(onward, [0.1])


def taxi_expert(state):
    return state % 6


def play(rule, env, novice, expert, seed, cost, switch_cost, generator):
    observation, _ = env.reset(seed=seed)
    total, asked = 0.0, False
    for step in itertools.count():
        chances = softmax(novice(observation))
        proposal = int(np.searchsorted(chances.cumsum(), generator.random()))
        asks = rule.asks(env, step, proposal, asked)
        total -= cost * asks + switch_cost * (step > 0 and asks != asked)
        observation, reward, *ended, _ = env.step(expert(observation, env) if asks else proposal)
        total, asked = total + reward, asks
        if any(ended):
            return total


@pytest.mark.parametrize(
    ("name", "noise", "switch_cost"), [("DoorKey-5x5", 0.2, 0.0), ("LavaGapS5", 0.1, 0.03)]
)
def test_its_own_rule_earns_it_and_thresholds_do_not(name, noise, switch_cost):
    def make():
        return RandomActionNoise(make_env(f"MiniGrid-{name}-v0"), noise)

    seeds, cost, planner = range(150), 0.04, PlannerExpert()
    ceiling = Ceiling(make, planner, seeds=seeds)
    expected = ceiling.returns(grid_novice, [cost], switch_cost)[0]
    rule, env, generator = (
        ceiling.rule(grid_novice, cost, switch_cost),
        make(),
        np.random.default_rng(0),
    )
    earned = [
        play(rule, env, grid_novice, planner.act, seed, cost, switch_cost, generator)
        for seed in seeds
    ]
    errors = earned - expected
    assert abs(errors.mean()) < 3 * errors.std() / np.sqrt(len(seeds)) < 0.06
    for other in (HelpRule.always(), HelpRule("max_prob", 0.6)):
        played = evaluate(
            make, grid_novice, planner, other, seeds=seeds[:40], cost=cost, switch_cost=switch_cost
        )
        assert played.mean_return < expected[:40].mean()


@pytest.mark.parametrize("name", ["DoorKey-5x5", "MultiRoom-N2-S4", "Unlock", "KeyCorridorS3R1"])
def test_with_a_greedy_novice_its_rule_earns_it_on_every_level(name):
    def make():
        return ImgObsWrapper(gym.make(f"MiniGrid-{name}-v0", max_steps=30))

    def greedy(observation):
        logits = grid_novice(observation)
        return np.where(logits == logits.max(), 0.0, -np.inf)

    seeds, planner = range(1 if name == "Unlock" else 6), PlannerExpert()
    ceiling = Ceiling(make, planner, seeds=seeds)
    rule, generator = ceiling.rule(greedy, 0.02, 0.01), np.random.default_rng(0)
    earned = [play(rule, make(), greedy, planner.act, s, 0.02, 0.01, generator) for s in seeds]
    found = ceiling.returns(grid_novice, [0.02], 0.01, deterministic=True)[0]
    assert found == pytest.approx(earned, abs=1e-6)
    assert min(earned) > 0


def test_at_a_prohibitive_cost_it_is_the_novice_alone_from_each_start():
    make = partial(gym.make, "Taxi", max_episode_steps=12)
    novice = Tabled(np.random.default_rng(0).normal(size=(500, 6)))
    found = Ceiling(make, taxi_expert, seeds=range(20)).returns(novice, [1e6], deterministic=True)
    rule = HelpRule.never().replace(deterministic=True)
    alone = evaluate(make, novice, taxi_expert, rule, seeds=range(20)).returns
    assert len(set(alone)) > 1
    assert found[0] == pytest.approx(alone)


def test_levels_that_share_states_list_them_once():
    few, many = (
        Ceiling("MiniGrid-DoorKey-5x5-v0", PlannerExpert(), seeds=range(n)) for n in (8, 64)
    )
    assert few.states == many.states


class Remembering(PlannerExpert):
    def observe(self, observation, action):
        pass


class Hurried:
    def act(self, observation, env):
        return int(env.unwrapped.step_count > 10)


class Reading:
    """Goes right, except where a test of the env holds."""

    def __init__(self, test):
        self.test = test

    def act(self, observation, env):
        return DOWN if self.test(env.unwrapped, env.get_wrapper_attr("_elapsed_steps")) else RIGHT


def lake():
    return gym.make("FrozenLake-v1", is_slippery=False, max_episode_steps=100)


def slipping(chance):
    generator = np.random.default_rng(0)
    return lambda _: int(generator.random() < chance)


def priced_at_random():
    draw = slipping(0.5)
    return lambda cell: Answer(0, draw(cell))


def empty():
    return gym.make("MiniGrid-Empty-5x5-v0")


def blurred():
    generator = np.random.default_rng(0)
    env = ImgObsWrapper(FullyObsWrapper(empty()))
    return gym.wrappers.TransformObservation(env, lambda o: o + generator.random(), None)


@pytest.mark.parametrize(
    ("env", "expert", "options", "reason"),
    [
        ("CartPole-v1", taxi_expert, {}, "CartPole-v1: it is neither"),
        ("CliffWalking", taxi_expert, {}, "no time limit"),
        pytest.param(
            partial(gym.make, "Taxi", fickle_passenger=True),
            taxi_expert,
            {},
            "fickle",
            marks=pytest.mark.skipif(
                gym.__version__.startswith("1.1."), reason="Gymnasium 1.1 has no fickle passenger."
            ),
        ),
        ("MiniGrid-Dynamic-Obstacles-5x5-v0", PlannerExpert(), {}, "more than the grid"),
        ("BabyAI-GoToRedBall-v0", Hurried(), {}, "more than the grid"),
        (lambda: gym.wrappers.ClipReward(empty(), 0, 0.5), PlannerExpert(), {}, "ClipReward"),
        (blurred, PlannerExpert(), {}, "observation is random"),
        (empty, Remembering(), {}, "expert has memory"),
        (empty, Hurried(), {}, "expert's action is random, or depends"),
        (lake, Reading(lambda env, step: env.s == 14 and step == 37), {}, "step number"),
        (lake, Reading(lambda env, step: env.lastaction == UP), {}, "more than the state"),
        (lake, slipping(0.02), {}, "expert's action is random"),
        (lake, priced_at_random(), {}, "is random"),
        (empty, PlannerExpert(), {"max_states": 31}, "a level has more than 31 states"),
        (empty, PlannerExpert(), {"max_total_states": 31}, "levels have more than 31 states"),
    ],
)
def test_what_would_not_be_exact_is_refused(env, expert, options, reason):
    with pytest.raises(NoCeilingError, match=reason):
        Ceiling(env, expert, seeds=[0], **options)


def test_a_novice_with_memory_is_refused():
    novice = Tabled(np.zeros((4, 4)))
    novice.has_memory = True
    with pytest.raises(NoCeilingError, match="novice has memory"):
        Ceiling(pond, lambda _: RIGHT, seeds=[0]).returns(novice, [0.1])


def test_a_novice_that_draws_its_own_action_is_refused():
    draw = slipping(0.5)
    with pytest.raises(NoCeilingError, match="novice draws random numbers"):
        Ceiling(pond, lambda _: RIGHT, seeds=[0]).returns(lambda o: Proposal(draw(o), 1), [0.1])


def round_the_holes(cell):
    return {2: DOWN, 6: DOWN, 10: DOWN}.get(cell, RIGHT)


async def service(cell):
    await asyncio.sleep(0)
    return round_the_holes(cell)


class Batched:
    max_batch_size = 2

    async def act_batch(self, cells, envs):
        return [round_the_holes(cell) for cell in cells]


class Punctual:
    """Reads the clock, which never changes its answer."""

    def act(self, cell, env):
        return round_the_holes(cell) if env.get_wrapper_attr("_elapsed_steps") >= 0 else UP


@pytest.mark.parametrize(
    ("expert", "paid"),
    [
        (round_the_holes, 3 * 0.1),
        (service, 3 * 0.1),
        (Batched(), 3 * 0.1),
        (Punctual(), 3 * 0.1),
        (CachedExpert(service), 3 * 0.1),
        (lambda cell: Answer(round_the_holes(cell), cell / 1000), 0.002 + 0.006 + 0.010),
        (lambda cell: Answer(round_the_holes(cell), 0 if cell == 6 else None), 2 * 0.1),
        (lambda cell: DOWN if round_the_holes(cell) == DOWN else None, 3 * 0.1),
        (lambda cell: Answer(None, 0) if cell == 10 else round_the_holes(cell), 1),
    ],
)
def test_it_is_exact_for_every_kind_of_reply(expert, paid):
    # The novice only goes right, so it needs the expert in cells 2, 6 and 10, or earns nothing.
    found = Ceiling(lake, expert, seeds=[0]).returns(lambda _: Proposal(RIGHT, 1), [0.1])
    assert found[0, 0] == pytest.approx(1 - paid)
