"""BregmanKMeans against scikit-learn's Euclidean Lloyd: `python -m benchmarks.kmeans [speed] [defaults]`."""

import numpy as np
from sklearn.cluster import KMeans

import mixzoo as mz
from benchmarks.harness import print_table, run_benchmarks, time_call, time_over_seeds
from mixzoo.inference.kmeans.lloyd import DIVERGENCES


def simulate_proportions(n_rows, n_columns, rng):
    """Simulate clusters in (0, 1), which is in every divergence's domain. They overlap, so convergence is slow."""
    centers = rng.normal(size=(8, n_columns)) / np.sqrt(n_columns)
    return 1 / (1 + np.exp(-centers[rng.integers(8, size=n_rows)] - rng.normal(size=(n_rows, n_columns))))


def time_iteration(model, rows, repeat_count):
    """Return the milliseconds of `model.fit`, validation included, divided by its iteration count."""
    model.fit(rows[:100])
    return 1e3 * min(time_call(lambda: model.fit(rows))[0] for _ in range(repeat_count)) / model.n_iter_


def benchmark_speed():
    table = []
    for n_columns in (2, 10, 50):
        rows = simulate_proportions(200_000, n_columns, np.random.default_rng(0))
        options = {"n_clusters": 8, "init": rows[:8], "n_init": 1, "max_iter": 20, "tol": 0}
        repeat_count = 3 if n_columns <= 10 else 1
        baseline_ms = time_iteration(KMeans(algorithm="lloyd", **options), rows, repeat_count)
        ms_by_divergence = {
            name: time_iteration(mz.BregmanKMeans(divergence=name, **options), rows, repeat_count)
            for name in DIVERGENCES
        }
        table.append(
            {"columns": n_columns, "scikit-learn, ms": baseline_ms}
            | {k: baseline_ms / ms for k, ms in ms_by_divergence.items()}
        )
    print_table("Times as fast as scikit-learn per iteration: 200,000 rows, 8 clusters, 20 iterations", table)


def benchmark_defaults():
    table = []
    for n_rows in (300, 20_000):
        rows = simulate_proportions(n_rows, 10, np.random.default_rng(0))
        for estimator_class in (KMeans, mz.BregmanKMeans):
            seconds, fits = time_over_seeds(
                lambda seed, k=estimator_class, x=rows: k(8, n_init=10, random_state=seed).fit(x), 10
            )
            inertia = float(np.mean([fit.inertia_ for fit in fits]))
            table.append(
                {"rows": n_rows, "estimator": estimator_class.__name__, "ms": 1e3 * seconds, "inertia": inertia}
            )
    print_table("Ten seeded starts: 10 columns, 8 clusters", table)


if __name__ == "__main__":
    run_benchmarks(benchmark_speed, benchmark_defaults)
