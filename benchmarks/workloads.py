"""A simulated table for each feature, with the equivalent Python and command-line declarations of its model."""

import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import mixzoo as mz
from benchmarks import problems
from benchmarks.problems import LEVELS, ProblemConfig, simulate_latent_scores

CLUSTER_COUNT, VISIT_COUNT, STATE_COUNT, STEP_COUNT = 3, 5, 4, 12
FORMULA = "y ~ x0 + x1 + x2"


@dataclass(frozen=True)
class Workload:
    family: Any
    simulate: Callable  # (config, rng) -> table
    cli_options: str
    convert: Callable = pd.DataFrame  # table -> the `data` of `mz.fit`
    noise: bool = False
    groups: str | None = None

    def create_table(self, row_count, population_size=None):
        """The first `row_count` of `population_size` rows, so that tables of two sizes can share their parameters."""
        config = ProblemConfig(population_size or row_count, n_clusters=CLUSTER_COUNT)
        table = pd.DataFrame(self.simulate(config, np.random.default_rng(7))).head(row_count)
        return table.rename(columns=lambda name: f"x{name}" if isinstance(name, int) else name)

    def fit(self, table, **options):
        model = mz.Mixture(self.family, CLUSTER_COUNT, noise=self.noise)
        return mz.fit(model, self.convert(table), groups=self.groups, random_state=0, **options)

    def fit_estimator(self, table):
        estimator = mz.MixtureClusterer(self.family, CLUSTER_COUNT, noise=self.noise, random_state=0)
        return estimator.fit_predict(self.convert(table))

    @property
    def cli_arguments(self):
        return [*shlex.split(self.cli_options), "--clusters", str(CLUSTER_COUNT)]


def simulate_heavy_tails(config, rng):
    scores, centers, _ = simulate_latent_scores(config, rng)
    return centers + (scores - centers) / np.sqrt(rng.chisquare(4, (config.n_rows, 1)) / 4)


def simulate_outliers(config, rng):
    values = problems.simulate_factor_model(config, rng)
    return np.where(rng.random((config.n_rows, 1)) < 0.05, rng.uniform(-12, 12, values.shape), values)


def add_zeros(simulate):
    def simulate_with_zeros(config, rng):
        table = simulate(config, rng)
        return table * (rng.random(table.shape) > 0.25)

    return simulate_with_zeros


def simulate_factor_answers(config, rng):
    return np.digitize(problems.simulate_factor_model(config, rng), [-2, -0.7, 0.7, 2])


def simulate_grouped_answers(config, rng):
    table = problems.simulate_ordinal(config, rng)
    return table.assign(country=np.array(list("ABCD"))[rng.binomial(3, (1 + table[0]) / 6)])


def create_regression_simulator(sample_response, rows_per_unit=1, random_intercept_sd=0.0):
    def simulate_regression(config, rng):
        units = np.arange(config.n_rows) // rows_per_unit
        labels = rng.integers(config.n_clusters, size=config.n_rows)[units]
        X, slopes = rng.normal(size=(config.n_rows, 3)), rng.normal(0, 0.4, (config.n_clusters, 3))
        intercepts = labels + rng.normal(0, random_intercept_sd, config.n_rows)[units]
        table = pd.DataFrame(X).assign(y=sample_response(rng, intercepts + np.vecdot(X, slopes[labels])))
        return table.assign(unit=units) if rows_per_unit > 1 else table

    return simulate_regression


def sample_normal(rng, predictor):
    return rng.normal(predictor, 0.5)


def sample_poisson(rng, predictor):
    return rng.poisson(np.exp(1 + predictor))


def simulate_curve_table(config, rng):
    curves = problems.simulate_curves(config, rng)
    return pd.DataFrame(curves.values[..., 0], columns=curves.times)


def simulate_ranks(config, rng):
    return simulate_latent_scores(config, rng)[0].argsort().argsort() + 1


def simulate_states(config, rng):
    labels = rng.integers(config.n_clusters, size=config.n_rows)
    thresholds = rng.dirichlet(np.ones(STATE_COUNT), config.n_clusters).cumsum(axis=1)[labels]
    shifts = (rng.random((config.n_rows, STEP_COUNT, 1)) > thresholds[:, None]).sum(axis=2)
    return pd.DataFrame(
        np.array(list("abcd"))[shifts.cumsum(axis=1) % STATE_COUNT], columns=np.arange(1.0 * STEP_COUNT)
    )


def convert_to_curves(table):
    return mz.Curves(table.to_numpy(), table.columns.to_numpy(float))


def define_ordinal(family, options):
    return Workload(family, problems.simulate_ordinal, f"--model {options} --levels 0:4")


def define_ranking(family, options):
    return Workload(family, simulate_ranks, f"--model {options} --ranks", mz.Rankings.from_ranks)


def define_curves(family, tag):
    return Workload(family, simulate_curve_table, f"--model {tag} --wide --header-line 1", convert_to_curves)


