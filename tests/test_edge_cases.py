"""On extreme data every family gives a finite, consistent fit, or the specific error that its model implies."""

import numpy as np
import pandas as pd
import pytest
from cases import CASES
from markers import mark_slow
from numpy.testing import assert_allclose

import mixzoo as mz

pytestmark = pytest.mark.filterwarnings("ignore::mixzoo.MixzooWarning")


def map_blocks(function, data):
    return {name: function(block) for name, block in data.items()} if isinstance(data, dict) else function(data)


def select_rows(indices):
    """Rows of the complete data, so that no column is empty."""

    def take(block):
        if isinstance(block, mz.Rankings):
            return mz.Rankings.from_ranks(block.to_ranks().iloc[indices].reset_index(drop=True))
        rows = block.take(np.array(indices))
        return rows.reset_index(drop=True) if isinstance(rows, pd.DataFrame) else rows

    return lambda case, seed: map_blocks(take, case.create_data(40, seed, has_missing=False))


def select_unique_rows(row_count, repeat_count=1):
    """Complete rows that differ in the family's encoding, since their likelihoods do."""

    def select(case, seed):
        logp = case.default_fit.logp(case.create_data(40, seed, has_missing=False))
        indices = np.sort(np.unique(logp, return_index=True)[1])[:row_count]
        return select_rows(np.tile(indices, repeat_count))(case, seed)

    return select


def transform_numbers(function):
    def transform(block):
        if isinstance(block, mz.Curves):
            return block.with_values(function(block.values))
        numbers = block.select_dtypes("number") if isinstance(block, pd.DataFrame) else pd.DataFrame()
        return block.assign(**function(numbers)) if numbers.size else block

    return lambda case, seed: map_blocks(transform, case.create_data(40, seed))


def mask_nearly_all(case, seed):
    data, rng = case.create_data(40, seed), np.random.default_rng(seed)
    for _ in range(22):
        data = case.mask(data, rng)
    return data


def add_outlier(values):
    return values * np.where(np.arange(len(values)) == 3, 10**8, 1).reshape(-1, *[1] * (values.ndim - 1))


EDGE_CASES = {
    "one row": (select_rows([1]), 1),
    "more clusters than rows": (select_rows([1, 2, 3]), 5),
    "as many clusters as rows": (select_unique_rows(3), 3),
    "one row repeated": (select_rows([4] * 30), 1),
    "few rows repeated": (select_unique_rows(5, 8), 3),
    "many duplicates": (select_rows([*range(30), *[5] * 30]), 3),
    "ties": (transform_numbers(lambda values: np.ceil(values / 4)), 3),
    "huge": (transform_numbers(lambda values: values * 1e120), 2),
    "large": (transform_numbers(lambda values: values * 1e8), 2),
    "tiny": (transform_numbers(lambda values: values * 1e-120), 2),
    "far from zero": (transform_numbers(lambda values: values + 1e9), 2),
    "one outlier": (transform_numbers(add_outlier), 2),
    "nearly all missing": (mask_nearly_all, 2),
}

WITH_VARIANCE = {"HDDC", "FunHDDC", "Funclust", "Gaussian", "Gaussian VEI", "Gaussian EVE", "Gamma", "mixed"}
WITH_VARIANCE |= {"StudentT", "StudentT VEE by cluster", "FunPCA"}
HURDLES = {"ZeroInflated LogNormal", "ZeroInflated Gamma", "ZeroInflated Gaussian EEI"}
WITH_VARIANCE |= {"LogNormal", "LogNormal of one column", *HURDLES}
BOUNDED = {"Bernoulli", "Binomial", "ZeroInflated Binomial"}
COUNTS = BOUNDED | {"Poisson", "Poisson with exposure", "Multinomial", "Geometric", "NegativeBinomial", "mixed"}
COUNTS |= {"ZeroInflated", "ZeroInflated NegativeBinomial", "Regression of counts"}
WITH_VARIANCE |= {"LatentTrait", "LatentTrait of mixed columns"}
COUNTS |= {"LatentTrait of mixed columns"}
REGRESSIONS = {"Regression", "Regression of counts"}
CONSTANT, COLLAPSED, INVALID_CELL = "constant|same in every curve", "collapsed", r"Column '\w+', row \d+"

# For each edge case: the message, and the families that must raise it. All other families must give a fit.
EXPECTED_ERRORS = {
    "one row": {CONSTANT: WITH_VARIANCE, "collinear": REGRESSIONS},
    "more clusters than rows": {r"5 clusters need": set(CASES)},
    "as many clusters as rows": {COLLAPSED: WITH_VARIANCE | {"Regression"}},
    "one row repeated": {CONSTANT: WITH_VARIANCE, "collinear": REGRESSIONS},
    "few rows repeated": {COLLAPSED: WITH_VARIANCE - HURDLES - {"FunPCA"} | {"Exponential"}},
    # The likelihood of a t with a low df is unbounded at a point that holds half the rows.
    "many duplicates": {COLLAPSED: {"Funclust", "StudentT VEE by cluster"}},
    "ties": {COLLAPSED: {"LogNormal", "Regression"}},
    "huge": {INVALID_CELL: COUNTS},
    "large": {INVALID_CELL: BOUNDED},
    "tiny": {INVALID_CELL: COUNTS},
    "far from zero": {INVALID_CELL: BOUNDED, COLLAPSED: {"Gamma", "ZeroInflated Gamma"}},
    "one outlier": {
        INVALID_CELL: {"Binomial", "ZeroInflated Binomial"},
        COLLAPSED: {"Funclust"},
        r"row 3: .* so far from the other values.*StudentT": {
            "Gaussian",
            "Gaussian EVE",
            "LatentTrait",
            "LogNormal of one column",
            "Regression",
        },
    },
    "nearly all missing": {
        CONSTANT: {"Gamma", "ZeroInflated Gamma", "ZeroInflated Gaussian EEI"},
        COLLAPSED: {"Regression"},
        "empty": {"mixed", "ZeroInflated NegativeBinomial"},
    },
}


@pytest.mark.parametrize("kind", EDGE_CASES)
@pytest.mark.parametrize("name", mark_slow(CASES))
def test_fit_is_consistent_or_raises_expected_error(name, kind):
    case, (create_data, n_clusters), seed = CASES[name], EDGE_CASES[kind], len(name) + len(kind)
    data, model = create_data(case, seed), mz.Mixture(case.family, n_clusters)
    method = "em" if case.has_pseudo_likelihood else ["em", "em", "cem", "sem"][seed % 4]
    options = {"method": method, "n_init": 2, "max_iter": 60, "random_state": seed}
    for message, names in EXPECTED_ERRORS.get(kind, {}).items():
        if name in names:
            with pytest.raises(mz.MixzooError, match=message):
                mz.fit(model, data, **options)
            return
    fit = mz.fit(model, data, **options)
    assert np.isfinite([fit.loglik, fit.bic, fit.icl]).all()
    assert fit.n_clusters == n_clusters
    assert_allclose(fit.memberships.sum(axis=1), 1)
    assert not all(model.encoder.is_discrete for model in fit.blocks.models) or fit.loglik < 1e-6
    assert "nan" not in fit.summary().split()
    assert not np.isnan(fit.logp(fit.impute(data))).any()
    assert not np.isnan(fit.logp(fit.simulate(5, 0))).any()
