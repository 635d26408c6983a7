"""Criteria, class enumeration, the classification table, absolute fit and the summary."""

import itertools
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import mixzoo as mz
from mixzoo.inference import fit_summary

TWO_CLASSES = mz.Mixture(mz.Categorical(), 2)
PROBABILITIES = np.array([[0.85, 0.8, 0.75, 0.8], [0.2, 0.25, 0.15, 0.3]])


def read_survey(name):
    path = Path(os.environ.get("MIXZOO_DATA", "missing"), "surveys", f"{name}.csv")
    if not path.exists():
        pytest.skip("MIXZOO_DATA is not set")
    return pd.read_csv(path)


def simulate_items(row_count=500, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.random((row_count, 4)) < PROBABILITIES[rng.integers(2, size=row_count)]
    return pd.DataFrame(values.astype(float), columns=list("abcd"))


@pytest.fixture(scope="module")
def selection():
    return mz.select(mz.Categorical(), simulate_items(), range(1, 4), random_state=0)


def test_absolute_fit_of_values_matches_polca():
    result = mz.fit(TWO_CLASSES, read_survey("values"), random_state=0).absolute_fit
    assert_allclose([result.df, result.g_squared, result.x_squared], [6, 2.71992, 2.71976], atol=1e-4)
    assert result.g_squared_p_value == pytest.approx(stats.chi2.sf(2.71992, 6), abs=1e-4)
    assert result.x_squared_p_value == pytest.approx(stats.chi2.sf(2.71976, 6), abs=1e-4)


def test_carcinoma_matches_published_statistics_and_has_no_p_values():
    table = mz.select(mz.Categorical(), read_survey("carcinoma"), [2, 3], random_state=0).enumerate_classes()
    assert_allclose(table[["df", "g_squared", "x_squared"]], [[112, 62.365, 92.648], [104, 15.262, 20.503]], atol=1e-3)
    assert table.filter(like="p_value").isna().all(axis=None)
    assert table["note"].str.contains("sparse").all()


@pytest.mark.parametrize("family", [mz.Categorical(), mz.Bernoulli(), mz.Binomial(3), mz.DSO()], ids=repr)
def test_absolute_fit_matches_enumeration(family):
    level_count = 2 if type(family) is mz.Bernoulli else 4
    data = pd.DataFrame(np.random.default_rng(0).binomial(level_count - 1, 0.4, (150, 3)))
    fit = mz.fit(mz.Mixture(family, 1), data)
    cells = pd.DataFrame(itertools.product(range(level_count), repeat=3))
    observed = data.value_counts().reindex(pd.MultiIndex.from_frame(cells), fill_value=0).to_numpy()
    expected, result = 150 * np.exp(fit.logp(cells)), fit.absolute_fit
    assert result.df == len(cells) - 1 - fit.n_params
    assert result.g_squared == pytest.approx(2 * special.rel_entr(observed, expected).sum())
    assert result.x_squared == pytest.approx(stats.chisquare(observed, expected).statistic)


def test_absolute_fit_has_a_table_for_each_number_of_trials():
    trials = np.repeat([2, 4], 100)
    data = pd.DataFrame({"hits": np.random.default_rng(0).binomial(trials, 0.5), "trials": trials})
    fit = mz.fit(mz.Mixture(mz.Binomial("trials"), 1), data)
    counts = data.value_counts().to_numpy()
    assert fit.absolute_fit.df == 2 + 4 - 1
    assert fit.absolute_fit.g_squared == pytest.approx(2 * (counts @ np.log(counts / 100) - fit.loglik))


def test_absolute_fit_of_rankings_needs_complete_rankings():
    orderings, counts = list(itertools.permutations("abc")), [40, 25, 20, 10, 12, 8]
    rows = [list(ordering) for ordering, count in zip(orderings, counts, strict=True) for _ in range(count)]
    model = mz.Mixture(mz.PlackettLuce(), 1)
    fit = mz.fit(model, mz.Rankings.from_orderings(rows))
    expected = 115 * np.exp(fit.logp(mz.Rankings.from_orderings(orderings)))
    assert fit.absolute_fit.x_squared_p_value == pytest.approx(stats.chisquare(counts, expected, ddof=2).pvalue)
    partial = mz.fit(model, mz.Rankings.from_ranks([[1, 2, 3], [2, 1, 3], [3, 2, 1], [1, np.nan, np.nan]]))
    assert np.isnan(partial.absolute_fit.g_squared)
    assert "partial" in partial.absolute_fit.note


def test_g_squared_with_missing_values_is_the_ratio_against_the_saturated_model():
    data = simulate_items().mask(np.random.default_rng(1).random((500, 4)) < 0.1)
    fit = mz.fit(TWO_CLASSES, data, random_state=0)
    cells, rows = np.array(list(itertools.product([0, 1], repeat=4))), data.to_numpy()[:, np.newaxis]
    is_compatible = ((rows == cells) | np.isnan(rows)).all(axis=2)
    saturated = optimize.minimize(lambda logits: -np.log(is_compatible @ special.softmax(logits)).sum(), np.zeros(16))
    assert fit.absolute_fit.g_squared == pytest.approx(2 * (-saturated.fun - fit.loglik), abs=1e-4)
    assert fit.absolute_fit.g_squared_p_value == pytest.approx(stats.chi2.sf(fit.absolute_fit.g_squared, 6))
    assert np.isnan(fit.absolute_fit.x_squared)


def test_absolute_fit_has_a_table_for_each_covariate_pattern():
    data = simulate_items().assign(sex=np.arange(500) % 2)
    fit = mz.fit(TWO_CLASSES, data, covariates=["sex"], random_state=0)
    counts = data.value_counts().to_numpy()
    assert fit.absolute_fit.df == 2 * 15 - 10
    assert fit.absolute_fit.g_squared == pytest.approx(2 * (counts @ np.log(counts / 250) - fit.loglik))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"sample_weight": np.linspace(0.5, 2, 500)}, "sampling weights"),
        ({"covariates": np.linspace(0, 1, 500)}, "sparse"),
        ({"method": "cem"}, "CEM"),
        ({"labels": [0, 1] + [-1] * 498}, "known labels"),
    ],
)
def test_invalid_p_values_are_withheld(options, reason):
    result = mz.fit(TWO_CLASSES, simulate_items(), n_init=2, random_state=0, **options).absolute_fit
    assert np.isnan([result.g_squared_p_value, result.x_squared_p_value]).all()
    assert reason in result.describe()
    assert "p =" not in result.describe()


