"""ISR mixtures: the optima that default fits reach, and their speed beside Rankcluster."""

import numpy as np
import pandas as pd

import mixzoo as mz
from benchmarks.harness import (
    find_external_file,
    load_best_known,
    print_table,
    run_benchmarks,
    run_r,
    time_over_seeds,
)


def load_dataset(name):
    if name == "game":
        return mz.datasets.load_game()
    return find_external_file(f"rankings/{name}.rda") and getattr(mz.datasets, f"fetch_{name.lower()}")()


def fit_isr(data, n_clusters, seed):
    return mz.fit(mz.Mixture(mz.ISR(), n_clusters), data, random_state=seed)


def benchmark_optima():
    rows = []
    for name, best_logliks in load_best_known()["isr"].items():
        data = load_dataset(name)
        for k, best_loglik in best_logliks.items() if data is not None else ():
            seconds, fits = time_over_seeds(lambda seed, data=data, k=k: fit_isr(data, int(k), seed), 20)
            logliks = np.array([fit.loglik for fit in fits])
            rows.append(
                {"data": name, "clusters": k, "best known": f"{best_loglik:.3f}", "mixzoo best": f"{logliks.max():.3f}"}
                | {"mixzoo median": f"{np.median(logliks):.3f}", "seeds of 20": (logliks > best_loglik - 0.05).sum()}
                | {"seconds": seconds}
            )
    print_table("Default fits within 0.05 of the best known log-likelihood, or above it", rows)


def benchmark_speed():
    rows = []
    for name, k in [("sports", 2), ("APA", 4)]:
        if (data := load_dataset(name)) is None:
            continue
        seconds, fits = time_over_seeds(lambda seed, data=data, k=k: fit_isr(data, k, seed), 5)
        item_counts = ", ".join(str(len(model.items)) for model in fits[0].blocks.models)
        table = pd.read_csv(find_external_file(f"rankings/{name}.csv")).drop(columns="id", errors="ignore").fillna(0)
        code = f"set.seed(1); t <- cpu(f <- rankclust(x, m = c({item_counts}), K = {k})); report(t, f[{k}]@ll)"
        baseline_seconds, baseline_loglik = (run_r("Rankcluster", code, table) or [(np.nan, np.nan)])[0]
        rows.append(
            {
                "data": name,
                "clusters": k,
                "mixzoo s": seconds,
                "Rankcluster s": baseline_seconds,
                "ratio": baseline_seconds / seconds,
            }
            | {"mixzoo worst loglik": min(fit.loglik for fit in fits), "Rankcluster loglik": baseline_loglik}
        )
    print_table("A default fit against one default run of Rankcluster", rows)


if __name__ == "__main__":
    run_benchmarks(benchmark_optima, benchmark_speed)
