import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.covariance import LedoitWolf
from sklearn.neighbors import NearestNeighbors

from coordination.scores import KNN, Mahalanobis

LAYOUTS = {
    "plain": lambda x: x,
    "far from the origin": lambda x: x + 1e9,
    "too small for float32": lambda x: x * 1e-60,
    "too large for float32": lambda x: x * 1e60,
    "clusters finer than float32": lambda x: 1e-7 * x + np.sign(x[:, :3]).repeat(4, axis=1),
    "clusters as fine as float32 products": lambda x: 3e-4 * x + np.sign(x[:, :1]),
    "heavy tails": lambda x: x**21,
    "tied distances": lambda x: np.round(x / 1.5),
}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def direct_knn(reference, queries, k):
    return -np.sort(cdist(queries, np.unique(reference, axis=0)), axis=1)[:, :k].mean(axis=1)


def test_knn_agrees_with_scikit_learn():
    reference, queries = normal(3001, 16), normal(300, 16, seed=1)
    search = NearestNeighbors(n_neighbors=5, algorithm="ball_tree").fit(reference)
    knn = KNN(reference)
    assert_allclose(knn(queries), -search.kneighbors(queries)[0].mean(axis=1), rtol=1e-12)
    assert_allclose(knn.leave_one_out(reference), -search.kneighbors()[0].mean(axis=1), rtol=1e-12)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("size", [40, 4001])
def test_knn_is_exact_however_the_data_lie(layout, size):
    rows = LAYOUTS[layout](normal(size + 50, 12))
    reference, queries = rows[:size], rows[-80:]
    assert_allclose(KNN(reference, 3)(queries), direct_knn(reference, queries, 3), rtol=1e-12)


@pytest.mark.filterwarnings("error")
def test_knn_scores_a_query_beyond_float32():
    assert KNN(normal(50, 2))([3e50, 4e50]) == pytest.approx(-5e50)


@given(arrays(float, (12, 3), elements=st.floats(-1e6, 1e6, width=32)), st.integers(1, 8))
def test_knn_agrees_with_a_direct_search(rows, k):
    k = min(k, len(np.unique(rows[:8], axis=0)))
    assert_allclose(KNN(rows[:8], k)(rows), direct_knn(rows[:8], rows, k), rtol=1e-12)


def test_knn_counts_a_repeated_state_once():
    knn = KNN([[4.0], [0.0], [-0.0], [0.0], [10.0], [4.0]], k=2)
    assert_array_equal(knn.reference, [[4], [0], [10]])
    assert knn([0.0]) == -2


def test_leave_one_out_drops_only_an_exact_match():
    knn = KNN([[0.0], [0.0], [4.0], [10.0]], k=2)
    assert_array_equal(knn.leave_one_out([[0.0], [4.0], [1.0]]), [-7, -5, -2])


def test_an_exact_match_is_at_distance_zero():
    reference = normal(2000, 64).astype(np.float32) + 100
    assert_array_equal(KNN(reference, k=1)(reference), 0)


def test_knn_never_holds_a_pool_by_pool_matrix():
    pool = normal(10_000, 4)
    tracemalloc.start()
    KNN(pool).leave_one_out(pool)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(pool) ** 2 / 2


def test_knn_names_too_few_distinct_rows():
    rows = [[0.0], [1.0]] * 10
    with pytest.raises(ValueError, match=r"k=5 needs 5 distinct.*only 2\. Lower k"):
        KNN(rows)
    with pytest.raises(ValueError, match=r"Leaving one out with k=2 needs 3"):
        KNN(rows, k=2).leave_one_out(rows)


@pytest.mark.parametrize("k", [0, -1, 2.5, True])
def test_knn_refuses_a_bad_k(k):
    with pytest.raises(ValueError, match="k must be a whole number"):
        KNN(normal(9, 2), k)


@pytest.mark.parametrize("classes", [1, 3])
def test_mahalanobis_agrees_with_scipy(classes):
    labels = np.arange(200) % classes * 7 - 1
    reference = normal(200, 5) @ normal(5, 5, seed=1) + labels[:, None]
    queries = 6 * normal(30, 5, seed=2) + 6
    groups = [reference[labels == label] for label in np.unique(labels)]
    means = [group.mean(axis=0) for group in groups]
    residuals = np.vstack([g - g.mean(axis=0) for g in groups])
    units = residuals.std(axis=0)
    precision = LedoitWolf().fit(residuals / units).precision_ / np.outer(units, units)
    score = Mahalanobis(reference, labels if classes > 1 else None)
    assert_allclose(score.means, means)
    assert_allclose(score(queries), -cdist(queries, means, "mahalanobis", VI=precision).min(axis=1))


