import itertools
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import mixzoo as mz
from mixzoo.inference import progress
from mixzoo.inference.fitter import Fitter
from mixzoo.inference.selection import candidates
from mixzoo.inference.selection import compare as selection_module


@pytest.mark.parametrize("seed", range(3))
def test_loglik_is_at_least_that_of_every_nested_model(seed):
    data, shapes = np.random.default_rng(seed).standard_t(2, (40, 2)), ["EII", "VII", "EEI", "EEE", "VVI", "VVV"]
    table = mz.select(mz.Gaussian.grid(covariance=shapes), data, range(1, 5), n_init=1, random_state=0).table.dropna(
        subset="loglik"
    )
    for small, large in itertools.permutations(table.itertuples(), 2):
        is_nested = all(
            "IEV".index(a) <= "IEV".index(b) for a, b in zip(small.model[9:12], large.model[9:12], strict=True)
        )
        assert not (is_nested and small.n_clusters <= large.n_clusters) or large.loglik > small.loglik - 1e-6


def test_leave_one_out_matches_refitting():
    counts = np.array([0, 1, 1, 2, 3, 5, 8])
    choice = mz.select([mz.Poisson(), mz.Geometric()], counts, 1, criterion="cv", n_folds=7, random_state=0)
    assert_allclose(choice.table.cv[0], -2 * stats.poisson.logpmf(counts, (counts.sum() - counts) / 6).sum())
    assert choice.best.model.name == choice.table.model[choice.table.cv.idxmin()]


def test_held_out_row_of_zero_probability_has_a_finite_penalty():
    table = mz.select(mz.Categorical(), list("aaaabbbbc"), 1, criterion="cv", n_folds=9).table
    assert_allclose(table.cv, -2 * (8 * np.log(3 / 8) + np.log(1 / 81)))
    assert "1 held-out" in table.note[0]


def test_table_reports_entropy_and_smallest_cluster_size():
    choice = mz.select(mz.Gaussian("tied"), mz.datasets.load_faithful(), [3], random_state=0)
    assert_allclose(choice.table.entropy, 1 - stats.entropy(choice.best.memberships, base=3, axis=1).mean())
    assert choice.table.smallest[0] == np.bincount(choice.best.labels).min()


def select_gaussians(data=None, **options):
    """A selection of 30 candidates, by default on the Old Faithful data."""
    families = mz.Gaussian.grid(covariance=["EII", "VII", "EEI", "EEE", "VVI", "VVV"])
    data = mz.datasets.load_faithful() if data is None else data
    return mz.select(families, data, range(1, 6), random_state=0, **options)


@pytest.fixture(scope="module")
def large_selection():
    return select_gaussians()


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"criterion": "icl"}, {"method": "cem"}])
def test_screening_finds_the_best_model_of_a_full_search(options):
    screened, full = select_gaussians(**options), select_gaussians(n_init=9, **options)
    assert "screened" not in full.table
    assert screened.table["screened"].sum() > 10
    assert not screened.table["screened"][screened.best_index]
    assert screened.best_index == full.best_index
    assert screened.best.loglik == pytest.approx(full.best.loglik, abs=0.05)


@pytest.mark.slow
def test_screening_does_not_depend_on_n_jobs(large_selection):
    assert select_gaussians(n_jobs=2).table.equals(large_selection.table)


def test_summary_and_report_describe_screened_candidates(large_selection, tmp_path):
    large_selection.save(tmp_path / "selection.nc")
    selection, table = mz.load(tmp_path / "selection.nc"), large_selection.table
    sentence = f"{table['screened'].sum()} of 30 candidates were only screened"
    summary = selection.summary()
    assert sentence in summary
    assert "the best 10 of 30 candidates" in summary
    assert summary.sections[1]["bic"].tolist() == [f"{bic:.2f}" for bic in table["bic"].nsmallest(10)]
    mz.report(selection, tmp_path / "report.html")
    assert sentence in (tmp_path / "report.html").read_text("utf-8")


