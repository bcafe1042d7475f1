import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from toys import Corridor, Script, echo, go_right, play, pole_novice, walker

from coordination import HelpRequestWrapper, HelpRule, RunawayWarning, evaluate, explore


@pytest.mark.parametrize(
    "env_id", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1"], ids=["box", "continuous", "discrete"]
)
def test_one_seed_one_episode(env_id):
    novice, expert = (PPO("MlpPolicy", env_id, seed=seed) for seed in (0, 1))
    rule = HelpRule("random", 0.3, hand_over_after=6)
    seeds = [5, 2**40, 0, 17, 3, 5, 9]

    def run(seeds, **options):
        np.random.seed(len(options))  # noqa: NPY002
        result = evaluate(env_id, novice, expert, rule, seeds=seeds, **options)
        return list(zip(result.env_returns, result.requests, result.lengths, strict=True))

    expected = run(seeds)
    assert len(set(expected)) > 2
    assert run(seeds, batch_size=1) == run(seeds, batch_size=3, shortcuts=False) == expected
    assert run(seeds[::-2]) == expected[::-2]
    env = HelpRequestWrapper(gym.make(env_id), novice, expert, rule)
    episodes = [play(env, seed) for seed in seeds]
    assert [(e[-1]["env_return"], e[-1]["help_requests"], len(e)) for e in episodes] == expected


def test_workers_change_nothing_even_for_an_env_registered_here():
    gym.register("OnlyHere-v0", lambda: gym.make("CartPole-v1").unwrapped, max_episode_steps=30)
    novice = PPO("MlpPolicy", "CartPole-v1", n_steps=64, n_epochs=1, seed=0).learn(64)
    arguments = "OnlyHere-v0", novice, lambda _: 0, HelpRule("random", 0.3)
    one, two = (evaluate(*arguments, cost=0.1, seeds=range(21), workers=n) for n in (1, 2))
    np.testing.assert_array_equal(one.returns, two.returns)
    pair = "OnlyHere-v0", pole_novice  # These workers need not import torch again.
    one, two = (explore(*pair, seeds=range(21), max_states=50, workers=n) for n in (1, 2))
    np.testing.assert_array_equal(one.logits, two.logits)


def test_every_seed_is_finished_and_counted_once():
    lengths = []
    for seed in range(7):
        env = Corridor(3, 400, limit=500)
        env.reset(seed=seed)
        lengths.append(env.length)
    result = evaluate(
        lambda: Corridor(3, 400, limit=500),
        *(walker, go_right, HelpRule.always()),
        cost=0.001,
        seeds=range(7),
        batch_size=3,
    )
    assert max(lengths) > 256
    assert result.lengths.tolist() == result.requests.tolist() == lengths
    np.testing.assert_allclose(result.returns, 1 - 0.001 * np.array(lengths))
    assert (result.help_rate, result.success_rate) == (1, 1)


def test_one_request_does_not_give_the_whole_batch_the_expert():
    rule = HelpRule("random", 0.5, budget=1)
    result = evaluate(
        lambda: Corridor(1, 1, limit=1), lambda _: [0, -np.inf], go_right, rule, seeds=range(40)
    )
    assert 0 < result.requests.sum() < 40
    np.testing.assert_array_equal(result.returns, result.requests)


def test_tuple_observations_reach_functions_as_the_env_gave_them():
    def novice(observation):
        assert type(observation) is tuple and type(observation[0]) is int
        return [observation[0] - 17.0, 0.0]

    pool = explore("Blackjack-v1", novice, seeds=range(20))
    np.testing.assert_array_equal(pool.logits[:, 0], pool.observations[0] - 17)
    result = evaluate("Blackjack-v1", novice, lambda _: 0, HelpRule.never(), seeds=range(20))
    np.testing.assert_array_equal(result.returns, pool.returns)


def test_runaway_requests_are_reported_and_a_guard_stops_them(recwarn):
    def undoing(position):
        return [5.0, -5.0] if position == 4 else [0.0, 0.0]

    arguments = lambda: Corridor(8, 8, limit=200), undoing, go_right
    with pytest.warns(RunawayWarning, match="hand_over_after"):
        evaluate(*arguments, HelpRule("margin", 0.5), seeds=range(4))
    guarded = evaluate(*arguments, HelpRule("margin", 0.5, hand_over_after=2), seeds=range(4))
    assert guarded.success_rate == 1 and not recwarn


def test_draws_from_a_global_generator_are_reported():
    model = PPO("MlpPolicy", Corridor())
    for expert in (lambda _: np.random.randint(2), lambda o: model.predict(o)[0]):  # noqa: NPY002
        with pytest.warns(RuntimeWarning, match="global random generator"):
            evaluate(Corridor, walker, expert, HelpRule.always(), seeds=[0, 1])


def test_an_endless_env_hits_a_stated_limit():
    endless = lambda: Corridor(limit=10**9), lambda _: [0, -np.inf], go_right, HelpRule.never()
    with pytest.raises(RuntimeError, match=r"seed 4 has not ended after 50 steps.*max_steps"):
        evaluate(*endless, seeds=[4], max_steps=50)
    with pytest.raises(RuntimeError, match="after 10000 steps"):
        evaluate(*endless, seeds=[4])


SHARED = Corridor()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seeds": []}, "No seeds"),
        ({"seeds": 10}, r"range\(256\)"),
        ({"seeds": [-1]}, "Each seed"),
        ({"cost": -1}, "cost"),
        ({"cost": np.nan}, "cost"),
        ({"worker": 2}, "Did you mean 'workers'"),
        ({"batch_size": 0}, "batch_size"),
        ({"make_env": "Cartpole-v1"}, "Did you mean 'CartPole-v1'"),
        ({"make_env": SHARED}, "function without arguments"),
        ({"make_env": lambda: SHARED}, "same env twice"),
        ({"novice": "model.zip"}, "load_model"),
        ({"expert": None}, "expert is None"),
        ({"rule": "margin"}, "must be a HelpRule"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    good = {"make_env": Corridor, "novice": walker, "expert": go_right, "rule": HelpRule.never()}
    with pytest.raises((ValueError, TypeError), match=message):
        evaluate(**(good | {"seeds": range(3)} | changes))


def test_an_evaluation_shows_in_a_notebook():
    agents = lambda _: [0.0, 0.0], lambda _: 0
    result = evaluate("CartPole-v1", *agents, HelpRule.always(), cost=0.25, seeds=[4, 7])
    table = result.to_frame()
    assert table["seed"].tolist() == [4, 7]
    assert table["return"].tolist() == (0.75 * table["length"]).tolist()
    (points,) = result.plot().axes[1].lines
    assert points.get_xydata().tolist() == [[length, length] for length in table["length"]]
    assert f"<td>{table['return'].mean():.4g}</td>" in result._repr_html_()


def test_an_evaluation_says_when_requests_went_unanswered():
    def result(expert):
        return evaluate(lambda: Script([0, 1, 2]), echo, expert, HelpRule.always(), seeds=[0, 1])

    partly = result(lambda observation: 1 if observation[0] else None)
    assert "2 of 6 requests unanswered" in repr(partly)
    assert "2 of 6 requests unanswered" in partly._repr_html_()
    assert "unanswered" not in repr(result(go_right))