def test_g_squared_has_no_p_value_where_small_counts_bias_it():
    data = np.random.default_rng(0).integers(2, size=(1400, 8))  # 5.5 rows in each of 256 cells
    result = mz.fit(mz.Mixture(mz.Bernoulli(), 1), data).absolute_fit
    assert np.isnan(result.g_squared_p_value)
    assert result.x_squared_p_value == pytest.approx(stats.chi2.sf(result.x_squared, 247))


@pytest.mark.parametrize("family", [mz.Gaussian(), mz.Poisson()], ids=repr)
def test_infinite_sample_space_has_no_absolute_fit(family):
    assert mz.fit(mz.Mixture(family, 1), np.random.default_rng(0).poisson(5, (50, 2))).absolute_fit is None


def test_goodness_of_fit_allows_for_primary_sampling_units():
    data, psu = simulate_items(60, seed=3), np.repeat(np.arange(60), 20)
    data = data.iloc[psu].reset_index(drop=True)  # 20 copies of each row hold no more information than one
    independent, clustered = (
        mz.goodness_of_fit(mz.fit(TWO_CLASSES, data, design=design, random_state=0), 39, random_state=0)
        for design in (None, mz.SurveyDesign(psu=psu))
    )
    assert independent.p_values["pairs"] <= 0.05 < clustered.p_values["pairs"]
    assert independent.absolute_fit.describe() in independent.summary()


