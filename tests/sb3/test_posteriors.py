"""Ensembles, MC dropout and the Laplace approximation."""

from functools import cache

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_toys import (
    Drift,
    assert_wrapper_plays,
    drift,
    drift_model,
    middle_rule,
    new_model,
    opinionated,
    play,
)
from scipy.special import expit, softmax

from coordination import HelpRequestWrapper, HelpRule, calibrate, evaluate, explore, scores
from coordination.policies import Context, Ensemble, Laplace, MCDropout, load_model, with_dropout
from coordination.policies._adapt import as_policy
from coordination.training import train_ensemble, train_novice

ON_CHOICES = ("predictive_entropy", "expected_entropy", "mutual_information")
TINY = {"envs": 1, "policy_kwargs": {"net_arch": [16]}}
TINY_PPO = TINY | {"n_steps": 32, "batch_size": 32, "n_epochs": 1}
pytestmark = pytest.mark.filterwarnings("ignore:The chosen rule is no better")
close = np.testing.assert_allclose


@cache
def posterior(kind, algorithm, actions):
    if kind == "ensemble":
        return Ensemble([drift_model(algorithm, actions, seed=seed) for seed in (0, 2, 3)])
    if kind == "dropout":
        network = {"activation_fn": with_dropout(0.3)}
        return MCDropout(opinionated(new_model(algorithm, Drift(actions), network=network)))
    model = drift_model(algorithm, actions)
    return Laplace(model, explore(drift(actions), model, seeds=range(8)))


def predicted(novice, observations, env=None):
    context = Context(states=[None] * len(observations), wants_samples=True)
    return as_policy(novice, env or Drift()).predict_batch(np.float32(observations), context)


@pytest.mark.parametrize("kind", ["ensemble", "dropout", "laplace"])
@pytest.mark.parametrize(
    ("algorithm", "actions", "score"),
    [
        *(("PPO", "discrete", score) for score in ON_CHOICES),
        ("RecurrentPPO", "multi", "mutual_information"),
        ("MaskablePPO", "binary", "mutual_information"),
        ("QRDQN", "discrete", "predictive_entropy"),
        ("SAC", "box", "action_variance"),
        ("TD3", "box", "action_variance"),
    ],
)
def test_by_name_through_calibrate_a_file_and_a_wrapper(kind, algorithm, actions, score, tmp_path):
    team = drift(actions), posterior(kind, algorithm, actions), drift_model("PPO", actions, seed=1)
    pool = explore(*team[:2], seeds=range(6))
    tuned = calibrate(pool, *team, score=score, seeds=range(4), percentiles=(25, 50, 75))
    middle_rule(tuned).save(tmp_path / "saved.rule")
    rule = HelpRule.load(tmp_path / "saved.rule")
    result = evaluate(*team, rule, seeds=range(4))
    assert rule.score == score and 0 < result.help_rate < 1
    assert_wrapper_plays(result, *team, rule)
    torch.manual_seed(123)
    backwards = evaluate(*team, rule, seeds=[3, 2, 1, 0], batch_size=3, shortcuts=False)
    assert backwards.returns[::-1].tolist() == result.returns.tolist()


@pytest.mark.parametrize("actions", ["discrete", "binary"])
def test_an_ensemble_acts_on_its_members_mean_distribution(actions):
    ensemble, env = posterior("ensemble", "PPO", actions), Drift(actions)
    observations = np.random.default_rng(0).normal(size=(5, 4))
    members = np.stack([predicted(m, observations, env).logits for m in ensemble.members], axis=1)
    prediction = predicted(ensemble, observations, env)
    probabilities = expit if actions == "binary" else lambda z: softmax(z, axis=-1)
    close(prediction.samples, members)
    close(probabilities(prediction.logits), probabilities(members).mean(axis=1), atol=1e-6)
    close(
        predicted(Ensemble(ensemble.members, act="first"), observations, env).logits, members[:, 0]
    )


