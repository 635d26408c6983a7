"""Quality of the default fit's optimum: `python -m benchmarks.optima [repeated_searches] [single_runs] [wide]`.

A deficit is a difference in log-likelihood, minus the BIC penalty if the family selects its dimensions.
The environment variable FAMILIES, a comma-separated list, restricts the first two parts.
"""

import sys
import warnings

import numpy as np
from sklearn.metrics import adjusted_rand_score

import mixzoo as mz
from benchmarks.harness import print_table, run_benchmarks, time_call
from benchmarks.problems import FAMILY_NAMES, PROBLEMS, ProblemConfig, create_problem

PROBLEM_COUNT = 30
# Smaller row and column counts for slow families: `benchmark_repeated_searches` runs 630 fits per family.
SIZES = {
    "simulate_rankings": ([150, 400, 1000], [5]),
    "simulate_curves": ([150, 300], [5, 6]),
    "Thurstone": ([150, 400, 1000], [4]),
}
warnings.simplefilter("ignore", mz.MixzooWarning)


def generate_problems(name):
    """Yield (model, data) pairs with random configurations, after a warm-up fit."""
    mz.fit(*create_problem(name, ProblemConfig(missing_rate=0.1)), n_init=2)
    rows_and_columns = SIZES.get(name, SIZES.get(PROBLEMS[name][1].__name__, ([150, 400, 1000], [5, 6, 7])))
    for seed in range(PROBLEM_COUNT):
        rng = np.random.default_rng([seed, 104])
        sizes = [int(rng.choice(choices)) for choices in (*rows_and_columns, [2, 3, 4])]
        config = ProblemConfig(*sizes, rng.choice([0, 0.1]), rng.uniform(0.9, 1.6), rng.uniform(0, 0.7))
        yield create_problem(name, config, rng.integers(2**30))


def compute_deficit(fit, model, data, **options):
    """Return half the BIC difference between `fit` and the best of 20 fits with other seeds."""
    return (fit.bic - min(mz.fit(model, data, random_state=1 + seed, **options).bic for seed in range(20))) / 2


def summarize_deficits(deficits):
    return {"within 0.1": np.sum(np.array(deficits) < 0.1), "max deficit": max(*deficits, 0.0)}


def benchmark_repeated_searches():
    rows = []
    for name in FAMILY_NAMES:
        deficits, times, missed_rows_per_param = [], [], []
        for model, data in generate_problems(name):
            seconds, fit = time_call(lambda m=model, d=data: mz.fit(m, d, random_state=0))
            deficits.append(compute_deficit(fit, model, data))
            times.append(seconds)
            missed_rows_per_param += [len(data) / fit.n_params] * int(deficits[-1] >= 0.1)
        rows.append(
            {
                "family": name,
                **summarize_deficits(deficits),
                "max rows per parameter in a miss": max(missed_rows_per_param, default=np.nan),
            }
            | {"median s": np.median(times), "max s": max(times)}
        )
        print(rows[-1], file=sys.stderr)
    print_table(
        f"Default fits against the best of 20 further searches, on {PROBLEM_COUNT} problems for each family", rows
    )


def benchmark_single_runs():
    """Detect optima that the default search misses for every seed but a single EM run reaches."""
    rows = []
    for name in FAMILY_NAMES:
        deficits = [compute_deficit(mz.fit(*pair, random_state=0), *pair, n_init=1) for pair in generate_problems(name)]
        rows.append({"family": name, **summarize_deficits(deficits)})
        print(rows[-1], file=sys.stderr)
    print_table(f"Default fits against the best of 20 single runs, on the same {PROBLEM_COUNT} problems", rows)


def simulate_subspace_problem(n_rows, rng):
    """Simulate 2 to 4 clusters with close means, each with a subspace of 1 to 4 dimensions in 50 to 1,000 columns."""
    n_columns, n_clusters = rng.choice([50, 100, 200, 500, 1000]), rng.integers(2, 5)
    labels, data = rng.integers(n_clusters, size=n_rows), rng.normal(size=(n_rows, n_columns))
    separation, subspace_scale = rng.uniform(0.6, 2.5) * n_columns**-0.25, rng.uniform(0.3, 0.9) * np.sqrt(n_columns)
    for k in range(n_clusters):
        axes = np.linalg.qr(rng.normal(size=(n_columns, rng.integers(1, 5))))[0].T
        scores = rng.normal(size=(np.sum(labels == k), len(axes)))
        data[labels == k] += separation * rng.normal(size=n_columns) + subspace_scale * scores @ axes
    return mz.Mixture(mz.HDDC(), n_clusters), data, labels


def benchmark_wide():
    rows = []
    mz.fit(*simulate_subspace_problem(100, np.random.default_rng(0))[:2], n_init=2)
    for n_rows in (50, 100, 200, 2000):
        deficits, times, ari_scores = [], [], []
        for seed in range(PROBLEM_COUNT):
            model, data, labels = simulate_subspace_problem(n_rows, np.random.default_rng([seed, n_rows]))
            seconds, fit = time_call(lambda m=model, d=data: mz.fit(m, d, random_state=0))
            deficits.append((fit.bic - mz.fit(model, data, init=labels, random_state=0).bic) / 2)
            times.append(seconds)
            ari_scores.append(adjusted_rand_score(labels, fit.labels))
        rows.append(
            {"rows": n_rows, **summarize_deficits(deficits), "mean ARI": np.mean(ari_scores)}
            | {"ARI below 0.8": np.sum(np.array(ari_scores) < 0.8), "median s": np.median(times)}
        )
    print_table(
        f"Default HDDC fits against a run from the true clusters, on {PROBLEM_COUNT} wide tables of each size", rows
    )


if __name__ == "__main__":
    run_benchmarks(benchmark_repeated_searches, benchmark_single_runs, benchmark_wide)
