"""Blocks of dependent categorical items, against a recoded variable and enumeration."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mixzoo as mz

FAMILIES = {("a", "b"): mz.Categorical(joint=True), tuple("cdef"): mz.Categorical()}


def simulate_items(copy_probability, seed=0):
    """Two clusters of six binary items, of which b is a copy of a with `copy_probability`."""
    rng = np.random.default_rng(seed)
    values = rng.random((1500, 6)) < np.where(rng.random((1500, 1)) < 0.4, 0.75, 0.25)
    values[:, 1] = np.where(rng.random(1500) < copy_probability, values[:, 0], values[:, 1])
    return pd.DataFrame(1 * values, columns=list("abcdef"))


def test_joint_block_equals_one_recoded_variable():
    data = simulate_items(0.6)
    fit = mz.fit(mz.Mixture(FAMILIES, 2), data, random_state=0)
    recoded = data.assign(a=2 * data["a"] + data["b"]).drop(columns="b")
    expected = mz.fit(mz.Mixture(mz.Categorical(), 2), recoded, random_state=0)
    assert (fit.bic, fit.is_identified) == (pytest.approx(expected.bic, abs=1e-4), True)
    errors = mz.compute_standard_errors(fit).table.loc["a_b_joint_probability"]["se"]["a=0 & b=1"]
    assert_allclose(errors, mz.compute_standard_errors(expected).table.loc["probability"]["se"]["a, 1"], rtol=1e-3)


def test_missing_item_is_marginalized_and_predicted_from_the_other():
    table = np.array([[[0.4, 0.1, 0.05], [0.05, 0.1, 0.3]], [[0.1, 0.2, 0.1], [0.3, 0.2, 0.1]]])
    mixture = mz.Mixture(mz.Categorical(joint=True), 2).with_params([0.7, 0.3], probability=table, columns=["a", "b"])
    pooled, rows = np.tensordot([0.7, 0.3], table, 1), pd.DataFrame({"a": [0, 1], "b": np.nan})
    assert_allclose(np.exp(mixture.logp(rows)), pooled.sum(axis=1))
    assert_allclose(mz.Conditional(mixture, "b").predict_proba(rows), pooled / pooled.sum(axis=1, keepdims=True))
    assert mixture.impute(rows)["b"].tolist() == [0, 2]
    assert_allclose(pd.crosstab(*mixture.simulate(40_000, 0).to_numpy().T, normalize=True), pooled, atol=0.01)


@pytest.mark.slow
def test_joining_the_named_pair_removes_extra_clusters():
    data = simulate_items(0.6)
    assert mz.select(mz.Categorical(), data, range(1, 5), random_state=0).best.n_clusters > 2
    check = mz.goodness_of_fit(mz.fit(mz.Mixture(mz.Categorical(), 2), data, random_state=0), 19, random_state=0)
    assert check.pairs_to_join == (("a", "b"),)
    assert "joint=True" in check.summary()
    best = mz.select([mz.Categorical(), FAMILIES], data, range(1, 5), random_state=0).best
    assert best.model == mz.Mixture(FAMILIES, 2)
    assert mz.goodness_of_fit(best, 39, random_state=0).pairs_to_join == ()


def test_too_many_combinations_are_rejected():
    with pytest.raises(mz.DataError, match="4,096 combinations"):
        mz.fit(mz.Mixture(mz.Categorical(joint=True), 1), np.eye(12))
