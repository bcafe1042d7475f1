"""Compare `KNN` with scikit-learn's brute force, on one thread, in process CPU time.

Run: python benchmarks/knn.py
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from coordination.scores import KNN

K = 5
SINGLE_ROWS = 50

Score = Callable[[np.ndarray], np.ndarray]


def fit_scikit_learn(pool: np.ndarray) -> Score:
    search = NearestNeighbors(n_neighbors=K, algorithm="brute").fit(pool)
    return lambda queries: -search.kneighbors(queries)[0].mean(axis=1)


def cpu_seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def score_singly(score: Score, queries: np.ndarray) -> None:
    for row in queries:
        score(row[None])


def peak_megabytes(fit: Callable[[np.ndarray], Score], pool: np.ndarray, rows: np.ndarray) -> float:
    tracemalloc.start()
    fit(pool)(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def compare(pool: np.ndarray, queries: np.ndarray, repeats: int) -> None:
    fits: list[Callable[[np.ndarray], Score]] = [partial(KNN, k=K), fit_scikit_learn]
    scores = [fit(pool) for fit in fits]
    np.testing.assert_allclose(scores[0](queries[:256]), scores[1](queries[:256]), rtol=1e-9)

    # The two take turns, so that a change in the machine's load falls on both.
    rounds = [
        [
            (
                cpu_seconds(fit, pool),
                cpu_seconds(score, queries),
                cpu_seconds(score_singly, score, queries[:SINGLE_ROWS]),
            )
            for fit, score in zip(fits, scores, strict=True)
        ]
        for _ in range(repeats)
    ]
    stages = ("fit", f"{len(queries):,} rows batched", f"{len(queries[:SINGLE_ROWS])} rows singly")
    print(f"{'median CPU seconds':<24}{'KNN':>8}{'scikit-learn':>14}{'ratio':>8}")
    for stage, ours, theirs in zip(stages, *np.median(rounds, axis=0), strict=True):
        print(f"{stage:<24}{ours:>8.3f}{theirs:>14.3f}{ours / theirs:>8.2f}")
    print(
        f"Peak allocated by KNN to fit and score: {peak_megabytes(fits[0], pool, queries):.0f} MB "
        f"(the pool: {pool.nbytes / 1e6:.0f} MB; pool by pool: {8 * len(pool) ** 2 / 1e6:,.0f} MB)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pool", type=int, default=100_000)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--queries", type=int, default=4096)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    generator = np.random.default_rng(0)
    pool = generator.normal(size=(options.pool, options.width))
    queries = generator.normal(size=(options.queries, options.width))
    print(f"{options.pool:,} distinct states of width {options.width}, k={K}, one thread")
    with threadpool_limits(1):
        compare(pool, queries, options.repeats)


if __name__ == "__main__":
    main()
