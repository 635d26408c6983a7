import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import mixzoo as mz
from mixzoo.models.predictive_mixture import PredictiveMixture

pytestmark = pytest.mark.filterwarnings("ignore::mixzoo.ConvergenceWarning")
FAITHFUL = mz.datasets.load_faithful()


def test_point_mass_quantiles_and_draws_match_numpy():
    rng = np.random.default_rng(0)
    atoms = PredictiveMixture(rng.normal(size=(40, 7)), rng.dirichlet(np.ones(7), 40))
    predictive = mz.Predictive(
        atoms.mean, pd.RangeIndex(40), lambda span: PredictiveMixture(atoms.values[span], atoms.weights[span])
    )
    levels = [0, 0.05, 0.5, 1]
    assert_array_equal(
        predictive.quantile(levels).T,
        np.quantile(atoms.values, levels, 1, weights=atoms.weights, method="inverted_cdf"),
    )
    assert_allclose(predictive.sample(20_000, 0).mean(axis=0), predictive.mean, atol=0.05)
    assert predictive.to_arviz(5, atoms.mean).posterior_predictive["y"].shape == (1, 5, 40)


def test_gaussian_conditional_matches_closed_form():
    model = mz.Mixture(mz.Gaussian(), 1).with_params(mean=[[1, 2]], covariance=[[4, 3], [3, 9]], columns=["x", "y"])
    predictive = mz.Conditional(model).predictive(pd.DataFrame({"x": [3, np.nan]}))
    expected = stats.norm([3.5, 2], [np.sqrt(6.75), 3])
    assert_allclose(predictive.mean, expected.mean())
    assert_allclose(predictive.interval(0.8).T, expected.interval(0.8), atol=1e-9)


def test_conditional_predicts_count_positive_and_ordinal_targets():
    family = {"n": mz.Poisson(), "t": mz.Exponential(), "g": mz.DSO(["lo", "hi"])}
    parts = {"n": {"rate": [[2], [9]]}, "t": {"rate": [[1], [0.2]]}, "g": {"mode": [["lo"], ["hi"]], "precision": 0.8}}
    model = mz.Mixture(family, 2).with_params([0.5, 0.5], parts)
    row = pd.DataFrame({"n": [np.nan], "t": [np.nan], "g": ["hi"]})
    counts = mz.Conditional(model, "n").predictive(row)
    assert_allclose(counts.mean, 0.1 * 2 + 0.9 * 9, atol=1e-6)
    assert counts.quantile(0.5) == np.searchsorted([0.1, 0.9] @ stats.poisson.cdf(np.arange(30), [[2], [9]]), 0.5)
    assert_allclose(mz.Conditional(model, "t").predict(row), 0.1 + 0.9 * 5, rtol=0.02)
    assert_allclose(mz.Conditional(model, "g").predict_proba(row.assign(n=40)), [[0.1, 0.9]], atol=1e-6)
    assert mz.Conditional(model, "g").predict(row.assign(n=40)).tolist() == ["hi"]


def test_average_weights_fits_by_bic():
    selection = mz.select(mz.Gaussian(), FAITHFUL, [1, 2, 3], random_state=0)
    averaged, odds = mz.average(selection), np.exp(-selection.table.delta.to_numpy() / 2)
    assert_allclose(averaged.weights, odds / odds.sum())
    predictions = [mz.Conditional(fit, "waiting").predict(FAITHFUL) for fit in selection.fits]
    assert_allclose(
        averaged.predictive(FAITHFUL[["eruptions"]]).mean, averaged.weights @ np.array(predictions), rtol=1e-5
    )


@pytest.mark.filterwarnings("ignore")
def test_stacking_matches_arviz_and_has_nominal_coverage():
    options = {"draws": 300, "tune": 50, "random_state": 0}
    results = {name: mz.sample(mz.Mixture(mz.Gaussian(name), 2), FAITHFUL, **options) for name in ("tied", "diag")}
    stacked = mz.average(results)
    assert_allclose(stacked.weights, az.compare(results)["weight"][list(results)], atol=0.02)
    assert mz.average(results, "pseudo-bma").weights.idxmax() == az.compare(results).index[0]
    low, high = stacked.predictive(FAITHFUL, "waiting").interval().T
    assert 0.85 < FAITHFUL.waiting.between(low, high).mean() < 0.95
    draws = mz.Conditional(results["tied"], "waiting").predict_draws(FAITHFUL[:3], 20)
    assert 0.1 < draws.std(axis=0).min() < 2


def test_average_rejects_fits_of_different_rows():
    fits = [mz.fit(mz.Mixture(mz.Gaussian(), 1), data) for data in (FAITHFUL, FAITHFUL[1:])]
    with pytest.raises(mz.MixzooError, match="same rows"):
        mz.average(fits)
