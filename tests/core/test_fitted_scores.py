import gymnasium as gym
import numpy as np
import pytest
import torch
from pyod.models.deep_svdd import DeepSVDD
from pyod.models.knn import KNN as PyodKNN
from scipy.spatial.distance import cdist
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import KernelDensity, LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import OneClassSVM
from toys import Script, echo, go_right, play

from coordination import HelpRequestWrapper, HelpRule, calibrate, diagnose, explore, fit_score

pytestmark = pytest.mark.filterwarnings("ignore::coordination.CalibrationWarning")


class Cloud(gym.Env):
    """Twenty Gaussian points around `centre`. Action 1 pays where the first entry is under 3."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, centre=0.0):
        self.centre = centre

    def _draw(self):
        self.point = self.np_random.normal(self.centre, size=4).astype(np.float32)
        return self.point

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._draw(), {}

    def step(self, action):
        self.steps += 1
        reward = float(action == oracle(self.point))
        return self._draw(), reward, self.steps == 20, False, {}


def oracle(point):
    return int(point[0] < 3)


@pytest.fixture(scope="module")
def novice():
    """Always sure of action 1, and the surer the farther out."""
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Linear(6, 2))
    with torch.no_grad():
        module[0].weight[0], module[0].bias[0] = torch.tensor([1.0, 0, 0, 0]), 0
        module[1].weight.zero_()
        module[1].weight[1, 0], module[1].bias[1] = 0.5, 9
    return module


@pytest.fixture(scope="module")
def pool(novice):
    return explore(Cloud, novice, seeds=range(20))


def confidences(env, novice, score):
    wrapped = HelpRequestWrapper(env, novice, go_right, HelpRule(score, 0))
    return np.array([info["confidence"] for info in play(wrapped, 99)])


DETECTORS = {
    "forest": lambda: IsolationForest(n_estimators=10, random_state=0),
    "svm": lambda: make_pipeline(StandardScaler(), OneClassSVM()),
    "lof": lambda: LocalOutlierFactor(novelty=True),
    "density": KernelDensity,
    "pyod knn": PyodKNN,
    "deep svdd": lambda: DeepSVDD(n_features=6, epochs=2, verbose=0, random_state=0),
}
NAMES = ["knn", "knn:observation", "knn:distribution", "mahalanobis", "unseen"]


@pytest.mark.parametrize("name", [*NAMES, "mahalanobis:observation", *DETECTORS])
def test_lower_far_from_the_pool(pool, novice, name):
    score = fit_score(DETECTORS[name]() if name in DETECTORS else name, pool)
    far = Cloud(-20 if "distribution" in name else 8)
    assert confidences(far, novice, score).max() < confidences(Cloud(), novice, score).mean()


def test_logit_scores_can_be_surer_far_away(novice):
    near, far = (confidences(Cloud(centre), novice, "energy") for centre in (0, 8))
    assert far.min() > near.mean()


@pytest.mark.parametrize("score", ["knn", "mahalanobis", "unseen", PyodKNN()])
def test_calibrated_novelty_asks_only_under_shift(pool, novice, score):
    team = lambda: Mixed(Cloud()), novice, oracle
    tuned = calibrate(pool, *team, score=score, cost=0.3, seeds=range(100, 110))
    assert tuned.best.mean_env_return == 20
    assert tuned.best.help_rate == pytest.approx(0.5, abs=0.03)


class Mixed(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        self.env.centre = 8.0 * (seed % 2)
        return self.env.reset(seed=seed)


def test_knn_percentiles_leave_each_state_out_though_states_repeat():
    points = np.array([0, 1, 3, 7, 15, 31, 63.0])
    make = lambda: Script(np.repeat(points, 10))  # noqa: E731
    pool = explore(make, echo, seeds=range(2))
    score = fit_score("knn", pool, on="observation", k=2)
    tuned = calibrate(pool, make, echo, go_right, score=score, seeds=[0])
    others = np.sort(cdist(points[:, None], points[:, None]), axis=1)[:, 1:3]
    expected = np.percentile(np.repeat(-others.mean(axis=1), 20), range(0, 101, 10))
    np.testing.assert_allclose([c.threshold for c in tuned.candidates[:11]], expected, atol=1e-5)


def test_unseen_counts_new_symbols_and_distance_outside_the_range():
    symbols = fit_score("unseen", explore(lambda: Script([0, 2, 5]), echo, seeds=[0]))
    assert confidences(Script([5, 3, 90]), echo, symbols).tolist() == [0, -1, -1]
    ranges = fit_score("unseen", explore(lambda: Script([0.5, 2.5]), echo, seeds=[0]))
    assert confidences(Script([1, 3.5, -3.5]), echo, ranges).tolist() == [0, -0.5, -2]


def test_a_function_is_a_score(pool, novice):
    near_origin = fit_score(lambda points: -np.abs(points).max(axis=1), pool, on="observation")
    assert confidences(Cloud(8), novice, near_origin).max() < -7
    with pytest.raises(ValueError, match="one number a row"):
        confidences(Cloud(), novice, lambda z: z.max())


def test_detectors_say_what_they_cannot_do(pool, tmp_path):
    with pytest.raises(ValueError, match="novelty=True"):
        fit_score(LocalOutlierFactor(), pool)
    with pytest.raises(ValueError, match="cannot be saved without pickle"):
        HelpRule(fit_score(PyodKNN(), pool), 0).save(tmp_path / "detector.rule")
    assert not list(tmp_path.iterdir())


def test_diagnose_tells_a_good_score_from_a_misleading_one(novice):
    diagnosis = diagnose(
        Cloud, lambda: Mixed(Cloud()), novice, oracle, seeds=range(100), success_return=15
    )
    rows = {row.score: row for row in diagnosis.rows}
    # Half of the test states are not shifted, so 0.75 is the best there is.
    assert rows["knn"].shift_auroc == pytest.approx(0.75, abs=0.03)
    assert rows["knn"].disagreement_auroc > 0.99 > 0.01 > rows["margin"].disagreement_auroc
    assert (rows["mahalanobis"].failure_auroc, rows["energy"].failure_auroc) == (1, 0)
    assert diagnosis.disagrees.mean() == pytest.approx(0.5, abs=0.01)
    assert len(diagnosis.plot().get_axes()) == 2 + len(rows)


def test_diagnose_has_no_auroc_for_one_class(novice):
    (row,) = diagnose(Cloud, lambda: Cloud(-8), novice, oracle, seeds=range(4), scores="knn").rows
    assert (row.shift_auroc, row.disagreement_auroc, row.failure_auroc) == (1, None, None)
