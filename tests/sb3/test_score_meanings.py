"""What the scores read from an SB3 model."""

import itertools

import numpy as np
import pytest
import torch
from sb3_toys import Drift, drift, drift_model, new_model, opinionated, play
from scipy.special import logsumexp, softmax

from coordination import HelpRequestWrapper, HelpRule, calibrate, evaluate, explore
from coordination.policies import SB3Policy, with_dropout


def steps_of(model, actions, rule, seed=0):
    return play(HelpRequestWrapper(Drift(actions), model, model, rule), seed)


def raw_logits(model, observation):
    policy = model.policy
    with torch.no_grad():
        hidden = policy.mlp_extractor.policy_net(torch.as_tensor(observation))
        return policy.action_net(hidden).double().numpy()


def by_definition(z):
    p = np.sort(softmax(z))
    return {
        "max_logit": z.max(),
        "max_prob": p[-1],
        "margin": p[-1] - p[-2],
        "entropy": p @ np.log(p),
        "energy": logsumexp(z),
    }


@pytest.mark.parametrize("actions", ["discrete", "multi", "binary"])
@pytest.mark.parametrize("score", ["max_logit", "max_prob", "margin", "entropy", "energy"])
def test_logit_scores_are_those_of_all_combinations_of_raw_logits(actions, score):
    model = drift_model("PPO", actions)
    for step in steps_of(model, actions, HelpRule(score, 0.0)):
        z = raw_logits(model, step["observation"])
        choices = {"discrete": [z], "multi": np.split(z, [3, 5]), "binary": [[0, x] for x in z]}
        joint = np.array([sum(each) for each in itertools.product(*choices[actions])])
        assert step["confidence"] == pytest.approx(by_definition(joint)[score], abs=1e-5)


def test_features_are_the_actors_last_hidden_layer():
    model = drift_model()
    pool = explore(Drift, model, seeds=[0])
    hidden = model.policy.mlp_extractor.policy_net(torch.as_tensor(pool.observations))
    np.testing.assert_allclose(pool.features, hidden.detach(), atol=1e-6)


def test_a_temperature_sharpens_q_values():
    model = drift_model("DQN")
    for step in steps_of(model, "discrete", HelpRule("max_prob", 0.0, temperature=0.1)):
        q = model.q_net(torch.as_tensor(step["observation"][None])).detach().numpy()
        assert step["confidence"] == pytest.approx(softmax(q / 0.1).max(), abs=1e-5)


def test_dqn_is_greedy_whatever_its_exploration_rate_unless_told_to_sample():
    model = opinionated(new_model("DQN", Drift()))
    model.exploration_rate = 1.0
    pool = explore(Drift, model, seeds=range(10))
    assert pool.deterministic and (pool.actions == pool.logits.argmax(axis=1)).all()
    pool = explore(Drift, SB3Policy(model, deterministic=False), seeds=range(10))
    assert (pool.actions != pool.logits.argmax(axis=1)).any()


def test_masked_actions_have_no_probability_and_are_never_taken():
    pool = explore(Drift, drift_model("MaskablePPO"), seeds=range(20))
    assert (np.isneginf(pool.logits).sum(axis=1) == 1).all()
    assert np.isfinite(pool.logits[np.arange(len(pool)), pool.actions]).all()


def test_maskable_ppo_is_refused_without_masks():
    with pytest.raises(ValueError, match="no action_masks"):
        model = new_model("MaskablePPO", "CartPole-v1")
        evaluate("CartPole-v1", model, model, HelpRule.never(), seeds=[0])


def test_a_logits_index_is_shifted_to_the_spaces_start():
    pool = explore(drift("shifted"), drift_model(), seeds=range(10), deterministic=True)
    assert (pool.actions == pool.logits.argmax(axis=1) - 1).all()


def test_a_gaussian_actors_entropy_is_taken_before_squashing():
    model = drift_model("SAC", "box")
    for step in steps_of(model, "box", HelpRule("entropy", -9.0)):
        mean, log_std, _ = model.actor.get_action_dist_params(
            torch.as_tensor(step["observation"][None])
        )
        entropy = torch.distributions.Normal(mean, log_std.exp()).entropy().sum().item()
        assert step["confidence"] == pytest.approx(-entropy, abs=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "score", "message"),
    [
        ("PPO", "margin", "no meaning.*knn"),
        ("TD3", "entropy", "deterministic.*knn"),
        ("PPO", "entropy", "constant|same"),
    ],
)
def test_scores_without_meaning_on_a_box_are_refused(algorithm, score, message):
    model = drift_model(algorithm, "box")
    pool = explore(drift("box"), model, seeds=range(3))
    with pytest.raises(ValueError, match=message):
        calibrate(pool, drift("box"), model, model, score=score, seeds=[0])


def test_a_model_for_other_spaces_is_refused():
    with pytest.raises(ValueError, match="action space"):
        explore(drift("multi"), drift_model(), seeds=[0])
    with pytest.raises(ValueError, match="shape"):
        explore(drift(view="Cnn"), drift_model(), seeds=[0])
    with pytest.raises(ValueError, match="a Dict with the entry"):
        explore(Drift, drift_model(view="MultiInput"), seeds=[0])


def test_a_model_in_training_mode_predicts_without_dropout_and_keeps_its_mode():
    model = opinionated(new_model("PPO", Drift(), network={"activation_fn": with_dropout(0.5)}))
    model.policy.set_training_mode(True)
    pool = explore(Drift, model, seeds=[0])
    assert all(module.training for module in model.policy.modules())
    model.policy.set_training_mode(False)
    np.testing.assert_allclose(pool.logits, raw_logits(model, pool.observations), atol=1e-5)
