"""KFC: its errors on the published designs and on real tables, and its speed beside kfc-procedure."""

import importlib.util
import warnings

import numpy as np
from scipy.stats import sem
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.model_selection import train_test_split

import mixzoo as mz
from benchmarks.consensus import load_real_tables
from benchmarks.harness import print_table, run_benchmarks, time_call

# The best aggregate's RMSE and error rate in %, from Has's thesis slides (2022).
PUBLISHED = {
    "exponential": (36.75, 2.09),
    "poisson": (8.22, 7.96),
    "geometric": (16.61, 2.52),
    "normal2d": (5.37, 11.22),
    "normal3d": (18.41, 9.54),
}


def compute_error(predicted, y, is_classification):
    if is_classification:
        return 100 * np.mean(np.ravel(predicted) != y)
    return np.sqrt(np.mean((np.ravel(predicted) - y) ** 2))


def compute_coverage(model, X, y):
    low, high = model.predict_interval(X).T
    return 100 * np.mean((low <= y) & (y <= high))


def benchmark_designs(run_count=4):
    for is_classification, estimator_class in enumerate((mz.KFCRegressor, mz.KFCClassifier)):
        rows = []
        for name, published in PUBLISHED.items():
            scores = []
            for seed in range(run_count):
                data = mz.datasets.make_kfc(
                    name, "classification" if is_classification else "regression", random_state=seed
                )
                model = estimator_class(random_state=seed).fit(data.X_train, data.y_train)
                errors = [
                    compute_error(predicted, data.y_test, is_classification)
                    for predicted in (model.predict(data.X_test), data.best_test)
                ]
                scores.append(
                    [*errors, np.nan if is_classification else compute_coverage(model, data.X_test, data.y_test)]
                )
            mean_error, true_model_error, mean_coverage = np.mean(scores, axis=0)
            row = {
                "design": name,
                "KFC": mean_error,
                "standard error": sem(scores)[0],
                "published": published[is_classification],
            }
            rows.append(
                row
                | {"true model": true_model_error, "ratio": mean_error / true_model_error}
                | ({} if is_classification else {"coverage %": mean_coverage})
            )
        print_table(f"Default KFC over {run_count} runs: {'error rate in %' if is_classification else 'RMSE'}", rows)


def create_baseline():
    if importlib.util.find_spec("kfc_procedure") is None:
        print("skipped: kfc-procedure is not installed")
        return None
    import kfc_procedure

    warnings.simplefilter("ignore")
    divergences = ["euclidean", "gkl", "logistic", "is"]
    return kfc_procedure.KFCRegressor(
        divergences=divergences, local_model="linear_regression", combiner="gradientcobra", random_state=0
    )


def scale_to_unit_cube(X_train, X_test):
    """Rescale the inputs into (0, 1): kfc-procedure requires them to be in every divergence's domain."""
    low, width = X_train.min(axis=0), np.ptp(X_train, axis=0) + 1e-9
    return [np.clip(0.01 + 0.98 * (data - low) / width, 0.001, 0.999) for data in (X_train, X_test)]


def benchmark_tables(split_count=3):
    rows = []
    for name, (X, y, is_classification) in load_real_tables().items():
        scores = []
        for seed in range(split_count):
            X_train, X_test, y_train, y_test = train_test_split(np.asarray(X, float), np.asarray(y), random_state=seed)
            model_class = mz.KFCClassifier if is_classification else mz.KFCRegressor
            forest_class = RandomForestClassifier if is_classification else RandomForestRegressor
            model = model_class(random_state=seed).fit(X_train, y_train)
            forest = forest_class(random_state=seed).fit(X_train, y_train)
            errors = [
                compute_error(estimator.predict(X_test), y_test, is_classification) for estimator in (model, forest)
            ]
            scores.append([*errors, np.nan if is_classification else compute_coverage(model, X_test, y_test)])
        means = np.mean(scores, axis=0)
        rows.append({"table": name} | dict(zip(["KFC", "forest", "coverage %"], means, strict=True)))
    print_table(f"Test RMSE, or error rate in %, over {split_count} splits", rows)


def benchmark_speed():
    rows = []
    for n_rows in (400, 2000):
        data = mz.datasets.make_kfc("poisson", n_train=n_rows, n_test=n_rows // 4, random_state=1)
        seconds, predicted = time_call(
            lambda d=data: mz.KFCRegressor(random_state=0).fit(d.X_train, d.y_train).predict(d.X_test)
        )
        row = {"rows": n_rows, "mixzoo s": seconds, "mixzoo RMSE": compute_error(predicted, data.y_test, False)}
        if n_rows == 2000 and (baseline := create_baseline()):
            X_train, X_test = scale_to_unit_cube(data.X_train, data.X_test)
            baseline_seconds, baseline_predicted = time_call(
                lambda m=baseline, a=X_train, d=data, b=X_test: m.fit(a, d.y_train).predict(b)
            )
            row |= {
                "kfc-procedure s": baseline_seconds,
                "kfc-procedure RMSE": compute_error(baseline_predicted, data.y_test, False),
                "ratio": baseline_seconds / seconds,
            }
        rows.append(row)
    print_table("Fitting the Poisson design, and predicting a quarter as many rows", rows[1:])


if __name__ == "__main__":
    run_benchmarks(benchmark_designs, benchmark_tables, benchmark_speed)