simulate_scores = problems.create_table_simulator(lambda rng, scores, centers: scores)
simulate_lognormal = problems.create_table_simulator(lambda rng, scores, centers: np.exp(scores / 2))

WORKLOADS = {
    "mixed": Workload(None, problems.simulate_mixed_table, ""),
    "Gaussian": Workload(mz.Gaussian(), problems.simulate_factor_model, "--model gaussian --covariance VVV"),
    "diagonal Gaussian": Workload(mz.Gaussian("VVI"), simulate_scores, "--model gaussian --covariance VVI"),
    "HDDC": Workload(mz.HDDC(), problems.simulate_factor_model, "--model hddc"),
    "Poisson": Workload(mz.Poisson(), problems.simulate_counts, "--model poisson"),
    "Categorical": define_ordinal(mz.Categorical(LEVELS), "categorical"),
    "DSO": define_ordinal(mz.DSO(LEVELS), "dso"),
    "ISR": define_ranking(mz.ISR(), "isr"),
    "PlackettLuce": define_ranking(mz.PlackettLuce(), "plackett-luce"),
    "FunHDDC": define_curves(mz.FunHDDC(), "funhddc"),
    "StudentT": Workload(mz.StudentT(), simulate_heavy_tails, "--model student-t --covariance VVV"),
    "LogNormal": Workload(mz.LogNormal("VVV"), simulate_lognormal, "--model lognormal --covariance VVV"),
    "zero-inflated counts": Workload(
        mz.ZeroInflated(mz.Poisson()), add_zeros(problems.simulate_counts), "--model zero-inflated-poisson"
    ),
    "zero-inflated amounts": Workload(
        mz.ZeroInflated(mz.LogNormal()), add_zeros(simulate_lognormal), "--model zero-inflated-lognormal"
    ),
    "noise": Workload(mz.Gaussian(), simulate_outliers, "--model gaussian --covariance VVV --noise", noise=True),
    "FunPCA": define_curves(mz.FunPCA(), "funpca"),
    "regression": Workload(
        mz.Regression(FORMULA), create_regression_simulator(sample_normal), f"--formula '{FORMULA}'"
    ),
    "count regression": Workload(
        mz.Regression(FORMULA, "poisson"),
        create_regression_simulator(sample_poisson),
        f"--formula '{FORMULA}' --distribution poisson",
    ),
    "regression by unit": Workload(
        mz.Regression(FORMULA, group="unit"),
        create_regression_simulator(sample_normal, VISIT_COUNT),
        f"--formula '{FORMULA}' --unit unit",
    ),
    "random effects": Workload(
        mz.Regression(FORMULA, group="unit", random="~ 1"),
        create_regression_simulator(sample_normal, VISIT_COUNT, 0.5),
        f"--formula '{FORMULA}' --unit unit --random 1",
    ),
    "joint Categorical": define_ordinal(
        {("x0", "x1"): mz.Categorical(LEVELS, joint=True), ("x2", "x3", "x4", "x5"): mz.Categorical(LEVELS)},
        "categorical --join x0,x1",
    ),
    "MarkovChain": Workload(
        mz.MarkovChain(), simulate_states, "--model markov-chain --wide --header-line 1", mz.StateSequences.from_wide
    ),
    "DSO max_steps": define_ordinal(mz.DSO(LEVELS, max_steps=2), "dso --max-steps 2"),
    "DSO trend": define_ordinal(mz.DSO(LEVELS, precision_trend=True), "dso --precision-trend yes"),
    "ISR trend": define_ranking(mz.ISR(precision_trend=True), "isr --precision-trend yes"),
    "groups": Workload(
        mz.Categorical(LEVELS),
        simulate_grouped_answers,
        "--model categorical --levels 0:4 --groups country",
        groups="country",
    ),
    "continuous LatentTrait": Workload(mz.LatentTrait(), problems.simulate_factor_model, "--model latent-trait"),
    "ordinal LatentTrait": Workload(
        mz.LatentTrait(types="ordinal"), simulate_factor_answers, "--model latent-trait --types ordinal"
    ),
}


def simulate_supervised_table(row_count, population_size=None, column_count=20):
    """Features `x0`, `x1`, ... in three classes `label`, and a response `y` with three distinct coefficients."""
    rng = np.random.default_rng(7)
    X, _, labels = simulate_latent_scores(
        ProblemConfig(population_size or row_count, column_count, separation=0.5), rng
    )
    y = X @ rng.choice([0, 0.5, -2], column_count) + rng.normal(size=len(X))
    return pd.DataFrame(X).add_prefix("x").assign(y=y, label=labels).head(row_count)


def is_selected(name):
    """Whether the environment variable WORKLOADS, a comma-separated list, is unset or contains `name`."""
    return name in os.environ.get("WORKLOADS", name).split(",")
