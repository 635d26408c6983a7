"""Whether `select(None, data)` finds the right clusters: `python -m benchmarks.automatic [labelled] [simulated]`."""

import warnings

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import mixzoo as mz
from benchmarks.harness import print_table, run_benchmarks, run_r, time_call
from benchmarks.selection import MCLUST_CODE, load_labelled_tables

warnings.simplefilter("ignore", mz.MixzooWarning)
SAMPLE_COUNT = 20


def benchmark_labelled():
    rows = []
    for name, features, labels in load_labelled_tables():
        mz.select(None, features, [1, 2])  # loads the kernels
        seconds, selection = time_call(lambda x=features: mz.select(None, x, range(1, 10), random_state=0))
        row = {"data": name, "classes": labels.nunique(), "model": selection.best.model.name}
        row |= {"clusters": selection.best.n_clusters, "ARI": adjusted_rand_score(labels, selection.best.labels)}
        row |= {"seconds": seconds}
        if results := run_r("mclust", MCLUST_CODE, features):
            row |= {"mclust ARI": adjusted_rand_score(labels, results[0][3:]), "mclust s": results[0][0]}
        rows.append(row)
    rows.append({"data": "mean"} | dict(pd.DataFrame(rows).filter(regex="ARI|seconds|mclust").mean()))
    print_table("The default choice among 1 to 9 clusters, beside Mclust", rows)


def simulate_correlated_normal(rng, shape):
    loadings = rng.normal(size=(shape[1], shape[1])) + 2 * np.eye(shape[1])
    return rng.normal(size=shape) @ (loadings / np.linalg.norm(loadings, axis=0))


# Each takes a generator and the locations (row, column), which are 0, 1 or 2.
SIMULATORS = {
    "normal": lambda rng, at: 6 * at + simulate_correlated_normal(rng, at.shape),
    "t, 3 df": lambda rng, at: (
        8 * at + simulate_correlated_normal(rng, at.shape) / np.sqrt(rng.chisquare(3, (len(at), 1)) / 3)
    ),
    "log-normal": lambda rng, at: np.exp(0.6 * (5 * at + simulate_correlated_normal(rng, at.shape))),
    "negative binomial": lambda rng, at: rng.negative_binomial(3, 3 / (3 + 3 * 5.0**at)),
    "zero-inflated Poisson": lambda rng, at: rng.poisson(4 * 3.0**at) * (rng.random(at.shape) > 0.3),
    "zero-inflated log-normal": lambda rng, at: rng.lognormal(2.5 * at, 0.5) * (rng.random(at.shape) > 0.3),
}


def simulate_population(kind, n_clusters, seed):
    """200 to 600 rows of 2 to 5 columns. Each column has its own order of the clusters' locations."""
    rng = np.random.default_rng([seed, n_clusters])
    n_rows, n_columns = rng.integers(200, 601), rng.integers(2, 6)
    locations = np.column_stack([rng.permutation(n_clusters) for _ in range(n_columns)])
    return pd.DataFrame(SIMULATORS[kind](rng, locations[rng.integers(n_clusters, size=n_rows)]))


def benchmark_simulated():
    rows = []
    for kind in SIMULATORS:
        rows.append({"population": kind})
        for n_clusters in (1, 3):
            samples = [simulate_population(kind, n_clusters, seed) for seed in range(SAMPLE_COUNT)]
            counts = [mz.select(None, sample, random_state=0).best.n_clusters for sample in samples]
            rows[-1][f"right with {n_clusters}"] = counts.count(n_clusters)
    print_table(f"How often the default chooses the true number of clusters, in {SAMPLE_COUNT} samples", rows)


if __name__ == "__main__":
    run_benchmarks(benchmark_labelled, benchmark_simulated)
