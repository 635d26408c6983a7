"""Mixtures of regressions: whole default fits beside ten starts of flexmix, and memory."""

import warnings

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import mixzoo as mz
from benchmarks.harness import (
    find_external_file,
    measure_peak_memory,
    print_table,
    run_benchmarks,
    run_r,
    time_over_seeds,
)

BIOCHEMISTS = "art ~ fem + mar + kid5 + phd + ment"
# The file, the family, the number of clusters, and flexmix's formula and model.
REFERENCE_FITS = [
    ("npreg", mz.Regression("yn ~ x + I(x**2)"), 2, "yn ~ x + I(x^2)", "FLXMRglm()"),
    ("npreg", mz.Regression("yp ~ x", "poisson"), 2, "yp ~ x", "FLXMRglm(family = 'poisson')"),
    ("biochemists", mz.Regression(BIOCHEMISTS, "poisson"), 2, BIOCHEMISTS, "FLXMRglm(family = 'poisson')"),
    (
        "betablocker",
        mz.Regression("Deaths ~ 1", "binomial", shared="~ Treatment", group="Center", trials="Total"),
        3,
        "cbind(Deaths, Total - Deaths) ~ 1 | Center",
        "FLXMRglmfix(family = 'binomial', fixed = ~ Treatment)",
    ),
]


def compare_with_flexmix(name, data, family, n_clusters, r_formula, r_model):
    seconds, fits = time_over_seeds(lambda seed: mz.fit(mz.Mixture(family, n_clusters), data, random_state=seed))
    row = {"data": name, "response": family.distribution, "loglik": f"{min(fit.loglik for fit in fits):.3f}"}
    row["seconds"] = seconds
    code = f"""x <- read.csv('x.csv', stringsAsFactors = TRUE); set.seed(1)
    run <- function(n, x) stepFlexmix({r_formula}, data = x, k = {n_clusters}, nrep = n,
                                      model = {r_model}, verbose = FALSE)
    try(run(1, head(x, 200))); seconds <- cpu(fit <- run(10, x)); report(seconds, logLik(fit))"""
    if output := run_r("flexmix", code, data):
        peer_seconds, loglik = output[0]
        row |= {"flexmix loglik": f"{loglik:.3f}", "flexmix seconds": peer_seconds, "ratio": peer_seconds / seconds}
    return row, fits[0]


def simulate_large_data(distribution, row_count=100_000, term_count=10, n_clusters=3):
    rng = np.random.default_rng(0)
    X, labels = rng.normal(size=(row_count, term_count - 1)), rng.integers(n_clusters, size=row_count)
    predictors = labels + np.vecdot(X, rng.normal(0, 0.3, (n_clusters, term_count - 1))[labels])
    data = pd.DataFrame(X).add_prefix("x")
    formula = "y ~ " + " + ".join(data.columns)
    data["y"] = rng.normal(predictors, 0.5) if distribution == "gaussian" else rng.poisson(np.exp(1 + predictors))
    return data, formula, labels


def benchmark_reference():
    rows = []
    for name, *arguments in REFERENCE_FITS:
        if path := find_external_file(f"regression/{name}.csv"):
            rows.append(compare_with_flexmix(name, pd.read_csv(path), *arguments)[0])
    print_table("A default fit, and ten starts of flexmix", rows)


def benchmark_large():
    rows = []
    for distribution in ("gaussian", "poisson"):
        data, formula, labels = simulate_large_data(distribution)
        family, r_model = mz.Regression(formula, distribution), f"FLXMRglm(family = '{distribution}')"
        row, fit = compare_with_flexmix("simulated", data, family, 3, formula, r_model)
        code = f"""import mixzoo as mz
from benchmarks.regression import simulate_large_data
data, formula, _ = simulate_large_data({distribution!r})
mz.fit(mz.Mixture(mz.Regression(formula, {distribution!r}), 3), data, random_state=0)"""
        rows.append(row | {"ARI": adjusted_rand_score(labels, fit.labels), "GB": measure_peak_memory(code)["peak GB"]})
    print_table("100,000 rows by 10 terms, 3 clusters", rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", mz.ConvergenceWarning)
    run_benchmarks(benchmark_reference, benchmark_large)
