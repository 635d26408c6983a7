"""Standard errors: coverage, the size of tests under a clustered design, speed beside poLCA, and memory.

python -m benchmarks.standard_errors [coverage] [design] [speed] [memory]
"""

import itertools
import warnings

import numpy as np
import pandas as pd

import mixzoo as mz
from benchmarks.harness import (
    find_external_file,
    measure_min_time,
    measure_peak_memory,
    print_table,
    run_benchmarks,
    run_r,
    time_over_seeds,
)

ROW_COUNT, WEIGHTS = 1000, [0.65, 0.35]
PROBABILITIES = np.array([[[0.6, 0.25, 0.15]] * 5, [[0.15, 0.25, 0.6]] * 5])
POPULATIONS = {
    "Gaussian": (mz.Gaussian(), {"mean": [[0, 0], [3, 2]], "covariance": [[[1, 0.3], [0.3, 1]], [[1.5, 0], [0, 0.7]]]}),
    "Categorical": (mz.Categorical(), {"probability": PROBABILITIES}),
    "DSO": (mz.DSO(levels=range(1, 6)), {"mode": [[1, 2, 2, 4], [4, 5, 3, 1]], "precision": [[0.5] * 4, [0.6] * 4]}),
    "ISR": (mz.ISR(), {"center": [list("abcde"), list("ecdba")], "precision": [0.8, 0.85]}),
}


def get_true_values(population, index):
    """The population's parameters at the keys `index` of a table."""
    values = {}
    for name, variable in population.params.data_vars.items():
        keys = itertools.product(*(variable[dim].values for dim in variable.dims))
        for (cluster, *labels), value in zip(keys, variable.values.ravel(), strict=True):
            values[name, ", ".join(map(str, labels)), cluster] = value
    return np.array([values[key] for key in index], float)


