"""Markov chains against enumeration, SciPy's matrix exponential and closed-form estimates."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plot_checks import draw_all_kinds, fit_mixture
from real_data import read_real_data
from scipy.linalg import expm

import mixzoo as mz
from mixzoo.models.families.sequences.powers import compute_transition_matrices
from mixzoo.testing import checks, create_case
from mixzoo.testing.sequences import mask_sequences, simulate_sequences


def simulate_masked(timing, row_count=60):
    rng = np.random.default_rng(1)
    return mask_sequences(simulate_sequences(np.arange(row_count) % 2, rng, timing), rng)


def test_discrete_likelihood_matches_enumeration():
    fit = fit_mixture(mz.MarkovChain(), simulate_masked("discrete"))
    initial, transition = fit.params["initial"].values, fit.params["transition"].values
    paths = np.array(list(itertools.product(range(3), repeat=5)))
    probabilities = fit.weights @ (initial[:, paths[:, 0]] * transition[:, paths[:, :-1], paths[:, 1:]].prod(axis=2))
    patterns = np.array(list(itertools.product(range(-1, 3), repeat=5)))
    is_match = ((patterns[:, None] == paths) | (patterns[:, None] < 0)).all(axis=2)
    sequences = mz.StateSequences.from_wide(np.array(["a", "b", "c", None])[patterns])
    assert_allclose(fit.logp(sequences), np.log(is_match @ probabilities), atol=1e-12)


def compute_path_density(initial, generator, times, codes, timing):
    """The forward recursion, one point at a time."""
    vector = initial
    for index, code in enumerate(codes):
        if index:
            duration, previous = times[index] - times[index - 1], codes[index - 1]
            if timing == "panel" or previous < 0:
                vector = vector @ expm(generator * duration)
            else:
                vector = vector * np.exp(generator[previous, previous] * duration)
                vector = vector if code in (previous, -1) else vector @ generator
        vector = vector if code < 0 else vector * (np.arange(len(vector)) == code)
    return vector.sum()


@pytest.mark.parametrize("timing", ["continuous", "panel"])
def test_continuous_likelihood_matches_forward_recursion(timing):
    sequences = simulate_masked(timing, 30)
    sequences = replace(sequences, times=sequences.times**1.1)
    fit = fit_mixture(mz.MarkovChain(), sequences, max_iter=5, tol=0)
    chains = list(zip(fit.params["initial"].values, fit.params["generator"].values, strict=True))
    expected = [
        fit.weights @ [compute_path_density(*chain, times, codes, timing) for chain in chains]
        for times, codes in zip(sequences.times, sequences.codes, strict=True)
    ]
    assert_allclose(fit.logp(sequences), np.log(expected), atol=1e-10)


def test_stiff_and_defective_generator_keeps_relative_precision():
    generator = np.array([[-2.0, 2, 0], [0, -2, 2], [0, 0, 0]])
    lengths = np.array([1e-3, 1, 100])
    actual = compute_transition_matrices(generator, lengths, None)
    assert_allclose(actual[:, 0, 1], 2 * lengths * np.exp(-2 * lengths), rtol=1e-10)


@pytest.mark.slow
def test_panel_fit_recovers_simulated_generator():
    source = fit_mixture(mz.MarkovChain(), simulate_masked("continuous"), 1)
    paths = source.simulate(3000, random_state=0)
    grid = np.arange(8) / 4
    columns = ((paths.times - paths.times[:, :1])[..., None] <= grid).sum(axis=1) - 1
    panel = mz.StateSequences.from_wide(np.take_along_axis(paths.codes, columns, 1), times=grid, timing="panel")
    fit = fit_mixture(mz.MarkovChain(), panel, 1)
    assert_allclose(fit.params["generator"], source.params["generator"], rtol=0.12)
    refit = fit_mixture(mz.MarkovChain(), fit.simulate(3000, random_state=0), 1)
    assert_allclose(refit.params["generator"], fit.params["generator"], rtol=0.12)
    case = replace(create_case(mz.MarkovChain()), simulate=lambda labels, _: panel[: len(labels)])
    checks.check_imputation_changes_only_missing_values(case)


PROGRESSION = mz.StateSequences.from_wide([list("aab")] * 6 + [list("abc")] * 3 + [list("abb")] * 3)


def test_unobserved_transitions_are_structural_zeros():
    fit, full = (fit_mixture(mz.MarkovChain(option), PROGRESSION, 1) for option in ("observed", "all"))
    assert (fit.n_params, full.n_params) == (2, 8)
    assert_allclose(fit.loglik, full.loglik)
    errors = mz.compute_standard_errors(fit)
    assert errors.status.value_counts().to_dict() == {"fixed": 9, "estimated": 4}
    assert_allclose(errors.table["se"][errors.status == "estimated"], np.sqrt([2 / 9 / 18, 1 / 4 / 6]).repeat(2), 1e-4)
    assert "boundary" in set(mz.compute_standard_errors(full).status)


def test_single_transition_does_not_identify_two_clusters():
    sequences = mz.StateSequences.from_wide([list(pair) for pair in ("aa", "ab", "ba", "bb", "aa")])
    assert fit_mixture(mz.MarkovChain(), sequences).is_identified is False


@pytest.mark.parametrize("timing", ["discrete", "continuous"])
def test_structural_zero_has_probability_zero(timing):
    fit = fit_mixture(mz.MarkovChain(), replace(PROGRESSION, timing=timing), 1)
    assert fit.logp(mz.StateSequences.from_wide([list("aba")], timing=timing))[0] == -np.inf


def test_family_for_tables_rejects_sequences():
    with pytest.raises(mz.DataError, match="not a table"):
        fit_mixture(mz.Gaussian(), PROGRESSION)


def test_listed_transitions_are_validated():
    assert fit_mixture(mz.MarkovChain([("a", "b"), ("b", "c"), ("a", "c")]), PROGRESSION, 1).n_params == 2 + 3
    with pytest.raises(mz.DataError, match="Sequence 6 needs a transition"):
        fit_mixture(mz.MarkovChain([("a", "b")]), PROGRESSION, 1)


def test_transition_that_only_a_missing_state_explains_is_kept():
    sequences = mz.StateSequences.from_wide([list("abb")] * 5 + [["a", None, "c"]])
    fit = fit_mixture(mz.MarkovChain(), sequences, 1)
    assert fit.logp(sequences).min() > -5
    assert fit.logp(fit.impute(sequences)).min() > -5


def test_new_sequences_are_matched_to_the_fit():
    fit = fit_mixture(mz.MarkovChain(), PROGRESSION, 1)
    reordered = mz.StateSequences.from_wide([list("ab")], states=list("zba"))
    assert_allclose(fit.logp(reordered), np.log(2 / 3))
    with pytest.raises(mz.DataError, match="Sequence 0 has the state 'z'"):
        fit.predict(mz.StateSequences.from_wide([list("az")]))
    with pytest.raises(mz.DataError, match="timing='discrete'"):
        fit.predict(mz.StateSequences.from_wide([list("ab")], timing="panel"))


@pytest.mark.parametrize("timing", ["discrete", "continuous"])
def test_groups_design_and_table_combine_with_sequences(timing):
    sequences, groups = simulate_masked(timing), np.arange(60) // 30
    data = {"path": sequences, "x": np.arange(60) % 2 * 9 + np.random.default_rng(0).normal(size=60)}
    family, design = {"path": mz.MarkovChain(), "x": mz.Gaussian()}, mz.SurveyDesign(psu=np.arange(60) // 3)
    fit = fit_mixture(family, data, groups=groups, invariant=False, design=design)
    assert len(set(zip(fit.labels, np.arange(60) % 2, strict=True))) == 2
    imputed = fit.impute(data, groups=groups)["path"]
    assert_array_equal(imputed.codes < 0, np.isnan(imputed.times))
    assert len(fit.simulate(60, random_state=0, groups=groups)["path"]) == 60


def test_panel_plots_are_legible():
    fit = fit_mixture(mz.MarkovChain(), simulate_masked("panel", 20), max_iter=5, tol=0)
    assert draw_all_kinds(fit)[:2] == ["sequences", "occupation"]


def test_biofam_matches_closed_form():
    table = read_real_data("curves/biofam")
    following = table.groupby("id")[["time", "state"]].shift(-1)
    exposures = (following.time - table.time).groupby(table.state).sum().to_numpy()[:, None]
    jumps = pd.crosstab(table.state, following.state).to_numpy() * (1 - np.eye(8))
    generator = (jumps - np.diag(jumps.sum(axis=1))) / exposures
    for timing, name, expected in [("continuous", "generator", 0), ("spells", "transition", np.eye(8))]:
        sequences = mz.StateSequences.from_long(table, id="id", time="time", state="state", timing=timing)
        fit = fit_mixture(None, sequences, 1)
        assert_allclose(fit.params[name][0], expected + generator, atol=1e-12)
        assert fit.n_params == np.count_nonzero(jumps) + 1
