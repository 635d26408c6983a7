"""Coverage and speed of `fit_three_step`: `python -m benchmarks.three_step [coverage] [speed]`."""

import importlib.util
import warnings
from collections import defaultdict

import numpy as np
import pandas as pd
from scipy.special import softmax

import mixzoo as mz
from benchmarks.harness import measure_min_time, print_table, run_benchmarks

ITEM_PROBABILITIES = np.where([[1] * 6, [1] * 3 + [0] * 3, [0] * 6], 0.825, 0.175)
MEANS = np.array([0.0, 0.5, 1.0])
SLOPES = np.array([0.0, 0.5, -0.5])
MODEL = mz.Mixture(mz.Bernoulli(), 3)
ESTIMATORS = [("bch", "modal"), ("bch", "proportional"), ("ml", "modal"), ("ml", "proportional"), ("two-step", "modal")]


def simulate_data(row_count, seed):
    """Six binary items of three classes, a normal outcome and a covariate."""
    rng = np.random.default_rng(seed)
    covariate = rng.normal(size=row_count)
    labels = rng.multinomial(1, softmax(np.outer(covariate, SLOPES), axis=1)).argmax(axis=1)
    items = (rng.random((row_count, 6)) < ITEM_PROBABILITIES[labels]).astype(int)
    return items, pd.Series(rng.normal(MEANS[labels]), name="y"), pd.Series(covariate, name="z")


def benchmark_coverage(sample_count=500, row_count=2000):
    is_covered, errors, entropies = defaultdict(list), defaultdict(list), []
    for seed in range(sample_count):
        items, outcome, covariate = simulate_data(row_count, seed)
        fit = mz.fit(MODEL, items, n_init=4, random_state=seed, n_jobs=1)
        order = np.argsort(-(fit.memberships.T @ items.sum(axis=1)) / fit.weights)  # the fitted cluster of each class
        entropies.append(fit.entropy)
        keys = [("mean", "y", k) for k in order] + [("coefficient", "z", k) for k in order[1:]]
        expected = np.r_[MEANS, SLOPES[1:]]
        for method, assignment in ESTIMATORS:
            result = mz.fit_three_step(fit, outcome, covariate, method, assignment=assignment, reference=order[0])
            table = result.table.loc[keys]
            is_covered[method, result.assignment].append((table["low"] < expected) & (expected < table["high"]))
            errors[method, result.assignment].append(table["estimate"] - expected)
    names = ["mean 0", "mean 1", "mean 2", "slope 1", "slope 2"]
    rows = [
        {"method": key[0], "assignment": key[1] or ""}
        | dict(zip(names, 100 * np.mean(is_covered[key], axis=0), strict=True))
        | {"largest bias": abs(np.mean(errors[key], axis=0)).max()}
        for key in is_covered
    ]
    title = f"Coverage (%) of 95% intervals: {sample_count} data sets of {row_count:,} rows"
    print_table(f"{title}, entropy {np.mean(entropies):.2f}", rows)


def fit_stepmix(items, outcome, method):
    from stepmix import StepMix

    steps = {"n_steps": 2} if method == "two-step" else {"n_steps": 3, "correction": method.upper()}
    models = {"measurement": "binary", "structural": "gaussian_diag"}
    with warnings.catch_warnings(action="ignore"):
        StepMix(3, **models, **steps, random_state=0, progress_bar=0).fit(items, outcome.to_frame())


def measure_times(row_count, method):
    items, outcome, covariate = simulate_data(row_count, 0)
    fit = mz.fit(MODEL, items, random_state=0)
    calls = {
        "outcome": lambda: mz.fit_three_step(fit, outcome, method=method).table,
        "covariate": lambda: mz.fit_three_step(fit, covariates=covariate, method=method).table,
        "fit and outcome": lambda: mz.fit_three_step(mz.fit(MODEL, items, random_state=0), outcome, None, method).table,
    }
    if importlib.util.find_spec("stepmix") and row_count <= 20_000:
        calls["StepMix, one start, no errors"] = lambda: fit_stepmix(items, outcome, method)
    return {name: 1000 * measure_min_time(call, 3) for name, call in calls.items()}


def benchmark_speed():
    rows = [
        {"rows": row_count, "method": method} | measure_times(row_count, method)
        for row_count in (2000, 20_000, 200_000)
        for method in ("bch", "ml", "two-step")
    ]
    print_table("CPU milliseconds", rows)


if __name__ == "__main__":
    run_benchmarks(benchmark_coverage, benchmark_speed)
