"""Local identification of discrete mixtures."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import CASES

import mixzoo as mz

pytestmark = pytest.mark.filterwarnings("ignore::mixzoo.ConvergenceWarning")
THREE_ITEMS = pd.read_csv(Path(__file__).parents[1] / "inputs" / "three_items.csv")


def fit_mixture(family, data, n_clusters, **options):
    return mz.fit(mz.Mixture(family, n_clusters), data, n_init=1, max_iter=20, random_state=0, **options)


def simulate_answers(*level_counts, row_count=400):
    return pd.DataFrame(np.random.default_rng(0).integers(level_counts, size=(row_count, len(level_counts))))


def compute_latent_class_rank(level_counts, n_clusters):
    """The rank of the analytic Jacobian of the whole table. Unnormalized factors add 1 to it."""
    rng, columns = np.random.default_rng(0), []
    for _ in range(n_clusters):
        factors = [rng.normal(size=count) for count in level_counts]
        for index, count in enumerate(level_counts):
            for unit in np.eye(count):
                terms = [*factors[:index], unit, *factors[index + 1 :]]
                columns.append([np.prod(cell) for cell in itertools.product(*terms)])
    return np.linalg.matrix_rank(columns) - 1


def test_three_items_cannot_identify_three_clusters(tmp_path):
    choice = mz.select(mz.Bernoulli(), THREE_ITEMS, range(1, 5), random_state=0)
    assert choice.best.n_clusters == 2
    assert choice.table["identified"].tolist() == [True, True, False, False]
    assert choice.fits[2].identification == mz.Identification(n_params=11, degrees_of_freedom=7, rank=7)
    expected = "not identified: 11 parameters, but 7 degrees of freedom"
    assert expected in choice.table["note"][2]
    assert expected in choice.fits[2].summary()
    assert "identified" not in choice.best.summary()
    choice.save(tmp_path / "choice.nc")
    assert mz.load(tmp_path / "choice.nc").summary() == choice.summary()
    mz.report(choice.fits[2], tmp_path / "report.html")
    assert expected in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("criterion", ["bic", "aic", "cv"])
def test_unidentified_model_is_not_best_even_with_the_lowest_criterion(criterion):
    probabilities = [[0.95] * 4, [0.05] * 4, [0.95, 0.95, 0.05, 0.05]]
    data = mz.Mixture(mz.Bernoulli(), 3).with_params(probability=probabilities).simulate(900, random_state=0)
    choice = mz.select(mz.Bernoulli(), data, [1, 2, 3], criterion=criterion, n_init=4, random_state=0)
    assert (choice.table[criterion].idxmin(), choice.best.n_clusters, choice.table["delta"][1]) == (2, 2, 0)
    assert "14 parameters, but the Jacobian has rank 13" in choice.summary()
    assert mz.select(mz.Bernoulli(), data, [3], n_init=1, random_state=0).best.is_identified is False


@pytest.mark.parametrize("level_counts", [(2, 2, 2, 2), (3, 3, 3), (5, 4), (2, 2, 7), (2,) * 5, (3, 4, 4), (6,)])
@pytest.mark.parametrize("n_clusters", [1, 2, 3, 4, 5])
def test_latent_class_rank_matches_the_analytic_jacobian(level_counts, n_clusters):
    fit = fit_mixture(mz.Categorical(), simulate_answers(*level_counts), n_clusters)
    assert fit.identification.rank == compute_latent_class_rank(level_counts, n_clusters)
    assert fit.identification.degrees_of_freedom == np.prod(level_counts) - 1


def test_identification_of_a_failed_candidate_is_none(tmp_path):
    choice = mz.select(mz.Bernoulli(), THREE_ITEMS, [1, 2, 3, 9], n_init=2, random_state=0)
    assert choice.table["identified"].tolist() == [True, True, False, None]
    choice.save(tmp_path / "choice.nc")
    assert mz.load(tmp_path / "choice.nc").summary() == choice.summary()
    mz.report(choice, tmp_path / "report.html")
    assert "The next candidate, Bernoulli with 1" in (tmp_path / "report.html").read_text("utf-8")


def test_boundary_estimates_are_identified():
    data = pd.DataFrame([[0, 0, 0, 0]] * 30 + [[1, 1, 1, 0]] * 20 + [[1, 1, 1, 1]] * 20)
    fit = mz.fit(mz.Mixture(mz.Bernoulli(), 2), data, random_state=0)
    assert fit.params["probability"].min() < 1e-9
    assert fit.is_identified


def test_known_labels_and_covariates_add_information():
    data, covariate = simulate_answers(2, 2), np.random.default_rng(1).normal(size=(400, 1))
    assert fit_mixture(mz.Bernoulli(), data, 2).is_identified is False
    assert fit_mixture(mz.Bernoulli(), data, 2, labels=[0, 1] + [-1] * 398).is_identified
    assert fit_mixture(mz.Bernoulli(), data, 2, covariates=covariate).is_identified
    assert fit_mixture(mz.Bernoulli(), data, 3, covariates=1 * (covariate > 0)).is_identified is False


def test_items_that_are_never_observed_together_do_not_identify():
    data = simulate_answers(*[2] * 6).astype(float)
    assert fit_mixture(mz.Bernoulli(), data, 2).is_identified
    split_form = data.where(np.arange(6) // 2 == np.c_[:400] % 3)
    assert fit_mixture(mz.Bernoulli(), split_form, 2).identification.rank == 3 * 3


def test_first_choices_do_not_identify_a_mixture_of_rankings():
    rankings = CASES["PlackettLuce"].create_data(has_missing=False)
    ranks = rankings.to_ranks()
    assert fit_mixture(mz.PlackettLuce(), rankings, 2).is_identified
    assert fit_mixture(mz.PlackettLuce(), mz.Rankings.from_ranks(ranks.where(ranks == 1)), 2).identification.rank == 4


@pytest.mark.parametrize(("trials", "expected"), [(4, False), (5, True)])
def test_three_binomials_need_five_trials(trials, expected):
    successes = simulate_answers(trials + 1)
    assert fit_mixture(mz.Binomial(trials), successes, 3).is_identified is expected
    assert fit_mixture(mz.Multinomial(), np.c_[successes, trials - successes], 3).is_identified is expected


def test_independent_blocks_are_checked_jointly():
    data = simulate_answers(2, 2, 2, 2, 9)
    families = {(0, 1): mz.Bernoulli(), 2: mz.Categorical(), 3: mz.DSO([0, 1])}
    assert fit_mixture(families, data, 3).identification.rank == 13
    assert fit_mixture(families | {4: mz.Poisson()}, data, 3).is_identified
    assert fit_mixture(families | {4: mz.Gaussian()}, data, 2).is_identified is None


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.enumerate_support])
def test_every_finite_family_has_a_rank(name):
    assert fit_mixture(CASES[name].family, CASES[name].create_data(), 2).is_identified


@pytest.mark.parametrize("family", [mz.DSO(), mz.CUB(), mz.LatentGaussian(), mz.UnimodalMultinomial()], ids=repr)
def test_one_ordinal_item_of_three_levels_cannot_identify_two_clusters(family):
    assert fit_mixture(family, simulate_answers(3), 2).is_identified is False


def test_dso_on_aeres_is_identified_and_has_four_clusters():
    best = mz.select(mz.DSO(), mz.datasets.load_aeres(), random_state=0).best
    assert (best.n_clusters, best.is_identified) == (4, True)
