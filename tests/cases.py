"""A conformance case for every registered family. Those listed here replace or add to the default of `create_case`."""

from dataclasses import replace
from functools import partial

import pandas as pd
from latent_trait_cases import LATENT_TRAIT_CASES
from regression_cases import create_regression_case

import mixzoo as mz
from mixzoo.extending import get_families
from mixzoo.testing import Case, create_case
from mixzoo.testing.cases import (
    LEVEL_COUNTS,
    create_numeric_simulator,
    enumerate_counts,
    mask_rankings,
    mask_table,
    rename_and_reverse,
    simulate_levels,
    simulate_rankings,
    simulate_subspaces,
    simulate_table,
)
from mixzoo.testing.sequences import simulate_sequences


def create_subspace_simulator(n_columns):
    return partial(simulate_subspaces, n_columns=n_columns)


def customize_case(family, sample=None, **changes):
    simulator = {} if sample is None else {"simulate": partial(simulate_table, sample)}
    return replace(create_case(family), **simulator, **changes)


def change_units(table):
    return rename_and_reverse(table * [1e6, 1, 1e-6])


def sample_heavy_tails(rng, is_high):
    return 6 * is_high + rng.normal(size=is_high.shape) / rng.gamma(2, 1 / 2, (len(is_high), 1)) ** 0.5


def simulate_exposed_counts(labels, rng):
    years = rng.uniform(0.5, 3, (len(labels), 1))
    return simulate_table(lambda rng, is_high: rng.poisson(years * (1 + 6 * is_high)), labels, rng).assign(years=years)


def simulate_lognormal(rng, is_high):
    return rng.lognormal(1.5 * is_high, 0.4)


def create_inflated_case(family, sample, **changes):
    def sample_with_zeros(rng, is_high):
        return sample(rng, is_high) * (rng.random(is_high.shape) > 0.25)

    return customize_case(mz.ZeroInflated(family), sample_with_zeros, **changes)


def simulate_mixed_blocks(labels, rng):
    numbers = create_numeric_simulator(mz.Support())(labels, rng).assign(z=rng.poisson(2 + 5 * labels))
    table = pd.concat([numbers, simulate_levels(labels, rng)], axis=1)
    return {"table": table, "vote": simulate_rankings(labels, rng)}


