"""`LatentTrait` against scikit-learn, pgmm and the locally independent families."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from sklearn.decomposition import FactorAnalysis

import mixzoo as mz
from benchmarks.harness import find_external_file, print_table, run_benchmarks, run_r, time_call, time_over_seeds

PGMM_MODELS = {"cluster": "UUU", "shared": "CUU"}


def benchmark_olive():
    """Both packages use their default searches, on standardized columns."""
    if (path := find_external_file("labelled/olive.csv")) is None:
        return
    table = pd.read_csv(path).drop(columns="label")
    table, rows = (table - table.mean()) / table.std(), []
    for loadings, n_clusters, n_factors in [("cluster", 3, 2), ("shared", 3, 2)]:
        model = mz.Mixture(mz.LatentTrait(n_factors, loadings), n_clusters)
        seconds, fits = time_over_seeds(lambda seed, model=model: mz.fit(model, table, random_state=seed))
        short_seconds, short_fits = time_over_seeds(
            lambda seed, model=model: mz.fit(model, table, n_init=2, random_state=seed)
        )
        row = {"model": f"{model.family.name}, {n_clusters} clusters", "seconds": seconds}
        row |= {"worst loglik": min(fit.loglik for fit in fits), "n_init=2 seconds": short_seconds}
        row |= {"n_init=2 worst loglik": min(fit.loglik for fit in short_fits)}
        for start, start_code in {"k-means": 2, "random": 1}.items():
            code = (
                f"seconds <- cpu(fit <- pgmmEM(x, rG = {n_clusters}, rq = {n_factors}, zstart = {start_code},"
                f" modelSubset = '{PGMM_MODELS[loadings]}', relax = TRUE));"
                " report(seconds, max(unlist(fit$bic), na.rm = TRUE))"
            )
            if results := run_r("pgmm", code, table):
                pgmm_seconds, bic = results[0]  # pgmm's BIC is 2 loglik - penalty
                loglik = (bic + fits[0].bic + 2 * fits[0].loglik) / 2
                row |= {f"pgmm {start} seconds": pgmm_seconds, f"pgmm {start} loglik": loglik}
        rows.append(row)
    print_table("Olive oils", rows)


def benchmark_bfi():
    """Default searches. The quadrature error is the change in the log-likelihood on a finer and wider grid."""
    items, rows = mz.datasets.load_bfi(), []
    for family, cluster_counts in [
        *((cls(), range(6, 17, 2)) for cls in (mz.Categorical, mz.CUB, mz.LatentGaussian)),
        (mz.LatentTrait(1), [5]),
        (mz.LatentTrait(2), [3]),
        (mz.LatentTrait(3), [1]),
        (mz.LatentTrait(3), [3]),
    ]:
        mz.fit(mz.Mixture(family, 1), items[:100], max_iter=2)  # loads the kernels
        seconds, selection = time_call(
            lambda f=family, k=cluster_counts: mz.select(f, items, n_clusters=k, random_state=0)
        )
        best = selection.best
        error = measure_quadrature_error(best, items) if isinstance(family, mz.LatentTrait) else np.nan
        rows.append(
            {"family": family.name, "clusters": best.n_clusters, "BIC": best.bic, "seconds": seconds, "error": error}
        )
    print_table("bfi", rows)


def measure_quadrature_error(fit, table):
    model = fit.blocks.models[0]
    model = replace(model, n_nodes=2 * model.n_nodes, tail_probability=1e-12)
    e_step = model.create_e_step(model.prepare_data(model.encoder.encode(table)), fit.param_batch.block_params[0])
    log_densities = e_step.compute_log_density(slice(0, len(table)))[0].T
    return abs(logsumexp(log_densities + np.log(fit.param_batch.weights[0]), axis=1).sum() - fit.loglik)


def benchmark_simulated():
    """The numbers of clusters that BIC selects for 600 rows of two clusters and one factor, for each of 5 seeds."""
    rows = []
    for kind, independent in {"continuous": mz.Gaussian("VVI"), "binary": mz.Bernoulli()}.items():
        for family in (independent, mz.LatentTrait()):
            counts = []
            for seed in range(5):
                rng = np.random.default_rng(seed)
                values = np.outer(rng.choice([-1.5, 1.5], 600), [1, -1] * 5) + 1.8 * rng.normal(size=(600, 1))
                values += rng.logistic(size=values.shape) if kind == "binary" else rng.normal(size=values.shape)
                table = pd.DataFrame(1 * (values > 0) if kind == "binary" else values)
                counts.append(
                    mz.select(family, table, n_clusters=range(1, 6), n_init=2, random_state=0).best.n_clusters
                )
            rows.append({"columns": kind, "family": family.name, "clusters": counts})
    print_table("Two clusters with a common factor", rows)


def benchmark_factor_analysis():
    """One cluster against scikit-learn, on standardized columns."""
    rows = []
    for name, n_factors in [("labelled/wine13.csv", 3), ("tables/sonar.csv", 4)]:
        if (path := find_external_file(name)) is None:
            return
        table = pd.read_csv(path).drop(columns="label", errors="ignore").select_dtypes("number")
        table = (table - table.mean()) / table.std()
        expected = FactorAnalysis(n_factors, tol=1e-9, max_iter=10_000, svd_method="lapack").fit(table)
        fit = mz.fit(mz.Mixture(mz.LatentTrait(n_factors, types="continuous"), 1), table)
        difference = fit.loglik - expected.score(table) * len(table)
        rows.append({"data": name, "factors": n_factors, "loglik": fit.loglik, "minus scikit-learn's": difference})
    print_table("One cluster", rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", mz.ConvergenceWarning)
    run_benchmarks(benchmark_factor_analysis, benchmark_simulated, benchmark_olive, benchmark_bfi)