def test_mahalanobis_in_one_dimension_counts_standard_deviations():
    assert_allclose(Mahalanobis([[-2.0], [2.0]])([[0.0], [6.0]]), [0, -3])


def test_mahalanobis_does_not_depend_on_units():
    units = np.array([100, 1, 0.01])
    score = Mahalanobis(normal(2000, 3) * units)
    assert_allclose(score(10 * np.diag(units)), [-10] * 3, rtol=0.05)


def test_a_move_along_a_constant_feature_is_far():
    score = Mahalanobis(np.c_[normal(500, 2), np.ones(500)])
    assert -np.inf < score([0, 0, 51]) < score([50, 0, 1]) < -40


@pytest.mark.filterwarnings("error")
def test_mahalanobis_is_finite_where_the_shrinkage_is_zero():
    reference = np.array([[1.0, 0.0], [-1.0, 0.0]])
    assert LedoitWolf(store_precision=False).fit(reference).shrinkage_ == 0
    score = Mahalanobis(reference)
    assert score([2, 0]) == pytest.approx(-2)
    assert -np.inf < score([0, 2]) < -1000


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [1, 7])
def test_distance_is_euclidean_when_nothing_varies(rows):
    reference = np.full((rows, 2), 0.1)
    for score in (Mahalanobis(reference), KNN(reference, k=1)):
        assert_allclose(score([[0.1, 0.1], [3.1, 4.1]]), [0, -5])


def test_mahalanobis_with_one_state_a_class_uses_their_spread():
    assert_allclose(Mahalanobis([[0.0], [0.0], [4.0]], [0, 0, 1])([[4.0], [10.0]]), [0, -3])


def test_mahalanobis_is_rebuilt_exactly_from_its_arrays():
    score, queries = Mahalanobis(normal(90, 9), np.arange(90) % 4), normal(20, 9, seed=1)
    rebuilt = Mahalanobis.from_parameters(score.means.tolist(), np.asfortranarray(score.whitening))
    assert_array_equal(rebuilt(queries), score(queries))
    with pytest.raises(ValueError, match=r"whitening must have shape \(9, 9\)"):
        Mahalanobis.from_parameters(score.means, np.eye(3))


@pytest.mark.parametrize(
    ("labels", "message"),
    [([0, 1], r"shape \(3,\)"), ([0, np.nan, 1], "NaN"), ([0.2, 0.4, 1], "labels=None")],
)
def test_mahalanobis_refuses_bad_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        Mahalanobis(normal(3, 2), labels)


@pytest.mark.parametrize("fit", [KNN, Mahalanobis])
class TestBothScores:
    def test_the_batch_does_not_change_a_single_bit(self, fit):
        score, queries = fit(normal(3001, 33)), normal(300, 33, seed=1)
        together = score(queries)
        assert_array_equal([score(row) for row in queries], together)
        assert_array_equal(score(np.asfortranarray(queries[::-3])), together[::-3])

    def test_shifted_states_score_lower(self, fit):
        score, fresh = fit(normal(300, 8)), normal(50, 8, seed=1)
        assert score(fresh + 5).max() < score(fresh).min()

    @pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
    def test_leading_axes_are_kept(self, fit, shape):
        scores = fit(normal(20, 4))(np.ones((*shape, 4), np.float32))
        assert (scores.shape, scores.dtype) == (shape, np.float64)

    def test_the_callers_arrays_are_neither_kept_nor_changed(self, fit):
        reference, queries = normal(20, 4), normal(3, 4, seed=1)
        score = fit(reference)
        before = score(queries)
        assert_array_equal(reference, normal(20, 4))
        reference += 9
        assert_array_equal(score(queries), before)

    @pytest.mark.parametrize(
        ("reference", "features", "message"),
        [
            (np.empty((0, 2)), [0, 0], "reference is empty"),
            (np.arange(9), [0], r"shape \(rows, width\)"),
            (np.full((9, 2), np.nan), [0, 0], r"NaN.* in reference"),
            (normal(9, 2), [0, np.nan], r"NaN.* in features"),
            (normal(9, 2), [0, -np.inf], r"infinite.* in features"),
            (normal(9, 2), [0, 0, 0, 0], r"shape \(\.\.\., 2\), not \(4,\)"),
        ],
    )
    def test_bad_input_is_named(self, fit, reference, features, message):
        with pytest.raises(ValueError, match=message):
            fit(reference)(features)
