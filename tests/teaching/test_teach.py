import json

import gymnasium as gym
import numpy as np
import pytest
from command_line import run
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from quizzes import PLANE, Quiz, Teacher, cards, half_hidden, point, sides, stubborn

from coordination import Apprentice, HelpRule, Journal, evaluate, teach
from coordination.teaching import dagger

SEEDS = range(1000)


def deployed(make_env, taught, cost):
    team = make_env, taught.novice, Teacher(), taught.rule
    return evaluate(*team, cost=cost, seeds=range(1000, 1040))


@pytest.fixture(scope="module")
def hidden():
    team = half_hidden, stubborn, Teacher()
    return teach(*team, cost=0.2, max_expert_calls=100_000, seeds=range(2000, 20_000))


def test_an_observation_that_never_changes_does_not_spend_all_calls_at_once():
    def make():
        return Quiz(spaces.Discrete(2), spaces.Discrete(3), lambda rng: (0, rng.integers(3)), 100)

    taught = teach(make, None, Teacher(), max_expert_calls=1500, seeds=range(200))
    # Asking at every step, as a loop guard would, the calls last for 15 episodes.
    assert len(set(taught.episodes.episode[taught.episodes.answered])) > 22


def test_a_few_lucky_episodes_under_a_limit_on_steps_do_not_pass_for_the_experts_level():
    class Lucky(Quiz):
        """Of the held-out seeds from 75 on, only the first ten are like those that it learns on."""

        def reset(self, *, seed=None, options=None):
            self.pose = lambda rng: (point(rng), int((seed or 0) < 85))
            return super().reset(seed=seed)

    def make():
        return Lucky(PLANE, spaces.Discrete(2), None, 20)

    taught = teach(
        make, None, Teacher(), seeds=range(100), max_expert_calls=600, max_env_steps=1500
    )
    assert "as well alone" not in taught.stopped


def test_it_stops_when_the_apprentice_matches_the_expert():
    teacher = Teacher()
    taught = teach(cards, stubborn, teacher, cost=0.2, max_expert_calls=2000, seeds=SEEDS)
    assert taught.expert_calls == teacher.calls < 400
    assert "as well alone as the expert" in taught.explanation
    assert taught.curve[0].mean_return < 5 and taught.curve[-1].mean_return == 10
    assert not taught.novice.learns and deployed(cards, taught, 0.2).mean_return > 9.9


def test_it_goes_on_asking_where_the_expert_sees_more_and_stops_paying_for_lessons(hidden):
    # Over 40 seeds it takes 1,000 to 1,600 calls.
    assert hidden.expert_calls < 2500 and "may see more than the novice" in hidden.stopped
    # Alone it earns 8.33 at best, always asking 8, and asking for the hidden card 9.5.
    assert deployed(half_hidden, hidden, 0.2).mean_return > 9.2
    assert hidden.test.mean_return == pytest.approx(9.5, abs=0.4)


def test_one_teaching_serves_other_prices(hidden):
    dear = hidden.at_cost(2.0)
    assert deployed(half_hidden, dear, 2.0).requests.sum() == 0
    assert deployed(half_hidden, hidden.at_cost(0), 0).mean_return > 9.8
    assert dear.expert_calls == hidden.expert_calls


def test_its_figures_are_from_episodes_that_it_has_not_learned_from():
    def make_env():
        """Every answer can be learned by heart, and none says anything of another."""
        return Quiz(PLANE, spaces.Discrete(2), lambda rng: (point(rng), int(rng.integers(2))))

    taught = teach(make_env, None, Teacher(), cost=5, max_expert_calls=300, seeds=range(120))
    learned = taught.episodes.seeds[:3]
    by_heart = evaluate(make_env, taught.novice, Teacher(), HelpRule.never(), seeds=learned)
    assert by_heart.mean_return > 9
    assert all(abs(each.mean_return - 5) < 1.5 for each in [*taught.curve, taught.test])


def test_it_keeps_a_novice_that_is_better_than_the_expert():
    def good(card):
        return 20 * np.eye(3)[card % 3]

    taught = teach(cards, good, lambda card: 0, cost=0.1, max_expert_calls=500, seeds=SEEDS)
    assert taught.novice.trust == 0 and taught.rule == HelpRule.never()
    assert "did better without the lessons" in taught.explanation


