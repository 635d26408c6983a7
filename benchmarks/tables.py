"""Seconds per Gaussian EM iteration, beside scikit-learn."""

import warnings

import numpy as np
from sklearn.mixture import GaussianMixture

import mixzoo as mz
from benchmarks.harness import print_table, run_benchmarks, time_call


def time_iteration(run, iteration_count):
    """Return the seconds per iteration from the difference of two run lengths, which excludes data preparation."""
    run(1)
    with warnings.catch_warnings(action="ignore"):
        return (time_call(lambda: run(1 + iteration_count))[0] - time_call(lambda: run(1))[0]) / iteration_count


def create_mixzoo_runner(family, data, labels):
    model = mz.Mixture(family, labels.max() + 1)
    return lambda n: mz.fit(model, data, init=labels, max_iter=n, tol=0)


def benchmark_gaussian():
    rows, rng = [], np.random.default_rng(0)
    for n_rows, n_columns in [(100_000, 10), (10_000, 200)]:
        labels = rng.integers(8, size=n_rows)
        data = rng.normal(size=(n_rows, n_columns)) + rng.normal(size=(8, n_columns))[labels] * 2 / np.sqrt(n_columns)
        for covariance_type in ("full", "diag"):
            run = create_mixzoo_runner(mz.Gaussian(covariance_type), data, labels)
            initial_params = run(1).params
            precisions = (
                np.linalg.inv(initial_params.covariance)
                if covariance_type == "full"
                else 1 / initial_params.variance.values
            )
            baseline = GaussianMixture(
                8, covariance_type=covariance_type, tol=0, reg_covar=0, init_params="random_from_data"
            )
            baseline.set_params(
                weights_init=initial_params.weight.values,
                means_init=initial_params["mean"].values,
                precisions_init=precisions,
            )
            warnings.simplefilter("ignore")
            baseline_seconds = time_iteration(
                lambda n, baseline=baseline, data=data: baseline.set_params(max_iter=n).fit(data), 4
            )
            seconds = time_iteration(run, 20 if n_columns < 100 else 5)
            rows.append(
                {"rows": n_rows, "columns": n_columns, "covariance": covariance_type, "mixzoo ms": seconds * 1e3}
                | {"scikit-learn ms": baseline_seconds * 1e3, "ratio": baseline_seconds / seconds}
            )
    print_table("One iteration with 8 overlapping clusters, against GaussianMixture", rows)


if __name__ == "__main__":
    run_benchmarks(benchmark_gaussian)
