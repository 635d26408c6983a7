"""Strata and primary sampling units, against textbook formulas and R's survey package."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from real_data import read_real_data
from scipy import stats

import mixzoo as mz

MODEL = mz.Mixture(mz.Gaussian(), 1)
DESIGN = mz.SurveyDesign("weight", "stratum", "psu")


def create_survey(seed=0):
    rng, psu = np.random.default_rng(seed), np.arange(30).repeat(8)
    values = rng.normal(size=30)[psu] + rng.normal(size=240) + psu // 10
    frame = pd.DataFrame({"x": values, "weight": rng.uniform(1, 4, 240), "stratum": psu // 10, "psu": psu % 10})
    return frame.sample(frac=1, random_state=seed)


def compute_linearized_error(frame):
    residuals = frame["weight"] * (frame["x"] - np.average(frame["x"], weights=frame["weight"])) / frame["weight"].sum()
    totals = residuals.groupby([frame["stratum"], frame["psu"]]).sum().groupby("stratum")
    return np.sqrt((totals.size() * totals.var()).sum())


def get_mean_row(result):
    return result.table.loc["mean"].iloc[0]


@pytest.mark.parametrize("seed", range(3))
def test_mean_has_linearized_error_and_t_interval(seed):
    frame = create_survey(seed)
    fit = mz.fit(MODEL, frame, design=DESIGN)
    errors = mz.compute_standard_errors(fit)
    estimate, error, low, _ = get_mean_row(errors)
    assert fit.columns == ["x"]
    assert_allclose([error, low], [compute_linearized_error(frame), estimate - stats.t.isf(0.025, 27) * error], 1e-6)
    assert_allclose(errors.run_wald_test("mean", value=0.5).p_value, 2 * stats.t.sf(abs(estimate - 0.5) / error, 27))


@pytest.mark.parametrize(
    ("name", "design", "expected"),
    [("apiclus1", {"psu": "dnum"}, [644.1694, 23.77901]), ("apistrat", {"strata": "stype"}, [662.2874, 9.53613])],
)
def test_mean_matches_svymean(name, design, expected):
    frame = read_real_data(f"surveys/{name}")[["api00", "pw", *design.values()]]
    errors = mz.compute_standard_errors(mz.fit(MODEL, frame, design=mz.SurveyDesign("pw", **design)))
    assert_allclose(get_mean_row(errors)[:2], expected, rtol=1e-6)


def test_rows_of_weight_zero_keep_their_units():
    frame = create_survey()
    frame.loc[frame["psu"] < 4, "weight"] = 0
    error = get_mean_row(mz.compute_standard_errors(mz.fit(MODEL, frame, design=DESIGN)))["se"]
    assert_allclose(error, compute_linearized_error(frame), rtol=1e-6)


@pytest.mark.parametrize("has_psu", [False, True])
def test_bootstrap_agrees_with_sandwich(has_psu):
    frame = create_survey()
    design = mz.SurveyDesign(frame["weight"], frame["stratum"], frame["psu"] if has_psu else None)
    fit = mz.fit(MODEL, frame[["x"]].sort_index(), design=design)
    expected = get_mean_row(mz.compute_standard_errors(fit))["se"]
    assert_allclose(get_mean_row(mz.bootstrap(fit, 600, random_state=0))["se"], expected, rtol=0.08)
    with pytest.raises(mz.MixzooError, match="no strata"):
        mz.bootstrap(fit, kind="parametric")


def test_copies_within_a_psu_add_no_evidence_for_clusters():
    psu = np.arange(80).repeat(25)
    data = pd.DataFrame(np.random.default_rng(0).integers(2, size=(80, 5))[psu])
    options = {"n_clusters": [1, 2], "random_state": 0}
    assert mz.select(mz.Bernoulli(), data, **options).best.n_clusters == 2
    for criterion in ("bic", "cv"):
        choice = mz.select(mz.Bernoulli(), data, criterion=criterion, design=mz.SurveyDesign(psu=psu), **options)
        assert choice.best.n_clusters == 1
    assert_allclose(choice.best.design_effect, 25, rtol=0.02)
    assert mz.lr_test(choice.best, 19, random_state=0).p_value > 0.05


def test_rankings_take_a_design():
    rankings = mz.Mixture(mz.ISR(), 1).with_params(center=[list("abcd")], precision=0.8).simulate(50, 0)
    model, psu = mz.Mixture(mz.ISR(), 1), np.arange(50).repeat(4)
    expected = mz.compute_standard_errors(mz.fit(model, rankings), "sandwich").table["se"]
    fit = mz.fit(model, rankings.take(psu), design=mz.SurveyDesign(psu=psu))
    assert_allclose(mz.compute_standard_errors(fit).table["se"], expected, rtol=1e-4)


def test_saved_fit_keeps_design(tmp_path):
    frame = create_survey()
    fit = mz.fit(MODEL, frame, design=DESIGN)
    fit.save(tmp_path / "fit.nc")
    restored = mz.load(tmp_path / "fit.nc").with_data(frame)
    assert "3 strata and 30 primary sampling units" in restored.summary()
    assert_allclose(mz.compute_standard_errors(restored).table, mz.compute_standard_errors(fit).table)


def test_invalid_design_is_rejected():
    frame = create_survey()
    with pytest.raises(mz.DataError, match="Stratum 2 has only one sampling unit"):
        mz.fit(MODEL, frame.query("stratum < 2 or psu == 0"), design=DESIGN)
    with pytest.raises(mz.DataError, match=r"psu.*is missing"):
        mz.fit(MODEL, frame.assign(psu=frame["psu"].where(frame.index != 7)), design=DESIGN)
    with pytest.raises(mz.MixzooError, match="posterior would ignore"):
        mz.sample(MODEL, frame, design=DESIGN)
    with pytest.raises(mz.DataError, match="school"):
        mz.fit(MODEL, frame, design=mz.SurveyDesign(psu="school"))