def test_the_scale_of_the_rewards_changes_nothing():
    def taught_at(scale):
        def make_env():
            return gym.wrappers.TransformReward(half_hidden(), lambda reward: scale * reward)

        options = {"cost": 0.25 * scale, "max_expert_calls": 60, "seeds": range(24)}
        taught = teach(make_env, stubborn, Teacher(), **options)
        return taught.stopped, taught.rule, taught.episodes.asked.tolist()

    assert taught_at(2.0**-700) == taught_at(1.0) == taught_at(2.0**700)


@settings(max_examples=4)
@given(st.integers(1, 60), st.integers(2, 12), st.sampled_from([teach, dagger]))
def test_the_cap_holds(cap, seeds, method):
    teacher = Teacher()
    taught = method(sides, stubborn, teacher, max_expert_calls=cap, seeds=range(seeds))
    assert 0 < teacher.calls == taught.expert_calls <= cap and taught.explanation


@pytest.mark.parametrize("error", [KeyboardInterrupt, ConnectionError])
def test_paid_answers_survive_and_teaching_goes_on_from_them(error, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(error) as caught:
        teach(sides, stubborn, Teacher(47, error()), max_expert_calls=1000, seeds=SEEDS)
    (path,) = tmp_path.glob("*.journal")
    assert str(path) in caught.value.__notes__[-1]
    paid = caught.value.episodes
    assert paid.answered.sum() == len(Journal(path).entries()) == 47
    right = 2 * (paid.observations[:, 0] > 0)
    np.testing.assert_array_equal(paid.actions[paid.answered], right[paid.answered])

    taught = teach(sides, stubborn, Teacher(), max_expert_calls=10, seeds=SEEDS, episodes=paid)
    assert taught.novice.answers > 47 and taught.curve[-1].mean_return > 8.5
    assert len(set(taught.episodes.seeds[: len(paid.seeds) + 1])) == len(paid.seeds) + 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_expert_calls": 0}, "max_expert_calls must"),
        ({"cost": -1}, "cost must"),
        ({"switch_cost": np.nan}, "switch_cost must"),
        ({"seeds": [3, 3]}, "Give more"),
        ({"success_return": "high"}, "success_return must"),
        ({"episodes": "paid.episodes"}, "Episodes.load"),
        ({"worker": 2}, "Did you mean 'workers'"),
        ({"novice": "model.zip"}, "load_model"),
        ({"novice": lambda observation: np.zeros(5)}, "needs length 3"),
        ({"make_env": lambda: Quiz(PLANE, spaces.Text(3), None)}, "cannot learn actions"),
    ],
)
def test_every_argument_is_checked_before_the_first_call(arguments, message):
    teacher = Teacher()
    good = {"make_env": sides, "novice": stubborn, "max_expert_calls": 50, "seeds": SEEDS}
    with pytest.raises((ValueError, TypeError), match=message):
        teach(expert=teacher, **good | arguments)
    assert teacher.calls == 0


def test_the_command_saves_a_team(tmp_path, capsys):
    team = "quizzes:cards", "--novice", "quizzes:stubborn"
    command = "teach", *team, "--out", tmp_path, "--cost", 0.2, "--seeds", "0:60", "--json"
    _, out, errors = run(capsys, *command, "--expert", "quizzes:Teacher")
    assert json.loads(out)["curve"][-1]["mean_return"] == 10 and "Expert calls" in errors
    assert (tmp_path / "learning-curve.png").read_bytes().startswith(b"\x89PNG")
    files = "--apprentice", tmp_path / "taught.apprentice", "--rule", tmp_path / "taught.rule"
    tested = "evaluate", *team, *files, "--expert", "quizzes:Teacher", "--seeds", "100:110"
    result = json.loads(run(capsys, *tested, "--json")[1])
    assert result["mean_return"] == 10 and result["help_rate"] == 0


def test_dagger_learns_from_a_label_at_every_step():
    class Uneven(Quiz):
        def reset(self, *, seed=None, options=None):
            self.length = 1 + seed % 7
            return super().reset(seed=seed)

    def make_env():
        return Uneven(PLANE, spaces.Discrete(3), sides().pose)

    taught = dagger(make_env, stubborn, Teacher(), max_expert_calls=150, seeds=SEEDS)
    assert taught.novice.answers == 150 and taught.rule == HelpRule.never()
    assert isinstance(taught.novice, Apprentice) and deployed(sides, taught, 0).mean_return > 9.3