def test_action_variance_is_that_of_the_members_own_actions():
    ensemble = posterior("ensemble", "TD3", "box")
    env = HelpRequestWrapper(Drift("box"), ensemble, ensemble, HelpRule("action_variance", -0.1))
    for step in play(env, 0):
        actions = [member.predict(step["observation"])[0] for member in ensemble.members]
        assert step["confidence"] == pytest.approx(-np.var(actions, axis=0).sum(), abs=1e-5)


def test_mc_dropout_is_distributed_as_torchs_own_dropout():
    model = posterior("dropout", "PPO", "discrete").members[0]
    prediction = predicted(MCDropout(model, samples=4000), np.ones((1, 4)))
    close(prediction.logits, predicted(model, np.ones((1, 4))).logits)
    torch.manual_seed(0)
    model.policy.set_training_mode(True)
    with torch.no_grad():
        theirs = model.policy.action_net(model.policy.mlp_extractor(torch.ones(4000, 4))[0]).numpy()
    close(prediction.samples[0].mean(axis=0), theirs.mean(axis=0), atol=0.03)
    close(prediction.samples[0].std(axis=0), theirs.std(axis=0), rtol=0.06)


@pytest.mark.parametrize(("algorithm", "activation"), [("PPO", "Tanh"), ("DQN", "ReLU")])
def test_a_novice_trained_with_dropout_keeps_it_in_its_file(algorithm, activation, tmp_path):
    settings = TINY_PPO if algorithm == "PPO" else TINY | {"buffer_size": 10}
    train_novice(Drift, steps=1, algorithm=algorithm, dropout=0.2, **settings).save(tmp_path / "m")
    model = load_model(tmp_path / "m")
    assert activation in {type(module).__name__ for module in model.policy.modules()}
    assert predicted(MCDropout(model), np.ones((1, 4))).samples.std(axis=1).min() > 0


@pytest.mark.parametrize("actions", ["discrete", "binary", "box"])
def test_laplace_has_the_covariance_of_the_closed_form(actions):
    model, env = drift_model("PPO", actions), Drift(actions)
    pool = explore(drift(actions), model, seeds=[*range(8), 0, 0])
    distinct = pool.episodes < 8
    inputs = np.c_[pool.features[distinct], np.ones(distinct.sum())]
    if actions == "box":
        hessian = np.diag(np.exp(-2 * model.policy.log_std.detach().numpy()))
    else:
        loss = {"discrete": lambda z: z.logsumexp(0), "binary": lambda z: z.exp().log1p().sum()}
        rows = torch.as_tensor(pool.logits[distinct])
        hessian = np.mean([torch.autograd.functional.hessian(loss[actions], z) for z in rows], 0)
    precision = np.kron(hessian, inputs.T @ inputs) + 2.0 * np.eye(len(hessian) * inputs.shape[1])

    laplace = Laplace(model, pool, samples=20_000, prior_precision=2.0)
    prediction = predicted(laplace, [[2, -1, 0, 1]], env)
    jacobian = np.kron(np.eye(len(hessian)), np.r_[prediction.features[0], 1])
    expected = jacobian @ np.linalg.solve(precision, jacobian.T)
    centre = prediction.mean if actions == "box" else prediction.logits
    close(np.cov(prediction.samples[0].T), expected, atol=0.03 * expected.max())
    close(prediction.samples[0].mean(axis=0), centre[0], atol=0.03 * expected.max() ** 0.5)


def test_laplace_calibrates_on_the_pool_that_it_was_fitted_on():
    model, laplace = drift_model(), posterior("laplace", "PPO", "discrete")
    thresholds = []
    for explorer in (model, laplace):
        pool = explore(Drift, explorer, seeds=range(8))
        tuned = calibrate(pool, Drift, laplace, model, score="mutual_information", seeds=[0])
        thresholds.append([candidate.threshold for candidate in tuned.candidates])
    assert thresholds[0] == thresholds[1]


