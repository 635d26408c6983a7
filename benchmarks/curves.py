"""The default model for curves: its agreement with known classes, and the number of clusters that it selects."""

import warnings

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import mixzoo as mz
from benchmarks.harness import (
    find_external_file,
    print_table,
    run_benchmarks,
    time_over_seeds,
)

LABELLED_SETS = (
    "arrowhead",
    "canadian_weather",
    "coffee",
    "ecg200",
    "growth",
    "gunpoint",
    "kneading",
    "trace",
    "triangle",
)


def load_labelled_curves(name):
    if (path := find_external_file(f"curves/{name}.csv")) is None:
        return None
    frame = pd.read_csv(path)
    curves = mz.Curves.from_long(frame, id="id", time="t", values=list(frame.columns[3:]))
    return curves, frame.groupby("id").label.first()[curves.index].to_numpy()


def simulate_brownian_curves(n_clusters, n_curves, seed):
    """Simulate standard Brownian paths at 50 times, around the mean 3 sin(k π t) in cluster k."""
    rng, times = np.random.default_rng(seed), np.linspace(0.02, 1, 50)
    means = 3 * np.sin(np.pi * rng.integers(n_clusters, size=(n_curves, 1)) * times)
    return mz.Curves(means + rng.normal(0, 0.02**0.5, means.shape).cumsum(axis=1), times)


def benchmark_selection():
    warnings.simplefilter("ignore", mz.ConvergenceWarning)
    rows = []
    for name in LABELLED_SETS:
        if (dataset := load_labelled_curves(name)) is None:
            continue
        curves, classes = dataset
        class_count, scores = len(set(classes)), mz.fpca(curves).scores.values
        # `take` makes a new object, so that the time includes the smoothing.
        seconds, selections = time_over_seeds(
            lambda seed, c=curves: mz.select(None, c.take(range(len(c))), random_state=seed)
        )
        labels = {
            "default": [selection.best.labels for selection in selections],
            "default, given": [
                mz.fit(mz.Mixture(n_clusters=class_count), curves, random_state=seed).labels for seed in range(3)
            ],
            "k-means, given": [
                KMeans(class_count, n_init=10, random_state=seed).fit_predict(scores) for seed in range(3)
            ],
        }
        best = selections[0].best
        row = {"data": name, "classes": class_count, "choice": f"{best.n_clusters} of {best.model.name}"}
        row |= {key: np.mean([adjusted_rand_score(classes, x) for x in values]) for key, values in labels.items()}
        rows.append(row | {"seconds": seconds})
    if rows:
        rows.append(dict.fromkeys(rows[0], "") | {"data": "mean"} | dict(pd.DataFrame(rows).iloc[:, 3:].mean()))
        print_table("The adjusted Rand index, averaged over 3 seeds, and the seconds of select(None, curves)", rows)


def benchmark_populations():
    rows = []
    for n_curves, n_clusters in [(200, 1), (200, 3), (60, 1), (60, 3), (30, 1)]:
        samples = [simulate_brownian_curves(n_clusters, n_curves, seed) for seed in range(20)]
        counts = [mz.select(None, curves, random_state=0).best.n_clusters for curves in samples]
        rows.append({"curves": n_curves, "clusters": n_clusters, "correct of 20": counts.count(n_clusters)})
    print_table("The number of clusters that the default selects for Brownian paths", rows)


if __name__ == "__main__":
    run_benchmarks(benchmark_selection, benchmark_populations)
