"""Optimal encodings against the theory of a two-state process and the R package cfda."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from plot_checks import draw_all_kinds
from real_data import read_real_data

import mixzoo as mz
from mixzoo.testing.sequences import mask_sequences, simulate_sequences


def test_single_uniform_jump_has_known_eigenvalues():
    """Its standardized indicator has the covariance of Anderson and Darling, whose eigenvalues are 1 / (k (k + 1))."""
    times = np.column_stack([np.zeros(2000), (np.arange(2000) + 0.5) / 2000]).ravel()
    table = pd.DataFrame({"id": np.arange(2000).repeat(2), "t": times, "s": [0, 1] * 2000})
    sequences = mz.StateSequences.from_long(table, id="id", time="t", state="s", timing="continuous", end=1)
    assert_allclose(mz.fpca(sequences, 4).eigenvalues, [1 / 2, 1 / 6, 1 / 12, 1 / 20], rtol=2e-3)


def test_scores_of_incomplete_sequences_are_centred_and_uncorrelated():
    rng, weights = np.random.default_rng(0), np.resize([1, 2, 3], 60)
    sequences = mask_sequences(simulate_sequences(np.arange(60) % 2, rng, "continuous"), rng)
    result = mz.fpca(sequences, 3, sample_weight=weights)
    scores, shares = result.scores.values[1:], weights[1:] / weights[1:].sum()  # sequence 0 is empty
    assert_allclose(shares @ scores, 0, atol=1e-9)
    assert_allclose((scores.T * shares) @ scores, np.diag(result.eigenvalues), atol=1e-9)
    assert_allclose(result.transform(sequences[5:7]), result.scores[5:7], atol=1e-9)
    assert_allclose(mz.fpca(sequences[np.arange(60).repeat(weights)], 3).encodings, result.encodings, atol=1e-6)
    assert draw_all_kinds(result) == ["encodings", "variance", "scores"]


def test_chunk_size_does_not_change_scores(monkeypatch):
    sequences = simulate_sequences(np.arange(30) % 2, np.random.default_rng(0), "continuous")
    expected = mz.fpca(sequences, 3).scores
    monkeypatch.setattr("mixzoo.models.families.sequences.fpca.MAX_CHUNK_VALUES", 70)
    assert_allclose(mz.fpca(sequences, 3).scores, expected, atol=1e-9)


def test_unknown_states_between_observations_are_rejected():
    with pytest.raises(mz.DataError, match="timing='panel'"):
        mz.fpca(simulate_sequences(np.arange(4) % 2, np.random.default_rng(0), "panel"))


def test_biofam_matches_cfda():
    """The expected values are from `compute_optimal_encoding` on 6 cubic B-splines."""
    table = read_real_data("curves/biofam")
    sequences = mz.StateSequences.from_long(table, id="id", time="time", state="state", timing="continuous")
    result = mz.fpca(sequences, 5, mz.BSplineBasis(6))
    assert_allclose(result.eigenvalues, [8.129928, 6.729187, 6.668974, 5.866136, 5.241414], atol=1e-6)
    actual = result.functions([20, 25, 30])["encoding"].sel(component=1, state=["Left", "Left+Marr+Child", "Parent"])
    expected = np.array(
        [[-0.424148, -0.198864, 0.100823], [-0.318182, -0.149769, 0.249112], [-0.283559, -0.107781, 0.325025]]
    )
    assert_allclose(actual * np.sign(actual.values[0, 0] * expected[0, 0]), expected, atol=1e-6)
