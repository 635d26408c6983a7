"""Bayesian sampling: effective draws per second beside NUTS, and the convergence of default runs."""

import warnings
from functools import partial

import arviz as az
import numpy as np

import mixzoo as mz
from benchmarks.harness import print_table, run_benchmarks, time_call

SEED_COUNT = 5


def compute_min_ess(idata, names, method="bulk"):
    return min(float(np.nanmin(az.ess(idata, var_names=[name], method=method)[name])) for name in names)


def average_runs(runs, names):
    """The mean CPU seconds, smallest bulk ESS and smallest tail ESS of `runs`, each a (seconds, ArviZ data) pair."""
    figures = [
        (seconds, compute_min_ess(idata, names), compute_min_ess(idata, names, "tail")) for seconds, idata in runs
    ]
    return np.mean(figures, axis=0).tolist()


def sample_pymc_baseline(kind, data, true_params):
    """Sample the marginalized mixture with PyMC's NUTS, initialized at `true_params` to avoid label switching."""
    import pymc as pm

    with pm.Model():
        weight = pm.Dirichlet("weight", np.ones(3))
        if kind == "Poisson":
            model = pm.Poisson.dist(pm.Gamma("rate", 1, 0.1, shape=true_params.shape))
        else:
            model = pm.Normal.dist(
                pm.Normal("mean", 0, 10, shape=true_params.shape), pm.HalfNormal("sd", 3, shape=true_params.shape)
            )
        pm.Potential(
            "rows", pm.math.logsumexp(pm.logp(model, data[:, None]).sum(axis=2) + pm.math.log(weight), axis=1).sum()
        )
        initvals = {"rate" if kind == "Poisson" else "mean": true_params}
        return pm.sample(chains=4, cores=1, initvals=initvals, init="adapt_diag", random_seed=0, progressbar=False)


def benchmark_speed():
    rng, rows = np.random.default_rng(0), []
    labels = rng.choice(3, 2000, p=[0.5, 0.3, 0.2])
    rates, means = rng.gamma(2, 3, (3, 4)), rng.normal(0, 1.5, (3, 4))
    for kind, family, data, true_params, names in [
        ("Poisson", mz.Poisson(), rng.poisson(rates[labels]), rates, ["rate"]),
        ("Gaussian", mz.Gaussian("diag"), rng.normal(means[labels]), means, ["mean"]),
    ]:
        model = mz.Mixture(family, 3)
        mz.sample(model, data, random_state=SEED_COUNT)
        runs = [time_call(partial(mz.sample, model, data, random_state=seed)) for seed in range(SEED_COUNT)]
        baseline_run = time_call(partial(sample_pymc_baseline, kind, data, true_params))
        (seconds, ess, tail_ess), (baseline_seconds, baseline_ess, baseline_tail_ess) = (
            average_runs(runs, list(runs[0][1].posterior.data_vars)),
            average_runs([baseline_run], ["weight", *names]),
        )
        rows.append(
            {"mixture": kind, "mixzoo s": seconds, "mixzoo ESS": ess, "NUTS s": baseline_seconds}
            | {"NUTS ESS": baseline_ess, "ratio of ESS per second": ess / seconds / (baseline_ess / baseline_seconds)}
            | {"ratio for tail ESS": tail_ess / seconds / (baseline_tail_ess / baseline_seconds)}
        )
    print_table("The smallest bulk ESS of a complete call: 2,000 rows, 4 columns, 3 clusters", rows)


def benchmark_convergence():
    datasets = mz.datasets
    rows = []
    for name, family, data in [
        ("Old Faithful", mz.Gaussian(), datasets.load_faithful()),
        ("penguins", None, datasets.load_penguins()),
        ("bfi", mz.DSO(), datasets.load_bfi()),
        ("game", mz.ISR(), datasets.load_game()),
        ("growth", mz.FunHDDC(), datasets.load_growth()),
    ]:
        for k in (2, 3):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                seconds, idata = time_call(lambda m=mz.Mixture(family, k), d=data: mz.sample(m, d, random_state=0))  # noqa: B008
            names = [key for key, variable in idata.posterior.data_vars.items() if variable.dtype.kind == "f"]
            rhat = max(float(np.nanmax(az.rhat(idata, var_names=[key])[key])) for key in names)
            messages = [str(record.message) for record in caught if record.category is mz.ConvergenceWarning]
            rows.append(
                {"data": name, "clusters": k, "seconds": seconds, "thin": mz.Posterior(idata).draws.settings["thin"]}
                | {"largest R-hat": f"{rhat:.3f}", "smallest ESS": compute_min_ess(idata, names)}
                | {"warning": messages[0].split(". ")[0] if messages else ""}
            )
    print_table("Default Gibbs runs", rows)


if __name__ == "__main__":
    run_benchmarks(benchmark_speed, benchmark_convergence)