@pytest.mark.parametrize(("criterion", "factor"), [("sabic", np.log(502 / 24)), ("caic", np.log(500) + 1)])
def test_new_criteria_rank_with_the_design_effect(criterion, factor):
    weights = np.linspace(0.2, 3, 500)
    result = mz.select(mz.Bernoulli(), simulate_items(), [1, 2], criterion=criterion, sample_weight=weights)
    table, design_effect = result.table, 500 * np.sum(weights**2) / weights.sum() ** 2
    assert_allclose(table[criterion], -2 * table["loglik"] + factor * table["n_params"])
    expected = -2 * table["loglik"] / design_effect + factor * table["n_params"]
    assert_allclose(table[f"design_{criterion}"], expected)
    assert_allclose(result.enumerate_classes()[f"design_{criterion}"], expected)
    assert criterion in result.summary().sections[1]


def test_table_of_an_older_file_gains_the_new_criteria(selection):
    older = replace(selection, candidates=selection.candidates.drop(columns=["sabic", "caic"]))
    pd.testing.assert_frame_equal(older.table, selection.table)


def test_enumeration_has_the_bootstrap_test_of_one_class_fewer(selection):
    table = selection.enumerate_classes(9, random_state=1)
    assert np.isnan(table["lr_p_value"][1])
    assert table["lr_p_value"][3] == mz.lr_test(selection.fits[1], 9, random_state=1).p_value
    assert table["smallest_proportion"][2] == np.bincount(selection.best.labels).min() / 500
    with pytest.raises(mz.MixzooError, match="model must be one of 'Categorical'"):
        selection.enumerate_classes(model="DSO")


def test_screened_candidate_is_searched_or_left_blank(selection, tmp_path):
    with pytest.warns(mz.ConvergenceWarning):
        short = mz.fit(mz.Mixture(mz.Categorical(), 3), simulate_items(), max_iter=1, n_init=1, random_state=0)
    candidates = selection.candidates.assign(screened=[False, False, True])
    screened = replace(selection, fits=(*selection.fits[:2], short), candidates=candidates)
    assert short.loglik < selection.fits[2].loglik - 0.1
    assert screened.enumerate_classes()["loglik"][3] == pytest.approx(selection.fits[2].loglik, abs=0.01)

    screened.save(tmp_path / "selection.nc")
    loaded = mz.load(tmp_path / "selection.nc")
    table = loaded.enumerate_classes()
    pd.testing.assert_frame_equal(table[:2], selection.enumerate_classes()[:2], check_dtype=False)
    assert table.drop(columns="note").loc[3].isna().all()
    assert "only screened" in table["note"][3]
    with pytest.raises(mz.MixzooError, match="does not hold the data"):
        loaded.enumerate_classes(9)


def test_classification_table_is_weighted():
    weights = np.linspace(0.5, 2, 500)
    fit = mz.fit(TWO_CLASSES, simulate_items(), sample_weight=weights, random_state=0)
    for cluster, row in fit.classification.iterrows():
        is_assigned, weight = fit.labels == cluster, fit.weights[cluster]
        averages = np.average(fit.memberships[is_assigned], axis=0, weights=weights[is_assigned])
        proportion = weights[is_assigned].sum() / weights.sum()
        odds_ratio = averages[cluster] / (1 - averages[cluster]) / (weight / (1 - weight))
        assert_allclose(row, [500 * proportion, proportion, weight, *averages, odds_ratio])


def test_summary_has_standard_errors_and_is_saved(selection, tmp_path):
    assert mz.compute_standard_errors(selection.best).summary() in selection.best.summary()
    selection.save(tmp_path / "selection.nc")
    loaded = mz.load(tmp_path / "selection.nc")
    assert loaded.summary() == selection.summary()
    assert "with_data" in loaded.fits[0].summary()


def test_repr_computes_no_standard_errors(monkeypatch):
    monkeypatch.setattr(fit_summary, "is_quick", lambda fit: pytest.fail("standard errors were requested"))
    result = mz.select(mz.Categorical(), simulate_items(), [2], n_init=1)
    for text in (repr(result), result._repr_html_(), repr(result.best), result.best._repr_html_()):
        assert "G²" not in text
    monkeypatch.setattr(fit_summary, "is_quick", lambda fit: False)
    assert "call mz.compute_standard_errors(fit)" in result.summary()
