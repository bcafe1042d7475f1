"""Torch modules as novices: plain, scripted, compiled and CleanRL-style."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from sb3_toys import Drift, drift, drift_model, new_model, opinionated
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack
from torch import nn
from torch.distributions import Categorical, Normal

from coordination import Coordinator, HelpRule, explore
from coordination.policies import FixedBatch, Prediction, TorchPolicy

close = np.testing.assert_allclose
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def seeded_weights():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def mlp(*middle, outputs=3, width=64):
    return nn.Sequential(nn.Linear(4, width), *middle, nn.Tanh(), nn.Linear(width, outputs))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)

    def forward(self, x):
        return self.block(x.reshape(-1, 4, 16)).flatten(1)


class Products(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.lstm = nn.GRUCell(64, 64), nn.LSTM(64, 64)

    def forward(self, x):
        x = self.lstm(self.cell(x)[None])[0][0]
        return torch.einsum("bi,ij->bj", x, self.cell.weight_ih[:64])


FORMS = {
    "plain": lambda module: module,
    "scripted": torch.jit.script,
    "compiled": lambda module: torch.compile(module, backend="eager"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("middle", [Attention, Products, nn.Dropout, lambda: nn.BatchNorm1d(64)])
def test_a_module_acts_in_evaluation_mode_at_any_batch_size(middle, form):
    module = mlp(middle())
    reference, novice = copy.deepcopy(module).eval(), FORMS[form](module)
    alone, together = (explore(Drift, novice, seeds=range(8), batch_size=n) for n in (1, 8))
    assert alone.logits.tolist() == together.logits.tolist()
    observations = torch.as_tensor(alone.observations)
    close(alone.logits, reference(observations).detach(), atol=1e-5)
    close(alone.features, reference[:-1](observations).detach(), atol=1e-5)
    assert all(each.training for each in novice.modules())


def test_a_module_with_a_train_method_of_its_own_is_switched_through_it():
    class Noisy(nn.Linear):
        offset = 9.0

        def train(self, mode=True):
            self.offset = 9.0 * mode
            return super().train(mode)

        def forward(self, x):
            return super().forward(x) + self.offset

    module = nn.Sequential(Noisy(4, 3), nn.Dropout().eval())
    assert explore(Drift, module, seeds=[0]).logits.max() < 5
    assert module[0].offset == 9 and not module[1].training


def test_threads_share_a_module_that_is_in_training_mode():
    module = mlp(nn.BatchNorm1d(64))

    def features(start):
        return explore(
            Drift, module, seeds=range(start, start + 60), batch_size=2
        ).features.tolist()

    expected = [features(0), features(100)]
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(features, [0, 100])) == expected
    assert module[1].num_batches_tracked == 0


def test_the_options_give_float32_arithmetic_and_greedy_actions():
    module = mlp(width=256)
    novice = TorchPolicy(module, deterministic=True, batch_invariant=False)
    pool = explore(Drift, novice, seeds=range(4), batch_size=1)
    expected = torch.cat([module(row[None]) for row in torch.as_tensor(pool.observations)])
    assert pool.logits.tolist() == expected.tolist()
    assert pool.actions.tolist() == expected.argmax(1).tolist()


class Agent(nn.Module):
    def __init__(self, outputs=3):
        super().__init__()
        self.actor, self.critic = mlp(outputs=outputs), mlp(outputs=1)

    def distribution(self, output):
        return Categorical(logits=output)

    def get_action_and_value(self, x, action=None):
        probs = self.distribution(self.actor(x / 2))
        action = probs.sample()
        return action, probs.log_prob(action), probs.entropy(), self.critic(x)


class GaussianAgent(Agent):
    def distribution(self, output):
        return Normal(output, torch.tensor([0.3, 0.1]))


@pytest.mark.parametrize(
    ("agent_class", "actions", "name"),
    [(Agent, "discrete", "logits"), (GaussianAgent, "box", "mean")],
)
def test_a_cleanrl_agent_shows_its_distribution_features_and_value(agent_class, actions, name):
    agent = agent_class(outputs=2 if actions == "box" else 3).requires_grad_(False)
    generator = torch.get_rng_state()
    pool = explore(drift(actions), agent, seeds=range(4))
    assert torch.equal(generator, torch.get_rng_state())
    x = torch.as_tensor(pool.observations)
    close(getattr(pool, name), agent.actor(x / 2), atol=1e-5)
    close(pool.features, agent.actor[:-1](x / 2), atol=1e-5)
    close(pool.value, agent.critic(x)[:, 0], atol=1e-5)
    if actions == "box":
        close(pool.std, np.tile([0.3, 0.1], (len(pool), 1)))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.actor = nn.LSTM(4, 8), nn.Linear(8, 3)

    def get_action_and_value(self, x, lstm_state, done, action_mask):
        hidden, lstm_state = self.lstm(x[None], lstm_state)
        logits = torch.where(action_mask, self.actor(hidden[0]), -1e8)
        return Categorical(logits=logits).sample(), None, None, hidden[0, :, 0], lstm_state


def hooked():
    """The hook sends it through its own `predict`, and so through SB3's one distribution."""
    model = opinionated(new_model("RecurrentPPO", Drift()))
    model.policy.register_forward_hook(lambda *_: None)
    return model