def test_small_selection_searches_and_shows_every_candidate():
    selection = mz.select(mz.Gaussian(), mz.datasets.load_faithful(), range(1, 4), random_state=0)
    assert "screened" not in selection.summary()
    assert selection.summary().sections[1]["n_clusters"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("family", [mz.Gaussian(), mz.HDDC()])
def test_candidates_that_fail_in_screening_stay_in_the_table(family):
    data = np.random.default_rng(0).normal(size=(14, 4))
    selection = mz.select([mz.Gaussian("EII"), family], data, range(1, 14), random_state=0)
    failed = selection.table[selection.table["loglik"].isna()]
    assert len(failed) > 3
    assert failed["note"].str.contains("fewer clusters").all()
    assert not failed["screened"].any()
    assert selection.best.converged


def test_best_candidate_is_fully_searched_after_the_leader_fails(large_selection, monkeypatch):
    fit, leader = Fitter.fit, large_selection.best.model

    def fail_leader(fitter, mixture, *arguments):
        if (mixture.name, mixture.n_clusters) == (leader.name, leader.n_clusters) and fitter.config.max_restarts > 1:
            raise mz.FitError("It collapsed.")
        return fit(fitter, mixture, *arguments)

    monkeypatch.setattr(Fitter, "fit", fail_leader)
    selection = select_gaussians()
    assert selection.table["note"][large_selection.best_index] == "It collapsed."
    assert not selection.table["screened"][selection.best_index]


def test_warm_starts_respect_known_labels():
    rng = np.random.default_rng(0)
    clusters = np.arange(150) % 3
    data, labels = rng.normal(size=(150, 2)) + 5 * np.eye(3, 2)[clusters], np.where(clusters < 2, clusters, -1)
    labels[20:], families = -1, mz.Gaussian.grid(covariance=["EII", "VII", "EEI", "EEE", "VVI", "VVV", "EEV"])
    selection, full = (
        mz.select(families, data, range(2, 6), labels=labels, n_init=n_init, random_state=0) for n_init in (None, 9)
    )
    assert selection.best.bic == pytest.approx(full.best.bic, abs=0.01)
    for fit in filter(None, selection.fits):
        assert (fit.labels[labels >= 0] == labels[labels >= 0]).all()


def interrupt_call(monkeypatch, module, name, call_index=0):
    function, counter = getattr(module, name), itertools.count()

    def call_or_interrupt(*arguments):
        if next(counter) == call_index:
            raise KeyboardInterrupt
        return function(*arguments)

    monkeypatch.setattr(module, name, call_or_interrupt)


@pytest.mark.parametrize("options", [{}, {"n_init": 2}, {"criterion": "cv"}])
def test_interrupt_returns_the_finished_candidates(options, monkeypatch):
    interrupt_call(monkeypatch, candidates, "_fit_candidate", 8)
    with pytest.warns(mz.ConvergenceWarning, match="interrupted"):
        selection = select_gaussians(**options)
    assert selection.is_interrupted
    assert selection.table["loglik"].notna().sum() == 8
    assert selection.table["note"].str.contains("interrupted").sum() == 22
    assert selection.best.bic == selection.table["bic"].min()
    assert "The selection was interrupted" in selection.summary()


def test_interrupt_before_any_fit_is_raised(monkeypatch):
    interrupt_call(monkeypatch, candidates, "_fit_candidate")
    with pytest.raises(KeyboardInterrupt):
        select_gaussians()


@pytest.mark.parametrize(
    ("stage", "criterion"), [("refit_from_nested_models", "bic"), ("compare_by_cv", "cv"), ("compare_by_loo", "loo")]
)
def test_interrupt_after_the_fits_ranks_them_by_bic(stage, criterion, monkeypatch):
    interrupt_call(monkeypatch, selection_module, stage)
    with pytest.warns(mz.ConvergenceWarning, match="interrupted"):
        selection = mz.select(mz.Gaussian(), mz.datasets.load_faithful(), [1, 2], criterion=criterion, random_state=0)
    assert (selection.criterion, selection.best.n_clusters) == ("bic", 2)
    assert all(selection.fits)


def test_long_selection_logs_progress_without_a_terminal(monkeypatch, capsys):
    fit_candidate, is_logged = candidates._fit_candidate, threading.Event()

    def fit_after_log_line(*arguments):
        is_logged.clear()
        assert is_logged.wait(60)
        return fit_candidate(*arguments)

    def print_and_notify(*arguments, **options):
        print(*arguments, **options)
        is_logged.set()

    monkeypatch.setattr(progress, "LOG_INTERVAL", 0.01)
    monkeypatch.setattr(progress, "print", print_and_notify, raising=False)
    monkeypatch.setattr(candidates, "_fit_candidate", fit_after_log_line)
    monkeypatch.delitem(progress.sys.modules, "ipykernel", raising=False)
    mz.select(mz.Gaussian(), mz.datasets.load_faithful(), range(1, 4), random_state=0)
    output = capsys.readouterr()
    assert "Screening candidates: " in output.err
    assert not output.out
