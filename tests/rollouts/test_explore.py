import gymnasium as gym
import numpy as np
import pytest
from scipy import stats
from toys import Corridor, Script, echo, go_right, pole_novice, walker

from coordination import calibrate, evaluate, explore, fit_score


def test_the_pool_is_every_visited_state_in_order():
    pool = explore("CartPole-v1", pole_novice, seeds=[4, 2, 9], batch_size=2)
    expected = []
    for index, seed in enumerate([4, 2, 9]):
        env = gym.make("CartPole-v1")
        observation, _ = env.reset(seed=seed)
        for action in pool.actions[pool.episodes == index]:
            expected.append(observation)
            observation, _, terminated, truncated, _ = env.step(action)
        assert terminated or truncated
    np.testing.assert_array_equal(pool.observations, expected)
    np.testing.assert_array_equal(pool.logits, [pole_novice(each) for each in expected])
    assert len(pool) == pool.lengths.sum() and pool.features is None


def test_a_cap_keeps_a_uniform_sample_whatever_the_batch_size():
    def capped(**options):
        return explore(lambda: Script(range(100)), echo, seeds=range(60), max_states=900, **options)

    pool = capped()
    assert len(pool) == 900
    np.testing.assert_array_equal(pool.observations[:, 0], pool.steps)
    np.testing.assert_array_equal(capped(batch_size=7).steps, pool.steps)
    assert stats.chisquare(np.bincount(pool.steps // 10)).pvalue > 0.01
    assert stats.chisquare(np.bincount(pool.episodes // 6)).pvalue > 0.01


def test_observations_can_be_left_out():
    pool = explore(Corridor, walker, seeds=range(5), keep_observations=False)
    assert pool.observations is None and len(pool.logits) == len(pool)
    with pytest.raises(ValueError, match="keep_observations=True"):
        fit_score("knn:observation", pool)


def test_exploration_temperature_changes_the_actions_and_not_the_logits():
    pool = explore(lambda: Script([0] * 3000), lambda _: [0, 4], seeds=[0], temperature=4)
    assert pool.actions.mean() == pytest.approx(1 / (1 + np.exp(-1)), abs=0.02)
    assert (pool.logits == [0, 4]).all()


@pytest.mark.filterwarnings("ignore::coordination.CalibrationWarning")
@pytest.mark.parametrize("greedy", [None, True])
def test_the_mode_is_recorded_and_kept_through_to_the_test(greedy):
    pool = explore(Corridor, walker, seeds=range(30), deterministic=greedy)
    tuned = calibrate(pool, Corridor, walker, go_right, score="margin", cost=9, seeds=range(30))
    result = evaluate(Corridor, walker, go_right, tuned.rule, seeds=range(30))
    assert pool.deterministic is tuned.rule.deterministic is bool(greedy)
    np.testing.assert_array_equal(result.returns, pool.returns)
    # The greedy walker turns back at position 3 for ever.
    assert (result.lengths[result.successes].max() == 3) == bool(greedy)