def simulate_survey(population, rng, stratum_count=10, psu_count=8, psu_size=25):
    """Cluster proportions that vary by PSU about `WEIGHTS`, and rows sampled with probabilities that depend on them."""
    psu = np.arange(stratum_count * psu_count).repeat(psu_size)
    proportions = rng.beta(*(5 * np.array(WEIGHTS[::-1])), psu[-1] + 1)[psu]
    labels = (rng.random(len(psu)) < proportions).astype(int)
    pool, pool_labels = population.simulate(6 * len(psu), rng, return_labels=True)
    indices = np.where(labels, *(np.flatnonzero(pool_labels == k)[: len(psu)] for k in (1, 0)))
    data = pool.iloc[indices].reset_index(drop=True)
    probabilities = np.where(pd.factorize(data.iloc[:, 0], sort=True)[0] == 0, 0.3, 0.9)
    is_sampled = rng.random(len(psu)) < probabilities
    design = mz.SurveyDesign(1 / probabilities[is_sampled], psu[is_sampled] // psu_count, psu[is_sampled])
    return data[is_sampled], design


def measure_coverage(name, run_count, is_survey=False, method=None):
    family, params = POPULATIONS[name]
    model, hits = mz.Mixture(family, 2), []
    population = model.with_params(WEIGHTS, **params)
    for seed in range(run_count):
        rng = np.random.default_rng(seed)
        data, design = simulate_survey(population, rng) if is_survey else (population.simulate(ROW_COUNT, rng), None)
        errors = mz.compute_standard_errors(mz.fit(model, data, design=design, random_state=seed), method)
        table = errors.table[errors.status != "fixed"]
        true_values = get_true_values(population, table.index)
        hits.append((table["low"] <= true_values) & (true_values <= table["high"]))  # a missing interval is a miss
    coverage = 100 * pd.concat(hits, axis=1).mean(axis=1)
    return {
        "population": name + ", clustered and weighted" * is_survey,
        "method": errors.method,
        "parameters": len(coverage),
        "coverage, %": coverage.mean(),
        "lowest": coverage.min(),
        "highest": coverage.max(),
        "of the weights": coverage["weight"].mean(),
    }


def benchmark_coverage(run_count=500):
    rows = [measure_coverage(name, run_count) for name in POPULATIONS]
    rows += [measure_coverage("Categorical", run_count, True, method) for method in (None, "observed")]
    print_table(f"Coverage of 95% intervals over {run_count} data sets", rows)


def benchmark_design(run_count=100):
    family, params = POPULATIONS["Categorical"]
    population, rows = mz.Mixture(family, 2).with_params(WEIGHTS, **params), []
    for seed in range(run_count):
        data, design = simulate_survey(population, np.random.default_rng(seed))
        choice = mz.select(family, data, range(1, 4), design=design, random_state=seed)
        test = mz.lr_test(choice.fits[1], 19, random_state=seed)
        rows.append({"select finds 2": choice.best.n_clusters == 2, "lr_test rejects 2": test.p_value <= 0.05})
    print_table(f"Percent of {run_count} clustered and weighted samples", [100 * pd.DataFrame(rows).mean()])


def benchmark_speed():
    if (path := find_external_file("surveys/election.csv")) is None:
        return
    frame = pd.read_csv(path)
    items = list(frame.columns[:12])
    frame = frame[[*items, "PARTY"]].dropna()
    frame = frame.apply(lambda column: pd.factorize(column, sort=True)[0] + 1)
    model = mz.Mixture(mz.Categorical(), 3)

    def run_analysis(seed):
        choice = mz.select(mz.Categorical(), frame[items], range(1, 7), random_state=seed)
        fit = mz.fit(model, frame, covariates=["PARTY"], random_state=seed)
        return [*choice.table["loglik"], fit.loglik], mz.compute_standard_errors(fit).table

    rows = []
    for title, options in {"3 classes": {}, "3 classes and PARTY": {"covariates": ["PARTY"]}}.items():
        data = frame if options else frame[items]
        seconds, fits = time_over_seeds(lambda seed, d=data, o=options: mz.fit(model, d, random_state=seed, **o), 5)
        error_seconds = measure_min_time(lambda f=fits[0]: mz.compute_standard_errors(f).table, 5)
        rows.append({"model": title, "fit, ms": 1e3 * seconds, "standard errors, ms": 1e3 * error_seconds})
    print_table("The election data", rows)
    seconds, results = time_over_seeds(run_analysis)
    rows = [{"program": "mixzoo", "seconds": seconds, "log-likelihoods": np.round(results[0][0], 1).tolist()}]
    code = f"""
    x <- as.data.frame(x); set.seed(1); run <- function(f, k) poLCA(f, x, k, nrep = 10, verbose = FALSE)$llik
    seconds <- cpu(logliks <- c(sapply(1:6, function(k) run(cbind({", ".join(items)}) ~ 1, k)),
                                run(cbind({", ".join(items)}) ~ PARTY, 3)))
    report(seconds, logliks)"""
    if output := run_r("poLCA", code, frame):
        rows.append({"program": "poLCA", "seconds": output[0][0], "log-likelihoods": output[0][1:].round(1).tolist()})
    print_table("1 to 6 classes, then 3 classes with a covariate and standard errors", rows)


def benchmark_memory():
    code = """
import numpy as np, mixzoo as mz
model = mz.Mixture(mz.Categorical(), 4)
probability = np.random.default_rng(0).dirichlet([3] * 4, (4, 25))
data, labels = model.with_params(probability=probability).simulate(100_000, 0, return_labels=True)
fit = mz.fit(model, data, init=labels, design={})
assert fit.n_params == 303 and mz.compute_standard_errors(fit).table["se"].notna().all()"""
    designs = {"none": None, "2,000 PSUs": "mz.SurveyDesign(psu=np.arange(100_000) // 50)"}
    rows = [{"design": name} | measure_peak_memory(code.format(design)) for name, design in designs.items()]
    print_table("A fit and its standard errors: 100,000 rows and 303 parameters", rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", mz.ConvergenceWarning)
    run_benchmarks(benchmark_coverage, benchmark_design, benchmark_speed, benchmark_memory)
