"""Tiny mixtures whose posterior is known, by enumerating the discrete parameters and quadrature over the rest."""

import itertools

import numpy as np
from numpy.testing import assert_allclose

import mixzoo as mz

NODES, WEIGHTS = np.polynomial.legendre.leggauss(16)
NODES, WEIGHTS = (NODES + 1) / 2, WEIGHTS / 2


def create_posterior_check(discrete_values, precisions, likelihoods, name):
    """A function that compares draws with the exact posterior, whatever the order of the clusters.

    `likelihoods` are shaped (value, precision, row), over the `discrete_values` of the discrete parameter `name`.
    """
    component_likelihoods = likelihoods.reshape(-1, likelihoods.shape[2])
    mixture_likelihoods = (
        NODES[:, None, None, None] * component_likelihoods[:, None]
        + (1 - NODES[:, None, None, None]) * component_likelihoods
    )
    prior = np.tile(WEIGHTS, len(discrete_values))
    posterior = mixture_likelihoods.prod(axis=3) * WEIGHTS[:, None, None] * prior[:, None] * prior
    # Each cluster is weighted by its mixing weight. By symmetry, the total is twice the first cluster's term.
    probabilities = (2 * NODES @ posterior.sum(axis=2) / posterior.sum()).reshape(len(discrete_values), -1)

    def assert_matches_posterior(idata, tolerance):
        samples = idata.posterior
        weight, discrete = samples["weight"].values.reshape(-1, 2), samples[name].values
        discrete = discrete.reshape(len(weight), 2, -1)
        actual = [((discrete == value).all(axis=2) * weight).sum(axis=1).mean() for value in discrete_values]
        assert_allclose(actual, probabilities.sum(axis=1), atol=tolerance)
        for power in (1, 3):
            moment = (samples["precision"].values.reshape(-1, 2) ** power * weight).sum(axis=1).mean()
            assert_allclose(moment, probabilities.sum(axis=0) @ precisions**power, atol=tolerance)

    return assert_matches_posterior


def create_dso_example():
    data, family = np.array([1, 1, 1, 1, 2, 4, 4, 3]), mz.DSO([1, 2, 3, 4])
    single_cluster = mz.Mixture(family, 1)
    logliks = [[single_cluster.with_params(mode=[mode], precision=p).logp(data) for p in NODES] for mode in range(1, 5)]
    return mz.Mixture(family, 2), data, create_posterior_check([1, 2, 3, 4], NODES, np.exp(logliks), "mode")


def create_isr_example():
    data = mz.Rankings.from_orderings([list(x) for x in ["bca"] * 4 + ["cba", "acb", "abc", "acb"]], items=list("abc"))
    orderings, precisions, single_cluster = (
        list(itertools.permutations("abc")),
        (1 + NODES) / 2,
        mz.Mixture(mz.ISR(), 1),
    )
    logliks = [
        [single_cluster.with_params(center=[list(x)], precision=p).logp(data) for p in precisions] for x in orderings
    ]
    ranks = [[x.index(item) + 1 for item in "abc"] for x in orderings]
    return mz.Mixture(mz.ISR(), 2), data, create_posterior_check(ranks, precisions, np.exp(logliks), "center_rank")
