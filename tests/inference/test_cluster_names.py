"""Renaming and reordering clusters."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mixzoo as mz

RNG = np.random.default_rng(0)
CLASSES = np.repeat([0, 1, 2], [90, 60, 40])
DATA = pd.DataFrame(RNG.normal(size=(190, 2)) + 4 * np.eye(3)[CLASSES, :2], columns=["x", "y"])
AGE = pd.DataFrame({"age": RNG.normal(size=190) + CLASSES / 2})
MODEL = mz.Mixture(mz.Gaussian("diag"), 3)


@pytest.fixture(scope="module")
def fit():
    return mz.fit(MODEL, DATA, random_state=0)


def test_names_carry_into_every_output(fit, tmp_path):
    names = ["low", "high", "mid"]
    named = fit.rename_clusters({0: "mid", 1: "low"}).rename_clusters({2: "high"}).reorder_clusters(names)
    named.save(tmp_path / "fit.nc")
    assert fit.clusters == (0, 1, 2)
    for result in (named, mz.load(tmp_path / "fit.nc")):
        assert result.params["cluster"].values.tolist() == result.classification.index.tolist() == names
        assert_array_equal(result.params["mean"], fit.params["mean"][[1, 2, 0]])
        assert_array_equal(result.labels, np.array(["mid", "low", "high"])[fit.labels])
        assert_array_equal(result.predict(DATA), result.labels)
        assert_array_equal(result.to_frame()["p_low"], fit.memberships[:, 1])
        assert result.summary() == named.summary()
    assert mz.bootstrap(named, 3, n_init=0, random_state=0).stability.index.tolist() == names
    errors = mz.compute_standard_errors(named).table.xs("low", level="cluster")
    assert_allclose(errors, mz.compute_standard_errors(fit).table.xs(1, level="cluster"), rtol=1e-4, atol=1e-9)
    mz.report(named, tmp_path / "report.html")
    assert ">high<" in (tmp_path / "report.html").read_text("utf-8")


def test_stored_standard_errors_follow_the_clusters(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded, original = (
        result.reorder_clusters([2, 0, 1]).rename_clusters(["a", "b", "c"])
        for result in (mz.load(tmp_path / "fit.nc"), fit)
    )
    assert loaded.summary() == original.summary()


def test_first_cluster_becomes_the_reference_of_covariates(tmp_path):
    fit = mz.fit(MODEL, DATA, covariates=AGE, random_state=0)
    reordered, coefficients = fit.reorder_clusters([2, 0, 1]), fit.params["coefficient"].to_numpy()
    assert_allclose(reordered.params["coefficient"], coefficients[[2, 0, 1]] - coefficients[2])
    assert_allclose(reordered.logp(DATA, covariates=AGE), fit.logp(DATA, covariates=AGE))
    expected = mz.compute_standard_errors(fit, reference=2).odds_ratios
    assert_allclose(mz.compute_standard_errors(reordered).odds_ratios, expected, rtol=1e-3)
    fit.save(tmp_path / "fit.nc")
    loaded = mz.load(tmp_path / "fit.nc")
    assert "with_data" in loaded.reorder_clusters([2, 0, 1]).summary()
    assert "Odds ratios" in loaded.reorder_clusters([0, 2, 1]).summary()


def test_known_labels_follow_their_clusters(tmp_path):
    labels = pd.Series(np.array(["a", "b", None])[CLASSES]).where(np.arange(190) % 3 == 0)
    fit = mz.fit(MODEL, DATA, labels=labels, random_state=0)
    changed = fit.reorder_clusters(["unnamed 1", "b", "a"]).reorder_clusters(["b", "unnamed 1", "a"])
    changed = changed.rename_clusters({"a": "b", "b": "a"})
    changed.save(tmp_path / "fit.nc")
    expected = mz.compute_standard_errors(fit).table.xs("a", level="cluster")
    for result in (changed, mz.load(tmp_path / "fit.nc").with_data(DATA, labels=labels)):
        assert_allclose(mz.compute_standard_errors(result).table.xs("b", level="cluster"), expected, 1e-4, 1e-9)
        assert (mz.bootstrap(result, 3, n_init=0, random_state=0).stability["jaccard"] > 0.8).all()


def test_noise_stays_last():
    data = pd.concat([DATA, pd.DataFrame({"x": [40.0, -30], "y": [-35.0, 50]})], ignore_index=True)
    fit = mz.fit(mz.Mixture(mz.Gaussian("diag"), 3, noise=True), data, n_init=3, random_state=0)
    changed = fit.reorder_clusters([1, 2, 0]).rename_clusters(["a", "b", "c"])
    assert changed.labels[-2:].tolist() == changed.predict(data[-2:]).tolist() == [-1, -1]
    assert changed.classification.index.tolist() == ["a", "b", "c", -1]
    assert_array_equal(changed.to_frame()["p_noise"], fit.to_frame()["p_noise"])
    with pytest.raises(mz.MixzooError, match="reserved"):
        fit.rename_clusters({0: "noise"})


def test_selection_changes_only_its_best_fit():
    selection = mz.select(mz.Gaussian("diag"), DATA, [2, 3], n_init=2, random_state=0)
    changed = selection.rename_clusters(["a", "b", "c"]).reorder_clusters(["c", "a", "b"])
    assert [fit.clusters for fit in changed.fits] == [(0, 1), ("c", "a", "b")]


@pytest.mark.parametrize(
    ("method", "argument", "message"),
    [
        ("rename_clusters", ["a", "b"], "has 2 entries"),
        ("rename_clusters", "abc", "must be a list"),
        ("rename_clusters", {"a", "b", "c"}, "must be a list"),
        ("rename_clusters", ["a", "b", "a"], "several clusters the name 'a'"),
        ("rename_clusters", {0: "1"}, "several clusters the name '1'"),
        ("rename_clusters", {3: "a"}, "3, which is not one of the clusters 0, 1, 2"),
        ("rename_clusters", ["a", None, "c"], "nonblank text"),
        ("rename_clusters", [-1, 0, 1], "reserved"),
        ("reorder_clusters", [0, 1, 1], "repeats 1"),
        ("reorder_clusters", [1, 2, 3], "not one of the clusters"),
    ],
)
def test_invalid_argument_is_rejected(fit, method, argument, message):
    with pytest.raises(mz.MixzooError, match=message):
        getattr(fit, method)(argument)
