"""Each feature through Python, scikit-learn and the command line, and beside the fastest baseline.

The environment variable WORKLOADS, a comma-separated list, restricts the workloads.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

import mixzoo as mz
from benchmarks.baselines import BASELINES, FAST_FEATURES, REPLICATE_COUNT
from benchmarks.harness import SINGLE_THREAD_ENV, measure_min_time, print_table, run_benchmarks, time_call
from benchmarks.workloads import CLUSTER_COUNT, WORKLOADS, is_selected, simulate_supervised_table
from mixzoo.cli.app import app

ROW_COUNTS = (500, 50_000)


def create_cli_call(table, arguments, directory):
    """Write `table` to `directory`, and return a function that runs `mixzoo fit` on it, through to its report."""
    table.to_csv(directory / "data.csv", index=False)
    arguments = ["fit", str(directory / "data.csv"), *arguments, "--seed", "0", "--out", str(directory), "--force"]

    def run_command():
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output

    return run_command


def create_fit_calls(workload, row_count, directory):
    table = workload.create_table(row_count)
    calls = {"Python": partial(workload.fit, table), "scikit-learn": partial(workload.fit_estimator, table)}
    if workload.groups:  # MixtureClusterer takes no groups
        del calls["scikit-learn"]
    return calls | {"command line": create_cli_call(table, workload.cli_arguments, directory)}


def create_selection_calls(row_count, directory):
    table, counts = WORKLOADS["mixed"].create_table(row_count), range(1, 7)
    return {
        "Python": partial(mz.select, None, table, counts, random_state=0),
        "scikit-learn": partial(mz.MixtureClusterer(None, counts, random_state=0).fit, table),
        "command line": create_cli_call(table, [], directory),
    }


def create_supervised_calls(estimator_class, target, row_count, directory):
    table = simulate_supervised_table(row_count, column_count=6)
    X, y = table.filter(like="x"), table[target]
    calls = {"scikit-learn": lambda: estimator_class(random_state=0).fit(X, y).predict(X)}
    if estimator_class in (mz.KFCRegressor, mz.KFCClassifier):
        task = "regression" if estimator_class is mz.KFCRegressor else "classification"
        calls["command line"] = create_cli_call(X.join(y), ["--target", target, "--task", task], directory)
    return calls


INTERFACE_CASES = {name: partial(create_fit_calls, workload) for name, workload in WORKLOADS.items()} | {
    "select": create_selection_calls,
    "MixtureClassifier": partial(create_supervised_calls, mz.MixtureClassifier, "label"),
    "KFCRegressor": partial(create_supervised_calls, mz.KFCRegressor, "y"),
    "KFCClassifier": partial(create_supervised_calls, mz.KFCClassifier, "label"),
    "CLERE": partial(create_supervised_calls, mz.CLERERegressor, "y"),
}


def benchmark_interfaces():
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        for name in filter(is_selected, INTERFACE_CASES):
            rows.append({"workload": name})
            for row_count in ROW_COUNTS:
                calls = INTERFACE_CASES[name](row_count, Path(directory))
                if row_count == ROW_COUNTS[0]:
                    list(calls.values())[-1]()  # loads the modules and kernels
                rows[-1] |= {f"{interface}, {row_count:,}": time_call(call)[0] for interface, call in calls.items()}
            print(rows[-1], file=sys.stderr)
    print_table("CPU seconds by interface and row count, without imports", rows)


def create_method_calls(workload, table, path):
    """The fit, and a function for each feature that some baseline supports."""
    fit = workload.fit(table)
    return fit, {
        "fit": partial(workload.fit, table),
        "one start": partial(workload.fit, table, n_init=1),
        "cem": partial(workload.fit, table, method="cem"),
        "sem": partial(workload.fit, table, method="sem"),
        "select 1:4": partial(mz.select, workload.family, table, range(1, 5), random_state=0),
        "bootstrap": partial(mz.bootstrap, fit, REPLICATE_COUNT, random_state=0),
        "bootstrap, n_init=0": partial(mz.bootstrap, fit, REPLICATE_COUNT, n_init=0, random_state=0),
        "predict": partial(fit.predict, table),
        "simulate": partial(fit.simulate, len(table)),
        "save, load": lambda: (fit.save(path), mz.load(path)),
    }


def compare_with_baselines(name, row_count, path):
    table = WORKLOADS[name].create_table(row_count)
    fit, calls = create_method_calls(WORKLOADS[name], table, path)
    results = {key: run(np.asarray(table, float), CLUSTER_COUNT) or {} for key, run in BASELINES[name].items()}
    for feature, call in calls.items():
        if times := {baseline: result[feature] for baseline, result in results.items() if feature in result}:
            baseline = min(times, key=times.get)
            seconds = measure_min_time(call, 5 if feature in FAST_FEATURES else 2)
            row = {"workload": name, "rows": row_count, "feature": feature, "seconds": seconds, "baseline": baseline}
            difference = fit.loglik - results[baseline]["loglik"] if feature == "fit" else np.nan
            yield row | {"ratio": times[baseline] / seconds, "loglik gain": difference}


def benchmark_baselines():
    with tempfile.TemporaryDirectory() as directory:
        for name in filter(is_selected, BASELINES):
            path = Path(directory) / "fit.nc"
            rows = [row for count in (500, 20_000) for row in compare_with_baselines(name, count, path)]
            print_table("The time of the fastest baseline, which runs one start, divided by that of mixzoo", rows)


def benchmark_startup():
    # The first run writes the bytecode cache, as installation does.
    environment = SINGLE_THREAD_ENV | {"PYTHONDONTWRITEBYTECODE": ""}

    def measure_process_time(*arguments):
        timings = []
        for _ in range(2):
            start = os.times()
            subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, check=True)
            end = os.times()
            timings.append(end.children_user + end.children_system - start.children_user - start.children_system)
        return min(timings)

    data_path = Path(mz.datasets.__file__).with_name("data") / "aeres.csv"
    with tempfile.TemporaryDirectory() as directory:
        options = ["--levels", "C,B,A,A+", "--id", "university", "--seed", "0", "--out", directory, "--force"]
        row = {
            "imports": measure_process_time("-c", "import pandas, xarray, scipy.optimize, numba, matplotlib.pyplot"),
            "mixzoo fit": measure_process_time("-m", "mixzoo", "fit", data_path, *options),
            "mixzoo --help": measure_process_time("-m", "mixzoo", "--help"),
        }
    print_table("CPU seconds of a whole process on AERES, report included, beside importing the dependencies", [row])


if __name__ == "__main__":
    warnings.simplefilter("ignore", mz.MixzooWarning)
    run_benchmarks(benchmark_interfaces, benchmark_baselines, benchmark_startup)