CASES = {
    "HDDC": Case(mz.HDDC(), create_subspace_simulator(7), reexpress=lambda data: rename_and_reverse(data * 1e4)),
    "FunHDDC": create_case(mz.FunHDDC(mz.BSplineBasis(5))),
    "FunPCA": create_case(mz.FunPCA(2, "VVV", mz.BSplineBasis(5))),
    "Funclust": create_case(mz.Funclust(mz.BSplineBasis(5), threshold=0.2)),
    "SparseCurves": create_case(mz.SparseCurves(mz.BSplineBasis(4), 1)),
    "Gaussian": customize_case(mz.Gaussian(), reexpress=change_units),
    "Gaussian VEI": customize_case(mz.Gaussian("VEI"), reexpress=change_units),
    "Gaussian EVE": create_case(mz.Gaussian("EVE")),
    "StudentT": customize_case(mz.StudentT(), sample_heavy_tails, reexpress=change_units),
    "StudentT VEE by cluster": customize_case(mz.StudentT("VEE", "cluster"), sample_heavy_tails),
    "Poisson": customize_case(mz.Poisson(), enumerate_support=partial(enumerate_counts, 30)),
    "Poisson with exposure": Case(
        mz.Poisson("years"),
        simulate_exposed_counts,
        mask=lambda data, rng: mask_table(data, rng).assign(years=data.years),
        reexpress=lambda data: data.iloc[:, ::-1].assign(years=data.years * 365),
    ),
    "Bernoulli": customize_case(
        mz.Bernoulli(),
        lambda rng, is_high: rng.binomial(1, 0.1 + 0.8 * is_high),
        enumerate_support=partial(enumerate_counts, 1),
    ),
    "Binomial": customize_case(
        mz.Binomial(6),
        lambda rng, is_high: rng.binomial(6, 0.2 + 0.6 * is_high),
        enumerate_support=partial(enumerate_counts, 6),
    ),
    "Multinomial": customize_case(
        mz.Multinomial(), lambda rng, is_high: rng.poisson(1 + 6 * is_high), has_marginal_columns=False
    ),
    "Geometric": customize_case(mz.Geometric(), lambda rng, is_high: rng.geometric(0.8 - 0.7 * is_high) - 1),
    "NegativeBinomial": customize_case(
        mz.NegativeBinomial(), lambda rng, is_high: rng.negative_binomial(4, 0.7 - 0.5 * is_high)
    ),
    "Exponential": customize_case(
        mz.Exponential(), lambda rng, is_high: rng.exponential(1 + 20 * is_high), reexpress=change_units
    ),
    "Gamma": customize_case(mz.Gamma(), reexpress=change_units),
    "LogNormal": customize_case(mz.LogNormal(), simulate_lognormal, reexpress=change_units),
    "LogNormal of one column": customize_case(
        mz.LogNormal("VVV", "y"), simulate_lognormal, reexpress=lambda data: data.iloc[:, ::-1] * 1e3
    ),
    "ZeroInflated": create_inflated_case(mz.Poisson(), lambda rng, is_high: rng.poisson(2 + 8 * is_high)),
    "ZeroInflated NegativeBinomial": create_inflated_case(
        mz.NegativeBinomial(), lambda rng, is_high: rng.negative_binomial(6, 0.7 - 0.5 * is_high)
    ),
    "ZeroInflated Binomial": create_inflated_case(
        mz.Binomial(6),
        lambda rng, is_high: rng.binomial(6, 0.3 + 0.55 * is_high),
        enumerate_support=partial(enumerate_counts, 6),
    ),
    "ZeroInflated LogNormal": create_inflated_case(mz.LogNormal(), simulate_lognormal, reexpress=change_units),
    "ZeroInflated Gamma": create_inflated_case(mz.Gamma(), simulate_lognormal, reexpress=change_units),
    "ZeroInflated Gaussian EEI": create_inflated_case(mz.Gaussian("EEI"), lambda rng, is_high: rng.normal(4 * is_high)),
    "mixed": Case(
        {("x", "y"): mz.Gaussian(), "z": mz.Poisson(), tuple(LEVEL_COUNTS): mz.DSO(), "vote": mz.ISR()},
        simulate_mixed_blocks,
        mask=lambda data, rng: {"table": mask_table(data["table"], rng), "vote": mask_rankings(data["vote"], rng)},
        reexpress=lambda data: {"vote": data["vote"], "table": data["table"].iloc[::-1, ::-1]},
    ),
    "ISR on 9 items": customize_case(mz.ISR(), simulate=partial(simulate_rankings, n_items=9), enumerate_support=None),
    **LATENT_TRAIT_CASES,
    "MarkovChain in continuous time": customize_case(
        mz.MarkovChain(), simulate=partial(simulate_sequences, timing="continuous"), enumerate_support=None
    ),
    "Regression": create_regression_case("gaussian"),
    "Regression of counts": create_regression_case("poisson"),
    "joint items": replace(
        create_case(mz.Categorical()),
        family={("a", "d"): mz.Categorical(joint=True), ("b", "c"): mz.Categorical()},
        reexpress=lambda data: data.iloc[:, ::-1],
    ),
    "DSO with a step limit": create_case(mz.DSO(max_steps=2)),
    "DSO with a trend": create_case(mz.DSO(precision_trend=True)),
    "ISR with a trend": create_case(mz.ISR(precision_trend=True)),
    "CUB with a shelter": create_case(mz.CUB(shelter=2)),
}
CASES |= {
    family.__name__: create_case(family())
    for family in get_families().values()
    if family.__module__.startswith("mixzoo.") and family.__name__ not in CASES
}
