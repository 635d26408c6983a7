"""The ordinal and ranking distributions against their families' probabilities."""

from itertools import permutations

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import mixzoo as mz

LEVELS, RANKS, ITEMS = np.arange(1, 6), np.array(list(permutations([1, 2, 3]))), list("abc")
MARGINS = np.array([[0, 1, -2], [-1, 0, 0.5], [2, -0.5, 0]])
# A distribution and its family's parameters, both as functions of a number x from 0 to 1.
EXAMPLES = {
    "CUB": (
        lambda x, **options: mz.CUBDistribution.dist(x, x / 2, 5, **options),
        lambda x: (mz.CUB(LEVELS.tolist()), {"feeling": [x], "uncertainty": [x / 2]}),
    ),
    "CUB with shelter": (
        lambda x, **options: mz.CUBDistribution.dist(0.3, 0.2, 5, shelter=x, shelter_level=2, **options),
        lambda x: (mz.CUB(LEVELS.tolist(), shelter=2), {"feeling": [0.3], "uncertainty": [0.2], "shelter": [x]}),
    ),
    "LatentGaussian": (
        lambda x, **options: mz.LatentGaussianDistribution.dist(
            3 * x, 1 + x, 5, threshold=1.5 + (1 + x[..., None]) * np.arange(4), **options
        ),
        lambda x: (
            mz.LatentGaussian(LEVELS.tolist()),
            {"mean": [3 * x], "sd": [1 + x], "threshold": 1.5 + (1 + x) * np.arange(4)},
        ),
    ),
    "UnimodalMultinomial": (
        lambda x, **options: mz.UnimodalMultinomialDistribution.dist(
            0.2 + x[..., None] * (LEVELS - 3) / 10, 5, **options
        ),
        lambda x: (mz.UnimodalMultinomial(LEVELS.tolist()), {"probability": [[0.2 + x * (LEVELS - 3) / 10]]}),
    ),
    "Mallows": (
        lambda x, **options: mz.MallowsDistribution.dist([2, 3, 1], x, **options),
        lambda x: (mz.Mallows(), {"center": [list("cab")], "precision": x, "items": ITEMS}),
    ),
    "PlackettLuce": (
        lambda x, **options: mz.PlackettLuceDistribution.dist(1 + x[..., None] * np.arange(3), **options),
        lambda x: (mz.PlackettLuce(), {"worth": [1 + x * np.arange(3)], "items": ITEMS}),
    ),
    "Thurstone": (
        lambda x, **options: mz.ThurstoneDistribution.dist(x[..., None] * np.arange(3), **options),
        lambda x: (mz.Thurstone(), {"mean": [x * np.arange(3)], "items": ITEMS}),
    ),
    "PairedComparison": (
        lambda x, **options: mz.PairedComparisonDistribution.dist(pt.sigmoid(x[..., None, None] * MARGINS), **options),
        lambda x: (mz.PairedComparison(), {"preference": [expit(x * MARGINS)], "items": ITEMS}),
    ),
}


@pytest.fixture(autouse=True)
def _use_python_backend():
    with pytensor.config.change_flags(mode=pytensor.compile.Mode("py", "fast_compile"), cxx=""):
        yield


@pytest.mark.parametrize("name", EXAMPLES)
def test_logp_gradient_and_draws_match_the_family(name):
    create_dist, create_params = EXAMPLES[name]
    is_ranking = "items" in create_params(0.5)[1]
    support = RANKS if is_ranking else LEVELS

    def compute_expected(x):
        family, params = create_params(x)
        return mz.Mixture(family, 1).with_params(**params).logp(mz.Rankings(RANKS, ITEMS) if is_ranking else LEVELS)

    x, points = pt.matrix(shape=(3, 1)), np.array([0.2, 0.7, 0.2])
    logp, cotangent = pm.logp(create_dist(x), support), np.arange(len(support)) - 1.5
    function = pytensor.function([x], [logp, pt.grad((logp * cotangent).sum(), x)])
    actual, gradient = function(np.c_[points])
    below, center, above = (np.array([compute_expected(point + h) for point in points]) for h in (-1e-5, 0, 1e-5))
    assert_allclose(actual, center, rtol=1e-9)
    assert_allclose(gradient[:, 0], (above - below) @ cotangent / 2e-5, rtol=1e-5)

    draws = pm.draw(create_dist(pt.constant(points[:2]), size=(2000, 2)), random_seed=0).reshape(2000, 2, 1, -1)
    counts = (draws == support.reshape(len(support), -1)).all(axis=3).sum(axis=0)
    assert (stats.chisquare(counts, 2000 * np.exp(center[:2]), axis=1).pvalue > 0.001).all()
    assert pm.logp(create_dist(pt.constant(np.array(0.5))), support[-1] + 1).eval() == -np.inf


def test_invalid_parameters_have_probability_zero_and_no_draws():
    for dist, value in (
        (mz.CUBDistribution.dist(1.2, 0.5, 5), 1),
        (mz.UnimodalMultinomialDistribution.dist([0.4, 0.2, 0.4], 3), 1),
        (mz.MallowsDistribution.dist([1, 1, 3], 0.7), [1, 2, 3]),
        (mz.PlackettLuceDistribution.dist([1, -1, 2]), [1, 2, 3]),
    ):
        assert pm.logp(dist, value).eval() == -np.inf
        with pytest.raises(mz.MixzooError, match="Distribution needs"):
            pm.draw(dist)
    with pytest.raises(mz.MixzooError, match="threshold needs 4 values"):
        mz.LatentGaussianDistribution.dist(0, 1, 5, threshold=[1, 2])


def test_observed_partial_rankings_are_marginalized():
    votes = mz.Rankings.from_orderings([["a"], ["c"], ["b", "a", "c"]], ITEMS, omitted="last")
    with pm.Model() as model:
        mz.PlackettLuceDistribution("vote", [1, 2, 3], observed=votes)
    assert_allclose(np.exp(model.compile_logp(sum=False)({})[0]), [1 / 6, 3 / 6, 2 / 6 * 1 / 4])
