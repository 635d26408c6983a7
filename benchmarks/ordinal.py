"""DSO mixtures: the optima that default fits reach, and their speed beside AECM_BOS."""

import importlib.util

import numpy as np
import pandas as pd

import mixzoo as mz
from benchmarks.harness import (
    find_external_file,
    load_best_known,
    print_table,
    run_benchmarks,
    time_over_seeds,
)


def load_dataqol():
    path = find_external_file("tables/dataqol.csv")
    return path and pd.read_csv(path).loc[:, "q1":"q28"].astype(pd.CategoricalDtype([1, 2, 3, 4], True))


def fit_dso(data, n_clusters, seed):
    return mz.fit(mz.Mixture(mz.DSO(), n_clusters), data, random_state=seed)


def benchmark_optima():
    datasets = {
        "aeres": mz.datasets.load_aeres(),
        "dataqol q1..q28": load_dataqol(),
        "bfi A1..O5": mz.datasets.load_bfi(),
    }
    rows = []
    for name, data in datasets.items():
        for k, best_loglik in load_best_known()["dso"][name].items() if data is not None else ():
            seconds, fits = time_over_seeds(lambda seed, data=data, k=k: fit_dso(data, int(k), seed), 20)
            logliks = np.array([fit.loglik for fit in fits])
            success_count = (logliks > best_loglik - (0.01 if name == "aeres" else 0.5)).sum()
            rows.append(
                {"data": name, "clusters": k, "best known": f"{best_loglik:.3f}", "mixzoo best": f"{logliks.max():.3f}"}
                | {"mixzoo worst": f"{logliks.min():.3f}", "seeds of 20": success_count, "seconds": seconds}
            )
    print_table("Default fits that reach the best known log-likelihood", rows)


def run_aecm(data, n_levels):
    if importlib.util.find_spec("aecm") is None:
        print("skipped: AECM_BOS (the module aecm) is not importable")
        return None
    from aecm import AECM_BOS

    cells, level_counts = data.astype(int).to_numpy(), np.full(data.shape[1], n_levels)
    seconds, logliks = time_over_seeds(
        lambda seed: AECM_BOS(3, len(level_counts), level_counts, cells, seed=seed).fit()[-1], 5
    )
    return seconds, max(logliks)


def benchmark_speed():
    data = mz.datasets.load_bfi().dropna()
    seconds, fits = time_over_seeds(lambda seed: fit_dso(data, 3, seed), 5)
    baseline_seconds, baseline_loglik = run_aecm(data, 6) or (np.nan, np.nan)
    row = {"mixzoo s": seconds, "AECM_BOS s": baseline_seconds, "ratio": baseline_seconds / seconds}
    row |= {"mixzoo worst loglik": min(fit.loglik for fit in fits), "AECM_BOS best": baseline_loglik}
    print_table("A default fit of 3 clusters to the complete rows of bfi, against one start of AECM_BOS", [row])


if __name__ == "__main__":
    run_benchmarks(benchmark_optima, benchmark_speed)
