"""Simulated problems for every family. No setting of the library was tuned on them."""

import os
from dataclasses import dataclass

import numpy as np
import pandas as pd

import mixzoo as mz


@dataclass(frozen=True)
class ProblemConfig:
    n_rows: int = 300
    n_columns: int = 6
    n_clusters: int = 3
    missing_rate: float = 0.0
    separation: float = 1.2  # standard deviation of the cluster centers, in within-cluster standard deviations
    imbalance: float = 0.3  # the weight of cluster k is proportional to exp(-imbalance * k)


def simulate_latent_scores(config, rng):
    """Return normal scores and their cluster centers, both of shape (n_rows, n_columns), and the cluster labels."""
    weights = np.exp(-config.imbalance * np.arange(config.n_clusters))
    labels = rng.choice(config.n_clusters, config.n_rows, p=weights / weights.sum())
    centers = (config.separation * rng.normal(size=(config.n_clusters, config.n_columns)))[labels]
    return centers + rng.normal(size=centers.shape), centers, labels


def create_table_simulator(transform):
    def simulate_table(config, rng):
        scores, centers, _ = simulate_latent_scores(config, rng)
        frame = pd.DataFrame(transform(rng, scores, centers))
        return frame.mask(rng.random(frame.shape) < config.missing_rate) if config.missing_rate else frame

    return simulate_table


def simulate_factor_model(config, rng, basis=None):
    scores, _, labels = simulate_latent_scores(config, rng)
    loadings = rng.normal(size=(config.n_clusters, 2, config.n_columns))
    values = scores + np.einsum("if,ifc->ic", rng.normal(size=(config.n_rows, 2)), loadings[labels])
    values = values if basis is None else values @ basis + 0.1 * rng.normal(size=(config.n_rows, basis.shape[1]))
    return np.where(rng.random(values.shape) < config.missing_rate, np.nan, values)


def simulate_curves(config, rng):
    times = np.linspace(0, 1, 4 * config.n_columns)
    return mz.Curves(simulate_factor_model(config, rng, np.cos(np.pi * np.c_[: config.n_columns] * times)), times)


def simulate_rankings(config, rng):
    ranks = simulate_latent_scores(config, rng)[0].argsort().argsort() + 1
    is_censored = np.c_[rng.random(config.n_rows) < 2 * config.missing_rate] & (ranks > 3)
    return mz.Rankings.from_ranks(np.where(is_censored, 0, ranks))


def simulate_mixed_table(config, rng):
    scores, centers, _ = simulate_latent_scores(config, rng)
    frame = pd.DataFrame(scores)
    frame[0], frame[1] = rng.poisson(np.exp(1 + centers[:, 0] / 2)), np.digitize(scores[:, 1], [-1.5, -0.5, 0.5, 1.5])
    return frame.mask(rng.random(frame.shape) < config.missing_rate)


simulate_ordinal = create_table_simulator(lambda rng, scores, centers: np.digitize(scores, [-1.5, -0.5, 0.5, 1.5]))
simulate_counts = create_table_simulator(lambda rng, scores, centers: rng.poisson(np.exp(1 + centers / 2)))
simulate_overdispersed_counts = create_table_simulator(
    lambda rng, scores, centers: rng.negative_binomial(3, 1 / (1 + np.exp(centers)))
)
simulate_positive_values = create_table_simulator(lambda rng, scores, centers: rng.gamma(2, np.exp(centers)))
LEVELS = range(5)

PROBLEMS = {
    "Gaussian": (mz.Gaussian(), simulate_factor_model),
    "Gaussian diag": (mz.Gaussian("diag"), create_table_simulator(lambda rng, scores, centers: scores)),
    "HDDC": (mz.HDDC(), simulate_factor_model),
    "Poisson": (mz.Poisson(), simulate_counts),
    "Multinomial": (mz.Multinomial(), simulate_counts),
    "NegativeBinomial": (mz.NegativeBinomial(), simulate_overdispersed_counts),
    "Geometric": (mz.Geometric(), simulate_overdispersed_counts),
    "Bernoulli": (mz.Bernoulli(), create_table_simulator(lambda rng, scores, centers: 1 * (scores > 0))),
    "Binomial": (mz.Binomial(4), simulate_ordinal),
    "Exponential": (mz.Exponential(), simulate_positive_values),
    "Gamma": (mz.Gamma(), simulate_positive_values),
    **{
        family_class.__name__: (family_class(LEVELS), simulate_ordinal)
        for family_class in (mz.Categorical, mz.DSO, mz.CUB, mz.LatentGaussian, mz.UnimodalMultinomial)
    },
    **{
        family_class.__name__: (family_class(), simulate_rankings)
        for family_class in (mz.ISR, mz.Mallows, mz.PlackettLuce, mz.Thurstone, mz.PairedComparison)
    },
    **{
        family_class.__name__: (family_class(), simulate_curves)
        for family_class in (mz.FunHDDC, mz.Funclust, mz.SparseCurves)
    },
    "mixed": (None, simulate_mixed_table),
}
FAMILY_NAMES = os.environ["FAMILIES"].split(",") if "FAMILIES" in os.environ else list(PROBLEMS)


def create_problem(name, config, seed=0):
    """Return the mixture for the family `name` and data simulated under `config`."""
    family, simulate = PROBLEMS[name]
    family = family or {0: mz.Poisson(), 1: mz.DSO(LEVELS), tuple(range(2, config.n_columns)): mz.Gaussian()}
    return mz.Mixture(family, config.n_clusters), simulate(config, np.random.default_rng([seed, config.n_rows]))
