"""Gibbs against PyMC for every family that has a prior: `python -m benchmarks.engines [FAMILY ...]`."""

import sys
import warnings
from pathlib import Path

import arviz as az
import numpy as np
from scipy import stats

import mixzoo as mz
from benchmarks.harness import print_table, time_call

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from calibration import CASES_WITH_PRIOR


def estimate_posterior_means(idata):
    """Return the posterior means of label-invariant quantities and their Monte Carlo variances."""
    draws = idata.posterior
    weight, series = draws["weight"].values, [idata.sample_stats["loglik"].values]
    for name in sorted(draws.data_vars):
        values = draws[name].values.reshape(*weight.shape, -1)
        values = values[..., ~np.isnan(values).all(axis=(0, 1, 2))]  # a column may lack a level
        for power in (1, 2):
            series.extend(np.einsum("cdk,cdkj->jcd", weight, values**power))
    return np.array(
        [[trace.mean(), trace.var() / az.ess(trace, method="mean") if trace.std() else 0] for trace in series]
    ).T


def compare_engines(name):
    case = CASES_WITH_PRIOR[name]
    model, data = mz.Mixture(case.family, 2), case.create_data(100)
    gibbs = mz.sample(model, data, draws=2000, thin=2, random_state=0)
    seconds, nuts = time_call(
        lambda: mz.sample(model, data, engine="pymc", draws=500, tune=300, chains=2, random_state=0)
    )
    (gibbs_mean, gibbs_variance), (nuts_mean, nuts_variance) = (
        estimate_posterior_means(gibbs),
        estimate_posterior_means(nuts),
    )
    # If a discrete quantity is constant in the PyMC chains, use the Gibbs variance, scaled for 8 times fewer draws.
    variance = gibbs_variance + np.where(nuts_variance > 1e-20 * nuts_mean**2, nuts_variance, 8 * gibbs_variance)
    z = abs(gibbs_mean - nuts_mean) / np.sqrt(variance + 1e-18 * gibbs_mean**2 + 1e-300)
    print(f"{name}: {z.max():.2f}", file=sys.stderr)
    return {
        "family": name,
        "quantities": len(z),
        "largest z": z.max(),
        "divergences": int(nuts.sample_stats["diverging"].sum()),
        "PyMC seconds": seconds,
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", mz.ConvergenceWarning)  # the PyMC runs are short
    rows = [compare_engines(name) for name in sys.argv[1:] or CASES_WITH_PRIOR]
    print_table("Differences between the engines' posterior means, in Monte Carlo standard errors", rows)
    quantity_count, max_z = sum(row["quantities"] for row in rows), max(row["largest z"] for row in rows)
    critical_z = stats.norm.isf(0.005 / quantity_count)
    print(f"\nLargest z of {quantity_count}: {max_z:.2f}; Bonferroni's 1% limit is {critical_z:.2f}.")
    sys.exit(int(not max_z < critical_z))