def stacked():
    return opinionated(new_model("PPO", VecFrameStack(DummyVecEnv([Drift]), 3)))


@pytest.mark.parametrize("make", [Recurrent, hooked, stacked, lambda: drift_model("RecurrentPPO")])
def test_a_memory_survives_being_saved_at_each_step_on_any_thread(make):
    env = Drift()
    loop = Coordinator(make(), HelpRule("margin", 0.1), env.observation_space, env.action_space)

    def confidences(seed, saves=True):
        episode, found = loop.begin(seed), []
        for observation in np.random.default_rng(seed).normal(size=(6, 4)).astype("f"):
            episode.decide(observation, action_mask=[True] * 3)
            episode = loop.resume(episode.save()) if saves else episode
            found.append(episode.commit()["confidence"])
        return found

    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(confidences, range(4)))
    assert together == [confidences(seed, saves=False) for seed in range(4)]


def test_a_cleanrl_agent_gets_its_masks_and_its_memory():
    agent = Recurrent().requires_grad_(False)
    pool = explore(Drift, agent, seeds=range(3))
    for episode in range(3):
        rows = pool.episodes == episode
        expected = agent.actor(agent.lstm(torch.as_tensor(pool.observations[rows]))[0]).numpy()
        left = np.arange(rows.sum(), 0, -1)
        expected[np.arange(len(left)), left % 3] = -1e8
        close(pool.logits[rows], expected, atol=1e-5)


def test_a_squashing_actor_acts_within_the_bounds():
    class Actor(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc_mean, self.fc_logstd = nn.Linear(4, 2), nn.Linear(4, 2)

        def forward(self, x):
            return self.fc_mean(x), self.fc_logstd(x)

        def get_action(self, x):
            mean, log_std = self(x)
            both = torch.stack([Normal(mean, log_std.exp()).rsample(), mean])
            action, greedy = both.tanh() * torch.tensor([2, 0.25]) + torch.tensor([1, 0.25])
            return action, None, greedy

    actor = Actor().requires_grad_(False)
    pool = explore(drift("box"), actor, seeds=range(4), deterministic=True)
    close(pool.actions, actor.get_action(torch.as_tensor(pool.observations))[2], atol=1e-5)


def test_an_agent_that_takes_an_argmax_is_not_sampled():
    class C51(nn.Module):
        def __init__(self):
            super().__init__()
            self.network = nn.Linear(4, 15)

        def values(self, x):
            return self.network(x).view(-1, 3, 5).softmax(dim=2) @ torch.linspace(-1, 1, 5)

        def get_action(self, x):
            return self.values(x).argmax(dim=1), None

    agent = C51().requires_grad_(False)
    pool = explore(drift("shifted"), agent, seeds=range(8))
    values = agent.values(torch.as_tensor(pool.observations))
    close(pool.logits, values, atol=1e-5)
    assert pool.actions.tolist() == (values.argmax(dim=1) - 1).tolist()


def test_an_agent_that_changes_its_draw_is_refused():
    class Shifted(Agent):
        def get_action_and_value(self, x):
            return (super().get_action_and_value(x)[0] + 1) % 3

    with pytest.raises(ValueError, match=r"Shifted\.get_action_and_value does not return a plain"):
        explore(Drift, Shifted(), seeds=[0])


def test_a_fixed_batch_has_one_shape_and_changes_no_result():
    class Counting:
        has_memory = True

        def __init__(self):
            self.shapes = set()

        def predict_batch(self, observations, context):
            self.shapes.add(observations.shape)
            totals = np.array([state or 0.0 for state in context.states]) + observations[:, 3]
            return Prediction(logits=observations[:, :3] * totals[:, None], states=list(totals))

    counting = Counting()
    for inner, outer in ((Counting(), counting), [drift_model("MaskablePPO")] * 2):
        plain, fixed = (explore(Drift, n, seeds=range(10)) for n in (inner, FixedBatch(outer, 4)))
        assert fixed.logits.tolist() == plain.logits.tolist()
    assert counting.shapes == {(4, 4)}
