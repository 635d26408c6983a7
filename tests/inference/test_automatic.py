"""The automatic comparison, on data with outliers, zeros, skew, rating scales and rankings."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from typer.testing import CliRunner

import mixzoo as mz
from mixzoo.cli.app import app
from mixzoo.inference.selection import automatic

INPUTS = Path(__file__).parents[1] / "inputs"
LABELS = np.arange(300) % 2


def list_family_types(fit):
    return {type(family) for family in fit.model.family.values()}


@pytest.mark.parametrize("height", [1730, 173_000, 1.73e12])
def test_one_mistyped_cell_keeps_the_clusters_and_is_named(height):
    frame = pd.read_csv(INPUTS / "one_outlier.csv")
    column = frame.max().idxmax()
    row = frame[column].idxmax()
    frame.loc[row, column] = height
    fit = mz.select(None, frame, random_state=0).best
    assert fit.n_clusters == 2
    assert sorted(fit.params["mean"].sel(column=column).values) == pytest.approx([163, 178], abs=1.5)
    assert row in fit.outliers


def test_exact_zeros_get_a_hurdle():
    fit = mz.select(None, pd.read_csv(INPUTS / "zero_spend.csv"), random_state=0).best
    assert fit.n_clusters == 2
    assert mz.ZeroInflated in list_family_types(fit)


def test_unrelated_skewed_column_adds_no_cluster():
    fit = mz.select(None, pd.read_csv(INPUTS / "skewed_income.csv"), random_state=0).best
    assert (fit.n_clusters, list_family_types(fit)) == (2, {mz.LogNormal})


def test_heavy_tails_are_one_cluster():
    rng = np.random.default_rng(0)
    fit = mz.select(None, rng.normal(size=(400, 3)) / np.sqrt(rng.chisquare(3, (400, 1)) / 3), random_state=0).best
    assert (fit.n_clusters, list_family_types(fit)) == (1, {mz.StudentT})


def test_excess_zeros_in_counts_are_one_cluster():
    rng = np.random.default_rng(1)
    fit = mz.select(None, rng.poisson(6, (400, 3)) * (rng.random((400, 3)) > 0.3), random_state=0).best
    assert (fit.n_clusters, list(fit.model.family.values())) == (1, [mz.ZeroInflated(mz.Poisson())])


def test_units_and_column_order_change_no_cluster():
    frame = mz.datasets.load_penguins().filter(regex="bill").dropna()
    first, second = (
        mz.select(None, data, random_state=0).best for data in (frame, (frame * [1e-3, 2.54]).iloc[:, ::-1])
    )
    assert adjusted_rand_score(first.labels, second.labels) == 1


def test_fit_chooses_the_model_that_select_ranks_first_and_explains_it(tmp_path):
    data = np.random.default_rng(2).normal(5 * LABELS[:, np.newaxis], [1, 3, 2], (300, 3))
    selection = mz.select(None, data, [2], n_init=8, random_state=0)
    fit = mz.fit(mz.Mixture(n_clusters=2), data, random_state=0)
    assert fit.model == selection.best.model == mz.Mixture({(0, 1, 2): mz.Gaussian("EEI")}, 2)
    assert fit.bic == pytest.approx(selection.table["bic"].min(), abs=0.01)
    second = selection.table.nsmallest(2, "bic").iloc[1]
    assert selection.explanation.startswith("BIC prefers 2 clusters of Gaussian(EEI) (uncorrelated columns")
    assert f"by {second.delta:.1f} over {second.model}" in selection.summary()
    fit.save(tmp_path / "fit.nc")
    assert "prefers 2 clusters of Gaussian(EEI)" in mz.load(tmp_path / "fit.nc").summary()


def test_rating_scales_are_compared_under_the_ordinal_families():
    model = mz.Mixture(mz.CUB(levels=range(1, 8)), 2)
    rng = np.random.default_rng(3)
    ratings = np.where(
        rng.random((300, 4)) < 0.7,
        1 + rng.binomial(6, 0.15 + 0.7 * np.c_[LABELS], (300, 4)),
        rng.integers(1, 8, (300, 4)),
    )
    selection = mz.select(None, ratings, range(1, 4), random_state=0)
    assert {"DSO", "CUB", "LatentGaussian", "UnimodalMultinomial", "Categorical"} <= set(selection.table["model"])
    assert selection.best.bic == pytest.approx(mz.fit(model, ratings, random_state=0).bic, abs=0.1)


def test_rankings_are_compared_under_the_ranking_families():
    utilities = np.log([[16, 8, 2, 1, 0.2], [0.2, 1, 2, 8, 16]])[LABELS] + np.random.default_rng(4).gumbel(
        size=(300, 5)
    )
    rankings = mz.Rankings.from_ranks((-utilities).argsort().argsort() + 1)
    selection = mz.select(None, rankings, range(1, 4), random_state=0)
    assert {"ISR", "Mallows", "PlackettLuce", "Thurstone", "PairedComparison"} == set(selection.table["model"])
    assert selection.best.model == mz.Mixture(mz.PlackettLuce(), 2)


def test_large_table_fits_only_a_shortlist(monkeypatch):
    monkeypatch.setattr(automatic, "MAX_COMPARISON_ROWS", 140)
    data = np.random.default_rng(5).normal(6 * LABELS[:, np.newaxis], 1, (300, 2))
    selection = mz.select(None, data, range(1, 4), random_state=0)
    assert selection.table["model"].nunique() <= 4
    assert adjusted_rand_score(LABELS, selection.best.labels) == 1


def test_candidates_share_one_encoding():
    selection = mz.select(mz.Gaussian.grid(covariance=["EEE", "VVI"]), mz.datasets.load_faithful(), [1])
    first, second = (fit.training_data for fit in selection.fits)
    assert first.rows is second.rows


def test_sampling_infers_only_families_that_have_a_prior():
    frame = pd.read_csv(INPUTS / "zero_spend.csv")
    counts = (frame.round().astype(int) % 7 * (frame > 0)).iloc[:, :2]
    posterior = mz.Posterior(mz.sample(mz.Mixture(n_clusters=1), counts, draws=10, tune=10, thin=1, random_state=0))
    assert mz.ZeroInflated not in list_family_types(posterior)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "family_type"), [("skewed_income", mz.LogNormal), ("zero_spend", mz.ZeroInflated)])
def test_command_line_makes_the_same_choice(name, family_type, tmp_path):
    result = CliRunner().invoke(app, ["fit", str(INPUTS / f"{name}.csv"), "--out", str(tmp_path)])
    assert result.exit_code == 0, result.output
    fit = mz.load(tmp_path / "fit.nc")
    assert fit.n_clusters == 2
    assert family_type in list_family_types(fit)
    assert "BIC prefers 2 clusters" in result.output
    assert "BIC prefers 2 clusters" in (tmp_path / "report.html").read_text()


def test_one_column_is_compared_under_distinct_models():
    table = mz.select(None, np.random.default_rng(6).normal(8 * LABELS), [2], random_state=0).table
    names = {"Gaussian(E)", "Gaussian(V)", "StudentT(E)", "StudentT(V)", "Gaussian(E) + noise", "Gaussian(V) + noise"}
    assert sorted(table["model"]) == sorted(names)
