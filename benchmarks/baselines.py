"""Baseline implementations for the simulated problems, with their default settings.

A runner takes `(values, n_clusters)`. It returns a dictionary with the `loglik` of one EM run and the CPU seconds of
each supported feature, or None if the baseline is not installed.
"""

import importlib.util
import tempfile
import warnings
from functools import partial
from pathlib import Path

import joblib
from sklearn.mixture import GaussianMixture

from benchmarks.harness import measure_min_time, run_r, time_call

REPLICATE_COUNT = 20
FAST_FEATURES = ("predict", "simulate", "save, load")  # too short to time in one call


def time_python_estimator(create_estimator, values, n_clusters, **extra_calls):
    """Time a scikit-learn-style estimator. `extra_calls` maps feature names to functions of the fitted estimator."""
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        path, (seconds, estimator) = (
            Path(directory) / "file",
            time_call(lambda: create_estimator(n_clusters).fit(values)),
        )
        calls = extra_calls | {
            "select 1:4": lambda _: [create_estimator(k).fit(values).bic(values) for k in range(1, 5)],
            "predict": lambda fitted: fitted.predict(values),
            "simulate": lambda fitted: fitted.sample(len(values)),
            "save, load": lambda fitted: (joblib.dump(fitted, path), joblib.load(path)),
        }
        results = {"fit": seconds, "one start": seconds, "loglik": estimator.score(values) * len(values)}
        return results | {
            name: measure_min_time(lambda call=call: call(estimator), 5 if name in FAST_FEATURES else 1)
            for name, call in calls.items()
        }


def create_sklearn_runner(covariance):
    def create_estimator(n_clusters):
        return GaussianMixture(n_clusters, covariance_type=covariance, random_state=0)

    return partial(time_python_estimator, create_estimator)


def create_stepmix_runner(measurement):
    def run_baseline(values, n_clusters):
        if not importlib.util.find_spec("stepmix"):
            return None
        from stepmix.stepmix import StepMix

        return time_python_estimator(
            lambda k: StepMix(k, measurement=measurement, progress_bar=0, random_state=0),
            values,
            n_clusters,
            bootstrap=lambda fitted: fitted.bootstrap(values, n_repetitions=REPLICATE_COUNT, progress_bar=False),
        )

    return run_baseline


def create_r_runner(package, fit_code, loglik_code, calls):
    """`calls` maps feature names to R code that uses the data `x`, the cluster count `k` and the fit `f`."""
    calls = calls | {"save, load": "{saveRDS(f, 'file'); readRDS('file')}"}

    def run_baseline(values, n_clusters):
        names = list(calls)
        repeat_counts = [5 if name in FAST_FEATURES else 1 for name in names]
        timing_code = "".join(
            f", cpu(for (i in 1:{n}) {calls[name]}) / {n}" for name, n in zip(names, repeat_counts, strict=True)
        )
        code = f"set.seed(1); k <- {n_clusters}; report(cpu(f <- {fit_code}), {loglik_code}{timing_code})"
        rows = run_r(package, code, values)
        if rows and len(rows[0]) == 2 + len(names):  # a failed fit reports no log-likelihood
            return dict(zip(["fit", "loglik", *names], rows[0], strict=True)) | {"one start": rows[0][0]}

    return run_baseline


def create_mclust_runner(covariance_model):
    fit_code = f"Mclust(x, G = {{}}, modelNames = '{covariance_model}', verbose = FALSE)"
    calls = {
        "select 1:4": fit_code.format("1:4"),
        "bootstrap": f"MclustBootstrap(f, nboot = {REPLICATE_COUNT}, verbose = FALSE)",
        "predict": "predict(f, x)",
        "simulate": "sim(f$modelName, f$parameters, nrow(x))",
    }
    calls["bootstrap, n_init=0"] = calls["bootstrap"]  # mclust refits a replicate from the estimate only
    return create_r_runner("mclust", fit_code.format("k"), "f$loglik", calls)


def create_flexmix_runner(model):
    fit_code = f"flexmix(x ~ 1, k = {{}}, model = {model}(), control = list(minprior = 0, classify = '{{}}'))"
    calls = {
        "cem": fit_code.format("k", "CEM"),
        "sem": fit_code.format("k", "SEM"),
        "select 1:4": f"for (j in 1:4) {fit_code.format('j', 'auto')}",
        "predict": "clusters(f, list(x = x))",
    }
    return create_r_runner("flexmix", fit_code.format("k", "auto"), "f@logLik", calls)


BASELINES = {
    "Gaussian": {"scikit-learn": create_sklearn_runner("full"), "mclust": create_mclust_runner("VVV")},
    "diagonal Gaussian": {"scikit-learn": create_sklearn_runner("diag"), "mclust": create_mclust_runner("VVI")},
    "Poisson": {"flexmix": create_flexmix_runner("FLXMCmvpois")},
    "Categorical": {"StepMix": create_stepmix_runner("categorical")},
}
