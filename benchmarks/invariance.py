"""The size of the invariance tests: how often they reject a true null at the 5% level.

Run ``python -m benchmarks.invariance [simple | clustered] [data set count]``.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.stats import chi2

import mixzoo as mz

LEVEL = 0.05
DATA_SET_COUNTS = {"simple": 500, "clustered": 200}
GROUP_COUNT, ROWS_PER_GROUP, ROWS_PER_PSU = 2, 1000, 20
PROBABILITIES = np.array([[0.85, 0.8, 0.75, 0.8, 0.7], [0.2, 0.25, 0.15, 0.3, 0.2]])  # (cluster, item)
MEAN_WEIGHT = 0.4  # of the second cluster, in every group
PSU_CONCENTRATION = 8  # of the beta distribution of that weight over the primary sampling units


def simulate_survey(rng: np.random.Generator, is_clustered: bool) -> tuple[pd.DataFrame, np.ndarray, dict]:
    """Answers whose distribution is the same in all groups, the groups, and the design argument of `fit`."""
    row_count = GROUP_COUNT * ROWS_PER_GROUP
    groups, psu = np.arange(row_count) // ROWS_PER_GROUP, np.arange(row_count) // ROWS_PER_PSU
    weights, options = np.full(row_count, MEAN_WEIGHT), {}
    if is_clustered:
        weights = rng.beta(PSU_CONCENTRATION * MEAN_WEIGHT, PSU_CONCENTRATION * (1 - MEAN_WEIGHT), psu[-1] + 1)[psu]
        options["design"] = mz.SurveyDesign(rng.lognormal(0, 0.5, row_count), groups, psu)
    probabilities = PROBABILITIES[(rng.random(row_count) < weights).astype(int)]
    return pd.DataFrame(rng.binomial(1, probabilities)), groups, options


def measure_size(is_clustered: bool, data_set_count: int) -> pd.DataFrame:
    """For each test, the proportion of data sets in which it rejects, and that without the design's scaling."""
    model, tables = mz.Mixture(mz.Categorical(), 2), []
    for seed in range(data_set_count):
        data, groups, options = simulate_survey(np.random.default_rng([int(is_clustered), seed]), is_clustered)
        arguments = [{}, {"groups": groups}, {"groups": groups, "invariant": False}]
        fits = [mz.fit(model, data, random_state=seed, **options, **extra) for extra in arguments]
        table = mz.compare_invariance(*fits)
        unscaled_p_values = chi2.sf(2 * table["loglik"].diff(), table["n_params"].diff())
        tables.append(pd.DataFrame({"rejected": table["p_value"], "unscaled": unscaled_p_values})[1:] < LEVEL)
    return pd.concat(tables).groupby("model", sort=False).mean()


if __name__ == "__main__":
    warnings.simplefilter("ignore", mz.ConvergenceWarning)
    for design in sys.argv[1:2] or DATA_SET_COUNTS:
        count = int(sys.argv[2]) if sys.argv[2:] else DATA_SET_COUNTS[design]
        print(f"{design} sample, {count} data sets\n{measure_size(design == 'clustered', count)}", flush=True)
