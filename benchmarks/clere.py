"""`CLERERegressor` against lasso, ridge and R's clere: `python -m benchmarks.clere [prediction] [criterion] ...`.

The other parts are `peer` and `real`.
"""

import warnings

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV, RidgeCV
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mixzoo as mz
from benchmarks.harness import find_external_file, print_table, run_benchmarks, run_r, time_call

ROW_COUNT, COLUMN_COUNT, TEST_COUNT, SIGNAL_TO_NOISE = 50, 200, 500, 10
COEFFICIENTS = {
    "190 at 0, 10 at 1": np.repeat([0.0, 1], [190, 10]),
    "190 at 0, 5 at each of -1, 1": np.repeat([0.0, -1, 1], [190, 5, 5]),
    "195 at 1, 5 at 10": np.repeat([1.0, 10], [195, 5]),
    "128, 64, 8 at 0, 3, 15": np.repeat([0.0, 3, 15], [128, 64, 8]),
    "100 at each of 0, 1": np.repeat([0.0, 1], 100),
    "100 at each of -1, 1": np.repeat([-1.0, 1], 100),
    "no groups, geometric decay": (-0.7) ** np.arange(COLUMN_COUNT),
}
DESIGNS = [(name, columns) for name in COEFFICIENTS for columns in ("independent", "correlated")]
DESIGNS.append(("190 at 0, 10 at 1", "mixed units"))


def simulate_data(name, columns, seed):
    """Training and test data. Correlated columns are autoregressive, with correlation 0.7 between neighbours."""
    rng, indices = np.random.default_rng(seed), np.arange(COLUMN_COUNT)
    covariance = (0.7 if columns == "correlated" else 0.0) ** np.abs(indices - indices[:, np.newaxis])
    X = rng.normal(size=(ROW_COUNT + TEST_COUNT, COLUMN_COUNT)) @ np.linalg.cholesky(covariance).T
    coefficients = rng.permutation(COEFFICIENTS[name])
    signal_sd = np.sqrt(coefficients @ covariance @ coefficients)
    y = X @ coefficients / signal_sd + rng.normal(0, SIGNAL_TO_NOISE**-0.5, len(X))
    X = X * 10 ** rng.uniform(-2, 2, COLUMN_COUNT) if columns == "mixed units" else X
    return X[:ROW_COUNT], y[:ROW_COUNT], X[ROW_COUNT:], y[ROW_COUNT:]


def create_baselines(standardize):
    warnings.simplefilter("ignore", ConvergenceWarning)
    models = {"lasso": LassoCV(alphas=40, eps=0.005), "ridge": RidgeCV(np.logspace(-4, 6, 60))}
    return {name: make_pipeline(StandardScaler(with_std=standardize), model) for name, model in models.items()}


def compute_error(model, X, y):
    return np.mean((model.predict(X) - y) ** 2)


def benchmark_prediction(seed_count=10):
    rows = []
    for name, columns in DESIGNS:
        records = []
        for seed in range(1000, 1000 + seed_count):
            X, y, *test = simulate_data(name, columns, seed)
            models = {"CLERE": mz.CLERERegressor(random_state=seed)} | create_baselines(columns == "mixed units")
            record = {key: compute_error(model.fit(X, y), *test) for key, model in models.items()}
            low, high = models["CLERE"].predict_interval(test[0][:100]).T
            record["beats both"] = record["CLERE"] < min(record["lasso"], record["ridge"])
            records.append(record | {"90% coverage": np.mean((low < test[1][:100]) & (test[1][:100] < high))})
        rows.append({"coefficients": name, "columns": columns} | pd.DataFrame(records).mean().to_dict())
    print_table(f"Test mean squared error over {seed_count} seeds; the noise variance is 0.1", rows)


def benchmark_criterion(seed_count=3):
    """The error of each fixed number of groups, and of choosing among them by AIC or BIC."""
    records = []
    for name, columns in DESIGNS:
        for seed in range(seed_count):
            X, y, *test = simulate_data(name, columns, seed)
            models = [mz.CLERERegressor(count, random_state=seed).fit(X, y) for count in range(1, 5)]
            errors = [compute_error(model, *test) for model in models]
            table = pd.concat([model.criteria_ for model in models])
            aic = 2 * (table["n_params"] - table["loglik"])
            record = {f"{count} groups": error for count, error in enumerate(errors, 1)}
            record |= {"AIC": errors[aic.argmin()], "BIC": errors[table["bic"].argmin()]}
            records.append({"coefficients": name} | record)
    table = pd.DataFrame(records).groupby("coefficients", sort=False).mean()
    table.loc["all"] = table.mean()
    print_table("Test mean squared error by number of groups", table.reset_index())


def benchmark_peer(seed_count=2):
    """Both at their defaults, which in R is one group."""
    code = f"""train <- 1:{ROW_COUNT}
    seconds <- cpu(fit <- fitClere(y = x[train, 1], x = x[train, -1], seed = 1))
    report(seconds, mean((predict(fit, x[-train, -1]) - x[-train, 1])^2))"""
    mz.CLERERegressor().fit(*simulate_data(*DESIGNS[0], 0)[:2])
    records = []
    for name in COEFFICIENTS:
        for seed in range(seed_count):
            X, y, *test = simulate_data(name, "correlated" if seed % 2 else "independent", seed)
            if (results := run_r("clere", code, np.c_[np.r_[y, test[1]], np.r_[X, test[0]]])) is None:
                return
            seconds, model = time_call(lambda X=X, y=y, seed=seed: mz.CLERERegressor(random_state=seed).fit(X, y))
            records.append([name, seconds, compute_error(model, *test), *np.concatenate(results)])
    names = [f"{method} {measure}" for method in ("mixzoo", "R") for measure in ("s", "error")]
    table = pd.DataFrame(records, columns=["coefficients", *names]).groupby("coefficients", sort=False).mean()
    table.loc["all"] = table.mean()
    print_table("CPU seconds and test mean squared error", table.reset_index())


def load_real_data():
    for name, column in (("coffee", "value"), ("kneading", "resistance")):
        if path := find_external_file(f"curves/{name}.csv"):
            table = pd.read_csv(path)
            X = table.pivot(index="id", columns="t", values=column)
            yield f"{name}: label", X.to_numpy(), table.groupby("id")["label"].first().to_numpy(float)
    if path := find_external_file("curves/canadian_weather.csv"):
        table = pd.read_csv(path)
        X = table.pivot(index="id", columns="t", values="temperature_c")
        y = np.log(table.groupby("id")["precipitation_mm"].sum())
        yield "weather: log precipitation from temperature", X.to_numpy(), y.to_numpy()


def benchmark_real():
    rows = []
    for name, X, y in load_real_data():
        row = {"data": name, "rows": len(X), "columns": X.shape[1]}
        for key, model in ({"CLERE": mz.CLERERegressor(random_state=0)} | create_baselines(True)).items():
            predictions = cross_val_predict(model, X, y, cv=KFold(5, shuffle=True, random_state=0))
            row[key] = np.mean((predictions - y) ** 2) / y.var()
        rows.append(row | {"groups": mz.CLERERegressor(random_state=0).fit(X, y).n_groups_})
    print_table("Five-fold mean squared error over the variance of the response", rows)


if __name__ == "__main__":
    run_benchmarks(benchmark_prediction, benchmark_criterion, benchmark_peer, benchmark_real)