@pytest.mark.parametrize("algorithm", ["PPO", "TD3"])
def test_pendulum_calibrates_with_knn_and_with_an_ensemble(algorithm):
    def make_env():
        return gym.make("Pendulum-v1", max_episode_steps=20)

    def brake(observation):
        return np.clip(-observation[2:], -2, 2)

    settings = TINY_PPO if algorithm == "PPO" else TINY | {"learning_starts": 28, "buffer_size": 32}
    ensemble = train_ensemble(make_env, members=2, steps=32, algorithm=algorithm, **settings)
    for novice, score in ((ensemble.members[0], "knn"), (ensemble, "action_variance")):
        pool = explore(make_env, novice, seeds=range(6))
        tuned = calibrate(pool, make_env, novice, brake, score=score, cost=0.1, seeds=range(6, 10))
        result = evaluate(make_env, novice, brake, tuned.rule, cost=0.1, seeds=range(6, 10))
        assert result.mean_return == max(each.mean_return for each in tuned.candidates)
        assert middle_rule(tuned).score == score


def linear(weights, dropout=0.0):
    layer = torch.nn.Linear(4, len(weights), bias=False)
    layer.weight.data = torch.tensor(weights, dtype=torch.float32)
    return torch.nn.Sequential(torch.nn.Dropout(dropout), layer)


class OnALine(Drift):
    """Only the first entry varies, about -2 or 2."""

    def observe(self):
        return np.float32([np.copysign(2, self.point[0]) + 0.1 * self.point[1], 0, 0, 0])


@pytest.mark.parametrize("kind", ["ensemble", "dropout", "laplace"])
@pytest.mark.parametrize("actions", ["discrete", "box"])
def test_confidence_falls_along_a_direction_that_the_data_never_took(kind, actions):
    """The data pins the first weight alone, so the samples must part ways along the others."""
    signs = np.array([1, -1, 0][: 2 if actions == "box" else 3])[:, None]
    if kind == "ensemble":
        novice = Ensemble([linear(signs * [2, free, 0, 0]) for free in (-1, 1)])
    elif kind == "dropout":
        novice = MCDropout(linear(signs * [2, 1, -1, 0], dropout=0.1), samples=200)
    else:
        model = linear(signs * [2, 0, 0, 0])
        novice = Laplace(model, explore(lambda: OnALine(actions), model, seeds=range(100)))
    near = np.array([[2, 0, 0, 0], [-2, 0, 0, 0]])
    far = near + np.array([0, 30, 30, 0])
    samples = [predicted(novice, each, OnALine(actions)).samples for each in (near, far)]
    names = (
        ["action_variance"] if actions == "box" else ["mutual_information", "predictive_entropy"]
    )
    for name in names:
        on_data, away = (getattr(scores, name)(each).mean() for each in samples)
        assert away < on_data - 0.1, name
    if actions == "discrete":
        # Far away each sample is surer of itself, though of different actions.
        assert (
            scores.expected_entropy(samples[1]).mean() > scores.expected_entropy(samples[0]).mean()
        )


def test_expected_entropy_falls_where_every_member_loses_its_evidence():
    ensemble = Ensemble([linear([[w, 0, 0, 0], [-w, 0, 0, 0], [0, 0, 0, 0]]) for w in (2, 3)])
    near, far = scores.expected_entropy(predicted(ensemble, [[2, 0, 0, 0], [0, 30, 0, 0]]).samples)
    assert near > -0.1 and far == pytest.approx(-np.log(3))


def test_what_has_no_posterior_is_refused():
    model = drift_model()
    with pytest.raises(ValueError, match="no dropout layer"):
        MCDropout(model)
    with pytest.raises(ValueError, match="two or more"):
        Ensemble([model])
    with pytest.raises(ValueError, match="Ensemble"):
        evaluate(Drift, model, model, HelpRule("mutual_information", 0.0), seeds=[0])
    with pytest.raises(ValueError, match="needs the novice's features"):
        Laplace(model, explore(Drift, lambda _: [0, 0, 0], seeds=[0]))
    with pytest.raises(ValueError, match="squash"):
        mixed = Ensemble([drift_model("PPO", "box"), drift_model("SAC", "box")])
        explore(drift("box"), mixed, seeds=[0])
