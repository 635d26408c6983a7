import io
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mixzoo as mz
from mixzoo.core.messages import Advice
from mixzoo.inference import progress
from mixzoo.inference.em.sem import sample_labels

GRADES = mz.datasets.load_aeres()
MODEL = mz.Mixture(mz.DSO(), 2)


@pytest.mark.parametrize("weights", [[1] * 21, [-1] + [1] * 21, [np.nan] + [1] * 21, [0] * 22, ["x"] * 22])
def test_fit_rejects_invalid_weights(weights):
    with pytest.raises(mz.DataError, match="sample_weight"):
        mz.fit(MODEL, GRADES, sample_weight=weights)


@pytest.mark.parametrize(
    "options",
    [{"method": "x"}, {"n_init": 0}, {"max_iter": 1.5}, {"tol": -1}, {"init": [0] * 22}, {"n_jobs": 0}],
)
def test_invalid_option_error_names_the_argument(options):
    with pytest.raises(mz.MixzooError, match=next(iter(options))):
        mz.fit(MODEL, GRADES, **options)


def test_more_clusters_than_unique_rows_is_an_error():
    with pytest.raises(mz.FitError, match=r"4 clusters.*have 2"):
        mz.fit(mz.Mixture(mz.DSO(), 4), pd.DataFrame({"a": [1, 2] * 5, "b": [2, 1] * 5}))
    table = mz.select(mz.DSO(), GRADES.head(5), range(1, 7), random_state=0).table
    assert table.n_clusters.tolist() == [1, 2, 3, 4, 5, 6]
    assert table.loglik.notna().tolist() == [True] * 5 + [False]
    assert "distinct rows" in table.note[5]


@pytest.mark.parametrize("seed", range(8))
def test_labels_and_loglik_match_the_stored_parameters(seed):
    noise = np.random.default_rng(seed).integers(1, 5, (60, 4))
    fit = mz.fit(mz.Mixture(mz.DSO(), 5), noise, random_state=seed)
    assert_array_equal(fit.labels, fit.predict(noise))
    assert_allclose(fit.loglik, fit.logp(noise).sum())
    assert_allclose(fit.loglik, fit.starts.loglik.max(), atol=1e-6)


def test_row_of_zero_probability_warns_and_gets_memberships():
    model = mz.Mixture(mz.DSO([1, 2, 3]), 2).with_params(mode=[[1, 1, 1], [3, 3, 3]], precision=1)
    assert model.logp([[1, 1, 3], [1, 1, 1]]).tolist() == [-np.inf, pytest.approx(np.log(0.5))]
    with pytest.warns(mz.DataWarning, match="No cluster can produce row 0"):
        assert model.predict_proba([[1, 1, 3]]).tolist() == [[1, 0]]


def test_degenerate_starts_are_recorded_and_never_selected():
    fit = mz.fit(mz.Mixture(mz.DSO(), 6), GRADES, method="cem", random_state=0)
    assert fit.starts.loglik[fit.starts.status == "degenerate"].isna().sum() > 0
    assert len(set(fit.labels)) == 6


def test_blocks_are_aligned_by_label():
    left, right = GRADES[["PT", "EP"]], GRADES[["SS", "EFS"]]
    weights = pd.Series(np.arange(22.0), GRADES.index)
    joined = mz.fit(MODEL, GRADES, sample_weight=weights, random_state=0)
    split = mz.fit(MODEL, {"l": left, "r": right[::-1]}, sample_weight=weights[::-1], random_state=0)
    assert_allclose(split.memberships, joined.memberships, atol=1e-4)
    assert split.params["r_mode"].shape == (2, 2)
    with pytest.raises(mz.DataError, match="'Savoie'"):
        mz.fit(MODEL, {"l": left, "r": right.head(21)})


def test_splitting_columns_into_blocks_gives_the_same_model():
    model = mz.Mixture({("PT", "EP"): mz.DSO(), "SS": mz.DSO(), "EFS": mz.DSO()}, 2)
    choice = mz.select([model, MODEL], GRADES, random_state=0)
    assert_allclose(choice.table.bic[0], choice.table.bic[1])
    assert choice.fits[0].simulate(3).columns.tolist() == GRADES.columns.tolist()
    with pytest.raises(mz.MixzooError, match="cannot be compared"):
        mz.select([{"PT": mz.DSO()}, mz.DSO()], GRADES)


def test_labels_name_the_clusters():
    labels = pd.Series(None, GRADES.index, dtype=object)
    labels[["Pau", "Lyon 1"]] = ["weak", "strong"]
    fit = mz.fit(mz.Mixture(mz.DSO(), 3), GRADES, labels=labels, random_state=0)
    assert fit.clusters == ("strong", "weak", "unnamed 1")
    assert fit.to_frame().cluster["Grenoble 3"] == "weak"


def test_recorded_seed_reproduces_the_fit():
    fit = mz.fit(MODEL, GRADES, method="sem")
    assert mz.fit(MODEL, GRADES, method="sem", random_state=fit.random_state).loglik == fit.loglik


def test_reaching_max_iter_warns():
    with pytest.warns(mz.ConvergenceWarning, match="max_iter"):
        assert mz.fit(MODEL, GRADES, max_iter=2, random_state=0).n_iter == 2


def test_errors_and_warnings_have_structured_arguments():
    with pytest.raises(mz.MixzooError) as error:
        mz.fit(MODEL, GRADES, tol=-1)
    assert (error.value.parameter, error.value.value) == ("tol", -1)
    with pytest.warns(mz.ConvergenceWarning) as records:
        mz.fit(MODEL, GRADES, max_iter=2, random_state=0)
    (advice,) = (part for part in records[0].message.message.parts if isinstance(part, Advice))
    assert "--seed" in advice.command_line


def test_sampled_labels_are_multinomial():
    probabilities, counts = np.array([0.2, 0, 0.5, 0.3]), np.array([1, 7, 2.5])
    memberships = np.tile(probabilities[:, None] * counts, (20_000, 1, 1))
    sample_labels(memberships, counts, np.random.default_rng(0))
    assert_allclose(memberships.sum(axis=1), np.tile(counts, (20_000, 1)))
    assert_allclose(memberships.mean(axis=0), probabilities[:, None] * counts, atol=0.03)
    assert_allclose(memberships[..., 1].var(axis=0), 7 * probabilities * (1 - probabilities), atol=0.06)


def test_summary_counts_starts_and_escapes_html():
    choice = mz.select(mz.DSO(), GRADES.rename(columns={"PT": "<b>PT"}), [1, 2], random_state=0)
    starts = choice.best.starts
    independent_starts = starts[starts.kind.isin(["k-means", "seeds", "random", "hierarchical"])]
    reached_count, start_count = independent_starts.reached_best.sum(), len(independent_starts)
    assert f"{reached_count} of {start_count} independent starts reached the best value" in str(choice)
    assert "&lt;b&gt;PT" in choice._repr_html_()
    assert "<b>" not in choice._repr_html_()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_shown_only_in_a_terminal(is_terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    with progress.show_progress("Working", 3):
        progress.update_progress(2)
        for _ in range(500 if is_terminal else 20):
            if "2 of 3" not in stream.getvalue():
                time.sleep(0.01)
    assert ("Working: 2 of 3" in stream.getvalue()) == is_terminal


def test_fit_does_not_import_pymc_arviz_or_matplotlib():
    code = (
        "import sys, mixzoo as mz; print(mz.fit(mz.Mixture(mz.DSO(), 2), mz.datasets.load_aeres()));"
        "print({'pymc', 'arviz', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("set()\n")
