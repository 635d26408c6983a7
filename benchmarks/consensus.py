"""Consensus rules: accuracy and coverage on real tables, and speed beside GradientCOBRA."""

import importlib.util

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.model_selection import train_test_split

import mixzoo as mz
from benchmarks.harness import find_external_file, print_table, run_benchmarks, time_call


def load_real_tables():
    """Return {name: (X, y, is_classification)}, numeric and without missing values."""
    tables = {
        "diabetes": (*load_diabetes(return_X_y=True, scaled=False), False),
        "breast cancer": (*load_breast_cancer(return_X_y=True), True),
        "wine cultivars": (*load_wine(return_X_y=True), True),
    }
    for name, file, target in (
        ("concrete", "concrete", "compressive_strength"),
        ("red wine", "wine_red", "quality"),
        ("penguin mass", "penguins", "body_mass_g"),
        ("geyser waiting", "faithful", "waiting"),
    ):
        if path := find_external_file(f"tables/{file}.csv"):
            table = pd.read_csv(path).dropna()
            inputs = pd.get_dummies(table.drop(columns=target), drop_first=True)
            tables[name] = (inputs.to_numpy(float), table[target].to_numpy(float), False)
    return tables


def simulate_candidates(n_rows, seed=0):
    """Return four predictions (noisy, shrunken, quadratically biased, omitting one input) and the response."""
    rng = np.random.default_rng(seed)
    first, second = rng.normal(size=(2, n_rows))
    true_mean = 3 * first + 2 * np.sin(2 * second)
    predictions = np.c_[true_mean, 0.7 * true_mean, true_mean + 0.1 * true_mean**2, 3 * first]
    return predictions + rng.normal(size=(n_rows, 4)) * [1, 0.5, 0.5, 0.2], true_mean + rng.normal(size=n_rows)


def compute_rmse(predicted, y):
    return float(np.sqrt(np.mean((predicted - y) ** 2)))


def benchmark_tables(n_splits=3):
    rows = []
    for name, (X, y, is_classification) in load_real_tables().items():
        runs = []
        for seed in range(n_splits):
            X_train, X_test, y_train, y_test = train_test_split(
                X, y, random_state=seed, stratify=y if is_classification else None
            )
            model = (mz.CobraClassifier if is_classification else mz.CobraRegressor)(random_state=seed).fit(
                X_train, y_train
            )
            compute_error = (lambda predicted, y: 100 * np.mean(predicted != y)) if is_classification else compute_rmse
            predictions = model.predict_candidates(X_test)
            run = {candidate: compute_error(predictions[candidate].to_numpy(), y_test) for candidate in predictions}
            run["consensus"] = compute_error(model.predict(X_test), y_test)
            if not is_classification:
                low, high = model.predict_interval(X_test).T
                run["90% coverage"] = 100 * np.mean((low <= y_test) & (y_test <= high))
            runs.append(run)
        mean = pd.DataFrame(runs).mean()
        rows.append({"table": name, **mean, "ratio to best": f"{mean['consensus'] / mean.iloc[:3].min():.3f}"})
    print_table(f"Test RMSE or error %, mean of {n_splits} splits", rows)


def benchmark_speed():
    if importlib.util.find_spec("gradientcobra") is None:
        print("skipped: gradientcobra is not installed")
        return
    from gradientcobra.gradientcobra import GradientCOBRA

    rows = []
    # The number of the baseline's gradient steps, and so its time, depends on the units of the response.
    for n_rows, unit in ((1000, 1), (1000, 10)):
        X, y, X_test, y_test = (unit * array for array in (*simulate_candidates(n_rows), *simulate_candidates(1000, 1)))
        case = {"rows": n_rows, "noise sd": unit}
        baseline = GradientCOBRA(random_state=0, show_progress=False)
        baseline_seconds, predicted = time_call(lambda: baseline.fit(X, y, as_predictions=True).predict(X_test))  # noqa: B023
        rows.append(
            {
                **case,
                "rule": "GradientCOBRA",
                "seconds": baseline_seconds,
                "RMSE": f"{compute_rmse(predicted, y_test):.4f}",
            }
        )
        for rule in ("auto", "cobra", "kernel"):
            model = mz.CobraRegressor("precomputed", rule, random_state=0).fit(X[:50], y[:50])
            seconds, predicted = time_call(lambda: model.fit(X, y).predict(X_test))  # noqa: B023
            rmse_text = f"{compute_rmse(predicted, y_test):.4f}"
            rows.append(
                {**case, "rule": rule, "seconds": seconds, "RMSE": rmse_text, "speed-up": baseline_seconds / seconds}
            )
    print_table("Tune, fit and predict 1,000 rows from four precomputed candidates", rows)


if __name__ == "__main__":
    run_benchmarks(benchmark_tables, benchmark_speed)
